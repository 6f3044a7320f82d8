"""Rewrites a JSON schema for the strict modes of hosted models.

They want an object at the root, every object closed with all its properties required, and a type
for every value. Whatever follows the strict schema also follows the original, once unwrapped.
"""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from dagflow.models._json_tools import closed_object

_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_LEFT_OUT = {"default", "discriminator", "examples", "uniqueItems", "$schema"}
_IMPOSSIBLE = {"allOf", "not", "if", "prefixItems", "patternProperties", "propertyNames"}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


class _NotStrict(Exception):
    pass


def rooted(schema: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """The schema with an object at its root, and whether the value had to be wrapped in one."""
    definitions = {"$defs": schema["$defs"]} if schema.get("$defs") else {}
    root = {key: value for key, value in schema.items() if key != "$defs"}
    root = schema.get("$defs", {}).get(str(root.get("$ref")).removeprefix("#/$defs/"), root)
    if root.get("type") == "object":
        return root | definitions, False
    return closed_object(value=root) | definitions, True


def unwrapped(text: str) -> str:
    with suppress(ValueError, RecursionError):
        if isinstance(data := json.loads(text), dict) and data.keys() == {"value"}:
            return json.dumps(data["value"], ensure_ascii=False)
    return text


def strict(schema: dict[str, Any]) -> dict[str, Any] | None:
    """None if it has no strict form, as with a dict of any keys or a value of any type."""
    try:
        return _strict(schema)
    except _NotStrict:
        return None


def _strict(schema: Any) -> dict[str, Any]:
    if not isinstance(schema, dict) or schema.keys() & _IMPOSSIBLE:
        raise _NotStrict
    if "$ref" in schema:  # It may have nothing beside it.
        return {"$ref": schema["$ref"]}
    made = {key: value for key, value in schema.items() if key not in _LEFT_OUT}
    if made.get("format") not in _FORMATS:
        made.pop("format", None)
    if "$defs" in made:
        made["$defs"] = {name: _strict(each) for name, each in made["$defs"].items()}
    if choices := made.pop("oneOf", None) or made.get("anyOf"):
        return made | {"anyOf": [_strict(choice) for choice in choices]}
    if "type" not in made:
        values = [made["const"]] if "const" in made else made.get("enum", ())
        kinds = {_TYPES.get(type(value)) for value in values}
        if len(kinds) != 1 or None in kinds:
            raise _NotStrict
        made["type"] = kinds.pop()
    if "array" in made["type"]:
        made["items"] = _strict(made.get("items"))
    if "object" in made["type"]:
        made |= _closed(made)
    return made


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    properties = schema.get("properties", {})
    if schema.get("additionalProperties", not properties) is not False:
        raise _NotStrict
    for name, each in properties.items():
        if name not in schema.get("required", ()) and not _can_say_nothing(each):
            raise _NotStrict  # The model would have to make a value up.
    return {
        "properties": {name: _strict(each) for name, each in properties.items()},
        "required": list(properties),
        "additionalProperties": False,
    }


def _can_say_nothing(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    empty = schema.get("type") in ("array", "null")
    return empty or "default" in schema or any(map(_can_say_nothing, schema.get("anyOf", ())))
