"""Runs an execution's tasks on an event loop.

There is no central loop and no polling. An attempt that ends tells the execution and starts what
that made ready, there and then. With a journal, they start once the commit is done.
"""

from __future__ import annotations

import contextvars
import functools
import random
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import anyio

from dagflow._engine import faults
from dagflow._engine.execution import Execution
from dagflow._engine.live_node import LiveNode
from dagflow._errors import GraphError, JournalError
from dagflow._history.box import ABSENT
from dagflow._journal import cache
from dagflow._journal.store import Stored
from dagflow._local.attempt import LocalAttempt
from dagflow._local.hedging import Hedging
from dagflow._local.loops import Handle, Loop
from dagflow._local.threads import Threads

if TYPE_CHECKING:
    from dagflow._runs.local_session import LocalSession
    from dagflow._runs.watchers import Watchers

_CROWD = 4
_BURST = 128  # Attempts launched in one turn of the loop, so that the first get on with their IO.
_jitter = random.Random().random  # Its own generator leaves a user's seeded one alone.


def _guarded(method: Callable[..., None]) -> Callable[..., None]:
    """For what the loop calls: hold the lock, and never lose an error in a callback."""

    @functools.wraps(method)
    def guarded(self: Driver, *args: Any) -> None:
        with self._lock:
            try:
                method(self, *args)
            except BaseException as error:
                self.error = self.error or error
                self._stop_attempts()
                self._end_when_clear()

    return guarded


class Driver:
    def __init__(
        self, session: LocalSession, execution: Execution, loop: Loop, watchers: Watchers
    ) -> None:
        self.execution = execution
        self.loop = loop
        self.ledger = session.ledger
        self.salt = session.salt
        self.observer = watchers.observer
        self.context = contextvars.copy_context()
        self.error: BaseException | None = None  # Stops the driver, but is not the run's failure.
        self._session = session
        self._lock = session.lock
        self._recorder = session.recorder
        self._watchers = watchers
        self._threads = Threads()
        self._hedging: Hedging[LocalAttempt] = Hedging(self._arm_hedge)
        self._attempts: dict[LiveNode, list[LocalAttempt]] = {}  # Those whose result is wanted.
        self._leaving: set[LocalAttempt] = set()  # Cancelled, and still cleaning up.
        # Tasks that hold slots but have no attempt yet, each with the events that it waits for.
        self._taken: deque[tuple[int, LiveNode]] = deque()
        self._timers: set[Handle] = set()
        self._stopping = False
        self._poked = False
        self._done = anyio.Event()

    async def drive(self, timeout: float | None) -> None:
        """Until the run ends, pauses or is interrupted, which cancelling this also does."""
        self.execution.clock = self.loop.clock
        if self._recorder is not None:
            self._recorder.on_commit = self.poke
            self._recorder.listen(lambda: self.loop.post(self._serve_requests))
        if timeout is not None:
            late = faults.run_timeout(timeout)
            self._after(timeout, lambda: self.execution.stop("failed", late))
        try:
            self.advance()
            await self._done.wait()
        finally:
            if not self._done.is_set():
                self.interrupt()
                with anyio.CancelScope(shield=True):
                    await self._done.wait()
            self._threads.close()
            self.execution.clock = time.time
        if self.error is not None:
            raise self.error

    # From any thread

    def tell(self, fact: Callable[[Execution], None]) -> None:
        with self._lock:
            if not self._done.is_set():
                fact(self.execution)
        self.poke()

    def poke(self) -> None:
        if not self._poked:
            self._poked = True
            self.loop.post(self._advance_poked)

    # On the loop

    def _advance_poked(self) -> None:
        self._poked = False
        self.advance()

    @_guarded
    def advance(self) -> None:
        self._advance()

    @_guarded
    def interrupt(self) -> None:
        self._stop_attempts()
        self.execution.interrupt()
        self._advance()

    @_guarded
    def _serve_requests(self) -> None:
        if not self._stopping and self.execution.status == "running":
            self._session.serve_requests()
            self._advance()

    def _end_when_clear(self) -> None:
        if not self._leaving:
            self._done.set()

    def _advance(self) -> None:
        if self._done.is_set():
            return
        execution, recorder = self.execution, self._recorder
        if recorder is not None and recorder.error is not None and self.error is None:
            self.error = recorder.error
            self._stop_attempts()
        if self.error is not None:
            return self._end_when_clear()
        if not self._stopping:
            self._take()
        if not execution.scheduler.busy and not self._stopping:
            execution.conclude()
        if recorder is None:
            execution.log.publish(len(execution.log.entries))
        else:
            recorder.commit()
        if self._watchers.active:
            self._watchers.catch_up(self.context)
        if self._taken:
            self._launch_recorded()
        if execution.status != "running" and not (recorder and recorder.behind):
            self._stop_attempts()
        if self._stopping and not (recorder and recorder.behind):
            self._end_when_clear()

    def _take(self) -> None:
        execution = self.execution
        while True:
            for live in execution.take():
                self._taken.append((len(execution.log.entries), live))
            if not execution.unwanted:
                return
            while execution.unwanted:  # This may free slots, so take again.
                self._abandon_all(execution.unwanted.pop())

    def _launch_recorded(self) -> None:
        taken, visible = self._taken, self.execution.log.visible
        for _ in range(_BURST):
            if not taken or taken[0][0] > visible:
                return
            live = taken.popleft()[1]
            if live.over:
                self.execution.scheduler.slots.vacate(live)
                self.poke()
            else:
                attempt = LocalAttempt(self, live)
                self._attempts[live] = [attempt]
                self._launch(attempt)
        self.poke()

    def _launch(self, attempt: LocalAttempt) -> None:
        live = attempt.live
        spec, definition = live.spec, live.spec.definition
        assert definition is not None
        attempt.began = self.loop.clock()
        try:
            args, kwargs = self.execution.arguments(live)
            if spec.cache and self._found_in_cache(attempt, args, kwargs):
                return
        except (GraphError, JournalError) as error:
            return self._end_soon(attempt, None, error)
        attempt.call = (definition.fn, args, kwargs)
        if definition.is_async:
            attempt.handle = self.loop.spawn(attempt.run, self.context.copy())
        else:
            attempt.in_thread = True
            self._threads.submit(functools.partial(self.context.copy().run, attempt.run_in_thread))
        if live.timeout is not None:
            attempt.start_timer(live.timeout)
        if spec.hedge and len(self._attempts[live]) == 1:
            self._hedging.watch(attempt, spec)

    def _end_soon(self, attempt: LocalAttempt, value: Any, error: BaseException | None) -> None:
        # Not at once, or a long chain of cached tasks would recurse.
        attempt.handle = self.loop.call_later(0, lambda: self.attempt_ended(attempt, value, error))

    @_guarded
    def attempt_ended(self, attempt: LocalAttempt, value: Any, error: BaseException | None) -> None:
        live, slots = attempt.live, self.execution.scheduler.slots
        attempt.stop_timer()
        slots.vacate_task_slot(live)
        if attempt.cached is not None:
            attempt.cached.close()
        if attempt.cancelled:
            if not attempt.in_thread:
                slots.vacate_run_slot(live)
                self._leaving.discard(attempt)
        else:
            slots.vacate_run_slot(live)
            self._attempts[live].remove(attempt)
            if isinstance(error, KeyboardInterrupt):
                self._session.interrupted_by = error
                return self.interrupt()
            if not live.over:
                self._settle(attempt, value, error)
        if len(self._attempts) < _CROWD:
            self._advance()
        elif not self._poked:  # Others may end in this same turn of the loop.
            self._poked = True
            self.loop.call_soon(self._advance_poked)

    def _settle(self, attempt: LocalAttempt, value: Any, error: BaseException | None) -> None:
        execution, live = self.execution, attempt.live
        if type(value) is _Hit:
            self._abandon_all(live)
            return execution.succeed(live, value.held, {"reason": "cached"})
        if error is None:
            try:
                faults.check_result(live.id, value)
                held = execution.values.exact(live, value)
            except (GraphError, JournalError) as refused:
                error = refused
            else:
                self._abandon_all(live)
                if attempt.cached is not None:
                    self._cache(attempt.cached.key, live, value, held)
                live.began = attempt.began
                execution.succeed(live, held)
                if live.spec.hedge and live.spec.definition is not None:
                    self._hedging.learn(live.spec.definition)
                return
        self._fail(live, error)

    def _fail(self, live: LiveNode, error: BaseException) -> None:
        if self._attempts[live]:  # Its hedge may yet succeed.
            return
        del self._attempts[live]
        delay = self.execution.retry(live, error, _jitter())
        if delay is None:
            self.execution.fail(live, error)
        else:
            self._after(delay, lambda: self.execution.requeue(live))

    @_guarded
    def timed_out(self, attempt: LocalAttempt) -> None:
        live = attempt.live
        self._attempts[live].remove(attempt)
        self._abandon(attempt)
        if not live.over:
            assert live.timeout is not None
            self._fail(live, faults.task_timeout(live.id, live.timeout))
        self._advance()

    def _abandon(self, attempt: LocalAttempt) -> None:
        attempt.cancel()
        if attempt.in_thread:  # A thread cannot be stopped, so the task's own slot stays taken.
            self.execution.scheduler.slots.vacate_run_slot(attempt.live)
        elif attempt.handle is not None:
            self._leaving.add(attempt)

    def _abandon_all(self, live: LiveNode) -> None:
        for attempt in self._attempts.pop(live, ()):
            self._abandon(attempt)

    def _stop_attempts(self) -> None:
        self._stopping = True
        for timer in self._timers:
            timer.cancel()
        for live in list(self._attempts):
            self._abandon_all(live)
        while self._taken:
            self.execution.scheduler.slots.vacate(self._taken.pop()[1])

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        timer = self.loop.call_later(seconds, lambda: self._fire(timer, action))
        self._timers.add(timer)

    @_guarded
    def _fire(self, timer: Handle, action: Callable[[], None]) -> None:
        self._timers.discard(timer)
        action()
        self._advance()

    # Hedges and the cache

    def _arm_hedge(self, attempt: LocalAttempt, age: float) -> None:
        if attempt in self._attempts.get(attempt.live, ()):
            wait = max(attempt.began + age - self.execution.clock(), 0)
            self._after(wait, lambda: self._hedge(attempt))

    def _hedge(self, slow: LocalAttempt) -> None:
        live, execution = slow.live, self.execution
        if self._attempts.get(live) != [slow] or live.over or not self._hedging.allowed:
            return
        if execution.scheduler.slots.occupy_again(live):
            self._hedging.spend()
            execution.emit("hedged", live)
            self._attempts[live].append(LocalAttempt(self, live))
            self._launch(self._attempts[live][-1])

    def _found_in_cache(
        self, attempt: LocalAttempt, args: list[Any], kwargs: dict[str, Any]
    ) -> bool:
        live, values, store = attempt.live, self.execution.values, self._session.store
        assert live.spec.definition is not None
        attempt.cached = cache.CachedCall(live.spec.definition, args, kwargs, self.context)
        if live.id in self._session.redone:
            return False
        if store is None:
            if (value := cache.memory.get(attempt.cached.key)) is ABSENT:
                return False
            held = values.exact(live, value)
        else:
            if (blob := store.cached(attempt.cached.key)) is None:
                return False
            held = values.restored(live, Stored(live.id, blob))
            try:
                held.get()
            except JournalError:  # Its type has changed since.
                return False
        self._end_soon(attempt, _Hit(held), None)
        return True

    def _cache(self, key: str, live: LiveNode, value: Any, held: Any) -> None:
        assert live.spec.definition is not None
        if self._recorder is None:
            cache.memory.put(key, live.spec.definition.key, value)
        else:
            self._recorder.next.cache.append((key, live.spec.definition.key, held.read()))


class _Hit:
    def __init__(self, held: Any) -> None:
        self.held = held
