"""The tools that a team's steps may call directly, with no model in between."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from dagflow._agents.slips import forgiven_arguments
from dagflow._agents.text import complaint
from dagflow._agents.toolbox import as_tools
from dagflow._agents.tools import PlainSchema, Tool, schema_check
from dagflow._errors import PlanError
from dagflow._graph import Flow
from dagflow._plans.references import FROM, list_of, name_in, path_in, references_in
from dagflow._plans.step import Step
from dagflow._plans.validation import suggestion
from dagflow._teams.results import arguments_for
from dagflow.models import ToolCall

Schema = dict[str, Any]
_TYPE_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
SCALARS = tuple(_TYPE_NAMES)


class Toolset:
    def __init__(self, team: str, tools: Iterable[Any]) -> None:
        self.tools = {tool.name: tool for tool in as_tools(team, tools, direct=True)}
        self.callers = {name: _caller(team, tool) for name, tool in self.tools.items()}

    @cached_property
    def results(self) -> dict[str, Schema]:
        """The schema of each tool's result, which is empty if its annotation does not tell."""
        return {name: _result_schema(tool) for name, tool in self.tools.items()}

    def find(self, name: str) -> Tool | None:
        alike = [tool for own, tool in self.tools.items() if own.casefold() == name.casefold()]
        return self.tools.get(name) or (alike[0] if len(alike) == 1 else None)

    def describe(self) -> str:
        return "\n".join(
            f"- {_signature(tool, self.results[name])}: {' '.join(tool.description.split())}"
            for name, tool in self.tools.items()
        )

    def problems(self, step: Step, others: Mapping[str, Step]) -> Iterator[str]:
        """What is wrong with a step's call, as far as can be known before anything runs."""
        source = list_of(step)
        is_whole = step.each is not None and not path_in(source)
        if is_whole and self._gives(others.get(name_in(source))) in (
            "integer",
            "number",
            "boolean",
        ):
            yield f"runs for each item of {name_in(source)!r}, which gives no list"
        if step.tool is None:
            return
        if (tool := self.find(step.tool)) is None:
            known = f"; the tools are {', '.join(self.tools)}" if self.tools else "; there are none"
            hint = suggestion(step.tool, self.tools) or known
            yield f"names the unknown tool {step.tool!r}{hint}"
            return
        try:
            with suppress(re.error):  # A pattern in another dialect is left to the tool.
                _checked(_apart_from_references(tool, step.arguments), step.arguments)
        except ValueError as error:
            yield f"gives {tool.name} wrong arguments: {complaint(error)}"
        for name in self.lists_for_one(step, others):
            yield (
                f"gives {tool.name} the list from {name!r} where it takes one value; add "
                f'"each": "{name}" to call it for every item, or a "path" to pick one'
            )

    def lists_for_one(self, step: Step, others: Mapping[str, Step]) -> list[str]:
        """The steps whose whole list would go to a parameter that takes one value."""
        tool = self.find(step.tool or "")
        wanted = tool.parameters.get("properties", {}) if tool else {}
        return [
            name_in(value)
            for parameter, value in step.arguments.items()
            if isinstance(value, dict) and FROM in value and not path_in(value)
            if name_in(value) != name_in(list_of(step))
            and self._gives(others.get(name_in(value))) == "array"
            and kind_of(wanted.get(parameter)) in SCALARS
        ]

    def _gives(self, step: Step | None) -> str | None:
        if step is not None and step.each is not None:
            return "array"
        tool = step and self.find(step.tool or "")
        return kind_of(self.results[tool.name]) if tool else None


def _caller(team: str, tool: Tool) -> Flow[Any]:
    def call(arguments: dict[str, Any], values: dict[str, Any], optional: Collection[str]) -> Any:
        try:
            return tool.wire(_checked(tool, arguments_for(arguments, values, optional)))
        except ValueError as error:
            raise PlanError(f"{tool.name} got wrong arguments: {complaint(error)}") from None

    return Flow(call, name=tool.name, key=f"{team}.call.{tool.name}", role="tool")


def _checked(tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    """Slips are mended as in an agent's calls: a worker's "12" suits a tool that takes 12."""
    mended = forgiven_arguments(ToolCall(name=tool.name, arguments=json.dumps(arguments)), tool)
    tool.check(mended)
    return mended


def _apart_from_references(tool: Tool, arguments: dict[str, Any]) -> Tool:
    """The tool as if it took anything for the parameters whose values are not yet known."""
    unknown = [name for name, value in arguments.items() if any(references_in(value))]
    if not unknown:
        return tool
    properties = tool.parameters.get("properties", {})
    is_closed = tool.parameters.get("additionalProperties") is False
    opened: Schema = {name: {} for name in unknown if name in properties or not is_closed}
    schema = tool.parameters | {"properties": properties | opened}
    return replace(tool, parameters=schema, check=schema_check(schema))


def _result_schema(tool: Tool) -> Schema:
    try:
        adapter = TypeAdapter(tool.returns())
        return adapter.json_schema(mode="serialization", schema_generator=PlainSchema)
    except (PydanticUserError, TypeError):
        return {}


def kind_of(schema: Any) -> Any:
    return schema.get("type") if isinstance(schema, dict) else None


def _signature(tool: Tool, result: Schema) -> str:
    """As in `towns(region: str) -> list[str]`, which a small model reads best."""
    required = tool.parameters.get("required", ())
    parameters = [
        f"{name}{'' if name in required else '?'}: {_shown(schema)}"
        for name, schema in tool.parameters.get("properties", {}).items()
    ]
    if definitions := tool.parameters.get("$defs"):
        parameters.append(f"where $defs is {_shown(definitions)}")
    return f"{tool.name}({', '.join(parameters)})" + (f" -> {_shown(result)}" if result else "")


def _shown(schema: Any) -> str:
    if kind_of(schema) == "array" and schema.keys() == {"type", "items"}:
        return f"list[{_shown(schema['items'])}]"
    if kind_of(schema) in SCALARS and len(schema) == 1:
        return _TYPE_NAMES[schema["type"]]
    return json.dumps(schema, ensure_ascii=False)
