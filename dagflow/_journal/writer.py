"""The thread that commits for all of a process's runs in one file."""

from __future__ import annotations

import queue
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from json.encoder import encode_basestring
from typing import Any, ClassVar

from dagflow._errors import JournalError
from dagflow._history.events import Entry
from dagflow._history.fold import RUN_STATUS
from dagflow._journal import database, packing, wakeups
from dagflow._journal.store import SET_STATUS, SMALL, Store, Stored
from dagflow._journal.threads import leave_queues
from dagflow._values import codec

_LOOK_SECONDS = 0.1  # How often to look for requests: SQLite cannot tell of another's write.
_TIMING = """
    INSERT INTO timings VALUES (?, ?, ?)
    ON CONFLICT DO UPDATE SET seconds = (seconds + excluded.seconds) / 2
"""


@dataclass(slots=True)
class Batch:
    """What one run commits at once."""

    run: int
    previous: int = 0  # The seq of the run's last stored event. Each event names the one before.
    entries: list[Entry] = field(default_factory=list)
    cache: list[tuple[str, str, bytes]] = field(default_factory=list)
    timings: dict[tuple[str, str], float] = field(default_factory=dict)
    served: list[int] = field(default_factory=list)  # Requests to delete.


_Done = Callable[[JournalError | None], None]


def _text(text: str) -> bytes:
    return encode_basestring(text).encode(errors="surrogatepass")


class Writer:
    _writers: ClassVar[dict[Store, Writer]] = {}
    _writers_lock = threading.Lock()

    @classmethod
    @contextmanager
    def shared(cls, store: Store) -> Iterator[Writer]:
        with cls._writers_lock:
            writer = cls._writers[store] = cls._writers.get(store) or cls(store)
            writer.users += 1
        try:
            yield writer
        finally:
            with cls._writers_lock:
                writer.users -= 1
                if not writer.users:
                    del cls._writers[store]
                    writer.resources.close()

    def __init__(self, store: Store) -> None:
        self.on_request: dict[int, Callable[[], None]] = {}
        self._store = store
        self.users = 0
        self._migrated = False
        self._queue: queue.SimpleQueue[tuple[Batch, _Done] | None] = queue.SimpleQueue()
        with ExitStack() as resources:
            resources.enter_context(store.held(create=True))
            self._db = database.connect(store.path, create=False)
            resources.callback(self._db.close)
            database.check(self._db, store.path)
            thread = threading.Thread(target=self._serve, name="dagflow-journal", daemon=True)
            thread.start()
            resources.callback(thread.join)
            resources.callback(self._queue.put, None)
            self.resources = resources.pop_all()

    def submit(self, batch: Batch, done: _Done) -> None:
        """`done` is called on the writer's thread, with the error if nothing was written."""
        self._queue.put((batch, done))

    def _serve(self) -> None:
        next_look = time.monotonic() + _LOOK_SECONDS
        while True:
            try:
                items = [self._queue.get(timeout=max(next_look - time.monotonic(), 0))]
            except queue.Empty:
                items = []
            while not self._queue.empty():
                items.append(self._queue.get())
            if work := [item for item in items if item is not None]:
                self._commit(work)
            if len(work) < len(items):
                return
            if time.monotonic() >= next_look:
                self._look_for_requests()
                next_look = time.monotonic() + _LOOK_SECONDS

    def _commit(self, work: list[tuple[Batch, _Done]]) -> None:
        failure = None
        try:
            with database.explained(self._store.path):
                if not self._migrated:  # Not sooner: a run that is refused leaves the file alone.
                    database.migrate(self._db, self._store.path)
                    self._migrated = True
                with database.transaction(self._db):
                    written = [placed for batch, _ in work for placed in self._write(batch)]
            for value, run, seq in written:
                if value.blob is not None and len(value.blob) >= SMALL:
                    value.place = (self._store, run, seq)
                    value.blob = None
        except Exception as error:
            if len(work) > 1:  # One run's trouble must not stop the others.
                for item in work:
                    self._commit([item])
                return
            known = isinstance(error, JournalError)
            failure = JournalError(str(error) if known else f"cannot record the run: {error!r}")
        for _, done in work:
            done(failure)

    def _write(self, batch: Batch) -> list[tuple[Stored, int, int]]:
        db, run, previous = self._db, batch.run, batch.previous
        rows: list[tuple[Any, ...]] = []
        values = []
        texts: dict[bytes, bytes] = {}
        for seq, when, kind, node, attempt, data, value in batch.entries:
            stored = packing.pack_rows(data) if kind == "expanded" else data
            # A JSON list, written by hand: most events have no data, and the encoder starts slowly.
            body = b"[%d,%a,%b,%b,%d,%b]" % (
                previous,
                when,
                _text(kind),
                b"null" if node is None else _text(node),
                attempt,
                codec.dumps(stored) if stored else b"null",
            )
            previous = seq
            if type(value) is Stored and "from" not in data:
                blob = packing.pack_value(value.read(), texts)
                rows.append((run, seq, body, zlib.crc32(body), zlib.crc32(blob), blob))
                values.append((value, run, seq))
            else:
                rows.append((run, seq, body, zlib.crc32(body), None, None))
            if node is None and kind in RUN_STATUS:
                db.execute(SET_STATUS, (RUN_STATUS[kind], when, run))
        db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", rows)
        for digest, text in texts.items():
            db.execute("INSERT OR IGNORE INTO texts VALUES (?, ?, ?)", (run, digest, text))
        for key, task, blob in batch.cache:
            entry = (key, codec.dumps(task), zlib.crc32(blob), blob)
            db.execute("INSERT OR REPLACE INTO cache VALUES (?, ?, ?, ?)", entry)
        for (task, name), seconds in batch.timings.items():
            db.execute(_TIMING, (codec.dumps(task), codec.dumps(name), seconds))
        leave_queues(db, run, batch.entries)
        wakeups.follow(db, run, batch.entries)
        for number in batch.served:
            db.execute("DELETE FROM requests WHERE number = ?", (number,))
        return values

    def _look_for_requests(self) -> None:
        try:
            runs = self._db.execute("SELECT DISTINCT run FROM requests").fetchall()
        except sqlite3.Error:  # The next commit reports whatever is wrong with the file.
            return
        for (run,) in runs:
            if (notify := self.on_request.get(run)) is not None:
                notify()
