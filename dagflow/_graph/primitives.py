"""The nodes that are not calls of a task or flow: `settle`, the waits, and graphs from networkx."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from dagflow._errors import GraphError, Severity
from dagflow._graph.node import Node
from dagflow._graph.spec import Options, Spec, check_count, check_seconds
from dagflow._graph.tasks import Flow, Task, with_options
from dagflow._history.records import Failure, NodeStatus

if TYPE_CHECKING:
    import networkx as nx


T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Outcome(Generic[T_co]):
    """How one node of a `settle`, or the item of an `each` with that `key`, ended.

    It has a `value`, or the `error` at the root of its failure.
    """

    id: str
    status: NodeStatus
    value: T_co | None = None
    error: Failure | None = None
    key: Any = None

    @property
    def ok(self) -> bool:
        """Whether it succeeded, and so has a `value`."""
        return self.status == "succeeded"


def settle(
    nodes: Iterable[Node[T]], *, need: int | None = None, early: bool = False
) -> Node[list[Outcome[T]]]:
    """Wait for `nodes` and give each one's `Outcome`, in order, so that a failure is a value.

    With `need`, it fails as soon as that many can no longer succeed. With `early` as well, it
    ends once they have, and nodes that nothing else needs are cancelled.
    """
    return settle_node(nodes, need, early, passes=None)


def settle_node(
    nodes: Iterable[Node[T]], need: int | None, early: bool, *, passes: Severity | None
) -> Node[list[Outcome[T]]]:
    if isinstance(nodes, Node):
        raise GraphError("settle takes a list of nodes; for one, write settle([node])")
    members = tuple(nodes)
    for member in members:
        if not isinstance(member, Node):
            raise GraphError(f"settle takes nodes, as calls of tasks give them, not {member!r}")
    if need is not None:
        check_count("need", need, least=0)
        if need > len(members):
            raise GraphError(f"settle needs {need} to succeed, but has only {len(members)} nodes")
    if early and not need:
        raise GraphError("early=True needs a quorum: pass need= too")
    return Node(Spec("settle", "settle", need=need, early=early, passes=passes), members)


def from_networkx(graph: nx.DiGraph[Any], task: Task[T] | None = None) -> Node[dict[Any, T]]:
    """Call `task(node_id, {parent_id: value})` for each node; the value is `{sink_id: value}`.

    A node's own `task` attribute is used in place of `task`. Attributes that are a task's options,
    such as `retry` and `timeout`, apply to that node, but for `name` and `after`.
    """
    import networkx as nx

    if not isinstance(graph, nx.DiGraph):
        raise GraphError(f"from_networkx takes a networkx DiGraph, not {type(graph).__name__}")
    try:
        order = list(nx.topological_sort(graph))
    except nx.NetworkXUnfeasible:
        cycle = [edge[0] for edge in nx.find_cycle(graph)]
        path = " -> ".join(repr(name) for name in [*cycle, cycle[0]])
        raise GraphError(f"the graph has a cycle: {path}; remove one of those edges") from None
    nodes: dict[Any, Node[T]] = {}
    for name in order:
        work = graph.nodes[name].get("task", task)
        if not isinstance(work, Task):
            raise GraphError(f"node {name!r} needs a function decorated with @task, not {work!r}")
        inputs = {parent: nodes[parent] for parent in graph.predecessors(name)}
        spec = _with_attributes(work._spec._replace(name=str(name) or "''"), graph.nodes[name])
        nodes[name] = work._wire(spec, (name, inputs), {})
    sinks = {name: nodes[name] for name in graph if not graph.out_degree(name)}
    return Node(Spec("gather", "gather"), (sinks,))


def _with_attributes(spec: Spec, attributes: Mapping[str, Any]) -> Spec:
    for option in sorted(Options.__optional_keys__ - {"name", "after"}):
        if attributes.get(option) is not None:
            given: Any = {option: attributes[option]}
            try:
                spec = with_options(spec, given)
            except GraphError as error:  # A graph may have its own use for such a word.
                warnings.warn(f"node {spec.name!r}: {error}, so it is ignored", stacklevel=3)
    return spec


_LONGEST_WAIT = 100 * 365 * 86_400
_LONGEST_NAME = 200


@overload
def approval(
    value: Node[T], question: str = ..., *, name: str = ..., timeout: float | None = ...
) -> Node[T]: ...
@overload
def approval(
    value: T, question: str = ..., *, name: str = ..., timeout: float | None = ...
) -> Node[T]: ...
def approval(
    value: Any, question: str = "Approve?", *, name: str = "approval", timeout: float | None = None
) -> Node[Any]:
    """Hold `value` until a person approves, edits or rejects it. Other branches go on.

    If nobody has within `timeout` seconds, it fails with a `TimeoutError`.
    """
    if not isinstance(question, str):
        raise GraphError("an approval's question is text; to build it from a result, use a flow")
    metadata = {"question": question, **_time_limit(timeout)}
    return Node(with_options(Spec("approval", name), {"metadata": metadata}), (value,))


@overload
def delay(
    value: Node[T], *, seconds: float | None = ..., until: datetime | None = ..., name: str = ...
) -> Node[T]: ...
@overload
def delay(
    value: T, *, seconds: float | None = ..., until: datetime | None = ..., name: str = ...
) -> Node[T]: ...
def delay(
    value: Any, *, seconds: float | None = None, until: datetime | None = None, name: str = "delay"
) -> Node[Any]:
    """Hold `value` for `seconds` once it is ready, or `until` a time. Other branches go on."""
    if (seconds is None) == (until is None):
        raise GraphError("delay takes either seconds= or until=, as in delay(value, seconds=60)")
    if until is None:
        metadata: dict[str, Any] = {"seconds": _seconds("seconds", seconds, zero=True)}
    elif not isinstance(until, datetime) or until.utcoffset() is None:
        raise GraphError(
            f"until= takes a datetime with a time zone, such as datetime(2030, 1, 1, tzinfo=UTC), "
            f"not {until!r}; to take it from a result, use a flow"
        )
    else:
        _seconds("until", max(until.timestamp() - time.time(), 0), zero=True)
        metadata = {"until": until.isoformat()}
    spec = with_options(Spec("delay", name), {"metadata": metadata, "estimate": seconds})
    return Node(spec, (value,))


@overload
def signal(
    name: str, type: type[T], *, timeout: float | None = ..., after: Iterable[Node[Any]] = ...
) -> Node[T]: ...
@overload
def signal(
    name: str, type: Any = ..., *, timeout: float | None = ..., after: Iterable[Node[Any]] = ...
) -> Node[Any]: ...
def signal(
    name: str, type: Any = Any, *, timeout: float | None = None, after: Iterable[Node[Any]] = ()
) -> Node[Any]:
    """The next value that `Run.send` gives the run under `name`, checked against `type`.

    It begins to wait once the nodes in `after` have succeeded. If no value has come `timeout`
    seconds later, it fails with a `TimeoutError`.
    """
    check_signal_name(name)
    if isinstance(type, Node | str | int | float):
        raise GraphError(
            f"a signal's second argument is its value's type, such as str, not {type!r}"
        )
    spec = Spec("signal", name, hint=type)
    return Node(with_options(spec, {"metadata": _time_limit(timeout), "after": after}), ())


def check_signal_name(name: object) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise GraphError(f"a signal's name is 1 to {_LONGEST_NAME} printable characters")


def _time_limit(timeout: float | None) -> dict[str, float]:
    return {} if timeout in (None, math.inf) else {"timeout": _seconds("timeout", timeout)}


def _seconds(option: str, seconds: Any, *, zero: bool = False) -> float:
    if isinstance(seconds, Node):
        raise GraphError(f"{option}= takes a number; to take it from a result, use a flow")
    check_seconds(option, seconds, zero=zero)
    if seconds > _LONGEST_WAIT:
        raise GraphError(f"a wait lasts at most 100 years; make {option}= sooner")
    return seconds  # type: ignore[no-any-return]


@Flow
def item(value: Any, key: Any) -> Any:
    return value[key]
