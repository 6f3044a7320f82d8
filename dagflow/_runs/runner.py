"""Decides which event loop drives a session and when, and lets others wait for it."""

from __future__ import annotations

import contextvars
import enum
import functools
import math
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, suppress
from typing import TypeVar

import anyio
import anyio.to_thread

from dagflow._errors import DagflowError, GraphError
from dagflow._history.events import Entry
from dagflow._history.records import ENDED, Event
from dagflow._history.signal import threadsafe
from dagflow._journal.store import Owned
from dagflow._local.loops import background, open_loop
from dagflow._runs.session import Session
from dagflow._runs.signals import stopping_on_signals
from dagflow._runs.watchers import Watchers, in_callback

T = TypeVar("T")
_LOOK_SECONDS = 0.1  # Between looks at a run that another process may be changing.
_LONGEST_NAP = 60.0  # A computer that was suspended has not counted that time.


class _Phase(enum.Enum):
    IDLE = enum.auto()
    DRIVING = enum.auto()  # The session is open, and a loop is driving it or is about to.
    FINISHING = enum.auto()  # The session is closed, and only callbacks are left.


class Runner:
    def __init__(
        self,
        session: Session,
        on_event: Callable[[Event], object] | None,
        on_done: Callable[[], object] | None,
    ) -> None:
        self._session = session
        self._changed = session.log.changed
        self._on_event, self._on_done = on_event, on_done
        self._watchers: Watchers | None = None
        self._phase = _Phase.IDLE
        self._ended = False
        self._answered_late = False  # An answer came while only callbacks were left.
        self._paused_at: int | None = None  # The log's length, if the last drive ended in a pause.
        self._thread: int | None = None
        self._error: BaseException | None = None
        # Starts `_drive` on the loop that `start` or `enter` chose, now and after each answer.
        self._spawn: Callable[[], None] | None = None
        self._watch: object = None  # Tells the newest watch on a paused run from earlier ones.
        self._stack = AsyncExitStack()

    @property
    def has_driven(self) -> bool:
        return self._watchers is not None

    @property
    def _driving(self) -> bool:
        return self._phase is not _Phase.IDLE

    # Starting

    def _claim(self) -> bool:
        """True if the caller must now have `_drive` run."""
        session = self._session
        with session.lock:
            if self._driving or self._ended or not session.can_drive:
                return False
            self._error = None
            if not session.open():
                self._ended = True
                if self._spawn is not None:  # It was started here, and ended while it was paused.
                    self._tell_of_end()
                return False
            self._watchers = self._watchers or Watchers(session.id, session.log, self._on_event)
            self._phase = _Phase.DRIVING
            return True

    async def _off_loop(self, call: Callable[[], T]) -> T:
        if not self._session.blocks:
            return call()
        with anyio.CancelScope(shield=True):
            result = await anyio.to_thread.run_sync(call)
        return result

    def _in_background(self) -> Callable[[], None]:
        context = contextvars.copy_context()

        def spawn() -> None:
            self._thread = None  # Whichever thread drove it before may now wait for it.
            background.spawn(self._drive_quietly, context.copy())

        return spawn

    def start(self) -> None:
        self._spawn = self._spawn or self._in_background()
        if self._claim():
            self._spawn()

    async def enter(self) -> None:
        loop = await self._stack.enter_async_context(open_loop())
        context = contextvars.copy_context()
        tasks = []

        def spawn() -> None:
            tasks.append(loop.spawn(self._drive_quietly, context.copy()))

        self._spawn = lambda: loop.post(spawn)
        self._thread = loop.thread
        try:
            if await self._off_loop(self._claim):
                spawn()
        except BaseException:
            await self.leave(interrupt=True)
            raise

    async def leave(self, *, interrupt: bool) -> None:
        try:
            if not interrupt:
                await self._changed.await_(lambda: not self._driving)
        finally:
            self._spawn = None
            self.interrupt()
            with anyio.CancelScope(shield=True):
                await self._changed.await_(lambda: not self._driving)
            await self._stack.aclose()
        if not interrupt:
            self._raise_error()

    # Driving

    async def _drive_quietly(self) -> None:
        with suppress(Exception, KeyboardInterrupt):  # Kept for whoever waits.
            await self._drive()

    async def _drive(self) -> None:
        session, watchers = self._session, self._watchers
        assert watchers is not None
        self._thread = threading.get_ident()
        try:
            async with open_loop() as loop:
                watchers.loop = loop
                try:
                    await session.drive(loop, watchers)
                    while not await self._off_loop(self._close_unless_answered):
                        await session.drive(loop, watchers)
                finally:
                    if self._phase is _Phase.DRIVING:
                        await self._off_loop(self._close)
                    await self._finish_watching(watchers)
        except (Exception, KeyboardInterrupt) as error:
            self._error = error
            raise
        finally:
            self._stopped()

    async def _finish_watching(self, watchers: Watchers) -> None:
        context = contextvars.copy_context()
        watchers.catch_up(context)
        if self._ended and self._on_done is not None:
            watchers.call(context, self._on_done)
        await watchers.drain()

    def _close_unless_answered(self) -> bool:
        with self._session.lock:
            if self._session.can_go_on:
                return False
            self._close()
            return True

    def _close(self) -> None:
        log = self._session.log
        with self._session.lock:
            self._phase = _Phase.FINISHING
            try:
                self._session.close()
                self._ended = log.status() in ENDED
                self._paused_at = log.visible if log.status() == "paused" else None
            finally:
                self._changed.fire()  # A callback may be waiting for the result.

    def _stopped(self) -> None:
        with self._session.lock:
            self._phase = _Phase.IDLE
            answered, self._answered_late = self._answered_late, False
            if answered:
                with suppress(DagflowError):  # Another process has taken the run.
                    self._go_on()
            if self._spawn is not None and not self._ended and not self._driving:
                self._watch_while_paused()
        self._changed.fire()

    def _go_on(self) -> None:
        if self._spawn is not None and self._claim():
            self._spawn()

    def act(self, action: Callable[[], None]) -> None:
        """Answer, send or cancel. A run that was started goes on with it."""
        session = self._session
        with session.lock:
            self.refresh()
            idle = self._phase is not _Phase.DRIVING
            action()
            if not idle or not session.can_drive:
                return
            if self._driving:
                self._answered_late = True
            elif session.log.status() not in ENDED:
                with suppress(DagflowError):
                    self._go_on()
            elif not self._ended:
                self._tell_of_end()

    def finish_undoing(self) -> None:
        """A cancelled run that nothing drives must still run its undos."""
        session = self._session
        idle = self._spawn is None and not self._driving and session.status() not in ENDED
        if idle and session.can_drive and not session.goes_on_alone and not _is_in_async_code():
            with suppress(Owned):
                self._run_until_stopped()

    def _tell_of_end(self) -> None:
        """Tell the callbacks of a run that ended while this process was not driving it."""
        if self._watchers is not None:
            self._phase, self._ended = _Phase.FINISHING, True
            background.spawn(self._call_back, contextvars.copy_context())

    async def _call_back(self) -> None:
        assert self._watchers is not None
        try:
            async with open_loop() as self._watchers.loop:
                await self._finish_watching(self._watchers)
        finally:
            self._stopped()

    def interrupt(self) -> None:
        with self._session.lock:
            if self._driving:
                self._session.interrupt()

    # Waiting

    def refresh(self) -> None:
        if not self._driving:
            with self._session.lock:
                self._session.refresh()

    def _is_idle(self) -> bool:
        return not self._driving or (self._phase is _Phase.FINISHING and in_callback.get())

    def _raise_error(self) -> None:
        if self._error is not None:
            raise self._error

    def _check_may_block(self) -> None:
        here = threading.get_ident()
        if here == background.thread or (self._driving and here == self._thread):
            raise GraphError(
                "this call would block the event loop that must run the graph; "
                "in async code, use arun, aresult or aevents"
            )

    def _runs_elsewhere(self) -> bool:
        self.refresh()
        return not self._driving and self._session.status() == "running"

    def _has_stopped(self) -> bool:
        """False also if, since it paused here, another process has answered it or moved it on."""
        if self._paused_at is None or self._driving or self._ended:
            return self._is_idle()
        self.refresh()
        return self._session.log.visible == self._paused_at and not self._session.answered()

    def wait(self, conclude: Callable[[], T], *, through_delays: bool = True) -> T:
        """Wait until the run ends or pauses, then call `conclude` while nothing can wake it."""
        self._run_until_stopped()
        log, may_run_elsewhere = self._session.log, False
        while True:
            with self._session.lock:
                is_stopped = not may_run_elsewhere and self._has_stopped()
                if is_stopped and not (through_delays and self._is_asleep()):
                    return conclude()
            self._changed.wait(functools.partial(self._has_stirred, log.visible), self._nap())
            may_run_elsewhere = True  # Another process may be first to wake it.
            if not (through_delays and self._sleeps_on()):
                with suppress(Owned):
                    self._run_until_stopped()
                    may_run_elsewhere = False

    def _run_until_stopped(self) -> None:
        if self._ended and self._is_idle():
            return self._raise_error()
        self._check_may_block()
        with stopping_on_signals(self.stop):
            if self._claim():
                (self._spawn or self._in_background())()
            self._changed.wait(self._is_idle)
        while not self._session.can_drive and self._runs_elsewhere():
            time.sleep(_LOOK_SECONDS)
        self._raise_error()

    def stop(self) -> None:
        """Interrupt, and wait for the attempts to clean up."""
        self.interrupt()
        self._changed.wait(self._is_idle)

    async def await_(self, conclude: Callable[[], T]) -> T:
        await self._await_stop()
        log, may_run_elsewhere = self._session.log, False
        while True:
            with self._session.lock:
                if not may_run_elsewhere and self._has_stopped() and not self._is_asleep():
                    return conclude()
            with anyio.move_on_after(self._nap()):
                await self._changed.await_(functools.partial(self._has_stirred, log.visible))
            may_run_elsewhere = True
            if not await self._off_loop(self._sleeps_on):
                with suppress(Owned):
                    await self._await_stop()
                    may_run_elsewhere = False

    async def _await_stop(self) -> None:
        if await self._off_loop(self._claim):
            if self._spawn is None:
                return await self._drive()
            self._spawn()
        await self._changed.await_(self._is_idle)
        while not self._session.can_drive and await self._off_loop(self._runs_elsewhere):
            await anyio.sleep(_LOOK_SECONDS)
        self._raise_error()

    def _start_if_new(self) -> None:
        self.refresh()
        if not self._driving and not self._session.log.entries:
            self.start()

    def _has_news(self, seen: int) -> bool:
        return self._session.log.visible > seen or self._is_idle()

    def entries(self, after: int) -> Iterator[Entry]:
        log = self._session.log
        self._start_if_new()
        position = log.position_after(after)
        while True:
            elsewhere, idle = self._runs_elsewhere(), self._is_idle()
            fresh = log.entries[position : log.visible]
            position += len(fresh)
            yield from (entry for entry in fresh if entry.seq > after)
            if not idle:
                self._check_may_block()
                self._changed.wait(functools.partial(self._has_news, position))
            elif elsewhere:
                time.sleep(_LOOK_SECONDS)
            elif not fresh:
                return

    async def aentries(self, after: int) -> AsyncIterator[Entry]:
        log = self._session.log
        await self._off_loop(self._start_if_new)
        position = log.position_after(after)
        while True:
            elsewhere = not self._driving and await self._off_loop(self._runs_elsewhere)
            idle = self._is_idle()
            fresh = log.entries[position : log.visible]
            position += len(fresh)
            for entry in fresh:
                if entry.seq > after:
                    yield entry
            if not idle:
                await self._changed.await_(functools.partial(self._has_news, position))
            elif elsewhere:
                await anyio.sleep(_LOOK_SECONDS)
            elif not fresh:
                return

    # Sleeping

    def _nap(self) -> float:
        """Seconds until the next look at a paused run. Only a stored one can move unnoticed."""
        longest = 5 * _LOOK_SECONDS if self._session.blocks else _LONGEST_NAP
        return min(self._session.seconds_to_wake() or _LOOK_SECONDS, longest)

    def _is_asleep(self) -> bool:
        """Whether it is in a delay, which a caller that waits for its result sleeps through."""
        session = self._session
        return (
            (session.can_drive or session.goes_on_alone)
            and session.sleeps()
            and not in_callback.get()
        )

    def _has_stirred(self, seen: int) -> bool:
        session = self._session
        moves = not session.sleeps() and session.status() != "running"
        return self._driving or moves or session.log.visible > seen

    def _sleeps_on(self) -> bool:
        session = self._session
        if self._runs_elsewhere():
            return not session.goes_on_alone
        return not self._driving and session.sleeps() and session.seconds_to_wake() > 0

    def fast_forward(self, seconds: float) -> None:
        session = self._session
        self._run_until_stopped()
        while session.status() == "paused":
            jump = session.seconds_to_wake()
            if jump > seconds or jump == math.inf:
                break
            session.skipped += jump
            seconds -= jump
            self._run_until_stopped()
        if seconds < math.inf:
            session.skipped += seconds

    def wake_if_due(self, watch: object) -> float | None:
        """Go on if a deadline, an answer or a signal has come. Gives when to look again."""
        session = self._session
        with session.lock, suppress(DagflowError):
            if watch is not self._watch or self._driving or self._spawn is None:
                return None
            with suppress(Owned):  # Another process was first, and may leave it paused again.
                self.refresh()
                if session.status() == "paused" and session.seconds_to_wake():
                    return self._nap()
                if session.status() in ("paused", *ENDED) or session.goes_on_alone:
                    self._go_on()
            if session.status() != "pending" and not self._driving and not self._ended:
                return 5 * _LOOK_SECONDS
        return None

    def _watch_while_paused(self) -> None:
        session = self._session
        has_deadline = session.status() == "paused" and session.seconds_to_wake() < math.inf
        if has_deadline or session.blocks:
            # With no deadline, a run that nobody holds any more need not be watched.
            held = (lambda: self) if has_deadline else weakref.ref(self)
            self._watch = held
            nap = self._nap() if has_deadline else 5 * _LOOK_SECONDS
            background.spawn(lambda: _wake_when_due(held, nap), contextvars.Context())


async def _wake_when_due(watch: Callable[[], Runner | None], nap: float | None) -> None:
    """A paused run gives up its lock and its timers, so only this look takes it up again."""
    while nap is not None:
        await anyio.sleep(nap)
        if (runner := watch()) is None:
            return
        nap = await anyio.to_thread.run_sync(runner.wake_if_due, watch)
        del runner


def _is_in_async_code() -> bool:
    try:
        threadsafe()
    except RuntimeError:
        return False
    return True
