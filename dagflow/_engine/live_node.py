"""A node of a run in progress: the scheduler's counters, with the call and its value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from dagflow._graph.node import Node, arguments_of
from dagflow._graph.spec import Spec
from dagflow._history.events import ErrorData
from dagflow._scheduler import Vertex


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
        "by_user",
        "digest",
        "error",
        "exception",
        "items",
        "maker",
        "node",
        "over",
        "scope",
        "spec",
        "timeout",
        "value",
    )

    maker: LiveNode | None  # The flow or step that built it.
    # Set only in a run that is recorded.
    by_user: bool  # Whether the user's code wrote this call, and not a flow of the library's.
    digest: str | None
    # Set where a failure begins.
    error: ErrorData
    exception: BaseException | None
    items: list[Any]  # What a task has published.

    def __init__(self, id: str, node: Node[Any], spec: Spec, needs: Sequence[LiveNode]) -> None:
        Vertex.__init__(self, id, spec.kind, needs)
        self.spec = spec
        self.node: Node[Any] | None = node  # Dropped when done with, to free its arguments.
        self.timeout = spec.timeout
        self.value: Any = None
        self.attempt = 0
        self.began: float | None = None
        self.scope: Scope | None = None  # On a flow's result: that flow's scope.
        self.over = False  # Its end has been recorded.

    @property
    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """As they were wired, with nodes in them."""
        assert self.node is not None
        return arguments_of(self.node)
