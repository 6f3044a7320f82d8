"""Digests of Python values that are the same in every process."""

from __future__ import annotations

import enum
import hashlib
import types
from collections.abc import Callable
from typing import Any

from dagflow._graph.node import Holder, Node
from dagflow._graph.tasks import Task
from dagflow._values.codec import fields_of

_SCALARS = frozenset({str, float, bool, bytes, type(None), complex, type(...)})


class Fingerprint:
    """For noticing that a graph has changed. It errs towards "same".

    An object that is not compared by value, such as a client, counts only by its type.
    """

    def __init__(self, id_of: Callable[[Node[Any]], str] = repr) -> None:
        self._id_of = id_of
        self._open: set[int] = set()

    def digest(self, value: Any) -> str:
        try:
            text = self.text(value)
        except RecursionError:
            text = ""
        return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()

    def text(self, value: Any) -> str:
        kind = type(value)
        if kind is str:
            return f"{len(value)}'{value}"
        if kind is int:
            return hex(value)
        if kind in _SCALARS:
            return repr(value)
        if kind is Node:
            return f"<{self._id_of(value)}>"
        if id(value) in self._open:
            return "..."
        self._open.add(id(value))
        try:
            return f"{kind.__qualname__}({self._inside(value)})"
        finally:
            self._open.discard(id(value))

    def _inside(self, value: Any) -> str:
        kind = type(value)
        if kind is tuple or kind is list:
            return ",".join(map(self.text, value))
        if kind is dict:
            return ",".join([f"{self.text(k)}:{self.text(v)}" for k, v in value.items()])
        if kind is Holder:
            return self.text(value.rebuild(value.items))
        if isinstance(value, set | frozenset):
            return ",".join(sorted(map(self.text, value)))
        if isinstance(value, enum.Enum):
            return self.text(value.value)
        if isinstance(value, type):
            return value.__qualname__
        if (fields := self._fields(value)) is not None:
            return self.text(fields)
        return self._object(value)

    def _fields(self, value: Any) -> dict[str, Any] | None:
        return fields_of(value)

    def _object(self, value: Any) -> str:
        if isinstance(value, Task):
            return value.name + "".join(map(self.text, value._bound))
        if isinstance(value, types.FunctionType | types.MethodType):
            return value.__qualname__
        by_value = any("__eq__" in vars(base) for base in type(value).__mro__[:-1])
        return self._state(value) if by_value else ""

    def _state(self, value: Any) -> str:
        """What `copy` would use to rebuild the value."""
        try:
            parts = value.__reduce_ex__(4)
            if isinstance(parts, str):
                return parts
            return self.text([*parts[1:3], *(list(items or ()) for items in parts[3:5])])
        except Exception:  # Locks, sockets and the like.
            return ""


def closure_of(fn: types.FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue
    return found
