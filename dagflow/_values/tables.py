"""Tables and arrays of pandas, polars, pyarrow and numpy: as bytes, as digests and in brief.

Tables go as Arrow and arrays as `.npy`. What Arrow would change, such as a column of Python
objects, goes beside it as ordinary values. No package is imported before one of its values is met.
"""

from __future__ import annotations

import hashlib
import importlib
import io
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from dagflow._extras import require

PACKAGES = ("numpy", "pandas", "polars", "pyarrow")
_KINDS = {
    "numpy": ("ndarray", "generic"),
    "pandas": ("DataFrame", "Series", "Index", "Timestamp", "Timedelta"),
    "polars": ("DataFrame", "Series"),
    "pyarrow": ("Table", "RecordBatch", "ChunkedArray", "Array"),
}
_SCALARS = ("numpy.generic", "pandas.Timestamp", "pandas.Timedelta", "pandas.NA", "pandas.NaT")
_SHOWN_ROWS = 5


def kind_of(kind: type) -> str | None:
    """Such as `pandas.DataFrame`. None for any other type, and for a subclass that adds state."""
    package = str(kind.__module__).partition(".")[0]
    if package == "pandas" and kind.__name__ in ("NAType", "NaTType"):
        return f"pandas.{kind.__name__.removesuffix('Type')}"
    for name in _KINDS.get(package, ()):
        base = getattr(sys.modules[package], name)
        if kind is base or (name in ("generic", "Index", "Array") and issubclass(kind, base)):
            return f"{package}.{name}"
    return None


def in_brief(value: Any) -> Any:
    """JSON to show in its place. A number is itself."""
    if (kind := kind_of(type(value)) or "") in _SCALARS:
        plain = value.item() if kind == "numpy.generic" else None
        return plain if type(plain) in (str, int, float, bool) else str(value)
    shape = [*value.shape] if hasattr(value, "shape") else [len(value)]
    head = (
        value.head(_SHOWN_ROWS)
        if hasattr(value, "head")
        else value[:_SHOWN_ROWS]
        if shape
        else value
    )
    return {"type": kind, "shape": shape, "head": str(head)[:2000]}


# Digests


def contents(value: Any) -> list[Any] | None:
    """What it holds, with its bytes as their hashes. None if it is no table or array."""
    match kind := kind_of(type(value)):
        case None | "pandas.Timestamp" | "pandas.Timedelta" | "pandas.NA" | "pandas.NaT":
            return None
        case "numpy.generic":
            return [str(value.dtype), value.tolist() if value.dtype.hasobject else value.tobytes()]
        case "numpy.ndarray":
            return [kind, repr(value.dtype), value.shape, _array_contents(value)]
        case "pandas.DataFrame":
            columns = [_column_contents(column) for _, column in value.items()]
            return [kind, value.index, value.columns, value.attrs, *columns]
        case "pandas.Series":
            return [kind, value.index, value.name, value.attrs, _column_contents(value)]
        case "pandas.Index" if type(value).__name__ == "RangeIndex":
            return [kind, value.name, (value.start, value.stop, value.step)]
        case "pandas.Index":
            levels = [_column_contents(value.get_level_values(n)) for n in range(value.nlevels)]
            return [type(value).__name__, [*value.names], getattr(value, "freqstr", None), *levels]
    return [kind, "", _hash(_polars_bytes(value) if "polars" in kind else _arrow_bytes(value))]


def _hash(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()


def _array_contents(array: Any) -> Any:
    if array.dtype.hasobject:
        return array.tolist()
    return _hash(array.ravel().view("u1")) if array.dtype.itemsize else ""


def _column_contents(column: Any) -> list[Any]:
    dtype = column.dtype
    if type(dtype).__module__.startswith("numpy"):
        return [repr(dtype), _array_contents(column.to_numpy())]
    if dtype.name == "category":
        return [dtype.categories, dtype.ordered, _array_contents(column.array.codes)]
    with suppress(Exception):  # pyarrow is missing, or has no such type.
        return [repr(dtype), _hash(_arrow_bytes(_import("pyarrow").array(column.array)))]
    return [repr(dtype), [*column]]


# Bytes


def taken_apart(value: Any) -> Any:
    """Ordinary values and bytes, for `put_together`. Raises `ValueError` or `TypeError`."""
    match kind := kind_of(type(value)):
        case "numpy.generic" if value.dtype.kind in "biufcmM":
            return [value.dtype.str, value.tobytes().hex()]
        case "numpy.generic":
            return taken_apart(_import("numpy").asarray(value))
        case "numpy.ndarray" if value.dtype == object:
            return {"shape": [*value.shape], "objects": [*value.flat]}
        case "numpy.ndarray":
            _import("numpy").save(file := io.BytesIO(), value, allow_pickle=False)
            return file.getbuffer()
        case "pandas.DataFrame":
            labels = {"index": _index_parts(value.index), "labels": _index_parts(value.columns)}
            return labels | {"attrs": value.attrs, **_column_parts(value.items(), value.columns)}
        case "pandas.Series":
            labels = {"index": _index_parts(value.index), "name": value.name, "attrs": value.attrs}
            return labels | _column_parts([(0, value)], [value.name])
        case "pandas.Index":
            return _index_parts(value)
        case "pandas.NA" | "pandas.NaT":
            return None
        case "pandas.Timestamp" | "pandas.Timedelta":
            return _column_parts([(0, _import("pandas").Series([value]))], [kind])
    return _polars_bytes(value) if "polars" in str(kind) else _arrow_bytes(value)


def put_together(kind: str, parts: Any) -> Any:
    package, _, name = kind.partition(".")
    if package not in PACKAGES:
        raise ValueError(f"{kind!r} is no table")
    library = _import(package)
    if package == "numpy":
        if isinstance(parts, list):
            return library.frombuffer(bytes.fromhex(parts[1]), parts[0])[0]
        if isinstance(parts, dict):
            return library.fromiter(parts["objects"], object).reshape(parts["shape"])
        array = library.load(io.BytesIO(parts), allow_pickle=False)
        return array if name == "ndarray" else array[()]
    if package == "polars":
        frame = library.read_ipc_stream(io.BytesIO(parts))
        return frame if name == "DataFrame" else frame.to_series()
    if package == "pyarrow":
        table = library.ipc.open_stream(parts).read_all()
        if name == "RecordBatch":
            arrays = [column.combine_chunks() for column in table.columns]
            return library.RecordBatch.from_arrays(arrays, schema=table.schema)
        return (
            table if name == "Table" else table[0].combine_chunks() if name == "Array" else table[0]
        )
    return _of_pandas(library, name, parts)


def _of_pandas(pandas: Any, name: str, parts: Any) -> Any:
    if name in ("NA", "NaT"):
        return getattr(pandas, name)
    if name == "Index":
        return _index(pandas, parts)
    frame = _columns(pandas, parts)
    if name in ("Timestamp", "Timedelta"):
        return frame.iloc[0, 0]
    if name == "Series":
        value = frame.iloc[:, 0]
        value.name = parts["name"]
    elif len(frame.columns):
        value, frame.columns = frame, _index(pandas, parts["labels"])
    else:
        value = pandas.DataFrame(index=_index(pandas, parts["index"]))
        value.columns = _index(pandas, parts["labels"])
    value.index, value.attrs = _index(pandas, parts["index"]), parts["attrs"]
    return value


def _import(package: str) -> Any:
    return require(package, "tables") if package == "pyarrow" else importlib.import_module(package)


def _arrow_bytes(value: Any) -> memoryview:
    arrow = _import("pyarrow")
    is_column = isinstance(value, arrow.Array | arrow.ChunkedArray)
    table = arrow.table({"": value} if is_column else value).combine_chunks()
    with arrow.ipc.new_stream(sink := arrow.BufferOutputStream(), table.schema) as stream:
        stream.write_table(table)
    return memoryview(sink.getvalue()).cast("B")


def _polars_bytes(value: Any) -> memoryview:
    polars = _import("polars")
    frame = value.to_frame() if isinstance(value, polars.Series) else value
    if polars.Object in frame.dtypes:  # Arrow would hold their addresses.
        raise TypeError("it has a column of Python objects")
    file: io.BytesIO = frame.rechunk().write_ipc_stream(None)
    return file.getbuffer()


def _column_parts(columns: Iterable[tuple[Any, Any]], names: Any) -> dict[str, Any]:
    """Columns go by position, since Arrow takes neither repeated labels nor any but text."""
    pandas, arrow = _import("pandas"), _import("pyarrow")
    plain, others = {}, list[Any]()
    for at, (_, column) in enumerate(columns):
        if column.dtype == object:
            others.append([at, [*column]])
        elif column.dtype.name == "category":
            kind = [_index_parts(column.dtype.categories), column.dtype.ordered]
            others.append([at, column.array.codes, *kind])
        else:
            plain[str(at)] = column.array
    frame = pandas.DataFrame(plain, copy=False)
    try:
        table = arrow.Table.from_pandas(frame, preserve_index=False)
    except arrow.ArrowException as error:
        raise TypeError(error.args[0]) from None
    for at, dtype in table.slice(0, 1).to_pandas().dtypes.items():
        if dtype != frame[at].dtype:
            raise TypeError(f"{names[int(at)]!r} would come back as {dtype!r}")
    return {"arrow": _arrow_bytes(table), "others": others}


def _columns(pandas: Any, parts: dict[str, Any]) -> Any:
    frame = _import("pyarrow").ipc.open_stream(parts["arrow"]).read_all().to_pandas().copy()
    if not parts["others"]:
        return frame
    columns = {int(at): column for at, column in frame.items()}
    for at, values, *kind in parts["others"]:
        if kind:
            values = pandas.Categorical.from_codes(values, _index(pandas, kind[0]), kind[1])
        else:
            values = _import("numpy").fromiter(values, object)
        columns[at] = pandas.Series(values, dtype=values.dtype)
    return pandas.DataFrame({at: columns[at] for at in sorted(columns)}, copy=False)


def _index_parts(index: Any) -> dict[str, Any]:
    parts = {"names": [*index.names], "class": type(index).__name__}
    if parts["class"] == "RangeIndex":
        return parts | {"range": [index.start, index.stop, index.step]}
    if parts["class"] in ("DatetimeIndex", "TimedeltaIndex") and index.freq is not None:
        with suppress(ValueError):
            if _import("pandas").tseries.frequencies.to_offset(index.freqstr) == index.freq:
                parts["freq"] = index.freqstr
        if "freq" not in parts:
            raise TypeError(f"its index's frequency, {index.freq}, has no name")
    levels = [(n, index.get_level_values(n)) for n in range(index.nlevels)]
    return parts | _column_parts(levels, index.names)


def _index(pandas: Any, parts: dict[str, Any]) -> Any:
    names = parts["names"]
    if "range" in parts:
        return pandas.RangeIndex(*parts["range"], name=names[0])
    levels = [
        pandas.Index(column, dtype=column.dtype, tupleize_cols=False)
        for _, column in _columns(pandas, parts).items()
    ]
    if parts["class"] == "MultiIndex":
        return pandas.MultiIndex.from_arrays(levels, names=names)
    index = type(levels[0])(levels[0], freq=parts["freq"]) if "freq" in parts else levels[0]
    index.name = names[0]
    return index
