"""The items of one `each` node: which come in next, what answers each, and how the node ends.

An item that has ended before costs one lookup. One that was under way is resumed. One whose input
or code has changed is built again, and takes from its last log what still fits.
"""

from __future__ import annotations

import hashlib
import weakref
from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from dagflow._batches.feed import Feed
from dagflow._batches.item import Item
from dagflow._batches.shelf import JournalShelf, MemoryShelf
from dagflow._batches.tally import Tally
from dagflow._engine import undoing
from dagflow._engine.execution import Execution, SetTimer
from dagflow._engine.item_names import Named, Namer
from dagflow._engine.live_node import LiveNode
from dagflow._engine.record import Record
from dagflow._errors import GraphError, JournalError, Severity
from dagflow._graph.each import Each
from dagflow._graph.node import Node
from dagflow._history.events import Ended, Entry, ErrorData, RunEnded
from dagflow._history.fold import usage_of
from dagflow._history.log import Log
from dagflow._history.records import ENDED
from dagflow._journal.outcomes import Head
from dagflow._resume.resume import GraphChanged
from dagflow._resume.reuse import Reuse
from dagflow._same_call.walk import UNKNOWN

if TYPE_CHECKING:
    from dagflow._batches.batches import Batches

_AT_ONCE = 500  # Items that are looked up together, before the loop gets a turn.
_NODES_OF_AN_ITEM = 2**32


class Inputs:
    """The items of an `each` node that is ready, as they are named."""

    def __init__(self, run: Execution, live: LiveNode) -> None:
        work, args = cast(Each, live.spec.each), run.arguments(live)[0]
        values = args[len(args) - len(work.outer) :]
        self.outer = dict(zip((node._serial for node in work.outer), values, strict=True))
        self.items = work.read(live.spec.name, args)
        self._namer = Namer(work.key, run.expander.identity.value(values) if values else "")
        self._digest = hashlib.blake2b(digest_size=10)

    def name(self, item: Any) -> Named:
        named = self._namer(item)
        self._digest.update(f"{named.name} {named.stamp}\n".encode(errors="surrogatepass"))
        return named

    @property
    def digest(self) -> str:
        return self._digest.hexdigest()


class Batch:
    def __init__(self, owner: Batches, live: LiveNode, each: LiveNode) -> None:
        """`live` is the `each` node itself, or its undo."""
        self.owner, self.run, self.live, self.id = owner, owner.run, live, each.id
        self.since = self.run.log.seq
        self.open: dict[Item, None] = {}
        self.stirred: dict[Item, None] = {}  # Something has happened to these.
        self.unsaved: dict[Item, None] = {}
        self.told: set[str] = set()  # Waits that the run's log knows of.
        self.ended = array("q")  # Positions, in the order in which their items ended.
        self.tally = Tally(self.run.clock())
        self._each, self._work = each, cast(Each, live.spec.each)
        self._at_work: set[Item] = set()
        self._asking = self._count = 0
        self._undoable: list[Item] = []
        self._is_undoing = live is not each
        self._failure: tuple[ErrorData, Severity] | BaseException | None = None
        self._not_undone: list[str] = []
        self._timer: SetTimer | None = None
        self._has_news = True
        self.commit = 0  # The last that has any of its items.
        self._inputs = Inputs(self.run, live)
        self._feed = Feed(self._inputs.items, owner.wake)
        weakref.finalize(self, self._feed.close)
        self.shelf: MemoryShelf | JournalShelf = owner.shelf_for(each, self._work)
        if isinstance(self.shelf, JournalShelf) and self.shelf.has_past:
            told = (e for e in self.run.log.entries if e.kind == "usage" and e.node == self.id)
            self.tally.restore(self.shelf.table.spent(), told)
            for data in self.tally.untold():  # Its last process died before it could tell.
                self.run.ledger.settle(None, usage_of(data))
                self.run.emit("usage", each, cast(Any, data))

    # What the run asks

    @property
    def is_busy(self) -> bool:
        return bool(self._at_work) or self.is_reading or self._is_ending

    @property
    def _is_ending(self) -> bool:
        is_left = self._at_work if self._failure else self.open
        return not (self.live.over or self._takes_more or is_left)

    @property
    def is_reading(self) -> bool:
        return self._takes_more and self._room > 0

    @property
    def _takes_more(self) -> bool:
        # An evaluation that has spent its budget still shows every row that it has.
        looks_on = isinstance(self._failure, tuple) and self._work.is_kept_current
        return not (self.live.over or (self._failure and not looks_on) or self._feed.is_done)

    @property
    def _room(self) -> int:
        """Until every recorded wait is found again, an answer to it cannot be taken."""
        is_searching = self.id in self.run.waits.expected.values()
        held = len(self._at_work) if is_searching else len(self.open) - self._asking
        return self._work.window - held

    def advance(self, *, may_read: bool) -> bool:
        """False if there was nothing to do."""
        moved = self.settle()
        if may_read and self.is_reading:
            moved = self._read() or moved
        if not (self.live.over or self._takes_more):
            self.run.waits.forget(self.id)
            if self._is_ending and self.owner.is_committed(self):  # Its outcomes are read back.
                self._conclude()
                return True
        if self._has_news and not self.live.over and self._timer not in self.run._timers:
            self._timer = self.run._set_timer(self.tally.pause(self.run.clock()), self.report)
        return moved

    def settle(self) -> bool:
        moved, stirred = bool(self.stirred), self.stirred
        while stirred:
            item = next(iter(stirred))
            item.settle()
            del stirred[item]
            if item._has_undos and not self.tally.has_undos:
                self._note_undos()
            if item.status == "running" and item in self._at_work:
                continue
            if item in self.open:
                self._note_status(item)
        return moved

    def _note_status(self, item: Item) -> None:
        was_asking, item.is_asking = item.is_asking, item.status == "paused" and item.asks
        self._asking += item.is_asking - was_asking
        self._has_news = True
        if item.status == "running":
            return self._at_work.add(item)
        self._at_work.discard(item)
        if item.status in ENDED:
            self._close(item)

    def saved(self) -> None:
        for item in self.unsaved:
            if item not in self.open and hasattr(item, "sink"):
                item.let_go()
        self.unsaved.clear()

    def report(self) -> None:
        run, waiting = self.run, len(self.open) - len(self._at_work)
        for data in self.tally.untold():
            run.emit("usage", self._each, cast(Any, data))
        if self._has_news and not self._is_undoing:
            is_whole = self._feed.is_done and not (self._failure or self.live.over)
            total = self._count if is_whole else self._feed.total
            counts = self.tally.counts(run.clock(), len(self._at_work), waiting, total)
            run.emit("progress", self._each, cast(Any, counts))
        self._has_news = False

    def interrupt(self) -> None:
        for item in [*self._at_work]:
            item.interrupt()
            self.stirred[item] = None

    def cancel(self, cause: RunEnded) -> None:
        for item in [*self.open]:
            if item.ending is None:
                item._end("cancelled", cause)
                item.touch()
        self.settle()
        self.run.waits.forget(self.id)
        self.report()
        if not self.tally.has_undos and not self.shelf.has_past:
            self._feed.close()

    def undo(self, live: LiveNode) -> None:
        """Go on as the undo of its node: take back what its items have done."""
        self.live, self._is_undoing, self._failure = live, True, None
        if not self.shelf.has_past:
            self._feed.close()
        for item in self._undoable:
            self.open[item] = None
            item.take_back()
        self._undoable = []

    # Items coming in

    def _read(self) -> bool:
        # Only an item that is not recalled takes a place, but nothing shows which those are.
        items = self._feed.take(min(self._room, _AT_ONCE))
        named = []
        try:
            for item in items:
                named.append(self._inputs.name(item))
        except Exception as error:
            self._failure = error
        found = self.shelf.find([each.name for each in named]) if named else {}
        for each in named:
            self._count += 1
            self._admit(each, self._count - 1, *found.get(each.name, (0, None)))
        self._has_news |= bool(named)
        self.owner.items_read += len(named)
        if self._count >= _AT_ONCE:
            self.owner.spare_the_collector()
        return bool(named)

    def _admit(self, named: Named, position: int, number: int, head: Head | None) -> None:
        shelf, settings = self.shelf, self.run.settings
        is_own = shelf.is_own(number)
        if self._is_undoing:
            shelf.place(position, number)
            if is_own and (head is None or "undo" in head.more):
                self._take_back(named, position, number, head)
            return
        # One that may yet have to be undone is opened again, though nothing in it runs.
        is_needed = is_own and head and "undo" in head.more and head.status == "succeeded"
        if head is not None and not is_needed and self._stands(named, head, is_own):
            shelf.place(position, number)
            self.tally.recalled += 1
            return self._count_end(position, head.status)
        if self._failure and self._work.is_kept_current:
            return shelf.place(position, number)
        history = shelf.history(number) if number else self._work.older_history(named.item)
        graph = self._wire(named)
        is_same = is_own and history and history[0].data.get("given") == named.stamp
        if is_same and (head is None or not self._work.is_kept_current):
            try:
                retry = head is not None and head.status != "succeeded"
                item = self._resumed(graph, named, history, retry=retry)
            except GraphChanged:
                if not self._work.is_kept_current:
                    raise
            else:
                item.has_end = head is not None
                self.tally.recalled += item.status == "succeeded"
                return self._join(item, position, number)
        item = self._new_item(named, Log(), None)
        item.number = shelf.next_number()
        if history:
            if self._work.is_kept_current and head is not None:
                item.earlier = shelf.outcome(number)
            elif self._work.is_kept_current:
                item.earlier = self._work.outcome_of(history, None)
            if not (
                settings.retry_failed and item.earlier and self._work.starts_over(item.earlier)
            ):
                item.pasts.append(self._reusing(item, history, is_recorded=bool(number)))
        item.code = self.owner.code_of(self._work, named.item)
        self._join(item, position, item.number)
        item.emit("run_started", None, {"salt": item.salt, "format": 3, "given": named.stamp})
        try:
            item.start(graph)
        except GraphError as error:
            item.stop("failed", error)

    def _stands(self, named: Named, head: Head, is_own: bool) -> bool:
        """Whether an item that has ended is the outcome of this one."""
        if head.stamp != named.stamp or head.status == "cancelled":
            return False
        is_retried = self.run.settings.retry_failed or not is_own
        if head.status == "failed" and (is_retried or head.more.get("code") == "over_budget"):
            return False
        if is_own and not self._work.is_kept_current:
            return True
        if not is_own and (named.stamp.endswith(UNKNOWN) or self.owner.redo):
            return False
        return self.owner.still_holds(self._work, named.item, head, is_own=is_own)

    def _wire(self, named: Named) -> Node[Any]:
        return self.run.expander.wire_item(self._work, named.item)

    def _new_item(self, named: Named, log: Log, record: Record | None) -> Item:
        run, id = self.run, f"{self.id}/{named.name}"
        salt = record.salt if record else f"{run.salt[:12]} {self.shelf.last_number + 1:x}"
        item = Item(
            run.settings,
            log,
            run.values,
            run.clock,
            salt=salt,
            chance=run.chance,
            durations=run.durations,
            within=None if record else run,
        )
        item.named, item.id, item.at_rest = named, id, run.at_rest
        item.expander.work_inside(run.expander, self._each, id, self._inputs.outer)
        item.scheduler.put_in_line(self._each.rank, self.owner.next_place() * _NODES_OF_AN_ITEM)
        item.calls = run.calls and run.calls.for_item(item.expander)
        item.keys |= record.keys if record else {}
        return item

    def _resumed(
        self, graph: Node[Any], named: Named, history: list[Entry], *, retry: bool
    ) -> Item:
        log = Log()
        log.extend(history)
        opening = replace(
            self.owner.opening,
            graph=graph,
            settings=replace(self.run.settings, retry_failed=retry),
            log=log,
            clock=self.run.clock,
            make_item=lambda log, record: self._new_item(named, log, record),
            known=self.owner.known,
        )
        item = cast(Item, opening.open(may_reopen=retry or self._work.is_kept_current))
        item.saved, item.is_named, item.has_parts = len(history), True, True
        return item

    def _reusing(self, item: Item, history: list[Entry], *, is_recorded: bool) -> Reuse:
        old, _ = undoing.rewound(Record(history), history, every=True)
        old.parts, old.moved = self.owner.known.parts, self.owner.known.moved
        stands = self._work.is_kept_current and not self.run.settings.retry_failed
        return Reuse(
            old,
            item,
            old.rows.keys() - old.retired.keys(),
            redo=old.named(self.owner.redo),
            same_call=is_recorded,
            is_own=not is_recorded,
            retry=None if stands else self.run.settings.retry_failed,
        )

    def _join(self, item: Item, position: int, number: int) -> None:
        item.position, item.number = position, number
        self.shelf.place(position, number)
        self.open[item] = None
        self._at_work.add(item)
        item.join(self)

    def _take_back(self, named: Named, position: int, number: int, head: Head | None) -> None:
        retry = head is not None and head.status != "succeeded"
        if retry and not self.run.settings.retry_failed:
            return self._not_undone.append(named.name)
        try:
            item = self._resumed(self._wire(named), named, self.shelf.history(number), retry=retry)
        except JournalError:
            return self._not_undone.append(named.name)
        item.has_end = head is not None
        self._join(item, position, number)
        item.take_back()

    # Items going out

    def _close(self, item: Item) -> None:
        del self.open[item]
        status, error = self.shelf.keep(item)
        if item.status == "succeeded" and item._undoable:
            self._undoable.append(item)
        if self._is_undoing or self.live.over:
            self._not_undone += [item.named.name] * item.is_still_done
        elif error is not None and error["code"] == "over_budget":
            self._failure = self._failure or (error, Severity.FATAL)
        else:
            self._count_end(item.position, status)

    def _count_end(self, position: int, status: str) -> None:
        self.ended.append(position)
        if status == "succeeded":
            self.tally.succeeded += 1
        else:
            self.tally.failed += 1

    def _note_undos(self) -> None:
        """In the commit that starts the first of them."""
        self.tally.has_undos = self._has_news = True
        if not self._is_undoing:
            self.run.note_undoable(self._each)
            self.report()

    def _conclude(self) -> None:
        run, live = self.run, self.live
        self._failure = failure = self._failure or self._feed.error
        if failure is not None:
            self.cancel({"error": failure[0]} if isinstance(failure, tuple) else {})
            if self._at_work:  # They are undoing.
                return None
        self._has_news = True
        self.report()
        if isinstance(failure, tuple):
            return run.fail(live, *failure)
        if failure is not None:
            return run.raised(live, failure)
        if not self._is_undoing:
            data: Ended = {"digest": self._inputs.digest, "failed": self.tally.failed}
            return run.succeed(live, self.shelf.finish(live, self.tally.failed), data)
        if gone := self.shelf.count_unplaced():
            self._not_undone.append(f"{gone:,} that are no longer among its items")
        if not self._not_undone:
            return run.succeed(live, run.values.exact(live, None, None))
        some = ", ".join(self._not_undone[:10]) + ", …" * (len(self._not_undone) > 10)
        run.raised(live, GraphError(f"these items of {self.id!r} are not undone: {some}"))

    def outcomes(self, start: int, stop: int) -> Sequence[Any]:
        """A stretch of them, in the order in which they ended."""
        return self.shelf.outcomes(self.ended[start:stop])


def has_same_items(run: Execution, live: LiveNode, digest: str | None) -> bool:
    inputs = Inputs(run, live)
    with suppress(GraphError):
        for item in inputs.items:
            inputs.name(item)
    return inputs.digest == digest
