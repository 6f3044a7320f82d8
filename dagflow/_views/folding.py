"""Which nodes a reader sees.

Each node is a box, a cluster (an open flow), hidden inside a folded flow's box, or glue, which
only passes values on and is drawn as edges. By default teams, patterns and the user's own flows
are open, and agents, steps, planners and aggregators are folded; an agent opens to show the peers
that it asked. With `depth`, exactly that many levels of clusters are open.
"""

from __future__ import annotations

from collections import Counter
from itertools import chain

from dagflow._history.records import NodeRecord
from dagflow._views.wiring import FLOWS, Wiring, builder_of, is_question, role_of

FAN = 16  # This many like nodes are drawn as one.
_DEEPEST = 12  # Flows nested deeper share a cluster.
_GROUPS = ("team", "pattern")
FOLDED = ("agent", "planner", "aggregate", "model", "tool")


class Folding:
    def __init__(self, wiring: Wiring, depth: int | None = None) -> None:
        self._wiring = wiring
        self._depth = depth
        self.members: dict[str, list[NodeRecord]] = {}  # Of each box, its own node first.
        self.box_of: dict[str, str] = {}
        self.clusters: dict[str, int] = {}  # Each with its level, from 1.
        self.cluster_of: dict[str, str | None] = {}
        self._library: set[str] = set()  # Flows whose plain children are the library's glue.
        self._siblings = Counter((r.parent, r.name) for r in wiring.nodes.values())
        fallbacks = (r.needs[1:] for r in wiring.nodes.values() if r.kind == "otherwise")
        # A team keeps a second step in reserve for less suited workers. Unused, it is not drawn.
        self.spares = {
            id
            for id in chain.from_iterable(fallbacks)
            if wiring.nodes[id].kind == "step" and not wiring.nodes[id].times
        }
        self._asking: set[str | None] = {None}  # Flows with a peer's question somewhere inside.
        for record in filter(is_question, wiring.nodes.values()):
            while record.parent not in self._asking:
                self._asking.add(record.parent)
                record = wiring.nodes[record.parent or ""]
        for record in wiring.nodes.values():
            self._place(record)

    def _place(self, record: NodeRecord) -> None:
        parent = record.parent or ""
        if record.parent in self.box_of:
            box = self.box_of[record.id] = self.box_of[parent]
            self.members[box].append(record)
            return
        cluster = parent if record.parent in self.clusters else self.cluster_of.get(parent)
        self.cluster_of[record.id] = cluster
        level = 0 if cluster is None else self.clusters[cluster]
        role = role_of(record)
        if record.kind == "flow" and role != "tool" and (role or parent in self._library):
            self._library.add(record.id)
        if self._is_turn(record):
            self._library.add(record.id)
        elif record.id in self.spares or self._is_glue(record):
            return
        if record.kind in FLOWS and self._wiring.built.get(record.id):
            if level >= _DEEPEST or self._fills_its_frame(record) or self._is_turn(record):
                return
            if self._is_open(record, level):
                self.clusters[record.id] = level + 1
                return
        self.box_of[record.id] = record.id
        self.members[record.id] = [record]

    def _is_glue(self, record: NodeRecord) -> bool:
        if record.status == "failed" and record.error and record.error.node == record.id:
            return False  # The place where a failure began is always shown.
        if record.kind == "otherwise":
            return len(record.needs) == 2 or record.parent in self._library
        if record.kind not in ("flow", "settle"):
            return record.kind in ("gather", "part")
        if role_of(record):  # An aggregator that a person's instruction has overtaken did nothing.
            return any("reviews_plan" in r.metadata for r in self._wiring.built.get(record.id, ()))
        return self._wiring.is_later_round(record) or record.parent in self._library

    def _is_turn(self, record: NodeRecord) -> bool:
        """A thread's turn is a step only so as to wait for a lock. The work is all inside it."""
        if (record.kind, record.name) != ("step", "thread") or record.metadata:
            return False
        owner = self._wiring.nodes.get(record.parent or "")
        inside = [child.name for child in self._wiring.built.get(record.id, ())]
        return bool(owner and role_of(owner) and inside == [owner.name])

    def _fills_its_frame(self, record: NodeRecord) -> bool:
        """A step's only worker, or the agent that plans or merges, needs no second frame."""
        frame = self._wiring.nodes.get(self.cluster_of[record.id] or "")
        if frame and role_of(frame) in ("planner", "aggregate") and role_of(record) == "agent":
            return True
        builder = self._wiring.nodes.get(builder_of(record) or "")
        return bool(builder and builder.kind == "step" and len(self._wiring.built[builder.id]) == 1)

    def _is_open(self, flow: NodeRecord, level: int) -> bool:
        if self._depth is not None:
            return level < self._depth
        if self._siblings[flow.parent, flow.name] >= FAN:
            return False
        if flow.kind == "step":
            return any(role_of(child) in _GROUPS for child in self._wiring.built[flow.id])
        if role_of(flow) == "agent" and flow.id in self._asking:
            return True
        # An agent that is the whole graph would fold into a picture of one box.
        return role_of(flow) not in FOLDED or self._wiring.built[None] == [flow]
