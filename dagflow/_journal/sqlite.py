"""A journal in a SQLite file. A run's owner holds a file lock, which ends with its process."""

from __future__ import annotations

import hashlib
import re
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dagflow._errors import JournalError
from dagflow._files import create_private
from dagflow._formats import tables
from dagflow._journal.database import VERSION, Claim, Database, Rows, Statement, damaged, too_new

_BUSY_SECONDS = 60.0
# 1 MB. A larger file relies on each row's own checksum, or every run would pay for its size.
_MOST_PAGES_TO_CHECK = 256


class Sqlite(Database):
    """Its connections are open only while someone holds it."""

    is_server = False

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)
        self._locks = path.with_name(path.name + "-locks")
        # Two connections, so that readers do not wait while a write waits for its turn.
        self._reader: sqlite3.Connection | None = None
        self._writer: sqlite3.Connection | None = None
        self._reading, self._writing = threading.RLock(), threading.Lock()
        self._holders = 0
        self._migrated = False
        self._stand_ins: list[str] = []  # Empty tables of the reader's own, which the file lacks.

    def exists(self) -> bool:
        return self.path.exists()

    @contextmanager
    def held(self, *, create: bool = False) -> Iterator[sqlite3.Connection]:
        with self._reading:
            if (db := self._reader) is None:
                db = self._reader = _connect(self.path, create=create)
                self._stand_ins = _add_stand_ins(db, self.path)
            self._holders += 1
        try:
            if create:
                with self._reading:
                    _check(db, self.path)
            yield db
        finally:
            with self._reading:
                self._holders -= 1
                if not self._holders:
                    if self._writer is not None:
                        self._writer.close()
                    self._reader, self._writer, self._migrated = None, None, False
                    db.close()

    def query(self, sql: str, *parameters: object, patient: bool = True) -> Rows:
        with self._reading, _explained(self.path):
            if (db := self._reader) is None:
                with self.held():
                    return self.query(sql, *parameters)
            if self._stand_ins and _version(db, self.path) == VERSION:
                while self._stand_ins:
                    db.execute(f"DROP TABLE temp.{self._stand_ins.pop()}")
            return db.execute(sql, parameters).fetchall()

    def write(self, statements: Sequence[Statement], *claims: Claim) -> list[Rows]:
        with self.held(), self._writing, _explained(self.path):
            db = self._writer = self._writer or _connect(self.path, create=False)
            if not self._migrated:
                _migrate(db, self.path)
                self._migrated = True
            with _transaction(db):
                return [db.execute(sql, parameters).fetchall() for sql, parameters in statements]

    def compact(self) -> None:
        self.query("VACUUM")
        self.query("PRAGMA wal_checkpoint(TRUNCATE)")  # Its log holds old pages too.

    @contextmanager
    def snapshot(self) -> Iterator[sqlite3.Connection]:
        """A connection that sees the file as it is now, whatever is written meanwhile."""
        db = _connect(self.path, create=False)
        try:
            with _explained(self.path):
                db.execute("BEGIN")
                yield db
        finally:
            db.close()

    # Ownership

    def _lock_path(self, id: str) -> Path:
        return self._locks / hashlib.blake2b(id.encode(), digest_size=12).hexdigest()

    def _lock(self, id: str, path: Path) -> list[Claim]:
        from filelock import FileLock

        lock = FileLock(path, thread_local=False)
        with _explained(self.path):
            try:
                lock.acquire(blocking=False)
            except TimeoutError:
                return []
        return [Claim(id, lock)]

    def claim(self, ids: Sequence[str]) -> list[Claim]:
        return [claim for id in ids for claim in self._lock(id, self._lock_path(id))]

    def release(self, claims: Sequence[Claim], *, deleted: bool = False) -> None:
        for claim in claims:
            if deleted:  # While it is locked, or this could remove the next owner's file.
                with suppress(OSError):
                    Path(claim.token.lock_file).unlink()
            claim.token.release()

    def owned(self, ids: Sequence[str]) -> set[str]:
        found = set()
        for id in ids:
            if self._lock_path(id).exists():
                if claims := self.claim([id]):
                    self.release(claims)
                else:
                    found.add(id)
        return found

    def tidy(self, before: float) -> None:
        wanted = {self._lock_path(id).name for (id,) in self.query("SELECT id FROM runs")}
        for path in self._locks.glob("*"):
            with suppress(OSError):
                if path.name not in wanted and path.stat().st_mtime <= before:
                    self.release(self._lock("", path), deleted=True)


def _foreign(path: Path) -> JournalError:
    return JournalError(f"{path} is not a dagflow journal; name a journal, or a file to create")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JournalError(
            f"cannot write the journal {path}: {error.strerror or error}; "
            "free some space, or choose a folder that you can write to"
        ) from None
    except (sqlite3.Error, UnicodeDecodeError) as error:  # A message may quote damaged bytes.
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            raise _foreign(path) from None
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            fix = "the disk may be full: free some space and resume, as recorded work is kept"
        elif code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM):
            fix = "it must be a file, and both it and its folder must be writable"
        elif code == sqlite3.SQLITE_BUSY:
            fix = "another program holds a write lock on it: close that program"
        elif code == sqlite3.SQLITE_TOOBIG:
            fix = "a value is over 1 GB: write it to a file and return the path"
        else:
            raise damaged(path, error) from None
        raise JournalError(f"cannot use the journal {path} ({error}); {fix}") from None


def _connect(path: Path, *, create: bool) -> sqlite3.Connection:
    """Open a journal. A file that is not one is refused before anything is written to it."""
    if sqlite3.sqlite_version_info < (3, 35):  # It has no RETURNING.
        raise JournalError(
            f"a journal needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}; "
            "use a Python from uv, conda or python.org, or a PostgreSQL journal"
        )
    if not create and not path.exists():
        raise JournalError(f"there is no journal at {path}; check the path")
    with _explained(path):
        if create:
            create_private(path)
        db = sqlite3.connect(
            path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            if not _version(db, path):
                _use_wal(db)
                _migrate(db, path)
            db.execute("PRAGMA synchronous = FULL")
            db.execute("PRAGMA secure_delete = ON")
            db.execute("PRAGMA fullfsync = ON")  # On macOS, a plain sync can lose a commit.
        except BaseException:
            db.close()
            raise
    return db


def _check(db: sqlite3.Connection, path: Path) -> None:
    with _explained(path):
        if db.execute("PRAGMA page_count").fetchone()[0] <= _MOST_PAGES_TO_CHECK:
            (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise damaged(path, verdict.splitlines()[-1])


@contextmanager
def _transaction(db: sqlite3.Connection) -> Iterator[None]:
    # Immediate, because a read that turns into a write is refused rather than made to wait.
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def _version(db: sqlite3.Connection, path: Path) -> int:
    """0 for a file with nothing in it."""
    application, version, count = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    # SQLite takes a file of one byte for an empty database.
    if (application, version, count) == (0, 0, 0) and path.stat().st_size != 1:
        return 0
    if application != tables.APPLICATION_ID or version < 1:
        raise _foreign(path)
    if version > VERSION:
        raise too_new(path, version)
    return int(version)


def _use_wal(db: sqlite3.Connection) -> None:
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # This statement alone does not wait its turn when several processes create the file.
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _add_stand_ins(db: sqlite3.Connection, path: Path) -> list[str]:
    with _explained(path):
        later = ";".join(tables.SQLITE[_version(db, path) :])
        found = re.findall(r"CREATE TABLE (\w+)([^;]*)", later)
        for name, columns in found:
            db.execute(f"CREATE TEMP TABLE {name}{columns}")
    return [name for name, _ in found]


def _migrate(db: sqlite3.Connection, path: Path) -> None:
    if _version(db, path) < VERSION:
        with _transaction(db):
            for script in tables.SQLITE[_version(db, path) :]:
                for statement in script.split(";"):
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {VERSION}")
