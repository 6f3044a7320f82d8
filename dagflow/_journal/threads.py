"""Conversations that last over runs, and the queue that keeps each one's turns in order.

A turn takes a place in its thread's queue when a service accepts it, or else before it reads the
thread. It gives that up in the commit that adds its messages. If its run pauses, or it stops after
a tool has acted, it is stored as far as it got, and is replaced there if it ever ends.
"""

from __future__ import annotations

import functools
import time
import zlib
from typing import Any, NamedTuple
from urllib.parse import quote

from dagflow._history.events import Entry
from dagflow._journal import packing
from dagflow._journal.database import Claim, Statement, checked, chunks, insert, marks, parsed
from dagflow._journal.store import Listing, Store, holding
from dagflow._values import codec


class Turn(NamedTuple):
    number: int
    messages: list[Any]
    unfinished: str | None = None  # The status of its run, if the turn has not ended well.


class Summary(NamedTuple):
    """It stands for all the turns up to and including the one numbered `through`."""

    text: str
    through: int


def thread_of(user: str | None, name: str) -> str:
    """Each user's names are their own."""
    return name if user is None else f"{quote(user, safe='@')}/{name}"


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
        return [Turn(n, self._read(body, crc), self._status(key)) for n, body, crc, key in rows]

    def _status(self, key: str) -> str | None:
        if not key.startswith(_OPEN):
            return None
        found = self._db.query("SELECT status FROM runs WHERE number = ?", int(key.split()[1]))
        return str(found[0][0]) if found else "cancelled"

    def give_up_place(self, thread: str, run: int) -> None:
        self._write(thread, (_LEAVE, (thread, run)))

    def next_in(self, thread: str) -> str | None:
        """The id of the run whose turn it is."""
        return next((id for _, id in self._db.query(_FIRST, thread)), None)

    def waiting_in(self, thread: str) -> int:
        return int(self._db.query("SELECT count(*) FROM queue WHERE thread = ?", thread)[0][0])

    def unfinished(self, thread: str, run: int, messages: Any) -> list[Statement]:
        body, held = _packed(thread, messages)
        row = (thread, f"{_OPEN}{run} {thread}", time.time(), zlib.crc32(body), body)
        replacing = "(key) DO UPDATE SET crc = excluded.crc, messages = excluded.messages"
        return [*held, *insert("turns (thread, key, time, crc, messages)", [row], replacing)]

    def add(self, thread: str, run: int, key: str, messages: Any, summary: Summary | None) -> None:
        """A second call with the same `key` adds nothing."""
        body, changes = _packed(thread, messages)
        changes += [
            (_FINISH, (key, zlib.crc32(body), body, f"{_OPEN}{run} {thread}", thread, key)),
            (_ADD, (thread, key, time.time(), zlib.crc32(body), body)),
        ]
        if summary is not None:  # Not if the thread has been deleted since it was read.
            text = codec.dumps(summary.text)
            changes.append((_SUMMARISE, (zlib.crc32(text), text, summary.through, thread)))
        self._write(thread, *changes, (_LEAVE, (thread, run)))

    def names(self) -> list[str]:
        return [name for (name,) in self._db.query(_NAMES)]

    def delete(self, thread: str) -> int:
        freeing = self._store.letting_go("holders", "key = ?", (f"thread {thread}",))
        summary = ("DELETE FROM summaries WHERE thread = ?", (thread,))
        turns = ("DELETE FROM turns WHERE thread = ? RETURNING 1", (thread,))
        return len(self._write(thread, summary, *freeing, turns))

    def _write(self, thread: str, *statements: Statement) -> list[Any]:
        # One at a time, or two runs that join together could each find itself first.
        first = self._db.one_at_a_time(f"thread {thread}")
        return self._db.write([*first, *statements], *self._claims)[-1]

    def _read(self, blob: object, crc: int) -> Any:
        content = functools.partial(self._store.content, 0)
        return parsed(self._db, packing.unpack_value(checked(self._db, blob, crc), content))


def _packed(thread: str, messages: Any) -> tuple[bytes, list[Statement]]:
    """A file or a long message is stored once, for the thread and for each run that reads it."""
    body = packing.pack_value(codec.dumps(messages), contents := dict[bytes, bytes]())
    return body, holding(contents, ((f"thread {thread}", digest) for digest in contents))


def leave_queues(run: int, entries: list[Entry]) -> list[Statement]:
    """What drops the places of the turns that these events end."""
    ended = {entry.node for entry in entries if entry.kind in _ENDS}
    if None in ended:
        return [("DELETE FROM queue WHERE run = ?", (run,))]
    return [
        (f"DELETE FROM queue WHERE run = ? AND node IN {marks(nodes)}", (run, *nodes))
        for nodes in chunks([*map(codec.dumps, ended)])
    ]


_ENDS = (
    "failed",
    "cancelled",
    "skipped",
    "run_paused",
    "run_succeeded",
    "run_failed",
    "run_cancelled",
)
_OPEN = "open "  # Begins the key of an unfinished turn.
# One that a summary has already taken in stays as it was, and its whole is added at the end.
_FINISH = """
    UPDATE turns SET key = ?, crc = ?, messages = ? WHERE key = ?
    AND number > coalesce((SELECT through FROM summaries WHERE thread = ?), 0)
    AND NOT EXISTS (SELECT 1 FROM turns AS whole WHERE whole.key = ?)
"""
_LEAVE = "DELETE FROM queue WHERE thread = ? AND run = ?"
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
_TURNS = "SELECT number, messages, crc, key FROM turns WHERE thread = ? AND number > ? ORDER BY 1"
_SUMMARY = "SELECT text, crc, through FROM summaries WHERE thread = ?"
_SUMMARISE = """
    INSERT INTO summaries SELECT thread, number, ?, ? FROM turns WHERE number = ? AND thread = ?
    ON CONFLICT (thread) DO UPDATE
    SET through = excluded.through, crc = excluded.crc, text = excluded.text
    WHERE excluded.through > summaries.through
"""
_NAMES = "SELECT thread FROM turns GROUP BY thread ORDER BY max(number) DESC"
