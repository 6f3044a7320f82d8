"""Gets from text to the data of a plan: DOT, JSON or YAML, the last two also in a reply."""

from __future__ import annotations

import json
import re
from typing import Any

from dagflow._dot.syntax import START
from dagflow._errors import PlanError
from dagflow._plans.dot_text import plan_data
from dagflow._plans.step import MAX_SIZE
from dagflow._plans.yaml_text import from_yaml, typed
from dagflow.models._json_text import loads, spans, without_thinking

STEP_LISTS = ("steps", "assignments", "tasks", "subtasks", "plan")
_YAML_FENCE = re.compile(r"^```ya?ml[^\S\n]*\n(.*?)(^```[^\S\n]*$|\Z)", re.M | re.S | re.I)
_YAML_START = re.compile(
    r"""(?:[^\S\n]*+(?:\#.*|---.*|%.*)?\n)*+[^\S\n]*+(?:-\s|["']?\w+["']?[^\S\n]*:)"""
)
_SHAPE = 'a plan looks like {"steps": [{"id": "a", "prompt": "...", "needs": []}]}'


def extract(text: str) -> Any:
    data = _extract(text)
    try:
        json.dumps(data, ensure_ascii=False).encode()
    except UnicodeError:
        raise PlanError("the plan holds half of a character, such as \\ud83d; remove it") from None
    return data


def _extract(text: str) -> Any:
    if len(text) > MAX_SIZE:
        raise PlanError(f"the plan is longer than {MAX_SIZE:,} characters; split it")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise PlanError("the plan is not UTF-8 text; save it as UTF-8")
    if START.match(text):
        return plan_data(text)
    text = without_thinking(text)
    if fences := _YAML_FENCE.findall(text):
        if not fences[-1][1]:
            raise PlanError("the plan is cut off: its code fence is never closed")
        return _with_typed_arguments(from_yaml(fences[-1][0]))
    if _YAML_START.match(text):
        try:
            if _holds_steps(data := from_yaml(text)):
                return _with_typed_arguments(data)
        except PlanError:
            # Prose can begin like YAML. Then its JSON starts a line, or follows the first word.
            if not re.search(r"^(```|[{\[])|\A\s*\w+: *[{\[]", text, re.M):
                raise
    return _from_json(text)


def _with_typed_arguments(data: Any) -> Any:
    """An id such as `no` is text, but a tool's `3` is a number."""
    if isinstance(data, list):
        return [*map(_with_typed_arguments, data)]
    if not isinstance(data, dict):
        return data if data is None else str(data)
    return {
        str(key): typed(value, exact=True)
        if key.strip().lower() in ("arguments", "args")
        else _with_typed_arguments(value)
        for key, value in data.items()
    }


def _holds_steps(data: Any) -> bool:
    if isinstance(data, dict):
        return any(
            key.strip().lower() in STEP_LISTS and isinstance(value, list | dict)
            for key, value in data.items()
        )
    return isinstance(data, list) and any(isinstance(item, dict) for item in data)


def _from_json(text: str) -> Any:
    """The last plan in the text, since a model corrects itself as it goes."""
    try:
        found = list(spans(text))
        values = (loads(span) for span in reversed(found[-100:]))
        if (data := next(filter(_holds_steps, values), None)) is not None:
            return data
    except ValueError as error:
        raise PlanError(f"the plan cannot be read: {error}") from None
    raise PlanError(f"no list of steps was found; {_SHAPE}")
