"""Moves a run through its stages, and lets callers wait for one.

Every change goes through `Runner.look`, under the session's lock. That opens a run only while it
has a keeper: the one task, on some event loop, that drives whatever is opened and closes it before
it leaves. A caller that waits for a run with no keeper supplies one. So a run is never open with
nobody to drive it, however callers, answers and deadlines interleave.
"""

from __future__ import annotations

import contextvars
import enum
import functools
import logging
import math
import signal
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any, NamedTuple, NoReturn, TypeVar

import anyio
import anyio.to_thread

from dagflow._concurrency.loops import background, open_loop
from dagflow._concurrency.waiting import Notifier, threadsafe
from dagflow._errors import DagflowError, GraphError
from dagflow._history.events import Entry
from dagflow._history.lifecycle import AT_REST, Stage
from dagflow._history.records import ENDED, Event
from dagflow._journal.database import Owned, Unreachable
from dagflow._runs.session import Session
from dagflow._runs.watchers import Watchers, in_callback

T = TypeVar("T")
logger = logging.getLogger("dagflow")
_FOR_A_RESULT = frozenset({Stage.ASKING, Stage.ENDED})  # A caller sleeps through a delay.
_LOOK_SECONDS = 0.1  # Between looks at a run that another process is running.
_LONGEST_NAP = 60.0  # A computer that was suspended has not counted that time.


class _Phase(enum.Enum):
    CLOSED = enum.auto()
    OPEN = enum.auto()  # This process owns the run, and its keeper drives it or is about to.
    CALLING_BACK = enum.auto()  # The run is closed again, and its callbacks have yet to finish.


class _Keeper:
    """Keeps a run moving until it reaches one of the stages in `until`."""

    def __init__(self, runner: Runner, until: Collection[Stage]) -> None:
        session = runner.session
        moves = session.can_drive or session.goes_on_alone
        self.until = until if moves else {*until, Stage.DUE, Stage.ASLEEP}
        self.held: Runner | None = runner  # None while a run that nobody holds may be forgotten.
        self.thread: int | None = None
        self.must_leave = False
        self.error: BaseException | None = None
        self._find, self._moved = weakref.ref(runner), runner.moved

    @property
    def stays(self) -> bool:
        return Stage.ASKING not in self.until

    async def keep(self, first: Callable[[], Awaitable[None]] | None = None) -> None:
        self.thread = threading.get_ident()
        try:
            if first is not None:
                await first()
            while (runner := self._find()) and (nap := await runner._work(self)):
                del runner
                await self._moved.apast(*nap)
        except BaseException as error:
            self.error = error if isinstance(error, Exception | KeyboardInterrupt) else None
            if runner := self._find():
                runner.error = self.error
                try:
                    await runner._off_loop(runner._dismiss, self)
                finally:  # A second cancellation does not wait for that thread.
                    runner._dismiss(self)
            raise

    async def keep_quietly(self) -> None:
        with suppress(Exception, KeyboardInterrupt):  # Kept for whoever waits.
            await self.keep()


class _Try(NamedTuple):
    """A try at concluding gives a `value`, or else the `keeper` to wait for."""

    keeper: _Keeper | None
    value: Any = None
    seen: int = 0


class Runner:
    def __init__(
        self,
        session: Session,
        on_event: Callable[[Event], object] | None = None,
        on_done: Callable[[], object] | None = None,
    ) -> None:
        self.session = session
        self.moved = Notifier()  # Told of each change of phase, stage or keeper.
        self.has_opened = False
        self._on_event, self._on_done = on_event, on_done
        self._watchers: Watchers | None = None
        self._phase, self._stage = _Phase.CLOSED, Stage.DUE
        self._keeper: _Keeper | None = None
        self.error: BaseException | None = None  # What made its last keeper leave.
        self._has_ended = self._is_winding_down = False
        self._then_start: contextvars.Context | None = None  # For a `start` during a wait.
        self._entered: _Keeper | None = None
        self._stack = AsyncExitStack()

    # The state machine

    def look(self) -> Stage:
        """The run's stage now. A run that has a keeper and can go on is opened, and so runs."""
        session = self.session
        if self._phase is not _Phase.CLOSED:
            return Stage.RUNNING
        with session.lock:
            if self._phase is not _Phase.CLOSED:
                return Stage.RUNNING
            if self._has_ended:
                return Stage.ENDED
            keeper = self._keeper
            may_open = session.can_drive and keeper is not None and not keeper.must_leave
            if self.has_opened or not may_open:
                session.refresh()
                may_open = may_open and session.needs_opening()
            stage = self._open() if may_open else session.stage()
            if keeper is not None:
                is_idle = stage is Stage.ASKING and session.seconds_to_wake() == math.inf
                keeper.held = None if is_idle and keeper.stays else self
            if stage is not self._stage:
                self._stage = stage
                self.moved.fire()
            return stage

    def _open(self) -> Stage:
        try:
            has_work = self.session.open()
        except Owned:
            if not self.has_opened:
                raise
            return Stage.RUNNING  # Another process was first to take it up.
        self.has_opened, self._has_ended = True, not has_work
        if has_work and self._watchers is None:
            self._watchers = Watchers(self.session.id, self.session.log, self._on_event)
        if self._watchers is None:  # It had ended before, which is no news to the callbacks.
            return Stage.ENDED
        self._move_to(_Phase.OPEN if has_work else _Phase.CALLING_BACK)
        return Stage.RUNNING

    def _close(self, then: _Phase) -> None:
        with self.session.lock:
            try:
                if self._phase is _Phase.OPEN:
                    self.session.close()
                    self._has_ended = self.session.status() in ENDED
            finally:
                self._move_to(then)

    def _move_to(self, phase: _Phase) -> None:
        self._phase = phase
        self.moved.fire()
        self.session.log.changed.fire()

    # The keeper

    async def _work(self, keeper: _Keeper) -> tuple[int, float] | None:
        """Drive and call back while there is work. Gives a nap, or None once it has left."""
        while True:
            if self._phase is not _Phase.CLOSED and self._keeper is keeper:
                await self._drive(keeper)
            seen = self.moved.count
            try:
                stage = await self._off_loop(self._look_or_leave, keeper)
            except Unreachable as error:
                if not keeper.stays:
                    raise
                logger.warning("run %s is still waiting: %s", self.session.id, error)
                return seen, 5 * _LOOK_SECONDS
            if stage is None:
                return None
            if self._phase is _Phase.CLOSED:
                return seen, self._nap(stage)

    async def _drive(self, keeper: _Keeper) -> None:
        watchers = self._watchers
        assert watchers is not None
        async with open_loop() as watchers.loop:
            try:
                if self._phase is _Phase.OPEN and not keeper.must_leave:
                    await self.session.drive(watchers.loop, watchers)
            finally:
                await self._off_loop(self._close, _Phase.CALLING_BACK)
                watchers.catch_up(context := contextvars.copy_context())
                if self._has_ended and self._on_done is not None:
                    watchers.call(context, self._on_done)
                await watchers.drain()
        self._move_to(_Phase.CLOSED)

    def _look_or_leave(self, keeper: _Keeper) -> Stage | None:
        """In one step, or an answer that came in between would be left to nobody."""
        with self.session.lock:
            is_keeping = self._keeper is keeper and not keeper.must_leave
            if is_keeping and (stage := self.look()) not in keeper.until:
                return stage
            self._dismiss(keeper, is_done=not keeper.must_leave)
            return None

    def _dismiss(self, keeper: _Keeper, *, is_done: bool = False) -> None:
        keeper.must_leave |= not is_done
        with self.session.lock:
            if self._keeper is keeper:
                try:
                    self._close(_Phase.CLOSED)
                finally:
                    start, self._keeper, self._then_start = self._then_start, None, None
                    self.moved.fire()
                if start is not None and is_done:
                    start.run(self.start)

    def _nap(self, stage: Stage) -> float:
        """Only a run that is stored somewhere can move unnoticed."""
        if stage in (Stage.RUNNING, Stage.DUE):
            return _LOOK_SECONDS
        longest = 5 * _LOOK_SECONDS if self.session.blocks else _LONGEST_NAP
        return min(self.session.seconds_to_wake(), longest)

    async def _off_loop(self, call: Callable[..., T], *args: Any) -> T:
        if self._has_ended or not self.session.blocks:
            return call(*args)
        with anyio.CancelScope(shield=True):
            result = await anyio.to_thread.run_sync(call, *args)
        return result

    # Waiting for a stage

    def _try(self, offered: _Keeper, conclude: Callable[[], Any]) -> _Try:
        """If this gives the `offered` keeper back, the caller must have it `keep` the run."""
        with self.session.lock:
            if self._is_own_callback():
                return _Try(None, conclude())
            if self._keeper is None and not (offered.must_leave or self._is_winding_down):
                self._keeper, self.error = offered, None
            try:
                if (stage := self.look()) not in offered.until and self._keeper is not None:
                    return _Try(self._keeper, seen=self.moved.count)
            except BaseException:
                self._dismiss(offered)
                raise
            if (keeper := self._keeper) and (keeper is offered or stage in keeper.until):
                self._dismiss(keeper, is_done=True)  # Now, or it could go on behind its caller.
            return _Try(None, conclude())

    async def _atry(self, offered: _Keeper, conclude: Callable[[], Any]) -> _Try:
        try:
            return await self._off_loop(self._try, offered, conclude)
        except anyio.get_cancelled_exc_class():  # Its thread goes on, and must not open the run.
            self._dismiss(offered)
            raise

    def _is_own_callback(self) -> bool:
        """The keeper waits for those, so they cannot wait for it."""
        return self._phase is _Phase.CALLING_BACK and in_callback.get()

    def _has_given_up(self, keeper: _Keeper) -> bool:
        """Whether it has left through an interruption. Raises the error that made it leave."""
        has_left = self._keeper is not keeper
        if has_left and keeper.error is not None:
            raise keeper.error
        return has_left and keeper.must_leave

    def _check_may_block(self, thread: int | None) -> None:
        if threading.get_ident() == thread:
            raise GraphError(
                "this call would block the event loop that must run the graph; "
                "in async code, use arun, aresult or aevents"
            )

    def wait(self, conclude: Callable[[], T], until: Collection[Stage] = _FOR_A_RESULT) -> T:
        """Keep the run moving `until` a stage, and call `conclude` while nothing can move it."""
        if not self._has_ended:
            self._check_may_block(background.thread)
        with _stopping_on_signals(self.stop):
            while True:
                keeper, value, seen = self._try(mine := _Keeper(self, until), conclude)
                if keeper is None:
                    return value  # type: ignore[no-any-return]
                if keeper is mine:
                    background.spawn(mine.keep_quietly, contextvars.copy_context())
                self._check_may_block(keeper.thread)
                self.moved.past(seen)
                if self._has_given_up(keeper):
                    return conclude()

    async def follow(
        self, conclude: Callable[[], T], until: Collection[Stage] = _FOR_A_RESULT
    ) -> T:
        """`wait`, on the caller's loop. Cancelling this interrupts a run that it is keeping."""
        while True:
            keeper, value, seen = await self._atry(mine := _Keeper(self, until), conclude)
            if keeper is None:
                return value  # type: ignore[no-any-return]
            await (mine.keep() if keeper is mine else self.moved.apast(seen))
            if self._has_given_up(keeper):
                return conclude()

    async def take_turn(self, opened: Callable[[], Awaitable[None]]) -> None:
        """For a caller that has claimed the run: open it, and drive it until it rests."""
        self.has_opened = False
        if (await self._atry(mine := _Keeper(self, AT_REST), _nothing)).keeper is mine:
            await mine.keep(opened)

    def start(self) -> None:
        mine, context = _Keeper(self, {Stage.ENDED}), contextvars.copy_context()
        with self.session.lock:
            keeper = self._try(mine, _nothing).keeper if self.session.can_drive else None
            if keeper is mine:
                background.spawn(mine.keep_quietly, context)
            elif keeper is not None and not keeper.stays:
                self._then_start = context

    async def enter(self) -> None:
        if not self.session.can_drive:
            return
        loop = await self._stack.enter_async_context(open_loop())
        mine = _Keeper(self, {Stage.ENDED})
        mine.thread = loop.thread
        try:
            self._entered = (await self._atry(mine, _nothing)).keeper
        except BaseException:
            await self._stack.aclose()
            raise
        if self._entered is mine:
            loop.spawn(mine.keep_quietly, contextvars.copy_context())

    async def leave(self, *, interrupt: bool) -> None:
        keeper, self._entered = self._entered, None
        try:
            if keeper is not None and not interrupt and not self._has_given_up(keeper):
                await self.follow(_nothing, AT_REST)
        finally:
            with anyio.CancelScope(shield=True):
                if keeper is not None and self._keeper is keeper:
                    await self._off_loop(self.interrupt)
                await self.moved.await_(lambda: keeper is None or self._keeper is not keeper)
            await self._stack.aclose()

    # Acting

    def act(self, action: Callable[[], None]) -> None:
        """Answer, send or cancel. A run that has a keeper goes on with it."""
        self.refresh()
        action()
        with self.session.lock, suppress(DagflowError):  # The keeper will meet that error too.
            self.look()
            is_news = self._keeper is None and self._watchers and not self._has_ended
            if is_news and self.session.status() == "cancelled":
                self._keeper = keeper = _Keeper(self, AT_REST)
                self._has_ended, self._phase = True, _Phase.CALLING_BACK
                background.spawn(keeper.keep_quietly, contextvars.copy_context())
        self.moved.fire()

    def finish_undoing(self) -> None:
        """A cancelled run that has no keeper must still run its undos."""
        if self.is_left_alone and not _is_in_async_code() and self.look() is Stage.DUE:
            with suppress(Owned):
                self.wait(_nothing, AT_REST)

    def interrupt(self) -> None:
        """Have the keeper leave. The run stays resumable."""
        with self.session.lock:
            if self._keeper is not None:
                self._keeper.must_leave = True
                self.session.interrupt()
        self.moved.fire()

    def stop(self) -> None:
        """Interrupt, and wait for the attempts to clean up."""
        keeper = self._keeper
        self.interrupt()
        if keeper is not None and not self._is_own_callback():
            self.moved.wait(lambda: self._keeper is not keeper)

    def wind_down(self) -> None:
        """Let the running attempts finish, and then leave the run for good. This never blocks."""
        self._is_winding_down = True
        if (keeper := self._keeper) is not None:
            keeper.must_leave = True
        self.session.wind_down()
        self.moved.fire()

    def fast_forward(self, seconds: float) -> None:
        session = self.session
        while self.wait(session.stage, AT_REST) in (Stage.ASLEEP, Stage.ASKING):
            if (jump := session.seconds_to_wake()) > seconds or jump == math.inf:
                break
            session.skipped += jump
            seconds -= jump
        if seconds < math.inf:
            session.skipped += seconds

    # Reading

    @property
    def is_left_alone(self) -> bool:
        """Whether it was this process's to run, and has been given up."""
        session = self.session
        return self._keeper is None and session.can_drive and not session.goes_on_alone

    def refresh(self) -> None:
        if self._phase is _Phase.CLOSED:
            with self.session.lock:
                self.session.refresh()

    def _start_if_new(self) -> None:
        self.refresh()
        if self._keeper is None and not self.session.log.entries:
            self.start()

    def _page(self, after: int) -> tuple[list[Entry], int, float | None]:
        """The entries past that seq and, while more may come, how long to wait for them."""
        log = self.session.log
        seen = log.changed.count
        is_running = self.look() is Stage.RUNNING and not self._is_own_callback()
        patience = _LOOK_SECONDS if self._phase is _Phase.CLOSED else math.inf
        return log.page(after), seen, patience if is_running else None

    def entries(self, after: int) -> Iterator[Entry]:
        self._start_if_new()
        while True:
            entries, seen, patience = self._page(after)
            yield from entries
            if entries:
                after = entries[-1].seq
            elif patience is None:
                return
            else:
                self._check_may_block(keeper.thread if (keeper := self._keeper) else None)
                self.session.log.changed.past(seen, patience)

    async def aentries(self, after: int) -> AsyncIterator[Entry]:
        await self._off_loop(self._start_if_new)
        while True:
            page = functools.partial(self._page, after)
            is_here = self._phase is _Phase.OPEN
            entries, seen, patience = page() if is_here else await self._off_loop(page)
            for entry in entries:
                yield entry
            if entries:
                after = entries[-1].seq
            elif patience is None:
                return
            else:
                await self.session.log.changed.apast(seen, patience)


def _nothing() -> None: ...


def _is_in_async_code() -> bool:
    try:
        threadsafe()
    except RuntimeError:
        return False
    return True


class _Terminated(BaseException):
    pass


def _terminate(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A second one does not wait.
    raise _Terminated


@contextmanager
def _stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on Ctrl-C or SIGTERM, and then let the signal do what it would have done.

    A program that handles SIGTERM itself keeps its handler.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if ours := is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        stop()
        raise
    except _Terminated:
        stop()
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM) from None  # A container's first process ignores it.
    finally:
        if ours and signal.getsignal(signal.SIGTERM) is _terminate:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
