"""Tasks and flows: functions whose calls build nodes."""

from __future__ import annotations

import copy
import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable
from types import MethodType
from typing import Any, Generic, Protocol, Self, TypeVar, Unpack, overload

from dagflow._errors import GraphError
from dagflow._graph.callables import layers
from dagflow._graph.calling import in_batches, in_process
from dagflow._graph.node import Node, as_node
from dagflow._graph.spec import (
    Definition,
    Options,
    Profile,
    Retry,
    Spec,
    check_count,
    check_seconds,
)
from dagflow._system import read_signature

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
AnyTask = TypeVar("AnyTask", bound="Task[Any]")


class Declaration(Options, total=False):
    """The options of a decorator: those of a call, and those that all calls share."""

    limit: int | None
    batch: int | None
    process: bool
    description: str | None
    skills: Iterable[str]
    keywords: Iterable[str]


class Task(Generic[T_co]):
    """A function whose calls build nodes. `task` and `flow` make one, and every agent is one.

    A planner sees a worker's `name`, `description` and `skills`; routing also uses `keywords`.
    """

    _kind = "task"
    _bound: tuple[Any, ...] = ()  # A method's instance or class, which is its first argument.

    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        limit: int | None = None,
        batch: int | None = None,
        process: bool = False,
        description: str | None = None,
        skills: Iterable[str] = (),
        keywords: Iterable[str] = (),
        key: str | None = None,
        check: Callable[[Any], object] | None = None,
        role: str | None = None,
        profile: Profile | None = None,
        **options: Unpack[Options],
    ) -> None:
        if isinstance(fn, Task):
            raise GraphError(f"{fn.name!r} is already a task; use .options() to change it")
        self._binds_class = isinstance(fn, classmethod)
        if isinstance(fn, classmethod | staticmethod):
            fn = fn.__func__
        if not callable(fn):
            raise GraphError(f"a {self._kind} needs a function, not {fn!r}; options take names")
        if limit is not None:
            check_count("limit", limit)
        inner = [layer for layer in layers(fn) if not isinstance(layer, functools.partial)]
        named: Any = next((it for it in inner if hasattr(it, "__qualname__")), type(inner[-1]))
        name = options.get("name", named.__name__.strip("<>"))
        if key is None:
            key = f"{getattr(named, '__module__', 'builtins')}.{named.__qualname__}"
            key += "" if name == named.__name__ else f":{name}"
        if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
            raise GraphError(f"{name!r} is a generator; return a list, or use current().emit()")
        if (batch is not None or process) and self._kind != "task":
            raise GraphError(
                f"{name!r} is a flow; set batch= or process= on the tasks that it calls"
            )
        called = in_process(fn) if process else fn
        if batch is not None:
            check_count("batch", batch)
            called = in_batches(called, batch, name)
        definition = Definition(self, called, key, limit, profile)
        definition.as_written, definition.is_batched = fn, batch is not None
        if definition.is_async and self._kind == "flow":
            raise GraphError(f"flow {name!r} is async; a flow only wires nodes, so IO needs a task")
        shown = {"role": role} if role else None
        spec = Spec(self._kind, name, definition, metadata=shown, role=role, check=check)
        self._spec = with_options(spec, options)
        self._definition = definition
        self._accepted: set[object] = set()  # Shapes of call that fit the signature.
        self.description = (inspect.getdoc(named) or "") if description is None else description
        self.skills = _words(skills)
        self.keywords = _words(keywords)

    @property
    def name(self) -> str:
        """What its nodes are called."""
        return self._spec.name

    @property
    def limit(self) -> int | None:
        """The most calls, or a team's steps, that it takes at once in a run."""
        return self._definition.limit

    @property
    def latency(self) -> float | None:
        """The mean seconds that its successful calls took in this process, if there were any."""
        return self._definition.latency

    def options(self, **options: Unpack[Options]) -> Self:
        """The same task with other options, for one call. It shares the original's `limit`."""
        changed = copy.copy(self)
        changed._spec = with_options(self._spec, options)
        return changed

    def __call__(self, *args: Any, **kwargs: Any) -> Node[T_co]:
        """Build a node. Nodes among the arguments, also in lists, tuples and dicts, are edges."""
        return self._wire(self._spec, args, kwargs)

    def _wire(self, spec: Spec, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node[T_co]:
        every = self._bound + args
        shape = (len(every), *kwargs) if kwargs else len(every)
        if shape not in self._accepted:
            check_call(self, args, kwargs)
            self._accepted.add(shape)
        node: Node[T_co] = Node(spec, every, kwargs)
        if spec.fallback is None:
            return node
        fallback = fallback_for(self, spec.fallback)
        if spec.after:
            fallback = fallback.options(after=spec.after)
        return node.otherwise(fallback(*args, **kwargs))

    def _value_type(self) -> Any:
        """The type of its nodes' values, where its function's annotation does not tell."""

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        if self._bound:
            return self
        if self._binds_class:
            return bound_to(self, owner or type(instance))
        # Only a method binds: an agent kept in a class attribute must not. Up to Python 3.12, an
        # outer `classmethod` passes the class as both arguments.
        if instance is not None and (instance is owner or self._is_method):
            return bound_to(self, instance)
        return self

    @functools.cached_property
    def _is_method(self) -> bool:
        signature = signature_of(self)
        return signature is not None and [*signature.parameters][:1] == ["self"]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


class Flow(Task[T_co]):
    """What `flow` makes: a pure function of finished values, which may return more nodes."""

    _kind = "flow"


def bound_to(task: AnyTask, *instance: Any) -> AnyTask:
    bound = copy.copy(task)
    bound._bound = instance
    return bound


def fallback_for(task: Task[Any], fallback: Task[Any]) -> Task[Any]:
    """One that a method's decorator names gets the instance too, as does any other method."""
    if not task._bound or fallback._bound:
        return fallback
    is_declared = fallback is task._definition.task._spec.fallback
    return bound_to(fallback, *task._bound) if is_declared or fallback._is_method else fallback


def signature_of(task: Task[Any]) -> inspect.Signature | None:
    try:
        fn = task._definition.fn
        return read_signature(MethodType(fn, *task._bound) if task._bound else fn)
    except ValueError:  # Some built-in functions have none.
        return None


def check_call(task: Task[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if (signature := signature_of(task)) is None:
        return
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        takes = ", ".join(signature.parameters)
        raise GraphError(f"bad call of {task.name}({takes}): {error}") from None


def with_options(spec: Spec, options: Options) -> Spec:
    """Check `options` and apply them. Metadata adds to what is there."""
    changes: dict[str, Any] = dict(options)
    for option, value in options.items():
        if option not in Options.__optional_keys__:
            known = ", ".join(sorted(Options.__optional_keys__))
            raise GraphError(f"{spec.name!r} has no option {option!r}; the options are {known}")
        if spec.kind != "task" and option in ("retry", "hedge", "cache", "undo") and value:
            raise GraphError(f"{spec.name!r} is a flow; set {option}= on the tasks that it calls")

    if options.get("hedge") and spec.definition and spec.definition.is_batched:
        raise GraphError(f"{spec.name!r} has batch=, so no call of it is slow alone; drop hedge=")
    name = options.get("name", spec.name)
    if not isinstance(name, str) or not name:
        raise GraphError(f"a name must be text and not empty, not {name!r}")
    if (retry := options.get("retry")) is not None and not isinstance(retry, Retry):
        changes["retry"] = Retry(retry)
    if (timeout := options.get("timeout")) is not None:
        check_seconds("timeout", timeout)
    if (estimate := options.get("estimate")) is not None:
        check_seconds("estimate", estimate, zero=True)
    if not isinstance(hedge := options.get("hedge", False), bool):
        check_seconds("hedge", hedge)
    if (priority := options.get("priority")) is not None and priority not in range(11):
        raise GraphError(f"priority must be a whole number from 0 to 10, not {priority!r}")
    if "after" in options:
        after = options["after"]
        changes["after"] = (after,) if isinstance(after, Node) else tuple(after)
        if not all(isinstance(node, Node) for node in changes["after"]):
            raise GraphError("after= takes a list of nodes, as calls of tasks give them")
    if not isinstance(options.get("fallback"), Task | None):
        raise GraphError("fallback= takes a task or flow; for a plain value, use .otherwise(value)")
    if (metadata := options.get("metadata")) is not None:
        try:
            copy = json.loads(json.dumps({**metadata}, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise GraphError(f"the metadata of {name!r} must be a JSON dict: {error}") from None
        changes["metadata"] = {**(spec.metadata or {}), **copy}
    spec = spec._replace(**changes)
    if spec.undo is not None and options.keys() & {"undo", "cache"}:
        _check_undo(spec, spec.undo)
    return spec


def _check_undo(spec: Spec, undo: object) -> None:
    if not isinstance(undo, Task) or undo._spec.kind != "task":
        raise GraphError(f"the undo of {spec.name!r} must be a function decorated with @task")
    if undo._spec.fallback or undo._spec.after:
        raise GraphError(f"{undo.name!r} is an undo, so it takes no fallback= or after=")
    if spec.cache:
        raise GraphError(
            f"{spec.name!r} has an undo, so a cached result might be undone; leave out cache="
        )
    try:
        check_call(undo, (None,) * (2 if undo._is_method and not undo._bound else 1), {})
    except GraphError as error:
        raise GraphError(f"an undo gets only the result of {spec.name!r}: {error}") from None


def with_spec(task: Task[T], spec: Spec) -> Task[T]:
    changed = copy.copy(task)
    changed._spec = spec
    return changed


def with_function(task: Task[T], fn: Callable[..., Any], key: str) -> Task[T]:
    """A task with the same options that calls `fn`. The two share a `limit`."""
    changed, origin = bound_to(task), task._definition
    changed._definition = Definition(changed, fn, key, origin.limit, origin.profile)
    changed._definition.limited_with = origin
    changed._spec = task._spec._replace(definition=changed._definition)
    changed._accepted = set()
    return changed


def with_role(task: Task[T], role: str) -> Task[T]:
    """The same task, as a part of an agent, team or pattern."""
    spec = with_options(task._spec, {"metadata": {"role": role}})
    return with_spec(task, spec._replace(role=role))


def sink_of(graph: Any) -> Node[Any]:
    if (sink := as_node(graph)) is not None:
        return sink
    if isinstance(graph, Task):
        raise GraphError(f"{graph.name!r} is not a graph until it is called: {graph.name}(...)")
    raise GraphError(
        f"a run takes a node, as a call of a task or flow gives, not a {type(graph).__name__}"
    )


def _words(words: Iterable[str]) -> tuple[str, ...]:
    if isinstance(words, set | frozenset):  # Its order would differ in the process that resumes.
        return tuple(sorted(words))
    return (words,) if isinstance(words, str) else tuple(words)


class _TaskDecorator(Protocol):
    @overload
    def __call__(self, fn: Callable[..., Awaitable[T]], /) -> Task[T]: ...
    @overload
    def __call__(self, fn: Callable[..., T], /) -> Task[T]: ...


class _FlowDecorator(Protocol):
    @overload
    def __call__(self, fn: Callable[..., Node[T]], /) -> Task[T]: ...
    @overload
    def __call__(self, fn: Callable[..., Node[T] | T], /) -> Task[T]: ...


@overload
def task(fn: Callable[..., Awaitable[T]], /, **options: Unpack[Declaration]) -> Task[T]: ...
@overload
def task(fn: Callable[..., T], /, **options: Unpack[Declaration]) -> Task[T]: ...
@overload
def task(**options: Unpack[Declaration]) -> _TaskDecorator: ...
def task(fn: Callable[..., Any] | None = None, /, **options: Unpack[Declaration]) -> Any:
    """Make an async or plain function a task. Calling it then builds a `Node`, and runs nothing.

    - `name`: what its nodes are called, if not by the function's name.
    - `retry`: how many more times to try after an error, or a `Retry`.
    - `timeout`: seconds for each attempt.
    - `fallback`: a task or flow that gets the same arguments if this one fails.
    - `undo`: a task that gets this one's result if the run later fails or is cancelled.
    - `cache`: if True, use the result of an equal earlier call, even from another run.
    - `hedge`: start a second attempt beside one that is slow (True), or after so many seconds.
    - `limit`: the most calls at once in a run.
    - `batch`: it is called with one item, and run on lists of up to this many.
    - `process`: run it in another process, for work that holds the GIL.
    - `priority`, `estimate`: 0 to 10, higher first, and the expected seconds. They set the order.
    - `after`: nodes to wait for, whose values it does not get.
    - `metadata`: a JSON dict to keep in each node's record.
    - `description`, `skills`, `keywords`: how a `Team` chooses it as a worker.
    """
    return functools.partial(Task, **options) if fn is None else Task(fn, **options)


@overload
def flow(fn: Callable[..., Node[T]], /, **options: Unpack[Declaration]) -> Task[T]: ...
@overload
def flow(fn: Callable[..., Node[T] | T], /, **options: Unpack[Declaration]) -> Task[T]: ...
@overload
def flow(**options: Unpack[Declaration]) -> _FlowDecorator: ...
def flow(fn: Callable[..., Any] | None = None, /, **options: Unpack[Declaration]) -> Any:
    """Make a pure function a flow: it gets finished values, and returns a value or more nodes.

    It is evaluated again on resume, so it must not use clocks, randomness or IO. Its `timeout`
    and `priority` are the defaults for the nodes that it builds.
    """
    return functools.partial(Flow, **options) if fn is None else Flow(fn, **options)
