"""A run that this process runs: how it starts, resumes and takes answers."""

from __future__ import annotations

import random
import sys
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from dagflow._concurrency.loops import Loop
from dagflow._context import acting_user
from dagflow._engine.answers import STEER, Decision
from dagflow._engine.execution import Execution
from dagflow._engine.live_node import RecordedValues, Values, WatchedValues, value_of
from dagflow._engine.settings import Settings
from dagflow._errors import DagflowError, GraphError
from dagflow._graph.node import Node
from dagflow._history.events import Entry, Received, RunStarted
from dagflow._history.log import Log
from dagflow._history.records import ENDED, RunStatus
from dagflow._journal.recorder import Recorder
from dagflow._journal.store import Owned, Store
from dagflow._journal.threads import ThreadTable, thread_of
from dagflow._resume.opening import Opening, budget_data
from dagflow._runs.driver import Driver
from dagflow._runs.session import PATIENCE, Session, StoredSession
from dagflow._runs.timing import LearnedDurations
from dagflow._runs.watchers import Watchers
from dagflow._scheduler import State

if TYPE_CHECKING:
    from dagflow._batches.batch import Batch
    from dagflow._batches.batches import Batches

_jitter = random.Random().random  # Its own generator leaves a user's seeded one alone.


def _is_interactive() -> bool:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return hasattr(sys, "ps1") or bool(shell and shell())


class _Early(Owned):
    """It is left in the journal, as for another owner."""


def _is_early(execution: Execution, node: str, is_signal: bool) -> bool:
    """Whether it may be for an item that its batch has yet to come to."""
    expected = execution.waits.expected
    return bool(expected) and (is_signal or node in expected)


class LocalSession(StoredSession):
    can_drive = True
    is_winding_down = False

    def __init__(self, graph: Node[Any], settings: Settings) -> None:
        super().__init__(
            settings.id, None if settings.journal is None else Store.at(settings.journal)
        )
        self.blocks = self.store is not None
        self.recorder: Recorder | None = None
        self._graph, self.fork_of = graph, settings.reuse
        self._settings, self.tags = settings, settings.tags
        # Digests slow a run down, so with no journal only a notebook's runs pay for them.
        self.can_be_reused = bool(settings.reuse) or (settings.keep_values and _is_interactive())
        self._durations = LearnedDurations(self.store)
        self._execution: Execution | None = None
        # The log's seq when this process last gave up the run. If the log is still there, nobody
        # else has moved the run, and `_execution` need not be rebuilt.
        self._left_at = 0
        self._driver: Driver | None = None
        self.is_watched = False
        self._open = False
        self._interrupt = False
        self._served: set[int] = set()
        self._is_first_opening = True  # `retry_failed` applies to that one alone.

    # Opening

    def open(self) -> bool:
        self._take_over(to_run=True)
        try:
            assert self._execution is not None
            self._interrupt = False
            self._execution.resume(budget_data(self._settings.budget))
            self.serve_requests()
        except BaseException:
            self.close()
            raise
        if self._execution.status in ENDED and len(self.log.entries) == self.log.visible:
            self.close()
            return False
        return True

    def _check_tags(self, began: RunStarted) -> None:
        """Tags say whom a run acts for, so a later caller may not put in others."""
        tags, theirs = self._settings.tags, began.get("tags", {})
        if (tags or self.launch) and tags != theirs:  # A launch makes its deps from its own tags.
            raise GraphError(
                f"run {self.id!r} was started with other tags, {theirs}; give the same ones, or "
                "another id"
            )

    def _check_values(self, began: RunStarted) -> None:
        if sorted(self._settings.values) != (theirs := began.get("set", [])):
            raise GraphError(
                f"run {self.id!r} was started with values= for {theirs or 'no node'}; give the "
                "same ones, or another id"
            )

    def _check_deps(self, began: RunStarted) -> None:
        if began.get("deps") and self._settings.deps is None:
            raise GraphError(
                f"run {self.id!r} was started with deps, which are never stored; give it the same "
                "ones again, with deps= or --deps"
            )

    def _take_over(self, *, to_run: bool = False) -> None:
        if self.store is not None:
            self.recorder = Recorder(self.store, self.id, self.log, self.claim)
            self.recorder.batches = lambda: self.batches
        had_ended = self.log.status() in ENDED
        try:
            began = next((e.data for e in self.log.entries if e.kind == "run_started"), None)
            if began is not None:
                self._check_tags(began)
                self._check_values(began)
                self._settings = replace(self._settings, user=began.get("user"))
                self.fork_of = began.get("reuse")
            if self._execution is None or self._left_at != self.log.seq:
                self._execution = self.opening().open(may_reopen=self._is_first_opening)
                self._execution.at_rest = self._note_unfinished_turns
            if began is not None and to_run and self._execution.status not in ENDED:
                self._check_deps(began)
            if self.recorder is not None:
                self.recorder.register(self._settings.title, self._settings.tags, self.launch)
                self.launch, self._number, self._served = None, self.recorder.run, set()
                if had_ended and self._execution.status not in ENDED:
                    self._drop_late_requests(self.recorder)
        except BaseException:
            self._execution = None
            self._release()
            raise
        self._open, self._is_first_opening = True, False
        self._abandoned, self._answered = False, set()

    def _note_unfinished_turns(self, execution: Execution) -> None:
        """In the commit that pauses or ends the run, so that the next turn sees them."""
        recorder = self.recorder
        if recorder is None or self.fork_of is not None:
            return
        table = ThreadTable(recorder.store)
        for turn in execution.expander.turns:
            flow = execution.expander.live_of(turn.loaded).builder
            if flow is None or flow.state == State.SUCCEEDED or (said := turn.so_far()) is None:
                continue
            inside = (n for n in execution.scheduler.vertices if n.id.startswith(f"{flow.id}/"))
            if not flow.over or any(n.spec.role == "tool" and n.attempt for n in inside):
                thread = thread_of(self._settings.user, turn.thread)
                recorder.next.changes += table.unfinished(thread, recorder.run, said)

    def _drop_late_requests(self, recorder: Recorder) -> None:
        """An answer or a cancel that came as the run ended is not meant for its next try."""
        late = [r.number for r in recorder.store.requests(recorder.run) if "signal" not in r.body]
        self._served.update(late)
        recorder.next.served += late

    def opening(self, log: Log | None = None) -> Opening:
        settings = self._settings

        def prepare(execution: Execution) -> None:
            execution.make_batches = lambda: self._new_batches(execution, opening)
            execution.expander.has_batches = execution.expander.has_groups = True

        opening = Opening(
            self._graph,
            settings,
            log or self.log,
            self._values(),
            self.now,
            _jitter,
            uuid.uuid4().hex,
            self._durations,
            self._events_of,
            transcripts=self.store is None and settings.keep_values,
            is_evaluation=self.launch is not None and self.launch.kind == "evaluation",
            prepare=prepare,
        )
        return opening

    def _new_batches(self, execution: Execution, opening: Opening) -> Batches:
        from dagflow._batches.batches import Batches

        return Batches(execution, opening, self)

    @property
    def batches(self) -> Batches | None:
        return cast("Batches | None", self._execution and self._execution.batches)

    def wake(self) -> None:
        if (driver := self._driver) is not None:
            driver.poke()

    def _values(self) -> Values:
        if self.store is not None:
            return RecordedValues()
        return WatchedValues() if self.can_be_reused else Values(keep=self._settings.keep_values)

    def _events_of(self, id: str) -> list[Entry]:
        if self._settings.reused_events is not None:
            return self._settings.reused_events
        assert self.store is not None
        return self.store.events(self.store.get(id).number)

    # Driving

    async def drive(self, loop: Loop, watchers: Watchers) -> None:
        with self.lock:
            assert self._execution is not None
            driver = self._driver = Driver(self, self._execution, loop, watchers)
            self.is_watched = watchers.active
            if self._interrupt:
                loop.post(driver.interrupt)
        try:
            await driver.drive()
        finally:
            with self.lock:
                self._driver = None
                self.exception = self._execution.exception
                if driver.error is not None and self.store is not None:
                    self._execution = None  # Memory may be ahead of the disk.

    def interrupt(self) -> None:
        self._interrupt = True
        if (driver := self._driver) is not None:
            driver.loop.post(driver.interrupt)

    def wind_down(self) -> None:
        self.is_winding_down = True
        self.wake()

    def renew_deps(self, deps: Any) -> None:
        self._settings = replace(self._settings, deps=deps)
        if self._execution is not None:
            self._execution.settings = self._settings
            if self._execution.calls is not None:
                self._execution.calls.deps = deps

    def close(self) -> None:
        try:
            if self._execution is not None:
                self._execution.interrupt()
                if self.recorder is not None:
                    self.recorder.next.timings, self._durations.seen = self._durations.seen, {}
                self._publish()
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
            is_signal = "signal" in request.body
            # A signal stays where it is while the run has ended, in case that is tried again.
            is_kept = is_signal and execution.status in ENDED and request.body["signal"] != STEER
            if request.number in self._served or is_kept:
                continue
            if request.node is not None and _is_early(execution, request.node, is_signal):
                continue
            self._served.add(request.number)
            recorder.next.served.append(request.number)
            if request.node is None:
                execution.stop("cancelled", by=request.body.get("by"))
            elif is_signal:
                execution.waits.receive(cast(Received, request.body))
            elif (live := execution.waits.nodes.get(request.node)) is not None:
                try:
                    execution.waits.decide(request.node, decision := Decision(**request.body))
                except DagflowError as refusal:
                    live.execution.emit(
                        "refused", live, {"problem": str(refusal), "key": decision.key}
                    )

    def _act(self, here: Callable[[Execution], None], there: Callable[[Session], None]) -> None:
        """Own the run for one action or, if another process has it, leave the action for that."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return self._act_here(here)
            except Owned:
                if (stored := self._as_stored())._number:
                    return there(stored)
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.02)  # Its first owner has yet to list it, so nothing can be left for it.

    def _act_here(self, action: Callable[[Execution], None]) -> None:
        with self.lock:
            if is_borrowed := not self._open:
                self._take_over()
            elif self._execution is None:  # Its driver has failed, and has yet to give it up.
                raise Owned(f"run {self.id!r} is changing hands; try again")
            try:
                assert self._execution is not None
                self.serve_requests()  # They were sent first.
                action(self._execution)
                self._publish()
            finally:
                if is_borrowed:
                    self.close()
                elif self._driver is not None:
                    self._driver.poke()

    def _as_stored(self) -> StoredSession:
        """With none of what this process has in memory, which may never be committed."""
        stored = StoredSession(self.id, self.store)
        stored.skipped = self.skipped
        stored.refresh()
        return stored

    def decide(self, node: str, decision: Decision) -> None:
        def here(execution: Execution) -> None:
            if _is_early(execution, node, False):
                raise _Early
            execution.waits.decide(node, decision, self.now())

        self._act(here, lambda stored: stored.decide(node, decision))

    def send(self, signal: Received) -> None:
        def here(execution: Execution) -> None:
            if _is_early(execution, "", True):
                raise _Early
            execution.waits.send(signal)

        self._act(here, lambda stored: stored.send(signal))

    def cancel(self) -> None:
        if not self._open and self.store is not None and self.log.entries:
            return self._as_stored().cancel()  # That works under a graph that has changed, too.
        by = acting_user.get()
        self._act(lambda execution: execution.stop("cancelled", by=by), lambda s: s.cancel())

    # Reading

    def refresh(self) -> None:
        if not self._open:
            super().refresh()

    def status(self) -> RunStatus:
        execution = self._execution
        is_running = self._open and execution is not None and execution.status == "running"
        return "running" if is_running else super().status()

    def conversations(self) -> dict[str, Any]:
        execution = self._execution
        if self.store is not None and self.log.visible:
            # They are rebuilt from the journal, so that a long run need not hold them in memory.
            log = Log()
            log.extend(self._events_of(self.id))
            opening = self.opening(log)
            opening.transcripts = True
            execution = opening.open(may_reopen=False, crashed=False)
        if execution and execution.expander.transcripts is None:
            raise GraphError("with keep_values=False, a transcript needs a journal")
        slots = (execution and execution.expander.transcripts) or {}
        return {id: slot[0] for id, slot in slots.items() if slot}

    def batch(self, id: str) -> Batch | None:
        return self.batches.by_id.get(id) if self.batches else None

    @property
    def shelves(self) -> dict[str, Any]:
        return {id: batch.shelf for id, batch in self.batches.by_id.items()} if self.batches else {}

    def item_events(self, batch: str, name: str) -> list[Entry]:
        if self.store is not None:
            return super().item_events(batch, name)
        if (found := self.batch(batch)) is None:
            return []
        under_way = (item.log.entries for item in [*found.open] if item.named.name == name)
        return [*next(under_way, self.shelves[batch].logs.get(name, ()))]

    def all_item_events(self, batch: str) -> Iterable[list[Entry]]:
        if self.store is not None:
            return super().all_item_events(batch)
        return [*self.shelves[batch].logs.values()] if batch in self.shelves else ()

    def id_of(self, node: Node[Any]) -> str | None:
        return self._execution.expander.id_of(node) if self._execution else None

    def value(self) -> Any:
        assert self._execution is not None
        return value_of(self._execution.sink)
