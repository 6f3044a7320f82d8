"""An evaluation's report as JSON, CSV, text, SVG and HTML."""

from __future__ import annotations

import csv
import html
import io
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import fields
from itertools import groupby
from operator import attrgetter
from typing import Any

from dagflow._evaluation.report import LONGEST_NAME, Axis, Report, mark_of
from dagflow._evaluation.rows import Row
from dagflow._prompting.text import clip, to_data, to_text
from dagflow._views.boxes import CLUSTER_LINE, FONT, INK, LOOKS, MUTED
from dagflow._views.still import svg_document, svg_text
from dagflow._views.text import count, duration, one_line, printable, width

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")


def as_json(record: Any) -> dict[str, Any]:
    """A row, a summary or a difference."""
    return {field.name: _finite(to_data(getattr(record, field.name))) for field in fields(record)}


def _finite(data: Any) -> Any:
    """JSON has no infinity, which is where the interval of one case ends."""
    if isinstance(data, dict):
        return {key: _finite(item) for key, item in data.items()}
    if isinstance(data, list):
        return [*map(_finite, data)]
    return None if isinstance(data, float) and not math.isfinite(data) else data


def as_csv(rows: Iterable[Row]) -> str:
    names, out = [field.name for field in fields(Row)], io.StringIO()
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(names)
    writer.writerows([_cell(getattr(row, name)) for name in names] for row in rows)
    return "\ufeff" + out.getvalue()  # Without that mark, Excel does not read it as UTF-8.


def _cell(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    text = printable(to_text(value))
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


_COLUMNS, _ROWS = 30, 9


def as_text(report: Report) -> str:
    parts = [[report.title], report.findings]
    if report.summaries:
        parts.insert(1, _table(report))
    if len(report.summaries) > 1:
        panels = [_text_panel(report, axis) for axis in report.axes]
        parts.append(["   ".join(lines).rstrip() for lines in zip(*panels, strict=True)])
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _table(report: Report) -> list[str]:
    table = [
        [f"{mark_of(position) if position >= 0 else ' '} {name}", *figures]
        for position, (name, *figures) in enumerate(report.table, -1)
    ]
    widths = [max(map(width, column)) for column in zip(*table, strict=True)]
    lines = []
    for cells in table:
        gaps = [" " * (most - width(cell)) for cell, most in zip(cells, widths, strict=True)]
        figures = [gap + cell for gap, cell in zip(gaps[1:], cells[1:], strict=True)]
        lines.append("  ".join([cells[0] + gaps[0], *figures]))
    return lines


def _text_panel(report: Report, axis: Axis) -> list[str]:
    (low, high), most = report.score_range, max(axis.values)
    grid = [[" "] * _COLUMNS for _ in range(_ROWS)]
    for position, (summary, value) in enumerate(zip(report.summaries, axis.values, strict=True)):
        row = grid[round((high - summary.score) / (high - low) * (_ROWS - 1))]
        wanted = round(value / (most or 1) * (_COLUMNS - 1))
        # Marks that fall on one spot stand side by side.
        spot = min(range(_COLUMNS), key=lambda at: (row[at] != " ", abs(at - wanted)))
        row[spot] = mark_of(position)
    labels = {0: high, _ROWS // 2: (low + high) / 2, _ROWS - 1: low}
    lines = [f"{'score':>6} against {axis.title}"]
    for index, row in enumerate(grid):
        lines.append(f"{report.score(labels[index]) if index in labels else '':>6} |{''.join(row)}")
    lines += [f"{'+':>8}{'-' * _COLUMNS}", f"{'0':>9}{axis.label(most):>{_COLUMNS - 1}}"]
    return [line.ljust(_COLUMNS + 8) for line in lines]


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
    widest = float(right)
    x, y = float(_LEFT), _TOP + _HIGH + 56
    for position, summary in enumerate(report.summaries):
        name = one_line(summary.variant, LONGEST_NAME)
        if x > _LEFT and x + 7 * width(name) + 20 > right:
            x, y = _LEFT, y + 26
        parts += [_point(x, y, position), svg_text(x + 15, y + 4, name, 12, INK)]
        x += 7 * width(name) + 46
        widest = max(widest, x)
    return svg_document(widest, y + 24, parts)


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


_LONGEST_TEXT, _UNFOLDED = 5000, 120
_STYLE = f"""
body {{ font: 14px/1.5 {FONT}; color: {INK}; background: #fff; max-width: 1100px;
  margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }}
svg {{ max-width: 100%; height: auto }}
div {{ overflow-x: auto }}
table {{ border-collapse: collapse }}
th, td {{ padding: 5px 12px; border-bottom: 1px solid {CLUSTER_LINE}; text-align: right;
  white-space: nowrap }}
tbody th {{ white-space: normal; min-width: 12em }}
th:first-child, .cases th, .cases td {{ text-align: left }}
.cases th, .cases td {{ vertical-align: top; white-space: pre-wrap; min-width: 11em }}
.cases {{ width: 100% }}
.best {{ background: {LOOKS["succeeded"].fill} }}
.worse {{ background: {LOOKS["failed"].fill} }}
small {{ display: block; color: {MUTED}; font-weight: normal }}
summary {{ cursor: pointer }}
details[open] > summary > span {{ display: none }}
"""


def overview(report: Report) -> str:
    """The table and the findings, with no style of their own."""
    header, *rows = report.table
    head = "".join(f"<th>{name}</th>" for name in header)
    body = "".join(
        f"<tr><th>{_safe(name)}</th>{''.join(f'<td>{_safe(cell)}</td>' for cell in cells)}</tr>"
        for name, *cells in rows
    )
    notes = "".join(f"<p>{_safe(finding)}</p>" for finding in report.findings)
    table = f"<div><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>"
    return f"<h3>{report.title}</h3>{table}{notes}"


def as_html(report: Report, id: str) -> str:
    cases = [[*rows] for _, rows in groupby(report.rows, attrgetter("case"))]
    differing = [rows for rows in cases if len({row.score for row in rows} - {None}) > 1]
    alike = [rows for rows in cases if len({row.score for row in rows} - {None}) <= 1]
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>Evaluation {_safe(id)}</title><style>{_STYLE}</style>\n"
        f"<h1>Evaluation {_safe(id)}</h1>{overview(report)}\n{as_svg(report)}"
        "<small>Calls, tokens and cost are means for one case. A line is a 95% interval.</small>\n"
        + _cases(report, "Cases where the scores differ", differing)
        + _cases(report, "The other cases" if differing else "Cases", alike)
        + "</html>\n"
    )


def _cases(report: Report, title: str, cases: list[list[Row]]) -> str:
    if not cases:
        return ""
    names = ["input", "expected", *(row.variant for row in cases[0])]
    lines = ["<tr>" + "".join(f"<th>{_safe(name)}</th>" for name in names) + "</tr>"]
    for rows in cases:
        first, best = rows[0], max(row.score or 0 for row in rows)
        asked = f"<small>case {_safe(first.case)}</small>{_folded(first.input)}"
        if first.context is not None:
            asked += f"<small>context</small>{_folded(first.context)}"
        answers = "".join(_answer(report, row, best) for row in rows)
        lines.append(f"<tr><td>{asked}</td><td>{_folded(first.expected)}</td>{answers}</tr>")
    table = "\n".join(lines)
    return f'<h3>{title} ({len(cases):,})</h3><div><table class="cases">{table}</table></div>\n'


def _answer(report: Report, row: Row, best: float) -> str:
    if row.score is None:
        return f"<td><small>unfinished</small>{_folded(row.answer)}</td>"
    facts = f"{report.score(row.score)}, {count(row.tokens, 'token')}, {duration(row.seconds)}"
    error = f"<small>✗ {_safe(clip(row.error))}</small>" if row.error else ""
    look = "best" if row.score == best and best > 0 else "worse"
    return f'<td class="{look}"><small>{facts}</small>{_folded(row.answer)}{error}</td>'


def _folded(value: Any) -> str:
    text = "" if value is None else printable(to_text(value))
    if width(text) <= _UNFOLDED:
        return _safe(text)
    # An answer's point is often in its last words.
    start, end = (one_line(each, _UNFOLDED // 2) for each in (text, text[::-1]))
    ends = f"{start} {end.rstrip('…')[::-1]}"
    half = _LONGEST_TEXT // 2
    whole = _safe(text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n…\n{text[-half:]}")
    return f"<details><summary><span>{_safe(ends)}</span></summary>{whole}</details>"


def _safe(text: str) -> str:
    return html.escape(printable(text))
