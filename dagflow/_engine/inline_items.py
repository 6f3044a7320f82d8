"""A batch as ordinary nodes: inside an item of another, and on a cluster."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from dagflow._engine.item_names import Namer
from dagflow._graph.each import Each
from dagflow._graph.internal import State, tolerate
from dagflow._graph.node import Node
from dagflow._graph.primitives import Outcome
from dagflow._graph.tasks import Flow
from dagflow._history.outcomes import Outcomes

Keyed = list[list[Any]]  # Each item after its key.
Arrange = Callable[[Each, Keyed], Node[Outcomes[Any]]]


class _Held(State):
    """A digest sees nothing of it, so that a batch's items may change."""

    def __init__(self, *values: Any) -> None:
        self.values = values


def as_flow(node: Node[Any], arrange: Arrange) -> Node[Any]:
    spec = node._spec
    return _items.options(name=spec.name)(_Held(spec.each, spec.name, arrange), *node._args)


def keyed_items(work: Each, name: str, args: Any = ()) -> Keyed:
    items = [*work.read(name, args)]
    if work.items is not None:  # A resume may ask more than once.
        work.items = items
    keys = work.keys or [named.key for named in map(Namer(work.key), items)]
    return [[key, item] for key, item in zip(keys, items, strict=True)]


def in_one_graph(work: Each, keyed: Keyed) -> Node[Outcomes[Any]]:
    nodes = [work.fn(item) for _, item in keyed]
    return _outcomes(_Held(*(key for key, _ in keyed)), tolerate(nodes, rejections=True))


def _wire_items(held: _Held, *args: Any) -> Node[Outcomes[Any]]:
    work, name, arrange = held.values
    return cast(Arrange, arrange)(work, keyed_items(work, name, args))


def _with_keys(keys: _Held, outcomes: list[Outcome[Any]]) -> Outcomes[Any]:
    pairs = zip(outcomes, keys.values, strict=True)
    return Outcomes([Outcome(o.id, o.status, o.value, o.error, key) for o, key in pairs])


_outcomes: Flow[Outcomes[Any]] = Flow(_with_keys, name="outcomes")
_items: Flow[Outcomes[Any]] = Flow(_wire_items)
_items._definition.built_in = False  # The calls that it wires are the user's.
