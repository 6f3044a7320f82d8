"""Reads a journal, and makes the small writes that are not a run's events."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from dagflow._context import acting_user
from dagflow._errors import JournalError
from dagflow._extras import require
from dagflow._formats import tables
from dagflow._formats.records import read_entry, upgrade_error
from dagflow._history.events import ABSENT, Box, Entry, by_whom
from dagflow._history.records import ENDED, RunStatus
from dagflow._journal import address, listing, packing
from dagflow._journal.database import (
    Claim,
    Database,
    Owned,
    Statement,
    checked,
    damaged,
    insert,
    parsed,
    shaped,
)
from dagflow._journal.listing import Filter, Launch, Listing
from dagflow._journal.outcomes import from_summary
from dagflow._journal.sqlite import Sqlite
from dagflow._values import codec

__all__ = ["SMALL", "Claim", "Filter", "Launch", "Listing", "Owned", "Request", "Store", "Stored"]

SMALL = 512  # Values of fewer bytes than this always stay in memory.
_NO_LIMIT = 2**62


class Stored(Box):
    """A value with its bytes. Once a large one is on disk, neither need stay in memory."""

    __slots__ = ("blob", "hint", "owner", "place")

    def __init__(self, owner: str, blob: bytes | None, value: Any = ABSENT) -> None:
        self.value = value
        self.users = 0
        self.owner = owner
        self.blob = blob
        self.hint: Callable[[], Any] | None = None
        self.place: tuple[Store, int, int] | None = None

    def read(self) -> bytes:
        if (blob := self.blob) is not None:
            return blob
        assert self.place is not None
        store, run, seq = self.place
        return store.value(run, seq)

    def whole_at_hand(self) -> bytes | None:
        """Only a small value is. A batch's bytes only say where its outcomes are."""
        return None if self.blob is None or self.blob.startswith(b"e") else self.blob

    def get(self) -> Any:
        value = self.value
        if value is ABSENT:
            if (blob := self.read()).startswith(b"e") and self.place is not None:
                store, is_typed = self.place[0], self.hint is not None
                value = from_summary(blob, store.db, partial(store.content, 0), is_typed)
            else:
                value = codec.decode(blob, self.hint, self.owner)
            if self.users:
                self.value = value
        return value

    def drop(self) -> None:
        exact = self.hint is not None  # What is stored only for show would not come back the same.
        if exact and (self.blob is None or len(self.blob) >= SMALL):
            self.value = ABSENT


@dataclass(frozen=True)
class Request:
    """What is left for the run's owner: an answer to the approval `node`, or else a cancellation.

    A signal is a request too. Its `node` is `#` and its key, which is no node's id.
    """

    number: int
    node: str | None
    body: dict[str, Any]


class Store:
    """One for each journal in a process. Its methods block, and are for any thread."""

    @classmethod
    def at(cls, journal: str | os.PathLike[str]) -> Store:
        """This neither connects nor creates anything."""
        key = (os.getpid(), place := address.parse(journal))
        with _stores_lock:
            if (store := _stores.get(key)) is None:
                store = _stores[key] = cls(place, journal)
            return store

    def __init__(self, place: Path | address.Url, journal: str | os.PathLike[str]) -> None:
        self.db: Database
        if isinstance(place, Path):
            self.db, journal = Sqlite(place), place
        else:
            require("psycopg", "postgres")
            from dagflow._journal.postgres import Postgres

            self.db = Postgres(place)
        self.journal = journal  # To pass as `journal=`. It may hold a password, so never show it.
        self.name = self.db.name

    def held(self, *, create: bool = False) -> AbstractContextManager[object]:
        """Keep the journal open over several calls."""
        return self.db.held(create=create)

    def ping(self) -> None:
        """Raises, with no waiting for a server to come back, unless the journal can be read."""
        self.db.query("SELECT 1 FROM runs LIMIT 1", patient=False)

    def try_a_write(self) -> None:
        """Raises unless the journal takes a commit. No run has the number 0."""
        self.db.write([*listing.wake_at(0, 0.0), *listing.wake_at(0, None)])

    # Runs

    def runs(self, most: int | None = None, wanted: Filter | None = None) -> list[Listing]:
        """Newest first."""
        with self.held():
            return listing.search(self.db, wanted or Filter(), most)

    def due(self, now: float) -> list[str]:
        """The unfinished runs with a request or a deadline to act on. Some may have an owner."""
        return [id for id, *_ in self.db.query(_DUE, now)]

    def is_due(self, run: Listing, now: float) -> bool:
        """For a caller that has just claimed the run."""
        if run.status != "paused":
            is_behind = run.status == "pending" and self.db.query(_IS_BEHIND, run.number)
            return run.status not in ENDED and not is_behind
        return bool(self.db.query(_IS_DUE, run.number, run.number, now))

    def standing_still(self, now: float) -> set[tuple[str, float]]:
        """The runs that are due and not running, owned or not, each with its last change."""
        rows = [*self.db.query(_DUE, now), *self.db.query(_UNDER_WAY)]
        return {(id, updated) for id, status, updated in rows if status != "running"}

    def unowned(self, now: float, but: Container[str] = ()) -> list[str]:
        """The runs that wait for an owner: those that are due, then the pending, oldest first."""
        with self.held():
            ids = [*dict.fromkeys([*self.due(now), *(r[0] for r in self.db.query(_UNDER_WAY))])]
            owned = self.db.owned(ids := [id for id in ids if id not in but])
        return [id for id in ids if id not in owned]

    def users_of(self, ids: Sequence[str]) -> dict[str, str]:
        listings = (self.find(id) for id in ids)
        return {run.id: run.tags["user"] for run in listings if run and "user" in run.tags}

    def find(self, id: str) -> Listing | None:
        if not self.db.exists():
            return None
        with self.held():
            return listing.find(self.db, id)

    def get(self, id: str) -> Listing:
        with self.held():
            if (found := self.find(id)) is not None:
                return found
            latest = ", ".join(repr(row[0]) for row in self.db.query(_LATEST)) or "none"
        raise JournalError(f"there is no run {id!r} in {self.name}; the latest are: {latest}")

    def create(
        self,
        id: str,
        title: str,
        launch: Launch,
        tags: Mapping[str, str],
        *claims: Claim,
        calls_back: bool = False,
        thread: str | None = None,
    ) -> int:
        """Gives the run's number, or 0 if another caller has already created that id.

        A turn of a `thread` takes its place in that thread's queue at once.
        """
        if not isinstance(title, str):  # It could not be read back.
            raise JournalError(f"a run's title must be text, not {title!r}")
        now = time.time()  # It also tells this call's row from another's.
        statements: list[Statement] = [
            (_CREATE, (id, now, now, codec.dumps(title), codec.dumps(launch.stored()))),
            *((_TAG, (listing.tag_of(*pair), id, now)) for pair in tags.items()),
            *([(_CALLBACK, (id, now))] if calls_back else []),
            *([] if thread is None else [(_PLACE, (thread, b"null", id, now))]),
            ("SELECT number FROM runs WHERE id = ? AND created = ?", (id, now)),
        ]
        first = [] if thread is None else self.db.one_at_a_time(f"thread {thread}")
        created, *_, found = self.db.write([*first, *statements], *claims)[len(first) :]
        # Only a server's write can have been sent twice.
        return int(found[0][0]) if found and (created or self.db.is_server) else 0

    def relaunch(self, run: int, launch: Launch, *claims: Claim) -> None:
        change = (
            "UPDATE runs SET launch = ? WHERE number = ?",
            (codec.dumps(launch.stored()), run),
        )
        self.db.write([change], *claims)

    def mark(
        self,
        run: int,
        status: RunStatus,
        wakes_at: float | None = None,
        *claims: Claim,
        served: Sequence[int] = (),
    ) -> None:
        """For a run that is only listed here, and runs on a cluster."""
        changes = listing.set_status(run, status, time.time()) + listing.wake_at(run, wakes_at)
        changes += [("DELETE FROM requests WHERE number = ?", (number,)) for number in served]
        self.db.write(changes, *claims)

    def events(
        self, run: int, after: int = 0, most: int = _NO_LIMIT, *, tokens: bool = False
    ) -> list[Entry]:
        """The first `most` past that seq. Large values are read only when they are asked for.

        With `tokens`, those that were lately streamed are among them, if the journal is a server.
        """
        from dagflow._journal import shapes

        db = self.db
        if tokens and db.is_server:
            sql = f"({_EVENTS}) UNION ALL ({_TOKENS}) ORDER BY seq LIMIT ?"
            rows = db.query(sql, SMALL, run, after, most, run, after, most, most)
        else:
            rows = db.query(_EVENTS, SMALL, run, after, most)
        bodies = parsed(db, b"[%b]" % b",".join([checked(db, r[1], r[2]) for r in rows]))
        if len(bodies) != len(rows):
            raise damaged(self.name, "a row does not hold one event")
        entries: list[Entry] = []
        last = None  # The seq of the latest that is no token.
        for (seq, _, _, crc, blob), body in zip(rows, bodies, strict=True):
            upgrade_error(body[-1] if type(body) is list and body else None)
            if not (packing.unpack_rows(body) and shapes.fits("event", (seq, body))):
                raise damaged(self.name, f"event {seq} is not as dagflow writes it")
            previous, _, kind, node = body[:4]
            if previous > after if last is None else previous != last:
                raise damaged(self.name, f"the events before number {seq} are missing")
            last = last if kind == "token" else seq
            value = None
            if crc is not None:
                blob = blob and checked(db, blob, crc)
                value = Stored(node, None if not blob or packing.has_texts(blob) else blob)
                value.place = (self, run, seq)
            entries.append(read_entry(seq, body[1:], value))
        if not after and (stray := shapes.first_stray(entries)) is not None:
            raise damaged(self.name, f"event {stray} does not follow from those before it")
        return entries

    def value(self, run: int, seq: int) -> bytes:
        with self.held():
            if not (rows := self.db.query(_VALUE, run, seq)):
                raise JournalError(f"this run has been deleted from {self.name}")
            return packing.unpack_value(checked(self.db, *rows[0]), partial(self.content, run))

    def content(self, run: int, digest: bytes) -> bytes:
        found = self.db.query(tables.TEXT_IN_VERSION_2, run, digest) or self.db.query(
            _CONTENT, digest
        )
        if not found or type(found[0][0]) is not bytes or packing.digest(found[0][0]) != digest:
            raise damaged(self.name, "a large value is missing or altered")
        return found[0][0]

    # Ownership

    def own(self, id: str, *, patience: float = 1.0) -> AbstractContextManager[Claim]:
        """Raises `Owned` if another has it. A write that is given the claim needs it to hold."""
        return self.db.own(id, patience=patience)

    def is_owned(self, id: str) -> bool:
        return bool(self.db.owned([id]))

    # Requests to the owner

    def request(self, run: int, node: str | None, body: dict[str, Any]) -> bool:
        """False if there is one for that node already."""
        row = (codec.dumps(node), codec.dumps(body), run)
        return bool(self.db.write([(_REQUEST, row)])[0])

    def ask_to_cancel(self, run: int) -> None:
        """Its owner sees this within a moment. If it has none, the run is due until it gets one."""
        self.request(run, None, by_whom(acting_user.get()))

    def requests(self, run: int) -> list[Request]:
        db = self.db
        rows = db.query("SELECT number, node, body FROM requests WHERE run = ? ORDER BY 1", run)
        return [
            Request(number, *shaped(db, "request", parsed(db, node), parsed(db, body)))
            for number, node, body in rows
        ]

    # What runs share

    @staticmethod
    def visit(run: int, kind: Literal["thread", "scope"], name: str) -> Statement:
        """Notes that the run holds words from there, so that it is erased with them."""
        return "INSERT INTO visits VALUES (?, ?, ?) ON CONFLICT DO NOTHING", (run, kind, name)

    @staticmethod
    def inherit_visits(run: int, original: int) -> Statement:
        """A fork holds the words that its original held."""
        rows = "SELECT ?, kind, name FROM visits WHERE run = ?"
        return f"INSERT INTO visits {rows} ON CONFLICT DO NOTHING", (run, original)

    def cached(self, key: str) -> bytes | None:
        rows = self.db.query("SELECT value, crc FROM cache WHERE key = ?", key)
        if not rows:
            return None
        blob = checked(self.db, *rows[0])
        with suppress(JournalError):  # The cache is being cleared.
            return packing.unpack_value(blob, partial(self.content, 0))
        return None

    def clear_cache(self, task: str | None) -> int:
        key = None if task is None else codec.dumps(task)
        entries = "FROM cache WHERE task = coalesce(?, task)"
        freeing = self.letting_go("holders", f"key IN (SELECT key {entries})", (key,))
        return len(self.db.write([*freeing, (f"DELETE {entries} RETURNING 1", (key,))])[-1])

    def letting_go(self, holders: str, which: str, parameters: Sequence[object]) -> list[Statement]:
        """Deletes those rows of `holders`, and the contents that nothing else holds."""
        other = "texts" if holders == "holders" else "holders"
        theirs = f"FROM contents WHERE digest IN (SELECT digest FROM {holders} WHERE {which})"
        unheld = f"""
            NOT EXISTS (SELECT 1 FROM {holders} WHERE digest = contents.digest AND NOT ({which}))
            AND NOT EXISTS (SELECT 1 FROM {other} WHERE digest = contents.digest)
        """
        # A writer locks what it is about to hold, so the next statement sees its hold.
        lock = [(f"SELECT 1 {theirs} ORDER BY digest FOR UPDATE", parameters)]
        return [
            *(lock if self.db.is_server else ()),
            (f"DELETE {theirs} AND {unheld}", [*parameters, *parameters]),
            (f"DELETE FROM {holders} WHERE {which}", parameters),
        ]

    def timings(self, task: str) -> dict[str, float]:
        """The seconds that this task's nodes have taken, by their names."""
        db = self.db
        rows = db.query("SELECT name, seconds FROM timings WHERE task = ?", codec.dumps(task))
        return dict(shaped(db, "timing", parsed(db, name), seconds) for name, seconds in rows)


def holding(contents: Mapping[bytes, bytes], held: Iterable[tuple[str, bytes]]) -> list[Statement]:
    """Stores or locks these contents. `held` are those that a cache entry or a thread holds."""
    lock = "(digest) DO UPDATE SET digest = excluded.digest WHERE false"
    return [
        *insert("contents", sorted(contents.items()), lock),
        *insert("holders", sorted(held), "DO NOTHING"),
    ]


_stores: weakref.WeakValueDictionary[tuple[int, object], Store] = weakref.WeakValueDictionary()
_stores_lock = threading.Lock()

_DUE = """
    SELECT id, status, updated FROM runs
    WHERE number IN (SELECT run FROM requests UNION ALL SELECT run FROM wakeups WHERE time <= ?)
    AND status NOT IN ('succeeded', 'failed', 'cancelled') ORDER BY number
"""
_IS_DUE = """
    SELECT 1 FROM requests WHERE run = ? UNION SELECT 1 FROM wakeups WHERE run = ? AND time <= ?
"""
# A run that was accepted as a thread's turn waits, unopened, until that turn has come.
_BEHIND = """
    SELECT 1 FROM queue AS own JOIN queue AS other ON other.thread = own.thread
    WHERE own.run = {} AND other.number < own.number LIMIT 1
"""
_IS_BEHIND = _BEHIND.format("?")
_UNDER_WAY = f"""
    SELECT id, status, updated FROM runs WHERE status IN ('pending', 'running')
    AND (status = 'running' OR NOT EXISTS ({_BEHIND.format("runs.number")})) ORDER BY created
"""
_PLACE = """
    INSERT INTO queue (thread, run, node) SELECT ?, number, ? FROM runs WHERE id = ? AND created = ?
    ON CONFLICT DO NOTHING
"""
_LATEST = "SELECT id FROM runs ORDER BY number DESC LIMIT 5"
_CREATE = """
    INSERT INTO runs (id, status, created, updated, title, launch)
    VALUES (?, 'pending', ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1
"""
_TAG = """
    INSERT INTO tags SELECT number, ?, status, created FROM runs WHERE id = ? AND created = ?
    ON CONFLICT DO NOTHING
"""
_CALLBACK = """
    INSERT INTO callbacks (run) SELECT number FROM runs WHERE id = ? AND created = ?
    ON CONFLICT DO NOTHING
"""
_REQUEST = """
    INSERT INTO requests (run, node, body) SELECT number, ?, ? FROM runs WHERE number = ?
    ON CONFLICT DO NOTHING RETURNING 1
"""
_VALUE = "SELECT value, value_crc FROM events WHERE run = ? AND seq = ?"
_CONTENT = "SELECT content FROM contents WHERE digest = ?"
_EVENTS = """
    SELECT seq, body, body_crc, value_crc, CASE WHEN length(value) < ? THEN value END
    FROM events WHERE run = ? AND seq > ? ORDER BY seq LIMIT ?
"""
_TOKENS = """
    SELECT seq, body, body_crc, NULL::bigint, NULL::bytea
    FROM tokens WHERE run = ? AND seq > ? ORDER BY seq LIMIT ?
"""
