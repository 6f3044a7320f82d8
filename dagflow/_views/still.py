"""The still picture that a notebook saves. Graphviz draws it where it can."""

from __future__ import annotations

import html
from collections import defaultdict
from contextlib import suppress
from statistics import fmean

from dagflow._errors import DagflowError
from dagflow._history.records import Snapshot
from dagflow._views.boxes import Box
from dagflow._views.dot import dot_of
from dagflow._views.files import run_dot
from dagflow._views.picture import Picture, draw
from dagflow._views.text import count, width
from dagflow._views.theme import EDGE, FONT, INK, LOOKS, MUTED

_DOT_LIMIT = 1000  # Boxes and edges. Past this `dot` can hold a cell up for minutes.
_LINE, _PAD, _GAP = 17, 10, 48


def mimebundle(snapshot: Snapshot) -> dict[str, str]:
    picture = draw(snapshot)
    facts = [*picture.title[:1], count(len(snapshot.nodes), "node"), picture.subtitle]
    return {"image/svg+xml": _svg(picture), "text/plain": " · ".join(filter(None, facts))}


def svg_text(x: float, y: float, text: str, size: float, colour: str, more: str = "") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" font-size="{size}" fill="{colour}"'
    return f"<text {place} {more}>{html.escape(text)}</text>"


def svg_document(right: float, bottom: float, parts: list[str]) -> str:
    """On its own white paper, which reads the same on light and dark pages."""
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{right:.0f}" height="{bottom:.0f}"'
        f' viewBox="0 0 {right:.0f} {bottom:.0f}" font-family="{FONT}">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _svg(picture: Picture) -> str:
    if len(picture.boxes) + len(picture.edges) <= _DOT_LIMIT:
        with suppress(DagflowError):
            svg = run_dot(dot_of(picture), "svg").decode()
            return svg[svg.index("<svg") :]
    return _in_columns(picture)


def _in_columns(picture: Picture) -> str:
    """A plain layout that needs no program: a column for each rank, each box near its inputs."""
    heading = [(line, 17, INK) for line in picture.title] + [(picture.subtitle, 12, MUTED)]
    parts = [svg_text(16, 28 + 20 * row, *line) for row, line in enumerate(heading)]
    places = _places(picture, top=28 + 20 * len(heading))
    for edge in picture.edges:
        (x, y, wide, high), (x2, y2, _, high2) = places[edge.tail], places[edge.head]
        x, y, y2 = x + wide, y + high // 2, y2 + high2 // 2
        colour, thick = (INK, 2.4) if edge.critical else (EDGE, 1.2)
        parts.append(
            f'<path d="M{x} {y}C{x + 30} {y} {x2 - 30} {y2} {x2 - 7} {y2}" fill="none"'
            f' stroke="{colour}" stroke-width="{thick}" stroke-dasharray="{5 * edge.fallback}"/>'
            f'<path d="M{x2} {y2}l-8 -4v8z" fill="{colour}"/>'
        )
    for box in picture.boxes:
        parts += _box(box, *places[box.id])
    right = max((x + wide for x, _, wide, _ in places.values()), default=0)
    bottom = max((y + high for _, y, _, high in places.values()), default=40)
    longest = max(width(line) * size * 0.6 for line, size, _ in heading)
    return svg_document(max(right, longest + 16) + 16, bottom + 16, parts)


def _places(picture: Picture, top: int) -> dict[str, tuple[int, int, int, int]]:
    columns: dict[int, list[Box]] = defaultdict(list)
    tails: dict[str, list[str]] = defaultdict(list)
    for box in picture.boxes:
        columns[picture.ranks[box.id]].append(box)
    for edge in picture.edges:
        tails[edge.head].append(edge.tail)
    places: dict[str, tuple[int, int, int, int]] = {}
    x = 16
    for _, column in sorted(columns.items()):
        wide = 2 * _PAD + max(
            width(line) * (8 if style == "title" else 6)
            for b in column
            for style, line in b.marked_lines
        )
        wish = {
            box.id: fmean([places[tail][1] for tail in tails[box.id] if tail in places] or [top])
            for box in column
        }
        y = top
        for box in sorted(column, key=lambda box: wish[box.id]):
            y, high = max(y, int(wish[box.id])), _LINE * len(box.marked_lines) + 2 * _PAD
            places[box.id] = (x, y, wide, high)
            y += high + 16
        x += wide + _GAP
    return places


def _box(box: Box, x: int, y: int, wide: int, high: int) -> list[str]:
    look = LOOKS[box.status]
    parts = [
        f'<rect x="{x}" y="{y}" width="{wide}" height="{high}" rx="8" fill="{look.fill}"'
        f' stroke="{look.line}" stroke-width="{2.2 if box.critical else 1}"/>'
    ]
    for row, (style, line) in enumerate(box.marked_lines):
        font = (13, INK, 'font-weight="bold"') if style == "title" else (11, MUTED, "")
        parts.append(svg_text(x + _PAD, y + _PAD + 13 + _LINE * row, line, *font))
    return parts
