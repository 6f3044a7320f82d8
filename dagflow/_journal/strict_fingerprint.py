"""Digests for cache keys, which take in all that could make a task answer differently."""

from __future__ import annotations

import contextvars
import functools
import threading
import types
import uuid
import weakref
from typing import Any

from dagflow._graph.tasks import Task, bound_of, definition_of
from dagflow._journal.ambient import place_of
from dagflow._values.fingerprint import Fingerprint, captured

_PROCESS = uuid.uuid4().hex
# By the id of a live object. Keeping the object would keep each request's connections for ever.
_tokens: dict[int, str] = {}


class StrictFingerprint(Fingerprint):
    """For cache keys. It errs towards "different".

    Functions count by their code and all that it captures, and an object whose state cannot be
    read is equal only to itself, in this process.
    """

    def __init__(self, module: str | None) -> None:
        super().__init__()
        self._module = module  # Helpers in the task's own module count by their code.
        self.opaque: list[Any] = []
        self.thread_locals: dict[int, threading.local] = {}  # Those that it has come across.

    def _inside(self, value: Any) -> str:
        if isinstance(value, type):
            own = value.__module__ == self._module
            methods = [m for m in vars(value).values() if own and type(m) is types.FunctionType]
            codes = self.text([method.__code__ for method in methods])
            return f"{value.__module__}.{value.__qualname__}{codes}"
        if (identity := getattr(type(value), "_identity", None)) is not None:
            return self.text(identity(value) if callable(identity) else identity.__get__(value))
        return super()._inside(value)

    def _object(self, value: Any) -> str:
        if isinstance(value, types.ModuleType):
            return value.__name__
        # What these two hold depends on who asks, so each call's key adds it.
        if isinstance(value, contextvars.ContextVar):
            return self.text([place_of(value) or self._opaque(value), _default_of(value)])
        if isinstance(value, threading.local):
            self.thread_locals[id(value)] = value
            return self.text(type(value))
        if isinstance(value, types.CodeType):
            return self.text([value.co_code, value.co_consts, value.co_names, value.co_varnames])
        if isinstance(value, Task):
            return "".join(map(self.text, [definition_of(value).fn, *bound_of(value)]))
        if isinstance(value, types.FunctionType):
            own = value.__module__ == self._module
            return self.text([value.__module__, value.__code__, captured(value, with_globals=own)])
        if isinstance(value, types.MethodType):
            return self.text([value.__func__, value.__self__])
        if isinstance(value, functools.partial):
            return self.text([value.func, value.args, value.keywords])
        return self.text(type(value)) + self._state(value)

    def _opaque(self, value: Any) -> str:
        if id(value) not in _tokens:
            try:
                weakref.finalize(value, _tokens.pop, id(value), None)
            except TypeError:
                self.opaque.append(value)  # The caller keeps it, so that its id is not used again.
                return f"{_PROCESS}:{id(value)}"
        return _tokens.setdefault(id(value), uuid.uuid4().hex)


def _default_of(variable: contextvars.ContextVar[Any]) -> list[Any]:
    try:
        return [contextvars.Context().run(variable.get)]
    except LookupError:
        return []
