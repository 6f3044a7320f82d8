"""A report as one page with no script: the table, the plot, and the answers side by side."""

from __future__ import annotations

import html
from itertools import groupby
from operator import attrgetter
from typing import Any

from dagflow._agents.text import clip, to_text
from dagflow._evaluation.as_svg import as_svg
from dagflow._evaluation.report import Report
from dagflow._evaluation.rows import Row
from dagflow._views.text import count, duration, one_line, printable, width
from dagflow._views.theme import CLUSTER_LINE, FONT, INK, LOOKS, MUTED

_LONGEST_TEXT, _UNFOLDED = 5000, 120
_STYLE = f"""
body {{ font: 14px/1.5 {FONT}; color: {INK}; background: #fff; max-width: 1100px;
  margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }}
svg {{ max-width: 100%; height: auto }}
div {{ overflow-x: auto }}
table {{ border-collapse: collapse }}
th, td {{ padding: 5px 12px; border-bottom: 1px solid {CLUSTER_LINE}; text-align: right;
  white-space: nowrap }}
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
    whole = _safe(clip(text, _LONGEST_TEXT))
    return f"<details><summary><span>{_safe(ends)}</span></summary>{whole}</details>"


def _safe(text: str) -> str:
    return html.escape(printable(text))
