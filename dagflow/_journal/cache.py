"""Results that outlive a run, for tasks with `cache=True`."""

from __future__ import annotations

import contextvars
import functools
import inspect
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

from dagflow._graph.spec import Definition
from dagflow._graph.tasks import Task
from dagflow._history.events import ABSENT
from dagflow._journal import ambient
from dagflow._journal.store import Store
from dagflow._journal.strict_fingerprint import StrictFingerprint
from dagflow._values.fingerprint import captured

T = TypeVar("T")
_MOST_IN_MEMORY = 10_000


class _Identity:
    """The digests of the variables that a task captures.

    A variable that changes while the task runs, such as a log or a counter, is an effect of the
    task rather than an input. It keeps its earlier digest, or nothing would ever be found. A
    change between calls always counts.
    """

    def __init__(self) -> None:
        self.inputs: dict[str, str] = {}
        self.last_seen: dict[str, str] = {}
        self.running = 0
        self.opaque: dict[int, Any] = {}
        self.thread_locals: dict[int, threading.local] = {}


_identities: weakref.WeakKeyDictionary[Definition, _Identity] = weakref.WeakKeyDictionary()


class CachedCall:
    """One call's key. Call `close` when the call is over, however it ends.

    The result of a call that reads `deps` is kept under a key that takes them in as well.

    `context` is the one that the task will run in. Make this on the event loop's thread, whose
    thread-local data an async task sees.
    """

    def __init__(
        self,
        definition: Definition,
        args: list[Any],
        kwargs: dict[str, Any],
        context: contextvars.Context,
        deps: Callable[[], Any],
    ) -> None:
        self._deps = deps
        self._fn = fn = definition.fn
        self._identity = identity = _identities.setdefault(definition, _Identity())
        self._printer = StrictFingerprint(getattr(fn, "__module__", None))
        if not identity.running:
            seen = self._variables()
            identity.inputs |= {k: v for k, v in seen.items() if v != identity.last_seen.get(k)}
            identity.last_seen = seen
            identity.thread_locals = dict(self._printer.thread_locals)
        code = [fn.__code__, repr(fn.__annotations__)] if inspect.isfunction(fn) else None
        inputs = sorted(identity.inputs.items())
        call = self._digest([definition.key, code, inputs, args, sorted(kwargs.items())])
        self._key = self._digest([call, self._ambient(context)])
        identity.running += 1

    @functools.cached_property
    def _key_with_deps(self) -> str:
        return self._digest([self._key, self._deps()])

    def key(self, read_deps: bool) -> str:
        return self._key_with_deps if read_deps else self._key

    def find(self, get: Callable[[str], T], absent: object) -> T:
        found = get(self._key)
        return get(self._key_with_deps) if found is absent else found

    def close(self) -> None:
        self._identity.running -= 1
        if not self._identity.running:
            self._identity.last_seen = self._variables()

    def _ambient(self, context: contextvars.Context) -> list[Any]:
        """Unlike a captured variable, this is read afresh even while other calls are running."""
        variables = sorted(map(self._digest, ambient.context_values(context)))
        reached = self._identity.thread_locals | self._printer.thread_locals
        of_modules = sorted(ambient.thread_locals().items(), key=lambda pair: pair[0])
        return [
            variables,
            [vars(local) for local in reached.values()],
            [(place, vars(local)) for place, local in of_modules if vars(local)],
        ]

    def _digest(self, value: Any) -> str:
        digest = self._printer.digest(value, size=20)
        self._identity.opaque.update((id(kept), kept) for kept in self._printer.opaque)
        return digest

    def _variables(self) -> dict[str, str]:
        fn = self._fn
        found = captured(fn, with_globals=True) if inspect.isfunction(fn) else {"": fn}
        return {name: self._digest(value) for name, value in found.items()}


class _Memory:
    """The cache of runs with no journal. It forgets the least recently used first."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, tuple[str, Any]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: str) -> Any:
        with self._lock:
            if key not in self._entries:
                return ABSENT
            self._entries.move_to_end(key)
            return self._entries[key][1]

    def put(self, key: str, task: str, value: Any) -> None:
        with self._lock:
            self._entries[key] = (task, value)
            if len(self._entries) > _MOST_IN_MEMORY:
                self._entries.popitem(last=False)

    def clear(self, task: str | None) -> int:
        with self._lock:
            keys = [key for key, (owner, _) in self._entries.items() if task in (None, owner)]
            for key in keys:
                del self._entries[key]
            return len(keys)


memory = _Memory()


def clear_cache(
    task: Task[Any] | None = None, *, journal: str | os.PathLike[str] | None = None
) -> int:
    """Forget the cached results of `task`, or of all tasks, and say how many there were.

    With no `journal`, this clears the cache that runs without one keep in memory.
    """
    key = None if task is None else task._definition.key
    return memory.clear(key) if journal is None else Store.at(journal).clear_cache(key)
