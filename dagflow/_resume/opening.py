"""Starts a run, resumes it or reopens it. Every driver gets its `Execution` here."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from dagflow._engine import quarantine, undoing
from dagflow._engine.answers import Inbox
from dagflow._engine.budget import Budget, Ledger
from dagflow._engine.calls import CALLS, Calls
from dagflow._engine.execution import Execution, Past
from dagflow._engine.expansion import Batch, Durations
from dagflow._engine.live_node import LiveNode, Values
from dagflow._engine.record import Record
from dagflow._engine.settings import Settings
from dagflow._errors import GraphError, JournalError
from dagflow._graph.node import Node, forget_searches
from dagflow._history.events import NO_DATA, Box, Entry, RunResumed, RunStarted, by_whom
from dagflow._history.fold import RUN_STATUS
from dagflow._history.log import Log
from dagflow._history.records import ENDED, FINISHED
from dagflow._resume.changes import Difference
from dagflow._resume.resume import GraphChanged, Resumption
from dagflow._resume.reuse import Reuse
from dagflow._scheduler import State

# Tokens are not journaled, so a reader may have seen numbers past the last one recorded.
_SEQ_GAP_AFTER_CRASH = 1_000_000
_FINISHED = (
    "The run has finished. To run only what has changed, start another with reuse={id!r} "
    "(--reuse); to read it as it is, use Run.load (dagflow show)"
)
_PHASES = ("started", "admitted", "retrying")


def should_reopen(settings: Settings, code: str | None, earlier: Budget | None) -> bool:
    """Whether a run that failed or was cancelled, with the budget `earlier`, goes on."""
    richer = code == "over_budget" and settings.budget not in (None, earlier)
    return settings.retry_failed or richer


class _Check(Past):
    """Finds the recorded results that the same nodes might not give today."""

    def __init__(self, record: Record, calls: Calls, **leeway: bool) -> None:
        self.differences: list[Difference] = []
        self._record, self._calls, self._leeway = record, calls, leeway

    def adopted(self, builder: LiveNode | None, batch: Batch) -> None:
        if builder is not None and builder.kind == "flow":
            self.ready(builder)

    def ready(self, live: LiveNode) -> None:
        record = self._record
        if live.id not in (record.ends if live.kind in CALLS else record.begun):
            return
        why = self._calls.change(live, record, live.id, is_own=True, **self._leeway)
        if live.kind == "each" and not why and (batches := live.execution.batches):
            why = batches.change(live, record)
        if why:
            self.differences.append(Difference(live.id, f"may give another result, as {why}"))


@dataclasses.dataclass
class Opening:
    """`salt` is for a run that is new. `other_run` reads the events of a run to reuse."""

    graph: Node[Any]
    settings: Settings
    log: Log
    values: Values
    clock: Callable[[], float]
    chance: Callable[[], float]
    salt: str
    durations: Durations | None = None
    other_run: Callable[[str], list[Entry]] | None = None
    transcripts: bool = False  # Whether agents' conversations are kept in memory.
    is_evaluation: bool = False  # Then even finished work must be what today's code would give.
    prepare: Callable[[Execution], None] | None = None  # For what its driver does in its own way.
    # For an item of a batch: what makes its execution, and what its digests are made of.
    make_item: Callable[[Log, Record | None], Execution] | None = None
    known: Record | None = None
    differences: list[Difference] = dataclasses.field(default_factory=list)  # Those found.

    def open(self, *, may_reopen: bool = True, crashed: bool = True) -> Execution:
        """Raises `JournalError`, and leaves the log as it was, if the run cannot go on.

        `crashed` says that a run which is recorded as running has lost its process.
        """
        record = Record(self.log.entries)
        status = self.log.status()
        reopen = may_reopen and status in ("failed", "cancelled") and self._should_reopen(record)
        if status == "succeeded" and may_reopen and self.settings.retry_failed:
            reopen = self._has_items_to_retry(record)
        if not record.rows and (reopen or status not in ENDED):
            return self._begin()
        if status in ("failed", "cancelled") and not reopen:
            return self._look_back(record)
        note: RunResumed = {}
        try:
            if reopen and not record.undos_left():  # Or else it is the undos that are tried again.
                record, note = undoing.rewound(record, self.log.entries)
            try:
                resumed = self._resume(record, reopen, is_asked=may_reopen)
            except GraphChanged:
                if not (self.is_evaluation and self.make_item is None):
                    raise
                resumed, reopen = self._resume_evaluation(record), True
        except (KeyError, TypeError, AttributeError, IndexError) as error:
            raise JournalError(
                f"run {self.settings.id!r} cannot be read back: {error!r}"
            ) from error
        execution, self.differences = resumed.execution, resumed.differences
        execution.log, execution.waits.inbox = self.log, Inbox(self.log.entries)
        execution.ledger = Ledger(self.settings.budget or _budget_of(record), self.log.spent())
        self._restore_values(resumed, record)
        if "batch" in {key for entry in self.log.entries for key in entry.data}:
            with self.log.folded() as fold:
                waits = (r for r in fold.waiting.values() if r.id not in record.rows)
                execution.waits.expected = {r.id: r.parent or "" for r in waits}
        died = crashed and status == "running"
        if status == "succeeded" and not (resumed.differences or reopen):
            if not execution.sink.over:
                raise JournalError(f"the graph has changed: {execution.sink.id!r} no longer ends")
            execution.status = status
        elif reopen or died or resumed.missing or any(resumed.notes.values()):
            self.log.seq += _SEQ_GAP_AFTER_CRASH if died else 0
            resumed.void += note.get("void", ())
            note |= resumed.notes | budget_data(self.settings.budget)
            execution.emit("run_resumed", None, note)
            for entry in resumed.missing:
                self.log.append(self.clock(), *entry[2:])
            if died:
                _count_deaths(execution, record)
        else:
            execution.status = status
        return execution

    def _new_execution(self, log: Log, record: Record | None = None) -> Execution:
        if self.make_item is not None:
            return self.make_item(log, record)
        execution = Execution(
            self.settings,
            log,
            self.values,
            self.clock,
            salt=(record and record.salt) or self.salt,
            chance=self.chance,
            durations=self.durations,
        )
        if self.prepare is not None:
            self.prepare(execution)
        execution.keys |= record.keys if record else {}
        if self.other_run is not None and self.values.recorded:
            execution.calls = Calls(execution.expander, self.settings.deps, self.settings.tags)
        execution.format = 3 if record is None else record.format
        execution.expander.identity.digester.reads_tables = execution.format >= 3
        execution.expander.transcripts = {} if self.transcripts else None
        return execution

    def _begin(self) -> Execution:
        settings, execution = self.settings, self._new_execution(self.log)
        data: RunStarted = {"title": settings.title, "salt": self.salt, "format": 3}
        if settings.tags:
            data["tags"] = {**settings.tags}
        if settings.user is not None:
            data["user"] = settings.user
        if settings.deps is not None:
            data["deps"] = True
        if settings.values:
            data["set"] = sorted(settings.values)
            if settings.reuse is None and (inner := [id for id in data["set"] if "/" in id]):
                raise GraphError(f"{inner[0]!r} is in a flow; pass reuse= with a run that has it")
        if settings.reuse is not None:
            data |= {"reuse": settings.reuse, "redo": [*settings.redo]}
            data["retry"] = settings.retry_failed
            self._reusing(data)(execution)
        if settings.budget is not None:
            data["budget"] = budget_data(settings.budget)["budget"]
        execution.emit("run_started", None, data)
        forget_searches()
        execution.start(self.graph)
        for past in execution.pasts:
            past.supply()
        return execution

    def _reusing(self, started: RunStarted) -> Callable[[Execution], None]:
        assert self.other_run is not None
        entries = self.other_run(started["reuse"])
        old, _ = undoing.rewound(Record(entries), entries, every=True)
        for entry in old.entries[:3]:
            if entry.data.get("deps") and entry.data.get("tags") != started.get("tags"):
                raise GraphError(
                    f"run {started['reuse']!r} had deps and other tags, so its results may be "
                    "another user's; give the same tags, or leave out reuse="
                )
        for id in started.get("set", ()):
            if "/" in id and id not in old.rows:
                raise GraphError(f"values= names {id!r}, which is no id in that run's nodes")
        redo, offered = old.named(started["redo"]), old.rows.keys() - old.retired.keys()
        retry = started.get("retry", False)
        return lambda execution: execution.pasts.append(
            Reuse(old, execution, offered, redo=redo, same_call=True, is_own=False, retry=retry)
        )

    def _resume(self, record: Record, reopen: bool, *, is_asked: bool) -> Resumption:
        """A finished run that `is_asked` for anew must have the same calls, as well as nodes."""
        reusing, checks = None, list[_Check]()
        is_finished = self.log.status() == "succeeded" and not reopen
        if self.known is not None:
            record.parts, record.moved = self.known.parts, self.known.moved
        for entry in record.entries[:3]:
            if "reuse" in entry.data and not is_finished:
                with suppress(JournalError):  # That run has been deleted since.
                    reusing = self._reusing(entry.data)

        def new_execution(log: Log) -> Execution:
            execution = self._new_execution(log, record)
            if reusing is not None:
                reusing(execution)
            if execution.calls and is_asked and (is_finished or self.is_evaluation):
                leeway = {"only_sure": not is_finished, "as_it_ended": not self.is_evaluation}
                checks.append(_Check(record, execution.calls, **leeway))
                execution.pasts.append(checks[-1])
            return execution

        advice = _FINISHED.format(id=self.settings.id)
        try:
            resumed = Resumption(
                record,
                self.graph,
                new_execution,
                may_change=self.settings.on_change == "continue",
                may_repeat=self.settings.may_repeat,
                same_call=self.is_evaluation,
                to_rerun=(record.undos_left() or record.failures_to_retry()) if reopen else None,
            )
        except GraphChanged as changed:
            if is_finished:
                raise GraphChanged(changed.differences, f"{changed.advice}. {advice}") from None
            raise
        if checks:
            resumed.execution.pasts.remove(checks[-1])
            if checks[-1].differences:
                raise GraphChanged(checks[-1].differences, advice)
        return resumed

    def _resume_evaluation(self, record: Record) -> Resumption:
        """Its batch starts again, and finds each row that still fits."""
        batches = [id for id, row in record.rows.items() if row.kind == "each"]
        steps = record.rows.keys() - batches  # Before there were batches, its rows were steps.
        return Resumption(
            record,
            self.graph,
            lambda log: self._new_execution(log, record),
            may_change=bool(steps - record.retired.keys()),
            to_rerun=batches,
        )

    def _has_items_to_retry(self, record: Record) -> bool:
        failed = record.batches_with_failures
        if used := {*failed} - record.failures_to_retry() if failed else ():
            raise JournalError(
                f"finished work has built on the outcomes of {min(used)!r}; to try its failed "
                f"items again, and what follows, start another run with reuse={self.settings.id!r}"
            )
        return bool(failed)

    def _should_reopen(self, record: Record) -> bool:
        endings = (e for e in reversed(record.entries) if e.kind in ("run_failed", "run_cancelled"))
        error = next(endings).data.get("error")
        if self.is_evaluation and error and error["code"] == "over_budget":
            return True  # Only its batch can say which rows still fit.
        return should_reopen(self.settings, error and error["code"], _budget_of(record))

    def _look_back(self, record: Record) -> Execution:
        """The run stays ended. If the graph still fits, its values get their types back."""
        execution = self._new_execution(self.log)
        with suppress(JournalError, KeyError, TypeError, AttributeError, IndexError):
            resumed = Resumption(record, self.graph, self._new_execution, may_change=False)
            self._restore_values(resumed, record)
            execution.expander = resumed.execution.expander
        execution.status, execution.waits.inbox = self.log.status(), Inbox(self.log.entries)
        return execution

    def _restore_values(self, resumed: Resumption, record: Record) -> None:
        values, sink = resumed.values, resumed.execution.sink
        if sink.state == State.SUCCEEDED and not isinstance(sink.value, Box):
            values |= {e.seq: sink.value for e in record.entries if e.kind == "run_succeeded"}
        self.log.restore_values(values)


def _count_deaths(execution: Execution, record: Record) -> None:
    """Each task that was running when the process died may have been the cause."""
    since = max(entry.seq for entry in record.entries if entry.kind in RUN_STATUS)
    for task in list(execution.scheduler.vertices):
        if task.kind == "task" and task.state == State.QUEUED:
            suspect = quarantine.is_suspect(execution.deaths.get(task.id, 0))
            events = [e for e in record.events[task.id] if e.seq > since and e.kind in _PHASES]
            if events and events[-1].kind == ("admitted" if suspect else "started"):
                execution.process_died(task)


def needs_undoing(log: Log) -> bool:
    """Whether to cancel this run takes its code, since it has work to undo."""
    record = Record(log.entries)
    return log.status() not in ENDED and bool(record.undos or undoing.still_done(record))


def cancel_recorded(log: Log, now: float, by: str | None = None) -> None:
    """Cancel a run that nothing is driving. This needs none of its code, and undoes nothing."""
    with log.folded() as fold:
        if fold.status in ENDED:
            return
        left = [record for record in fold.nodes.values() if record.status not in FINISHED]
        batches = {record.id for record in fold.nodes.values() if record.kind == "each"}
    for record in left:
        data = {"batch": record.parent} if record.parent in batches else NO_DATA
        log.append(now, "cancelled", record.id, record.attempts, data)
    log.append(now, "run_cancelled", data=undoing.leftovers(Record(log.entries)) | by_whom(by))


def _budget_of(record: Record) -> Budget | None:
    budgets = [e.data["budget"] for e in record.entries if e.node is None and "budget" in e.data]
    return Budget(**budgets[-1]) if budgets else None


def budget_data(budget: Budget | None) -> RunResumed:
    if budget is None:
        return {}
    return {"budget": {"tokens": budget.tokens, "cost": budget.cost, "calls": budget.calls}}


@dataclass(frozen=True)
class Preview:
    """Ids of nodes. `runs` has only those known so far, since a flow may add more."""

    keeps: list[str] = field(default_factory=list)  # Finished tasks.
    runs: list[str] = field(default_factory=list)
    asks: list[str] = field(default_factory=list)  # Approvals that would be waiting.
    changes: list[Difference] = field(default_factory=list)
    refused: list[Difference] = field(default_factory=list)
    advice: str = ""


def preview(opening: Opening) -> Preview:
    """This changes `opening.log`, so that must not be the log of a run's owner."""
    try:
        execution = opening.open(crashed=False)
    except GraphChanged as refusal:
        return Preview(refused=refusal.differences, advice=refusal.advice)
    nodes = execution.scheduler.vertices
    work = [live for live in nodes if live.kind in ("task", "each", "recorded")]
    unopened = [live for live in nodes if live.kind in ("flow", "step") and not live.attempt]
    return Preview(
        keeps=[live.id for live in work if live.state == State.SUCCEEDED],
        runs=[live.id for live in work + unopened if State.UNUSED < live.state < State.SUCCEEDED],
        asks=execution.waits.questions,
        changes=opening.differences,
    )
