"""`tool(...)`: notes on a function, task or agent, which an agent reads when it is given one."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, TypedDict, TypeVar, Unpack, overload

from dagflow._errors import GraphError
from dagflow._graph import Task
from dagflow._graph.callables import layers
from dagflow._tools.hints import remember_names

T = TypeVar("T")

_NOTES = "_dagflow_tool"


class ToolOptions(TypedDict, total=False):
    name: str | None
    description: str | None
    schema: dict[str, Any] | None
    approve: bool
    hide_errors: bool
    undo: Callable[..., Any] | None


_KINDS: dict[str, Any] = {
    "name": str,
    "description": str,
    "schema": dict,
    "approve": bool,
    "hide_errors": bool,
    "undo": Callable,
}


class Declared:
    """Stands for what it wraps, which stays as it was and so can be declared twice."""

    __wrapped__: Any

    def __init__(self, thing: Any) -> None:
        functools.update_wrapper(self, thing, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        inner = self.__wrapped__
        if not hasattr(type(inner), "__get__") or isinstance(inner, MethodType | functools.partial):
            return self
        if isinstance(inner, FunctionType) and instance is None:
            return self
        return _noted(inner.__get__(instance, owner), vars(self)[_NOTES])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return f"<tool {getattr(self, '__name__', type(self.__wrapped__).__name__)!r}>"


@overload
def tool(fn: T, /, **options: Unpack[ToolOptions]) -> T: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[T], T]: ...
def tool(fn: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Say how agents offer a function, task, flow or agent. It can still be called as before.

    `name` and `description` replace its own. `schema` is a JSON schema for its keywords, in place
    of its annotations. With `approve=True`, each call waits for a person, who may edit the
    arguments. With `hide_errors=True`, the model learns that a call failed, but not why. If the
    run fails or is cancelled, `undo` is called with the result of each call, as for a task.
    """
    given = {option: value for option, value in options.items() if value is not None}
    for option, value in given.items():
        if option not in _KINDS:
            raise GraphError(f"tool has no option {option!r}; the options are {', '.join(_KINDS)}")
        if not isinstance(value, _KINDS[option]):
            kind = _KINDS[option].__name__
            raise GraphError(f"a tool's {option}= takes a {kind}, not a {type(value).__name__}")
    if isinstance(fn, str):
        raise GraphError(f"tool takes a function first; to name one, use tool(name={fn!r})")
    if isinstance(fn, list | tuple):
        raise GraphError("tool takes one tool; for several, use [tool(t, ...) for t in tools]")
    return functools.partial(_noted, notes=given) if fn is None else _noted(fn, given)


def _noted(thing: Any, notes: dict[str, Any]) -> Any:
    remember_names(thing._definition.fn if isinstance(thing, Task) else thing)
    noted = copy.copy(thing) if isinstance(thing, Task) else Declared(thing)
    vars(noted)[_NOTES] = vars(noted).get(_NOTES, {}) | notes
    return noted


def notes_of(thing: Any) -> dict[str, Any]:
    """The options of every layer, so that no partial or decorator can lose an `approve`."""
    found = layers(thing)
    notes = notes_of(found[-1]._definition.fn) if isinstance(found[-1], Task) else {}
    for layer in reversed(found):
        notes |= getattr(layer, "__dict__", {}).get(_NOTES, {})
    return notes


def undeclared(thing: Any) -> Any:
    while isinstance(thing, Declared):
        thing = thing.__wrapped__
    return thing
