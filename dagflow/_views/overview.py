"""A run in words: what happened, what set its length, and where tokens and cost went."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from dagflow._history.records import NO_USAGE, Snapshot, Usage
from dagflow._views.critical import critical_path, seconds_in
from dagflow._views.details import value_text
from dagflow._views.picture import Picture, draw
from dagflow._views.text import deadline_text, dollars, duration, one_line, printable
from dagflow._views.wiring import short_id

if TYPE_CHECKING:
    from rich.console import RenderableType

_MOST_ROWS = 60


def summary(snapshot: Snapshot) -> RenderableType:
    from rich.console import Group
    from rich.text import Text

    from dagflow._views.terminal import Encodable

    picture = draw(snapshot)
    parts: list[RenderableType] = [Text(line, "bold") for line in picture.title]
    parts.append(Text(picture.subtitle or "not run"))
    sections = {
        "Nodes": _nodes(picture),
        "Critical path": _critical(snapshot, picture),
        "Tokens and cost": _usage(snapshot, picture),
        "Waiting for approval": _approvals(snapshot),
        "Signals and deadlines": _deadlines(snapshot),
        "Errors": _errors(snapshot),
    }
    for title, section in sections.items():
        if content := list(section):
            parts += [Text(), Text(title, "bold"), *content]
    return Encodable(Group(*parts))


def _table(rows: list[list[str]], heads: tuple[str, ...] = ()) -> RenderableType:
    from rich.table import Table
    from rich.text import Text

    from dagflow._views.terminal import STYLES

    table = Table(box=None, show_header=bool(heads), header_style="dim", padding=(0, 0, 0, 2))
    for index, head in enumerate(heads or [""] * len(rows[0])):
        table.add_column(head, justify="right" if heads and index else "left", overflow="fold")
    for row in rows[:_MOST_ROWS]:
        table.add_row(*(Text(cell, STYLES.get(cell, "")) for cell in row))
    if len(rows) > _MOST_ROWS:
        table.add_row(f"and {len(rows) - _MOST_ROWS:,} more")
    return table


def _nodes(picture: Picture) -> Iterator[RenderableType]:
    rows = []
    for box in sorted(picture.boxes, key=lambda box: picture.ranks[box.id]):
        facts = [*(box.note if box.shape == "fan" else ()), *box.facts, " ".join(box.cause)]
        rows.append([" ".join(box.title), box.status or "", " · ".join(filter(None, facts))])
    if rows:
        yield _table(rows)


def _critical(snapshot: Snapshot, picture: Picture) -> Iterator[RenderableType]:
    path = critical_path(snapshot)
    if not path.nodes:
        return
    boxes = dict.fromkeys(picture.folding.box_of.get(node, node) for node in path.nodes)
    names = [one_line(short_id(snapshot.nodes[box]), 60) for box in boxes]
    if len(names) > 20:
        names[10:-10] = [f"({len(names) - 20:,} more)"]
    shares = {
        "running": path.running,
        "waiting for slots": path.queued,
        "backoff": path.backoff,
        "waiting for people, time or signals": path.waiting,
    }
    if (rest := path.length - sum(shares.values())) > max(1.0, path.length / 20):
        shares["the engine, or before a resume"] = rest
    rows = [["path", " -> ".join(names)], ["length", duration(path.length)]]
    for name, seconds in shares.items():
        if path.length and (seconds or name == "waiting for slots"):
            rows.append([f"  {name}", f"{duration(seconds)} ({seconds / path.length:.0%})"])
    queued = sum(seconds_in(r, "queued", snapshot.time) for r in snapshot.nodes.values())
    yield _table([*rows, ["slot waits of all nodes", duration(queued)]])


def _usage(snapshot: Snapshot, picture: Picture) -> Iterator[RenderableType]:
    if not snapshot.usage.calls:
        return
    by_node: dict[str, Usage] = {}
    for box in picture.boxes:
        name = " ".join(box.title)
        records = (record for group in box.groups for record in group)
        by_node[name] = sum((record.usage for record in records), by_node.get(name, NO_USAGE))
    splits: dict[str, Mapping[str, Usage]] = {
        "total": {"": snapshot.usage},
        "model": snapshot.usage.by_model,
        "worker": snapshot.usage.by_worker,
        "node": by_node,
    }
    rows = [
        [
            f"{split} {one_line(name, 40)}",
            *(f"{n:,}" for n in (usage.calls, usage.input_tokens, usage.output_tokens)),
            dollars(usage.cost),
        ]
        for split, usages in splits.items()
        for name, usage in sorted(usages.items(), key=lambda item: -item[1].tokens)
        if usage.calls
    ]
    yield _table(rows, ("", "calls", "tokens in", "tokens out", "cost"))


def _approvals(snapshot: Snapshot) -> Iterator[RenderableType]:
    rows = [
        [printable(r.id), printable(f"{r.metadata.get('question') or ''}\n{value_text(r)}".strip())]
        for r in snapshot.nodes.values()
        if r.kind == "approval" and r.status == "waiting"
    ]
    if rows:
        yield _table(rows)


def _deadlines(snapshot: Snapshot) -> Iterator[RenderableType]:
    rows = [
        [printable(r.id), r.kind, deadline_text(r)]
        for r in snapshot.nodes.values()
        if r.status == "waiting" and (r.kind == "signal" or r.deadline is not None)
    ]
    if rows:
        yield _table(rows)


def _errors(snapshot: Snapshot) -> Iterator[RenderableType]:
    errors = {r.error.node: r.error for r in snapshot.nodes.values() if r.error}
    if errors:
        yield _table([[printable(node), one_line(error, 500)] for node, error in errors.items()])
