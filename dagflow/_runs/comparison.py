"""Two runs side by side."""

from __future__ import annotations

import html
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from dagflow._engine.identity import Identity, is_exact
from dagflow._engine.live_node import Watched
from dagflow._history.events import ABSENT, Box
from dagflow._history.records import WAITS, NodeRecord, Snapshot, Usage
from dagflow._journal.store import Stored
from dagflow._views.boxes import elapsed
from dagflow._views.folding import Folding
from dagflow._views.lanes import length_of
from dagflow._views.text import duration, one_line, spent
from dagflow._views.wiring import Wiring

Change = Literal["same", "changed", "unknown", "new", "gone"]
_MOST_SHOWN = 200


@dataclass(frozen=True)
class NodeChange:
    """`why` says how the later run got its result. Each pair is of before and after.

    The `change` is `unknown` if a value was freed, or cannot be compared.
    """

    node: str
    change: Change
    why: str
    status: tuple[str | None, str | None]
    seconds: tuple[float | None, float | None]
    usage: tuple[Usage | None, Usage | None]


@dataclass(frozen=True)
class RunComparison:
    """`nodes` has each box of the two pictures, by id. Each pair is of before and after."""

    nodes: dict[str, NodeChange]
    seconds: tuple[float, float]
    usage: tuple[Usage, Usage]

    def _table(self) -> Iterator[list[str]]:
        yield ["node", "result", "why", "time", "spent"]
        shown = [row for row in self.nodes.values() if (row.change, row.why) != ("same", "reused")]
        for row in shown[:_MOST_SHOWN]:
            moved = all(row.status) and row.status[0] != row.status[1]
            result = " → ".join(map(str, row.status)) if moved else row.change
            yield [one_line(row.node, 80), result, one_line(row.why, 80), *_costs(row)]
        if (more := len(shown) - _MOST_SHOWN) > 0:
            yield [f"and {more:,} more", "", "", "", ""]
        kept = len(self.nodes) - len(shown)
        yield ["the run", "", f"{kept:,} of {len(self.nodes):,} reused", *_costs(self)]

    def __repr__(self) -> str:
        table = [*self._table()]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)

    def _repr_html_(self) -> str:
        rows = (
            "".join(f'<{tag} style="text-align:left">{html.escape(c)}</{tag}>' for c in row)
            for n, row in enumerate(self._table())
            for tag in ["td" if n else "th"]
        )
        return f'<table class="tex2jax_ignore"><tr>{"</tr><tr>".join(rows)}</tr></table>'


def _costs(pair: NodeChange | RunComparison) -> list[str]:
    times = ["-" if seconds is None else duration(seconds) for seconds in pair.seconds]
    used = [", ".join(spent(usage)) if usage else "" for usage in pair.usage]
    return [" → ".join(times), " → ".join(each or "-" for each in used) * any(used)]


def compare(before: Snapshot, after: Snapshot) -> RunComparison:
    old, new = (Folding(Wiring(snapshot)).members for snapshot in (before, after))
    nodes = {}
    for id in new | old:
        a, b = old.get(id), new.get(id)
        nodes[id] = NodeChange(
            id,
            _change(a[0], b[0]) if a and b else "new" if b else "gone",
            _why(b) if b else "",
            (a[0].status if a else None, b[0].status if b else None),
            (elapsed(a or (), before.time), elapsed(b or (), after.time)),
            (a[0].total_usage if a else None, b[0].total_usage if b else None),
        )
    return RunComparison(nodes, (length_of(before), length_of(after)), (before.usage, after.usage))


def _why(box: list[NodeRecord]) -> str:
    if box[0].metadata.get("set_by_hand"):
        return "set by hand"
    if box[0].status == "skipped":
        return "not needed" if box[0].error is None else "an input failed"
    work = [record for record in box if record.kind in ("task", "each", *WAITS)]
    ran = [record for record in work if record.times and record.reason not in ("reused", "cached")]
    if not ran:
        return next((record.reason for record in work if record.status == "succeeded"), "") or ""
    return next((str(r.metadata["ran_again"]) for r in ran if "ran_again" in r.metadata), "it ran")


def _change(before: NodeRecord, after: NodeRecord) -> Change:
    if before.status != after.status or after.status != "succeeded":
        is_same = (before.status, str(before.error)) == (after.status, str(after.error))
        return "same" if is_same else "changed"
    held = before._value, after._value
    if all(isinstance(each, Stored) for each in held):
        a, b = (each.read() for each in held)
        if not (a.startswith(b"s") or b.startswith(b"s")):  # What is only for show may be partial.
            return "same" if a == b else "changed"
        if any(each.value is ABSENT for each in held) and a == b:
            return "unknown"
    if all(isinstance(each, Watched) for each in held):
        return "same" if held[0].read() == held[1].read() else "changed"
    values: list[Any] = [each.get() if isinstance(each, Box) else each for each in held]
    digests = [*map(Identity(lambda _: None).value, values)]
    if any(value is ABSENT for value in values) or not all(map(is_exact, digests)):
        return "unknown"
    return "same" if digests[0] == digests[1] else "changed"
