"""Nodes that teams and patterns use, and users do not."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, Unpack

from dagflow._errors import GraphError
from dagflow._graph.node import Node
from dagflow._graph.primitives import Outcome, settle_node
from dagflow._graph.spec import Options, Spec, with_options
from dagflow._graph.tasks import Task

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


def starting(result: Node[T], others: Iterable[Node[Any]]) -> Node[T]:
    """For a flow to return: `result`, which the flow built, and `others` started beside it."""
    result._starts += tuple(others)
    return result
