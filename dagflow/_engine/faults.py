"""Errors as data, and those that the engine itself gives, in the same words on every driver."""

from __future__ import annotations

import traceback

from dagflow._engine.live_node import LiveNode
from dagflow._errors import DagflowError, GraphError, Severity, code_of, severity_of
from dagflow._graph.node import Node
from dagflow._history.events import ErrorData

_LONGEST_MESSAGE = 10_000
_LONGEST_ECHO = 200
_MOST_CAUSES = 10
# Their frames are left out of tracebacks.
_DRIVERS = ("dagflow._engine", "dagflow._runs", "dagflow._temporal")


class ProcessDied(DagflowError):
    """A task keeps taking its process down with it."""

    _severity, _code = Severity.FINAL, "process_died"

    def __init__(self, node: str, deaths: int) -> None:
        super().__init__(
            f"the process died {deaths} times while {node!r} was running, the last time with no "
            "other suspect beside it. It may run out of memory, crash in native code, call "
            "os._exit or, on a cluster, block the event loop. Mend it, then use retry_failed"
        )


def check_result(node: str, value: object) -> None:
    if type(value) is Node:
        raise GraphError(f"task {node!r} returned a node; only a @flow adds nodes")


def task_timeout(node: str, seconds: float) -> TimeoutError:
    return TimeoutError(f"{node!r} took more than its timeout of {seconds:g} s")


def lingering(node: str) -> str:
    return (
        f"{node!r} is past its timeout, but its thread cannot be stopped, so it may still have "
        "effects; have it check current().cancelled, or give its own calls a timeout"
    )


def run_timeout(seconds: float) -> TimeoutError:
    return TimeoutError(f"the run took more than its timeout of {seconds:g} s")


def wait_timeout(live: LiveNode) -> TimeoutError:
    seconds = (live.spec.metadata or {}).get("timeout")
    within = "by its deadline" if seconds is None else f"within its timeout of {seconds:,.9g} s"
    return TimeoutError(f"{live.id!r} got no {live.kind} {within}")


def causes(error: BaseException) -> list[BaseException]:
    """The errors inside an exception group, such as a task group raises, or else `error`."""
    if not isinstance(error, BaseExceptionGroup):
        return [error]
    return [cause for inner in error.exceptions for cause in causes(inner)]


def describe_error(error: BaseException, node: str) -> ErrorData:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") in _DRIVERS:
        frames = frames.tb_next
    try:
        lines = traceback.format_exception(type(error), error, frames)
    except SystemError:  # CPython 3.11 parses source here, and that can race with another thread.
        lines = []
    first, *others = found = causes(error)
    message = _message(first)
    if others:
        listed = "; ".join(f"{type(e).__name__}: {_message(e)}" for e in found[:_MOST_CAUSES])
        message = f"{len(found)} errors: {listed}"
    same_type = all(type(other) is type(first) for other in others)
    return {
        "type": type(first if same_type else error).__name__,
        "message": _clip(message, _LONGEST_MESSAGE),
        "node": node,
        "code": code_of(max(found, key=severity_of)),
        "traceback": "".join([_clip(line, _LONGEST_MESSAGE) for line in lines]),
    }


def echo(error: ErrorData) -> ErrorData:
    """A short form of an error, for each of the many nodes that it may affect."""
    message = _clip(error["message"], _LONGEST_ECHO)
    return {"type": error["type"], "message": message, "node": error["node"], "code": error["code"]}


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<the error cannot be printed>"


def _clip(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"
