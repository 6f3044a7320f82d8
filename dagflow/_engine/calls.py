"""Records what each call of a run rests on, and compares a call with a recorded one.

`_same_call` has the rule. A task's code is read when its first call starts, and again when the run
comes to rest. If anything has changed in between, its results answer no later call.
"""

from __future__ import annotations

import contextvars
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any, cast

from dagflow._engine.expansion import Expander
from dagflow._engine.live_node import LiveNode, value_of
from dagflow._engine.record import Record
from dagflow._graph.node import Holder, Node
from dagflow._graph.spec import Definition
from dagflow._history.events import Call, Moved
from dagflow._same_call.parts import (
    Arguments,
    Large,
    Reach,
    change,
    digest_of,
    parts_of_deps,
    paths_in,
    reach_of,
    unsettled,
)
from dagflow._same_call.walk import Parts, file_parts, stamp_of
from dagflow._values.plain import SCALARS, is_plain

CALLS = ("task", "each")  # The kinds of node whose code is recorded.
_Found = tuple[str, list[Path]]  # A digest, and the paths that were met.
_LONG, _MOST_LONG = 200, 4
_PLAIN: _Found = ("", [])  # A node's own digest already covers plain data.


class Calls:
    def __init__(self, expander: Expander, deps: Any, tags: Mapping[str, str]) -> None:
        self.deps, self._tags, self._expander = deps, tags, expander
        self.read_deps: set[LiveNode] = set()
        self._files: dict[LiveNode, tuple[list[Path], Parts]] = {}
        self._results: dict[LiveNode, _Found] = {}
        self._first: dict[Definition | None, tuple[str, Reach]] = {}  # None stands for the deps.
        self._context = contextvars.copy_context()
        self._run, self._paths, self._of_item = self, list[Path](), dict[str, Any]()
        self._code: dict[str, Set[str]] = {}  # The functions of each digest that is in the log.
        self._ran: set[str] = set()
        self.forget()

    def for_item(self, expander: Expander) -> Calls:
        """Code is read once for all items, and its parts are listed in the run's own log."""
        item = Calls.__new__(Calls)
        vars(item).update(vars(self))
        item._expander, item.read_deps, item._files, item._results = expander, set(), {}, {}
        item._ran = set()
        item._paths, item._of_item, item._arguments = [], {}, self._arguments.anew()
        return item

    def of_item(self, code: str, own: list[Path], value: Any) -> dict[str, Any]:
        """What an item has rested on beside its `code` and its `own` files."""
        if code and not all(self._code[ran] <= self._code[code] for ran in self._ran):
            self._of_item["unsettled"] = "code"  # It found a task by a name, as plugins are.
        if paths := {*self._paths, *self._value(value)[1]}.difference(own):
            self._of_item["files"] = {str(path): stamp_of(path) for path in paths}
        return {**self._of_item}

    def code_of(self, definition: Definition | None) -> str:
        data: Call = {}
        digest = self._digest(definition, data)
        if data:
            run = self._expander.execution
            run.emit("learned", run.sink, cast(Any, data))
        return digest

    def forget(self) -> None:
        """A task has run, and may have changed anything."""
        if self._run is not self:
            return
        self._now: dict[Definition | None, Reach] = {}
        self._large: Large = {}
        self._long: dict[int, tuple[_Found, Any]] = {}
        self._arguments = Arguments()

    def _reach(self, definition: Definition | None) -> Reach:
        if self._run is not self:
            return self._run._reach(definition)
        if (reach := self._now.get(definition)) is None:
            if definition is None:
                reach = Reach(parts_of_deps(self.deps, self._tags, self._large))
            else:
                reach = reach_of(definition, self._context, self._large)
            self._now[definition] = reach
        return reach

    # Recording

    def begin(self, live: LiveNode, *, has_inputs: bool) -> Call:
        data: Call = {}
        if live.kind in CALLS:
            if self.deps is not None and None not in self._run._first:
                self._digest(None, data)  # Before a task can change them.
            data["code"] = self._digest(live.spec.definition, data)
            self._ran.add(data["code"])
        if has_inputs and (found := self._objects(live))[0]:
            data["objects"] = {"arguments": found[0], **(stamps := file_parts(found[1]))}
            if stamps:
                self._files[live] = found[1], stamps
                self._paths += found[1] if self._run is not self else ()
        return data

    def _digest(self, definition: Definition | None, data: Call) -> str:
        if self._run is not self:
            return self._run.code_of(definition)
        if (first := self._first.get(definition)) is None:
            self._now.pop(definition, None)
            reach = self._reach(definition)
            first = self._first[definition] = digest_of(reach.parts), reach
        if first[0] not in self._code:
            self._code[first[0]] = first[1].code
            data.setdefault("parts", {})[first[0]] = first[1].parts
        return first[0]

    def end(self, live: LiveNode) -> Call:
        data: Call = {}
        if live in self.read_deps:
            self.read_deps.discard(live)
            data["deps"] = self._of_item["deps"] = self._digest(None, data)
        paths, before = self._files.pop(live, ((), {}))
        if before and (after := file_parts(paths)) != before:
            data["left"] = after
            if names := unsettled(before, after, paths_in(value_of(live))):
                data["unsettled"] = self._of_item["unsettled"] = names[0]
        return data

    def rest(self) -> dict[str, Moved]:
        """What has changed since it was first read, by the digest that it had then."""
        self.forget()
        first, self._first, moved = self._first, {}, dict[str, Moved]()
        read = {name for _, reach in first.values() for name in reach.parts}
        for definition, (digest, reach) in first.items():
            after = self._reach(definition).parts
            # What another task reads is no log, and to skip the call would leave it unset.
            shared = read.intersection(reach.written).difference(reach.parts)
            names = unsettled(reach.parts, after) + sorted(shared)
            if names or after != reach.parts:
                moved[digest] = {"left": after, "unsettled": names[0]} if names else {"left": after}
        self.forget()
        return moved

    def digests(self, definitions: Iterable[Definition | None]) -> list[str]:
        return sorted({digest_of(self._reach(definition).parts) for definition in definitions})

    def _objects(self, live: LiveNode) -> _Found:
        args, kwargs = live.arguments
        definition = live.spec.definition
        if not kwargs and SCALARS.issuperset(map(type, args)):
            return _PLAIN
        found = []
        is_method = live.kind == "task" and definition and definition.task._is_method
        if is_method and args and type(args[0]) not in (Node, Holder):
            read = self._reach(definition).attributes_read
            found, args = [self._arguments.of_instance(args[0], read)], args[1:]
        waiting = [*args, *(kwargs[name] for name in sorted(kwargs))]
        for argument in waiting:
            if type(argument) is Holder:
                waiting += [*argument.items, argument.keys and [*argument.keys]]
            elif type(argument) is Node:
                found.append(self._result(self._expander.live_of(argument)))
            else:
                found.append(self._shared(argument))
        if all(each is _PLAIN for each in found):
            return _PLAIN
        digests = {str(at): digest for at, (digest, _) in enumerate(found) if digest}
        return digest_of(digests), [path for _, paths in found for path in paths]

    def _result(self, source: LiveNode) -> _Found:
        if source not in self._results:
            self._results[source] = self._shared(value_of(source)) if source.over else _PLAIN
        return self._results[source]

    def _shared(self, value: Any) -> _Found:
        """Many calls may be given one large container."""
        if type(value) in SCALARS or not _is_long(value):
            return self._value(value)
        if id(value) not in self._long:
            if len(self._long) == _MOST_LONG:
                del self._long[next(iter(self._long))]
            self._long[id(value)] = self._value(value), value
        return self._long[id(value)][0]

    def _value(self, value: Any) -> _Found:
        try:
            return _PLAIN if is_plain(value) else self._arguments.digest(value)
        except RecursionError:
            return self._arguments.digest(value)

    # Comparing

    def change(
        self,
        live: LiveNode,
        record: Record,
        id: str,
        *,
        is_own: bool = False,
        only_sure: bool = False,
        as_it_ended: bool = False,
    ) -> str | None:
        """Why the recorded node's result may not be the one that this ready node would give.

        A run that `is_own` is only being read, so all may be as it began or as it left it. If its
        code changed while it was unfinished, that may also be `as_it_ended`.
        """
        call = record.call(id)
        if live.kind in CALLS and "code" not in call:
            return None if is_own else "an earlier release recorded it"
        leeway = {"is_own": is_own, "only_sure": only_sure}
        for digest, definition in (
            (call.get("code"), live.spec.definition),
            (call.get("deps"), None),
        ):
            is_final = (
                digest and as_it_ended and digest_of(self._reach(definition).parts) in record.final
            )
            if (
                digest
                and not is_final
                and (why := self.change_of_code(digest, definition, record, **leeway))
            ):
                return why
        if "objects" not in call:
            return None
        before, (digest, paths) = call["objects"], self._objects(live)
        moved: Moved = {"left": before | call["left"]} if "left" in call else {}
        if "unsettled" in call:
            moved["unsettled"] = call["unsettled"]
        return _change(before, moved, {"arguments": digest, **file_parts(paths)}, **leeway)

    def change_of_code(
        self, digest: str, definition: Definition | None, record: Record, **leeway: bool
    ) -> str | None:
        """Of all that a task can reach or, with no `definition`, of the deps."""
        if leeway["is_own"] and definition is None and self.deps is None:
            return None
        before, moved = record.parts.get(digest, {}), record.moved.get(digest, {})
        return _change(before, moved, self._reach(definition).parts, **leeway)


def _change(
    before: Parts, moved: Moved, now: Parts, *, is_own: bool, only_sure: bool
) -> str | None:
    why = change(moved.get("left", before), now, only_sure=only_sure)
    if is_own:
        return why and change(before, now, only_sure=only_sure)
    if "unsettled" in moved:
        return f"`{moved['unsettled'].split(' ')[-1]}` changed while it ran"
    return why


def _is_long(value: Any) -> bool:
    try:
        return len(value) >= _LONG
    except Exception:  # It has no length, or that is the user's code.
        return False
