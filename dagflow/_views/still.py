"""The still picture that a notebook saves. Graphviz draws it where it can."""

from __future__ import annotations

import html
from collections import defaultdict
from contextlib import suppress
from itertools import chain, pairwise
from statistics import fmean
from typing import NamedTuple

from dagflow._errors import DagflowError
from dagflow._history.records import Snapshot
from dagflow._views.boxes import EDGE, FONT, INK, LOOKS, MUTED, Box
from dagflow._views.dot import dot_of
from dagflow._views.files import run_dot
from dagflow._views.picture import Edge, Picture, draw
from dagflow._views.text import count, width

_DOT_LIMIT = 1000  # Boxes and edges. Past this `dot` can hold a cell up for minutes.
_LINE, _PAD, _GAP = 17, 10, 48
_MOST_GAPS = 20

_Stop = str | tuple[str, int]  # A box, or the gap in one column for the edges from a box.


class _Place(NamedTuple):
    x: int
    y: int
    wide: int
    high: int

    @property
    def middle(self) -> int:
        return self.y + self.high // 2


def mimebundle(snapshot: Snapshot) -> dict[str, str]:
    picture = draw(snapshot)
    size = count(len(snapshot.nodes), "node") if snapshot.nodes else ""
    facts = [*picture.title[:1], size, picture.subtitle]
    return {"image/svg+xml": _svg(picture, snapshot), "text/plain": " · ".join(filter(None, facts))}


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


def _svg(picture: Picture, snapshot: Snapshot) -> str:
    if 0 < len(picture.boxes) + len(picture.edges) <= _DOT_LIMIT:
        with suppress(DagflowError):
            svg = run_dot(dot_of(picture, snapshot), "svg").decode()
            return svg[svg.index("<svg") :]
    return _in_columns(picture)


def _in_columns(picture: Picture) -> str:
    """A plain layout that needs no program: a column for each rank, each box near its inputs."""
    heading = [(line, 17, INK) for line in picture.title] + [(picture.subtitle, 12, MUTED)]
    parts = [svg_text(16, 28 + 20 * row, *line) for row, line in enumerate(heading)]
    routes = _routes(picture)
    places = _places(picture, routes, top=28 + 20 * len(heading))
    for edge, route in zip(picture.edges, routes, strict=True):
        parts.append(_edge(edge, [places[stop] for stop in route]))
    for box in picture.boxes:
        parts += _box(box, *places[box.id])
    right = max((x + wide for x, _, wide, _ in places.values()), default=0)
    bottom = max((y + high for _, y, _, high in places.values()), default=40)
    longest = max(width(line) * size * 0.6 for line, size, _ in heading)
    return svg_document(max(right, longest + 16) + 16, bottom + 16, parts)


def _routes(picture: Picture) -> list[list[_Stop]]:
    """Each edge gets a gap in every column that it crosses, so that it runs behind no box."""
    routes: list[list[_Stop]] = []
    for edge in picture.edges:
        crossed = range(picture.ranks[edge.tail] + 1, picture.ranks[edge.head])
        gaps = [(edge.tail, rank) for rank in crossed] if len(crossed) <= _MOST_GAPS else []
        routes.append([edge.tail, *gaps, edge.head])
    return routes


def _places(picture: Picture, routes: list[list[_Stop]], top: int) -> dict[_Stop, _Place]:
    columns: dict[int, dict[_Stop, tuple[int, int]]] = defaultdict(dict)
    for box in picture.boxes:
        wide = max(width(text) * (8 if style == "title" else 6) for style, text in box.marked_lines)
        columns[picture.ranks[box.id]][box.id] = wide + 2 * _PAD, _LINE * len(box.lines) + 2 * _PAD
    tails: dict[_Stop, list[_Stop]] = defaultdict(list)
    for tail, head in chain.from_iterable(map(pairwise, routes)):
        tails[head].append(tail)
        if isinstance(head, tuple):
            columns[head[1]][head] = 0, 0
    places: dict[_Stop, _Place] = {}
    x = 16
    for _, sizes in sorted(columns.items()):
        wide, y = max(wide for wide, _ in sizes.values()), top
        wish = {
            stop: fmean([places[tail].middle for tail in tails[stop] if tail in places] or [0])
            for stop in sizes
        }
        for stop in sorted(sizes, key=wish.__getitem__):
            high = sizes[stop][1]
            y = max(y, int(wish[stop]) - high // 2)
            places[stop] = _Place(x, y, wide, high)
            y += high + 14
        x += wide + _GAP
    return places


def _edge(edge: Edge, stops: list[_Place]) -> str:
    path = f"M{stops[0].x + stops[0].wide} {stops[0].middle}"
    for tail, head in pairwise(stops):
        x, y = head.x - 7, head.middle
        path += f"H{tail.x + tail.wide}C{x - 15} {tail.middle} {x - 25} {y} {x} {y}"
    colour, thick = (INK, 2.2) if edge.critical else (EDGE, 1.2)
    return (
        f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="{thick}"'
        f' stroke-dasharray="{5 * edge.fallback}"/>'
        f'<path d="M{stops[-1].x} {stops[-1].middle}l-8 -4v8z" fill="{colour}"/>'
    )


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
