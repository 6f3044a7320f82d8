"""A run's events, which are folded into records only when someone looks."""

from __future__ import annotations

import functools
import sys
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from operator import attrgetter
from typing import Any

from dagflow._concurrency.waiting import Notifier
from dagflow._history.events import NO_DATA, Entry, in_effect, revises
from dagflow._history.fold import RUN_STATUS, Fold, usage_of
from dagflow._history.records import NO_USAGE, NodeRecord, RunStatus, Usage


class Log:
    """Append-only. Readers see the first `visible` entries: with a journal, those on disk."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.seq = 0
        self.visible = 0
        self.changed = Notifier()
        self._folded = 0
        self._lock = threading.RLock()

    @functools.cached_property
    def _fold(self) -> Fold:
        return Fold()

    def append(
        self,
        time: float,
        kind: str,
        node: str | None = None,
        attempt: int = 0,
        data: Any = NO_DATA,
        value: Any = None,
    ) -> None:
        self.seq += 1
        self.entries.append(Entry(self.seq, time, kind, node, attempt, data, value))

    def restore_values(self, values: Mapping[int, Any]) -> None:
        """Put values with their types in place of the JSON that was read back, by seq."""
        with self._lock:
            for position, entry in enumerate(self.entries):
                if entry.seq in values:
                    self.entries[position] = entry._replace(value=values[entry.seq])
            self._fold, self._folded = Fold(), 0

    def publish(self, count: int) -> None:
        self.visible = count
        self.changed.fire()

    def extend(self, entries: Iterable[Entry]) -> None:
        """Add entries that another process recorded."""
        with self._lock:
            self.entries += [entry for entry in entries if entry.seq > self.seq]
            if len(self.entries) > self.visible:
                self.seq = self.entries[-1].seq
                self.publish(len(self.entries))

    def forget_unpublished(self) -> None:
        del self.entries[self.visible :]
        self.seq = self.entries[-1].seq if self.entries else 0

    def position_after(self, seq: int) -> int:
        return bisect_right(self.entries, seq, hi=self.visible, key=attrgetter("seq"))

    def page(self, after: int, most: int = sys.maxsize) -> list[Entry]:
        """The first visible entries past that seq."""
        start = self.position_after(after)
        return self.entries[start : min(start + most, self.visible)]

    def status(self) -> RunStatus:
        """The recorded status, found with no folding, so that `run` need build no records."""
        with self._lock:
            for position in range(self.visible - 1, self._folded - 1, -1):
                if self.entries[position].kind in RUN_STATUS:
                    return RUN_STATUS[self.entries[position].kind]
            return self._fold.status

    def spent(self) -> Usage:
        """All usage so far, with unknown costs as 0."""
        calls = (usage_of(entry.data) for entry in self.entries if entry.kind == "usage")
        return sum((replace(call, cost=call.cost or 0) for call in calls), NO_USAGE)

    @property
    def records(self) -> Mapping[str, NodeRecord]:
        return _Records(self)

    @contextmanager
    def folded(self) -> Iterator[Fold]:
        with self._lock:
            fresh = self.entries[self._folded : self.visible]
            self._folded += len(fresh)
            if any(map(revises, fresh)):
                self._fold = Fold()
                fresh = in_effect(self.entries[: self._folded])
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
