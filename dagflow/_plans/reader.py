"""Reads the plan formats that models and people write.

Other names for a field are accepted. An unknown key is a problem, because it may be a misspelt
`needs`, and a plan that lost its dependencies would run without any error.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from dagflow._errors import PlanError
from dagflow._plans.calls import CallReader, Vocabulary
from dagflow._plans.step import MAX_STEPS, VERSION, Step, is_text
from dagflow._plans.text import STEP_LISTS, Calls, extract
from dagflow._plans.validation import structure_problems, suggestion

_SIZES = {"small": 5.0, "medium": 15.0, "large": 45.0}  # Seconds.
_FIELDS = {name: name for name in Step.model_fields} | {
    **dict.fromkeys(("description", "subtask", "task"), "prompt"),
    **dict.fromkeys(("dependencies", "depends_on", "dependson", "deps"), "needs"),
    "required_tools": "skills",
    "agent": "worker",
    "size": "estimate",
    "args": "arguments",
    **dict.fromkeys(("for_each", "foreach"), "each"),
}
_REMARKS = ("title", "name", "reason", "reasoning", "rationale", "note", "notes", "comment")
_POSITION = re.compile(r"-?[0-9]{1,9}")


class Reading(NamedTuple):
    """What could be read of a plan, what is wrong with it, and what was assumed."""

    goal: str
    steps: list[Step]
    problems: list[str]
    notes: list[str]
    from_calls: bool = False
    dropped: Sequence[str] = ()


def read(
    text: str, known: Collection[str] = (), only_prompt: str = "", team: Vocabulary | None = None
) -> Reading:
    """Read all that can be read. `known` are the ids of earlier steps, which these may need.

    `only_prompt` is for the plan's only step, if that says nothing itself. `team` says what the
    names in calls mean.
    """
    if isinstance(data := extract(text), Calls):
        calls = CallReader(team)
        problems = calls.read(data)
        return Reading(calls.goal, [*calls.steps.values()], problems, [], True, calls.dropped)
    problems = []
    goal, items = _unwrap(data, problems)
    if len(items) > MAX_STEPS:
        raise PlanError(f"the plan has {len(items):,} steps; the most is {MAX_STEPS:,}")
    ids = _fresh_ids(known, len(items))
    prompt = only_prompt if len(items) == 1 and not known else ""
    steps = [read_step(item, id, problems, prompt) for item, id in zip(items, ids, strict=True)]
    notes = _resolve_positions(steps, known)
    return Reading(goal, steps, problems, notes)


def _fresh_ids(known: Collection[str], count: int) -> list[str]:
    ids = (f"step{number}" for number in range(count + len(known)))
    return [id for id in ids if id not in known][:count]


def read_step(item: Any, default_id: str, problems: list[str], prompt: str = "") -> Step:
    """One step. A field that is wrong is left out, so that the other checks can still run."""
    if not isinstance(item, dict):
        problems.append(f"step {default_id!r} must be an object with a prompt")
        return Step(id=default_id, prompt="?")
    faults: list[str] = []
    fields = _fields(item, faults)
    fields["id"] = _name(fields.get("id", default_id)) or default_id
    for field in fields.keys() & {"needs", "skills", "inputs"}:
        names = fields[field]
        fields[field] = [_name(name) for name in (names if isinstance(names, list) else [names])]
    for field in fields.keys() & {"tool", "each"}:
        fields[field] = _name(fields[field]) or None
    written = fields.get("prompt", "")
    if not (
        is_text(written) or (isinstance(written, str) and (written.strip() or fields.get("tool")))
    ):
        fields["prompt"] = prompt if prompt and isinstance(written, str) else "?"
        faults += [] if fields["prompt"] == prompt else ["has no prompt; give it some text"]
    if isinstance(fields.get("worker"), list) and len(fields["worker"]) == 1:
        fields["worker"] = fields["worker"][0]
    if isinstance(size := fields.get("estimate"), str):
        fields["estimate"] = _SIZES.get(size.strip().lower(), size)
    try:
        step = Step(**fields)
    except ValidationError as error:
        wrong = {str(detail["loc"][0]): detail["msg"].lower() for detail in error.errors()}
        faults += (f"has {_bad(field)}: {why}" for field, why in wrong.items())
        right = {field: value for field, value in fields.items() if field not in wrong}
        step = Step(**{"id": default_id, "prompt": "?", **right})
    problems += (f"step {step.id!r} {fault}" for fault in faults)
    return step


def _key(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().lower())


def _name(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip() if type(value) in (str, int, float) else value


def _fields(item: dict[str, Any], faults: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    keys = [_key(key) for key in item]
    for (written, value), key in zip(item.items(), keys, strict=True):
        if key in _REMARKS or (key == "description" and "prompt" in keys):
            continue
        if key not in _FIELDS:
            hint = suggestion(key, _FIELDS) if len(faults) < 3 else ""
            hint = hint or f"; the keys are {', '.join(Step.model_fields)}"
            faults.append(f"has the unknown key {written[:80]!r}{hint}")
        elif _FIELDS[key] in fields:
            faults.append(f"gives its {_FIELDS[key]} twice, once as {written!r}; keep one")
        elif value is not None and value != "":
            fields[_FIELDS[key]] = value
    if "name" in keys:
        fields.setdefault("id", list(item.values())[keys.index("name")] or "")
    return fields


def _unwrap(data: Any, problems: list[str], goal: str = "") -> tuple[str, list[Any]]:
    if not isinstance(data, dict):
        if not isinstance(data, list):
            raise PlanError('the steps must be a list: {"steps": [{"id": "a", "prompt": "..."}]}')
        return goal, data
    lists = []
    for written, value in data.items():
        key = _key(written)
        if key == "version":
            if _name(value) not in (
                f"{n}{end}" for n in range(1, VERSION + 1) for end in ("", ".0")
            ):
                raise PlanError(
                    f"this dagflow reads plans up to version {VERSION}, not version {value!s:.20}"
                )
        elif key == "goal":
            if not isinstance(value, str | None):
                raise PlanError("the goal must be text")
            goal = value or ""
        elif key in STEP_LISTS and not isinstance(value, str):
            lists.append(value)
        elif key not in (*_REMARKS, *STEP_LISTS, "description", "count", "$schema"):
            problems.append(
                f"the plan has the unknown key {written[:80]!r}; it takes goal and steps"
            )
    if len(lists) != 1:
        raise PlanError('a plan has one list of steps: {"steps": [{"id": "a", "prompt": "..."}]}')
    return _unwrap(lists[0], problems, goal)


def _resolve_positions(steps: list[Step], known: Collection[str]) -> list[str]:
    """Turn numbers into ids. They count from 0, unless only counting from 1 gives a DAG."""
    ids = {step.id for step in steps} | set(known)
    numbers = {need for step in steps for need in step.needs if _POSITION.fullmatch(need)}
    if not numbers or any(map(_POSITION.fullmatch, ids)):
        return []

    def counted_from(first: int) -> list[Step]:
        names = {str(position): step.id for position, step in enumerate(steps, first)}
        return [
            step.model_copy(update={"needs": [names.get(need, need) for need in step.needs]})
            for step in steps
        ]

    from_zero, from_one = counted_from(0), counted_from(1)
    if structure_problems(from_zero, known) and not structure_problems(from_one, known):
        steps[:] = from_one
        return ["the plan's dependencies only work if positions count from 1, so they are read so"]
    steps[:] = from_zero
    return []


def _bad(field: str) -> str:
    return "bad arguments" if field == "arguments" else f"a bad {field}"
