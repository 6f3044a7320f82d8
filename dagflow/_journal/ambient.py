"""What a task can read without being given it: context variables and thread-local data.

A web application often keeps its current user there, and any function that a task calls may look.
Nothing shows which ones it will read, so a cache key takes in all of them, but for those that only
serve the machinery that runs it.
"""

from __future__ import annotations

import contextvars
import functools
import sys
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import Any

_MACHINERY = frozenset({"anyio", "dagflow", "sniffio", "temporalio", "trio"})
_DEFAULT_DECIMALS = (28, "ROUND_HALF_EVEN")
_NOTEBOOK = ("parent_header", "shell_parent", "shell_parent_ident")


def context_values(context: contextvars.Context) -> list[tuple[Any, Any]]:
    """Each variable that is set, with its value.

    A variable that a module holds goes by that place, which is the same in every process. Any
    other stands for itself, as two variables can have one name.
    """
    found = []
    for variable, value in context.items():
        place = place_of(variable)
        if place is not None and place.partition(".")[0] in _MACHINERY:
            continue
        if (known := _well_known(variable, value)) is None:
            found.append((place or variable, value))
        elif known:
            found.append((variable.name, known))
    return found


def _well_known(variable: contextvars.ContextVar[Any], value: Any) -> Any:
    """The part of a well-known variable that can bear on a result, or None for other variables.

    These change with every trace span, notebook cell or decimal operation.
    """
    package = type(value).__module__.partition(".")[0]
    if package == "opentelemetry" and isinstance(value, dict):
        return [item for key, item in value.items() if key.startswith("baggage")]
    if package == "decimal" and variable.name == "decimal_context":
        return (
            ()
            if (value.prec, value.rounding) == _DEFAULT_DECIMALS
            else [value.prec, value.rounding]
        )
    in_notebook = "ipykernel" in sys.modules
    return () if in_notebook and variable.name.lstrip("_") in _NOTEBOOK else None


@functools.lru_cache(maxsize=1024)
def place_of(variable: contextvars.ContextVar[Any]) -> str | None:
    return next((place for place, value in _globals() if value is variable), None)


def thread_locals() -> dict[str, threading.local]:
    """Those that modules hold, by their place."""
    return _thread_locals(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _thread_locals(_modules_loaded: int) -> dict[str, threading.local]:
    ignored = _MACHINERY | sys.stdlib_module_names
    found: dict[int, tuple[str, Any]] = {}
    for place, value in _globals():
        if issubclass(type(value), threading.local):
            found.setdefault(id(value), (place, value))
    return {
        place: local for place, local in found.values() if place.partition(".")[0] not in ignored
    }


def _globals() -> Iterator[tuple[str, Any]]:
    """A module comes before those that import from it, so the first place is the definition."""
    modules = sorted(sys.modules.copy().items(), key=lambda pair: pair[0] == "__main__")
    for name, module in modules:
        if issubclass(type(module), ModuleType):
            # Not `vars`, which would load a lazy module.
            for attribute, value in list(object.__getattribute__(module, "__dict__").items()):
                if issubclass(type(value), (contextvars.ContextVar, threading.local)):
                    yield f"{name}.{attribute}", value
