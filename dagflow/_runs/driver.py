"""Carries out an execution's instructions on an event loop.

There is no central loop and no polling. An attempt that ends tells the execution and starts what
that made ready, there and then. With a journal, they start once the commit is done.
"""

from __future__ import annotations

import contextvars
import functools
import logging
import threading
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, Protocol

import anyio

from dagflow._concurrency.loops import Handle, Loop, Threads
from dagflow._concurrency.watchdog import watchdog
from dagflow._engine import faults, quarantine
from dagflow._engine.execution import ClearTimer, Execution, SetTimer, Start, Stop
from dagflow._engine.live_node import LiveNode
from dagflow._errors import GraphError, JournalError
from dagflow._history.events import ABSENT, Entry
from dagflow._journal import cache
from dagflow._journal.recorder import Recorder
from dagflow._journal.store import Stored
from dagflow._runs.attempt import LocalAttempt
from dagflow._runs.grouping import Groups
from dagflow._runs.timing import Hedging

logger = logging.getLogger("dagflow")
_CROWD = 4
_BURST = 128  # Attempts launched in one turn of the loop, so that the first get on with their IO.


class Owner(Protocol):
    """What a driver needs of the session that it works for."""

    lock: threading.RLock
    recorder: Recorder | None
    fork_of: str | None  # The run that it reuses.
    skipped: float  # Seconds by which the run's clock is ahead.
    is_winding_down: bool  # Then no more tasks start, and the run stops when none is running.

    def serve_requests(self) -> None: ...


class Audience(Protocol):
    """Those who watch the run."""

    active: bool

    def catch_up(self, context: contextvars.Context) -> None: ...

    def hear(self, entries: list[Entry], context: contextvars.Context) -> None: ...

    def enter(self, node: str) -> None: ...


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
    def __init__(self, owner: Owner, execution: Execution, loop: Loop, audience: Audience) -> None:
        self.execution = execution
        self.loop = loop
        self.ledger = execution.ledger
        self.audience = audience
        self.context = contextvars.copy_context()
        self.error: BaseException | None = None  # Stops the driver, but is not the run's failure.
        self._owner, self.fork_of = owner, owner.fork_of
        self._lock = owner.lock
        self.recorder = owner.recorder
        self.shared: dict[Any, Any] = {}
        self.groups = Groups(self)
        self._heard: deque[tuple[int, list[Entry]]] = deque()  # Items' events, by their commit.
        self._interrupted_by: KeyboardInterrupt | None = None
        self._threads = Threads()
        self._hedging: Hedging[LocalAttempt] = Hedging(self._arm_hedge)
        self._attempts: dict[LiveNode, list[LocalAttempt]] = {}  # Those whose result is wanted.
        self._leaving: set[LocalAttempt] = set()  # Cancelled, and still cleaning up.
        # Tasks that hold slots but have no attempt yet, each with the commit that it waits for.
        self._taken: deque[tuple[int, LiveNode]] = deque()
        self._timers: dict[object, Handle] = {}
        self._suspects: dict[LiveNode, Handle] = {}  # Each holds its place in the quarantine.
        self._unadmitted: set[LiveNode] = set()
        self._stopping = False
        self._poked = False
        self._done = anyio.Event()

    async def drive(self) -> None:
        """Until the run ends, pauses or is interrupted, which cancelling this also does."""
        wall, clock, skipped = self.execution.clock, self.loop.clock, self._owner.skipped
        self.execution.clock = (lambda: clock() + skipped) if skipped else clock
        if self.recorder is not None:
            self.recorder.on_commit = self.poke
            self.recorder.listen(lambda: self.loop.post(self._serve_requests))
        try:
            with watchdog.watching():
                self.advance()
                await self._done.wait()
        finally:
            if not self._done.is_set():
                self.interrupt()
                with anyio.CancelScope(shield=True):
                    await self._done.wait()
            self._threads.close()
            self.execution.clock = wall
        if (error := self.error or self._interrupted_by) is not None:
            raise error

    # From any thread

    def tell(self, fact: Callable[[], None]) -> None:
        with self._lock:
            if not self._done.is_set():
                fact()
        self.poke()

    def poke(self) -> None:
        if not self._poked:
            self._poked = True
            loop = self.loop
            # From the loop's own thread there is nothing to wake, which saves two system calls.
            soon = loop.call_soon if threading.get_ident() == loop.thread else loop.post
            soon(self._advance_poked)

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
            self._owner.serve_requests()
            self._advance()

    def _end_when_clear(self) -> None:
        if not self._leaving:
            self._done.set()

    def _advance(self) -> None:
        if self._done.is_set():
            return
        execution, recorder = self.execution, self.recorder
        if recorder is not None and recorder.error is not None and self.error is None:
            self.error = recorder.error
            self._stop_attempts()
        if self.error is not None:
            return self._end_when_clear()
        if not self._stopping:
            if self.groups.waiting:  # First, or single tasks would take every slot.
                self.groups.send(may_grow=True)
            self._carry_out(launch=not self._owner.is_winding_down)
            if self.groups.waiting == len(self._attempts) > 0 and not self._taken:
                self.groups.send(may_grow=bool(self._batches and self._batches.is_reading))
            if self._owner.is_winding_down:
                self._stop_when_idle()
        if self.audience.active and self._batches and self._batches.heard:
            self._heard.append((self._next_commit, self._batches.heard))
            self._batches.heard = []
        if recorder is None:
            execution.log.publish(len(execution.log.entries))
        else:
            recorder.commit()
        if self.audience.active:
            while self._heard and self._heard[0][0] <= (recorder.finished if recorder else 0):
                self.audience.hear(self._heard.popleft()[1], self.context)
            self.audience.catch_up(self.context)
        if self._taken:
            self._launch_recorded()
        if execution.status != "running" and not (recorder and recorder.behind):
            self._stop_attempts()
        if self._stopping and not (recorder and recorder.behind):
            self._end_when_clear()

    @property
    def _batches(self) -> Any:
        return self.execution.batches

    @property
    def _next_commit(self) -> int:
        return 0 if self.recorder is None else self.recorder.begun + 1

    @_guarded
    def vacate(self, holder: LiveNode) -> None:
        self.execution.slots.vacate(holder)
        self.poke()

    def _stop_when_idle(self) -> None:
        if not self.execution.is_busy:
            self._carry_out(launch=True)  # It may have nothing left to do but end or pause.
        if not (self._attempts or self._taken) and self.execution.status == "running":
            self._stop_attempts()
            self.execution.interrupt()

    def _carry_out(self, *, launch: bool) -> None:
        execution, again = self.execution, True
        while again:
            again = False
            for order in execution.advance(launch=launch):
                if type(order) is Start:
                    self._taken.append((self._next_commit, order.task))
                elif isinstance(order, Stop):
                    self._abandon_all(order.task)
                    again = True
                elif isinstance(order, SetTimer):
                    self._after(order, order.seconds, functools.partial(self._ring, order))
                elif isinstance(order, ClearTimer) and order.timer in self._timers:
                    self._timers.pop(order.timer).cancel()

    def _ring(self, timer: SetTimer) -> None:
        if timer.is_deadline:
            self._owner.serve_requests()
        timer.owner.fire(timer)

    def _launch_recorded(self) -> None:
        taken, visible = self._taken, self.recorder.finished if self.recorder else 0
        for _ in range(_BURST):
            if not taken or taken[0][0] > visible:
                return
            live = taken.popleft()[1]
            if live.over:
                self.execution.slots.vacate(live)
                self.poke()
            elif live.execution.deaths and self._is_held_back(live):
                self._unadmitted.add(live)
                self._suspects[live] = self.loop.spawn(
                    functools.partial(self._quarantine, live), self.context.copy()
                )
            else:
                attempt = LocalAttempt(self, live)
                self._attempts[live] = [attempt]
                self._launch(attempt)
        self.poke()

    def _launch(self, attempt: LocalAttempt) -> None:
        live = attempt.live
        spec, definition = live.spec, live.spec.definition
        assert definition is not None
        attempt.began = self.execution.clock()
        try:
            args, kwargs = live.execution.arguments(live)
            if spec.cache and self._found_in_cache(attempt, args, kwargs):
                return
        except (GraphError, JournalError) as error:
            return self._end_soon(attempt, None, error)
        attempt.call = (definition.fn, args, kwargs)
        context = self.context.copy()
        if live in self._suspects:
            context.run(quarantine.inside.set, True)
        if definition.is_async:
            attempt.handle = self.loop.spawn(attempt.run, context)
        else:
            attempt.in_thread = True
            if spec.undo is not None:
                attempt.undoable = live.node
                live.execution.abandoned.in_threads[live] += 1
            self._threads.submit(functools.partial(context.run, attempt.run_in_thread))
        if live.timeout is not None:
            attempt.start_timer(live.timeout)
        if spec.hedge and len(self._attempts[live]) == 1:
            self._hedging.watch(attempt, spec)

    def _end_soon(self, attempt: LocalAttempt, value: Any, error: BaseException | None) -> None:
        # Not at once, or a long chain of cached tasks would recurse.
        attempt.handle = self.loop.call_later(0, lambda: self.attempt_ended(attempt, value, error))

    @_guarded
    def attempt_ended(self, attempt: LocalAttempt, value: Any, error: BaseException | None) -> None:
        live, slots = attempt.live, self.execution.slots
        attempt.stop_timer()
        # Its context holds the attempt, and only the collector frees a cycle.
        attempt.handle = None
        slots.vacate_task_slot(live)
        if attempt.undoable is not None:
            abandoned = live.execution.abandoned
            live.execution.touch()
            abandoned.in_threads -= Counter([live])
            if attempt.cancelled and attempt.has_returned:
                abandoned.returned_late(live, attempt.undoable, value)
        if attempt.cancelled:
            if not attempt.in_thread:
                slots.vacate_run_slot(live)
                self._leaving.discard(attempt)
        else:
            slots.vacate_run_slot(live)
            self._attempts[live].remove(attempt)
            if isinstance(error, KeyboardInterrupt):
                self._interrupted_by = error
                return self.interrupt()
            if not live.over:
                self._settle(attempt, value, error)
        if len(self._attempts) < _CROWD:
            self._advance()
        else:
            self.poke()  # Others may end in this same turn of the loop.

    def _settle(self, attempt: LocalAttempt, value: Any, error: BaseException | None) -> None:
        execution, live = attempt.live.execution, attempt.live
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
                if attempt.cached and (key := attempt.cached.key_for(value, attempt.read_deps)):
                    self._cache(key, live, value, held)
                live.began = attempt.began
                execution.succeed(live, held)
                if live.spec.hedge and live.spec.definition is not None:
                    self._hedging.learn(live.spec.definition)
                return
        attempt.withdraw("its attempt failed")
        self._fail(live, error)

    def _fail(self, live: LiveNode, error: BaseException) -> None:
        if self._attempts[live]:  # Its hedge may yet succeed.
            return
        self._abandon_all(live)
        live.execution.attempt_failed(live, error)

    @_guarded
    def timed_out(self, attempt: LocalAttempt) -> None:
        live = attempt.live
        self._attempts[live].remove(attempt)
        self._abandon(attempt)
        if attempt.in_thread:
            live.execution.emit("lingering", live)
            logger.warning("%s", faults.lingering(live.id))
        if not live.over:
            assert live.timeout is not None
            self._fail(live, faults.task_timeout(live.id, live.timeout))
        self._advance()

    def _abandon(self, attempt: LocalAttempt) -> None:
        attempt.cancel()
        if attempt.in_thread:  # A thread cannot be stopped, so the task's own slot stays taken.
            self.execution.slots.vacate_run_slot(attempt.live)
        elif attempt.handle is not None:
            self._leaving.add(attempt)

    def _abandon_all(self, live: LiveNode) -> None:
        for attempt in self._attempts.pop(live, ()):
            self._abandon(attempt)
        if live in self._suspects:
            self._suspects.pop(live).cancel()
            if live in self._unadmitted:
                self._unadmitted.remove(live)
                self.execution.slots.vacate(live)

    def _stop_attempts(self) -> None:
        self._stopping = True
        for timer in self._timers.values():
            timer.cancel()
        for live in [*self._attempts, *self._suspects]:
            self._abandon_all(live)
        while self._taken:
            self.execution.slots.vacate(self._taken.pop()[1])

    def _after(self, key: object, seconds: float, action: Callable[[], None]) -> None:
        self._timers[key] = self.loop.call_later(seconds, lambda: self._fire(key, action))

    @_guarded
    def _fire(self, key: object, action: Callable[[], None]) -> None:
        self._timers.pop(key, None)
        action()
        self._advance()

    # Tasks that may have killed an earlier process

    def _is_held_back(self, live: LiveNode) -> bool:
        deaths = live.execution.deaths.get(live.id, 0)
        return quarantine.is_suspect(deaths) and live not in self._suspects

    async def _quarantine(self, live: LiveNode) -> None:
        async with quarantine.quarantine.admitted(live.execution.deaths[live.id]):
            self._admit(live)
            await anyio.sleep_forever()

    @_guarded
    def _admit(self, live: LiveNode) -> None:
        if live in self._unadmitted:
            self._unadmitted.remove(live)
            live.execution.emit("admitted", live)
            self._taken.append((self._next_commit, live))
            self._advance()

    # Hedges and the cache

    def _arm_hedge(self, attempt: LocalAttempt, age: float) -> None:
        if attempt in self._attempts.get(attempt.live, ()):
            wait = max(attempt.began + age - self.execution.clock(), 0)
            self._after(attempt, wait, lambda: self._hedge(attempt))

    def _hedge(self, slow: LocalAttempt) -> None:
        live, execution = slow.live, slow.live.execution
        if self._attempts.get(live) != [slow] or live.over or not self._hedging.allowed:
            return
        if execution.slots.occupy_again(live):
            self._hedging.spend()
            execution.emit("hedged", live)
            self._attempts[live].append(hedge := LocalAttempt(self, live))
            hedge.is_hedge = True
            self._launch(hedge)

    def _found_in_cache(
        self, attempt: LocalAttempt, args: list[Any], kwargs: dict[str, Any]
    ) -> bool:
        live, values, recorder = attempt.live, self.execution.values, self.recorder
        assert live.spec.definition is not None
        settings = self.execution.settings
        attempt.cached = cache.CachedCall(
            live.spec.definition, args, kwargs, self.context, lambda: settings.deps, settings.tags
        )
        if not live.execution.may_use_cache(live):
            return False
        if recorder is None:
            if (value := attempt.cached.find(cache.memory.get, ABSENT)) is ABSENT:
                return False
            held = values.exact(live, value)
        else:
            if (blob := attempt.cached.find(recorder.store.cached, None)) is None:
                return False
            held = values.restored(live, Stored(live.id, blob))
            try:
                held.get()
            except JournalError:  # Its type has changed since.
                return False
        if attempt.cached.needs_deps and live.execution.calls is not None:
            live.execution.calls.read_deps.add(live)
        self._end_soon(attempt, _Hit(held), None)
        return True

    def _cache(self, key: str, live: LiveNode, value: Any, held: Any) -> None:
        assert live.spec.definition is not None
        if self.recorder is None:
            cache.memory.put(key, live.spec.definition.key, value)
        else:
            self.recorder.next.cache.append((key, live.spec.definition.key, held.read()))


class _Hit:
    def __init__(self, held: Any) -> None:
        self.held = held
