"""Conversations that last over runs, and the queue that keeps each one's turns in order.

A turn takes a place in its thread's queue before it reads the thread, and gives it up in the same
commit that adds its messages. The writer drops the place of a turn that ends in any other way.
"""

from __future__ import annotations

import time
import zlib
from typing import Any, NamedTuple

from dagflow._history.events import Entry
from dagflow._journal.database import Claim, Statement, checked, chunks, marks, parsed
from dagflow._journal.store import Listing, Store
from dagflow._values import codec


class Turn(NamedTuple):
    number: int
    messages: list[Any]


class Summary(NamedTuple):
    """It stands for all the turns up to and including the one numbered `through`."""

    text: str
    through: int


class ThreadTable:
    """A task passes its run's claim, without which it can then write nothing."""

    def __init__(self, store: Store, *claims: Claim) -> None:
        self._store, self._db, self._claims = store, store.db, claims

    def ahead_of(self, thread: str, run: int, node: str) -> Listing | None:
        """Join the queue, and give the run whose turn comes first, unless that is this one."""
        join = (_JOIN, (thread, run, codec.dumps(node)))
        ((first, id),) = self._write(
            thread, Store.visit(run, "thread", thread), join, (_FIRST, (thread,))
        )
        return None if first == run else self._store.find(id)

    def recent(self, thread: str) -> tuple[str, list[Turn]]:
        """The latest summary, and the turns that came after those it stands for."""
        with self._store.held():
            found = self._db.query(_SUMMARY, thread)
            text, through = (self._read(*found[0][:2]), found[0][2]) if found else ("", 0)
            return text, self.turns(thread, after=through)

    def turns(self, thread: str, *, after: int = 0) -> list[Turn]:
        rows = self._db.query(_TURNS, thread, after)
        return [Turn(number, self._read(body, crc)) for number, body, crc in rows]

    def add(self, thread: str, run: int, key: str, messages: Any, summary: Summary | None) -> None:
        """A second call with the same `key` adds nothing."""
        body = codec.dumps(messages)
        changes: list[Statement] = [(_ADD, (thread, key, time.time(), zlib.crc32(body), body))]
        if summary is not None:  # Not if the thread has been deleted since it was read.
            text = codec.dumps(summary.text)
            changes.append((_SUMMARISE, (zlib.crc32(text), text, summary.through, thread)))
        leave = ("DELETE FROM queue WHERE thread = ? AND run = ?", (thread, run))
        self._write(thread, *changes, leave)

    def names(self) -> list[str]:
        return [name for (name,) in self._db.query(_NAMES)]

    def delete(self, thread: str) -> int:
        summary = ("DELETE FROM summaries WHERE thread = ?", (thread,))
        turns = ("DELETE FROM turns WHERE thread = ? RETURNING 1", (thread,))
        return len(self._write(thread, summary, turns))

    def _write(self, thread: str, *statements: Statement) -> list[Any]:
        # One at a time, or two runs that join together could each find itself first.
        first = self._db.one_at_a_time(f"thread {thread}")
        return self._db.write([*first, *statements], *self._claims)[-1]

    def _read(self, blob: object, crc: int) -> Any:
        return parsed(self._db, checked(self._db, blob, crc))


def leave_queues(run: int, entries: list[Entry]) -> list[Statement]:
    """What drops the places of the turns that these events end."""
    ended = {entry.node for entry in entries if entry.kind in _ENDS}
    if None in ended:
        return [("DELETE FROM queue WHERE run = ?", (run,))]
    return [
        (f"DELETE FROM queue WHERE run = ? AND node IN {marks(nodes)}", (run, *nodes))
        for nodes in chunks([*map(codec.dumps, ended)])
    ]


_ENDS = ("failed", "cancelled", "skipped", "run_succeeded", "run_failed", "run_cancelled")
_JOIN = """
    INSERT INTO queue (thread, run, node) VALUES (?, ?, ?)
    ON CONFLICT (run, thread) DO UPDATE SET node = excluded.node
"""
_FIRST = """
    SELECT run, id FROM queue JOIN runs ON runs.number = run
    WHERE thread = ? ORDER BY queue.number LIMIT 1
"""
_ADD = """
    INSERT INTO turns (thread, key, time, crc, messages) VALUES (?, ?, ?, ?, ?)
    ON CONFLICT DO NOTHING
"""
_TURNS = "SELECT number, messages, crc FROM turns WHERE thread = ? AND number > ? ORDER BY number"
_SUMMARY = "SELECT text, crc, through FROM summaries WHERE thread = ?"
_SUMMARISE = """
    INSERT INTO summaries SELECT thread, number, ?, ? FROM turns WHERE number = ? AND thread = ?
    ON CONFLICT (thread) DO UPDATE
    SET through = excluded.through, crc = excluded.crc, text = excluded.text
    WHERE excluded.through > summaries.through
"""
_NAMES = "SELECT thread FROM turns GROUP BY thread ORDER BY max(number) DESC"
