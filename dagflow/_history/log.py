"""A run's events, kept as plain tuples and folded into records only when someone looks."""

from __future__ import annotations

import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

from dagflow._history.fold import RUN_STATUS, Entry, Fold, usage_of
from dagflow._history.records import NO_USAGE, Event, NodeRecord, RunStatus, Usage
from dagflow._history.signal import Signal


class Log:
    """Append-only. Readers see the first `visible` entries: with a journal, those on disk."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.seq = 0
        self.visible = 0
        self.changed = Signal()
        self._fold = Fold()
        self._folded = 0
        self._lock = threading.RLock()

    def publish(self, count: int) -> None:
        self.visible = count
        self.changed.fire()

    def extend(self, entries: Iterable[Entry]) -> None:
        """Add entries that another process recorded."""
        with self._lock:
            self.entries += [entry for entry in entries if entry[0] > self.seq]
            if len(self.entries) > self.visible:
                self.seq = self.entries[-1][0]
                self.publish(len(self.entries))

    def forget_unpublished(self) -> None:
        del self.entries[self.visible :]
        self.seq = self.entries[-1][0] if self.entries else 0

    def position_after(self, seq: int) -> int:
        return bisect_right(self.entries, seq, hi=self.visible, key=itemgetter(0))

    def status(self) -> RunStatus:
        """The recorded status, found with no folding, so that `run` need build no records."""
        with self._lock:
            for position in range(self.visible - 1, self._folded - 1, -1):
                if self.entries[position][2] in RUN_STATUS:
                    return RUN_STATUS[self.entries[position][2]]
            return self._fold.status

    def spent(self) -> Usage:
        """All usage so far, with unknown costs as 0."""
        calls = [
            usage_of({**e[5], "cost": e[5]["cost"] or 0}) for e in self.entries if e[2] == "usage"
        ]
        return sum(calls, NO_USAGE)

    @property
    def records(self) -> Mapping[str, NodeRecord]:
        return _Records(self)

    @contextmanager
    def folded(self) -> Iterator[Fold]:
        with self._lock:
            fresh = self.entries[self._folded : self.visible]
            self._folded += len(fresh)
            if any(entry[2] == "run_resumed" and entry[5].get("void") for entry in fresh):
                self._fold = Fold()
                fresh = standing(self.entries[: self._folded])
            for entry in fresh:
                self._fold.apply(entry)
            yield self._fold


class _Records(Mapping[str, NodeRecord]):
    def __init__(self, log: Log) -> None:
        self._log = log

    def __getitem__(self, id: str) -> NodeRecord:
        with self._log.folded() as fold:
            return fold.record(id)

    def __iter__(self) -> Iterator[str]:
        with self._log.folded() as fold:
            return iter(list(fold.nodes))

    def __len__(self) -> int:
        with self._log.folded() as fold:
            return len(fold.nodes)

    def __repr__(self) -> str:
        return repr(dict(self))


def standing(entries: list[Entry]) -> list[Entry]:
    """The entries that still count: reopening a run voids its failures and what they caused."""
    void = {seq for e in entries if e[2] == "run_resumed" for seq in e[5].get("void", ())}
    return [entry for entry in entries if entry[0] not in void] if void else entries


_PRIVATE = frozenset({"void", "salt", "digest", "from", "schema", "severity"})


def event_of(entry: Entry) -> Event:
    seq, time, kind, node, attempt, data, _ = entry
    public: dict[str, Any] = {k: v for k, v in (data or {}).items() if k not in _PRIVATE}
    if kind == "expanded":
        public["nodes"] = [row[0] for row in data["nodes"]]
    return Event(seq, time, kind, node, attempt, public)
