"""What waits for what, across the borders of flows.

A flow is two points: its `FlowStart`, which follows its arguments and comes before the nodes that
it built, and its id, which follows its result. Any other node is one point, its id.
"""

from __future__ import annotations

from collections import defaultdict
from graphlib import TopologicalSorter
from typing import NamedTuple

from dagflow._history.records import NodeRecord, Snapshot

FLOWS = ("flow", "step")


class FlowStart(NamedTuple):
    node: str


Point = str | FlowStart


def node_of(point: Point) -> str:
    return point if isinstance(point, str) else point.node


def start_of(record: NodeRecord) -> Point:
    return FlowStart(record.id) if record.kind in FLOWS else record.id


def role_of(record: NodeRecord) -> str | None:
    role = record.metadata.get("role")
    return role if isinstance(role, str) else None


def short_id(record: NodeRecord) -> str:
    """Its name or, among namesakes, the end of its id from the first ordinal: `page#7/fetch`."""
    parts = record.id.split("/")
    first = next((at for at, part in enumerate(parts) if "#" in part or "@" in part), None)
    return record.name if first is None else "/".join(parts[first:])


def is_question(record: NodeRecord) -> bool:
    """Whether one peer of a mesh put it to another."""
    return "question" in record.metadata and "sender" in record.metadata


def builder_of(record: NodeRecord) -> str | None:
    return record._builder or record.parent


class Wiring:
    """`before` maps each point to those it follows, and is itself in topological order."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.built: dict[str | None, list[NodeRecord]] = defaultdict(list)
        for record in snapshot.nodes.values():
            self.built[builder_of(record)].append(record)
        # Level by level, so that the order does not depend on which flow happened to expand first.
        records = [*self.built.get(None, ())]
        for record in records:
            records += self.built.get(record.id, ())
        self.nodes = {record.id: record for record in records}
        before: dict[Point, list[Point]] = {}
        for record in self.nodes.values():
            before[start_of(record)] = self._inputs(record)
            if record.kind in FLOWS:
                before[record.id] = self._results(record)
        self.before = {point: before[point] for point in TopologicalSorter(before).static_order()}

    def is_later_round(self, record: NodeRecord) -> bool:
        """Whether it is a loop's flow, called again by itself."""
        first = self.nodes.get(record.parent or "")
        return bool(first and record.kind == first.kind == "flow" and record.name == first.name)

    def _inputs(self, record: NodeRecord) -> list[Point]:
        needs = [need for need in record.needs if need in self.nodes]
        builder = builder_of(record)
        if builder is not None and all(builder_of(self.nodes[need]) != builder for need in needs):
            return [*needs, start_of(self.nodes[builder])]
        return [*needs]

    def _results(self, flow: NodeRecord) -> list[Point]:
        built = self.built.get(flow.id, [])
        if flow.result is not None and flow.result in self.nodes:
            return [flow.result] if built else [flow.result, FlowStart(flow.id)]
        needed = {need for record in built for need in record.needs}
        return [record.id for record in built if record.id not in needed] or [FlowStart(flow.id)]
