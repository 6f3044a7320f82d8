"""One attempt at a task in this process: what `current()` gives, and the call itself."""

from __future__ import annotations

import functools
import inspect
import math
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

from dagflow._concurrency.loops import Handle, leave_backend
from dagflow._context import Attempt, JournalPlace, running
from dagflow._engine.live_node import LiveNode
from dagflow._history.fold import usage_of
from dagflow._history.records import NO_USAGE
from dagflow._journal.store import Stored
from dagflow._values.codec import dumps, showable

if TYPE_CHECKING:
    from dagflow._graph.calling import Member
    from dagflow._graph.node import Node
    from dagflow._history.events import Asked
    from dagflow._history.requests import Exchange
    from dagflow._journal.cache import CachedCall
    from dagflow._runs.driver import Driver


class LocalAttempt(Attempt):
    __slots__ = (
        "_deadline",
        "_driver",
        "_entered",
        "_timer",
        "attempt",
        "began",
        "cached",
        "call",
        "cancelled",
        "handle",
        "has_returned",
        "has_streamed",
        "in_thread",
        "is_hedge",
        "live",
        "read_deps",
        "undoable",
    )

    def __init__(self, driver: Driver, live: LiveNode) -> None:
        self._driver = driver
        self._entered = False
        self._timer: Handle | None = None
        self.live = live
        self.attempt = live.attempt
        self.cancelled = self.read_deps = False
        self.in_thread = self.has_returned = self.has_streamed = self.is_hedge = False
        self.undoable: Node[Any] | None = None  # Its call, if it is in a thread and has an undo.
        self.handle: Handle | None = None
        self.cached: CachedCall | None = None
        self.began = 0.0
        self.call: tuple[Callable[..., Any], list[Any], dict[str, Any]]

    # The driver's side

    async def run(self) -> None:
        self._entered = True
        value = error = None
        if not self.cancelled:
            fn, args, kwargs = self._enter()
            try:
                value = await fn(*args, **kwargs)
            except BaseException as caught:
                error = caught
                if not self.cancelled and self._driver.loop.is_shutting_down():
                    self._driver.interrupt()
        self._driver.attempt_ended(self, value, error)

    def run_in_thread(self) -> Callable[[], None]:
        leave_backend()
        fn, args, kwargs = self._enter()
        try:
            value = fn(*args, **kwargs)
        except BaseException as error:
            report = functools.partial(self._driver.attempt_ended, self, None, error)
        else:
            report = functools.partial(self._driver.attempt_ended, self, value, None)
            self.has_returned = not inspect.iscoroutine(value)
            if not self.has_returned:  # A lambda or a decorator around an async function.
                report = functools.partial(self._await_on_loop, value)
        return functools.partial(self._driver.loop.post, report)

    def _await_on_loop(self, awaitable: Awaitable[Any]) -> None:
        if self.cancelled:
            awaitable.close()  # type: ignore[attr-defined]
            return self._driver.attempt_ended(self, None, None)
        self.in_thread = False
        self.call = (lambda: awaitable, [], {})
        self.handle = self._driver.loop.spawn(self.run, self._driver.context.copy())

    def _enter(self) -> tuple[Callable[..., Any], list[Any], dict[str, Any]]:
        running.set(self)
        if self._driver.audience.active:
            self._driver.audience.enter(self.live.id)
        call = self.call
        del self.call
        return call

    def cancel(self) -> None:
        self.withdraw("its attempt was stopped")
        self.cancelled = True
        self.stop_timer()
        # A task cancelled before its first step would never report back.
        if self.handle is not None and self._entered:
            self.handle.cancel()

    def start_timer(self, seconds: float) -> None:
        if seconds < math.inf and not self.cancelled:
            loop = self._driver.loop
            self._deadline = loop.clock() + seconds
            self._timer = loop.call_later(seconds, functools.partial(self._driver.timed_out, self))

    def stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    # The task's side

    @property
    def node(self) -> str:
        return self.live.id

    @property
    def key(self) -> str:
        return self.live.execution.key_of(self.live)

    @property
    def deps(self) -> Any:
        self.read_deps = True
        if (calls := self.live.execution.calls) is not None:
            calls.read_deps.add(self.live)
        return self._driver.execution.settings.deps

    def journal(self, purpose: str) -> JournalPlace:
        if (recorder := self._driver.recorder) is None:
            return super().journal(purpose)
        builder = self.live.builder
        user, fork_of = self._driver.execution.settings.user, self._driver.fork_of
        flow = builder.id if builder else ""
        return JournalPlace(recorder.store, recorder.claim, recorder.run, flow, user, fork_of)

    @property
    def source(self) -> str | None:
        builder = self.live.builder
        source = builder.needs[0] if builder and builder.needs else None
        while source is not None and source.result is not None:
            source = source.result
        return source.id if source else None

    def emit(self, data: Any) -> None:
        self.report("emitted", {"data": showable(data) if self._driver.recorder else data})

    def report(self, kind: str, data: dict[str, Any]) -> None:
        if kind == "token":
            if self.is_hedge:  # They would be mixed with those of the attempt beside it.
                return
            self.has_streamed = True
        if not self.cancelled or kind == "usage":
            self._driver.tell(lambda: self.live.execution.emit(kind, self.live, cast(Any, data)))

    def withdraw(self, problem: str) -> None:
        if self.has_streamed and self._driver.execution.status == "running":
            self.has_streamed = False
            self.report("withdrawn", {"tokens_of": self.live.id, "problem": problem})

    def asked(self, data: Asked, exchange: Exchange) -> None:
        driver, live = self._driver, self.live

        def record() -> None:
            value: Any = exchange
            execution = live.execution
            if driver.recorder is not None:
                written = execution.requests.written(live.id, execution.log.seq + 1, exchange)
                value = Stored(live.id, b"j" + dumps(written))
            execution.emit("asked", live, cast(Any, data), value)

        settings = driver.execution.settings
        if settings.record_requests and (driver.recorder or settings.keep_values):
            driver.tell(record)

    @property
    def budgeted(self) -> bool:
        return self._driver.ledger.caps_output

    async def reserve(self, tokens: int, cost: float | None) -> object:
        if (ticket := self._driver.ledger.try_reserve(tokens, cost)) is not None:
            return ticket
        with self.queueing():
            return await self._driver.ledger.reserve(tokens, cost)

    def spend(self, ticket: object, usage: dict[str, Any] | None) -> None:
        if usage:
            self.report("usage", usage)
        self._driver.ledger.settle(ticket, usage_of(usage) if usage else NO_USAGE)

    @property
    def shared(self) -> dict[Any, Any]:
        return self._driver.shared

    async def in_batch(self, member: Member) -> Any:
        return await self._driver.groups.join(self, member)

    @contextmanager
    def queueing(self) -> Iterator[None]:
        loop = self._driver.loop
        if self._timer is None or threading.get_ident() != loop.thread:
            yield
            return
        left = self._deadline - loop.clock()
        self.stop_timer()
        try:
            yield
        finally:
            self.start_timer(left)

    def publish(self, item: Any) -> None:
        if not self.cancelled:
            self._driver.tell(lambda: self.live.execution.publish(self.live, item))

    @property
    def published(self) -> list[Any]:
        return self.live.items if self.live.published else []
