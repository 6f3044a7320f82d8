"""Reads steps' results for the steps that refer to them.

Results are plain values, so that any worker can take them. Two marks may be found in them: a failed
item of an `each` step is `{"$failed": reason}`, and the result of a call whose arguments a person
changed is `{"$edited": arguments, "result": value}`.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from dagflow._errors import PlanError
from dagflow._plans.step import (
    FROM,
    MAX_ITEMS,
    Reference,
    Step,
    call_text,
    list_of,
    name_in,
    path_in,
    replaced,
    template,
)
from dagflow._prompting import prompts
from dagflow._prompting.text import clip, to_data, to_text
from dagflow._tools.toolbox import EDITED
from dagflow.models import Message
from dagflow.models._json_text import last_value, without_thinking

FAILED = "$failed"
_LISTED = re.compile(r"^(?:[-*•] +|[0-9]{1,4}(?:[.)] +|、))(.*\S)", re.M)
_FENCED = re.compile(r"^```\w*\n(.*?)^```", re.M | re.S)


def has_failed(item: Any) -> bool:
    return isinstance(item, dict) and item.keys() == {FAILED}


def edit_in(result: Any) -> dict[str, Any] | None:
    """The arguments that a person gave in place of the plan's."""
    is_edited = isinstance(result, dict) and result.keys() == {EDITED, "result"}
    return result[EDITED] if is_edited else None


def unmarked(result: Any) -> Any:
    return result if edit_in(result) is None else result["result"]


def arguments_for(
    arguments: dict[str, Any], values: Mapping[str, Any], optional: Collection[str] = ()
) -> dict[str, Any]:
    """With each reference filled in. Only an `optional` step's failed items may be left out."""

    def whole(reference: Reference) -> Any:
        name = name_in(reference)
        value = _follow(reference, values[name])
        if name in optional and isinstance(value, list):
            value = [item for item in value if not has_failed(item)]
        for item in filter(has_failed, value if isinstance(value, list) else [value]):
            raise PlanError(f"an item of {name!r} has no result. {item[FAILED]}")
        return value

    return {name: replaced(value, whole, _joined) for name, value in arguments.items()}


def _joined(parts: list[Any]) -> str:
    return "".join(map(to_text, parts))


def items_for(step: Step, source: Any) -> list[Any]:
    """The items of a list, which a worker may have written as JSON or as bullets."""
    reference = list_of(step)
    value = _follow(reference, source)
    if isinstance(value, str):
        parsed = _parsed(value)
        value = parsed if isinstance(parsed, list) else _LISTED.findall(value) or value
    if not isinstance(value, list):
        raise PlanError(
            f"step {step.id!r} runs for each item of {name_in(reference)!r}, which is not a list "
            f"but {_described(value)}"
        )
    if len(value) > MAX_ITEMS:
        raise PlanError(
            f"step {step.id!r} would run for {len(value):,} items, and the most is {MAX_ITEMS:,}; "
            "give it a shorter list, or have a tool take the whole"
        )
    return value


def text_for(step: Step, item: Any) -> str:
    """What a step with `each` does for one item."""
    if not step.tool:
        return prompts.FOR_ITEM.format(item=clip(to_text(item), 80), text=template(step.prompt))
    whole = {FROM: name_in(list_of(step))}
    shown = replaced(step.arguments, lambda each: item if each == whole else each)
    return call_text(step.tool, shown)


def _plain(value: Any) -> Any:
    value = unmarked(value)
    if isinstance(value, Message):
        return without_thinking(value.content)
    return [*map(_plain, value)] if isinstance(value, list) else to_data(value)


def _parsed(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError):
            return last_value((_FENCED.findall(value) or [value])[-1])
    return value


def _follow(reference: Reference, result: Any) -> Any:
    value, rest = _plain(result), path_in(reference)
    while rest and not has_failed(value):
        value = _parsed(value)
        # A key may itself have dots in it.
        key, _, rest = (rest, "", "") if _has_key(value, rest) else rest.partition(".")
        if _has_key(value, key):
            value = value[key]
        elif _has_position(value, key):
            value = value[int(key)]
        else:
            raise PlanError(
                f"the result of {name_in(reference)!r} has no {path_in(reference)!r}: in place of "
                f"{key!r} there is {_described(value)}"
            )
    return value


def _has_key(value: Any, key: str) -> bool:
    return isinstance(value, dict) and key in value


def _has_position(value: Any, key: str) -> bool:
    is_number = re.fullmatch("-?[0-9]{1,9}", key) is not None
    return is_number and isinstance(value, list) and -len(value) <= int(key) < len(value)


def _described(value: Any) -> str:
    if isinstance(value, dict):
        return clip(f"an object with the keys {', '.join(value) or '(none)'}")
    return f"a list of {len(value):,}" if isinstance(value, list) else clip(repr(value), 100)
