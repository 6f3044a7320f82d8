"""Rebuilds a run by telling a fresh `Execution` the recorded facts, in their order.

The flows are evaluated again, which rebuilds their closures. Each node that has a counterpart in
the record takes that counterpart's id, and with it the counterpart's facts and idempotency key. The
execution writes to a scratch log meanwhile, which `resume.py` then compares with the record.

To run something again, its fact is left out. Nothing downstream then becomes ready, so the facts
of its descendants find no node to apply to, and fall away as well.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from dagflow._engine import answers
from dagflow._engine.execution import Execution, Past
from dagflow._engine.expansion import Batch
from dagflow._engine.identity import call_of
from dagflow._engine.live_node import LiveNode, value_of
from dagflow._engine.record import WORK, Record
from dagflow._errors import Severity
from dagflow._formats.digests import is_outdated
from dagflow._graph.naming import unused_id
from dagflow._graph.node import Node
from dagflow._graph.spec import Spec
from dagflow._history.events import Entry, Row, RunEnded
from dagflow._resume.matching import Comparison
from dagflow._scheduler import State

_FACTS = {"started", "retrying", "lost", "published", "progress", "waiting", "succeeded", "failed"}


class FreeIds(Past):
    """Keeps new nodes off the ids of a graph's earlier versions."""

    def __init__(self, taken: set[str]) -> None:
        self.taken = taken
        self._counts: dict[str, int] = {}

    def name(self, live: LiveNode) -> None:
        live.id = unused_id(live.id, self.taken, self._counts)
        self.taken.add(live.id)

    def adopted(self, builder: LiveNode | None, batch: Batch) -> None:
        for live in batch.nodes:
            self.name(live)


class Replay(Comparison):
    """One pass over a record. `retired` nodes pair with nothing, and `kept` calls just stand."""

    def __init__(
        self,
        record: Record,
        execution: Execution,
        retired: Collection[str],
        kept: Collection[str],
        to_rerun: Collection[str],
    ) -> None:
        super().__init__(record, execution)
        self.nodes: dict[str, LiveNode] = {}
        self.stale: set[str] = set()  # Work that has begun, and would now get other arguments.
        self.standing: dict[str, list[Row]] = {}  # The recorded nodes of each call that stands.
        self.moved = False  # Whether any id is not the one that its position gives.
        self._retired, self._kept, self._to_rerun = retired, kept, to_rerun
        self._ids = FreeIds({*record.rows, *retired})
        self._trusted: dict[LiveNode, bool] = {}

    def play(self, graph: Node[Any]) -> None:
        self.execution.start(graph)
        rows = self.record.rows
        facts = [
            entry
            for entry in self.record.entries
            if entry.kind in ("assigned", "steered") or entry.kind in _FACTS
            if entry.node in rows and (entry.node not in self._to_rerun or entry.kind == "progress")
        ]
        facts = self._tell_all(facts)
        if (undos := self.record.undos) is not None:
            cause: RunEnded = {"error": undos.data["error"]} if "error" in undos.data else {}
            # Work whose undo has since been replaced is not undone a second time.
            undone = {id for id, undo in self.record.undone.items() if undo in self._retired}
            undone |= {r.needs[0] for _, r in self.record.early_undos if self._has_undone(r)}
            self.execution.unwind(undos.data["ending"], cause, undone)
            self._tell_all(facts)

    def _has_undone(self, undo: Row) -> bool:
        return bool(undo.needs) and self.record.succeeded(undo.id)

    def _tell_all(self, facts: list[Entry]) -> list[Entry]:
        # After a change of graph, a flow may wait for a fact that came later than those inside it.
        while len(left := self._tell(facts)) < len(facts):
            facts = left
        return left

    def _tell(self, facts: list[Entry]) -> list[Entry]:
        """Gives the facts whose nodes were not ready for them."""
        left, behind = [], set()
        for entry in facts:
            live = self.nodes.get(entry.node or "")
            if live is not None and live.kind == "recorded" and entry.kind != "steered":
                self._stand(live, entry)
            elif live is not None and entry.kind == "steered":
                self.execution.steering.tell(live, entry.data["text"])
            elif live is None or live.state < State.READY or entry.node in behind:
                left.append(entry)
                behind.add(entry.node)
            elif live.kind == "step":
                if entry.kind == "assigned" and live.state == State.QUEUED:
                    self.execution.assign(live, entry.data["worker"])
            elif live.kind in WORK and not live.over and live.id not in self.stale:
                self._apply(live, entry)
        return left

    def _apply(self, live: LiveNode, entry: Entry) -> None:
        execution = self.execution
        if entry.kind == "started":
            live.attempt = entry.attempt
            if "key" in entry.data:
                execution.keys[live.id] = entry.data["key"]
        elif entry.kind == "waiting":
            execution.waits.set_deadline(live, entry.data.get("deadline"))
        elif entry.kind == "retrying":
            live.retries = max(live.retries - 1, 0)
        elif entry.kind == "progress":
            if "undo" in entry.data:
                execution.note_undoable(live)
        elif entry.kind == "lost":
            execution.deaths[live.id] = execution.deaths.get(live.id, 0) + 1
        else:
            tell(execution, live, entry, entry.value)

    def _stand(self, live: LiveNode, entry: Entry) -> None:
        if live.over or entry is not self.record.ends[live.id]:
            return
        if entry.kind == "failed":
            error = entry.data["error"]
            origin = self.record.ends.get(error["node"], entry).data
            self.execution.fail(live, origin["error"], Severity(origin.get("severity", 0)))
        else:
            held = self.record.holder_of(live.id).value
            (hint,), _ = live.arguments
            self.execution.succeed(live, self.execution.values.restored(live, held, hint))

    # What the execution tells

    def calls(self, flow: LiveNode) -> _Calls | None:
        definition = flow.spec.definition
        if (definition and not definition.built_in) or flow not in self.counterparts:
            return None
        self._trusted[flow] = trusted = self.has_same_inputs(flow)
        rows = self._rows_of(flow)
        if not trusted or not (rows or self.record.succeeded(self.counterparts[flow])):
            return None
        return _Calls(self.record, rows, self._kept, self._to_rerun)

    def adopted(self, builder: LiveNode | None, batch: Batch) -> None:
        rows, nodes = self._rows_of(builder), []
        for live in batch.nodes:
            if live.kind != "recorded":
                nodes.append(live)
                continue
            own = [row for row in rows if row.digest == live.digest]
            rows = [row for row in rows if row.digest != live.digest]
            self.counterparts[live], self.standing[own[-1].id] = own[-1].id, own
        self.pair(rows, nodes, trusted=builder is None or self._trusted.pop(builder, True))
        for live in batch.nodes:
            usual = live.id
            if live in self.counterparts:
                live.id = self.counterparts[live]
                if live.spec.after and live.id in self.record.begun:
                    self._free_from_new_waits(live, batch)
            else:
                self._ids.name(live)
            self.moved |= live.id != usual
            self.nodes[live.id] = live

    def _free_from_new_waits(self, live: LiveNode, batch: Batch) -> None:
        """A node that has begun cannot wait for one that is new, so that one runs beside it."""
        known = {*self.record.rows[live.id].needs}
        passed = self.execution.expander.passed_to(live)
        new = [n for n in live.needs if n not in passed and self.counterparts.get(n) not in known]
        live.needs = live.held = [need for need in live.needs if need not in new]
        batch.beside.extend(new)

    def ready(self, live: LiveNode) -> None:
        begun = live.id in self.record.begun or live.id in self.record.ends
        if begun and live.kind in WORK and not self.has_same_inputs(live):
            self.stale.add(live.id)

    def _rows_of(self, builder: LiveNode | None) -> list[Row]:
        expansion = self.expansion_of(builder)
        rows = expansion.data["nodes"] if expansion else ()
        return [row for row in rows if row.id not in self._retired]


class _Calls:
    """The calls of one turn of an agent, as recorded. See `_graph.internal.as_call`."""

    def __init__(
        self, record: Record, rows: list[Row], kept: Collection[str], to_rerun: Collection[str]
    ) -> None:
        self._record, self._rows, self._kept, self._to_rerun = record, rows, kept, to_rerun

    @property
    def built_nothing(self) -> bool:
        return not self._rows

    @property
    def is_format_1(self) -> bool:
        return bool(self._rows) and is_outdated(self._rows[0].digest)

    def was_made(self, call: str, specs: list[Spec]) -> bool:
        if self.is_format_1:  # It did not number the calls.
            return any(row.name == specs[0].name for row in self._rows)
        return any(call_of(row.digest) == call for row in self._rows)

    def stands(self, call: str, specs: list[Spec]) -> bool:
        rows = [row for row in self._rows if call_of(row.digest) == call]
        if not rows or (last := rows[-1].id) not in self._record.ends:
            return False
        same = [(r.name, r.kind) for r in rows] == [(spec.name, spec.kind) for spec in specs]
        if same and last not in self._kept:
            return False
        if self._record.succeeded(last):
            return self._record.holder_of(last).value is not None
        return not any(id in self._to_rerun for id in self._record.inside(row.id for row in rows))


def tell(execution: Execution, live: LiveNode, entry: Entry, held: Any) -> None:
    """Tell a ready task or wait what it published, or how it ended, with the value `held`."""
    if entry.kind == "published":
        execution.publish(live, entry.data["item"])
    elif entry.kind == "failed":
        execution.fail(live, entry.data["error"], Severity(entry.data["severity"]))
    elif live.kind in ("task", "each"):
        execution.succeed(live, execution.values.restored(live, held), entry.data)
    elif live.kind == "signal":
        execution.succeed(live, execution.values.restored(live, held, live.spec.hint), entry.data)
    elif entry.data.get("edited"):
        hint, _ = answers.expectations(live, value_of(live))
        execution.succeed(live, execution.values.restored(live, held, hint), entry.data)
    else:
        execution.succeed(live, live.value, entry.data | {"from": live.id})
