"""The thread that commits for all of a process's runs in one journal."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import ClassVar

from dagflow._errors import JournalError
from dagflow._journal.batch import Batch, statements_of
from dagflow._journal.database import Claim, Duplicate, Unreachable, chunks, marks
from dagflow._journal.store import SMALL, Store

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
