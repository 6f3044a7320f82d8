"""One item of a batch: an execution with a log of its own, on its run's slots, seats and budget.

So it retries, undoes, resumes and is reused by the same code as a run, and when it ends nothing of
it need stay in memory. Its waits are told in its run's log too, where any process can answer them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dagflow._engine import undoing
from dagflow._engine.execution import Execution
from dagflow._engine.item_names import Named
from dagflow._engine.live_node import LiveNode
from dagflow._engine.record import Record
from dagflow._history.events import NO_DATA, Entry, ErrorData
from dagflow._history.records import ENDED, WAITS
from dagflow._scheduler import State

if TYPE_CHECKING:
    from dagflow._batches.batch import Batch

_new = tuple.__new__
_TOLD = frozenset({"waiting", "decided", "refused", "taken", "succeeded", "failed", "cancelled"})


class Item(Execution):
    """It is opened alone, since opening may be tried and thrown away, and then joins its run."""

    batch: Batch | None = None
    named: Named
    id: str
    number: int
    position: int
    earlier: Any = None  # Its outcome, the last time that it ended.
    code = ""  # The digest of all that it can reach, unless that has changed since it began.
    has_asked = False
    is_asking = False  # It only waits for people, so it leaves its place to another.
    # How much of it is stored.
    saved = 0
    is_named = has_parts = has_end = False
    lines: list[bytes] | None = None

    def join(self, batch: Batch) -> None:
        run, self.batch = batch.run, batch
        run._instructions += self._instructions
        self._instructions, self.ledger = run._instructions, run.ledger
        self.slots = run.slots
        self.scheduler.share(run.scheduler, self.expander.share(run.expander))
        if (alone := self.waits) is not run.waits:
            self.waits = run.waits
            for live in alone.nodes.values():
                is_known = run.waits.adopt(live, alone.deadlines.get(live))
                batch.told.add(live.id)
                if not is_known:
                    begun = (e for e in reversed(self.log.entries) if e.kind == "waiting")
                    self._tell_run(
                        "waiting", live, next(e for e in begun if e.node == live.id).data
                    )
        if len(self.log.entries) > self.saved:
            batch.unsaved[self] = None
        self.touch()

    def touch(self) -> None:
        if self.batch is not None:
            self.batch.stirred[self] = None

    def emit(
        self, kind: str, live: LiveNode | None = None, data: Any = NO_DATA, value: Any = None
    ) -> None:
        log, batch = self.log, self.batch
        log.seq += 1
        node, attempt = (None, 0) if live is None else (live.id, live.attempt)
        log.entries.append(_new(Entry, (log.seq, self.clock(), kind, node, attempt, data, value)))
        if batch is None:
            return
        batch.unsaved[self] = None
        if live is None:
            return
        if kind == "asked":
            self.has_asked = True
        elif kind == "usage":
            batch.tally.spend(live, data)
        elif kind in _TOLD and live.kind in WAITS and (kind == "waiting" or live.id in batch.told):
            return self._tell_run(kind, live, data)
        if (heard := batch.owner.heard) is not None:
            heard.append(log.entries[-1])

    def _tell_run(self, kind: str, live: LiveNode, data: Any) -> None:
        assert self.batch is not None
        batch, value = self.batch, None
        data = {key: each for key, each in data.items() if key != "from"} | {"batch": batch.id}
        if kind == "waiting":
            (row,) = self.expander.rows([live])
            data["row"] = [*row._replace(needs=[])]
            batch.told.add(live.id)
        elif kind in ("succeeded", "failed", "cancelled"):
            batch.told.discard(live.id)
        if kind in ("waiting", "succeeded") and live.value is not None:
            value = self.values.copied(live, live.value)
        batch.run.emit(kind, live, data, value)

    def _drain(self) -> None:
        Execution._drain(self)
        if self.batch is not None:
            self.batch.stirred[self] = None

    def settle(self) -> None:
        """Does for an item what `advance` does for a run, but start nothing."""
        if self.status in ENDED:
            return
        if self.status == "pending" or self.scheduler.busy or self.sink.over:
            self.resume()
        for past in self.pasts:
            past.supply()
        self._queued.clear()
        if self._overflow is not None:
            self.stop("failed", self._overflow)
        if self._has_undos:
            self.abandoned.advance()
        self._rest_if_idle()

    def _start_ready(self) -> None:
        """Its run starts its tasks."""

    def _conclude(self) -> None:
        is_stuck = self.ending is None and not self.sink.over
        if is_stuck and self.status == "running":
            self.status = "paused"
            self.emit("run_paused")
        elif not is_stuck:
            Execution._conclude(self)

    def _come_to_rest(self, kind: str, data: Any, value: Any = None) -> None:
        if self.expander.turns and kind != "run_interrupted":
            self.at_rest(self)
        self.emit(kind, None, data or NO_DATA)

    def _finish(self) -> None:
        if self.sink.state != State.SUCCEEDED:
            return Execution._finish(self)
        self._cancel_all()
        self.status = "succeeded"
        self._come_to_rest("run_succeeded", NO_DATA)

    @property
    def asks(self) -> bool:
        """Whether it is at rest until a person or a signal comes."""
        kinds = {n.kind for n in self.scheduler.vertices if State.READY <= n.state <= State.QUEUED}
        return "delay" not in kinds and not kinds.isdisjoint(("approval", "signal"))

    @property
    def error(self) -> ErrorData | None:
        """Why it has not succeeded."""
        if self.status == "succeeded":
            return None
        ending = next(e for e in reversed(self.log.entries) if e.kind == f"run_{self.status}")
        error: ErrorData | None = ending.data.get("error")
        ends = (
            e.data
            for e in self.log.entries
            if e.kind == "failed" and error and e.node == error["node"]
        )
        return next((data["error"] for data in ends if "traceback" in data["error"]), error)

    @property
    def is_still_done(self) -> bool:
        """Whether any of its work has an undo that has not succeeded."""
        return bool(undoing.still_done(Record(self.log.entries)))

    def let_go(self) -> None:
        """Break its cycles once it is stored, which spares the collector most of its work."""
        if self.status == "succeeded" and not (self._undoable or self.abandoned.in_threads):
            for live in self.scheduler.vertices:
                live.builder = live.result = None
            self.expander.let_go()
            self.scheduler.vertices.clear()
            self.pasts.clear()
            self.calls = None
            del self.sink, self.roots, self.abandoned._execution

    def take_back(self) -> None:
        """Undo its finished work, even if it has succeeded."""
        if self.status == "succeeded":
            self.status = "pending"
        self.stop("cancelled")
        self.touch()
