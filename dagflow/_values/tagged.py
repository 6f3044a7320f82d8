"""Values as JSON that names its own types, for a reader that has no annotation to go by.

Plain JSON stands for itself, and anything else is `{"$": tag, "v": contents}`. Reading builds only
containers, dataclasses, pydantic models, enums, tables and the standard types, and calls no
function that the data names. Each object is rebuilt as it is written, to check that it comes back
the same.
"""

from __future__ import annotations

import base64
import dataclasses
import enum
import json
from collections import defaultdict, deque
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel

from dagflow._errors import GraphError
from dagflow._history.outcomes import Outcomes
from dagflow._values import tables
from dagflow._values.adapter import adapter
from dagflow._values.exact import STANDARD, patch_for, patched, state_of
from dagflow._values.plain import SCALARS, dumps, showable
from dagflow._values.type_names import find_type, type_name

_CONTAINERS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_CONTAINERS["outcomes"] = Outcomes


class Unsendable(GraphError):
    def __init__(self, what: str) -> None:
        self.what = what
        super().__init__(
            f"{what} cannot travel to or from a worker. Use plain data, or a dataclass or pydantic "
            "model that is defined at the top of a file; keep clients and keys inside the task"
        )


def untagged(data: Any) -> Any:
    """Plain JSON data, for a reader with none of the user's types."""
    if isinstance(data, list):
        return [untagged(item) for item in data]
    if not isinstance(data, dict):
        return data
    if data.get("$") == "dict":
        return {str(untagged(key)): untagged(item) for key, item in data["v"]}
    if "$" in data:
        return untagged(data["v"])
    return {key: untagged(item) for key, item in data.items()}


class Writer:
    """A subclass can add tags of its own."""

    def write(self, value: Any) -> Any:
        kind = type(value)
        if kind in SCALARS:
            return value
        if kind is list:
            return [self.write(item) for item in value]
        if kind is dict and "$" not in value and {str}.issuperset(map(type, value)):
            return {key: self.write(item) for key, item in value.items()}
        return self.tagged(value)

    def tagged(self, value: Any) -> Any:
        kind = type(value)
        if kind is dict:
            return {"$": "dict", "v": [self.write([*pair]) for pair in value.items()]}
        if kind is tuple:
            return {"$": "tuple", "v": self.write([*value])}
        if kind is Outcomes:
            return {"$": "outcomes", "v": self.write([*value])}
        if kind in (set, frozenset):
            return {"$": kind.__name__, "v": sorted(self.write([*value]), key=json.dumps)}
        if (table := tables.kind_of(kind)) is not None:
            try:
                parts = self.write(tables.taken_apart(value))
            except (ValueError, TypeError, Unsendable) as error:
                reason = f"it holds {error.what}" if isinstance(error, Unsendable) else error
                raise Unsendable(f"this {kind.__name__} ({reason})") from None
            return {"$": "table", "v": showable(value), "kind": table, "parts": parts}
        if kind is bytes or kind is memoryview:
            return {"$": "bytes", "v": base64.b64encode(value).decode()}
        if isinstance(value, type) and issubclass(value, BaseException):
            return {"$": "error", "v": _name(value)}
        return self._object(value)

    def _object(self, value: Any) -> dict[str, Any]:
        kind = type(value)
        try:
            contents = _contents(value)
            unset = contents.keys() - value.model_fields_set if isinstance(value, BaseModel) else ()
            patch = patch_for(value, _build(kind, contents, unset))
        except (ValueError, TypeError) as error:
            reason = str(error).partition("\n")[0]
            raise Unsendable(f"this {kind.__name__} ({reason})") from None
        data = {"$": _name(kind), "v": self.write(contents)}
        return (
            data | ({"unset": sorted(unset)} if unset else {}) | ({"patch": patch} if patch else {})
        )


class Reader:
    """A subclass can add tags of its own."""

    def read(self, data: Any) -> Any:
        if type(data) is list:
            return [self.read(item) for item in data]
        if type(data) is not dict:
            return data
        if "$" not in data:
            return {key: self.read(item) for key, item in data.items()}
        return self.tagged(data)

    def tagged(self, data: dict[str, Any]) -> Any:
        tag, contents = data["$"], data["v"]
        if tag in _CONTAINERS:
            return _CONTAINERS[tag](self.read(contents))
        if tag == "dict":
            return dict(self.read(contents))
        if tag == "table":
            return tables.put_together(data["kind"], self.read(data["parts"]))
        if tag == "bytes":
            return base64.b64decode(contents)
        if tag == "error" and issubclass(kind := _type(contents), BaseException):
            return kind
        kind, contents = _type(tag), self.read(contents)
        try:
            return patched(_build(kind, contents, data.get("unset", ())), data.get("patch", {}))
        except (ValueError, LookupError) as error:  # Such as a time zone that this machine lacks.
            raise GraphError(f"a {kind.__name__} cannot be rebuilt here: {error}") from None


def _contents(value: Any) -> Any:
    """What `_build` takes. Its own parts are still Python values."""
    kind = type(value)
    if isinstance(value, BaseModel):
        return (value.model_extra or {}) | {
            name: getattr(value, name) for name in kind.model_fields
        }
    if isinstance(value, enum.Enum):
        return value.value
    if kind is deque or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        return list(value)
    if (state := state_of(value)) is not None:
        return state
    if kind not in STANDARD:
        raise Unsendable(f"a {kind.__name__}")
    return (
        dict(value)
        if isinstance(value, dict)
        else json.loads(adapter(kind).dump_json((value,), warnings=False))[0]
    )


def _build(kind: Any, contents: Any, unset: Collection[str]) -> Any:
    if issubclass(kind, BaseModel):
        return kind.model_construct(_fields_set=contents.keys() - unset, **contents)
    if issubclass(kind, enum.Enum) or kind is deque:
        return kind(contents)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return tuple.__new__(kind, contents)
    if dataclasses.is_dataclass(kind):
        value: Any = object.__new__(kind)  # type: ignore[arg-type]
        for name, item in contents.items():
            object.__setattr__(value, name, item)
        return value
    if (standard := STANDARD.get(kind)) is None:
        raise Unsendable(f"a {kind.__name__}")
    if issubclass(kind, dict):
        return defaultdict(None, contents) if kind is defaultdict else kind(contents)
    (value,) = adapter(kind).validate_json(dumps([contents]))
    return standard.with_traits(value, standard.traits(value))  # Not pydantic's own time zone.


def _name(kind: type) -> str:
    name = type_name(kind)
    if find_type(name) is None:
        raise Unsendable(f"a {kind.__name__}, whose class has no name in its module,")
    return name


def _type(name: str) -> type:
    if (kind := find_type(name)) is None:
        raise GraphError(f"the type {name!r} is unknown here; import it at the top of the file")
    return kind
