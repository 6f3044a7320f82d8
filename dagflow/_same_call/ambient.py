"""What a task can read without being given it: context variables and thread-local data.

A web application often keeps its current user there, and any function that a task calls may look.
Nothing shows which ones it will read, so a call counts by all of them, but for those that only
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

from dagflow._same_call.origin import package_of

_MACHINERY = frozenset({"anyio", "dagflow", "sniffio", "temporalio", "trio", "typer"})
_DEFAULT_DECIMALS = (28, "ROUND_HALF_EVEN")
_NOTEBOOK = ("parent_header", "shell_parent", "shell_parent_ident")


def context_values(context: contextvars.Context) -> list[tuple[Any, Any]]:
    """Each variable that is set, with its value.

    A variable that a module holds goes by that place, which is the same in every process. Any
    other stands for itself, as two variables can have one name.
    """
    found = []
    for variable, value in context.items():
        if variable.name.startswith("dagflow"):
            continue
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
    found = _globals(contextvars.ContextVar, every_module=True)
    return next((place for place, value in found if value is variable), None)


def thread_locals(every_module: bool) -> list[tuple[str, threading.local]]:
    """Those that the user's modules hold, or that any do, each with its place."""
    return _thread_locals(len(sys.modules), every_module)


@functools.lru_cache(maxsize=2)
def _thread_locals(_modules_loaded: int, every_module: bool) -> list[tuple[str, threading.local]]:
    ignored = _MACHINERY | sys.stdlib_module_names
    found: dict[int, tuple[str, Any]] = {}
    for place, value in _globals(threading.local, every_module=every_module):
        found.setdefault(id(value), (place, value))
    kept = (pair for pair in found.values() if pair[0].partition(".")[0] not in ignored)
    return sorted(kept, key=lambda pair: pair[0])


def _globals(kind: type, *, every_module: bool) -> Iterator[tuple[str, Any]]:
    """A module comes before those that import from it, so the first place is the definition."""
    modules = sorted(sys.modules.copy().items(), key=lambda pair: pair[0] == "__main__")
    for name, module in modules:
        if issubclass(type(module), ModuleType):
            space = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy one.
            if every_module or package_of(space) is None:
                for attribute, value in list(space.items()):
                    if issubclass(type(value), kind):
                        yield f"{name}.{attribute}", value
