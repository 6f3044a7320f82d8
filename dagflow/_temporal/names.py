"""How a client and a worker name the same task, each in its own process.

A module goes by the last part of its name, so a file is the same whether it was run as a script,
imported, or given to `--graph`.
"""

from __future__ import annotations

import gc
from types import FunctionType

from dagflow._engine.settings import MakeDeps
from dagflow._errors import GraphError
from dagflow._graph.spec import Definition
from dagflow._values.fingerprint import Fingerprint, closure_of
from dagflow._values.type_names import short_name


def task_name(definition: Definition) -> str:
    key = definition.key.removeprefix(definition.home + ".")
    return f"{short_name(definition.home)}:{key}{definition.variant}"


def worker_kind(definition: Definition) -> str | None:
    """Each agent, and each task that declares skills, has a queue of its own."""
    task = definition.task
    return task.name if task.skills or task._spec.role == "agent" else None


def captures(definition: Definition) -> str:
    """A digest of the text and numbers in a task's closure, which do not travel with a call."""
    fn = definition.fn
    own = isinstance(fn, FunctionType) and not fn.__module__.startswith("dagflow.")
    found = closure_of(fn) if own and isinstance(fn, FunctionType) else {}
    found["instructions"] = getattr(definition.task, "instructions", None)
    return Fingerprint().digest({k: v for k, v in found.items() if type(v) in (str, int, float)})


class Catalog:
    """The tasks and flows that a worker's files had defined when it started, and its `deps`."""

    def __init__(self, deps: MakeDeps | None = None) -> None:
        self.deps = deps
        gc.collect()
        self._known = set(Definition.alive)
        self._by_name: dict[str, list[Definition]] = {}
        for definition in sorted(self._known, key=lambda each: each.home):
            self._by_name.setdefault(task_name(definition), []).append(definition)
        self.kinds = sorted({kind for each in self._known if (kind := worker_kind(each))})

    def name_of(self, definition: Definition) -> str:
        if definition not in self._known:
            raise GraphError(
                f"task {definition.task.name!r} is made inside a flow, so no worker can find it; "
                "define it at the top of the file, and pass it what it needs as arguments"
            )
        return task_name(definition)

    def find(self, name: str) -> Definition:
        if name not in self._by_name:
            raise GraphError(
                f"the worker has no task {name!r}; start every worker with the --graph file or "
                "the team that defines it"
            )
        first, *others = self._by_name[name]
        # One file can be loaded under two names, and then either copy will do.
        if any(other.home == first.home for other in others):
            raise GraphError(
                f"two tasks are both called {name!r}, so a worker cannot tell them apart; "
                "give each its own name"
            )
        return first
