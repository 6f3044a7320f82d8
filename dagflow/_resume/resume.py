"""Takes a run up from its record, under the graph as it is today.

With no change, one replay is enough. With `on_change="continue"`, the recorded nodes that have no
place in the new graph are retired, and the replay is repeated without them until none is left to
retire. Nothing is written until all is known, so a refusal leaves the run as it was.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from dagflow._engine.abandoned import needed_by
from dagflow._engine.calls import CALLS
from dagflow._engine.execution import Execution
from dagflow._engine.record import DISCARDED, REMOVED, UNDOS, Record
from dagflow._errors import JournalError
from dagflow._graph.node import Node
from dagflow._history.events import LASTING, Entry, Row, RunResumed
from dagflow._history.log import Log
from dagflow._history.records import FINISHED
from dagflow._resume.changes import Changes, Difference
from dagflow._resume.replay import FreeIds, Replay
from dagflow._resume.reuse import Reuse
from dagflow._scheduler import State

_MOST_NAMED = 10
# Events that follow from the facts, so that a replay gives them again.
_DERIVED = frozenset({*FINISHED, "expanded", "assigned", "published", "waiting"})


class GraphChanged(JournalError):
    """`differences` are the changes that stop the run from going on."""

    def __init__(self, differences: list[Difference], advice: str) -> None:
        self.differences, self.advice = differences, advice
        listed = "; ".join(map(str, differences[:_MOST_NAMED]))
        if (more := len(differences) - _MOST_NAMED) > 0:
            listed += f"; and {more:,} more"
        super().__init__(f"the graph has changed since this run was recorded: {listed}. {advice}")


_GO_ON = (
    'Restore the graph, or go on with on_change="continue" (--on-change continue), which keeps '
    "all finished work. If you changed nothing, look for a flow that does not build the same nodes "
    "each time that it gets the same values"
)
_UNDO_OR_ALLOW = (
    "Restore what those tasks get, or finish this run on the earlier code. A task whose effect is "
    "safe to repeat can be named in may_repeat (--may-repeat)"
)


class Resumption:
    """`execution` stands where the run stood. The rest is what the run's log must be told.

    `new_execution` makes one that writes to the given log.
    """

    def __init__(
        self,
        record: Record,
        graph: Node[Any],
        new_execution: Callable[[Log], Execution],
        *,
        may_change: bool,
        may_repeat: Collection[str] = (),
        same_call: bool = False,
        to_rerun: Collection[str] | None = None,
    ) -> None:
        self._record, self._graph, self._new_execution = record, graph, new_execution
        self._retired, self._kept = dict(record.retired), set(record.kept)
        self._to_rerun, self._same_call = to_rerun or (), same_call
        self.differences: list[Difference] = []
        if may_change:
            self._find_what_is_left_behind()
        if to_rerun is not None or not may_change:
            self._play(to_rerun)
        if not may_change and (found := self._changes.differences):
            raise GraphChanged(found, _GO_ON)
        if self._salvage is not None:
            self._salvage.supply()
        self._refuse_repeats(may_repeat)
        self.execution = self._replay.execution
        self.void: list[int] = []  # The recorded events that no longer hold.
        self.missing: list[Entry] = []  # The events that the record lacks.
        self.values: dict[int, Any] = {}  # Values with their types, by the seq of their event.
        self._reconcile(reopened=to_rerun is not None)
        self._hand_over()

    @property
    def notes(self) -> RunResumed:
        """For the `run_resumed` event."""
        data: RunResumed = {"void": self.void}
        if retired := {id: why for id, why in self._retired.items() if self._is_lost(id)}:
            data["retired"] = retired
        if kept := self._kept - self._record.kept:
            data["kept"] = sorted(kept)
        return data

    def _is_lost(self, id: str) -> bool:
        return id in self._retired and id not in self._record.retired

    def _play(self, to_rerun: Collection[str] | None) -> None:
        record, execution = self._record, self._new_execution(Log())
        durations, execution.durations = execution.durations, None
        self._replay = Replay(record, execution, self._retired, self._kept, to_rerun or ())
        self._offered = {id for id, why in self._retired.items() if why == REMOVED}
        self._offered -= {row.needs[0] for _, row in record.early_undos if row.needs}
        self._salvage = None
        if self._offered:
            self._salvage = Reuse(
                record, execution, self._offered, same_call=self._same_call, is_own=True
            )
            execution.pasts.append(self._salvage)
        execution.pasts.insert(0, self._replay)
        self._replay.play(self._graph)
        execution.durations = durations
        self._changes = Changes(self._replay, self._retired, reopened=to_rerun is not None)

    def _find_what_is_left_behind(self) -> None:
        while True:
            self._play(None)
            changes = self._changes
            if calls := changes.calls_to_keep() - self._kept:
                self._kept |= calls
                continue
            if changes.broken:
                raise GraphChanged(changes.broken, "Mend that flow, or restore it")
            self.differences = self.differences or changes.differences
            if not changes.gone:
                return
            gone = dict.fromkeys(changes.gone, REMOVED)
            self._retired = self._record.with_insides(self._retired | gone)

    def _refuse_repeats(self, may_repeat: Collection[str]) -> None:
        lost = set(filter(self._is_lost, self._retired))
        allowed = self._record.named(may_repeat)
        repeats = self._changes.repeats(lost, self._salvage.taken if self._salvage else ())
        refused = []
        for repeat in repeats:
            if repeat.node in allowed:
                self._retired[repeat.node] = DISCARDED
                self._offered.discard(repeat.node)
            else:
                refused.append(repeat)
        if refused:
            raise GraphChanged(refused, _UNDO_OR_ALLOW)

    def _reconcile(self, *, reopened: bool) -> None:
        replay, record, changes = self._replay, self._record, self._changes
        fresh = {
            _identity(entry): entry
            for entry in self.execution.log.entries
            if entry.node not in changes.untouched
        }
        for entry in record.entries:
            node = entry.node
            if node in changes.untouched or (node is None and not _is_replayed(entry)):
                continue
            live = replay.nodes.get(node or "")
            if entry.kind in _DERIVED or (
                entry.kind == "started" and live and live.kind not in CALLS
            ):
                self._reconcile_derived(entry, fresh)
            elif reopened and entry.kind not in LASTING and not (live and live.over):
                self.void.append(entry.seq)  # A node that runs again starts with a clean slate.
                if live is not None and live.kind in CALLS:
                    live.attempt, live.retries = 0, live.spec.retry.times if live.spec.retry else 0
                    self.execution.deaths.pop(live.id, None)
        self.missing = list(fresh.values())
        for id in filter(self._is_lost, record.rows):
            last = [entry for entry in record.events[id] if entry.kind in FINISHED]
            if not last:
                self.missing.append(Entry(0, 0, "skipped", id, 0, {"reason": "removed"}))

    def _reconcile_derived(self, entry: Entry, fresh: dict[tuple[Any, ...], Entry]) -> None:
        now = fresh.get(key := _identity(entry))
        if entry.kind == "expanded":
            left_behind = [row for row in entry.data["nodes"] if row.id in self._retired]
            if now is None and left_behind:  # Its nodes stay in the record.
                return
            if now is not None and entry.seq in self._changes.revised:
                data = {"nodes": self._rows(now) + left_behind, "replaces": entry.seq}
                fresh[key] = now._replace(data=now.data | data)
                return
        live = self._replay.nodes.get(entry.node or "")
        starts_over = entry.kind == "waiting" and entry.node in self._to_rerun
        if now is None or starts_over or (entry.kind in FINISHED and live in self._replay.differs):
            self.void.append(entry.seq)
            return
        del fresh[key]
        if now.value is not None and now.value is not entry.value:
            self.values[entry.seq] = now.value

    def _rows(self, expansion: Entry) -> list[Row]:
        standing = self._replay.standing
        return [each for row in expansion.data["nodes"] for each in standing.get(row.id, [row])]

    def _note_early_undos(self) -> None:
        record, execution = self._record, self.execution
        abandoned, undone = execution.abandoned, set[str]()
        for _, row in record.early_undos:
            abandoned.listed[row.id] = row.id not in record.ends
            undone.update(row.needs if record.succeeded(row.id) else ())
        for id in undone:
            abandoned.undoable.pop(id, None)
        if undone and execution.ending is None and execution.sink.state <= State.SUCCEEDED:
            used = sorted(live.id for live in needed_by(execution.roots) if live.id in undone)
            if refused := [Difference(id, "was undone, and would now be used") for id in used]:
                raise GraphChanged(refused, "Finish this run on the earlier code")

    def _hand_over(self) -> None:
        replay, execution = self._replay, self.execution
        execution.pasts.remove(replay)
        self._note_early_undos()
        if replay.moved or self._changes.untouched:
            execution.pasts.insert(0, FreeIds({*replay.nodes, *self._changes.untouched}))
        for live in execution.scheduler.vertices:
            live.began = None  # The time that passed in between says nothing of how long it takes.


def _is_replayed(entry: Entry) -> bool:
    return entry.kind == "expanded" and entry.attempt <= UNDOS


def _identity(entry: Entry) -> tuple[Any, ...]:
    if entry.kind == "published":
        return entry.kind, entry.node, entry.data["index"]
    by_attempt = entry.kind in ("assigned", "expanded", "started")
    return entry.kind, entry.node, entry.attempt if by_attempt else None
