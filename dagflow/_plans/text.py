"""Gets from text to the data of a plan: calls, DOT, JSON or YAML, also inside a reply."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from dagflow._dot.syntax import START
from dagflow._errors import PlanError
from dagflow._plans.calls import has_calls
from dagflow._plans.dot_text import plan_data
from dagflow._plans.step import MAX_SIZE
from dagflow._plans.yaml_text import from_yaml, typed
from dagflow.models._json_text import loads, spans, without_thinking

STEP_LISTS = ("steps", "assignments", "tasks", "subtasks", "plan")
_YAML_FENCE = re.compile(r"^```ya?ml[^\S\n]*\n(.*?)(^```[^\S\n]*$|\Z)", re.M | re.S | re.I)
_JSON_LINE = re.compile(r"^(?:[{]|\[\s*+[{]|```json)", re.M)
_YAML_START = re.compile(
    r"""(?:[^\S\n]*+(?:\#.*|---.*|%.*)?\n)*+[^\S\n]*+(?:-\s|["']?\w+["']?[^\S\n]*:)"""
)
_SHAPE = (
    'write a plan as calls, such as a = worker("What to do"), '
    'or as {"steps": [{"id": "a", "prompt": "What to do"}]}'
)


class Calls(str):
    """The text of a plan that is written as Python calls."""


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
    if text.lstrip().startswith('"'):  # A model of the user's may have enforced the reply's schema.
        with suppress(ValueError):
            return Calls(json.loads(text))
    if fences := _YAML_FENCE.findall(text):
        if not fences[-1][1]:
            raise PlanError("the plan is cut off: its code fence is never closed")
        return _with_typed_arguments(from_yaml(fences[-1][0]))
    # The data inside a call may look like a plan, but it does not begin a line.
    is_calls = has_calls(text) and not _JSON_LINE.search(text)
    if _YAML_START.match(text):
        try:
            if _holds_steps(data := from_yaml(text)):
                return _with_typed_arguments(data)
        except PlanError:
            # Prose can begin like YAML. Then its JSON starts a line, or follows the first word.
            is_prose = is_calls and "steps:" not in text
            if not (is_prose or re.search(r"^(```|[{\[])|\A\s*\w+: *[{\[]", text, re.M)):
                raise
    return Calls(text) if is_calls else _from_json(text)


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
        for data in values:
            if _holds_steps(data):
                return data
            if isinstance(data, dict) and [*data] == ["calls"] and isinstance(data["calls"], str):
                return Calls(data["calls"].strip().replace("\n", " "))
    except ValueError as error:
        raise PlanError(f"the plan cannot be read: {error}") from None
    raise PlanError(f"no list of steps was found; {_SHAPE}")
