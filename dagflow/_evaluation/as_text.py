"""A report in plain characters, for a terminal or a log."""

from __future__ import annotations

from dagflow._evaluation.report import Axis, Report, mark_of
from dagflow._views.text import width

_COLUMNS, _ROWS = 30, 9


def as_text(report: Report) -> str:
    parts = [[report.title], report.findings]
    if report.summaries:
        parts.insert(1, _table(report))
    if len(report.summaries) > 1:
        panels = [_panel(report, axis) for axis in report.axes]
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


def _panel(report: Report, axis: Axis) -> list[str]:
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
