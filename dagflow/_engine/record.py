"""A run's history, indexed by node, to compare a graph with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import cast

from dagflow._engine.identity import call_of
from dagflow._errors import GraphError
from dagflow._history.events import Begun, Call, Ended, Entry, Expanded, Moved, Row, in_effect
from dagflow._history.records import WAITS

WORK = ("task", "each", *WAITS)  # The kinds whose results are facts. The rest are worked out again.
UNDOS = 1  # The attempt of the run's own `expanded` event that lists its undos.
Point = tuple[str, bool]  # A node's id, and whether its end is meant, rather than its beginning.

# Why a node has left the graph.
REMOVED = "removed"  # The same work, if it turns up again, takes its result.
DISCARDED = "discarded"  # Its result is never used again.


def undone_by(undo: Row) -> list[str]:
    """The node that it takes back, if it takes back one's own result."""
    return [undo.options["undoes"]] if undo.options and "undoes" in undo.options else undo.needs[:1]


class Record:
    def __init__(self, entries: list[Entry]) -> None:
        # The waits of a batch's items are told in the run's log, but belong to the items' own.
        self.entries = [entry for entry in in_effect(entries) if "batch" not in entry.data]
        self.undoable_batches: dict[str, None] = {}
        self.salt, self.is_item = "", bool(entries) and "given" in entries[0].data
        self.rows: dict[str, Row] = {}
        self.builders: dict[str, str | None] = {}
        self.children: dict[str | None, list[str]] = defaultdict(list)
        self.expansions: dict[
            tuple[str | None, int], Entry[Expanded]
        ] = {}  # By builder and attempt.
        self.events: dict[str, list[Entry]] = defaultdict(list)
        self.ends: dict[str, Entry[Ended]] = {}  # Each node's success or failure.
        self.begun: dict[str, Entry[Begun]] = {}  # Its last start, or that of its wait.
        self.retired: dict[str, str] = {}
        self.kept: set[str] = set()
        self.keys: dict[str, str] = {}
        self._results: dict[str | None, str] = {}
        self.parts: dict[str, dict[str, str]] = {}  # Of the digests that calls refer to.
        self.moved: dict[str, Moved] = {}
        self.format, self.final = 0, set[str]()
        for entry in entries:  # Even an event that is void may be the first to list some.
            if entry.node is None:
                self.format = entry.data.get("format", self.format)
                self.final.update(entry.data.get("final", ()))
            if "moved" in entry.data:
                for digest, moved in entry.data["moved"].items():
                    self.moved[digest] = self.moved.get(digest, {}) | moved
            if "parts" in entry.data:
                self.parts |= entry.data["parts"]
        for entry in self.entries:
            self._index(entry)
        self.retired = self.with_insides(self.retired)

    def _index(self, entry: Entry) -> None:
        kind, node = entry.kind, entry.node
        if kind == "expanded":
            self.expansions[node, entry.attempt] = entry
            self._results[node] = entry.data["result"]
            for row in entry.data["nodes"]:
                self.rows[row.id], self.builders[row.id] = row, node
                self.children[node].append(row.id)
        if node is None:
            self.salt = entry.data.get("salt", self.salt)
            self.retired |= entry.data.get("retired", {})
            self.kept.update(entry.data.get("kept", ()))
            self.keys |= entry.data.get("keys", {})
            return
        self.events[node].append(entry)
        if kind in ("succeeded", "failed"):
            self.ends[node] = entry
        elif kind in ("started", "waiting"):
            self.begun[node] = entry
        elif kind == "progress" and "undo" in entry.data:
            self.undoable_batches[node] = None

    def succeeded(self, id: str) -> bool:
        return id in self.ends and self.ends[id].kind == "succeeded"

    @property
    def undos(self) -> Entry[Expanded] | None:
        """The event that lists them, once the run has begun to undo its work."""
        return self.expansions.get((None, UNDOS))

    def undo_rows(self) -> list[Row]:
        rows = self.undos.data["nodes"] if self.undos else ()
        return [row for row in rows if row.kind in ("task", "each")]

    @property
    def undone(self) -> dict[str, str]:
        """Each task that has been undone, with its undo."""
        rows = [*(row for _, row in self.early_undos), *self.undo_rows()]
        return {id: row.id for row in rows if self.succeeded(row.id) for id in undone_by(row)}

    @property
    def early_undos(self) -> list[tuple[Entry[Expanded], Row]]:
        """Those of work that lost its use while the run went on, each with its own event."""
        listed = (e for (node, n), e in self.expansions.items() if node is None and n > UNDOS)
        return [(entry, row) for entry in listed for row in entry.data["nodes"]]

    def undos_left(self) -> set[str]:
        ids = (row.id for row in self.undo_rows())
        return {id for id in ids if not self.succeeded(id) and id not in self.retired}

    def inputs(self, id: str) -> str | None:
        """The digest of the values that the node got, if it got any and that was recorded."""
        for entry in (self.begun.get(id), self.ends.get(id)):
            if entry is not None and "given" in entry.data:
                return entry.data["given"]
        row = self.rows[id]
        return None if row.needs or call_of(row.digest) else row.digest

    def call(self, id: str) -> Call:
        entries = [entry for entry in (self.begun.get(id), self.ends.get(id)) if entry]
        return cast(Call, {key: value for entry in entries for key, value in entry.data.items()})

    def holder_of(self, id: str) -> Entry:
        """The event that holds the value of a node that succeeded."""
        entry: Entry = self.ends[id]
        while (source := entry.data.get("from")) is not None:
            entry = self.begun[source] if source == entry.node else self.ends[source]
        return entry

    def inside(self, ids: Iterable[str]) -> Iterator[str]:
        """These nodes, and all that they built."""
        found = list(ids)
        for id in found:
            yield id
            found += self.children.get(id, ())

    def with_insides(self, reasons: dict[str, str]) -> dict[str, str]:
        """What a retired flow built is retired too, for the same reason unless it has its own."""
        found = dict(reasons)
        for id, builder in self.builders.items() if reasons else ():
            if builder in found:
                found.setdefault(id, found[builder])
        return found

    def named(
        self,
        names: Iterable[str],
    ) -> set[str]:
        """The nodes with these ids or names, and all inside them."""
        found: set[str] = set()
        for name in names:
            matches = [r.id for r in self.rows.values() if r.name == name]
            if not matches and name not in self.rows:
                if self.is_item or any(row.kind == "each" for row in self.rows.values()):
                    continue  # Only some items may have it.
                import difflib

                close = difflib.get_close_matches(name, {row.name for row in self.rows.values()}, 1)
                hint = f"did you mean {close[0]!r}?" if close else "see the ids in that run's nodes"
                raise GraphError(f"there is no node {name!r} in the recorded run; {hint}")
            # The first of several namesakes has their name as its id, and that means it alone.
            alone = name in self.rows and name not in self.retired
            found.update([name] if alone or not matches else matches)
        return set(self.inside(found))

    def rests_on(self, point: Point) -> list[Point]:
        """A node's value rests on all inside it. A node inside rests only on its inputs."""
        id, whole = point
        row = self.rows[id]
        earlier = [(need, True) for need in row.needs if row.kind != "part"]
        if (end := self.ends.get(id)) and "because" in end.data:
            earlier = [p for p in earlier if self.ends.get(p[0], end).seq < end.seq]
        if (builder := self.builders[id]) is not None:
            earlier.append((builder, False))
        if whole:
            earlier += [(child, True) for child in self.children.get(id, ())]
            earlier += [(self._results[id], True)] if id in self._results else []
        return earlier

    def built_on(self, but: str = "") -> set[Point]:
        """All that finished work rests on."""
        stack = [
            (id, True)
            for id, row in self.rows.items()
            if row.kind in (*WORK, "step", "otherwise")
            if self.succeeded(id) and id not in self.retired and id != but
        ]
        seen = set(stack)
        while stack:
            reached = self.rests_on(stack.pop())
            stack += [item for item in reached if item not in seen]
            seen.update(reached)
        return seen

    def failures_to_retry(self, *, every: bool = False) -> set[str]:
        """The failed tasks and waits: `every` one, or those that no finished work has built on.

        A reply that an agent could not use is among them, since it would fail in the same way.
        """
        seen = set() if every else self.built_on()
        found = set()
        for id, end in self.ends.items():
            if end.data.get("failed") and self._is_unused(id):
                found.add(id)
            elif end.kind == "failed" and (id, True) not in seen:
                if self.rows[id].kind in WORK:
                    found.add(id)
                elif end.data["error"]["node"] == id:
                    found.update(self._replies_read_by(id))
        return found

    @property
    def batches_with_failures(self) -> list[str]:
        return [id for id, end in self.ends.items() if end.data.get("failed")]

    def _is_unused(self, batch: str) -> bool:
        return (batch, True) not in self.built_on(but=batch)

    def _replies_read_by(self, flow: str | None) -> list[str]:
        """The model calls that one of the library's flows, or else its builder, was given."""
        while flow is not None and self.rows[flow].digest is None:
            calls = {call_of(self.rows[need].digest) or "" for need in self.rows[flow].needs}
            siblings = (self.rows[id] for id in self.children[self.builders[flow]])
            if replies := [
                row.id
                for row in siblings
                if (call := call_of(row.digest)) in calls and call.startswith("model")
                if row.kind == "task" and self.succeeded(row.id)
            ]:
                return replies
            flow = self.builders[flow]
        return []
