"""A task's error on its way from an activity to the workflow, where `Retry` judges it."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from dagflow._engine.faults import causes, describe_error
from dagflow._errors import severity_of
from dagflow._values.type_names import find_type, type_name


def encode(error: BaseException, node: str) -> dict[str, Any]:
    """Its numbers travel, but no text that its message does not show: that could be a key."""
    described = describe_error(error, node)
    error = max(causes(error), key=severity_of)  # A group is judged by its worst error.

    def travels(value: object) -> bool:
        shown = type(value) is str and value in described["message"]
        return shown or type(value) in (int, float, bool, type(None))

    return {
        "error": described,
        "severity": int(severity_of(error)),
        "types": [type_name(kind) for kind in type(error).__mro__],
        "args": error.args if all(map(travels, error.args)) else [described["message"]],
        "attributes": {name: value for name, value in vars(error).items() if travels(value)},
    }


def decode(failure: dict[str, Any]) -> BaseException:
    """An error of the nearest type that this process knows, made without calling its code."""
    error: BaseException = Exception()
    for kind in filter(None, map(find_type, failure["types"])):
        if issubclass(kind, BaseException):
            built_in = next(base for base in kind.__mro__ if base.__module__ == "builtins")
            with suppress(TypeError):  # A group, or an extension's type, needs more to be made.
                error = built_in.__new__(kind)  # type: ignore[call-overload]
                break
    error.args = tuple(failure["args"])
    vars(error).update(failure["attributes"])
    return error
