"""Rows for other programs: JSON, and CSV that a spreadsheet can open safely."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from dagflow._agents.text import to_data, to_text
from dagflow._evaluation.rows import Row
from dagflow._views.text import printable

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
