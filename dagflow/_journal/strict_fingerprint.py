"""Digests for cache keys, which take in all that could make a task answer differently."""

from __future__ import annotations

import contextvars
import functools
import threading
import types
import uuid
import weakref
from collections.abc import Iterator
from typing import Any

from dagflow._graph.tasks import Task
from dagflow._journal.ambient import place_of
from dagflow._values.fingerprint import Fingerprint, captured

_PROCESS = uuid.uuid4().hex
# By the id of a live object. Keeping the object would keep each request's connections for ever.
_tokens: dict[int, str] = {}
_MOST_REPEATED = 1_000_000  # Characters.


class _Tangled(BaseException):
    """The same objects keep coming up. It is no `Exception`, which would pass for opaque state."""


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
        self._seen: dict[int, Any] = {}
        self._repeated = 0

    def digest(self, value: Any, size: int = 8) -> str:
        """An object is written out wherever it appears, which among linked ones may never end."""
        try:
            return super().digest(value, size)
        except _Tangled:
            table = _Table(self._module)
            table.opaque, table.thread_locals = self.opaque, self.thread_locals
            return super().digest("\n".join(table.rows(value)), size)
        finally:
            self._seen, self._repeated = {}, 0

    def _inside(self, value: Any) -> str:
        text = self._contents(value)
        if id(value) in self._seen:
            self._repeated += len(text) + 20  # Even an empty one takes time.
            if self._repeated > _MOST_REPEATED:
                raise _Tangled
        self._seen[id(value)] = value
        return text

    def _contents(self, value: Any) -> str:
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
            return "".join(map(self.text, [value._definition.fn, *value._bound]))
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


class _Table(StrictFingerprint):
    """Gives each object one row, and refers to it by that row's number."""

    def __init__(self, module: str | None) -> None:
        super().__init__(module)
        self._objects: list[Any] = []
        self._numbers: dict[int, int] = {}

    def rows(self, value: Any) -> Iterator[str]:
        yield self.text(value)
        for each in self._objects:  # Each row may add more.
            try:
                yield self._contents(each)
            except Exception:  # Another thread is changing it, say.
                yield self._opaque(each)

    def _inside(self, value: Any) -> str:
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._objects)
            self._objects.append(value)
        return f"#{self._numbers[id(value)]}"


def _default_of(variable: contextvars.ContextVar[Any]) -> list[Any]:
    try:
        return [contextvars.Context().run(variable.get)]
    except LookupError:
        return []
