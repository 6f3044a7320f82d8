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

from dagflow._errors import PlanError
from dagflow._graph import Flow
from dagflow._plans.calls import Unreadable
from dagflow._plans.step import (
    FROM,
    Reference,
    Step,
    aliases,
    dotted,
    list_of,
    name_in,
    path_in,
    references_in,
    replaced,
    texts_in,
)
from dagflow._plans.validation import suggestion
from dagflow._prompting.text import complaint
from dagflow._teams.results import arguments_for
from dagflow._teams.schemas import SCALARS, Shape
from dagflow._tools.slips import forgiven_arguments
from dagflow._tools.tool import PlainSchema, Tool, schema_check
from dagflow._tools.toolbox import as_tools
from dagflow.models import ToolCall


class Toolset:
    def __init__(self, team: str, tools: Iterable[Any]) -> None:
        self.tools = {tool.name: tool for tool in as_tools(team, tools, direct=True)}
        self.callers = {name: _caller(team, tool) for name, tool in self.tools.items()}

    @cached_property
    def spelt(self) -> dict[str, str]:
        """The tools' names, by their spellings in a call."""
        return aliases(self.tools)

    @cached_property
    def parameters(self) -> dict[str, Shape]:
        return {name: Shape(tool.parameters) for name, tool in self.tools.items()}

    @cached_property
    def results(self) -> dict[str, Shape]:
        """Empty for a tool whose annotation does not tell."""
        return {n: Shape(_result_schema(tool), is_result=True) for n, tool in self.tools.items()}

    @cached_property
    def are_lookups(self) -> bool:
        """Whether each tool gives a plain value, or a list of them."""
        results = (r.item if r.kind == "array" else r for r in self.results.values())
        return all(result.without_none.kind in SCALARS for result in results)

    def find(self, name: str) -> Tool | None:
        alike = [tool for own, tool in self.tools.items() if own.casefold() == name.casefold()]
        return self.tools.get(name) or (alike[0] if len(alike) == 1 else None)

    def respelt(self, step: Step, others: Mapping[str, Step]) -> Step:
        """With the real names of its tool, parameters and fields in place of their spellings."""

        def spelt(each: Reference, user: Step) -> Reference:
            path = self._follow(each, user, others)[0]
            return each if path == path_in(each) else each | {"path": path}

        tool, arguments = step.tool, step.arguments
        if tool is not None and (tool := self.spelt.get(tool, tool)) in self.tools:
            real = self.parameters[tool].keywords
            arguments = {real.get(name, name): value for name, value in arguments.items()}
        each = step.each
        if isinstance(each, dict):
            each = spelt(each, step.model_copy(update={"each": None}))
        step = step.model_copy(update={"tool": tool, "each": each})
        changes = replaced(
            {"arguments": arguments, "prompt": step.prompt}, lambda r: spelt(r, step)
        )
        return step.model_copy(update=changes)

    def fitted(self, step: Step, others: Mapping[str, Step]) -> Step:
        """A planner's step, with each reference checked against the type of its result.

        A result stands for its field if only one can be meant, and a list for each of its items.
        """
        checked = [(list_of(step), step.model_copy(update={"each": None}))] if step.each else []
        checked += ((r, step) for r in references_in([step.arguments, step.prompt]))
        for reference, user in checked:
            if problem := self._follow(reference, user, others)[2]:
                raise Unreadable(problem)
        if step.tool is None:
            return step
        arguments, given = dict(step.arguments), self.parameters[step.tool]
        for alias, name in given.keywords.items():
            value, wanted = step.arguments.get(name), given.fields[name].without_none
            if not (isinstance(value, dict) and FROM in value and wanted.kind):
                continue
            found = self._follow(value, step, others)[1]
            if found.kind == "array" and wanted.kind in SCALARS and path_in(value):
                whole = dotted(value)
                raise Unreadable(
                    f"{whole} is a list, and {alias} takes one value; pick one, as in {whole}[0], "
                    "or make the call for each item"
                )
            if found.is_closed and wanted.kind != "object":
                meant = [*found.fields] if len(found.fields) == 1 else [name]
                if meant[0] not in found.fields:
                    fields = ", ".join(f"{dotted(value)}.{f}" for f in aliases(found.fields))
                    raise Unreadable(f"{alias} takes one field of that result: {fields}")
                arguments[name] = value | {"path": f"{path_in(value)}.{meant[0]}".lstrip(".")}
        step = step.model_copy(update={"arguments": arguments})
        lists = {*self.lists_for_one(step, others)}
        if len(lists) == 1 and step.each is None:
            step.each = lists.pop()
        return step

    def _follow(
        self, reference: Reference, step: Step, others: Mapping[str, Step]
    ) -> tuple[str, Shape, str | None]:
        """The path with its fields' real names, what is there, and why nothing can be."""
        name, keys = name_in(reference), list[str]()
        if step.each is not None and name == name_in(list_of(step)):
            whole = step.model_copy(update={"each": None})
            shape = self._follow(list_of(step), whole, others)[1].item.without_none
        else:
            shape = self._result_of(others.get(name)).without_none
        rest = path_in(reference)
        while rest:
            spelt = {key: key for key in shape.fields} | aliases(shape.fields)
            key, _, rest = (rest, "", "") if rest in spelt else rest.partition(".")
            if key in spelt:
                key, shape = spelt[key], shape.fields[spelt[key]].without_none
            elif shape.kind == "array" and key.lstrip("-").isdigit():
                shape = shape.item.without_none
            elif shape.is_closed or shape.kind not in (None, "object", "string"):
                owner = ".".join([name, *keys])
                fix = " or ".join(f"{owner}.{field}" for field in aliases(shape.fields))
                fix = fix or (f"{owner}[0] for an item" if shape.kind == "array" else owner)
                return path_in(reference), Shape(), f"{owner} has no {key!r}; write {fix}"
            else:
                shape = Shape()  # Even text may hold JSON.
            keys.append(key)
        return ".".join(keys), shape, None

    def problems(
        self, step: Step, others: Mapping[str, Step], *, as_calls: bool = False
    ) -> Iterator[str]:
        """What is wrong with a step's call, as far as can be known before anything runs."""
        source = list_of(step)
        is_whole = step.each is not None and not path_in(source)
        gives = self._result_of(others.get(name_in(source))).kind
        if is_whole and gives in ("integer", "number", "boolean"):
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
            fix = f'add "each": "{name}" to call it for every item, or a "path" to pick one'
            fix = f"pick one, as in {name}[0]" if as_calls else fix
            yield f"gives {tool.name} the list from {name!r} where it takes one value; {fix}"

    def lists_for_one(self, step: Step, others: Mapping[str, Step]) -> list[str]:
        """The steps whose whole list would go to a parameter that takes one value."""
        tool = self.find(step.tool or "")
        wanted = self.parameters[tool.name].fields if tool else {}
        return [
            name_in(value)
            for parameter, value in step.arguments.items()
            if isinstance(value, dict) and FROM in value and not path_in(value)
            if name_in(value) != name_in(list_of(step))
            and self._result_of(others.get(name_in(value))).kind == "array"
            and parameter in wanted
            and wanted[parameter].kind in SCALARS
        ]

    def _result_of(self, step: Step | None) -> Shape:
        tool = step and self.find(step.tool or "")
        result = self.results[tool.name] if tool else Shape()
        return result if step is None or step.each is None else result.listed()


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
    unknown = [
        name
        for name, value in arguments.items()
        if any(references_in(value)) or any(texts_in(value))
    ]
    if not unknown:
        return tool
    properties = tool.parameters.get("properties", {})
    is_closed = tool.parameters.get("additionalProperties") is False
    opened: dict[str, Any] = {name: {} for name in unknown if name in properties or not is_closed}
    schema = tool.parameters | {"properties": properties | opened}
    return replace(tool, parameters=schema, check=schema_check(schema))


def _result_schema(tool: Tool) -> dict[str, Any]:
    try:
        adapter = TypeAdapter(tool.returns())
        return adapter.json_schema(mode="serialization", schema_generator=PlainSchema)
    except (PydanticUserError, TypeError):
        return {}
