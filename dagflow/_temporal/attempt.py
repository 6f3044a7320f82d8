"""One attempt at a task, as an activity in a worker process."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
import logging
import random
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import WorkflowHandle, WorkflowUpdateFailedError
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from dagflow._concurrency.loops import Threads, leave_backend
from dagflow._concurrency.waiting import threadsafe
from dagflow._context import Attempt, JournalPlace, running
from dagflow._engine import faults, quarantine
from dagflow._errors import GraphError, NeedsJournal, OverBudget
from dagflow._graph.spec import Definition
from dagflow._history.events import ABSENT
from dagflow._journal import cache
from dagflow._temporal import protocol, wire
from dagflow._temporal.names import Catalog
from dagflow._values import codec

T = TypeVar("T")
logger = logging.getLogger("dagflow")
_NOTE_DELAY = 0.1  # Notes made this close to the end go with the result, and cost no signal.


class ClusterAttempt(Attempt):
    """What it tells the run is a note: an event's kind, its data and a budget ticket."""

    def __init__(self, catalog: Catalog, threads: Threads) -> None:
        info = activity.info()
        self.cancelled = False
        self._catalog, self._threads = catalog, threads
        self._id = info.activity_id
        self._run: WorkflowHandle[Any, Any] = activity.client().get_workflow_handle(
            info.workflow_id or "", run_id=info.workflow_run_id
        )
        self._notes: list[Any] = []
        self._noted = asyncio.Event()
        self._sending = asyncio.Lock()
        self._post = threadsafe()
        self._reservations = 0
        self._thread_is_running = self._read_deps = False
        self._timer: asyncio.Timeout | None = None

    async def perform(self, order: bytes) -> bytes:
        """An empty `order` was too large to send, so it is fetched."""
        self._order = protocol.unpack(
            order or await _persist(lambda: protocol.fetch(self._run, self._id))
        )
        self.node: str = self._order["node"]
        self.attempt: int = self._order["attempt"]
        self.key: str = self._order["key"]
        sender = asyncio.create_task(self._keep_sending())
        try:
            outcome = await self._outcome()
            async with self._sending:
                sender.cancel()
        except asyncio.CancelledError:
            self.cancelled = True
            async with self._sending:
                sender.cancel()
            with suppress(RPCError):  # What it spent still counts, if the run is there to hear.
                await self._send_notes()
            raise
        outcome["notes"] = self._notes
        return await _persist(lambda: protocol.send(self._run, self._id, outcome))

    async def _outcome(self) -> dict[str, Any]:
        try:
            # In a task of its own, so that nothing it does can look like this one's cancellation.
            value, cached = await asyncio.create_task(self._admitted_value())
            faults.check_result(self.node, value)
            data = wire.encode(value)
            if (size := len(codec.dumps(data))) > protocol.LARGEST_VALUE:
                raise GraphError(
                    f"the result of {self.node!r} is {protocol.megabytes(size)}, and a cluster "
                    f"takes {protocol.megabytes(protocol.LARGEST_VALUE)}; return a path or URL"
                )
        except BaseException as error:
            task = asyncio.current_task()
            if task is not None and task.cancelling():
                raise asyncio.CancelledError from None
            return {"failure": wire.encode_error(error, self.node)}
        return {"value": data, "cached": cached}

    async def _admitted_value(self) -> tuple[Any, bool]:
        try:
            if not quarantine.is_suspect(deaths := self._order["deaths"]):
                return await self._value()
            async with quarantine.quarantine.admitted(deaths):
                quarantine.inside.set(True)
                self._note("admitted", {})
                async with self._sending:
                    await _persist(self._send_notes)
                return await self._value()
        except (SystemExit, KeyboardInterrupt) as error:  # As they are, these would end the loop.
            raise BaseExceptionGroup("", [error]) from None

    async def _value(self) -> tuple[Any, bool]:
        definition = self._catalog.find(self._order["task"])
        args, kwargs = wire.decode(self._order["call"], self._catalog)
        if not self._order["cache"]:
            return await self._call(definition, args, kwargs), False
        context, tags = contextvars.copy_context(), self._order["tags"]
        call = cache.CachedCall(definition, args, kwargs, context, lambda: self._deps, tags)
        if (value := call.find(cache.memory.get, ABSENT)) is not ABSENT:
            return value, True
        value = await self._call(definition, args, kwargs)
        if key := call.key_for(value, self._read_deps):
            cache.memory.put(key, definition.key, value)
        return value, False

    async def _call(self, definition: Definition, args: list[Any], kwargs: dict[str, Any]) -> Any:
        running.set(self)
        call = functools.partial(definition.fn, *args, **kwargs)
        seconds = self._order["timeout"]
        try:
            async with asyncio.timeout(seconds) as self._timer:
                value = call() if definition.is_async else await self._in_thread(call)
                return await value if inspect.iscoroutine(value) else value
        except TimeoutError:
            if not (self._timer and self._timer.expired()):
                raise
            if self._thread_is_running:
                self._note("lingering", {})
                logger.warning("%s", faults.lingering(self.node))
            self.cancelled = True
            raise faults.task_timeout(self.node, seconds) from None

    async def _in_thread(self, call: Callable[[], Any]) -> Any:
        ended = asyncio.Event()
        results, errors = [], []

        def job() -> Callable[[], None]:
            leave_backend()
            try:
                results.append(call())
            except BaseException as error:
                errors.append(error)
            return lambda: self._post(ended.set)

        self._threads.submit(functools.partial(contextvars.copy_context().run, job))
        self._thread_is_running = True
        await ended.wait()
        self._thread_is_running = False
        if errors:
            raise errors[0]
        return results[0]

    def _note(self, kind: str, data: Any, ticket: object = None) -> None:
        if not self.cancelled or kind == "usage":
            self._notes.append([kind, data, ticket])
            self._post(self._noted.set)

    async def _keep_sending(self) -> None:
        while await self._noted.wait():
            await asyncio.sleep(_NOTE_DELAY)
            self._noted.clear()
            async with self._sending:
                await _persist(self._send_notes)

    async def _send_notes(self) -> None:
        if notes := self._notes[:]:
            message = {"id": self._id, "node": self.node, "notes": notes}
            last = await protocol.send(self._run, f"notes {self._id}", message)
            await self._run.signal("notes", args=[f"notes {self._id}", last])
            del self._notes[: len(notes)]

    # The task's side

    @property
    def deps(self) -> Any:
        self._read_deps = True
        return self._deps

    @functools.cached_property
    def _deps(self) -> Any:
        make = self._catalog.deps
        return None if make is None else make(self._run.id, self._order["tags"])

    def journal(self, purpose: str) -> JournalPlace:
        raise NeedsJournal(
            f"{purpose} is kept in a journal, and a cluster has none. Run this with journal=, or "
            "keep the data in a store of your own: pass history=, and reach the store through deps"
        )

    def emit(self, data: Any) -> None:
        self._note("emitted", {"data": codec.showable(data)})

    def report(self, kind: str, data: dict[str, Any]) -> None:
        if kind != "token":  # Each would be an event in Temporal's history.
            self._note(kind, data)

    @property
    def budgeted(self) -> bool:
        return bool(self._order["caps_output"])

    async def reserve(self, tokens: int, cost: float | None) -> object:
        if not self._order["has_budget"]:
            return None
        self._reservations += 1
        ticket, wait = f"{self._id} {self._reservations}", 0.05
        ask = functools.partial(
            self._run.execute_update, "reserve", args=[self._id, ticket, tokens, cost], id=ticket
        )
        with self.queueing():
            while True:
                try:
                    await _persist(ask)
                    return ticket
                except WorkflowUpdateFailedError as refusal:
                    cause = refusal.cause
                    if isinstance(cause, ApplicationError) and cause.type == OverBudget.__name__:
                        raise OverBudget(cause.message) from None
                await asyncio.sleep(wait * random.SystemRandom().uniform(1, 2))
                wait = min(wait * 2, 2)

    def spend(self, ticket: object, usage: dict[str, Any] | None) -> None:
        if usage or ticket:
            self._note("usage", usage, ticket)

    @contextmanager
    def queueing(self) -> Iterator[None]:
        timer = self._timer
        if timer is None or timer.expired() or (when := timer.when()) is None:
            yield
            return
        clock = asyncio.get_running_loop().time
        left = when - clock()
        timer.reschedule(None)
        try:
            yield
        finally:
            timer.reschedule(clock() + left)

    def publish(self, item: Any) -> None:
        self._note("published", item)
        self._order["published"].append(item)

    @property
    def published(self) -> list[Any]:
        return list(self._order["published"])


async def _persist(request: Callable[[], Awaitable[T]]) -> T:
    """Outlast an outage of the server. If that is long, the activity is cancelled anyway."""
    while True:
        try:
            return await request()
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:  # The run has ended.
                raise
        await asyncio.sleep(1)
