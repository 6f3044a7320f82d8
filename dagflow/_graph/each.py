"""One pipeline over many items: the `each` node, and the outcomes that it gives."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, TypeVar, overload

from dagflow._errors import GraphError
from dagflow._graph.callables import layers
from dagflow._graph.node import Node, as_node
from dagflow._graph.primitives import Outcome
from dagflow._graph.spec import Definition, Spec, check_count
from dagflow._graph.tasks import Flow, Task, check_call, with_options
from dagflow._history.outcomes import Outcomes

if TYPE_CHECKING:
    from dagflow._history.events import Entry

T = TypeVar("T")


@dataclass(eq=False)
class Each:
    """What an `each` node does. Its first argument is its items, if a node gives those."""

    fn: Task[Any]
    items: Iterable[Any] | None
    key: Callable[[Any], Any] | None
    window: int
    outer: tuple[Node[Any], ...] = ()  # Nodes of the graph around it that its items use.
    is_function: bool = False  # `fn` was a plain one, so it needs no node of its own.
    keys: list[Any] | None = None  # Those of `items`, if another process has worked them out.
    is_read: bool = False

    def __post_init__(self) -> None:
        self.reach = reaching(self.fn)

    def read(self, name: str, args: Sequence[Any]) -> Iterable[Any]:
        if self.items is None:
            return checked_items(args[0])
        if self.is_read and isinstance(self.items, Iterator):
            raise GraphError(
                f"the items of {name!r} come from an iterator that has been used; build the graph "
                "again with a new one, or give each() a list"
            )
        self.is_read = True
        return self.items

    # An evaluation changes what follows.

    is_kept_current = False  # Whether even its own run's finished items must fit today's code.

    def reach_of(self, item: Any) -> Definition:
        return self.reach

    def outcome_of(self, entries: list[Entry], earlier: Outcome[Any] | None) -> Outcome[Any]:
        """If it `is_kept_current`: an item's outcome, with a value however it ended."""
        raise NotImplementedError

    def starts_over(self, earlier: Outcome[Any]) -> bool:
        """Whether an item that is tried again keeps none of its finished work."""
        return False

    def older_history(self, item: Any) -> list[Entry]:
        """The item's events, if a release that had no batches ran it."""
        return []


def reaching(*things: Any) -> Definition:
    """It stands for all the code and data that these lead to."""
    return Flow[Any](lambda: things, name="each")._definition


def checked_items(items: Any) -> Iterable[Any]:
    if isinstance(items, AsyncIterable) and not isinstance(items, Iterable):
        raise GraphError("each cannot read an async iterable; have a task return its items")
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise GraphError(f"each takes a list or another iterable, not a {type(items).__name__}")
    return items


@overload
def each(
    fn: Callable[[Any], Node[T]],
    items: Iterable[Any] | Node[Any],
    *,
    key: Callable[[Any], Any] | None = ...,
    window: int = ...,
    name: str | None = ...,
) -> Node[Outcomes[T]]: ...
@overload
def each(
    fn: Callable[[Any], Any],
    items: Iterable[Any] | Node[Any],
    *,
    key: Callable[[Any], Any] | None = ...,
    window: int = ...,
    name: str | None = ...,
) -> Node[Outcomes[Any]]: ...
def each(
    fn: Callable[[Any], Any],
    items: Iterable[Any] | Node[Any],
    *,
    key: Callable[[Any], Any] | None = None,
    window: int = 256,
    name: str | None = None,
) -> Node[Outcomes[Any]]:
    """Call `fn` for each item, `window` items at a time, and give each one's `Outcome`.

    `fn` is a task, a flow, an agent, or a function that wires them. `items` is any iterable, or a
    node whose value is one. An item is known by `key(item)`, or else by its value, so a resume or
    `reuse=` finds it wherever it stands. One that fails stops no other.
    """
    check_count("window", window)
    if not (key is None or callable(key)) or isinstance(key, Task):
        raise GraphError("key= takes a plain function of an item, such as str")
    if key is not None and isinstance(items, Node):
        flow_of(key)  # So that a worker on a cluster knows it.
    task = fn if isinstance(fn, Task) else flow_of(fn)
    check_call(task, ("item",), {})
    is_listed = isinstance(items, list | tuple | Node)
    source = as_node(items) if is_listed else None
    given = None if source is not None else checked_items(items)
    work = Each(task, given, key, window, is_function=task is not fn)
    return each_node(work, name or task.name, source)


def each_node(work: Each, name: str, source: Node[Any] | None = None) -> Node[Outcomes[Any]]:
    work.outer = (*dict.fromkeys(_nodes_held_by(work.fn)),)
    spec = with_options(Spec("each", name, work.reach, each=work), {})
    return Node(spec, (*([] if source is None else [source]), *work.outer))


def flow_of(fn: Callable[..., Any]) -> Task[Any]:
    """A function has one flow, so that a worker on a cluster finds the client's by its name."""
    if not isinstance(fn, FunctionType | type):
        return Flow(fn)
    if inspect.iscoroutinefunction(fn):
        raise GraphError(f"{fn.__name__!r} is async, so it does the work; decorate it with @task")
    return _flow_of(fn)


_flow_of: Callable[[Any], Task[Any]] = functools.lru_cache(maxsize=256)(Flow)


def _nodes_held_by(task: Task[Any]) -> Iterator[Node[Any]]:
    """Those that it names or binds itself. Any other is refused when an item meets it."""
    held: list[Any] = [task]
    for layer in layers(task._definition.fn) if task._spec.kind == "flow" else ():
        if isinstance(layer, functools.partial):
            held += [*layer.args, *layer.keywords.values()]
        elif type(layer) is FunctionType:
            held += [
                *(layer.__defaults__ or ()),
                *map(layer.__globals__.get, _names(layer.__code__)),
            ]
            held += [cell.cell_contents for cell in layer.__closure__ or () if _is_set(cell)]
    for value in held:
        if isinstance(value, Task):
            yield from value._spec.after
        elif type(value) is Node:
            yield value


def _names(code: CodeType) -> Iterator[str]:
    import dis

    loaded = (i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL")
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return itertools.chain(loaded, *inner)


def _is_set(cell: Any) -> bool:
    return bool(cell != type(cell)())
