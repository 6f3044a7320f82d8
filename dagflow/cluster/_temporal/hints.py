"""A signal's type on its way from a client to a worker. Only names travel, never code."""

from __future__ import annotations

import functools
import operator
import types
import typing
from typing import Any, Literal

from dagflow._errors import GraphError
from dagflow._values.type_names import find_type, type_name

_SPECIAL = {"any": Any, "none": types.NoneType, "...": ...}


def encode(hint: Any) -> Any:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    for name, special in _SPECIAL.items():
        if (types.NoneType if hint is None else hint) is special:
            return name
    if origin is Literal and all(type(arg) in (str, int, bool, types.NoneType) for arg in args):
        return ["literal", *args]
    if origin in (typing.Union, types.UnionType):
        return ["union", *map(encode, args)]
    if origin is None and isinstance(hint, type) and find_type(name := type_name(hint)):
        return name
    if isinstance(origin, type) and origin is not typing.Annotated:  # type: ignore[comparison-overlap]
        return [encode(origin), *map(encode, args)]
    raise GraphError(
        f"the type {hint!r} cannot travel to a worker; make it a field of a dataclass or pydantic "
        "model that is defined at the top of a file, or call signal inside a flow"
    )


def decode(data: Any) -> Any:
    if isinstance(data, str):
        if (hint := _SPECIAL.get(data) or find_type(data)) is None:
            raise GraphError(f"the type {data!r} is unknown here; import it at the top of the file")
        return hint
    head, *args = data
    if head == "literal":
        return Literal[tuple(args)]
    if head == "union":
        return functools.reduce(operator.or_, map(decode, args))
    return decode(head)[tuple(map(decode, args))] if args else decode(head)
