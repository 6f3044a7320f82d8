"""Rewrites JSON schemas, of replies and of tools, into the forms that hosted models take."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import starmap
from typing import Any

from dagflow.models._json_tools import closed_object
from dagflow.models._messages import Message, Request, ToolSpec

# Strict modes want an object at the root, every object closed with all its properties required, and
# a type for every value. Whatever follows the strict schema also follows the original, unwrapped.

_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_LEFT_OUT = {"default", "discriminator", "examples", "uniqueItems", "$schema"}
_IMPOSSIBLE = {"allOf", "not", "if", "prefixItems", "patternProperties", "propertyNames"}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


class _NotStrict(Exception):
    pass


def rooted(schema: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """The schema with an object at its root, and whether the value had to be wrapped in one."""
    definitions = {"$defs": schema["$defs"]} if schema.get("$defs") else {}
    root = _resolved({key: value for key, value in schema.items() if key != "$defs"}, schema)
    if root.get("type") == "object":
        return root | definitions, False
    return closed_object(value=root) | definitions, True


def _resolved(part: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    found = schema.get("$defs", {}).get(str(part.get("$ref")).removeprefix("#/$defs/"))
    return found if isinstance(found, dict) else part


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


# One tool with a schema that a provider refuses would fail every call of its agent. So the provider
# gets a looser one, and the tool still checks its arguments against its own.

_NOT_AT_THE_ROOT = ("anyOf", "oneOf", "allOf", "enum", "const", "not")


def with_plain_tools(request: Request, *, ascii_names: bool) -> Request:
    def plain(tool: ToolSpec) -> ToolSpec:
        schema = _one_object(_with_items(tool.parameters))
        if ascii_names:
            schema["properties"] = dict(starmap(_aliased, schema["properties"].items()))
            if isinstance(schema.get("required"), list):
                schema["required"] = [*map(alias, schema["required"])]
        return tool.model_copy(update={"parameters": schema})

    turns = (*(renamed(m, alias) for m in request.messages),) if ascii_names else request.messages
    return request.model_copy(update={"tools": (*map(plain, request.tools),), "messages": turns})


def _with_items(schema: Any) -> Any:
    if isinstance(schema, list):
        return [*map(_with_items, schema)]
    if not isinstance(schema, dict):
        return schema
    kind, made = schema.get("type"), {key: _with_items(value) for key, value in schema.items()}
    is_array = kind == "array" or (isinstance(kind, list) and "array" in kind)
    return made | {"items": {}} if is_array and "items" not in made else made


def _one_object(schema: dict[str, Any]) -> dict[str, Any]:
    """It has the properties of every branch, and tells in words how they go together."""
    root = {key: value for key, value in schema.items() if key != "$ref"} | _resolved(
        schema, schema
    )
    rules = {key: root.pop(key) for key in _NOT_AT_THE_ROOT if key in root}
    properties: dict[str, Any] = {}
    for branch in (each for key in _NOT_AT_THE_ROOT[:3] for each in rules.get(key, ())):
        found = _resolved(branch, schema) if isinstance(branch, dict) else {}
        for name, each in found.get("properties", {}).items():
            known = properties.get(name, each)
            properties[name] = each if known == each else {"anyOf": [known, each]}
    if rules:
        said = json.dumps(rules, ensure_ascii=False)
        root["description"] = f"{root.get('description', '')} Must fit: {said}".lstrip()
    return root | {"type": "object", "properties": properties | (root.get("properties") or {})}


def alias(name: str) -> str:
    return name if re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) else f"arg_{short_digest(name)}"


def _aliased(name: str, schema: Any) -> tuple[str, Any]:
    if alias(name) == name:
        return name, schema
    return alias(name), (schema if isinstance(schema, dict) else {}) | {"title": name}


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:9]


def with_own_names(reply: Message, request: Request) -> Message:
    schemas = (_one_object(tool.parameters) for tool in request.tools)
    names = {alias(name): name for schema in schemas for name in schema["properties"]}
    return renamed(reply, lambda name: names.get(name, name))


def renamed(message: Message, rename: Callable[[str], str]) -> Message:
    """With other names for the arguments of its calls."""
    calls = []
    for call in message.tool_calls:
        with suppress(ValueError, RecursionError, AttributeError):  # They are no JSON object.
            given = json.loads(call.arguments)
            if (named := {rename(name): value for name, value in given.items()}) != given:
                call = call.model_copy(update={"arguments": json.dumps(named)})
        calls.append(call)
    return message.model_copy(update={"tool_calls": (*calls,)}) if calls else message
