"""Nodes that teams and patterns use, and users do not."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar, Unpack

from dagflow._errors import GraphError
from dagflow._graph.node import Node, built
from dagflow._graph.primitives import Outcome, settle_node
from dagflow._graph.spec import Options, Spec
from dagflow._graph.tasks import Task, with_options

T = TypeVar("T")


def step(
    candidates: Sequence[tuple[Task[Any], float]], args: Sequence[Any], **options: Unpack[Options]
) -> Node[Any]:
    """Once `args` are ready and a worker has a seat, call the best one with them.

    Each candidate is a worker and its match, from 0 to 1. If the call fails, the best untried
    one is next. `timeout` and `priority` are the defaults for the tasks inside.
    """
    if not candidates:
        raise GraphError("a step needs at least one worker")
    spec = Spec("step", "step", candidates=tuple(candidates))
    return Node(with_options(spec, options), tuple(args))


def tolerate(
    nodes: Iterable[Node[T]], *, need: int | None = None, early: bool = False
) -> Node[list[Outcome[T]]]:
    """A `settle` that a rejection or a spent budget passes through."""
    return settle_node(nodes, need, early, strict=True)


def part(source: Node[Any], index: int) -> Node[Any]:
    """The item at `index` among those that the task `source` publishes, as soon as it does.

    The value is None if the task ends, well or badly, without publishing that many.
    """
    return Node(Spec("part", "part"), (source, index))


class RecordedCalls(Protocol):
    """The calls that the flow being evaluated made in an earlier process."""

    def was_made(self, call: str) -> bool: ...

    def stands(self, call: str, specs: list[Spec]) -> bool:
        """Whether it has ended, and the nodes that would make it now cannot take its result."""


recorded_calls: ContextVar[RecordedCalls | None] = ContextVar("dagflow_calls", default=None)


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
        if optional and nodes[start:] and not record.was_made(call):
            del nodes[start:]
            raise NotCalled
        if not record.stands(call, [node._spec for node in nodes[start:]]):
            return result
    del nodes[start:]
    return Node(Spec("recorded", call, call=call), (hint,))


def starting(result: Node[T], others: Iterable[Node[Any]]) -> Node[T]:
    """For a flow to return: `result`, which the flow built, and `others` started beside it."""
    result._starts += tuple(others)
    return result
