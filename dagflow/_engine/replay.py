"""Rebuilds a run from its events, by telling a fresh `Execution` the recorded facts in order.

The flows are evaluated again, which rebuilds their closures. The execution writes to a scratch
log meanwhile, and comparing that with the record shows whether the graph has changed.

To run something again, its fact is withheld. Nothing downstream then becomes ready, so the facts
of its descendants find no node to apply to, and fall away as well.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from dagflow._engine import approvals
from dagflow._engine.execution import Execution
from dagflow._engine.live_node import LiveNode
from dagflow._engine.values import value_of
from dagflow._errors import GraphError, JournalError, Severity
from dagflow._graph.node import Node
from dagflow._history.fold import Entry
from dagflow._history.log import Log
from dagflow._history.records import NodeRecord, Row
from dagflow._journal.store import Stored
from dagflow._scheduler import State

_ENDS = ("succeeded", "failed")
_DERIVED = frozenset(
    {*_ENDS, "expanded", "assigned", "published", "waiting", "skipped", "cancelled"}
)


class _Replay:
    def __init__(self, execution: Execution, entries: list[Entry], withheld: Collection[str]):
        self.execution = execution
        self.entries = entries
        self.withheld = withheld
        self.scratch = Log()
        self.nodes: dict[str, LiveNode] = {}
        self._read = 0
        self._expansions = {(e[3], e[5]["result"]): e[5] for e in entries if e[2] == "expanded"}
        self._makers = {node for node, _ in self._expansions}
        self._rows: dict[str, Row] = {
            row[0]: row for data in self._expansions.values() for row in data["nodes"]
        }
        self._ends = {e[3]: e for e in entries if e[2] in _ENDS}

    def play(self, graph: Node[Any]) -> None:
        execution = self.execution
        log, durations = execution.log, execution.durations
        execution.log, execution.durations = self.scratch, None
        try:
            execution.start(graph)
            self._catch_up()
            for entry in self.entries:
                live = self.nodes.get(entry[3] or "")
                if live is not None and live.id not in self.withheld and self.accepts(live):
                    self._apply(live, entry)
                    self._catch_up()
        finally:
            execution.log, execution.durations = log, durations
        for live in execution.scheduler.vertices:
            live.began = None  # The time that passed in between says nothing of how long it takes.
        execution.unwanted.clear()

    def _catch_up(self) -> None:
        entries = self.scratch.entries
        while self._read < len(entries):
            entry = entries[self._read]
            self._read += 1
            if entry[2] == "expanded":
                for live in self.execution.scheduler.vertices[len(self.nodes) :]:
                    self.nodes[live.id] = live
            self.compare(entry)

    def accepts(self, live: LiveNode) -> bool:
        return True

    def compare(self, entry: Entry) -> None:
        raise NotImplementedError

    def success(self, live: LiveNode, held: Any, data: Any) -> None:
        self.execution.succeed(live, held, data)

    def _apply(self, live: LiveNode, entry: Entry) -> None:
        execution = self.execution
        _, _, kind, _, attempt, data, held = entry
        if live.kind == "step":
            if kind == "assigned" and live.state == State.QUEUED:
                self._assign(live, data["worker"])
            return
        is_task = live.kind == "task"
        if not (live.state == State.QUEUED if is_task else live.id in execution.waiting):
            return
        if kind == "succeeded":
            if is_task:
                held = execution.values.restored(live, held)
            elif data.get("edited"):
                hint, _ = approvals.expectations(live, value_of(live))
                held = execution.values.restored(live, held, hint)
            else:
                held = live.value
            self.success(live, held, data)
        elif kind == "failed":
            execution.fail_as(live, data["error"], Severity(data["severity"]))
        elif kind == "published":
            execution.publish(live, data["item"])
        elif kind == "started":
            live.attempt = attempt
        elif kind == "retrying":
            live.retries = max(live.retries - 1, 0)

    def _assign(self, step: LiveNode, name: str) -> None:
        untried = [seat for seat, _ in step.untried]
        for worker, _ in step.spec.candidates:
            seat = self.execution.expander.workers[worker._definition]
            if worker.name == name and seat in untried:
                return self.execution.assign(step, seat)

    def difference(self, row: Row) -> str | None:
        """How a node differs from the one recorded under its id."""
        before = self._rows.get(row[0])
        if before is None:
            return "is new"
        if before[2] != row[2]:
            return f"was a {before[2]} and is now a {row[2]}"
        if before[3] != row[3]:
            return "has other inputs"
        return None if before[4] == row[4] else "has other arguments, or calls another function"

    def returned_otherwise(self, entry: Entry) -> bool:
        """Whether a flow that ended with no expansion was recorded as ending in another way."""
        before = self._ends.get(entry[3])
        digests = [((e and e[5]) or {}).get("digest") for e in (before, entry)]
        return before is not None and digests[0] != digests[1]


class _Resume(_Replay):
    def compare(self, entry: Entry) -> None:
        _, _, kind, node, _, data, _ = entry
        if kind == "expanded" and node in self._makers:
            before = self._expansions.get((node, data["result"]), {"nodes": []})["nodes"]
            if not before and node is not None and self.nodes[node].kind == "step":
                return  # Another worker's turn.
            for row in data["nodes"]:
                if (difference := self.difference(row)) is not None:
                    raise self.changed(row[0], difference)
            if gone := {row[0] for row in before}.difference(row[0] for row in data["nodes"]):
                raise self.changed(min(gone), "is gone")
            if (node, data["result"]) not in self._expansions:
                raise self.changed(node or data["result"], "has another result")
        elif kind == "succeeded" and self.returned_otherwise(entry) and self._ends[node][2] == kind:
            raise self.changed(node, "returns something else")

    @staticmethod
    def changed(node: str | None, how: str) -> JournalError:
        return JournalError(
            f"the graph has changed since this run was recorded: node {node!r} {how}. Restore the "
            "graph, or start a new run, with reuse= to keep the results that still hold. A flow "
            "must build the same nodes each time that it gets the same values"
        )


def _identity(entry: Entry) -> tuple[Any, ...]:
    _, _, kind, node, attempt, data, _ = entry
    if kind == "published":
        return kind, node, data["index"]
    return kind, node, attempt if kind in ("assigned", "expanded", "started") else None


def resume(
    execution: Execution, graph: Node[Any], entries: list[Entry], reopened: Collection[str] | None
) -> tuple[list[int], list[Entry]]:
    """Gives the seqs of the events that no longer hold, and the events that the record lacks.

    Both are empty unless the run is `reopened`, at those failed nodes.
    """
    replay = _Resume(execution, entries, reopened or ())
    replay.play(graph)
    fresh = {_identity(entry): entry for entry in replay.scratch.entries}
    void = []
    for entry in entries:
        seq, _, kind, node, *_ = entry
        if node is None and kind != "expanded":
            continue
        live = replay.nodes.get(node or "")
        if kind in _DERIVED or (kind == "started" and live is not None and live.kind != "task"):
            if fresh.pop(_identity(entry), None) is None:
                if reopened is None and kind not in ("skipped", "cancelled"):
                    raise replay.changed(node, "is gone, or does not end as it did")
                void.append(seq)
        elif reopened is not None and kind != "usage" and not (live and live.over):
            void.append(seq)  # A node that runs again starts with a clean slate.
            if live is not None and live.kind == "task":
                live.attempt, live.retries = 0, live.spec.retry.times if live.spec.retry else 0
    return void, list(fresh.values())


class _Reuse(_Replay):
    """Takes a recorded result only if the node and all that it depends on are unchanged."""

    def __init__(self, execution: Execution, entries: list[Entry], withheld: Collection[str]):
        super().__init__(execution, entries, withheld)
        self._changed: set[str] = set()

    def accepts(self, live: LiveNode) -> bool:
        return not self._is_changed(live)

    def _is_changed(self, live: LiveNode) -> bool:
        if live.state < State.READY:  # Not before its inputs have ended.
            return False
        inputs = [*live.needs, live.result] if live.result else live.needs
        return live.id in self._changed or any(need.id in self._changed for need in inputs)

    def compare(self, entry: Entry) -> None:
        _, _, kind, node, _, data, _ = entry
        if kind == "expanded":
            self._changed.update(row[0] for row in data["nodes"] if self.difference(row))
            if node is not None and (node, data["result"]) not in self._expansions:
                self._changed.add(node)
        elif node is not None and kind in (*_ENDS, "skipped"):
            changed = self._is_changed(self.nodes[node]) or self.returned_otherwise(entry)
            self._changed.update([node] if changed else [])

    def success(self, live: LiveNode, held: Any, data: Any) -> None:
        data = {**(data or {}), "reason": "reused"}
        if "from" not in data:
            copy = Stored(live.id, held.read())  # The old run may be deleted.
            copy.hint, held = held.hint, copy
        super().success(live, held, data)


def reuse(
    execution: Execution, graph: Node[Any], entries: list[Entry], withheld: Collection[str]
) -> list[Entry]:
    """Gives the events that start a new run from another run's results."""
    facts = [entry for entry in entries if entry[2] not in ("retrying", "started")]
    ended = {entry[3] for entry in entries if entry[2] in _ENDS}
    facts = [entry for entry in facts if entry[2] != "published" or entry[3] in ended]
    replay = _Reuse(execution, facts, withheld)
    replay.play(graph)
    return replay.scratch.entries


def failures_to_retry(records: Mapping[str, NodeRecord]) -> set[str]:
    """The failed tasks and rejected approvals that no finished work has built on."""
    children: dict[str | None, list[str]] = {}
    for record in records.values():
        children.setdefault(record._maker, []).append(record.id)
    # (id, whole): a node's value depends on all inside it; a node inside, only on its inputs.
    stack = [
        (record.id, True)
        for record in records.values()
        if record.status == "succeeded" and record.kind in ("task", "approval", "step", "otherwise")
    ]
    seen = set(stack)
    while stack:
        id, whole = stack.pop()
        record = records[id]
        reached = [(need, True) for need in record.needs if record.kind != "part"]
        if record._maker is not None:
            reached.append((record._maker, False))
        if whole:
            reached += [(child, True) for child in children.get(id, ())]
            reached += [(record.result, True)] if record.result else []
        stack += [item for item in reached if item not in seen]
        seen.update(reached)
    return {
        record.id
        for record in records.values()
        if record.status == "failed"
        and record.kind in ("task", "approval")
        and (record.id, True) not in seen
    }


def nodes_to_redo(records: Mapping[str, NodeRecord], names: Iterable[str]) -> set[str]:
    """The nodes with these ids or names, and all inside them."""
    found: set[str] = set()
    for name in names:
        matches = [name] if name in records else [r.id for r in records.values() if r.name == name]
        if not matches:
            import difflib

            close = difflib.get_close_matches(name, {record.name for record in records.values()}, 1)
            hint = f"did you mean {close[0]!r}?" if close else "see the ids in that run's nodes"
            raise GraphError(f"redo names {name!r}, which is not in the run to reuse; {hint}")
        found.update(matches)
    for record in records.values():
        if record._maker in found:
            found.add(record.id)
    return found
