"""All the batches of one run in this process, as its execution, driver and recorder see them."""

from __future__ import annotations

import functools
import gc
import itertools
import weakref
from collections.abc import Callable
from typing import Any, Protocol, cast

from dagflow._batches.batch import Batch, has_same_items
from dagflow._batches.shelf import JournalShelf, MemoryShelf
from dagflow._engine.execution import Execution
from dagflow._engine.live_node import LiveNode
from dagflow._engine.record import Record
from dagflow._errors import JournalError
from dagflow._graph.each import Each
from dagflow._graph.spec import Definition
from dagflow._history.events import Call, Entry, RunEnded
from dagflow._journal.items import Changes, ItemTable
from dagflow._journal.outcomes import Head
from dagflow._journal.recorder import Recorder
from dagflow._resume.opening import Opening
from dagflow._same_call.walk import stamp_of

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_IN_ONE_TURN = 2000  # Items that are read before the event loop gets a turn.


class Home(Protocol):
    """The session that the run is in."""

    recorder: Recorder | None
    fork_of: str | None
    is_watched: bool

    def wake(self) -> None:
        """Have the run's driver look again. For any thread."""


def _call_if_alive(method: weakref.WeakMethod[Callable[[], None]]) -> None:
    if (bound := method()) is not None:
        bound()


class Batches:
    def __init__(self, run: Execution, opening: Opening, home: Home) -> None:
        self.run, self.opening = run, opening
        wake = weakref.WeakMethod(home.wake)  # A source's thread must not keep a run alive.
        self.wake: Callable[[], None] = functools.partial(_call_if_alive, wake)
        self.by_id: dict[str, Batch] = {}
        self.heard: list[Entry] | None = None  # Items' events, if anyone watches.
        self.items_read = 0
        self.next_place = itertools.count(1).__next__
        self._home = home
        self._restore_collector: Callable[[], object] = bool
        self._ready: list[LiveNode] = []
        self._active: dict[Batch, None] = {}
        self._last_number: list[int] = []
        self._verdicts: dict[tuple[str, Definition | None, bool], bool] = {}
        self._was_finished = opening.log.status() == "succeeded"

    # For the execution

    def ready(self, live: LiveNode) -> None:
        self._ready.append(live)

    def cancelled(self, live: LiveNode, cause: RunEnded) -> None:
        if (batch := self.by_id.get(live.id)) is not None:
            batch.cancel(cause)
        self.run.waits.forget(live.id)

    @property
    def is_busy(self) -> bool:
        return bool(self._ready) or any(batch.is_busy for batch in self._active)

    @property
    def is_reading(self) -> bool:
        return any(batch.is_reading for batch in self._active)

    def advance(self, *, is_first: bool) -> bool:
        """False once there is nothing more to do in this turn of the loop."""
        self.items_read *= not is_first
        moved = bool(self._ready)
        while self._ready:
            if not (live := self._ready.pop(0)).over:
                self._begin(live)
        for batch in [*self._active]:
            moved = batch.advance(may_read=self.items_read < _IN_ONE_TURN) or moved
            if self._home.recorder is None:
                batch.saved()
            if batch.live.over and not (batch.open or batch.unsaved):
                del self._active[batch]
        if not moved and self.items_read >= _IN_ONE_TURN:
            self.wake()
        return moved

    def _begin(self, live: LiveNode) -> None:
        if self._home.is_watched and self.heard is None:
            self.heard = []
        run, undoes = self.run, live.spec.undoes
        each = live if undoes is None else run.expander.live_of(undoes)
        if (batch := self.by_id.get(each.id)) is None:
            batch = self.by_id[each.id] = Batch(self, live, each)
        if undoes is not None:
            batch.undo(live)
        run.begin(live)
        self._active[batch] = None

    def rest(self, *, is_interrupted: bool) -> None:
        self._restore_collector()
        for batch in self._active:
            if is_interrupted:
                batch.interrupt()
            batch.report()

    def change(self, live: LiveNode, record: Record) -> str | None:
        """Why a batch that has ended may not give the same outcomes now."""
        is_same = has_same_items(self.run, live, record.ends[live.id].data.get("digest"))
        return None if is_same else "its items changed"

    # For the recorder

    @property
    def has_changes(self) -> bool:
        return any(batch.unsaved or batch.tally.has_spent for batch in self.by_id.values())

    def changes(self) -> Changes:
        changes = Changes()
        for batch in self.by_id.values():
            shelf = cast(JournalShelf, batch.shelf)
            for item in batch.unsaved:
                shelf.save(item, changes)
            if batch.unsaved and self._home.recorder is not None:
                batch.commit = self._home.recorder.begun + 1
            batch.saved()
            shelf.tidy(changes)
            if batch.tally.has_spent:
                batch.tally.has_spent = False
                changes.others += shelf.table.spending(batch.tally.spent())
        return changes

    # For a batch

    def spare_the_collector(self) -> None:
        """Until the run rests. By default it would look at each open item again and again."""
        if 0 < (before := gc.get_threshold())[0] < _OBJECTS_BETWEEN_COLLECTIONS:
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *before[1:])
            self._restore_collector = weakref.finalize(self, gc.set_threshold, *before)

    def is_committed(self, batch: Batch) -> bool:
        recorder = self._home.recorder
        # A run that was paused has another recorder, which counts afresh.
        return not recorder or not (
            batch.unsaved or recorder.finished < batch.commit <= recorder.begun
        )

    def shelf_for(self, each: LiveNode, work: Each) -> MemoryShelf | JournalShelf:
        run, recorder = self.run, self._home.recorder
        lent, lender, is_own = run.lenders.pop(each, (None, "", False))
        if lent is not None and not is_own:
            self._learn(each, lent)
        if recorder is None:
            shelves = run.settings.reused_items or {}
            return MemoryShelf(
                work, run.values.recorded or work.is_kept_current, shelves.get(lender)
            )
        store, table = recorder.store, ItemTable(recorder.store, recorder.run, each.id)
        if lent is not None and table.is_empty():
            listing = None if is_own else store.find(self._home.fork_of or "")
            if number := listing.number if listing else recorder.run * is_own:
                table.borrow(ItemTable(store, number, lender), recorder.claim)
        self._last_number = self._last_number or [table.last_number()]
        return JournalShelf(work, table, self._last_number)

    def _learn(self, each: LiveNode, lent: Record) -> None:
        """What the borrowed items rest on must outlast the run that they come from."""
        data: Call = {"parts": lent.parts, "moved": lent.moved}  # type: ignore[typeddict-unknown-key]
        self.run.emit("learned", each, cast(Any, data))
        self.known.parts |= lent.parts
        self.known.moved |= lent.moved

    @functools.cached_property
    def known(self) -> Record:
        """It has the parts of the digests that items refer to."""
        return Record(self.run.log.entries)

    @functools.cached_property
    def redo(self) -> list[str]:
        names: list[str] = self.run.log.entries[0].data.get("redo", [])
        return [name for name in names if name not in {r.name for r in self.known.rows.values()}]

    def code_of(self, work: Each, item: Any) -> str:
        return self.run.calls.code_of(work.reach_of(item)) if self.run.calls else ""

    def still_holds(self, work: Each, item: Any, head: Head, *, is_own: bool) -> bool:
        """Whether all that an ended item rested on, but for its input, is as it was."""
        if not (head.code and self._holds(head.code, work.reach_of(item), is_own)):
            return False
        if "deps" in head.more and not self._holds(head.more["deps"], None, is_own):
            return False
        return all(stamp_of(path) == stamp for path, stamp in head.more.get("files", {}).items())

    def _holds(self, digest: str, definition: Definition | None, is_own: bool) -> bool:
        if (verdict := self._verdicts.get(key := (digest, definition, is_own))) is None:
            if self.run.calls is None:
                raise JournalError("a batch with no record of its calls cannot be compared")
            leeway = {"is_own": is_own, "only_sure": is_own and not self._was_finished}
            why = self.run.calls.change_of_code(digest, definition, self.known, **leeway)
            verdict = self._verdicts[key] = why is None
        return verdict
