"""Plain JSON data: how to recognise, write and read it, and show any other value as it."""

from __future__ import annotations

import dataclasses
import json
import math
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from dagflow._errors import GraphError
from dagflow._history.outcomes import Outcomes
from dagflow._history.records import Failure
from dagflow._values import tables

SCALARS = frozenset({str, int, float, bool, type(None)})
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def dumps(value: Any) -> bytes:
    return _to_json(value).encode(errors="surrogatepass")


def loads(text: bytes) -> Any:
    return json.loads(text.decode(errors="surrogatepass"))


def is_plain(value: Any) -> bool:
    kind = type(value)
    if kind is list:
        return all(map(is_plain, value))
    if kind is dict:
        return {str}.issuperset(map(type, value)) and all(map(is_plain, value.values()))
    return kind in SCALARS


def showable(value: Any) -> Any:
    """Strict JSON that shows `value`, however much is lost."""
    try:
        return _showable(value)
    except Exception:  # Showing a value must never fail the run.
        return f"<{type(value).__name__}>"


def _showable(value: Any) -> Any:
    if type(value) is float and not math.isfinite(value):
        return str(value)
    if type(value) in SCALARS:
        return value
    if isinstance(value, dict):
        return {str(key): _showable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | Outcomes):
        return [_showable(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        # A result goes to a service's users, who must not read the server's code.
        hidden = "traceback" if type(value) is Failure else None
        names = (field.name for field in dataclasses.fields(value) if field.name != hidden)
        return {name: showable(getattr(value, name)) for name in names}
    if tables.kind_of(type(value)):
        return _showable(tables.in_brief(value))
    if isinstance(value, Iterator):  # Showing its items would use them up.
        return f"<{type(value).__name__}>"
    from pydantic_core import to_jsonable_python

    # Not `repr`: that of a client object may hold its key.
    return to_jsonable_python(
        value,
        bytes_mode="base64",
        inf_nan_mode="strings",
        fallback=lambda v: f"<{type(v).__name__}>",
    )


def fields_of(value: Any) -> dict[str, Any] | None:
    """The state of a dataclass or pydantic model."""
    if hasattr(type(value), "__pydantic_fields__") and hasattr(value, "__pydantic_extra__"):
        declared = {name: getattr(value, name, None) for name in type(value).__pydantic_fields__}
        return declared | (value.__pydantic_extra__ or {}) | (value.__pydantic_private__ or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    return None


def given_fields(value: Any) -> dict[str, Any] | None:
    """Our own types count by the fields that are set, so that a release can add one."""
    fields, kind = fields_of(value), type(value)
    if fields is None or not kind.__module__.startswith("dagflow."):
        return fields
    if dataclasses.is_dataclass(kind):
        own = (field for field in dataclasses.fields(kind) if "derived" not in field.metadata)
        defaults = {field.name: field.default for field in own}
    else:
        defaults = {name: field.default for name, field in kind.__pydantic_fields__.items()}
    return {
        name: fields[name]
        for name in sorted(defaults)
        if type(fields[name]) is not type(defaults[name]) or fields[name] != defaults[name]
    }


def holds_tables(value: Any) -> bool:
    kind = type(value)
    if kind in SCALARS or tables.kind_of(kind):
        return kind not in SCALARS
    if isinstance(value, dict):
        return any(map(holds_tables, value)) or any(map(holds_tables, value.values()))
    if isinstance(value, list | tuple | set | frozenset | deque):
        return any(map(holds_tables, value))
    return any(map(holds_tables, (fields_of(value) or {}).values()))


MOST_LEVELS = 200
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


def read_json(text: str | bytes) -> Any:
    """Raises `ValueError` for text that is not JSON, and `GraphError` for JSON that is refused."""
    try:
        value = json.loads(text, parse_float=_finite, parse_constant=_not_json)
    except RecursionError:
        raise _too_deep() from None
    level = [value]
    for _ in range(MOST_LEVELS + 1):
        if not (level := [each for each in level if type(each) in (dict, list)]):
            return value
        for key in (key for each in level if type(each) is dict for key in each):
            if not key.isascii() and _HALF_A_CHARACTER.search(key):
                raise GraphError(f"the key {key[:40]!a} holds half of a character; send it whole")
        level = [item for each in level for item in (each.values() if type(each) is dict else each)]
    raise _too_deep()


def _finite(digits: str) -> float:
    if math.isinf(number := float(digits)):
        raise GraphError(f"the number {digits[:40]} is too large for a float; send it as text")
    return number


def _not_json(word: str) -> None:
    raise ValueError(f"JSON has no {word}; send null, or text")


def _too_deep() -> GraphError:
    return GraphError(f"the JSON is nested more than {MOST_LEVELS} levels deep; flatten it")
