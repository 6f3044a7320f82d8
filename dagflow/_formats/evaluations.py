"""In a journal of version 2, an evaluation has no batch: each row is two steps of its run."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any

from dagflow._formats.digests import AS_IT_STANDS
from dagflow._graph.callables import layers
from dagflow._graph.spec import Definition
from dagflow._history.events import Entry, in_effect


def digest(data: Any) -> str:
    text = json.dumps(data, sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()


def scorer_identity(name: str, definition: Definition) -> list[Any]:
    """A scoring step was named for a digest of this."""
    written = () if definition.built_in else map(_written, layers(definition.fn))
    return [name, definition.profile and definition.profile(), *written]


def _written(fn: Any) -> Any:
    code = getattr(fn, "__code__", None)
    return _code(code) if code else [getattr(fn, "args", None), getattr(fn, "keywords", None)]


def _code(code: CodeType) -> list[Any]:
    constants = [_code(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


class OlderRows:
    def __init__(self, entries: list[Entry]) -> None:
        self._start = entries[:1]
        self._steps: dict[str, Any] = {}  # The latest of each name.
        self._events: dict[str, list[Entry]] = defaultdict(list)  # By the step around them.
        outermost: dict[str | None, str] = {}
        for entry in in_effect(entries):
            for row in entry.data["nodes"] if entry.kind == "expanded" else ():
                outermost[row.id] = outermost.get(entry.node, row.id)
                if entry.node is None and row.kind == "step":
                    latest = self._steps.get(row.name, row)
                    self._steps[row.name] = max(latest, row, key=lambda r: (len(r.id), r.id))
            if entry.node in outermost and entry.kind != "assigned":
                self._events[outermost[entry.node]].append(entry)

    def _latest(self, first: str) -> str:
        name, tries = first, 1
        while (following := f"{first} try {tries + 1}") in self._steps:
            name, tries = following, tries + 1
        return name

    def history(self, answering: str, scoring: Callable[[str], str]) -> list[Entry]:
        """A row's events, as those of an item. `scoring` gives the name of its second step."""
        if (answering := self._latest(answering)) not in self._steps:
            return []
        names: Mapping[str, str] = {"answer": answering, "score": self._latest(scoring(answering))}
        steps = {role: self._steps[name] for role, name in names.items() if name in self._steps}
        rows = [s._replace(name=n, kind="flow", digest=AS_IT_STANDS) for n, s in steps.items()]
        data = {"nodes": rows, "result": rows[-1].id}
        entries = [*self._start, Entry(1, self._start[0].time, "expanded", None, 0, data)]
        for step in steps.values():
            for entry in self._events[step.id]:
                if (entry.kind, entry.node) == ("expanded", step.id):
                    built = [row._replace(digest=AS_IT_STANDS) for row in entry.data["nodes"]]
                    entry = entry._replace(data=entry.data | {"nodes": built})
                entries.append(entry)
        return entries
