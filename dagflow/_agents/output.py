"""What an agent's reply must be, when plain text will not do."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from dagflow._agents.calls import State
from dagflow._agents.tools import PlainSchema
from dagflow._errors import GraphError, PlanError
from dagflow.models import ModelError, _prompts
from dagflow.models._json_text import last_value
from dagflow.models._json_tools import closed_object


@dataclass(frozen=True, slots=True, repr=False)
class Output(State):
    """`parse` raises ValueError or PlanError to have a reply repaired.

    `give_up` makes the error for when repair fails, from the last problems.
    """

    schema: dict[str, Any] | None
    parse: Callable[[str], Any]
    give_up: Callable[[list[str]], ModelError | PlanError]
    instructions: str = ""
    grammar: dict[str, Any] | str | None = None


def typed_output(owner: str, kind: Any) -> Output:
    def give_up(problems: list[str]) -> ModelError:
        name = getattr(kind, "__name__", kind)
        return ModelError(f"{owner!r} gave no valid {name}, even after repair: {problems[0]}")

    if kind is str:
        return Output(None, str, give_up)
    try:
        adapter = TypeAdapter(kind)
        schema = adapter.json_schema(schema_generator=PlainSchema)
    except PydanticUserError:
        raise GraphError(f"the output of {owner!r} must be a type that JSON can hold") from None
    # Servers want an object at the top.
    wrapped = schema.get("type") != "object" and "$ref" not in schema
    if wrapped:
        definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        schema = closed_object(value=schema) | definitions

    def parse(text: str) -> Any:
        value = last_value(text)
        if wrapped and isinstance(value, dict) and value.keys() == {"value"}:
            value = value["value"]
        return adapter.validate_json(json.dumps(value))

    shape = _prompts.OUTPUT.format(schema=json.dumps(schema, ensure_ascii=False))
    return Output(schema, parse, give_up, shape)


def bounded_output(owner: str, kind: Any, *, items: int, characters: int) -> Output:
    """A typed output whose grammar caps each list and text, so that a small model's reply ends."""

    def bound(schema: Any) -> Any:
        if isinstance(schema, list):
            return [bound(each) for each in schema]
        if not isinstance(schema, dict):
            return schema
        bounded = {key: bound(value) for key, value in schema.items()}
        if schema.get("type") == "array":
            bounded["maxItems"] = items
        elif schema.get("type") == "string" and "enum" not in schema:
            bounded["maxLength"] = characters
        return bounded

    output = typed_output(owner, kind)
    return replace(output, grammar=bound(output.schema))
