"""Results that outlive a run, for tasks with `cache=True`."""

from __future__ import annotations

import contextvars
import copy
import functools
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from dagflow._graph.spec import Definition
from dagflow._graph.tasks import Task
from dagflow._history.events import ABSENT
from dagflow._journal.store import Store
from dagflow._same_call.parts import (
    Arguments,
    digest_of,
    parts_of_deps,
    paths_in,
    reach_of,
    unsettled,
)
from dagflow._same_call.walk import UNKNOWN, Parts, Walk, file_parts
from dagflow._values.plain import SCALARS

T = TypeVar("T")
_MOST_IN_MEMORY = 10_000


class CachedCall:
    """One call's key. The result of a call that reads deps is kept under one that has them too.

    `context` is the one that the task will run in. Use this on the event loop's thread, whose
    thread-local data an async task sees.
    """

    def __init__(
        self,
        definition: Definition,
        args: list[Any],
        kwargs: dict[str, Any],
        context: contextvars.Context,
        deps: Callable[[], Any],
        tags: Mapping[str, str],
    ) -> None:
        self._definition, self._context = definition, context
        self._args, self._kwargs, self._deps, self._tags = args, kwargs, deps, tags
        self._before = self._parts()
        self.needs_deps = False  # Whether the result that was found is of a call that read them.

    def _parts(self) -> Parts:
        definition, args = self._definition, self._args
        reach = reach_of(definition, self._context, {}, every_module=True)
        digester, own, files = Arguments(definition.home.partition(".")[0]), "", list[Any]()
        if args and definition.task._is_method:
            (own, files), args = digester.of_instance(args[0], reach.attributes_read), args[1:]
        given, more = digester.digest([args, sorted(self._kwargs.items())])
        call = {"task": definition.key, "self": own, "arguments": given}
        return {**call, **reach.parts} | {f"{k} ": v for k, v in file_parts(files + more).items()}

    @functools.cached_property
    def _of_deps(self) -> Parts:
        return parts_of_deps(self._deps(), self._tags, {})

    def find(self, get: Callable[[str], T], absent: object) -> T:
        if (found := get(digest_of(self._before))) is absent:
            found = get(digest_of({"call": digest_of(self._before), **self._of_deps}))
            self.needs_deps = found is not absent
        return found

    def key_for(self, result: Any, read_deps: bool) -> str | None:
        """None if what the call rests on changed while it ran, or cannot be compared."""
        after = self._parts()
        outputs = (path.with_name(f"{path.name} ") for path in paths_in(result) if path.name)
        if unsettled(self._before, after, outputs):
            return None
        key = digest_of(after)
        key = digest_of({"call": key, **self._of_deps}) if read_deps else key
        return None if key.endswith(UNKNOWN) else key


class _Memory:
    """The cache of runs with no journal. It forgets the least recently used first.

    It takes and gives copies, so that no caller can change what another gets.
    """

    def __init__(self) -> None:
        self._entries: OrderedDict[str, tuple[str, Any, str]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: str) -> Any:
        with self._lock:
            if key not in self._entries:
                return ABSENT
            self._entries.move_to_end(key)
            _, value, digest = self._entries[key]
        # Even a deep copy of a table shares the objects in its cells.
        return copy.deepcopy(value) if _digest(value) == digest else ABSENT

    def put(self, key: str, task: str, value: Any) -> None:
        with suppress(Exception):  # What cannot be copied is not kept.
            entry = (task, kept := copy.deepcopy(value), _digest(kept))
            with self._lock:
                self._entries[key] = entry
                if len(self._entries) > _MOST_IN_MEMORY:
                    self._entries.popitem(last=False)

    def clear(self, task: str | None) -> int:
        with self._lock:
            keys = [key for key, (owner, *_) in self._entries.items() if task in (None, owner)]
            for key in keys:
                del self._entries[key]
            return len(keys)


def _digest(value: Any) -> str:
    return "" if type(value) in SCALARS else Walk(code=lambda _: "code").digest(value)


memory = _Memory()


def clear_cache(
    task: Task[Any] | None = None, *, journal: str | os.PathLike[str] | None = None
) -> int:
    """Forget the cached results of `task`, or of all tasks, and say how many there were.

    With no `journal`, this clears the cache that runs without one keep in memory.
    """
    key = None if task is None else task._definition.key
    return memory.clear(key) if journal is None else Store.at(journal).clear_cache(key)
