"""The timeline as a still picture."""

from __future__ import annotations

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from dagflow._errors import DagflowError
from dagflow._history.records import Snapshot
from dagflow._views.boxes import CLUSTER_FILL, CLUSTER_LINE, FONT, INK, MUTED, PHASES
from dagflow._views.dot import styled
from dagflow._views.files import render, run_dot, write
from dagflow._views.folding import Folding
from dagflow._views.lanes import Bar, lanes, length_of, ticks
from dagflow._views.picture import headline
from dagflow._views.still import svg_document, svg_text
from dagflow._views.text import count, one_line, width
from dagflow._views.wiring import Wiring

_WIDTH, _MARGIN, _ROW, _TALLEST_LANE = 900, 20, 24, 168


class _Rect(NamedTuple):
    x: float
    y: float
    wide: float
    high: float
    fill: str
    line: str = "none"


class _Text(NamedTuple):
    x: float
    y: float  # Of its middle.
    text: str
    size: int = 11
    colour: str = MUTED


class Timeline:
    """A Gantt chart of a run, by worker. As a notebook cell's last line it shows itself."""

    def __init__(self, snapshot: Snapshot) -> None:
        wiring = Wiring(snapshot)
        self._snapshot = snapshot
        self._lanes = lanes(snapshot, wiring, Folding(wiring))

    def render(self, path: str | PathLike[str]) -> Path:
        """Write the chart. The suffix picks the format: svg, png, pdf or html."""
        path = Path(path)
        match path.suffix.lower():
            case ".svg":
                return write(path, self._svg().encode())
            case ".png" | ".pdf" as suffix:
                return write(path, run_dot(self._pinned_dot(), suffix[1:]))
            case ".html":
                return render(self._snapshot, path)
        raise DagflowError(
            f"cannot tell a format from {path.name!r}; end it in .svg, .png, .pdf or .html"
        )

    def __repr__(self) -> str:
        return f"<Timeline of {count(len(self._lanes), 'lane')}: {headline(self._snapshot)}>"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"image/svg+xml": self._svg(), "text/plain": repr(self)}

    def _svg(self) -> str:
        shapes = list(self._shapes())
        parts = [
            svg_text(s.x, s.y + s.size * 0.35, s.text, s.size, s.colour)
            if isinstance(s, _Text)
            else f'<rect x="{s.x:.1f}" y="{s.y:.1f}" width="{s.wide:.1f}" height="{s.high:.1f}"'
            f' fill="{s.fill}" stroke="{s.line}"/>'
            for s in shapes
        ]
        return svg_document(_WIDTH, shapes[-1].y + _MARGIN, parts)

    def _pinned_dot(self) -> str:
        """The same shapes as nodes with fixed places, so that Graphviz can paint them."""
        lines = []
        for index, s in enumerate(self._shapes()):
            if isinstance(s, _Text):
                wide, high = _WIDTH - s.x, 2.0 * s.size
                cell = (
                    f'<td align="left" width="{wide:.0f}">{styled(s.text, s.size, s.colour)}</td>'
                )
                table = f'<table border="0" cellpadding="0" cellspacing="0"><tr>{cell}</tr></table>'
                paint = f"shape=plaintext, label=<{table}>"
            else:
                wide, high = s.wide, s.high
                s = s._replace(y=s.y + high / 2)
                line = "transparent" if s.line == "none" else s.line
                paint = f'style=filled, fillcolor="{s.fill}", color="{line}", label=""'
            place = f'pos="{s.x + wide / 2:.1f},{-s.y:.1f}"'
            lines.append(f"{index} [{place}, width={wide / 72:f}, height={high / 72:f}, {paint}]")
        defaults = f'node [shape=box, fixedsize=true, margin=0, fontname="{FONT}"]'
        return "\n".join(["graph { graph [layout=nop2, pad=0.25]", defaults, *lines, "}"])

    def _shapes(self) -> Iterator[_Rect | _Text]:
        length = length_of(self._snapshot)
        left = _MARGIN + 16 + 7 * max((width(lane.name) for lane in self._lanes), default=0)
        scale = (_WIDTH - left - 2 * _MARGIN) / (length or 1)
        yield _Text(_MARGIN, 26, one_line(self._snapshot.title, 90) or "Timeline", 16, INK)
        yield _Text(_MARGIN, 47, headline(self._snapshot))
        y = 64.0
        for lane in self._lanes:
            pitch = min(_ROW, _TALLEST_LANE / len(lane.rows))
            high = pitch * len(lane.rows) + 8
            yield _Rect(_MARGIN, y, _WIDTH - 2 * _MARGIN, high, CLUSTER_FILL)
            yield _Text(_MARGIN + 6, y + 4 + _ROW / 2, lane.name, 12, INK)
            for time, _ in ticks(length):
                yield _Rect(left + time * scale, y, 0.8, high, CLUSTER_LINE)
            for index, row in enumerate(lane.rows):
                for bar in row:
                    yield from _bar(bar, left, scale, y + 4 + index * pitch, pitch)
            y += high + 4
        for time, label in ticks(length):
            yield _Text(left + time * scale - 3 * len(label), y + 10, label, 10)
        yield from _legend(left, y + 26)


def _bar(bar: Bar, left: float, scale: float, y: float, pitch: float) -> Iterator[_Rect | _Text]:
    phase = PHASES[bar.phase]
    x, wide, high = left + bar.start * scale, (bar.end - bar.start) * scale, pitch * phase.height
    if wide < 1 and bar.phase == "queued":
        return
    line = INK if bar.critical and phase.height >= 0.5 else phase.line if pitch > 6 else "none"
    fill = phase.fill
    if pitch <= 6 and phase.height >= 0.5:  # With no outline, a pale fill cannot be seen.
        fill, high = phase.line, max(high, 1.5)
    yield _Rect(x, y + (pitch - high) / 2, max(wide, 1), high, fill, line)
    if phase.height > 0.5 and pitch >= 16 and wide >= 36:
        label = ("✗ " if bar.phase == "failed" else "") + bar.label
        yield _Text(x + 5, y + pitch / 2, one_line(label, int((wide - 12) / 6)), 11, INK)


def _legend(x: float, y: float) -> Iterator[_Rect | _Text]:
    keys = [(name, phase.meaning, False) for name, phase in PHASES.items() if name != "between"]
    for name, meaning, critical in [*keys, ("running", "critical path", True)]:
        yield from _bar(Bar("", "", name, 0, 20, critical), x, 1, y, 18)
        yield _Text(x + 26, y + 9, meaning)
        x += 44 + 5.4 * len(meaning)


def timeline(snapshot: Snapshot) -> Timeline:
    return Timeline(snapshot)
