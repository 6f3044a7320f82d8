"""The thread that commits for all of a process's runs in one journal."""

from __future__ import annotations

import queue
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from json.encoder import encode_basestring
from typing import TYPE_CHECKING, Any, ClassVar

from dagflow._errors import JournalError
from dagflow._history.events import Entry
from dagflow._history.fold import RUN_STATUS
from dagflow._journal import listing, packing
from dagflow._journal.database import (
    Claim,
    Duplicate,
    Statement,
    Unreachable,
    chunks,
    insert,
    marks,
)
from dagflow._journal.listing import set_status
from dagflow._journal.store import SMALL, Store, Stored, holding
from dagflow._journal.threads import leave_queues
from dagflow._values import codec

if TYPE_CHECKING:
    from dagflow._journal.items import Changes

_LONGEST_TIMED_NAME = 2000  # Bytes. PostgreSQL cannot index much more.
_REPLACE = "(key) DO UPDATE SET task = excluded.task, crc = excluded.crc, value = excluded.value"
_AVERAGE = "(task, name) DO UPDATE SET seconds = (timings.seconds + excluded.seconds) / 2"
# Tokens are stored only for readers in other processes, so whoever adds some drops the old ones.
_DROP_OLD_TOKENS = """
    DELETE FROM tokens WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM tokens WHERE stored < now() - interval '1 minute'
        ORDER BY stored LIMIT 10000 FOR UPDATE SKIP LOCKED
    ))
"""


@dataclass(slots=True)
class Batch:
    run: int
    claim: Claim
    previous: int = 0  # The seq of the run's last stored event. Each event names the one before.
    entries: list[Entry] = field(default_factory=list)
    cache: list[tuple[str, str, bytes]] = field(default_factory=list)
    timings: dict[tuple[str, str], float] = field(default_factory=dict)
    served: list[int] = field(default_factory=list)  # Requests to delete.
    changes: list[Statement] = field(default_factory=list)
    items: Changes | None = None


def statements_of(batches: list[Batch]) -> tuple[list[Statement], list[tuple[Stored, int, int]]]:
    """Also gives the values that they store, each with its run and seq."""
    events: list[tuple[Any, ...]] = []
    tokens: list[tuple[Any, ...]] = []
    texts: list[tuple[Any, ...]] = []
    changes: list[Statement] = []
    values, contents = [], dict[bytes, bytes]()
    for batch in batches:
        run, previous = batch.run, batch.previous
        long_texts: dict[bytes, bytes] = {}
        for entry in batch.entries:
            seq, when, kind, node, _, data, value = entry
            body = _body(previous, entry)
            if kind == "token":
                tokens.append((run, seq, body, zlib.crc32(body)))
                continue
            previous = seq
            if type(value) is Stored and "from" not in data:
                blob = packing.pack_value(value.read(), long_texts)
                events.append((run, seq, body, zlib.crc32(body), zlib.crc32(blob), blob))
                values.append((value, run, seq))
            else:
                events.append((run, seq, body, zlib.crc32(body), None, None))
            if node is None and kind in RUN_STATUS:
                changes += set_status(run, RUN_STATUS[kind], when)
        texts += [(run, digest, b"") for digest in long_texts]
        contents |= long_texts
        if batch.items is not None:
            changes += batch.items.statements()
            contents |= batch.items.contents
        changes += (
            batch.changes
            + leave_queues(run, batch.entries)
            + listing.wakeups_after(run, batch.entries)
        )
        for served in chunks(batch.served):
            changes.append((f"DELETE FROM requests WHERE number IN {marks(served)}", served))
    if tokens:
        changes += [*insert("tokens", tokens, "DO NOTHING"), (_DROP_OLD_TOKENS, ())]
    own = insert("events", events) + insert("texts", texts, "DO NOTHING") + changes
    return own + _shared(batches, contents), values


def _shared(batches: list[Batch], contents: dict[bytes, bytes]) -> list[Statement]:
    """The rows that other processes write too. They are sorted, so that two never deadlock."""
    cache, held = {}, {pair for batch in batches if batch.items for pair in batch.items.held}
    for key, task, value in (entry for batch in batches for entry in batch.cache):
        blob = packing.pack_value(value, apart := dict[bytes, bytes]())
        cache[key] = (key, codec.dumps(task), zlib.crc32(blob), blob)
        contents |= apart
        held.update((key, digest) for digest in apart)
    seen = {key: seconds for batch in batches for key, seconds in batch.timings.items()}
    timings = [(codec.dumps(task), codec.dumps(name), took) for (task, name), took in seen.items()]
    return [
        *holding(contents, held),
        *insert("cache", sorted(cache.values()), _REPLACE),
        *insert("timings", sorted(filter(is_indexable, timings)), _AVERAGE),
    ]


def is_indexable(timing: tuple[bytes, bytes, float]) -> bool:
    return len(timing[0] + timing[1]) <= _LONGEST_TIMED_NAME


def _body(previous: int, entry: Entry) -> bytes:
    """A JSON list, written by hand: most events have no data, and the encoder starts slowly."""
    _, when, kind, node, attempt, data, _ = entry
    stored = packing.pack_rows(data) if kind == "expanded" else data
    return b"[%d,%a,%b,%b,%d,%b]" % (
        previous,
        when,
        _text(kind),
        b"null" if node is None else _text(node),
        attempt,
        codec.dumps(stored) if stored else b"null",
    )


def _text(text: str) -> bytes:
    return encode_basestring(text).encode(errors="surrogatepass")


_LOOK_SECONDS = 0.1  # How often to look for other processes' requests, and to pass tokens on.
_Done = Callable[[JournalError | None], None]
_Work = list[tuple[Batch, _Done | None]]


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
        self.on_request: dict[Claim, tuple[int, Callable[[], None]]] = {}  # With the run's number.
        self._store = store
        self.users = 0
        self._queue: queue.SimpleQueue[tuple[Batch, _Done | None] | None] = queue.SimpleQueue()
        with ExitStack() as resources:
            resources.enter_context(store.held(create=True))
            thread = threading.Thread(target=self._serve, name="dagflow-journal", daemon=True)
            thread.start()
            resources.callback(thread.join)
            resources.callback(self._queue.put, None)
            self.resources = resources.pop_all()

    def submit(self, batch: Batch, done: _Done | None) -> None:
        """`done` is called on the writer's thread, with the error if the batch was not written.

        A batch with no `done` holds only tokens, and waits a moment for others to go with.
        """
        self._queue.put((batch, done))

    def _serve(self) -> None:
        next_look = time.monotonic() + _LOOK_SECONDS
        work: _Work = []
        while True:
            try:
                items = [self._queue.get(timeout=max(next_look - time.monotonic(), 0))]
            except queue.Empty:
                items = []
            while not self._queue.empty():
                items.append(self._queue.get())
            work += filter(None, items)
            is_time = time.monotonic() >= next_look
            if work and (is_time or any(item and item[1] for item in items)):
                self._commit(work)
                work = []
            if None in items:
                return
            if is_time:
                self._look_for_requests()
                next_look = time.monotonic() + _LOOK_SECONDS

    def _commit(self, work: _Work) -> None:
        failure = None
        try:
            statements, values = statements_of([batch for batch, _ in work])
            try:
                self._store.db.commit(statements, *{batch.claim for batch, _ in work})
            except Duplicate:
                # Nobody else writes a run's events while its claim holds. So this batch was
                # committed before, and the reply was lost.
                if len(work) > 1:
                    raise
            for value, run, seq in values:
                if value.blob is not None and len(value.blob) >= SMALL:
                    value.place = (self._store, run, seq)
                    value.blob = None
        except Exception as error:
            if len(work) > 1 and not isinstance(error, Unreachable):
                for item in work:  # One run's trouble must not stop the others.
                    self._commit([item])
                return
            failure = error
        for _, done in work:
            if done is not None:
                done(None if failure is None else _own_copy(failure))

    def _look_for_requests(self) -> None:
        listeners = dict(self.on_request.copy().values())
        with suppress(JournalError):  # The next commit reports whatever is wrong.
            for runs in chunks([*listeners]):
                sql = f"SELECT DISTINCT run FROM requests WHERE run IN {marks(runs)}"
                for (run,) in self._store.db.query(sql, *runs, patient=False):
                    if run in listeners:
                        listeners[run]()


def _own_copy(error: Exception) -> JournalError:
    """Each run raises its own, on its own thread."""
    if isinstance(error, JournalError):
        return type(error)(str(error))
    return JournalError(f"cannot record the run: {error!r}")
