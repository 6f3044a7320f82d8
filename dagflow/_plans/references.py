"""How a step names another's result: `{"$from": "towns", "path": "0.name"}`.

Only an object with that key is a reference. Text is always only text.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

from dagflow._history.files import captioned
from dagflow._plans.step import Step

FROM = "$from"
Reference = dict[str, Any]
_MOST_SHOWN = 200  # Characters of one argument.


def references_in(value: Any) -> Iterator[Reference]:
    if isinstance(value, dict) and FROM in value:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references_in(item)


def replaced(value: Any, replace: Callable[[Reference], Any]) -> Any:
    """`value` with something else in the place of each reference."""
    if isinstance(value, dict):
        return replace(value) if FROM in value else {k: replaced(value[k], replace) for k in value}
    return [replaced(item, replace) for item in value] if isinstance(value, list) else value


def name_in(reference: Reference) -> str:
    return str(reference.get(FROM))


def path_in(reference: Reference) -> str:
    return "" if (path := reference.get("path")) is None else str(path)


def list_of(step: Step) -> Reference:
    """Where a step with `each` finds its items."""
    return step.each if isinstance(step.each, dict) else {FROM: step.each}


def references_of(step: Step) -> list[Reference]:
    return [*([] if step.each is None else [list_of(step)]), *references_in(step.arguments)]


def sources_of(step: Step) -> list[str]:
    """The steps and inputs that it refers to."""
    return [*dict.fromkeys(map(name_in, references_of(step)))]


def needs_of(step: Step) -> list[str]:
    """All the steps that it waits for: those it lists, and those it refers to."""
    steps = (name for name in sources_of(step) if name not in (step.inputs or ()))
    return [*dict.fromkeys([*step.needs, *steps])]


def call_text(tool: str, arguments: dict[str, Any], *, whole: bool = False) -> str:
    """As in `population(town="Arn")`, or `population(town=towns.0)` for a reference."""

    def shown(value: Any) -> str:
        if isinstance(value, dict) and FROM in value:
            return ".".join(filter(None, (name_in(value), path_in(value))))
        text = json.dumps(captioned(value), ensure_ascii=False)
        return text if whole or len(text) <= _MOST_SHOWN else text[:_MOST_SHOWN] + "…"

    return f"{tool}({', '.join(f'{name}={shown(value)}' for name, value in arguments.items())})"


def text_of(step: Step, *, whole: bool = False) -> str:
    """What a step does, for a person or a model to read."""
    text = call_text(step.tool, step.arguments, whole=whole) if step.tool else step.prompt
    return text if step.each is None else f"for each of {name_in(list_of(step))}: {text}"
