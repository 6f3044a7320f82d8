"""Joins the calls of a task with `batch=` into calls on lists.

Each call is an ordinary attempt that holds no slot. A list takes one slot, and goes when it is full
or when nothing more can join it soon. One that fails is halved until the bad items are alone.
"""

from __future__ import annotations

import functools
import hashlib
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import anyio

from dagflow._concurrency.loops import Handle
from dagflow._context import running
from dagflow._engine import faults
from dagflow._errors import Severity, severity_of
from dagflow._graph.calling import Member
from dagflow._runs.attempt import LocalAttempt
from dagflow._scheduler import Vertex
from dagflow._values.plain import is_plain

if TYPE_CHECKING:
    from dagflow._runs.driver import Driver

_QUIET, _LONGEST = 0.1, 1.0  # Seconds since the last call joined, and since the first did.


@dataclass(eq=False)
class _Call:
    attempt: LocalAttempt
    member: Member
    joined: float
    ended: anyio.Event = field(default_factory=anyio.Event)
    value: Any = None
    error: BaseException | None = None
    sent: _Sent | None = None


@dataclass(eq=False)
class _Sent:
    wanted: int
    handle: Handle | None = None


class _ListAttempt(LocalAttempt):
    """What `current()` gives in a call on a list. Its usage counts for the first item."""

    def __init__(self, driver: Driver, calls: list[_Call]) -> None:
        super().__init__(driver, calls[0].attempt.live)
        self._members = [call.attempt for call in calls]
        self.limit = anyio.CancelScope(
            deadline=anyio.current_time() + (self.live.timeout or math.inf)
        )

    @contextmanager
    def queueing(self) -> Iterator[None]:
        if threading.get_ident() != self._driver.loop.thread:
            yield
            return
        left, self.limit.deadline = self.limit.deadline - anyio.current_time(), math.inf
        try:
            yield
        finally:
            self.limit.deadline = anyio.current_time() + left

    @property
    def key(self) -> str:
        keys = "".join(sorted(member.key for member in self._members))
        return hashlib.blake2b(keys.encode(), digest_size=16).hexdigest()

    @property
    def deps(self) -> Any:
        return [member.deps for member in self._members][0]  # noqa: RUF015 - each has read them


class Groups:
    def __init__(self, driver: Driver) -> None:
        self.waiting = 0
        self._driver = driver
        self._queues: dict[Any, dict[_Call, None]] = {}
        self._timer: Handle | None = None

    async def join(self, attempt: LocalAttempt, member: Member) -> Any:
        call = _Call(attempt, member, self._driver.loop.clock())
        others = [*member.args[: member.place], *member.args[member.place + 1 :]]
        same = [*map(_sameness, others), *((k, _sameness(v)) for k, v in member.kwargs.items())]
        queue = self._queues.setdefault((member.fn, attempt.live.timeout, *same), {})
        queue[call] = None
        self.waiting += 1
        self._driver.poke()
        try:
            with attempt.queueing():
                await call.ended.wait()
        finally:
            if (sent := call.sent) is None:
                del queue[call]
                self.waiting -= 1
            elif not call.ended.is_set():
                sent.wanted -= 1
                if not sent.wanted and sent.handle is not None:
                    sent.handle.cancel()
        if call.error is not None:
            raise call.error
        return call.value

    def send(self, *, may_grow: bool) -> None:
        """Start the lists that are due, and have a slot."""
        driver, next_due = self._driver, math.inf
        now, slots = driver.loop.clock(), driver.execution.slots
        for same, queue in [*self._queues.items()]:
            while queue:
                first, last = next(iter(queue)), next(reversed(queue))
                due = min(last.joined + _QUIET, first.joined + _LONGEST)
                if may_grow and len(queue) < first.member.size and now < due:
                    next_due = min(next_due, due)
                    break
                holder = Vertex("", "task", ())
                holder.pool = first.attempt.live.pool
                if not slots.occupy_again(holder):  # type: ignore[arg-type]
                    break
                calls = [call for call, _ in zip(queue, range(first.member.size), strict=False)]
                sent = _Sent(len(calls))
                for call in calls:
                    del queue[call]
                    call.sent = sent
                self.waiting -= len(calls)
                work = functools.partial(self._work, calls, sent, holder)
                driver.loop.spawn(work, driver.context.copy())
            if not queue:
                del self._queues[same]
        if self._timer is None and next_due < math.inf:
            self._timer = driver.loop.call_later(next_due - now, self._ring)

    def _ring(self) -> None:
        self._timer = None
        self._driver.advance()

    async def _work(self, calls: list[_Call], sent: _Sent, holder: Any) -> None:
        try:
            with anyio.CancelScope() as sent.handle:
                await self._call(calls)
        finally:
            self._driver.vacate(holder)

    async def _call(self, calls: list[_Call]) -> None:
        if not (calls := [call for call in calls if not call.attempt.cancelled]):
            return
        member, live = calls[0].member, calls[0].attempt.live
        running.set(attempt := _ListAttempt(self._driver, calls))
        try:
            with attempt.limit as limit:
                values = await member.call_with([c.member.args[member.place] for c in calls])
            if limit.cancelled_caught:
                raise faults.task_timeout(live.id, live.timeout or 0)
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:
            # A limit or a spent budget says nothing about any item.
            is_general = severity_of(error) >= Severity.HALT or getattr(error, "retry_after", None)
            if len(calls) > 1 and isinstance(error, Exception) and not is_general:
                await self._call(calls[: len(calls) // 2])
                return await self._call(calls[len(calls) // 2 :])
            values = [None] * len(calls)
            for call in calls:
                call.error = error
        finally:
            attempt.cancelled = True
        for call, value in zip(calls, values, strict=True):
            call.value = value
            call.ended.set()


def _sameness(argument: Any) -> Any:
    """Calls share a list only if their other arguments are the same."""
    is_small = not isinstance(argument, list | dict) or len(argument) < 100
    return repr(argument) if is_small and is_plain(argument) else id(argument)
