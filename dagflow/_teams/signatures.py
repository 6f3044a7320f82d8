"""Workers and tools as a planner is shown them: short signatures, in place of JSON schemas."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from dagflow._graph import Task
from dagflow._plans.step import GOAL, aliases
from dagflow._prompting import prompts
from dagflow._prompting.text import clip
from dagflow._teams.routing import Roster
from dagflow._teams.schemas import Shape

_TYPE_NAMES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "null": "None",
    "array": "list",
    "object": "dict",
}
_SHOWN_AS_TYPE = {"type", "items", "properties", "required", "additionalProperties", "anyOf"}
_SHOWN_AS_TYPE |= {"oneOf", "enum", "const", "$ref", "$defs", "title", "description", "default"}
_DEEPEST = 6


def listing(roster: Roster, names: Iterable[tuple[str, str]]) -> str:
    """`names` are the inputs and kept steps, each after its spelling."""
    lines = []
    for alias, name in roster.callees.items():
        if (worker := roster.find(name)) is not None:
            lines.append(f"def {alias}(prompt, *given){_about(worker)}")
        elif len(able := roster.with_skill(name)) > 1:
            anyone = prompts.ANY_WORKER.format(workers=_one_line(", ".join(w.name for w in able)))
            lines.append(f"def {alias}(prompt, *given) # {anyone}")
    for alias, name in roster.toolset.spelt.items():
        tool, result = roster.toolset.tools[name], roster.toolset.results[name]
        lines.append(_signature(alias, tool.description, roster.toolset.parameters[name], result))
    lines += (
        f"{alias} = ...{_remark(name * (alias != name))}" for alias, name in names if name != GOAL
    )
    # Recordings find the listing by these tags, so they are not wording.
    return "\n".join(["<functions>", *lines, "</functions>", ""])


def _about(worker: Task[Any]) -> str:
    skills = _one_line(", ".join(worker.skills))
    about = clip(_one_line(worker.description)) + (skills and prompts.SKILLS.format(skills=skills))
    return about and f" # {about.lstrip()}"


def _signature(name: str, description: str, given: Shape, result: Shape) -> str:
    parameters = [
        (f"{alias}: {_type(shape)}{'' if is_required else _default(shape)}", _notes(shape))
        for alias, shape, is_required in given.parameters()
    ]
    parameters += [("**more", "")] if given.schema.get("additionalProperties") else []
    returns = f" -> {_type(result)}" if result.schema else ""
    if not any(notes for _, notes in parameters):
        listed = ", ".join(parameter for parameter, _ in parameters)
        return f"def {name}({listed}){returns}{_remark(description)}"
    lines = (f"  {parameter},{_remark(notes)}" for parameter, notes in parameters)
    return "\n".join([f"def {name}({_remark(description)}", *lines, f"){returns}"])


def _type(shape: Shape, depth: int = 0, around: tuple[int, ...] = ()) -> str:
    if depth > _DEEPEST or id(shape.schema.get("properties", shape)) in around:
        return "..."
    if shape.members is not None:
        return " | ".join(map(_literal, shape.members))
    if shape.choices:
        return " | ".join(_type(choice, depth + 1, around) for choice in shape.choices)
    if shape.kind == "array" and shape.item.schema:
        return f"list[{_type(shape.item, depth + 1, around)}]"
    if not shape.fields:
        return _TYPE_NAMES.get(shape.kind or "", "Any")
    around, required = (*around, id(shape.schema["properties"])), shape.schema.get("required", ())
    # A result is read by its fields' spellings, but a dict is written with its own keys.
    names = aliases(shape.fields) if shape.is_result else {_literal(n): n for n in shape.fields}
    fields = []
    for shown, name in names.items():
        field = shape.fields[name]
        mark = "" if shape.is_result or name in required else "?"
        notes = "" if shape.is_result else _one_line(_notes(field))
        fields.append(f"{shown}{mark}: {_type(field, depth + 1, around)}{notes and f' ({notes})'}")
    return f"{{{', '.join(fields)}}}"


def _default(shape: Shape) -> str:
    return f" = {_literal(shape.schema['default'])}" if "default" in shape.schema else " = ..."


def _notes(shape: Shape) -> str:
    """Its description, and the bounds and formats that its type does not show."""
    parts = [shape, *shape.choices, shape.item]
    rest = {k: v for part in parts for k, v in part.schema.items() if k not in _SHOWN_AS_TYPE}
    bounds = ", ".join(f"{key}={_literal(value)}" for key, value in rest.items())
    return f"{shape.schema.get('description', '')} {bounds}".strip()


def _literal(value: Any) -> str:
    return repr(value) if isinstance(value, bool | None) else json.dumps(value, ensure_ascii=False)


def _remark(text: str) -> str:
    return f" # {_one_line(text)}" if text.strip() else ""


def _one_line(text: str) -> str:
    return " ".join(text.split())
