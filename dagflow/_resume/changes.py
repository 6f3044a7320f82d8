"""Says how a graph differs from its record, after a `Replay` of the one against the other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from dagflow._engine.identity import call_of
from dagflow._engine.live_node import LiveNode
from dagflow._engine.record import WORK
from dagflow._formats.digests import is_outdated
from dagflow._history.events import Entry, Row
from dagflow._resume.replay import Replay
from dagflow._scheduler import State


class Difference(NamedTuple):
    node: str
    how: str

    def __str__(self) -> str:
        return f"node {self.node!r} {self.how}"


class Changes:
    """`reopened` says that failures are to run again, so that work may fall away with no change."""

    def __init__(self, replay: Replay, retired: Collection[str], *, reopened: bool) -> None:
        self.differences: list[Difference] = []
        self.broken: list[Difference] = []  # Flows that raise, and did not before.
        self.gone: set[str] = set()  # Recorded nodes that have no place in the graph now.
        self.revised: dict[int, Entry] = {}  # New lists of nodes, by the seq of the old.
        self._replay, self._record = replay, replay.record
        standing = (row.id for rows in replay.standing.values() for row in rows)
        early = (row.id for _, row in self._record.early_undos)
        self.untouched = {*retired, *early, *self._record.inside(standing)}
        reproduced = set()
        for entry in replay.execution.log.entries:
            live = replay.nodes.get(entry.node or "")
            if entry.kind == "expanded" and (live is None or live in replay.counterparts):
                if (before := self._record.expansions.get((entry.node, entry.attempt))) is not None:
                    reproduced.add(before.seq)
                    self._compare_nodes(before, entry)
            elif live in replay.counterparts and live.kind == "flow" and live.result is None:
                self._compare_end(live, entry, reopened)
        for id in sorted(replay.stale):
            self._lose(id, "would get other arguments")
        if not reopened:
            self._find_unreached(reproduced)

    def _lose(self, id: str, how: str) -> None:
        if id not in self.gone and id not in self.untouched:
            self.gone.add(id)
            self.differences.append(Difference(id, how))

    def _compare_nodes(self, before: Entry, now: Entry) -> None:
        replay, count = self._replay, len(self.differences)
        rows = list(now.data["nodes"])
        ids = {row.id for row in rows} | self.untouched
        left = [row for row in before.data["nodes"] if row.id not in ids]
        namesakes: dict[str, list[Row]] = {}
        for row in reversed(left):
            namesakes.setdefault(row.name, []).append(row)
        for row in rows:
            if (live := replay.nodes[row.id]) in replay.counterparts:
                how = "" if live.kind == "recorded" else self._how_changed(live, row)
                self.differences += [Difference(row.id, how)] if how else []
            elif namesakes.get(row.name):
                old = namesakes[row.name].pop()
                self._lose(old.id, _how_replaced(old, row))
            else:
                self.differences.append(Difference(row.id, "is new"))
        for row in left:
            self._lose(row.id, "is gone")
        if len(self.differences) == count and before.data["result"] != now.data["result"]:
            self.differences.append(
                Difference(now.node or now.data["result"], "has another result")
            )
        if len(self.differences) > count or any(row.id not in self._record.rows for row in rows):
            self.revised[before.seq] = now

    def _how_changed(self, live: LiveNode, row: Row) -> str:
        old = self._record.rows[row.id]
        if aspects := self._replay.changed_aspects(live):
            return f"has changed its {' and '.join(aspects)}"
        if old.needs != row.needs:
            return "has other inputs"
        same_digest = old.digest == row.digest or not (live.by_user or live.kind == "step")
        return (
            "has other arguments" if live in self._replay.maybe_changed and not same_digest else ""
        )

    def _compare_end(self, flow: LiveNode, now: Entry, reopened: bool) -> None:
        """For a flow that now ends without building anything."""
        before, built = self._record.ends.get(flow.id), self._replay.expansion_of(flow)
        went_well = before.kind == "succeeded" if before and not built else built is not None
        differs = flow in self._replay.differs
        if now.kind == "failed" and went_well:
            error = now.data["error"]
            problem = Difference(flow.id, f"now raises {error['type']}: {error['message']}")
            self.broken.append(problem)
            self.differences.append(problem)
        elif before and "digest" in now.data and differs and (went_well or not reopened):
            self.differences.append(Difference(flow.id, "returns something else"))

    def _find_unreached(self, reproduced: set[int]) -> None:
        """What had begun, and is not reached now, belongs to an earlier graph."""
        replay, record = self._replay, self._record
        for id, live in replay.nodes.items():
            if live not in replay.counterparts or id in self.untouched:
                continue
            end = record.ends.get(id)
            if live.kind in WORK:
                if live.state < State.READY and (id in record.begun or end):
                    self._lose(id, "would get other arguments")
            elif live.kind != "step" and not live.attempt and (id, 1) in record.expansions:
                self._lose(id, "would get other arguments")
            elif live.kind == "step" and not live.attempt and id in record.begun:
                self._lose(id, "would get other arguments, or has lost its worker")
            elif end and live.kind == "flow" and live.result and (id, 1) not in record.expansions:
                self.differences.append(Difference(id, "now builds nodes"))
        for (builder, _), entry in record.expansions.items():
            if entry.seq not in reproduced and builder in replay.nodes and builder not in self.gone:
                for row in entry.data["nodes"]:
                    self._lose(row.id, "is gone")

    def calls_to_keep(self) -> set[str]:
        """An agent's ended calls that no longer come out as recorded, with their namesakes."""
        replay, record = self._replay, self._record
        ended = [
            row
            for row in record.rows.values()
            if call_of(row.digest) and row.id in record.ends and row.id not in self.untouched
        ]
        altered = {
            row.name
            for row in ended
            if (live := replay.nodes.get(row.id)) and (live.attempt or row.kind == "otherwise")
            if row.kind != "task" and (not live.over or live in replay.differs)
        }
        return {row.id for row in ended if row.name in altered}

    def repeats(self, lost: Collection[str], taken: Collection[str]) -> Iterator[Difference]:
        """The finished tasks, among the `lost` nodes, that a new node stands ready to do again.

        A task counts as changed, and not as removed, if there are more new nodes of its name than
        there are unfinished ones for them to replace.
        """
        replay, record = self._replay, self._record
        new = Counter(
            live.spec.name
            for live in replay.nodes.values()
            if live not in replay.counterparts and not live.over
        )
        idle = set(lost).difference(record.begun) | {
            id for id in lost if record.rows[id].kind in WORK and not record.succeeded(id)
        }
        new.subtract(record.rows[id].name for id in idle)
        for id, row in record.rows.items():
            done = id in lost and row.kind == "task" and record.succeeded(id) and id not in taken
            if done and (cause := self._redone_by(id, lost, new)) is not None:
                yield Difference(id, _FINISHED if cause == id else f"{_INSIDE} {cause!r}")

    def _redone_by(self, id: str, lost: Collection[str], new: Counter[str]) -> str | None:
        """The task itself or the flow around it, if a new node will take its place."""
        record, place = self._record, id
        in_library = False
        while place in lost:
            row, builder = record.rows[place], record.builders[place]
            in_library = self._is_the_librarys(row, builder)
            if not in_library and new[row.name] > 0:
                return place
            if builder is None:
                return None
            place = builder
        live = self._replay.nodes.get(place)
        if not in_library or live is None or live.over:
            return None
        while not (live.by_user or live.kind == "step" or live.builder is None):
            live = live.builder
        return live.id

    def _is_the_librarys(self, row: Row, builder: str | None) -> bool:
        """Names such as `model` and `turn` say nothing of which work a node is."""
        if row.kind == "step" or builder is None:
            return False
        if not is_outdated(row.digest):
            return row.digest is None or call_of(row.digest) is not None
        live = self._replay.nodes.get(builder)
        return live is not None and (not live.spec.definition or live.spec.definition.built_in)


_FINISHED = "has finished, and would now get other arguments"
_INSIDE = "has finished, and would run again inside"


def _how_replaced(before: Row, now: Row) -> str:
    if before.kind != now.kind:
        return f"was a {before.kind} and is now a {now.kind}"
    if before.needs != now.needs:
        return "has other inputs"
    return "has other arguments, or calls another function"
