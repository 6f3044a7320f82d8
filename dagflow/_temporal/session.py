"""A client's view of a run on a cluster. The run goes on whether or not a client follows it."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import logging
import uuid
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from temporalio.client import (
    WorkflowExecution,
    WorkflowFailureError,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.client import WorkflowExecutionStatus as Status
from temporalio.service import RPCError, RPCStatusCode

from dagflow._concurrency.loops import Loop
from dagflow._engine.answers import AlreadyEnded, Decision, Inbox
from dagflow._engine.budget import Budget
from dagflow._engine.settings import Settings
from dagflow._errors import GraphError, JournalError
from dagflow._formats.records import code_for, same_values
from dagflow._graph.node import Node
from dagflow._history.events import ABSENT, Entry, Received
from dagflow._history.records import RunStatus
from dagflow._journal.listing import Launch
from dagflow._resume.opening import should_reopen
from dagflow._runs.session import Session
from dagflow._runs.watchers import Watchers
from dagflow._temporal import protocol, starting, wire
from dagflow._temporal.connection import Connection
from dagflow._temporal.follower import GOING_ON, MOMENT, PATIENCE, Follower
from dagflow._temporal.protocol import ClusterError, Request
from dagflow._temporal.transcript import Sent
from dagflow._temporal.trouble import explain, is_absent
from dagflow._values.codec import showable

_REFUSALS = {"GraphError": GraphError, "JournalError": JournalError}
_LATER = object()


async def decide(follower: Follower, request: Request) -> bool:
    """Give an answer or a signal to a run that is in flight."""
    given = protocol.pack(request.answer or request.signal)
    if (refusal := await _update(follower, "decide", given)) is _LATER:
        return False
    if refusal:
        raise GraphError(refusal)
    return True


async def wake(follower: Follower, request: Request) -> bool:
    """Put a request to a parked run, and wait until the log shows what came of it."""
    name = uuid.uuid4().hex
    last = await protocol.send(await follower.handle(), name, vars(request))
    if (woken := await _update(follower, "wake", name, last)) is _LATER:
        return False
    while woken is not None:
        await follower.catch_up()
        parked_again = follower.parked not in (None, woken["workflow"])
        if parked_again or len(follower.transcript.lines) > woken["events"]:
            break
        await asyncio.sleep(MOMENT)
    return True


async def _update(follower: Follower, name: str, *args: Any) -> Any:
    """Gives None if the run says that there is nothing to do."""
    handle = await follower.handle()
    try:
        return await handle.execute_update(name, args=args, rpc_timeout=3 * PATIENCE)
    except WorkflowUpdateFailedError as refusal:
        kind, message = (getattr(refusal.cause, field, "") for field in ("type", "message"))
        if message == protocol.UNCHANGED:
            return None
        if message != protocol.NOT_YET:
            raise _REFUSALS.get(kind, ClusterError)(message) from None
    except RPCError as error:
        if error.status != RPCStatusCode.RESOURCE_EXHAUSTED:  # Its workflow is closing.
            raise
    await asyncio.sleep(MOMENT)
    return _LATER


logger = logging.getLogger("dagflow")
_TROUBLE = (RPCError, WorkflowQueryFailedError, WorkflowUpdateRPCTimeoutOrCancelledError)
_QUICKEST, _SLOWEST = 0.1, 1.0  # Seconds between looks at a run.


class ClusterSession(Session):
    goes_on_alone = True

    def __init__(
        self, cluster: Connection, id: str, start: tuple[Node[Any], Settings] | None = None
    ) -> None:
        super().__init__(id)
        self.can_drive = start is not None
        self._cluster = cluster
        self._follower = Follower(cluster, id, self.log, typed=self.can_drive, notice=self._notice)
        self._open = self._opened_before = self._interrupted = False
        self._presented = start is None  # Whether the run has been held against this graph.
        self._outdated = False  # Whether the run has another graph than this one.
        if start is not None:
            self._settings, self.tags = start[1], start[1].tags
            self._graph = _packed(*start)
            self._digest = protocol.digest(self._graph)

    # Starting

    def open(self) -> bool:
        first, self._interrupted = not self._opened_before, False
        if first:
            self._call(self._start_or_attach())
        self._opened_before = True
        self._open = not (first and self._follower.closed)
        return self._open

    async def _start_or_attach(self, *, cancelled: bool = False) -> None:
        options, follower = protocol.settings_data(self._settings), self._follower
        start = protocol.Start(options, uuid.uuid4().hex, self._cluster.heartbeat)
        if (found := await self._cluster.describe(self.id)) is None:
            return await self._start(dataclasses.replace(start, cancelled=cancelled))
        memo = await found.memo()
        budget = options["budget"] or memo.get("budget")
        spending = Budget(**memo["budget"]) if memo.get("budget") else None
        failed = found.status not in (*GOING_ON, Status.COMPLETED)
        code = memo.get("code", code_for(memo.get("error")))
        if failed and should_reopen(self._settings, code, spending):
            await follower.catch_up()
            follower.closed, follower.reopened_after = False, len(self.log.entries)
            earlier = {"salt": memo["salt"], "settings": options | {"budget": budget}}
            request = {"redo": self._settings.may_repeat}
            return await self._start(
                dataclasses.replace(start, reopen=True, request=request, **earlier)
            )
        with suppress(RPCError, WorkflowQueryFailedError):  # `drive` reports these.
            await follower.catch_up()
        self._outdated = not await self._has_same_graph(found)
        with suppress(*_TROUBLE):
            await self._present_graph()
        if self._outdated and self._settings.on_change == "refuse":
            raise self._changed()

    async def _start(self, start: protocol.Start) -> None:
        events, launch = self._follower.transcript.all_pages(), (self.launch or Launch()).stored()
        await starting.start_workflow(self._cluster, start, self._graph, events, launch)
        self._presented = True

    async def _has_same_graph(self, found: WorkflowExecution) -> bool:
        if await found.memo_value("graph") == self._digest:
            return True
        # Another release may have written the same arguments in another way.
        try:
            _, stored = await starting.started_with(self._cluster, found)
        except RPCError as error:
            if is_absent(error):  # The namespace no longer retains its chunks.
                return False
            raise
        return same_values(protocol.unpack(stored), protocol.unpack(self._graph))

    def _changed(self) -> JournalError:
        problem = f"the graph has changed since run {self.id!r} was started"
        if self._follower.closed:
            return JournalError(f"{problem}, and it has ended; restore it, or use Run.load")
        return JournalError(
            f"{problem}; restore it, follow the run with Run.load, or pass "
            'on_change="continue" (--on-change continue), which takes effect when the run pauses'
        )

    async def _present_graph(self) -> None:
        """Have a paused run take this client's graph and the workers' code, or refuse them."""
        follower = self._follower
        while not self._presented and self.log.status() == "paused":
            if (found := await self._cluster.describe(self.id)) is None:
                return
            may_change = self._settings.on_change == "continue"
            is_old = await found.memo_value("version") < protocol.VERSION
            if not is_old and follower.parked != found.run_id:
                await asyncio.sleep(_QUICKEST)
            elif may_change and found.task_queue != self._cluster.queue:
                await starting.move(self._cluster, found, follower, self.log)
            elif is_old:
                self._presented = True
            else:
                graph = None if await self._has_same_graph(found) else protocol.unpack(self._graph)
                if await wake(
                    follower, Request(self._settings.on_change, self._settings.may_repeat, graph)
                ):
                    self._presented, self._outdated = True, False
            await follower.catch_up()

    # Following

    async def drive(self, loop: Loop, watchers: Watchers) -> None:
        log, context = self.log, contextvars.copy_context()
        following = self._cluster.submit(self._follow())
        following.add_done_callback(lambda _: log.changed.fire())
        try:
            while True:
                over, seen = following.done() or self._interrupted, log.visible
                watchers.catch_up(context)
                if over:
                    break
                await log.changed.await_(
                    lambda seen=seen: log.visible > seen or following.done() or self._interrupted  # type: ignore[misc]
                )
            if following.done():
                following.result()
        except BaseException:
            self._interrupted = True
            raise
        finally:
            following.cancel()

    async def _follow(self) -> None:
        pause, troubled = _QUICKEST, False
        ending = asyncio.create_task(self._await_end())
        try:
            while True:
                before = self.log.seq
                try:
                    await self._follower.catch_up()
                    await self._present_graph()
                    troubled = False
                except _TROUBLE as error:
                    if is_absent(error):
                        raise ClusterError(await explain(self._cluster, self.id, error)) from None
                    if not troubled:
                        problem = await explain(self._cluster, self.id, error)
                        logger.warning("%s. Still waiting.", problem)
                    troubled = True
                if not troubled and (self._follower.closed or self.status() == "paused"):
                    return
                pause = _QUICKEST if self.log.seq > before else min(pause * 1.5, _SLOWEST)
                await (
                    asyncio.sleep(pause) if ending.done() else asyncio.wait([ending], timeout=pause)
                )
        finally:
            ending.cancel()

    async def _await_end(self) -> None:
        with suppress(RPCError, WorkflowFailureError):
            await (await self._follower.handle()).result()

    def _notice(self, entry: Entry) -> None:
        if entry.kind == "unserved" and self._open:
            logger.warning(
                "run %s: no free worker serves the queue %r; start one with: dagflow worker",
                *(self.id, entry.data["queue"]),
            )

    def close(self) -> None:
        self._open = False

    def interrupt(self) -> None:
        self._interrupted = True
        self.log.changed.fire()

    def needs_opening(self) -> bool:
        """To open it is only to follow it. The workers wake a run that is due."""
        return self.status() != "paused"

    def refresh(self) -> None:
        self._call(self._follower.catch_up(), absent_is_fine=True)

    def status(self) -> RunStatus:
        reopened = len(self.log.entries) == self._follower.reopened_after
        return "pending" if reopened else super().status()

    def value(self) -> Any:
        if self._outdated:
            raise self._changed()
        with self.log.folded() as fold:
            held = fold.nodes[fold.sink or ""]._value
        if isinstance(held, Sent) and not held.exact and self.can_drive:
            raise wire.Unsendable("the run's value")
        return super().value()

    # Answers

    def decide(self, node: str, decision: Decision) -> None:
        edit = []
        if decision.value is not ABSENT:
            try:
                edit.append(wire.encode(decision.value))
            except GraphError:  # The workflow checks it against the type that it expects.
                edit.append(wire.encode(showable(decision.value)))
        answer = [node, decision.approved, decision.reason, *edit]
        if len(protocol.pack(answer)) > 2 * protocol.CHUNK:
            raise GraphError("on a cluster, an edited value must be under 1 MB")

        self._call(self._hand_in(Request(answer=answer)))
        if self.log.records[node].status == "waiting":
            raise _refused_by_another(f"the answer to {node!r}")

    def send(self, signal: Received) -> None:
        async def send() -> None:
            if self.can_drive and await self._cluster.describe(self.id) is None:
                await self._start_or_attach()
            await self._follower.catch_up()
            if not (inbox := Inbox(self.log.entries)).has_had(signal):
                inbox.check_room(signal, self.status())
                await self._hand_in(Request(signal=signal))

        self._call(send())
        if not Inbox(self.log.entries).has_had(signal):
            raise _refused_by_another(f"the signal {signal['signal']!r}")

    async def _hand_in(self, request: Request) -> None:
        follower = self._follower
        while True:
            await follower.catch_up()
            await self._present_graph()
            if follower.closed:
                raise AlreadyEnded(
                    f"run {self.id!r} has ended ({self.status()}), so it is too late"
                )
            try:
                if follower.parked is not None and self.log.status() == "paused":
                    on_change = self._settings.on_change if self.can_drive else None
                    if await wake(follower, dataclasses.replace(request, on_change=on_change)):
                        return
                elif await decide(follower, request):
                    return await follower.catch_up()
            except RPCError as error:
                await follower.catch_up()
                if not (is_absent(error) and follower.closed):
                    raise

    def cancel(self) -> None:
        async def send() -> None:
            if self.can_drive and await self._cluster.describe(self.id) is None:
                await self._start_or_attach(cancelled=True)
            await (await self._follower.handle()).cancel()
            with suppress(TimeoutError):  # With no worker, it takes effect when one starts.
                await asyncio.wait_for(self._await_end(), PATIENCE.total_seconds())
                await self._follower.catch_up()

        self._call(send(), absent_is_fine=True)

    def _call(self, work: Awaitable[None], *, absent_is_fine: bool = False) -> None:
        async def explained() -> None:
            try:
                await work
            except _TROUBLE as error:
                if not (absent_is_fine and is_absent(error)):
                    raise ClusterError(await explain(self._cluster, self.id, error)) from None

        self._cluster.call(explained())


def _refused_by_another(what: str) -> ClusterError:
    return ClusterError(
        f"one worker took {what}, and one with other code refused it; "
        "send it again once all the queue's workers have the same code"
    )


def _packed(graph: Node[Any], settings: Settings) -> bytes:
    if settings.journal is not None:
        raise GraphError("a cluster keeps its own record of a run; leave out journal= and reuse=")
    if settings.values:
        raise GraphError("values= does not work on a cluster; put the value in the graph itself")
    if settings.deps is not None:
        raise GraphError(
            "deps never leave their process; pass tags=, and start each worker with "
            "--deps FILE.py:NAME, a function that makes them from the run's id and tags"
        )
    rows = wire.encode_graph(graph)
    if len(rows) > (most := min(settings.max_nodes, protocol.MOST_NODES)):
        raise GraphError(
            f"the graph has {len(rows):,} nodes, and this run takes {most:,}; split it"
        )
    packed = protocol.pack(rows)
    if len(packed) > protocol.LARGEST_VALUE:
        raise GraphError(
            f"the graph's arguments are {protocol.megabytes(len(packed))}, and a cluster takes "
            f"{protocol.megabytes(protocol.LARGEST_VALUE)}; store them, and pass where"
        )
    return packed
