"""A node of a run in progress: the scheduler's counters, with the call and its value."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

from dagflow._graph.node import Node
from dagflow._scheduler import Vertex

_LONGEST_MESSAGE = 10_000
_LONGEST_ECHO = 200
# Their frames are left out of tracebacks.
_DRIVERS = ("dagflow._engine", "dagflow._local", "dagflow.cluster._temporal")


class Scope(NamedTuple):
    """Where a flow puts the nodes that it builds."""

    prefix: str = ""
    round: int = 1
    parent: str | None = None
    chain: frozenset[str] = frozenset()  # The flows that led here, each the last one's result.


class LiveNode(Vertex):
    __slots__ = (
        "attempt",
        "began",
        "error",
        "exception",
        "items",
        "node",
        "over",
        "scope",
        "spec",
        "timeout",
        "value",
    )

    error: dict[str, str]  # Set where a failure begins.
    exception: BaseException | None
    items: list[Any]  # What a task has published.

    def __init__(self, id: str, node: Node[Any], needs: Sequence[LiveNode]) -> None:
        spec = self.spec = node._spec
        Vertex.__init__(self, id, spec.kind, needs)
        self.node: Node[Any] | None = node  # Dropped when done with, to free its arguments.
        self.timeout = spec.timeout
        self.value: Any = None
        self.attempt = 0
        self.began: float | None = None
        self.scope: Scope | None = None  # On a flow's result: that flow's scope.
        self.over = False  # Its end has been recorded.


def describe_error(error: BaseException, node: str) -> dict[str, str]:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") in _DRIVERS:
        frames = frames.tb_next
    try:
        lines = traceback.format_exception(type(error), error, frames)
    except SystemError:  # CPython 3.11 parses source here, and that can race with another thread.
        lines = []
    try:
        message = str(error)
    except Exception:
        message = "<the error cannot be printed>"
    return {
        "type": type(error).__name__,
        "message": _clip(message, _LONGEST_MESSAGE),
        "node": node,
        "traceback": "".join([_clip(line, _LONGEST_MESSAGE) for line in lines]),
    }


def echo(error: dict[str, str]) -> dict[str, str]:
    """A short form of an error, for each of the many nodes that it may affect."""
    message = _clip(error["message"], _LONGEST_ECHO)
    return {"type": error["type"], "message": message, "node": error["node"]}


def _clip(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"
