"""The nodes that wait: for a person, for a time or for a signal. None of them holds a slot."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any, TypeVar, overload

from dagflow._errors import GraphError
from dagflow._graph.node import Node
from dagflow._graph.spec import Spec, check_seconds
from dagflow._graph.tasks import with_options

T = TypeVar("T")
_LONGEST_WAIT = 100 * 365 * 86_400
_LONGEST_NAME = 200


@overload
def approval(
    value: Node[T], question: str = ..., *, name: str = ..., timeout: float | None = ...
) -> Node[T]: ...
@overload
def approval(
    value: T, question: str = ..., *, name: str = ..., timeout: float | None = ...
) -> Node[T]: ...
def approval(
    value: Any, question: str = "Approve?", *, name: str = "approval", timeout: float | None = None
) -> Node[Any]:
    """Hold `value` until a person approves, edits or rejects it. Other branches go on.

    If nobody has within `timeout` seconds, it fails with a `TimeoutError`.
    """
    if not isinstance(question, str):
        raise GraphError("an approval's question is text; to build it from a result, use a flow")
    metadata = {"question": question, **_time_limit(timeout)}
    return Node(with_options(Spec("approval", name), {"metadata": metadata}), (value,))


@overload
def delay(
    value: Node[T], *, seconds: float | None = ..., until: datetime | None = ..., name: str = ...
) -> Node[T]: ...
@overload
def delay(
    value: T, *, seconds: float | None = ..., until: datetime | None = ..., name: str = ...
) -> Node[T]: ...
def delay(
    value: Any, *, seconds: float | None = None, until: datetime | None = None, name: str = "delay"
) -> Node[Any]:
    """Hold `value` for `seconds` once it is ready, or `until` a time. Other branches go on."""
    if (seconds is None) == (until is None):
        raise GraphError("delay takes either seconds= or until=, as in delay(value, seconds=60)")
    if until is None:
        metadata: dict[str, Any] = {"seconds": _seconds("seconds", seconds, zero=True)}
    elif not isinstance(until, datetime) or until.utcoffset() is None:
        raise GraphError(
            f"until= takes a datetime with a time zone, such as datetime(2030, 1, 1, tzinfo=UTC), "
            f"not {until!r}; to take it from a result, use a flow"
        )
    else:
        _seconds("until", max(until.timestamp() - time.time(), 0), zero=True)
        metadata = {"until": until.isoformat()}
    spec = with_options(Spec("delay", name), {"metadata": metadata, "estimate": seconds})
    return Node(spec, (value,))


@overload
def signal(
    name: str, type: type[T], *, timeout: float | None = ..., after: Iterable[Node[Any]] = ...
) -> Node[T]: ...
@overload
def signal(
    name: str, type: Any = ..., *, timeout: float | None = ..., after: Iterable[Node[Any]] = ...
) -> Node[Any]: ...
def signal(
    name: str, type: Any = Any, *, timeout: float | None = None, after: Iterable[Node[Any]] = ()
) -> Node[Any]:
    """The next value that `Run.send` gives the run under `name`, checked against `type`.

    It begins to wait once the nodes in `after` have succeeded. If no value has come `timeout`
    seconds later, it fails with a `TimeoutError`.
    """
    check_signal_name(name)
    if isinstance(type, Node | str | int | float):
        raise GraphError(
            f"a signal's second argument is its value's type, such as str, not {type!r}"
        )
    spec = Spec("signal", name, hint=type)
    return Node(with_options(spec, {"metadata": _time_limit(timeout), "after": after}), ())


def check_signal_name(name: object) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise GraphError(f"a signal's name is 1 to {_LONGEST_NAME} printable characters")


def _time_limit(timeout: float | None) -> dict[str, float]:
    return {} if timeout in (None, math.inf) else {"timeout": _seconds("timeout", timeout)}


def _seconds(option: str, seconds: Any, *, zero: bool = False) -> float:
    if isinstance(seconds, Node):
        raise GraphError(f"{option}= takes a number; to take it from a result, use a flow")
    check_seconds(option, seconds, zero=zero)
    if seconds > _LONGEST_WAIT:
        raise GraphError(f"a wait lasts at most 100 years; make {option}= sooner")
    return seconds  # type: ignore[no-any-return]
