"""Lets a command take several flags as one parameter, which typer cannot do by itself."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any, get_type_hints


def with_groups_expanded(command: Callable[..., None]) -> Callable[..., None]:
    """Each field of a `NamedTuple` parameter becomes a flag, in that parameter's place.

    Such a parameter has no default, so it must come after a `*`.
    """
    signature = inspect.signature(command, eval_str=True)
    groups: dict[str, Any] = {}
    flags: list[Parameter] = []
    for parameter in signature.parameters.values():
        if hasattr(parameter.annotation, "_fields"):
            groups[parameter.name] = parameter.annotation
            flags += _flags_in(parameter.annotation)
        else:
            flags.append(parameter)

    @functools.wraps(command)
    def expanded(**given: Any) -> None:
        grouped = {name: group(*map(given.pop, group._fields)) for name, group in groups.items()}
        command(**given, **grouped)

    # Typer reads both of these.
    expanded.__signature__ = signature.replace(parameters=flags)  # type: ignore[attr-defined]
    expanded.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return expanded


@functools.cache
def _flags_in(group: Any) -> list[Parameter]:
    defaults = group._field_defaults
    return [
        Parameter(name, Parameter.KEYWORD_ONLY, default=defaults[name], annotation=hint)
        for name, hint in get_type_hints(group, include_extras=True).items()
    ]
