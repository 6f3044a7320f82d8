"""Runs functions in child processes, one for each core. Only here is anything pickled.

Each child has an executor of its own, so that it can be killed, or die, and harm no other call.
"""

from __future__ import annotations

import asyncio
import copy
import dataclasses
import functools
import importlib
import inspect
import io
import math
import os
import pickle
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import anyio
import cloudpickle
import loky

from dagflow._concurrency.waiting import Line, threadsafe
from dagflow._context import Attempt, active, running
from dagflow._errors import DagflowError, GraphError

_IDLE_SECONDS = 60


class ChildDied(DagflowError):
    _code = "process_died"


class _Child:
    def __init__(self) -> None:
        self.cell = _notebook_cell()
        self.function = b""  # The last that it was sent.
        self.executor = loky.ProcessPoolExecutor(
            1, timeout=_IDLE_SECONDS, initializer=_follow_parent, initargs=(os.getpid(),)
        )

    def kill(self) -> None:
        self.executor.shutdown(wait=True, kill_workers=True)


def _notebook_cell() -> object:
    """A child has imported modules that a later cell may have reloaded."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return shell and shell.execution_count


class _Pool:
    def __init__(self) -> None:
        self._line, self._free = Line(), loky.cpu_count()
        self._idle: list[_Child] = []

    async def take(self) -> _Child:
        def claim() -> float:
            if not self._free:
                return math.inf
            self._free -= 1
            return 0

        await self._line.wait(claim)
        with self._line.lock:
            child = self._idle.pop() if self._idle else None
        if child is not None and child.cell != _notebook_cell():
            child.executor.shutdown(wait=False)
            child = None
        return child or _Child()

    def give_back(self, child: _Child | None) -> None:
        with self._line.changing():
            self._idle += [child] if child else []
            self._free += 1


_pool_of = functools.cache(lambda _process: _Pool())


async def call(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    attempt: Any = active()
    if (function := attempt.shared.get(fn)) is None:
        function = attempt.shared[fn] = _pickled_function(fn)
    facts = [getattr(attempt, name, None) for name in ("node", "attempt", "key")]
    arguments = _pickled((args, kwargs), f"an argument of {facts[0]!r}")
    pool, kept, reply = _pool_of(os.getpid()), None, None
    with attempt.queueing():
        child = await pool.take()
    try:
        while reply is None:
            if child.function != function:
                with attempt.queueing():  # A new process may take seconds to import what it needs.
                    await _result(child.executor.submit(_load, function))
            reply = await _result(child.executor.submit(_serve, arguments, facts))
            child.function = function if reply else b""  # One that was idle is a new process.
        kept = child
    except loky.process_executor.TerminatedWorkerError:
        raise ChildDied(
            f"the process that ran {facts[0]!r} died. It may have run out of memory, crashed in "
            "native code or called os._exit"
        ) from None
    finally:
        try:
            if kept is None:
                child.kill()
        finally:
            pool.give_back(kept)
    value, error = _unpickled(reply)
    if error is not None:
        raise error
    return value


async def _result(future: Any) -> Any:
    ended, post = anyio.Event(), threadsafe()
    future.add_done_callback(lambda _: post(ended.set))
    await ended.wait()
    return future.result()


_sent: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_received: dict[type, int] = {}  # In a child: each class, with its id in the parent.


def _class_that_was_sent(number: int) -> type:
    return _sent[number]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A class goes back by its id, since a copy's members would replace the parent's own."""

    def reducer_override(self, value: Any) -> Any:
        if value is dataclasses.MISSING:
            return getattr, (dataclasses, "MISSING")
        if isinstance(value, type) and value in _received:
            return _class_that_was_sent, (_received[value],)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.classes[id(value)] = _sent[id(value)] = value
        return reduced


def _pickled(value: Any, what: str) -> bytes:
    pickler = _Pickler(file := io.BytesIO())
    pickler.classes = {}
    try:
        pickler.dump(value)
        pickler.dump({**pickler.classes})
    except Exception as error:
        raise GraphError(
            f"{what} cannot be sent between processes ({error}); make such objects inside the "
            "task, or leave out process=True"
        ) from None
    return file.getvalue()


def _unpickled(data: bytes, *, in_child: bool = False) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    value = unpickler.load()
    if in_child:
        _received.update({kind: number for number, kind in unpickler.load().items()})
    return value


def _pickled_function(fn: Callable[..., Any]) -> bytes:
    """With the globals that it names, as they are now. A module that has locks is imported."""
    name = getattr(fn, "__qualname__", "the task")
    try:
        return _pickled(fn, f"something that {name!r} uses")
    except GraphError:
        module = sys.modules.get(getattr(fn, "__module__", ""))
        if not (module and module.__spec__ and module.__name__ != "__main__" and "<" not in name):
            raise
        return _pickled(functools.partial(_call_by_name, module.__name__, name), name)


# In the child


_function: Callable[..., Any] | None = None


def _follow_parent(parent: int) -> None:
    """A task must not go on beside the resumed run that repeats it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _load(function: bytes) -> None:
    global _function
    _function = _unpickled(function, in_child=True)


def _call_by_name(module: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
    task: Any = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    return task._definition.as_written(*args, **kwargs)


def _serve(arguments: bytes, facts: list[Any]) -> bytes | None:
    if _function is None:
        return None
    running.set(_InChild(*facts))
    args, kwargs = _unpickled(arguments, in_child=True)
    try:
        value = _function(*args, **kwargs)
        value = asyncio.run(value) if inspect.iscoroutine(value) else value
        return _pickled((value, None), f"the result of {facts[0]!r}")
    except Exception as error:
        where = "In its process:\n" + "".join(traceback.format_tb(error.__traceback__)[1:])
        try:
            sent = copy.copy(error)  # As it will be rebuilt, which not every class allows.
            sent.add_note(where)
            return _pickled((None, sent), "")
        except Exception:
            sent = RuntimeError(f"{type(error).__name__}: {error}")
            sent.add_note(where)
            return _pickled((None, sent), "")


class _InChild(Attempt):
    cancelled = False

    def __init__(self, node: str, attempt: int, key: str) -> None:
        self.node, self.attempt, self.key = node, attempt, key

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise GraphError(
            f"{self.node!r} has process=True, so it cannot reach its run's deps, events or budget; "
            "do that, and any model call, in a task beside it"
        )

    deps = property(_refuse)
    emit = reserve = spend = _refuse
