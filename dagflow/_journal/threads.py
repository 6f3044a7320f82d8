"""Conversations that last over runs, and the queue that keeps each one's turns in order.

A turn takes a place in its thread's queue before it reads the thread, and gives it up in the same
commit that adds its messages. The writer drops the place of a turn that ends in any other way.
"""

from __future__ import annotations

import sqlite3
import time
import zlib
from typing import Any, NamedTuple

from dagflow._history.events import Entry
from dagflow._journal import database
from dagflow._journal.store import Listing, Store
from dagflow._values import codec

_FIRST_VERSION = 2  # Of the journal.


class Turn(NamedTuple):
    number: int
    messages: list[Any]


class Summary(NamedTuple):
    """It stands for all the turns up to and including the one numbered `through`."""

    text: str
    through: int


class ThreadTable:
    def __init__(self, store: Store) -> None:
        self._store = store

    def ahead_of(self, thread: str, run: int, node: str) -> Listing | None:
        """Join the queue, and give the run whose turn comes first, unless that is this one."""
        with self._store.writing(migrate=True) as db:
            db.execute(_JOIN, (thread, run, codec.dumps(node)))
            first, id = db.execute(_FIRST, (thread,)).fetchone()
        return None if first == run else self._store.find(id)

    def recent(self, thread: str) -> tuple[str, list[Turn]]:
        """The latest summary, and the turns that came after those it stands for."""
        with self._store.held():
            found = self._store.query(_SUMMARY, thread)
            text, through = (self._read(*found[0][:2]), found[0][2]) if found else ("", 0)
            return text, self.turns(thread, after=through)

    def turns(self, thread: str, *, after: int = 0) -> list[Turn]:
        rows = self._store.query(_TURNS, thread, after) if self._exists() else []
        return [Turn(number, self._read(body, crc)) for number, body, crc in rows]

    def add(self, thread: str, run: int, key: str, messages: Any, summary: Summary | None) -> None:
        """A second call with the same `key` adds nothing."""
        body = codec.dumps(messages)
        with self._store.writing(migrate=True) as db:
            db.execute(_ADD, (thread, key, time.time(), zlib.crc32(body), body))
            if summary is not None:  # Not if the thread has been deleted since it was read.
                text = codec.dumps(summary.text)
                db.execute(_SUMMARISE, (zlib.crc32(text), text, summary.through, thread))
            db.execute("DELETE FROM queue WHERE thread = ? AND run = ?", (thread, run))

    def names(self) -> list[str]:
        return [name for (name,) in self._store.query(_NAMES)] if self._exists() else []

    def delete(self, thread: str) -> int:
        with self._store.writing(migrate=True) as db:
            db.execute("DELETE FROM summaries WHERE thread = ?", (thread,))
            return db.execute("DELETE FROM turns WHERE thread = ?", (thread,)).rowcount

    def _exists(self) -> bool:
        return bool(self._store.query("PRAGMA user_version")[0][0] >= _FIRST_VERSION)

    def _read(self, blob: object, crc: int) -> Any:
        if type(blob) is not bytes or zlib.crc32(blob) != crc:
            raise database.damaged(self._store.path, "a thread does not match its checksum")
        return codec.loads(blob)


def leave_queues(db: sqlite3.Connection, run: int, entries: list[Entry]) -> None:
    """Drop the places of the turns that these events end."""
    ended = {entry.node for entry in entries if entry.kind in _ENDS}
    for number, node in db.execute(_PLACES, (run,)).fetchall() if ended else ():
        if None in ended or codec.loads(node) in ended:
            db.execute("DELETE FROM queue WHERE number = ?", (number,))


_ENDS = ("failed", "cancelled", "skipped", "run_succeeded", "run_failed", "run_cancelled")
_JOIN = "INSERT INTO queue VALUES (NULL, ?, ?, ?) ON CONFLICT DO UPDATE SET node = excluded.node"
_FIRST = """
    SELECT run, id FROM queue JOIN runs ON runs.number = run
    WHERE thread = ? ORDER BY queue.number LIMIT 1
"""
_PLACES = "SELECT number, node FROM queue WHERE run = ?"
_ADD = "INSERT OR IGNORE INTO turns VALUES (NULL, ?, ?, ?, ?, ?)"
_TURNS = "SELECT number, messages, crc FROM turns WHERE thread = ? AND number > ? ORDER BY number"
_SUMMARY = "SELECT text, crc, through FROM summaries WHERE thread = ?"
_SUMMARISE = """
    INSERT INTO summaries SELECT thread, number, ?, ? FROM turns WHERE number = ? AND thread = ?
    ON CONFLICT DO UPDATE SET through = excluded.through, crc = excluded.crc, text = excluded.text
    WHERE excluded.through > through
"""
_NAMES = "SELECT thread FROM turns GROUP BY thread ORDER BY max(number) DESC"
