"""Digests of values by all that they hold, and of the user's code that they lead to.

A function counts by its code and closure. Each global that it reads is a part of its own, so that a
change can be named. A variable that it only writes to, such as a log of its calls, is left out.

A digest that ends in `LOCAL` rests on a handle, such as a connection, which is equal only to
itself. One that ends in `UNKNOWN` is equal to nothing.
"""

from __future__ import annotations

import contextvars
import copyreg
import enum
import functools
import hashlib
import importlib
import importlib.util
import io
import itertools
import marshal
import math
import os
import queue
import stat
import sys
import threading
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from dagflow._graph.node import Node
from dagflow._graph.tasks import Task
from dagflow._same_call import bytecode
from dagflow._same_call.ambient import place_of
from dagflow._same_call.origin import installed_as, package_of, with_version
from dagflow._values import tables
from dagflow._values.fingerprint import closure_of
from dagflow._values.plain import fields_of, given_fields
from dagflow._values.type_names import short_name

Parts = dict[str, str]
LOCAL, UNKNOWN = "~", "?"

_SCALARS = frozenset({str, int, float, bool, bytes, complex, type(None), type(...)})
_LOGS = (list, set, deque, queue.Queue, queue.SimpleQueue, io.IOBase)
# These order work, and hold nothing that a result could be made of.
_LOCKS = frozenset({"_thread", "threading", "asyncio.locks", "anyio._core._synchronization"})
_PLUMBING = _LOCKS | {"concurrent.futures.thread", "concurrent.futures.process", "logging"}
_HANDLES = _LOCKS | {"socket", "ssl"}
_NOT_MEMBERS = frozenset({"__module__", "__qualname__", "__doc__", "__firstlineno__", "_abc_impl"})
_MEMBERS = frozenset({"__annotations__", "__pydantic_fields__", "__private_attributes__"})
_METHODS = (types.FunctionType, staticmethod, classmethod, property)
_OF_EVERY_TASK = frozenset({"_spec", "_definition", "_accepted", "_is_method"})
_LARGE = 200  # Steps.
_IMMUTABLE_TYPE = 1 << 8  # The flag of a type that is written in C.
_MOST_PINNED = 64

_tokens: dict[int, str] = {}  # Of live handles, by id.
_pinned: OrderedDict[int, tuple[str, Any]] = OrderedDict()  # Those that take no weak reference.
_too_large: set[int] = set()  # An id that is used again costs only a miss.


class _Unordered(list[Any]):
    pass


class _Done(bytes):
    """A digest, with its mark first. No mark is a type code of `marshal`."""


class Walk:
    """`home` is a package that counts as the user's, wherever it is installed.

    `logs` are the attributes that are left out of the user's objects. `large` keeps the digests
    of large values for other walks. `code`, if given, digests the user's functions and classes.
    """

    def __init__(
        self,
        home: str = "",
        *,
        logs: Collection[str] = (),
        large: dict[int, tuple[bytes, Any]] | None = None,
        code: Callable[[Any], str] | None = None,
        most_steps: float = math.inf,
        handles_by_type: bool = False,
    ) -> None:
        self.parts: Parts = {}
        self.written: set[str] = set()  # The variables that the code assigns or appends to.
        self.code: set[str] = set()  # The digests of the user's functions that it met.
        self.files: list[Path] = []
        self.thread_locals: list[threading.local] = []
        self.attributes_read: set[str] = set()
        self.attributes_logged: set[str] = set()
        self._home, self._logs, self._code = home, logs, code
        self._large = {} if large is None else large
        self._most_steps, self._handles_by_type = most_steps, handles_by_type
        self._finished: dict[int, tuple[bytes, Any]] = {}
        self._reached: set[tuple[int, str]] = set()
        self._waiting: deque[tuple[str, Any]] = deque()
        self._cycles: dict[int, int] = {}
        self._steps = self._finds = 0  # A find is anything that goes into another part.

    def add(self, name: str, value: Any) -> None:
        """Make a part of the value, and one of each global that it leads to."""
        self._waiting.append((name, value))
        while self._waiting:
            name, value = self._waiting.popleft()
            while name in self.parts:
                name += "'"
            self.parts[name] = self.digest(value)

    def digest(self, value: Any) -> str:
        found = self._digest(value)
        mark = found[:1].decode(errors="replace")
        return hashlib.sha256(found).hexdigest()[:20] + (mark if mark in (LOCAL, UNKNOWN) else "")

    def _digest(self, root: Any) -> bytes:
        """With a stack of its own, since linked objects can be nested to any depth."""
        if id(root) in _too_large and self._most_steps < math.inf:
            return _unknown()
        finished, opened, last_step = self._finished, set(), self._steps + self._most_steps
        stack: list[Any] = []
        children: Iterator[Any] = iter([root])
        found: list[bytes] = []
        while True:
            for child in children:
                if type(child) in _SCALARS:
                    found.append(marshal.dumps(child, 2))
                elif type(child) is _Done:
                    found.append(child)
                elif known := self._large.get(id(child)):
                    found.append(known[0])
                elif known := finished.get(id(child)):
                    self._finds += 1  # It may hold one.
                    found.append(known[0])
                elif id(child) in opened:
                    self._finds += 1
                    found.append(b"#%d," % self._cycles.setdefault(id(child), len(self._cycles)))
                else:
                    stack.append((child, children, found, self._steps, self._finds))
                    opened.add(id(child))
                    self._steps += 1
                    children, found = iter(self._contents(child)), []
                    break
            else:
                if not stack:
                    return found[0]
                inner, (value, children, found, steps, finds) = found, stack.pop()
                found.append(_joined(sorted(inner) if type(value) is _Unordered else inner))
                opened.discard(id(value))
                is_large = self._steps - steps > _LARGE and self._finds == finds
                (self._large if is_large else finished)[id(value)] = (found[-1], value)
            if self._steps > last_step:
                _too_large.add(id(root))
                return _unknown()

    def _contents(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        try:
            if kind is _Unordered:
                return list(value)
            if kind is list or kind is tuple or kind is dict:
                items = [*itertools.chain(*value.items())] if kind is dict else [*value]
                if not _SCALARS.issuperset(map(type, items)):
                    return [kind.__name__, *items]
                self._steps += len(items) // 50
                return [kind.__name__, marshal.dumps(items, 2)]
            if kind is set or kind is frozenset:
                return [kind.__name__, _Unordered(value)]
            if kind is types.FunctionType:
                return self._function(value)
            if issubclass(kind, type):
                return self._class(value)
            return self._object(value, kind)
        except Exception:  # It cannot be copied, or its own code has raised.
            return [self._handle(value)]

    # Code

    def _package(self, namespace: dict[str, Any]) -> str | None:
        package = package_of(namespace)
        return None if package == self._home != "dagflow" else package

    def _package_of_class(self, kind: type) -> str | None:
        module = sys.modules.get(kind.__module__)
        return None if module is None else self._package(vars(module))

    def _function(self, fn: types.FunctionType) -> list[Any]:
        code, space, cells = fn.__code__, fn.__globals__, closure_of(fn)
        if (package := self._package(space)) == "dagflow":  # A release may rename its own.
            return [_Unordered(cells.values())] if cells else [fn.__name__]
        if package is not None:  # A decorator's wrapper holds the user's function.
            wrapped = [getattr(fn, "__wrapped__", None), getattr(fn, "registry", None)]
            held = wrapped if wrapped[1] else [*wrapped, cells]  # `singledispatch` has a cache.
            is_own = getattr(sys.modules.get(fn.__module__), fn.__qualname__, None) is fn
            is_wrapper = package_of(vars(sys.modules.get(fn.__module__, sys))) is None
            name = [with_version(package), fn.__module__, fn.__qualname__]
            return name if is_own and not is_wrapper else [*name[::2], *held]
        self._finds += self._code is None
        if self._code is not None:
            return [_done(self._code(fn))]
        reading, captured = bytecode.read(code), {}
        self.code |= reading.digests
        if "globals" in reading.names:
            self._reach_all(space)
        self.attributes_read |= reading.attributes_read | (reading.names & {"vars", "getattr"})
        self.attributes_logged |= reading.attributes_logged
        for use in reading.uses:
            if use.is_global:
                self._reach(space, use.path, use.is_target)
            # From Python 3.14, a class's annotations are a function that holds the whole class.
            elif use.path[0] in cells and use.path[0] != "__classdict__":
                if _is_log(cells[use.path[0]], use.path[1:], use.is_target):
                    self.written.add(use.path[0])
                else:
                    captured[use.path[0]] = cells[use.path[0]]
        imported = [self._import(space, *module, reading.names) for module in reading.imports]
        defaults = [fn.__defaults__, fn.__kwdefaults__, vars(fn)]
        return [reading.digest, *defaults, *imported, *self._closure(captured)]

    def _closure(self, captured: dict[str, Any]) -> list[Any]:
        if self.parts or self._steps > 2:
            return [captured]
        self._waiting += captured.items()  # The task's own, so that a change can be named.
        return []

    def _reach(self, space: dict[str, Any], path: tuple[str, ...], is_target: bool) -> None:
        name, *rest = path
        while rest and self._is_own_module(space.get(name)) and rest[0] in vars(space[name]):
            space, name = vars(space[name]), rest.pop(0)
        label = f"{_module_name(space)}.{name}"
        if _is_log(space.get(name), rest, is_target):
            self.written.add(label)
        elif name in space and name != "__name__" and (id(space), name) not in self._reached:
            self._reached.add((id(space), name))
            self._waiting.append((label, space[name]))

    def _reach_all(self, space: dict[str, Any]) -> None:
        """The namespace is at hand whole, so any of its names may be read."""
        for name in sorted(name for name in space if not name.startswith("__")):
            self._reach(space, (name,), False)

    def _is_own_module(self, value: Any) -> bool:
        return type(value) is types.ModuleType and self._package(vars(value)) is None

    def _import(self, space: dict[str, Any], name: str, dots: int, names: frozenset[str]) -> str:
        """For an `import` inside a function. The user's own module is imported now, to be read."""
        try:
            name = importlib.util.resolve_name("." * dots + name, space.get("__package__"))
            top = importlib.util.find_spec(name.partition(".")[0])
            if top is None:
                return "missing"
            package = installed_as(top.name, top.origin if top.has_location else None)
            if package not in (None, self._home) or package == "dagflow":
                return with_version(top.name)
            modules = [importlib.import_module(name), sys.modules[top.name]]
            __import__(name, fromlist=sorted(names))
        except (ImportError, ValueError):
            return "missing"
        for module in modules:
            for each in sorted(names & vars(module).keys()):
                self._reach(vars(module), (each,), False)
        return name

    def _class(self, kind: type) -> list[Any]:
        if (package := self._package_of_class(kind)) is not None:
            place = "" if package == "dagflow" else kind.__module__
            return [with_version(package), place, kind.__qualname__]
        self._finds += self._code is None
        if self._code is not None:
            return [_done(self._code(kind))]
        members = {name: it for name, it in vars(kind).items() if self._is_member(name, it)}
        groups = (fields_of(vars(kind).get("__pydantic_decorators__")) or {}).values()
        validators = [each.info for group in groups for each in group.values()]
        name = f"{_module_name(vars(sys.modules.get(kind.__module__, sys)))}.{kind.__qualname__}"
        return [name, kind.__bases__, members, validators]

    def _is_member(self, name: str, member: Any) -> bool:
        if name in _NOT_MEMBERS or name in self._logs or name == "_value2member_map_":
            return False
        is_special = name.startswith("__") and name.endswith("__") and name not in _MEMBERS
        return not is_special or type(member) in _SCALARS or type(member) in _METHODS

    # Objects

    def _object(self, value: Any, kind: type) -> list[Any]:
        if (contents := tables.contents(value)) is not None:
            self._steps += _LARGE * (len(contents) > 2)
            return contents
        if issubclass(kind, types.ModuleType):
            return self._module(value)
        if issubclass(kind, Path):
            self.files.append(value)
            self._finds += 1
            return ["Path", str(value)]
        if (inner := _WRAPPERS.get(kind)) is not None:
            return [kind.__name__, *inner(value)]
        if issubclass(kind, enum.Enum):
            return [kind, value._name_, value._value_]
        if kind is contextvars.ContextVar:  # What it holds is a part of its own.
            return [place_of(value) or self._handle(value), *_default_of(value)]
        if issubclass(kind, threading.local):
            self.thread_locals.append(value)
            self._finds += 1
            return [kind]
        if kind.__module__ in _PLUMBING:
            return [kind]
        if issubclass(kind, Iterator | queue.Queue) and not issubclass(kind, io.IOBase):
            return [_unknown()]
        if any(map(_is_ours, kind.__mro__)):
            return self._ours(value, kind)
        if (fields := fields_of(value)) is not None:
            given = getattr(value, "__pydantic_fields_set__", None)
            return [kind, fields, given, _attributes(value, fields)]
        is_native = any(base.__flags__ & _IMMUTABLE_TYPE for base in kind.__mro__[:-1])
        if self._package_of_class(kind) is None and not is_native:
            return [kind, _attributes(value, self._logs)]
        return self._installed(value, kind)

    def _module(self, module: types.ModuleType) -> list[Any]:
        space = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy one.
        if (package := self._package(space)) is not None:
            return [with_version(package), space["__name__"]]
        self._finds += 1
        self._reach_all(space)
        return [_module_name(space)]

    def _ours(self, value: Any, kind: type) -> list[Any]:
        """An object of the library's says in `_identity` what its user has given it."""
        own = None if _is_ours(kind) else kind
        if kind is Node:  # A batch's function may name one. Its value is a part of each item.
            return [kind]
        if hasattr(kind, "_identity"):
            added = own and _attributes(value, {*_library_names(kind), *self._logs})
            return [value._identity, own, added]
        if isinstance(value, Task):
            settings = type(value).__module__ != Task.__module__ and _attributes(
                value, _OF_EVERY_TASK
            )
            return [value.name, value._definition.fn, value._bound, value._spec.fallback, settings]
        if (fields := given_fields(value)) is not None:
            return [kind, fields]
        return [own, _attributes(value, ()), [*value] if isinstance(value, tuple) else None]

    def _installed(self, value: Any, kind: type) -> list[Any]:
        """By what `copy` would use to rebuild it."""
        names = {f"{base.__module__}.{base.__name__}" for base in kind.__mro__}
        if "http.cookiejar.CookieJar" in names:  # It also notes when it was last used.
            return [kind, *value]
        if "pydantic.type_adapter.TypeAdapter" in names:
            return [kind, value._type]
        reduce = copyreg.dispatch_table.get(kind)
        parts: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(parts, str):
            module = str(getattr(value, "__module__", kind.__module__))
            version = package_of(vars(sys.modules.get(module, sys)))
            return [
                kind,
                version and with_version(version),
                parts,
                getattr(value, "__wrapped__", 0),
            ]
        state = parts[2] if len(parts) > 2 and type(parts[2]) is dict else {}
        if any(type(part).__module__ in _HANDLES for part in state.values()):
            # A pool of connections, say. What it keeps to itself changes with every use.
            public = {k: v for k, v in state.items() if k[0] != "_" and type(v) in _SCALARS}
            return [self._handle(value), public]
        return [kind, *parts[:3], *(list(items or ()) for items in parts[3:5])]

    def _handle(self, value: Any) -> Any:
        if self._handles_by_type:
            return type(value)
        if (token := _tokens.get(id(value))) is None:
            token = os.urandom(16).hex()
            try:
                weakref.finalize(value, _tokens.pop, id(value), None)
                token = _tokens.setdefault(id(value), token)
            except TypeError:  # It is kept, so that its id is not used again.
                token = _pinned.setdefault(id(value), (token, value))[0]
                if len(_pinned) > _MOST_PINNED:
                    _pinned.popitem(last=False)
        return _done(token + LOCAL)


def _is_ours(thing: Any) -> bool:
    return str(thing.__module__).startswith("dagflow.")


def _builtin(fn: Any) -> list[Any]:
    if _is_log(fn.__self__, [fn.__name__], False):
        return [fn.__qualname__]
    is_method = not isinstance(fn.__self__, types.ModuleType | None)
    return [fn.__qualname__, fn.__self__ if is_method else sys.modules.get(fn.__module__)]


_WRAPPERS: dict[type, Callable[[Any], list[Any]]] = {
    types.MethodType: lambda method: [
        (method.__name__.startswith("_") and _is_ours(method.__func__)) or method.__func__,
        method.__self__,
    ],
    types.BuiltinFunctionType: _builtin,
    types.MappingProxyType: lambda proxy: [dict(proxy)],
    types.CodeType: lambda code: [bytecode.read(code).digest],
    functools.partial: lambda partial: [partial.func, partial.args, partial.keywords],
    functools.cached_property: lambda member: [member.func],
    property: lambda member: [member.fget, member.fset],
    staticmethod: lambda member: [member.__func__],
    classmethod: lambda member: [member.__func__],
    weakref.ref: lambda reference: [reference()],
    memoryview: lambda view: [view.format, view.shape, view.tobytes()],
    **dict.fromkeys(map(type, (globals().keys(), globals().values(), globals().items())), list),
}


def _joined(found: list[bytes]) -> bytes:
    marks = {each[:1] for each in found}
    mark = b"?" if b"?" in marks else b"~" if b"~" in marks else b"#"
    return mark + hashlib.sha256(b"".join(found)).digest()


def _done(digest: str) -> _Done:
    return _Done((digest[-1] if digest[-1] in (LOCAL, UNKNOWN) else "#").encode() + digest.encode())


def _unknown() -> _Done:
    return _done(os.urandom(16).hex() + UNKNOWN)


def _is_log(value: Any, attributes: Iterable[str], is_target: bool) -> bool:
    """Whether this use of a variable only writes to it."""
    if is_target:
        return not callable(value)
    *inner, method = [*attributes] or [""]
    if method not in bytecode.APPENDS:
        return False
    with suppress(AttributeError, KeyError):
        for name in inner:
            value = object.__getattribute__(value, "__dict__")[name]
        return issubclass(type(value), _LOGS) and type(value).__module__ in sys.stdlib_module_names
    return False


def _attributes(value: Any, but: Collection[str]) -> dict[str, Any]:
    """All that it holds, whatever its own `__getstate__` says. Cached properties follow from it."""
    state: Any = object.__getstate__(value)
    found = (state[0] or {}) | state[1] if type(state) is tuple else state or {}
    kind = type(value)
    return {
        name: found[name]
        for name in sorted(found)
        if name not in but and type(getattr(kind, name, None)) is not functools.cached_property
    }


@functools.lru_cache(maxsize=256)
def _library_names(kind: type) -> frozenset[str]:
    """The attributes that the library's own classes may set on a user's subclass."""
    bases = [vars(base) for base in kind.__mro__ if _is_ours(base)]
    methods = [m for base in bases for m in base.values() if type(m) is types.FunctionType]
    return frozenset().union(*(method.__code__.co_names for method in methods))


def _module_name(space: dict[str, Any]) -> str:
    """The same whether a file was run as a script, imported, or given to `--graph`."""
    return short_name(str(space.get("__name__", "")))


def _default_of(variable: contextvars.ContextVar[Any]) -> list[Any]:
    try:
        return [contextvars.Context().run(variable.get)]
    except LookupError:
        return []


def file_parts(paths: Iterable[Path]) -> Parts:
    """Each file's size and time of change. A folder counts only by its name."""
    return {f"file {number} {path.name}": stamp_of(path) for number, path in enumerate(paths)}


def stamp_of(path: Path | str) -> str:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return "-"
    return f"{found.st_size} {found.st_mtime_ns}" if stat.S_ISREG(found.st_mode) else "-"
