"""The SQLite file: its schema, its connections, and its errors in plain words."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dagflow._errors import JournalError

VERSION = 2
_APPLICATION_ID = int.from_bytes(b"dagf")
_BUSY_SECONDS = 60.0
# 1 MB. A larger file relies on each row's own checksum, or every run would pay for its size.
_MOST_PAGES_TO_CHECK = 256
# What takes a file from each version to the next. A new file goes through them all.
_MIGRATIONS = (
    f"""
CREATE TABLE runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    status TEXT NOT NULL,
    created REAL NOT NULL,
    updated REAL NOT NULL,
    title BLOB NOT NULL,
    launch BLOB NOT NULL
);
CREATE TABLE events (
    run INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    body BLOB NOT NULL,
    body_crc INTEGER NOT NULL,
    value_crc INTEGER,
    value BLOB,
    UNIQUE (run, seq)
);
CREATE TABLE requests (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL,
    node BLOB NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (run, node)
);
CREATE TABLE cache (
    key TEXT PRIMARY KEY,
    task BLOB NOT NULL,
    crc INTEGER NOT NULL,
    value BLOB NOT NULL
);
CREATE TABLE timings (
    task BLOB NOT NULL,
    name BLOB NOT NULL,
    seconds REAL NOT NULL,
    PRIMARY KEY (task, name)
) WITHOUT ROWID;
PRAGMA application_id = {_APPLICATION_ID}
""",
    """
CREATE TABLE texts (
    run INTEGER NOT NULL,
    digest BLOB NOT NULL,
    text BLOB NOT NULL,
    UNIQUE (run, digest)
);
CREATE TABLE turns (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    thread TEXT NOT NULL,
    key TEXT NOT NULL UNIQUE,
    time REAL NOT NULL,
    crc INTEGER NOT NULL,
    messages BLOB NOT NULL
);
CREATE INDEX turns_by_thread ON turns (thread, number);
CREATE TABLE summaries (
    thread TEXT PRIMARY KEY,
    through INTEGER NOT NULL,
    crc INTEGER NOT NULL,
    text BLOB NOT NULL
);
CREATE TABLE queue (
    number INTEGER PRIMARY KEY,
    thread TEXT NOT NULL,
    run INTEGER NOT NULL,
    node BLOB NOT NULL,
    UNIQUE (run, thread)
);
CREATE TABLE wakeups (
    run INTEGER PRIMARY KEY,
    time REAL NOT NULL
);
CREATE INDEX wakeups_by_time ON wakeups (time)
""",
)


def damaged(path: Path, detail: object) -> JournalError:
    return JournalError(
        f"the journal {path} is damaged ({detail}); restore it from a backup, or use another file"
    )


def _foreign(path: Path) -> JournalError:
    return JournalError(f"{path} is not a dagflow journal; name a journal, or a file to create")


@contextmanager
def explained(path: Path) -> Iterator[None]:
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


def connect(path: Path, *, create: bool) -> sqlite3.Connection:
    """Open a journal. A file that is not one is refused before anything is written to it."""
    if not create and not path.exists():
        raise JournalError(f"there is no journal at {path}; check the path")
    with explained(path):
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(
            path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            if not _version(db, path):
                _use_wal(db)
                migrate(db, path)
            db.execute("PRAGMA synchronous = FULL")
            db.execute("PRAGMA fullfsync = ON")  # On macOS, a plain sync can lose a commit.
        except BaseException:
            db.close()
            raise
    return db


def check(db: sqlite3.Connection, path: Path) -> None:
    with explained(path):
        if db.execute("PRAGMA page_count").fetchone()[0] <= _MOST_PAGES_TO_CHECK:
            (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise damaged(path, verdict.splitlines()[-1])


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    # Immediate, because a read that turns into a write is refused rather than made to wait.
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def _version(db: sqlite3.Connection, path: Path) -> int:
    """0 for a file with nothing in it."""
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    # SQLite takes a file of one byte for an empty database.
    if (application, version, tables) == (0, 0, 0) and path.stat().st_size != 1:
        return 0
    if application != _APPLICATION_ID or version < 1:
        raise _foreign(path)
    if version > VERSION:
        raise JournalError(
            f"the journal {path} has format version {version}, and this dagflow reads up to "
            f"{VERSION}; upgrade dagflow"
        )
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


def migrate(db: sqlite3.Connection, path: Path) -> None:
    """Bring the file to this version, before events are written. Reading needs no migration."""
    if _version(db, path) < VERSION:
        with transaction(db):
            for script in _MIGRATIONS[_version(db, path) :]:
                for statement in script.split(";"):
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {VERSION}")
