"""Mends the slips that models make in a tool's arguments, where only one meaning is possible.

Arguments that the tool accepts are never touched. Whatever is still wrong goes back to the model.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, repeat
from typing import Any, Self

from pydantic import ValidationError

from dagflow._tools.tool import Tool, arguments_of, safe_name
from dagflow.models import ToolCall

# Under any other name, such as "exclude", the outer object may carry a meaning.
_WRAPPERS = ("arguments", "args", "input", "kwargs", "parameters", "params", "properties")
_MAYBE_SEVERAL = re.compile(r"[,;\n，、；]|^\s*(\[|$)")


def forgiven_arguments(call: ToolCall, tool: Tool) -> dict[str, Any]:
    try:
        tool.check(arguments := arguments_of(call))
    except ValueError:
        if (mended := _mended_call(call.arguments, tool)) is None:
            raise
        return mended
    return arguments


def _mended_call(text: str, tool: Tool) -> dict[str, Any] | None:
    with suppress(RecursionError, LookupError):  # A reference may lead nowhere.
        mender = _Mender(tool.parameters)
        if not isinstance(given := _parsed(_parsed(text)), dict):
            return None
        given = mender.reshaped(given, (*_WRAPPERS, tool.name, safe_name(tool.name)))
        mended = mender.fields(given, tool.parameters, _faulty(given, tool))
        plain: dict[str, Any] = json.loads(json.dumps(mended))
        return plain
    return None


def _faulty(arguments: dict[str, Any], tool: Tool) -> set[Any]:
    """A validator of the user's may accept more than the schema says."""
    try:
        tool.check(arguments)
    except ValidationError as error:
        return {part for detail in error.errors() for part in detail["loc"][:2]}
    except ValueError:
        return set(arguments)
    return set()


class _Fraction(float):
    """Remembers how it was written, since the version 3.10 is not 3.1."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


_TYPES = {
    "array": (list,),
    "boolean": (bool,),
    "integer": (int,),
    "null": (type(None),),
    "number": (int, float, _Fraction),
    "object": (dict,),
    "string": (str,),
}


def _parsed(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError):
            return json.loads(value, parse_float=_Fraction, strict=False)
    return value


class _Mender:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root

    def reshaped(self, given: dict[str, Any], wrappers: tuple[str, ...]) -> dict[str, Any]:
        """With one object too many around the arguments taken off, or one too few put on."""
        properties = self._root.get("properties", {})
        if len(given) == 1:
            ((key, inner),) = given.items()
            if key in wrappers and key not in properties and isinstance(_parsed(inner), dict):
                given = _parsed(inner)
        if len(properties) == 1 and given and given.keys().isdisjoint(properties):
            ((name, only),) = properties.items()
            if given.keys() <= self._followed(only).get("properties", {}).keys():
                return {name: given}
        return given

    def fields(self, given: dict[str, Any], schema: dict[str, Any], names: set[Any]) -> Any:
        properties, mended = schema.get("properties", {}), {}
        for name, value in given.items():
            wanted = _field(schema, name)
            is_optional = name in properties and name not in schema.get("required", ())
            if name not in names:
                mended[name] = value
            elif not (value is None and is_optional and not self._fits(None, wanted)):
                mended[name] = self._value(value, wanted)
        return mended

    def _fits(self, value: Any, schema: Any) -> bool:
        """By shape alone. Bounds and patterns are left to the tool, whose complaint is clearer."""
        schema = self._followed(schema)
        if choices := _choices(schema):
            return any(self._fits(value, choice) for choice in choices)
        if (members := _members(schema)) is not None:
            return value in members
        if "type" in schema and type(value) not in _TYPES.get(schema["type"], ()):
            return False
        if isinstance(value, list):
            return all(map(self._fits, value, _items(schema)))
        if not isinstance(value, dict):
            return True
        has_required = all(name in value for name in schema.get("required", ()))
        return has_required and all(self._fits(v, _field(schema, k)) for k, v in value.items())

    def _followed(self, schema: Any) -> dict[str, Any]:
        if not isinstance(schema, dict):
            return {}
        if not (reference := str(schema.get("$ref"))).startswith("#"):
            return schema
        target = self._root
        for step in reference.split("/")[1:]:
            target = target[step]
        return self._followed(target)

    def _value(self, value: Any, schema: Any) -> Any:
        if value is None or self._fits(value, schema):
            return value
        schema = self._followed(schema)
        if choices := _choices(schema):
            return self._choice(value, choices)
        if (members := _members(schema)) is not None:
            alike = [m for m in members if _text(m).casefold() == _text(value).casefold()]
            return alike[0] if len(alike) == 1 else value
        if (kind := schema.get("type")) == "string":
            return _text(value) if type(value) in (int, _Fraction) else value
        parsed = _parsed(value)
        if kind == "array":
            return self._list(value, parsed, schema)
        if isinstance(parsed, dict) and (kind == "object" or "properties" in schema):
            return self.fields(parsed, schema, set(parsed))
        return parsed if kind != "null" and self._fits(parsed, schema) else value

    def _choice(self, value: Any, choices: list[Any]) -> Any:
        tried = [(self._value(value, choice), choice) for choice in choices]
        fitting = {json.dumps(each): each for each, choice in tried if self._fits(each, choice)}
        return next(iter(fitting.values())) if len(fitting) == 1 else value

    def _list(self, value: Any, parsed: Any, schema: dict[str, Any]) -> Any:
        if isinstance(parsed, list):
            return list(map(self._value, parsed, _items(schema)))
        item = self._value(value, next(_items(schema)))
        if isinstance(item, str) and (parsed is None or _MAYBE_SEVERAL.search(item)):
            return value
        return [item] if self._fits([item], schema) else value


def _choices(schema: dict[str, Any]) -> list[Any]:
    if isinstance(kinds := schema.get("type"), list):
        return [schema | {"type": kind} for kind in kinds]
    return schema.get("anyOf") or schema.get("oneOf") or []


def _members(schema: dict[str, Any]) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _items(schema: dict[str, Any]) -> Iterator[Any]:
    return chain(schema.get("prefixItems", ()), repeat(schema.get("items")))


def _field(schema: dict[str, Any], name: str) -> Any:
    return schema.get("properties", {}).get(name, schema.get("additionalProperties"))


def _text(value: Any) -> str:
    if isinstance(value, _Fraction):
        return value.text
    return value if isinstance(value, str) else json.dumps(value)
