"""Where a batch keeps the items that have ended: in memory, or in the run's journal."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import Any

from dagflow._batches.item import Item
from dagflow._engine.faults import describe_error
from dagflow._engine.live_node import LiveNode, value_of
from dagflow._errors import JournalError
from dagflow._graph.each import Each
from dagflow._graph.primitives import Outcome
from dagflow._history.events import Entry, ErrorData
from dagflow._history.outcomes import Outcomes
from dagflow._history.records import ENDED, NodeStatus
from dagflow._journal.items import Changes, ItemTable
from dagflow._journal.outcomes import Head, outcome_of, summary_of
from dagflow._journal.store import Stored
from dagflow._journal.threads import leave_queues
from dagflow._values import codec

Ending = tuple[NodeStatus, ErrorData | None]
Found = dict[str, tuple[int, Head | None]]


def _ending(item: Item, work: Each) -> tuple[Any, Any, ErrorData | None]:
    """Its status, value and error."""
    if work.is_kept_current:
        return item.status, work.outcome_of(item.log.entries, item.earlier).value, item.error
    if item.status == "succeeded":
        return item.status, value_of(item.sink), None
    return item.status, None, item.error


class MemoryShelf:
    """With no journal. `lender` is that of the run which is reused."""

    def __init__(self, work: Each, keeps_logs: bool, lender: MemoryShelf | None) -> None:
        self.logs: dict[
            str, list[Entry]
        ] = {}  # Of all items, or those that failed or asked a model.
        self.has_past, self.last_number = False, 0
        self._work, self._keeps_logs = work, keeps_logs
        self._lent = {} if lender is None else lender.logs
        self._asked: list[str] = []
        self._outcomes: list[Any] = []

    def find(self, names: Sequence[str]) -> Found:
        self._asked = [name for name in names if name in self._lent]
        return {name: (-1 - at, None) for at, name in enumerate(self._asked)}

    def history(self, number: int) -> list[Entry]:
        return self._lent[self._asked[-1 - number]]

    def outcome(self, number: int) -> None:
        """Only an evaluation asks, and that is never lent."""

    def is_own(self, number: int) -> bool:
        return False

    def next_number(self) -> int:
        self.last_number += 1
        return self.last_number

    def place(self, position: int, number: int) -> None:
        self._outcomes.append(None)

    def keep(self, item: Item) -> Ending:
        status, value, error = _ending(item, self._work)
        self._outcomes[item.position] = outcome_of(item.id, item.named.key, status, value, error)
        if self._keeps_logs or error is not None or item.has_asked:
            self.logs[item.named.name] = item.log.entries
        return status, error

    def outcomes(self, positions: Sequence[int]) -> Sequence[Outcome[Any]]:
        return [self._outcomes[position] for position in positions]

    def finish(self, live: LiveNode, failed: int) -> Any:
        self._lent = {}
        return live.execution.values.shown(live, Outcomes([*self._outcomes], failed))

    def count_unplaced(self) -> int:
        return 0


class JournalShelf:
    def __init__(self, work: Each, table: ItemTable, numbers: list[int]) -> None:
        """`numbers` holds the last that any of the run's batches has given out."""
        self.table, self.has_past = table, not table.is_empty()
        self._work, self._last = work, numbers
        self._numbers = array("q")  # By position.
        self._ends: dict[Item, tuple[Head, list[Any], bytes | None]] = {}
        self._is_finished = False

    @property
    def last_number(self) -> int:
        return self._last[0]

    def find(self, names: Sequence[str]) -> Found:
        return self.table.find(names) if self.has_past else {}

    def history(self, number: int) -> list[Entry]:
        return self.table.history(number)

    def outcome(self, number: int) -> Outcome[Any]:
        return self.table.outcomes([number])[0]  # type: ignore[no-any-return]

    def is_own(self, number: int) -> bool:
        return self.table.is_own(number)

    def next_number(self) -> int:
        self._last[0] += 1
        return self._last[0]

    def place(self, position: int, number: int) -> None:
        self._numbers.append(number)

    def keep(self, item: Item) -> Ending:
        status, value, error = _ending(item, self._work)
        if item.saved == len(item.log.entries):  # It was opened only in case it must be undone.
            return status, error
        blob = None
        try:
            if status == "succeeded" or value is not None:
                held = None if self._work.is_kept_current else item.sink.value
                is_plain = type(held) is Stored and held.blob and held.blob.startswith(b"j")
                blob = held.blob if held and is_plain else codec.encode_alone(value, item.id)
        except JournalError as refused:
            if self._work.is_kept_current:
                blob = codec.encode_alone(codec.showable(value), item.id)
            else:
                status, error = "failed", describe_error(refused, item.sink.id)
        more = item.calls.of_item(item.code, item.named.paths, value) if item.calls else {}
        if error is not None and error["code"]:
            more["code"] = error["code"]
        if item._has_undos and item.is_still_done:
            more["undo"] = True
        head = Head(status, item.named.stamp, "" if more.pop("unsettled", 0) else item.code, more)
        self._ends[item] = head, [item.id, item.named.key, status, None, error], blob
        return status, error

    def save(self, item: Item, changes: Changes) -> None:
        number, entries, end = item.number, item.log.entries, self._ends.pop(item, None)
        if not item.is_named:
            item.is_named = True
            changes.names.append(self.table.naming(item.named.name, number))
        if item.has_end and end is None and item.status in ENDED:
            return  # An attempt that was given up has reported something since.
        is_whole = item.lines is None
        fresh, item.saved = entries[0 if is_whole else item.saved :], len(entries)
        item.lines = lines = [] if item.lines is None else item.lines
        lines.append(changes.line_of(number, fresh))
        if item.expander.turns:
            changes.others += leave_queues(self.table.run, [e for e in fresh if e.node])
        if item.has_end:
            changes.reopened.append(number)
        if item.has_parts and (is_whole or end is not None):
            changes.cleared.append(number)
        item.has_parts, item.has_end = end is None, end is not None
        if end is None:
            return changes.add_part(number, len(lines), lines[-1])
        head, outcome, blob = end
        outcome[3] = blob and changes.text_of(number, blob)
        changes.add_end(number, head, outcome, lines)
        item.lines = None

    def outcomes(self, positions: Sequence[int]) -> Sequence[Outcome[Any]]:
        return self.table.outcomes([self._numbers[position] for position in positions])

    def finish(self, live: LiveNode, failed: int) -> Stored:
        self._is_finished = True
        held = Stored(live.id, summary_of(self._numbers, failed))
        held.place, held.hint = (self.table.store, self.table.run, 0), lambda: Any
        return held

    def tidy(self, changes: Changes) -> None:
        """An evaluation's rows come back with their cases, so it forgets none."""
        if self._is_finished and self.has_past and not self._work.is_kept_current:
            changes.others += self.table.keeping_only(self._numbers)
        self._is_finished = False

    def count_unplaced(self) -> int:
        placed = {*self._numbers} if self.has_past else None
        unplaced = (n for n in self.table.numbers() if placed is not None and n not in placed)
        return sum(map(self.is_own, unplaced))
