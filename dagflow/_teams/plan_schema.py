"""The JSON that a planner is asked for: a schema for any server, and a grammar for llama.cpp."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from dagflow._plans.reader import SIZES, fresh_ids
from dagflow._plans.references import FROM
from dagflow._teams.routing import Roster
from dagflow._teams.toolset import SCALARS, Schema, Toolset
from dagflow.models._json_tools import closed_object, hoisted

# A grammar spells out each position, so it suits only short plans.
_GRAMMAR_STEPS = 6
_GRAMMAR_TOOL_STEPS = 8
_GRAMMAR_PROMPT = 400
_TEXT = {"type": "string"}
_SIZE = {**_TEXT, "enum": list(SIZES)}


def plan_schema(roster: Roster, inputs: Sequence[str]) -> Schema:
    """Strict servers make a model write every field, so a step has a short form and a long one."""
    definitions: Schema = {}
    forms = []
    if roster.workers:
        names = [worker.name for worker in roster.workers]
        skills = {"skills": _list({**_TEXT, "enum": roster.skills})} if roster.skills else {}
        fields = {"prompt": _TEXT, "inputs": _list({**_TEXT, "enum": [*inputs]})}
        fields |= {"needs": _list(_TEXT), **skills}
        fields |= {"worker": _or_null({**_TEXT, "enum": names}), "size": _SIZE}
        forms += [closed_object(id=_TEXT, **fields), closed_object(id=_TEXT, each=_TEXT, **fields)]
    if roster.toolset.tools:
        with_path = closed_object(**{FROM: _TEXT}, path=_TEXT)
        definitions["reference"] = {"anyOf": [closed_object(**{FROM: _TEXT}), with_path]}
        more = {"each": _or_null({"anyOf": [_TEXT, with_path]}), "needs": _list(_TEXT)}
        for call in _calls(roster.toolset, "", _defined("reference"), definitions):
            forms += [closed_object(id=_TEXT, **call), closed_object(id=_TEXT, **more, **call)]
    plan = closed_object(count={"type": "integer"}, steps=_list({"anyOf": forms}))
    return plan | ({"$defs": definitions} if definitions else {})


def plan_grammar(
    roster: Roster, inputs: Sequence[str], kept: Collection[str], max_steps: int, *, verbatim: bool
) -> Schema:
    """Each step has a fixed id and may need only earlier ones, so any reply is a DAG.

    The count comes first and binds. Left to end the list itself, a small model rarely does. With
    `verbatim`, an only step has an empty prompt, so that its worker gets the goal as it is.
    """
    most = _GRAMMAR_TOOL_STEPS if roster.toolset.tools else _GRAMMAR_STEPS
    definitions: Schema = {}
    earlier, ids = list(kept), fresh_ids(kept, min(max_steps, most), first=1)
    prompt = {**_TEXT, "minLength": 1, "maxLength": _GRAMMAR_PROMPT}
    alone = definitions["alone"] = {"anyOf": []}
    for id in ids:
        calls = _tool_steps(roster.toolset, id, earlier, inputs, definitions)
        definitions[id] = {"anyOf": _worker_steps(roster, id, earlier, inputs, prompt) + calls}
        if id == ids[0]:
            own = {"const": ""} if verbatim else prompt
            alone["anyOf"] = _worker_steps(roster, id, earlier, inputs, own) + calls
        earlier.append(id)
    lists = [["alone"], *(ids[:count] for count in range(2, len(ids) + 1))]
    plans = [
        closed_object(
            count={"const": len(names)},
            steps={"type": "array", "prefixItems": [*map(_defined, names)]},
        )
        for names in lists
    ]
    return {"anyOf": plans, "$defs": definitions}


def _worker_steps(
    roster: Roster, id: str, earlier: Sequence[str], inputs: Sequence[str], prompt: Schema
) -> list[Schema]:
    if not (workers := roster.workers):
        return []
    assignee = (
        {"skills": _list({"enum": roster.skills}, minItems=1, maxItems=2)}
        if all(worker.skills for worker in workers)
        else {"worker": {"enum": [worker.name for worker in workers]}}
    )
    # A small model's prompts lose the goal's details, so each of its steps gets the goal.
    given = _some(inputs, minItems=1) if len(inputs) > 1 else {"const": [*inputs]}
    fields = {"prompt": prompt, "inputs": given, "needs": _some(earlier), **assignee, "size": _SIZE}
    step = closed_object(id={"const": id}, **fields)
    return [_with_optional(step, each={"enum": [*earlier]}) if earlier else step]


def _tool_steps(
    toolset: Toolset, id: str, earlier: Sequence[str], inputs: Sequence[str], definitions: Schema
) -> list[Schema]:
    if not toolset.tools:
        return []
    reference = None
    if sources := [*earlier, *inputs[1:]]:  # A small model would pass the goal for any argument.
        reference = closed_object(**{FROM: {"enum": sources}})
        if any(result.get("type") not in SCALARS for result in toolset.results.values()):
            reference = _with_optional(reference, path={**_TEXT, "maxLength": 60})
        definitions[f"{id}-reference"], reference = reference, _defined(f"{id}-reference")
    forms = []
    for call in _calls(toolset, f"{id}-", reference, definitions):
        step = closed_object(id={"const": id}, **call)
        forms.append(_with_optional(step, needs=_some(earlier)) if earlier else step)
        if sources:
            forms.append(closed_object(id={"const": id}, each={"enum": sources}, **call))
    return forms


def _calls(
    toolset: Toolset, prefix: str, reference: Schema | None, definitions: Schema
) -> list[dict[str, Schema]]:
    """For each tool, a step's `tool` and `arguments`. Any argument may be a reference."""
    calls = []
    for number, tool in enumerate(toolset.tools.values()):
        schema = hoisted(tool.parameters, f"t{number}-", definitions)
        if reference is not None:
            own = schema.get("properties", {})
            schema["properties"] = {name: _or_reference(own[name], reference) for name in own}
        definitions[name := f"{prefix}arguments{number}"] = schema
        calls.append({"tool": {**_TEXT, "enum": [tool.name]}, "arguments": _defined(name)})
    return calls


def _or_reference(schema: Any, reference: Schema) -> Schema:
    if isinstance(schema, dict) and isinstance(schema.get("items"), dict):
        schema = schema | {"items": _or_reference(schema["items"], reference)}
    return {"anyOf": [schema, reference]}


def _with_optional(schema: Schema, **properties: Schema) -> Schema:
    return schema | {"properties": schema["properties"] | properties}


def _defined(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _or_null(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


def _some(names: Sequence[str], **bounds: int) -> Schema:
    return _list({"enum": [*names]}, maxItems=len(names), **bounds) if names else {"const": []}


def _list(items: Schema, **bounds: int) -> Schema:
    return {"type": "array", "items": items, **bounds}
