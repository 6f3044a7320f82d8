"""What a node does and under which options, apart from its arguments."""

from __future__ import annotations

import inspect
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypedDict

from dagflow._errors import GraphError, Severity

if TYPE_CHECKING:
    from dagflow._graph.each import Each
    from dagflow._graph.helm import Helm, Watch
    from dagflow._graph.node import Node
    from dagflow._graph.tasks import Task

_Errors = type[BaseException] | tuple[type[BaseException], ...]


@dataclass(frozen=True)
class Retry:
    """Try up to `times` more after an error that matches `on`: exception types or a predicate.

    The wait starts at `backoff` seconds and doubles up to `max_delay`, less up to half as jitter.
    An error's `retry_after` attribute, in seconds, is the least that it waits.
    """

    times: int
    _: KW_ONLY
    backoff: float = 0.5
    max_delay: float = 30.0
    on: _Errors | Callable[[BaseException], bool] = Exception

    def __post_init__(self) -> None:
        check_count("retry", self.times, least=0)
        check_seconds("backoff", self.backoff, zero=True)
        check_seconds("max_delay", self.max_delay, zero=True)
        if not (callable(self.on) or isinstance(self.on, tuple)):
            raise GraphError("Retry's on= takes an exception type, a tuple of them or a function")


def covers(retry: Retry, error: BaseException) -> bool:
    """Whether `error` is worth another try. A group is, if all the errors in it are."""
    on = retry.on
    if isinstance(error, on) if isinstance(on, type | tuple) else on(error):
        return True
    return isinstance(error, BaseExceptionGroup) and all(covers(retry, e) for e in error.exceptions)


def backoff(retry: Retry, failures: int, chance: float) -> float:
    return min(retry.backoff * 2.0 ** min(failures - 1, 64), retry.max_delay) * (1 - chance / 2)


Profile = Callable[[], dict[str, Any]]


class Definition:
    """A task's function, and what all its calls share whatever their options."""

    alive: ClassVar[weakref.WeakSet[Definition]] = weakref.WeakSet()

    def __init__(
        self,
        task: Task[Any],
        fn: Callable[..., Any],
        key: str,
        limit: int | None,
        profile: Profile | None,
    ) -> None:
        if "IPython.extensions.autoreload" in sys.modules:
            self._replace_reloaded(fn, key)
        self.alive.add(self)
        self.task = task  # As it was declared, before any `options`.
        self.fn = self.as_written = fn
        self.is_batched = False
        self.key = key  # Tells this task from others, in any process.
        self.variant = ""  # Tells apart two that must have one key, as their calls are the same.
        self.home = _declaring_module()
        self.limit = limit
        self.limited_with: Definition | None = None  # Another, whose calls count with its own.
        # Whether dagflow wrote the function. Then its name, and what it builds, may change freely.
        self.built_in = _is_library(getattr(fn, "__module__", None) or "")
        self.profile = profile  # What a user wrote to configure a built-in one, by aspect.
        self.is_async = any(map(inspect.iscoroutinefunction, (fn, type(fn).__call__)))
        self.runs = 0
        self.seconds = 0.0
        self.recent: deque[float] = deque(maxlen=200)

    @classmethod
    def _replace_reloaded(cls, fn: Callable[..., Any], key: str) -> None:
        """`%autoreload` updates functions that were imported by name, but not those in tasks."""
        new = inspect.unwrap(fn)
        if inspect.isfunction(new) and "<" not in new.__qualname__ and new.__module__ != "__main__":
            for old in [each for each in cls.alive if each.key == key]:
                if getattr(inspect.unwrap(old.fn), "__globals__", None) is new.__globals__:
                    old.fn, old.is_async = fn, inspect.iscoroutinefunction(fn)
                    old.task._accepted.clear()

    def observe(self, seconds: float) -> None:
        self.runs += 1
        self.seconds += seconds
        self.recent.append(seconds)

    @property
    def latency(self) -> float | None:
        return self.seconds / self.runs if self.runs else None


def _declaring_module() -> str:
    """Whose code is making a task: two files may each have an agent of the same name."""
    frame = sys._getframe()
    while _is_library(name := frame.f_globals.get("__name__", "")) and frame.f_back:
        frame = frame.f_back
    return str(name)


def _is_library(module: str) -> bool:
    return module.startswith("dagflow.") and not module.startswith("dagflow._launch")


class Spec(NamedTuple):
    kind: str
    name: str
    definition: Definition | None = None
    retry: Retry | None = None
    timeout: float | None = None
    priority: int | None = None
    estimate: float | None = None
    hedge: bool | float = False
    cache: bool = False
    after: tuple[Node[Any], ...] = ()
    metadata: Mapping[str, Any] | None = None
    fallback: Task[Any] | None = None
    undo: Task[Any] | None = None
    role: str | None = None  # Its part in an agent, team or pattern. Only the library sets it.
    call: str | None = None  # The model or tool call, in an agent's turn, that it belongs to.
    check: Callable[[Any], object] | None = None  # Raises for a bad edit of this node's value.
    schema: Mapping[str, Any] | None = None  # What an edit of an approval must fit.
    hint: Any = Any  # The type of a signal's value.
    need: int | None = None  # This and the next two are a settle's.
    early: bool = False
    passes: Severity | None = None  # A failure this severe is not absorbed.
    lock: str | None = None  # Steps that share one take turns, in place of their workers' seats.
    candidates: tuple[tuple[Task[Any], float], ...] = ()  # A step's workers, each with its match.
    helm: Helm | None = None  # A team's, on a node that changes its plan or is its `watch`.
    watch: Watch | None = None
    each: Each | None = None
    undoes: Node[Any] | None = None  # The `each` whose items this one takes back.

    @property
    def question(self) -> str:
        return str(self.metadata["question"]) if self.kind == "approval" and self.metadata else ""


class Options(TypedDict, total=False):
    """The options that one call may override."""

    name: str
    retry: int | Retry | None
    timeout: float | None
    priority: int | None
    estimate: float | None
    hedge: bool | float
    cache: bool
    after: Iterable[Node[Any]]
    metadata: Mapping[str, Any] | None
    fallback: Task[Any] | None
    undo: Task[Any] | None


def check_count(option: str, value: object, *, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise GraphError(f"{option} must be a whole number, {least} or more, not {value!r}")


def check_seconds(option: str, value: object, *, zero: bool = False) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise GraphError(f"{option} must be a number of seconds, not {value!r}")
    if not (value >= 0 if zero else value > 0):
        raise GraphError(f"{option} must be {'0 or more' if zero else 'above 0'}, not {value!r}")
