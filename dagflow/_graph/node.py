"""A call that has not run, and how the nodes among its arguments become edges."""

from __future__ import annotations

import copy
import functools
import gc
import itertools
from collections import ChainMap, UserDict, deque
from collections.abc import Callable, Container, ItemsView, Iterable, KeysView, ValuesView
from contextvars import ContextVar
from inspect import getattr_static
from operator import attrgetter
from types import (
    CellType,
    FrameType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    SimpleNamespace,
)
from typing import Any, Generic, NoReturn, TypeVar, overload

from dagflow._drawable import Drawable
from dagflow._errors import GraphError
from dagflow._graph.naming import ids_for, options_of
from dagflow._graph.spec import Spec
from dagflow._history.events import Row
from dagflow._history.records import Snapshot, record_of

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")

# Set while a flow is evaluated, to find nodes that its result does not reach.
built: ContextVar[list[Node[Any]] | None] = ContextVar("dagflow_built", default=None)

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_COLLECTIONS = (list, tuple, set, frozenset, deque, KeysView, ValuesView, ItemsView)
_OTHERWISE = Spec("otherwise", "otherwise")
_GATHER = Spec("gather", "gather")
_LONG, _MOST_SEARCHED = 200, 4
_NEW = (-1, None)
_searched: dict[int, tuple[int, Any]] = {}  # Long containers with no nodes, by id.
_serials = itertools.count()
_by_wiring = attrgetter("_serial")


class Node(Drawable, Generic[T_co]):
    """A call that has not run. Pass it to other calls to wire them, and to `run` for its value."""

    __slots__ = ("_args", "_kwargs", "_needs", "_serial", "_spec", "_starts")

    def __init__(
        self, spec: Spec, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None
    ) -> None:
        needs: list[Node[Any]] = []
        try:
            self._args = args
            for arg in args:
                if type(arg) is Node:
                    needs.append(arg)
                elif type(arg) not in _SCALARS:
                    needs.clear()
                    self._args = tuple([_find_nodes(arg, needs) for arg in args])
                    break
            self._kwargs = {k: _find_nodes(v, needs) for k, v in kwargs.items()} if kwargs else None
        except RecursionError:
            raise GraphError(
                f"an argument of {spec.name!r} contains itself or is nested too deeply; "
                "wrap it in an object, which is not searched for nodes"
            ) from None
        needs += spec.after
        # A settle has one outcome for each entry, even for a node that is listed twice.
        unique = len(needs) < 2 or spec.kind in ("settle", "otherwise")
        self._needs = tuple(needs if unique else dict.fromkeys(needs))
        self._spec = spec
        self._starts: tuple[Node[Any], ...] = ()
        self._serial = next(_serials)  # Wiring order, which is also a topological order.
        if (nodes := built.get()) is not None:
            nodes.append(self)

    @overload
    def otherwise(self, fallback: Node[U]) -> Node[T_co | U]: ...
    @overload
    def otherwise(self, fallback: U) -> Node[T_co | U]: ...
    def otherwise(self, fallback: Any) -> Node[Any]:
        """This node's value or, if it fails, `fallback`: a value, or a node that only then runs."""
        node = as_node(fallback)
        return Node(_OTHERWISE, (self, fallback if node is None else node))

    def __getitem__(self, key: Any) -> Node[Any]:
        """A part of this node's value, as a node."""
        from dagflow._graph.primitives import item

        shown = repr(key) if type(key) in (str, int) else "…"
        return item.options(name=f"{self._spec.name}[{shown}]")(self, key)

    def _snapshot(self) -> Snapshot:
        return _describe(self)

    def _not_a_value(self, use: str) -> NoReturn:
        raise GraphError(
            f"{self!r} has not run, so it cannot be {use}; "
            "pass it to a task or a flow, which gets its value"
        )

    def __bool__(self) -> NoReturn:
        self._not_a_value("true or false")

    def __iter__(self) -> NoReturn:
        self._not_a_value("iterated or unpacked")

    def __format__(self, _: str) -> NoReturn:
        self._not_a_value("put in a string")

    def __str__(self) -> NoReturn:
        self._not_a_value("put in a string")

    def __repr__(self) -> str:
        return f"<Node {self._spec.name!r}>"


class Holder:
    """A copy of a list, tuple or dict that has nodes in it."""

    __slots__ = ("items", "keys", "kind")

    def __init__(self, kind: Any, keys: tuple[Any, ...] | None, items: list[Any]) -> None:
        self.kind = kind
        self.keys = keys
        self.items = items

    def rebuild(self, items: list[Any]) -> Any:
        if self.keys is not None:
            mapping = copy.copy(self.kind)
            mapping.update(zip(self.keys, items, strict=True))
            return mapping
        return self.kind(*items) if hasattr(self.kind, "_fields") else self.kind(items)


def _find_nodes(value: Any, found: list[Node[Any]]) -> Any:
    """Add the nodes in `value` to `found`. A value with none in it is returned untouched."""
    kind = type(value)
    if kind is Node:
        found.append(value)
        return value
    if kind in _SCALARS:
        return value
    items: Iterable[Any]
    if isinstance(value, list | tuple):
        items = value
    elif isinstance(value, dict):
        items = value.values()
    elif isinstance(value, set | frozenset) and Node in map(type, value):
        raise GraphError("a set has no order, so it cannot hold nodes; use a list")
    elif not kind.__module__.startswith("dagflow.") and _hides_nodes(value, {}):
        raise GraphError(
            f"nodes in a {kind.__name__} would never run; pass them in a list, a tuple or a dict"
        )
    else:
        return value
    if (is_long := len(value) >= _LONG) and _searched.get(id(value), _NEW)[0] == len(value):
        return value
    before = len(found)
    is_flat = _SCALARS.issuperset(map(type, items))
    inner = [] if is_flat else [_find_nodes(item, found) for item in items]
    if len(found) == before:
        if is_long:
            _remember(value)
        return value
    if isinstance(value, dict):
        empty = {} if kind is dict else copy.copy(value)
        empty.clear()
        return Holder(empty, tuple(value), inner)
    return Holder(kind, None, inner)


def _remember(container: Any) -> None:
    """Many calls may share it. It is kept, so that no other can get its id."""
    _searched[id(container)] = len(container), container
    for old in [*_searched][:-_MOST_SEARCHED]:
        _searched.pop(old, None)


def forget_searches() -> None:
    """Raises if a node has since been put into one, where no call would now wait for it."""
    searched = [*_searched.values()]
    _searched.clear()
    for length, container in searched:
        if len(container) == length and _find_nodes(container, []) is not container:
            raise GraphError(
                f"a {type(container).__name__} of {length:,} items had a node put into it after it "
                "was passed to a call; pass each call a copy"
            )
    _searched.clear()


def _hides_nodes(value: Any, seen: dict[int, Any], *, is_lazy: bool = False) -> bool:
    """Whether a record or a view holds nodes, or an iterator would make some. It takes no item."""
    kind = type(value)
    if kind is Node or (is_lazy and hasattr(kind, "_wire")):
        return True
    if kind in _SCALARS or id(value) in seen or kind.__module__.startswith("dagflow."):
        return False
    seen[id(value)] = value
    inner: Iterable[Any] = ()
    if issubclass(kind, _COLLECTIONS):
        inner = () if _SCALARS.issuperset(map(type, value)) else value
    elif issubclass(kind, dict | MappingProxyType | UserDict | ChainMap):
        inner = value.values()
    elif hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__pydantic_fields__"):
        inner = [part for part in gc.get_referents(value) if not isinstance(part, type)]
    elif kind is SimpleNamespace:
        inner = vars(value).values()
    elif kind is GeneratorType and value.gi_frame:
        inner, is_lazy = [*value.gi_frame.f_locals.values(), *_named(value.gi_frame)], True
    elif kind.__module__ in ("builtins", "itertools") and hasattr(kind, "__next__"):
        inner, is_lazy = gc.get_referents(value), True
    elif is_lazy and kind is FunctionType and value.__name__ == "<lambda>":
        inner = [*(value.__closure__ or ()), *map(value.__globals__.get, value.__code__.co_names)]
    elif is_lazy and kind in (CellType, functools.partial):
        inner = gc.get_referents(value)
    return any(_hides_nodes(part, seen, is_lazy=is_lazy) for part in inner)


def _named(frame: FrameType) -> list[Any]:
    """The globals that a generator's code uses, and their attributes that it may call."""
    names = frame.f_code.co_names
    found = [frame.f_globals[name] for name in names if name in frame.f_globals]
    holders = [*found, *frame.f_locals.values()]
    return [*found, *(getattr_static(holder, name, None) for holder in holders for name in names)]


def fill(argument: Any, value_of: Callable[[Node[Any]], Any]) -> Any:
    """The argument with each node replaced by its value."""
    kind = type(argument)
    if kind is Node:
        return value_of(argument)
    if kind is Holder:
        return argument.rebuild([fill(item, value_of) for item in argument.items])
    return argument


def arguments_of(node: Node[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """As they were wired: `fill` puts values in place of the nodes among them."""
    return node._args, node._kwargs or {}


def as_node(value: Any) -> Node[Any] | None:
    """`value` as one node, gathering a container of nodes. None if it holds no node."""
    if type(value) is Node:
        return value
    found: list[Node[Any]] = []
    _find_nodes(value, found)
    return Node(_GATHER, (value,)) if found else None


def next_serial() -> int:
    return next(_serials)


def reachable(
    sink: Node[Any], known: Container[int], most: float, since: int = 0
) -> list[Node[Any]]:
    """The nodes that `sink` depends on whose serials are not `known`, in wiring order.

    The search stops once it has more than `most`, and at any node that was wired before `since`.
    """
    if sink._serial in known:
        return []
    found = [sink]
    seen = {sink._serial}
    for node in found:
        for need in node._needs + node._starts if node._serial >= since else ():
            serial = need._serial
            if serial not in seen and serial not in known:
                seen.add(serial)
                found.append(need)
        if len(found) > most:
            break
    found.sort(key=_by_wiring)
    return found


def ids_in(sink: Node[Any]) -> dict[Node[Any], str]:
    """The ids that a new run gives the graph's own nodes, in wiring order."""
    nodes = reachable(sink, (), float("inf"))
    return dict(zip(nodes, ids_for(node._spec.name for node in nodes), strict=True))


def _describe(sink: Node[Any]) -> Snapshot:
    """The graph as far as it is known before it runs: flows are not yet expanded."""
    ids, records = ids_in(sink), {}
    for node, id in ids.items():
        spec, needs = node._spec, [ids[need] for need in node._needs]
        records[id] = record_of(Row(id, spec.name, spec.kind, needs, None, options_of(spec)))
    return Snapshot(records, ids[sink])
