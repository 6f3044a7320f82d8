"""Tables and arrays of pandas, polars, pyarrow and numpy as JSON data for a prompt.

Their own `str()` drops rows, columns and the ends of long cells. Here a table keeps every cell, or
else its first rows and a note of what is left out. None of these packages is imported: a value of
theirs can exist only once they are loaded.
"""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dagflow._prompting import prompts

MAX_CHARACTERS = 100_000  # Of one table or array.

ToData = Callable[[Any], Any]

_KINDS = {
    "numpy": ("ndarray",),
    "pandas": ("DataFrame", "Series", "Index", "api.extensions.ExtensionArray"),
    "polars": ("DataFrame", "Series"),
    "pyarrow": ("Table", "RecordBatch", "Array", "ChunkedArray"),
}


def _is(value: Any, package: str, name: str) -> bool:
    kind: Any = sys.modules.get(package)
    for part in name.split("."):
        kind = getattr(kind, part, None)
    return isinstance(kind, type) and isinstance(value, kind)


def is_table(value: Any) -> bool:
    """Whether it is a table, one of its columns or an array."""
    loaded = (package for package in _KINDS if package in sys.modules)
    return any(_is(value, package, name) for package in loaded for name in _KINDS[package])


def plain_scalar(value: Any) -> Any:
    """Python's own value for a single one of these packages'. Any other is given back."""
    if _is(value, "pyarrow", "Scalar"):
        return value.as_py()
    if _is(value, "pandas", "api.typing.NAType") or _is(value, "pandas", "api.typing.NaTType"):
        return None
    if not _is(value, "numpy", "generic"):
        return None if _is(value, "numpy", "ma.core.MaskedConstant") else value
    if value.dtype.kind in "mM":  # `item` would give nanoseconds as a bare number.
        return None if value != value else str(value)
    if value.dtype.kind == "f":  # `item` would give a float32 digits that it never had.
        return float(str(value))
    return complex(value) if value.dtype.kind == "c" else value.item()


def table_data(value: Any, to_data: ToData) -> Any:
    """`to_data` converts one cell, which may hold anything."""

    def cell(item: Any) -> Any:
        item = plain_scalar(item)
        if isinstance(item, float) and math.isnan(item):
            return None
        return item if type(item) in (str, int, float, bool) else to_data(item)

    if (table := _columns_and_rows(value)) is None:
        return _array(value, cell)
    names, rows = table
    shown = _fitting([*map(cell, row)] for row in rows)
    data = {"columns": [*map(cell, names)], "rows": shown}
    if (left := len(value) - len(shown)) == 0:
        return data
    return {"note": prompts.ROWS_CUT.format(shown=len(shown), total=len(value), left=left)} | data


def _columns_and_rows(value: Any) -> tuple[list[Any], Iterable[Iterable[Any]]] | None:
    if _is(value, "pandas", "Series"):
        return _pandas(value.to_frame("value" if value.name is None else value.name))
    if _is(value, "pandas", "DataFrame"):
        return _pandas(value)
    if _is(value, "polars", "DataFrame"):
        return value.columns, value.iter_rows()
    if _is(value, "pyarrow", "Table") or _is(value, "pyarrow", "RecordBatch"):
        return value.schema.names, zip(*value.columns, strict=True)
    if _is(value, "numpy", "ndarray") and value.dtype.names and value.ndim == 1:
        return [*value.dtype.names], value
    return None


def _pandas(frame: Any) -> tuple[list[Any], Iterable[Iterable[Any]]]:
    """The index comes first, unless it only numbers the rows."""
    index, names = frame.index, [*frame.columns]
    # Column by column, and through `array`, so that each cell keeps its own type.
    columns = [frame.iloc[:, at].array for at in range(len(names))]
    if index.names != [None] or not index.equals(sys.modules["pandas"].RangeIndex(len(index))):
        names[:0] = ["index" if name is None else name for name in index.names]
        columns[:0] = [index.get_level_values(at) for at in range(index.nlevels)]
    return names, zip(*columns, strict=True) if columns else [()] * len(frame)


def _array(value: Any, cell: ToData) -> Any:
    """Nested lists or, if it is cut, its first values in one list."""
    is_numpy = _is(value, "numpy", "ndarray")
    shape = tuple(value.shape) if is_numpy else (len(value),)
    shown = _fitting(map(cell, value.flat if is_numpy else value))
    if (total := math.prod(shape)) == len(shown):
        return _nested(iter(shown), shape)
    note = prompts.VALUES_CUT.format(shown=len(shown), total=total, left=total - len(shown))
    return {"note": note, "shape": [*shape], "values": shown}


def _nested(items: Iterator[Any], shape: tuple[int, ...]) -> Any:
    return [_nested(items, shape[1:]) for _ in range(shape[0])] if shape else next(items)


def _fitting(items: Iterable[Any]) -> list[Any]:
    """As many whole items as there is room for, and the first in any case."""
    kept: list[Any] = []
    size = 0
    for item in items:
        size += len(json.dumps(item, ensure_ascii=False)) + len(", ")
        if kept and size > MAX_CHARACTERS:
            break
        kept.append(item)
    return kept
