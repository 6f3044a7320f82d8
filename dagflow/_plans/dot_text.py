"""A plan as DOT: a node is a step, its attributes are the step's fields, and an edge is a need."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, Any

from dagflow._dot.syntax import quoted, unescaped
from dagflow._errors import GraphError, PlanError
from dagflow._plans.step import FROM, TEXT, Step, needs_of, references_in
from dagflow._plans.yaml_text import from_yaml, typed

if TYPE_CHECKING:
    from dagflow._dot.reader import Dot

_ID = "step"  # For an id that cannot be a node's name. Graphviz has its own use for `id`.
_TEXT = "prompt_parts"  # A prompt with references in it. `prompt` is always only text.
_LISTS = ("needs", "skills", "inputs")
# The attributes that pydot's lists lack.
_NEWER = ("area", "class", "gradientangle", "imagepos", "labelloc", "sortv", "xlabel", "xlp")


def plan_data(text: str) -> dict[str, Any]:
    """The plan as JSON would give it."""
    from dagflow._dot.reader import Dot, text_of

    try:
        dot = Dot(text)
    except GraphError as error:
        raise PlanError(str(error)) from None
    if is_only_a_picture(dot):
        raise PlanError("this DOT file is a picture, and holds no plan; `dagflow draw` can open it")
    nodes = dot.graph.nodes
    ids = {n: unescaped(nodes[n].get(_ID, "")) or n for n in nodes if "aggregate" not in nodes[n]}
    goal = unescaped(dot.attributes.get("goal", ""))
    if "goal" not in dot.attributes:
        goal = text_of(dot.attributes.get("label", ""))
    return {"goal": goal, "steps": [_step(dot, node, ids) for node in ids]}


def is_only_a_picture(dot: Dot) -> bool:
    """Of a run or a graph. A plan's picture has its steps' fields too."""
    nodes = dot.graph.nodes.values()
    is_drawn = dot.name == "dagflow" and any("</table>" in each.get("label", "") for each in nodes)
    return is_drawn and all(each.keys().isdisjoint(("prompt", _TEXT, "tool")) for each in nodes)


def _step(dot: Dot, node: str, ids: dict[str, str]) -> dict[str, Any]:
    import pydot

    looks = {*pydot.NODE_ATTRIBUTES, *pydot.EDGE_ATTRIBUTES, *pydot.GRAPH_ATTRIBUTES, *_NEWER, _ID}
    looks = {name.lower() for name in looks}
    step: dict[str, Any] = {"id": ids[node]}
    for name, value in dot.graph.nodes[node].items():
        if name == _TEXT:
            step["prompt"] = {TEXT: _field(name, unescaped(value))}
        elif value and (name not in looks or (name == "size" and value.isalpha())):
            step[name] = _field(name, unescaped(value))
    if step.keys().isdisjoint(("prompt", "tool")):
        step["prompt"] = dot.label(node)
    each = step.get("each")
    items = each if isinstance(each, dict) else {FROM: each}
    found = references_in([step.get("arguments"), step.get("prompt"), items])
    said = [*step.get("needs", ()), *(reference[FROM] for reference in found)]
    edges = (ids[tail] for tail in dot.graph.predecessors(node) if tail in ids)
    return step | {"needs": [*step.get("needs", ()), *(id for id in edges if id not in said)]}


def _field(name: str, text: str) -> Any:
    if name in (*_LISTS, _TEXT, "arguments", "args", "each") and text.lstrip().startswith(
        ("[", "{")
    ):
        try:
            data = json.loads(text)
        except (ValueError, RecursionError):
            data = typed(from_yaml(text, f"attribute {name}"), exact=True)
        return data if name not in _LISTS or isinstance(data, list) else [data]
    return [word for word in re.split("[,，、]", text) if word.strip()] if name in _LISTS else text


def attributes_of(step: Step) -> dict[str, str]:
    """Its fields as text, but for what its node's name and edges already say."""
    fields = step.model_dump(exclude_defaults=True, exclude={"id"})
    if set(step.needs).isdisjoint(needs_of(step.model_copy(update={"needs": []}))):
        fields.pop("needs", None)
    if not isinstance(step.prompt, str):
        fields[_TEXT] = fields.pop("prompt")[TEXT]
    if isinstance(step.each, str) and step.each.startswith(("[", "{")):
        fields["each"] = {FROM: step.each}
    if re.search(r"[\\&%\x00-\x1f\x7f-\x9f]|.{200}", step.id):
        fields[_ID] = step.id
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in fields.items()
    }


def to_text(goal: str, steps: list[Step]) -> str:
    """Plain enough to edit by hand."""
    lines = ["digraph plan {", f"  goal={quoted(goal)}"]
    for step in steps:
        fields = (f"{name}={quoted(value)}" for name, value in attributes_of(step).items())
        lines.append(f"  {quoted(step.id)} [{', '.join(fields)}]")
    lines += (f"  {quoted(need)} -> {quoted(s.id)}" for s in steps for need in needs_of(s))
    return "\n".join([*lines, "}\n"])
