"""Reads a journal file, and makes the small writes that need no ownership of a run."""

from __future__ import annotations

import hashlib
import os
import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dagflow._errors import JournalError
from dagflow._history.box import ABSENT, Box
from dagflow._history.events import Entry
from dagflow._history.records import RunStatus
from dagflow._journal import database, packing, wakeups
from dagflow._values import codec

if TYPE_CHECKING:
    from filelock import BaseFileLock

SMALL = 512  # Values of fewer bytes than this always stay in memory.


class Owned(JournalError):
    """Another process, or another `Run`, is running this run."""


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

    def get(self) -> Any:
        value = self.value
        if value is ABSENT:
            value = codec.decode(self.read(), self.hint, self.owner)
            if self.users:
                self.value = value
        return value

    def drop(self) -> None:
        exact = self.hint is not None  # What is stored only for show would not come back the same.
        if exact and (self.blob is None or len(self.blob) >= SMALL):
            self.value = ABSENT


@dataclass(frozen=True)
class Listing:
    number: int
    id: str
    status: RunStatus
    created: float
    updated: float
    title: str
    launch: Any  # What the command line or the service needs to build the graph again.


@dataclass(frozen=True)
class Request:
    """What is left for the run's owner: an answer to the approval `node`, or else a cancellation.

    A signal is a request too. Its `node` is `#` and its key, which is no node's id.
    """

    number: int
    node: str | None
    body: dict[str, Any]


class Store:
    """One for each file in a process. Its connection is open only while someone holds it."""

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Store:
        if os.fspath(path) in ("", ":memory:"):
            raise JournalError("a journal is a file; to keep a run in memory, leave journal= out")
        resolved = Path(path).expanduser().resolve()
        with _stores_lock:
            return _stores.setdefault((os.getpid(), resolved), cls(resolved))

    def __init__(self, path: Path) -> None:
        self.path = path
        self._db: sqlite3.Connection | None = None
        self._holders = 0
        self._lock = threading.RLock()

    @contextmanager
    def held(self, *, create: bool = False) -> Iterator[sqlite3.Connection]:
        with self._lock:
            db = self._db = self._db or database.connect(self.path, create=create)
            self._holders += 1
        try:
            yield db
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._db = None
                    db.close()

    def query(self, sql: str, *parameters: object) -> list[Any]:
        with self.held() as db, self._lock, database.explained(self.path):
            return db.execute(sql, parameters).fetchall()

    @contextmanager
    def writing(self, *, migrate: bool = False) -> Iterator[sqlite3.Connection]:
        # Its own connection, so that readers do not wait while this waits for the write lock.
        db = database.connect(self.path, create=False)
        try:
            with database.explained(self.path):
                if migrate:
                    database.migrate(db, self.path)
                with database.transaction(db):
                    yield db
        finally:
            db.close()

    def _json(self, blob: bytes) -> Any:
        try:
            return codec.loads(blob)
        except (ValueError, AttributeError, RecursionError) as error:
            raise database.damaged(self.path, error) from None

    def _checked(self, blob: object, crc: int) -> bytes:
        if type(blob) is not bytes or zlib.crc32(blob) != crc:
            raise database.damaged(self.path, "a record does not match its checksum")
        return blob

    def _shaped(self, what: str, *row: Any) -> Any:
        from dagflow._journal.shapes import fits

        if not fits(what, row):
            raise database.damaged(self.path, f"a row of its {what}s is not as dagflow writes it")
        return row

    # Runs

    def runs(self, most: int = -1) -> list[Listing]:
        """Newest first."""
        return [self._listing(row) for row in self.query(f"{_RUNS} ORDER BY 1 DESC LIMIT ?", most)]

    def due(self, now: float) -> list[str]:
        """The unfinished runs with a request or a deadline to act on. Some may have an owner."""
        with self.held():
            if self.query("PRAGMA user_version")[0][0] == 1:  # It has no deadlines.
                return [id for (id,) in self.query(_DUE.format(""))]
            return [id for (id,) in self.query(_DUE.format(_OR_WOKEN), now)]

    def find(self, id: str) -> Listing | None:
        rows = self.query(f"{_RUNS} WHERE id = ?", id) if self.path.exists() else []
        return self._listing(rows[0]) if rows else None

    def get(self, id: str) -> Listing:
        with self.held():
            if (listing := self.find(id)) is not None:
                return listing
            latest = ", ".join(repr(row[0]) for row in self.query(_LATEST)) or "none"
        raise JournalError(f"there is no run {id!r} in {self.path}; the latest are: {latest}")

    def _listing(self, row: Any) -> Listing:
        row = self._shaped("run", *row[:-2], *map(self._json, row[-2:]))
        number, id, status, created, updated, title, launch = row
        if status == "running" and not self.is_owned(id):
            status = "pending"
        return Listing(number, id, status, created, updated, title, launch)

    def create(self, id: str, title: str, launch: Any) -> int:
        if not isinstance(title, str):  # It could not be read back.
            raise JournalError(f"a run's title must be text, not {title!r}")
        now = time.time()
        with self.writing() as db:
            row = (id, now, now, codec.dumps(title), codec.dumps(launch))
            return db.execute(_CREATE, row).lastrowid or 0

    def relaunch(self, run: int, launch: Any) -> None:
        with self.writing() as db:
            db.execute("UPDATE runs SET launch = ? WHERE number = ?", (codec.dumps(launch), run))

    def mark(self, run: int, status: RunStatus, wakes_at: float | None = None) -> None:
        """For a run that is only listed here, and runs on a cluster."""
        with self.writing(migrate=True) as db:
            db.execute(SET_STATUS, (status, time.time(), run))
            wakeups.replace(db, run, wakes_at)

    def delete(self, id: str) -> None:
        run = self.get(id).number
        with self.own(id), self.writing(migrate=True) as db:
            db.execute("DELETE FROM texts WHERE run = ?", (run,))
            db.execute("DELETE FROM events WHERE run = ?", (run,))
            db.execute("DELETE FROM requests WHERE run = ?", (run,))
            db.execute("DELETE FROM queue WHERE run = ?", (run,))
            wakeups.replace(db, run, None)
            db.execute("DELETE FROM runs WHERE number = ?", (run,))
        with suppress(OSError):
            self._lock_path(id).unlink()

    def compact(self) -> None:
        self.query("VACUUM")

    def events(self, run: int, after: int = 0) -> list[Entry]:
        from dagflow._journal import shapes

        rows = self.query(_EVENTS, SMALL, run, after)
        bodies = self._json(b"[%b]" % b",".join([self._checked(r[1], r[2]) for r in rows]))
        if len(bodies) != len(rows):
            raise database.damaged(self.path, "a row does not hold one event")
        entries: list[Entry] = []
        for (seq, _, _, crc, blob), body in zip(rows, bodies, strict=True):
            if not (packing.unpack_rows(body) and shapes.fits("event", (seq, body))):
                raise database.damaged(self.path, f"event {seq} is not as dagflow writes it")
            previous, node = body[0], body[3]
            if previous != (entries[-1].seq if entries else after) and (
                entries or previous > after
            ):
                raise database.damaged(self.path, f"the events before number {seq} are missing")
            value = None
            if crc is not None:
                blob = blob and self._checked(blob, crc)
                value = Stored(node, None if not blob or packing.has_texts(blob) else blob)
                value.place = (self, run, seq)
            entries.append(Entry.read(seq, body[1:], value))
        if not after and (stray := shapes.first_stray(entries)) is not None:
            raise database.damaged(self.path, f"event {stray} does not follow from those before it")
        return entries

    def value(self, run: int, seq: int) -> bytes:
        def text(digest: bytes) -> bytes:
            found = self.query("SELECT text FROM texts WHERE run = ? AND digest = ?", run, digest)
            if not found or type(found[0][0]) is not bytes or packing.digest(found[0][0]) != digest:
                raise database.damaged(self.path, "a long text is missing or altered")
            return found[0][0]

        with self.held():
            if not (rows := self.query(_VALUE, run, seq)):
                raise JournalError(f"this run has been deleted from {self.path}")
            return packing.unpack_value(self._checked(*rows[0]), text)

    # Ownership

    def _lock_path(self, id: str) -> Path:
        name = hashlib.blake2b(id.encode(), digest_size=12).hexdigest()
        return self.path.with_name(self.path.name + "-locks") / name

    def _file_lock(self, id: str) -> BaseFileLock:
        from filelock import FileLock

        return FileLock(self._lock_path(id), thread_local=False)

    @contextmanager
    def own(self, id: str, *, patience: float = 1.0) -> Iterator[None]:
        """`patience` outlasts a process that is only looking, or is just leaving."""
        lock = self._file_lock(id)
        with database.explained(self.path):
            try:
                lock.acquire(timeout=patience, poll_interval=0.01)
            except TimeoutError:
                raise Owned(
                    f"run {id!r} in {self.path} is already running, here or in another process; "
                    "wait for it, or watch, approve or cancel it through Run.load"
                ) from None
        try:
            yield
        finally:
            lock.release()

    def is_owned(self, id: str) -> bool:
        try:
            if self._lock_path(id).exists():
                with self.own(id, patience=0):
                    pass
        except Owned:
            return True
        return False

    # Requests to the owner

    def request(self, run: int, node: str | None, body: dict[str, Any]) -> bool:
        """False if there is one for that node already."""
        with self.writing(migrate="signal" in body) as db:
            row = (run, codec.dumps(node), codec.dumps(body))
            return bool(db.execute(_REQUEST, row).rowcount)

    def requests(self, run: int) -> list[Request]:
        rows = self.query("SELECT number, node, body FROM requests WHERE run = ? ORDER BY 1", run)
        return [Request(n, *self._shaped("request", *map(self._json, rest))) for n, *rest in rows]

    # What runs share

    def cached(self, key: str) -> bytes | None:
        rows = self.query("SELECT value, crc FROM cache WHERE key = ?", key)
        return self._checked(*rows[0]) if rows else None

    def clear_cache(self, task: str | None) -> int:
        with self.writing() as db:
            key = None if task is None else codec.dumps(task)
            return db.execute("DELETE FROM cache WHERE task = coalesce(?, task)", (key,)).rowcount

    def timings(self, task: str) -> dict[str, float]:
        """The seconds that this task's nodes have taken, by their names."""
        rows = self.query("SELECT name, seconds FROM timings WHERE task = ?", codec.dumps(task))
        return dict(self._shaped("timing", self._json(name), seconds) for name, seconds in rows)


_stores: weakref.WeakValueDictionary[tuple[int, Path], Store] = weakref.WeakValueDictionary()
_stores_lock = threading.Lock()

SET_STATUS = "UPDATE runs SET status = ?, updated = ? WHERE number = ?"
_RUNS = "SELECT number, id, status, created, updated, title, launch FROM runs"
_DUE = """
    SELECT id FROM runs WHERE number IN (SELECT run FROM requests {})
    AND status NOT IN ('succeeded', 'failed', 'cancelled') ORDER BY number
"""
_OR_WOKEN = "UNION ALL SELECT run FROM wakeups WHERE time <= ?"
_LATEST = "SELECT id FROM runs ORDER BY number DESC LIMIT 5"
_CREATE = "INSERT INTO runs VALUES (NULL, ?, 'pending', ?, ?, ?, ?)"
_REQUEST = "INSERT OR IGNORE INTO requests VALUES (NULL, ?, ?, ?)"
_VALUE = "SELECT value, value_crc FROM events WHERE run = ? AND seq = ?"
_EVENTS = """
    SELECT seq, body, body_crc, value_crc, CASE WHEN length(value) < ? THEN value END
    FROM events WHERE run = ? AND seq > ? ORDER BY seq
"""
