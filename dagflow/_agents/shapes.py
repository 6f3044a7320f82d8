"""A user's types as plain data, for the identity of an agent.

JSON schemas would not do: they change with pydantic's version, and with ours.
"""

from __future__ import annotations

import dataclasses
import enum
import inspect
import typing
from typing import Any


def shape_of(kind: Any, outer: tuple[Any, ...] = ()) -> Any:
    """Without module names, which differ when a file is run and when it is imported."""
    if isinstance(kind, str | int | None):
        return kind
    if (origin := typing.get_origin(kind)) is not None:
        arguments = [shape_of(argument, outer) for argument in typing.get_args(kind)]
        name = getattr(origin, "__name__", "")
        return ["Union" if name == "UnionType" else name, *arguments]
    if not isinstance(kind, type):
        return getattr(kind, "description", None) or getattr(kind, "name", type(kind).__name__)
    if kind in outer or kind.__module__.startswith("dagflow."):
        return kind.__name__
    if issubclass(kind, enum.Enum):
        return [kind.__name__, *kind.__members__]
    return [kind.__name__, {k: shape_of(v, (*outer, kind)) for k, v in _fields(kind).items()}]


def _fields(kind: type) -> dict[str, Any]:
    if (fields := getattr(kind, "__pydantic_fields__", None)) is not None:
        return {name: field.annotation for name, field in fields.items()}
    if dataclasses.is_dataclass(kind):
        return {field.name: field.type for field in dataclasses.fields(kind)}
    return inspect.get_annotations(kind) if issubclass(kind, dict | tuple) else {}
