"""Nodes that teams and patterns use, and users do not."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeVar, Unpack

from dagflow._errors import GraphError, Severity
from dagflow._graph.node import Node, built
from dagflow._graph.primitives import Outcome, approval, settle_node
from dagflow._graph.spec import Options, Spec
from dagflow._graph.tasks import Task, with_options

T = TypeVar("T")


def step(
    candidates: Sequence[tuple[Task[Any], float]],
    args: Sequence[Any],
    **options: Unpack[Options],
) -> Node[Any]:
    """Once `args` are ready and a worker has a seat, call the best one with them.

    Each candidate is a worker and its match, from 0 to 1. If the call fails, the best untried
    one is next. `timeout` and `priority` are the defaults for the tasks inside.
    """
    if not candidates:
        raise GraphError("a step needs at least one worker")
    spec = Spec("step", "step", candidates=tuple(candidates))
    return Node(with_options(spec, options), tuple(args))


def in_turn(name: str, lock: str, flow: Task[T], *args: Any) -> Node[T]:
    """A call of `flow` that waits, with no slot, until the run's others with this `lock` end."""
    return Node(Spec("step", name, lock=lock, candidates=((flow, 1.0),)), args)


def tolerate(
    nodes: Iterable[Node[T]],
    *,
    need: int | None = None,
    rejections: bool = False,
) -> Node[list[Outcome[T]]]:
    """A `settle` that a spent budget passes through, as does a rejection unless `rejections`."""
    passes = Severity.FATAL if rejections else Severity.HALT
    return settle_node(nodes, need, early=False, passes=passes)


def checked_approval(
    value: Any, question: str, check: Callable[[Any], object], schema: dict[str, Any]
) -> Node[Any]:
    """An approval whose edits must pass `check`, or `schema` where the user's code is absent."""
    node: Node[Any] = approval(value, question)
    node._spec = node._spec._replace(check=check, schema=schema)
    return node


def part(source: Node[Any], index: int) -> Node[Any]:
    """The item at `index` among those that the task `source` publishes, as soon as it does.

    The value is None if the task ends, well or badly, without publishing that many.
    """
    return Node(Spec("part", "part"), (source, index))


def undo_of(call: Node[Any], after: Sequence[Node[Any]], *late: Any) -> Node[Any]:
    """A call of the task's undo, on its result or a `late` one. A method's gets `self` too."""
    if call._spec.kind == "each":
        spec = with_options(call._spec, {"after": after, "metadata": {"role": "undo"}})
        return Node(spec._replace(undoes=call), call._args)
    undo = call._spec.undo
    assert undo is not None
    instance = undo._bound or (call._args[:1] if undo._is_method else ())
    spec = with_options(undo._spec, {"after": after, "metadata": {"role": "undo"}})
    return Node(spec._replace(cache=False, undo=None), (*instance, *(late or [call])))


class RecordedCalls(Protocol):
    """The calls that the flow being evaluated made in an earlier process."""

    @property
    def built_nothing(self) -> bool:
        """Whether it ended with a value."""

    @property
    def is_format_1(self) -> bool: ...

    def was_made(self, call: str, specs: list[Spec]) -> bool: ...

    def stands(self, call: str, specs: list[Spec]) -> bool:
        """Whether it has ended, and the nodes that would make it now cannot take its result."""


recorded_calls: ContextVar[RecordedCalls | None] = ContextVar("dagflow_calls", default=None)


transcript_slot: ContextVar[list[Any] | None] = ContextVar("dagflow_transcript", default=None)


class OpenTurn(NamedTuple):
    """A turn of a thread. `so_far` gives its messages as JSON, or None before it has begun."""

    thread: str
    loaded: Node[Any]
    so_far: Callable[[], list[Any] | None]


open_turns: ContextVar[list[OpenTurn] | None] = ContextVar("dagflow_turns", default=None)


def ended_before() -> bool:
    """Whether the flow being evaluated is recorded as having ended with a value.

    An answer that was accepted then stays accepted, whatever checks have been added since.
    """
    record = recorded_calls.get()
    return record is not None and record.built_nothing


def was_exact() -> bool:
    """Whether a release that mended no slips in arguments has evaluated this flow before."""
    record = recorded_calls.get()
    return record is not None and record.is_format_1


class NotCalled(ValueError):
    """There is no such tool, or there was none when the conversation went on."""


def as_call(
    call: str, wire: Callable[[], T], hint: Any = Any, *, optional: bool = True
) -> T | Node[Any]:
    """Wire one model or tool call of an agent's turn. `call` tells it from the turn's others.

    An agent's tools and models may change while its run waits, but its past does not. So a call
    that has ended stands, as a value of the type `hint`, even if `wire` now raises `ValueError`
    or builds other nodes. An `optional` one that was not made then raises `NotCalled`.
    """
    nodes, record = built.get(), recorded_calls.get()
    if nodes is None:
        return wire()
    start = len(nodes)
    try:
        result = wire()
    except ValueError:
        if record is None or not record.stands(call, []):
            raise
    else:
        for node in nodes[start:]:
            node._spec = node._spec._replace(call=call)
        if record is None:
            return result
        specs = [node._spec for node in nodes[start:]]
        if optional and specs and not record.was_made(call, specs):
            del nodes[start:]
            raise NotCalled
        if not record.stands(call, specs):
            return result
    del nodes[start:]
    return Node(Spec("recorded", call, call=call), (hint,))


def starting(result: Node[T], others: Iterable[Node[Any]]) -> Node[T]:
    """For a flow to return: `result`, which the flow built, and `others` started beside it."""
    result._starts += tuple(others)
    return result


class State:
    """The base of what a flow hands to its next round. Nodes inside it are not edges."""

    __slots__ = ()

    def __repr__(self) -> str:
        return type(self).__name__
