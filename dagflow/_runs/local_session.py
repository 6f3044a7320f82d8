"""A run that this process runs: how it starts, resumes and takes answers."""

from __future__ import annotations

import dataclasses
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dagflow._engine import replay
from dagflow._engine.approvals import Decision
from dagflow._engine.budget import Budget, Ledger
from dagflow._engine.execution import Execution
from dagflow._engine.settings import Settings
from dagflow._engine.values import RecordedValues, Values, value_of
from dagflow._errors import DagflowError, JournalError, OverBudget
from dagflow._graph.node import Node
from dagflow._history.log import Log, standing
from dagflow._history.records import RunStatus
from dagflow._journal.recorder import Recorder
from dagflow._journal.store import Owned, Store
from dagflow._local.driver import Driver
from dagflow._local.durations import LearnedDurations
from dagflow._local.loops import Loop
from dagflow._runs.session import ENDED
from dagflow._runs.stored_session import StoredSession
from dagflow._runs.watchers import Watchers

# Tokens are not journaled, so a reader may have seen numbers past the last one recorded.
_SEQ_GAP_AFTER_CRASH = 1_000_000


class LocalSession(StoredSession):
    can_drive = True

    def __init__(self, graph: Node[Any], settings: Settings) -> None:
        super().__init__(
            settings.id, None if settings.journal is None else Store.at(settings.journal)
        )
        self.blocks = self.store is not None
        self.recorder: Recorder | None = None
        self.ledger = Ledger(settings.budget)
        self.salt = uuid.uuid4().hex
        self.redone: set[str] = set()
        self.interrupted_by: KeyboardInterrupt | None = None
        self._graph = graph
        self._settings = settings
        self._durations = LearnedDurations(self.store)
        self._execution: Execution | None = None
        self._left_at = 0  # The log's seq when this process last gave up the run.
        self._driver: Driver | None = None
        self._open = False
        self._interrupt = False
        self._served: set[int] = set()
        self._may_reopen = True

    # Opening

    def open(self) -> bool:
        self._take_over()
        try:
            assert self._execution is not None
            self._interrupt = False
            self._execution.resume(_budget_data(self._settings.budget))
            self.serve_requests()
        except BaseException:
            self.close()
            raise
        if self._execution.status in ENDED and len(self.log.entries) == self.log.visible:
            self.close()
            return False
        return True

    def _take_over(self) -> None:
        if self.store is not None:
            self.recorder = Recorder(self.store, self.id, self.log)
        try:
            if self._execution is None or self._left_at != self.log.seq:
                self._execution = self._resume() if self.log.entries else self._begin()
            if self.recorder is not None:
                self.recorder.register(self._settings.title, self.launch)
                self.launch = None
        except BaseException:
            self._execution = None
            self._release()
            raise
        self._open, self._abandoned, self._answered, self._may_reopen = True, False, set(), False

    def _new_execution(self) -> Execution:
        values = RecordedValues() if self.store else Values(keep=self._settings.keep_values)
        return Execution(self._settings, self.log, values, time.time, self._durations)

    def _begin(self) -> Execution:
        settings, execution = self._settings, self._new_execution()
        data = {"title": settings.title, "salt": self.salt, **_budget_data(settings.budget)}
        execution.emit("run_started", None, data)
        if settings.reuse is None or self.store is None:
            execution.start(self._graph)
            return execution
        old = Log()
        old.extend(self.store.events(self.store.get(settings.reuse).number))
        with old.folded() as fold:
            self.redone = replay.nodes_to_redo(fold.nodes, settings.redo)
            withheld = self.redone | replay.failures_to_retry(fold.nodes)
        execution.record(replay.reuse(execution, self._graph, standing(old.entries), withheld))
        return execution

    def _resume(self) -> Execution:
        settings, execution, entries = self._settings, self._new_execution(), self.log.entries
        salts = [entry[5]["salt"] for entry in entries[:3] if entry[2] == "run_started"]
        if not salts and settings.retry_failed:  # It was cancelled while it waited to start.
            return self._begin()
        self.salt = salts[0] if salts else self.salt
        budgets = [e[5]["budget"] for e in entries if e[3] is None and "budget" in (e[5] or ())]
        earlier = Budget(**budgets[-1]) if budgets else None
        budget = settings.budget or earlier
        self.ledger = Ledger(budget, self.log.spent())
        status, reopened = self.log.status(), None
        if status in ("failed", "cancelled"):
            with self.log.folded() as fold:
                spent = fold.error is not None and fold.error.type == OverBudget.__name__
                if not self._may_reopen or not (
                    settings.retry_failed or (spent and budget != earlier)
                ):
                    execution.status = status
                    return execution
                reopened = replay.failures_to_retry(fold.nodes)
        try:
            void, missing = replay.resume(execution, self._graph, standing(entries), reopened)
        except (KeyError, TypeError, AttributeError, IndexError) as error:
            raise JournalError(f"run {self.id!r} cannot be read back: {error!r}") from error
        if status == "succeeded":
            if execution.sink.over:
                execution.status = status
                return execution
            raise JournalError(f"the graph has changed: {execution.sink.id!r} no longer ends")
        if status in ("paused", "pending") and not void and not missing:
            execution.status = status
            return execution
        if status == "running":
            self.log.seq += _SEQ_GAP_AFTER_CRASH
        execution.emit("run_resumed", None, {"void": void, **_budget_data(settings.budget)})
        execution.record(missing)
        return execution

    # Driving

    async def drive(self, loop: Loop, watchers: Watchers) -> None:
        with self.lock:
            assert self._execution is not None
            driver = self._driver = Driver(self, self._execution, loop, watchers)
            if self._interrupt:
                loop.post(driver.interrupt)
        try:
            await driver.drive(self._settings.timeout)
        finally:
            with self.lock:
                self._driver = None
                self.exception = self._execution.exception
                if driver.error is not None and self.store is not None:
                    self._left_at = -1  # Memory may be ahead of the disk.
        if (interruption := self.interrupted_by) is not None:
            self.interrupted_by = None
            raise interruption

    def interrupt(self) -> None:
        self._interrupt = True
        if (driver := self._driver) is not None:
            driver.loop.post(driver.interrupt)

    @property
    def can_go_on(self) -> bool:
        return self._open and self._execution is not None and self._execution.status == "running"

    def close(self) -> None:
        try:
            if self._execution is not None and self._left_at >= 0:
                self._execution.interrupt()
                if self.recorder is not None:
                    self.recorder.next.timings, self._durations.seen = self._durations.seen, {}
                self._publish()
            else:
                self._execution = None
        except BaseException:
            self._execution = None
            raise
        finally:
            self._release()

    def _publish(self) -> None:
        if self.recorder is None:
            self.log.publish(len(self.log.entries))
        else:
            self.recorder.flush()

    def _release(self) -> None:
        self._open = False
        recorder, self.recorder = self.recorder, None
        if recorder is not None:
            recorder.close()
        self.log.forget_unpublished()
        self._left_at = self.log.seq

    # Answers

    def serve_requests(self) -> None:
        execution, recorder = self._execution, self.recorder
        if execution is None or recorder is None or self.store is None:
            return
        for request in self.store.requests(recorder.run):
            if request.number in self._served:
                continue
            self._served.add(request.number)
            recorder.next.served.append(request.number)
            if request.node is None:
                execution.stop("cancelled")
            elif (live := execution.waiting.get(request.node)) is not None:
                try:
                    execution.decide(request.node, Decision(**request.body))
                except DagflowError as refusal:
                    execution.emit("refused", live, {"problem": str(refusal)})

    @contextmanager
    def _acting(self) -> Iterator[Execution]:
        """Own the run for one action, which is on disk when this ends."""
        borrowed = not self._open
        if borrowed:
            self._take_over()
        try:
            assert self._execution is not None
            if borrowed:
                self.serve_requests()
            yield self._execution
            if not borrowed and not self._interrupt:  # It may have paused a moment ago.
                self._execution.resume()
            self._publish()
        finally:
            if borrowed:
                self.close()
            elif self._driver is not None:
                self._driver.poke()

    def decide(self, node: str, decision: Decision) -> None:
        try:
            with self._acting() as execution:
                execution.decide(node, decision)
        except Owned:
            super().decide(node, decision)

    def cancel(self) -> None:
        if not self._open and self.store is not None and self.log.entries:
            return super().cancel()
        with self._acting() as execution:
            execution.stop("cancelled")

    # Reading

    def refresh(self) -> None:
        if not self._open:
            super().refresh()

    def status(self) -> RunStatus:
        return "running" if self.can_go_on else super().status()

    def value(self) -> Any:
        assert self._execution is not None
        return value_of(self._execution.sink)


def _budget_data(budget: Budget | None) -> dict[str, Any]:
    return {} if budget is None else {"budget": dataclasses.asdict(budget)}
