"""Score against cost and against time: a point for each variant, with its interval."""

from __future__ import annotations

import math
from collections.abc import Iterator

from dagflow._evaluation.report import Axis, Report, mark_of
from dagflow._views.still import svg_document, svg_text
from dagflow._views.text import one_line, width
from dagflow._views.theme import CLUSTER_LINE, INK, MUTED

_COLOURS = ("#2563eb", "#c2410c", "#23874e", "#7c3aed", "#be185d", "#0e7490", "#854d0e", "#475569")
_LEFT, _TOP, _WIDE, _HIGH, _PANEL = 62, 46, 340, 220, 440
_RADIUS = 9
_MIDDLE = 'text-anchor="middle"'


def colour_of(position: int) -> str:
    return _COLOURS[position % len(_COLOURS)]


def as_svg(report: Report) -> str:
    if not report.summaries:
        return svg_document(_PANEL, 48, [svg_text(16, 28, report.title, 13, INK)])
    parts: list[str] = []
    for index, axis in enumerate(report.axes):
        parts += _panel(report, axis, _LEFT + index * _PANEL)
    right = _PANEL * len(report.axes)
    x, y = float(_LEFT), _TOP + _HIGH + 56
    for position, summary in enumerate(report.summaries):
        name = one_line(summary.variant, 40)
        if x > _LEFT and x + 7 * width(name) + 20 > right:
            x, y = _LEFT, y + 26
        parts += [_point(x, y, position), svg_text(x + 15, y + 4, name, 12, INK)]
        x += 7 * width(name) + 46
    return svg_document(right, y + 24, parts)


def _panel(report: Report, axis: Axis, left: float) -> Iterator[str]:
    (low, high), ticks = report.score_range, _ticks(max(axis.values))

    def y_of(score: float) -> float:
        return _TOP + _HIGH * (high - min(max(score, low), high)) / (high - low)

    yield svg_text(left, 22, f"Score against {axis.title}", 13, INK, 'font-weight="bold"')
    for score in (low + (high - low) * quarter / 4 for quarter in range(5)):
        y = y_of(score)
        yield _line(left, y, left + _WIDE, y, CLUSTER_LINE)
        yield svg_text(left - 12, y + 4, report.score(score), 11, MUTED, 'text-anchor="end"')
    for tick in ticks:
        x = left + _WIDE * tick / ticks[-1]
        yield _line(x, _TOP, x, _TOP + _HIGH, CLUSTER_LINE)
        yield svg_text(x, _TOP + _HIGH + 24, axis.label(tick) if tick else "0", 11, MUTED, _MIDDLE)
    points: list[tuple[float, float]] = []
    for position, (summary, value) in enumerate(zip(report.summaries, axis.values, strict=True)):
        x, y = left + _WIDE * value / ticks[-1], y_of(summary.score)
        while any(math.dist((x, y), other) < 1.6 * _RADIUS for other in points):
            x += _RADIUS / 3  # Or one point would hide another.
        points.append((x, y))
        yield _line(x, y_of(summary.low), x, y_of(summary.high), colour_of(position), 2)
    yield from (_point(x, y, position) for position, (x, y) in enumerate(points))


def _ticks(most: float) -> list[float]:
    """Round numbers from 0 to past `most`."""
    rough = max(most, 1e-9) / 4
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [step * index for index in range(int(most / step) + 2)]


def _line(x1: float, y1: float, x2: float, y2: float, colour: str, thick: int = 1) -> str:
    ends = f"M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}"
    return f'<path d="{ends}" stroke="{colour}" stroke-width="{thick}"/>'


def _point(x: float, y: float, position: int) -> str:
    paint = f'fill="{colour_of(position)}" stroke="#fff"'
    letter = svg_text(x, y + 4, mark_of(position), 11, "#fff", f'{_MIDDLE} font-weight="bold"')
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{_RADIUS}" {paint}/>{letter}'
