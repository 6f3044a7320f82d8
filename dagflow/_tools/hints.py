"""A function's annotations as types that pydantic takes.

An annotation may be text that names what its module lacks: a class of an enclosing function, or an
import that only type checkers see. Each is resolved alone, and only if a model is to fill it.
"""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import importlib
import inspect
import operator
import re
import sys
import types
import typing
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, NotRequired, Required, TypeVar, get_args, get_origin

import typing_extensions
from pydantic import Field

from dagflow._graph.callables import layers

T = TypeVar("T")

_remembered: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


def remember_names(fn: Any) -> None:
    """Keep the local names in its annotations, since the function that defines it may return."""
    if inspect.isfunction(source := _source(fn)) and (local := _enclosing_names(source)):
        with suppress(NameError):  # From Python 3.14, reading annotations evaluates them.
            words = set(re.findall(r"\w+", str(source.__annotations__.values())))
            _remembered[source] = {name: local[name] for name in words.intersection(local)}


class Namespace:
    """The names that a function's annotations can use."""

    def __init__(self, fn: Any) -> None:
        source = _source(fn)
        self._module = sys.modules.get(getattr(source, "__module__", None) or "")
        self._globals = getattr(source, "__globals__", getattr(self._module, "__dict__", {}))
        owners = (layer.__self__ for layer in layers(fn) if isinstance(layer, types.MethodType))
        self._owners = [*owners, layers(fn)[-1]]
        self.local: dict[str, Any] = {}
        if inspect.isfunction(source):
            self.local = _remembered.get(source, {}) | _enclosing_names(source)
            with suppress(ValueError):  # A variable of its closure has no value yet.
                self.local |= inspect.getclosurevars(source).nonlocals

    def resolve(self, annotation: Any) -> Any:
        def holder() -> None: ...

        holder.__annotations__ = {"it": annotation}
        return self._hints(holder, self._globals)["it"]

    def _hints(self, subject: Any, names: dict[str, Any] | None = None) -> dict[str, Any]:
        return self.supplying(
            lambda: typing.get_type_hints(subject, names, self.local, include_extras=True)
        )

    def supplying(self, attempt: Callable[[], T]) -> T:
        """Try again with each name that it lacks, for as long as that name can be found."""
        while True:
            try:
                return attempt()
            except NameError as error:
                if not error.name or error.name in self.local:
                    raise
                self.local[error.name] = self._find(error.name)

    def _find(self, name: str) -> Any:
        for owner in self._owners:
            if isinstance(nested := inspect.getattr_static(owner, name, None), type):
                return nested
        if self._module is not None:
            with suppress(ImportError, AttributeError, OSError, TypeError, SyntaxError):
                return _import_for_checkers(self._module, name)
        raise NameError(f"{name!r} is not defined; define or import it at the top of the module")

    def usable(self, hint: Any, outer: tuple[Any, ...] = ()) -> Any:
        """With text in `Annotated` as a description, and each `TypedDict` as pydantic wants it."""
        if typing.is_typeddict(hint) and sys.version_info < (3, 12):
            if hint in outer:
                return dict[str, Any]
            fields = {
                name: (Required if required else NotRequired)[self.usable(kind, (*outer, hint))]
                for name, (kind, required) in self.keys_of(hint).items()
            }
            remade = typing.cast(Any, typing_extensions.TypedDict)(hint.__name__, fields)
            remade.__doc__, remade.__module__ = hint.__doc__, hint.__module__
            return remade
        origin, given = get_origin(hint), get_args(hint)
        if origin is Annotated:
            texts = (getattr(note, "documentation", note) for note in given[1:])
            described = [Field(description=text) for text in texts if isinstance(text, str)]
            # A `Field` of the user's comes later, and so wins.
            return Annotated[self.usable(given[0], outer), *described[:1], *given[1:]]
        inner = tuple(self.usable(each, outer) for each in given)
        if all(map(operator.is_, inner, given)):
            return hint
        return functools.reduce(operator.or_, inner) if origin is types.UnionType else origin[inner]

    def keys_of(self, typed_dict: Any) -> dict[str, tuple[Any, bool]]:
        """Each key's type, and whether it is required, which text hides from the class itself."""
        keys = {}
        for name, hint in self._hints(typed_dict).items():
            kind, notes = hint, []
            if get_origin(kind) is Annotated:
                kind, *notes = get_args(kind)
            required = name in typed_dict.__required_keys__
            if (mark := get_origin(kind)) in (Required, NotRequired):
                kind, required = get_args(kind)[0], mark is Required
            keys[name] = (Annotated[kind, *notes] if notes else kind, required)
        return keys


def _source(fn: Any) -> Any:
    """The function or class in which the annotations were written."""
    core = layers(fn)[-1]
    if inspect.isroutine(core) or isinstance(core, type) or not callable(core):
        return core
    return layers(type(core).__call__)[-1]


def _enclosing_names(fn: types.FunctionType) -> dict[str, Any]:
    """The variables of the functions that it was defined in, as far as they are still running."""
    names: dict[str, Any] = {}
    frame = inspect.currentframe() if "<locals>" in fn.__qualname__ else None
    while frame is not None:
        encloses = fn.__qualname__.startswith(f"{frame.f_code.co_qualname}.<locals>.")
        if encloses and frame.f_globals is fn.__globals__:
            names = {**frame.f_locals, **names}
        frame = frame.f_back
    return names


def _import_for_checkers(module: types.ModuleType, name: str) -> Any:
    """Carry out the one import, under `if TYPE_CHECKING:`, that gives `name`."""
    for block in ast.parse(inspect.getsource(module)).body:
        if not (isinstance(block, ast.If) and "TYPE_CHECKING" in ast.unparse(block.test)):
            continue
        for line in block.body:
            for alias in line.names if isinstance(line, ast.Import | ast.ImportFrom) else ():
                if (alias.asname or alias.name.partition(".")[0]) != name:
                    continue
                if not isinstance(line, ast.ImportFrom):
                    imported = importlib.import_module(alias.name)
                    return imported if alias.asname else sys.modules[name]
                path = "." * line.level + (line.module or "")
                source = importlib.import_module(path, module.__package__)
                if hasattr(source, alias.name):
                    return getattr(source, alias.name)
                return importlib.import_module(f"{source.__name__}.{alias.name}")
    raise ImportError(name)


# A user's types as plain data, for the identity of an agent. JSON schemas would not do: they change
# with pydantic's version, and with ours.


def shape_of(kind: Any, outer: tuple[Any, ...] = ()) -> Any:
    """Without module names, which differ when a file is run and when it is imported."""
    if isinstance(kind, str | int | None):
        return kind
    if (origin := typing.get_origin(kind)) is not None:
        arguments = [shape_of(argument, outer) for argument in typing.get_args(kind)]
        name = getattr(origin, "__name__", "")
        return ["Union" if name == "UnionType" else name, *arguments]
    if not isinstance(kind, type):
        return getattr(kind, "description", None) or getattr(kind, "name", type(kind).__name__)
    if kind in outer or kind.__module__.startswith("dagflow."):
        return kind.__name__
    if issubclass(kind, enum.Enum):
        return [kind.__name__, *kind.__members__]
    return [kind.__name__, {k: shape_of(v, (*outer, kind)) for k, v in _fields(kind).items()}]


def _fields(kind: type) -> dict[str, Any]:
    if (fields := getattr(kind, "__pydantic_fields__", None)) is not None:
        return {name: field.annotation for name, field in fields.items()}
    if dataclasses.is_dataclass(kind):
        return {field.name: field.type for field in dataclasses.fields(kind)}
    return inspect.get_annotations(kind) if issubclass(kind, dict | tuple) else {}
