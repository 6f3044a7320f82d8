"""Graphviz text. The same snapshot always gives the same text."""

from __future__ import annotations

import hashlib
import html
import re
from collections.abc import Iterator

from dagflow._dot.syntax import quoted
from dagflow._history.records import FINISHED, Snapshot
from dagflow._views.boxes import CLUSTER_FILL, CLUSTER_LINE, EDGE, FONT, INK, LOOKS, MUTED, Box
from dagflow._views.dot_records import MOST_NODES, written
from dagflow._views.picture import Cluster, Edge, Picture, draw
from dagflow._views.text import escape_code, width

# DOT has no way to quote these in a name. Graphviz keeps `%` for itself, and reads `&` in SVG.
_UNQUOTABLE = re.compile(r"[\\&%\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_LONGEST_NAME = 1000
_SHAPES = {"fan": "box3d", "approval": "octagon"}


def to_dot(snapshot: Snapshot, *, depth: int | None = None) -> str:
    text = dot_of(draw(snapshot, depth), snapshot)
    is_redrawn = any(record._label for record in snapshot.nodes.values())
    if snapshot.started is None or is_redrawn or len(snapshot.nodes) > MOST_NODES:
        return text
    # On a line of its own, and last, so that a reader meets the graph first.
    return f"{text[:-2]}  run={quoted(written(snapshot))}\n}}\n"


def dot_of(picture: Picture, snapshot: Snapshot) -> str:
    lines = [
        "digraph dagflow {",
        f'  graph [rankdir={picture.direction}, fontname="{FONT}", fontcolor="{INK}", pad=0.25,'
        " nodesep=0.25, ranksep=0.45, newrank=true, labelloc=t, labeljust=l]",
        f'  node [shape=box, fontname="{FONT}", fontsize=12, fontcolor="{INK}",'
        ' margin="0.16,0.09", height=0.4]',
        f'  edge [color="{EDGE}", arrowsize=0.7, penwidth=1.1]',
        *_contents(picture.contents(), None, "  ", snapshot),
        *map(_edge, picture.edges),
        *_facts(snapshot),
        *_heading(picture),  # Last, so that clusters do not inherit it.
        "}",
    ]
    return "\n".join(lines) + "\n"


def _name(node: str) -> str:
    name = _UNQUOTABLE.sub(escape_code, node)
    if len(name) > _LONGEST_NAME:
        name = f"{name[:100]}~{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return '"' + name.replace('"', '\\"') + '"'


def styled(text: str, size: float, colour: str, bold: bool = False) -> str:
    # Graphviz expands \N and its like even in HTML labels.
    literal = html.escape(text, quote=False).replace("\\", "\\\\") or " "
    literal = f"<b>{literal}</b>" if bold else literal
    return f'<font point-size="{size}" color="{colour}">{literal}</font>'


def _table(cells: list[str], align: str = "left") -> str:
    rows = "".join(f'<tr><td align="{align}">{cell}</td></tr>' for cell in cells)
    return f'<table border="0" cellspacing="0" cellpadding="1">{rows}</table>'


def _contents(
    inside: dict[str | None, list[Box | Cluster]],
    cluster: str | None,
    indent: str,
    snapshot: Snapshot,
) -> Iterator[str]:
    for item in inside[cluster]:
        if isinstance(item, Box):
            yield indent + _box(item, snapshot)
            continue
        yield f"{indent}subgraph {_name('cluster_' + item.id)} {{"
        yield (
            f'{indent}  graph [style="rounded,filled", fillcolor="{CLUSTER_FILL}",'
            f' color="{CLUSTER_LINE}", margin=14, label=<{styled(item.label, 11, MUTED, True)}>]'
        )
        yield from _contents(inside, item.id, indent + "  ", snapshot)
        yield indent + "}"


def _facts(snapshot: Snapshot) -> Iterator[str]:
    """Graphviz ignores these, and `_data`. They are for reading the file back."""
    if snapshot.started is not None and snapshot.time is not None:
        yield f"  seconds={snapshot.time - snapshot.started:.3f}"
    if any(record._fields for record in snapshot.nodes.values()):
        yield f"  goal={quoted(snapshot.title)}"


def _data(box: Box, snapshot: Snapshot) -> Iterator[str]:
    yield from (f"{name}={quoted(text)}" for name, text in (box.groups[0][0]._fields or {}).items())
    if box.status is None:
        return
    yield f"status={box.status}"
    records = [record for group in box.groups for record in group]
    starts = [record.started for record in records if record.started is not None]
    if starts and snapshot.started is not None:
        yield f"began={min(starts) - snapshot.started:.3f}"
        if box.status in FINISHED:
            yield f"ended={max(r.ended or min(starts) for r in records) - snapshot.started:.3f}"


def _box(box: Box, snapshot: Snapshot) -> str:
    look = LOOKS[box.status]
    styles = {
        "title": (13, MUTED if box.status == "skipped" else INK, True),
        "note": (10.5, INK, False),
        "facts": (10, MUTED, False),
        "cause": (10, look.line if box.status == "failed" else MUTED, False),
    }
    cells = [styled(line, *styles[style]) for style, line in box.marked_lines]
    style = "filled" if box.shape in _SHAPES else "rounded,filled"
    style += ",dashed" if box.status == "skipped" else ""
    attributes = [f'style="{style}"', f'fillcolor="{look.fill}"', f'color="{look.line}"']
    if box.shape in _SHAPES:
        attributes.append(f"shape={_SHAPES[box.shape]}")
    if box.shape == "approval":
        attributes.append('margin="0.04,0.02"')
    if box.shape == "fan":
        attributes.append('margin="0.18,0.14"')
    if box.shape == "aggregate":
        attributes.append("peripheries=2")
    if box.critical:
        attributes.append("penwidth=2")
    attributes += _data(box, snapshot)
    label = _table(cells, "center" if box.shape == "approval" else "left")
    return f"{_name(box.id)} [{', '.join(attributes)}, label=<{label}>]"


def _edge(edge: Edge) -> str:
    attributes = ["style=dashed"] if edge.fallback else []
    if edge.critical:
        attributes += [f'color="{INK}"', "penwidth=2"]
    line = f"  {_name(edge.tail)} -> {_name(edge.head)}"
    return f"{line} [{', '.join(attributes)}]" if attributes else line


def _heading(picture: Picture) -> list[str]:
    """The title and the legend, as the graph's label, so that they add no nodes."""
    cells = [styled(line, 16, INK, True) for line in picture.title]
    if picture.subtitle:
        cells.append(styled(picture.subtitle, 11, MUTED))
    keys = [
        f'<td bgcolor="{LOOKS[s].fill}">{styled(f"{LOOKS[s].mark} {s}", 10, LOOKS[s].line)}</td>'
        for s in picture.statuses
    ]
    if any(box.critical for box in picture.boxes):
        keys.append(f"<td>{styled('━━ critical path', 10, INK)}</td>")
    if any(edge.fallback for edge in picture.edges):
        keys.append(f"<td>{styled('- - - fallback', 10, MUTED)}</td>")
    if keys:
        # A table is stretched to fill its cell, so the last cell takes up the slack.
        slack = max(0, 9 * max(map(width, picture.title), default=0) - 75 * len(keys))
        row = f'{"".join(keys)}<td width="{slack}"></td>'
        cells.append(f'<table border="0" cellspacing="3" cellpadding="3"><tr>{row}</tr></table>')
    return [f"  label=<{_table([*cells, styled('', 6, INK)])}>"] if cells else []
