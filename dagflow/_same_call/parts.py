"""The parts of a call, and how two calls' parts are compared."""

from __future__ import annotations

import contextvars
import functools
import hashlib
import inspect
import weakref
from collections.abc import Collection, Iterable, Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dagflow._graph.spec import Definition
from dagflow._same_call import ambient
from dagflow._same_call.walk import LOCAL, UNKNOWN, Parts, Walk, file_parts
from dagflow._values.plain import dumps

_MOST_STEPS = 200_000  # For one variable that a task reads. It takes about a third of a second.
_THREAD_LOCAL = "thread-local "
_logs_of: weakref.WeakKeyDictionary[Definition, frozenset[str]] = weakref.WeakKeyDictionary()
Large = dict[int, tuple[bytes, Any]]


class Reach(NamedTuple):
    """What a task can see without being given it."""

    parts: Parts
    written: Collection[str] = ()
    attributes_read: Collection[str] = ()
    code: Set[str] = frozenset()


def _walked(
    name: str, root: Any, home: str, logs: frozenset[str], large: Large
) -> tuple[Walk, Any]:
    """Which attributes are logs shows only once all code has been read, so `logs` is a guess."""
    for is_last in (False, True):
        walk = Walk(home, logs=logs, large=large, most_steps=_MOST_STEPS)
        walk.add(name, root)
        reads_all = not walk.attributes_read.isdisjoint(("vars", "getattr", "__dict__"))
        found = frozenset(() if reads_all else walk.attributes_logged - walk.attributes_read)
        if found == logs or (is_last and logs <= found):
            return walk, logs
        logs = found
    walk = Walk(home, large=large, most_steps=_MOST_STEPS)
    walk.add(name, root)
    return walk, frozenset()


def reach_of(
    definition: Definition,
    context: contextvars.Context,
    large: Large,
    *,
    every_module: bool = False,
) -> Reach:
    """Thread-local data is that of this thread: of the user's modules, or of `every_module`."""
    fn, home = definition.fn, definition.home.partition(".")[0]
    is_own = inspect.isfunction(fn) and not definition.built_in
    root: list[Any] = [fn, None]
    with suppress(NameError):  # From Python 3.14, reading annotations evaluates them.
        root[1] = fn.__annotations__.get("return") if is_own else None
    logs = _logs_of.get(definition, frozenset())
    walk, _logs_of[definition] = _walked(definition.task.name, root, home, logs, large)
    variables = ambient.context_values(context)
    for place, value in sorted(variables, key=lambda pair: str(pair[0])):
        walk.add(f"context variable {getattr(place, 'name', place)}", [place, value])
    reached = [(str(number), local) for number, local in enumerate(walk.thread_locals)]
    for place, local in [*reached, *ambient.thread_locals(every_module)]:
        if data := vars(local):
            walk.add(_THREAD_LOCAL + place, data)
    parts = walk.parts | file_parts(walk.files)
    return Reach(parts, walk.written, walk.attributes_read, walk.code)


def parts_of_deps(deps: Any, tags: Mapping[str, str], large: Large) -> Parts:
    """Deps are made anew for each run, so its tags stand for the connections among them."""
    walk = Walk(large=large, most_steps=_MOST_STEPS, handles_by_type=bool(tags))
    walk.add("deps", [deps, sorted(tags.items()) if deps is not None else None])
    return walk.parts | file_parts(walk.files)


class Arguments:
    """Digests values with the code of their classes. It keeps what is costly to work out again."""

    def __init__(self, home: str = "") -> None:
        self._home = home
        self._large: Large = {}
        self._code: dict[Any, tuple[str, Walk]] = {}

    def anew(self) -> Arguments:
        """One that knows the same code, and holds none of the values."""
        fresh = Arguments(self._home)
        fresh._code = self._code
        return fresh

    def digest(self, value: Any) -> tuple[str, list[Path]]:
        """Also gives the paths that it holds."""
        walk = Walk(self._home, code=self._digest_of_code)
        walk.add("", value)
        return digest_of(walk.parts), walk.files

    def of_instance(self, instance: Any, reach: Collection[str]) -> tuple[str, list[Path]]:
        """A method's `self`, less the logs that neither it nor the code in `reach` reads."""
        self._digest_of_code(type(instance))
        code = self._code[type(instance)][1]
        guess = frozenset(code.attributes_logged - code.attributes_read).difference(reach)
        if guess:
            walk, logs = _walked("", instance, self._home, guess, {})
            if logs.isdisjoint(reach):
                return digest_of(walk.parts), walk.files
        return self.digest(instance)

    def _digest_of_code(self, code: Any) -> str:
        if code not in self._code:
            walk, _ = _walked("", code, self._home, frozenset(), self._large)
            self._code[code] = digest_of(walk.parts | file_parts(walk.files)), walk
        return self._code[code][0]


def digest_of(parts: Parts) -> str:
    marks = {digest[-1:] for digest in parts.values()}
    mark = next((mark for mark in (UNKNOWN, LOCAL) if mark in marks), "")
    return hashlib.sha256(dumps(parts)).hexdigest()[:20] + mark


def change(before: Parts, now: Parts, *, only_sure: bool = False) -> str | None:
    """Why the two are not the same call. With `only_sure`, what cannot be compared is let pass."""
    for name in before | now:
        old, new = before.get(name), now.get(name)
        # A run is compared on its caller's thread, whose data its tasks may never see.
        if old == new or (old is None and name.startswith(_THREAD_LOCAL)):
            continue
        shown = f"the file `{name.split(' ', 2)[2]}`" if name.startswith("file ") else f"`{name}`"
        shown = "its arguments" if name == "arguments" else shown
        if not (old and new and (old.endswith((LOCAL, UNKNOWN)) or new.endswith(UNKNOWN))):
            return f"{shown} changed"
        if not only_sure:
            return f"{shown} cannot be compared"
    return None


def unsettled(before: Parts, after: Parts, outputs: Iterable[Path] = ()) -> list[str]:
    """The parts that changed while a call ran, so that nothing says which state it saw.

    A client changes with each use. A file that the call made or returned is its output.
    """
    made = functools.cache(lambda: {path.name for path in outputs})
    return [
        name
        for name in before | after
        if (old := before.get(name, "")) != (new := after.get(name, ""))
        if not (old.endswith((LOCAL, UNKNOWN)) and old[-1:] == new[-1:])
        if not (name.startswith("file ") and (old == "-" or name.split(" ", 2)[2] in made()))
    ]


def paths_in(value: Any) -> Iterable[Path]:
    """It looks only when it is asked."""
    yield from Arguments().digest(value)[1]
