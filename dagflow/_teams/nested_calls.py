"""A short way for a planner to write tool steps: `{"calls": "mayor(town=home(person='Ada'))"}`.

A small model that must list steps has to think of the innermost call first, and mostly fails.
Nested calls follow the order of the words in a question. They are only parsed, never run as code.
"""

from __future__ import annotations

import ast
import json
import keyword
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from dagflow._errors import PlanError
from dagflow._plans.reader import fresh_ids
from dagflow._plans.references import FROM
from dagflow._plans.step import Step
from dagflow._teams.toolset import SCALARS, Schema, Toolset, kind_of
from dagflow.models._json_text import last_value
from dagflow.models._json_tools import closed_object

CALLS_SCHEMA = closed_object(calls={"type": "string"})
_LONGEST = 10_000  # Characters.
_LITERAL = r"""'[^'"\\\n]{0,200}'|-?[0-9]{1,18}(\.[0-9]{1,9})?|True|False"""
_SHAPE = "write them as tool(name='value'), other(name=tool(name='value'))"


def calls_grammar(toolset: Toolset) -> Schema | None:
    """Allows only real tools and parameters, though it cannot count brackets.

    There is none unless every tool is a lookup, from plain values to a plain value or a list of
    them. Other tools may need a path into a result, which is clearer as a step.
    """
    given = [p for t in toolset.tools.values() for p in t.parameters.get("properties", {}).values()]
    returned = [result.get("items", result) for result in toolset.results.values()]
    if any(kind_of(schema) not in SCALARS for schema in [*given, *returned]):
        return None
    tools = {name: [*t.parameters.get("properties", {})] for name, t in toolset.tools.items()}
    names = dict.fromkeys(parameter for parameters in tools.values() for parameter in parameters)
    if not names or any(keyword.iskeyword(n) or not n.isidentifier() for n in [*tools, *names]):
        return None
    opening = "|".join(rf"{tool}\({name}=" for tool in tools for name in tools[tool])
    bare = "".join(rf"|{tool}\(\)" for tool in tools if not tools[tool])
    call = f"({opening}){{1,5}}({_LITERAL}{bare}){bare}"
    further = {name for parameters in tools.values() if len(parameters) > 1 for name in parameters}
    argument = f"|, ({'|'.join(sorted(further))})=({_LITERAL}|{call})" if further else ""
    pattern = rf"^({call})(\)|[,;] ({call}){argument}){{0,40}}$"
    return closed_object(calls={"type": "string", "pattern": pattern})


def as_steps(reply: str, toolset: Toolset, taken: Collection[str]) -> str:
    """The reply as a list of steps, if it has nested calls in their place."""
    data = None
    with suppress(ValueError):
        data = last_value(reply)
    if not (isinstance(data, dict) and data.keys() == {"calls"} and isinstance(data["calls"], str)):
        return reply
    if len(text := data["calls"].strip()) > _LONGEST:
        raise PlanError("the calls are too long; list them as steps")
    steps: dict[str, Step] = {}
    ids = iter(fresh_ids(taken, text.count("("), first=1))
    before: list[str] = []  # The steps up to the last semicolon.

    def value_of(node: ast.expr) -> Any:
        if isinstance(node, ast.List | ast.Tuple):
            return [*map(value_of, node.elts)]
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Call):
            return value_of(node.value) | {"path": str(ast.literal_eval(node.slice))}
        if not isinstance(node, ast.Call):
            return ast.literal_eval(node)
        if (
            node.args
            or not isinstance(node.func, ast.Name)
            or not all(k.arg for k in node.keywords)
        ):
            raise ValueError
        tool, arguments = node.func.id, {str(k.arg): value_of(k.value) for k in node.keywords}
        for step in [*steps.values()][len(before) :]:
            if (step.tool, step.arguments) == (tool, arguments):
                return {FROM: step.id}  # This form has no other way to use one result twice.
        step = Step(id=next(ids), tool=tool, arguments=arguments, needs=[*before])
        if len(lists := set(toolset.lists_for_one(step, steps))) == 1:
            step.each = lists.pop()
        steps[step.id] = step
        return {FROM: step.id}

    try:
        for statement in ast.parse(text.replace("\n", " ")).body:
            if not isinstance(statement, ast.Expr):
                raise ValueError
            value_of(statement.value)
            before = [*steps]
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise PlanError(f"the calls cannot be read; close each bracket, and {_SHAPE}") from None
    listed = [step.model_dump(exclude_defaults=True) for step in steps.values()]
    return json.dumps({"steps": listed})
