"""The findings that come from the shape and the times of a plan, a graph or a run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import networkx as nx

from dagflow._drawable import Drawable
from dagflow._engine.simulation import simulate
from dagflow._history.records import NodeRecord, Snapshot

Kind = Literal[
    "single_point_of_failure",
    "handoff_cycle",
    "no_terminal_agent",
    "unreachable_agent",
    "simpler_alternative",
    "bottleneck",
    "too_many_tools",
    "overlapping_workers",
]


@dataclass(frozen=True)
class Concern:
    """`subjects` are the names or ids of what it is about, and `message` says what to do."""

    kind: Kind
    subjects: tuple[str, ...]
    message: str


START, END = ("start",), ("end",)  # No id or name is a tuple.
LOAD = 10
_WORTH_LIFTING = 1.1
_MOST_NODES = 5000  # Simulating ten copies of more would take minutes.
_CLOSED = ("agent", "planner", "aggregate")
Pool = tuple[str, int]


def dominators(graph: nx.DiGraph[Any]) -> list[Any]:
    """What lies on every path from START to END, in order.

    An edge that a longer path implies is no way round: if c needs a and b, and b needs a, then c
    still fails with b. So a node counts when all before it lead to it, and it leads to all after.
    """
    between = nx.descendants(graph, START) & nx.ancestors(graph, END)
    order = [START, *(node for node in nx.topological_sort(graph) if node in between), END]

    def funnels(nodes: list[Any], onward: Callable[[Any], Iterable[Any]]) -> set[Any]:
        position = {node: number for number, node in enumerate(nodes)}
        found, furthest = set(), 0
        for number, node in enumerate(nodes):
            if furthest <= number:
                found.add(node)
            nearest = min((position[n] for n in onward(node) if n in position), default=0)
            furthest = max(furthest, nearest)
        return found

    both = funnels(order, graph.successors) & funnels(order[::-1], graph.predecessors)
    return [node for node in order[1:-1] if node in both]


def check(snapshot: Snapshot, covered: Collection[str]) -> list[Concern]:
    """`covered` are nodes known to have a fallback that the graph does not show."""
    if snapshot.sink is None:
        return []
    graph, units = _flatten(snapshot)
    backed = {*covered, *_with_fallback(snapshot, units)}
    findings = []
    if weak := [id for id in dominators(graph) if id in units and id not in backed]:
        listed = ", ".join(map(repr, weak[:10])) + (" and more" if len(weak) > 10 else "")
        message = (
            f"every path to the answer passes through {listed}, with no fallback; "
            "add a fallback, a second model, or a second worker with the same skills"
        )
        findings.append(Concern("single_point_of_failure", tuple(weak), message))
    work = [id for id, r in units.items() if r.kind == "step" or _role(r) == "agent"]
    if len(work) == 1 and any(_role(r) in ("planner", "aggregate") for r in units.values()):
        message = f"{work[0]!r} is the only step; one call of its worker would do, with no team"
        findings.append(Concern("simpler_alternative", tuple(work), message))
    elif len(work) > 1 and (chain := _chain(graph, work)):
        message = (
            f"the {len(chain)} steps form a chain, so nothing runs in parallel; "
            "one agent, or one model call, may do as well for less"
        )
        findings.append(Concern("simpler_alternative", chain, message))
    return findings


def _role(record: NodeRecord) -> Any:
    return record.metadata.get("role")


def _flatten(snapshot: Snapshot) -> tuple[nx.DiGraph[Any], dict[str, NodeRecord]]:
    """The flow of values, with steps and agents closed, and the nodes in it that do work."""
    graph: nx.DiGraph[Any] = nx.DiGraph([(snapshot.sink, END)])
    graph.add_node(START)
    units, opened = {}, set()
    for record in snapshot.nodes.values():
        builder = record._builder
        if builder is not None and builder not in opened:
            continue
        inlet: Any = record.id
        if record.kind in ("task", "step") or _role(record) in _CLOSED:
            units[record.id] = record
        elif record.result is not None:
            opened.add(record.id)
            inlet = ("into", record.id)
            graph.add_edge(record.result, record.id)
        graph.add_edges_from((need, inlet) for need in record.needs)
        if all(snapshot.nodes[need]._builder != builder for need in record.needs):
            graph.add_edge(START if builder is None else ("into", builder), inlet)
    return graph, units


def _with_fallback(snapshot: Snapshot, units: Collection[str]) -> set[str]:
    backed = {id for id, record in snapshot.nodes.items() if record.metadata.get("backed")}
    for record in snapshot.nodes.values():
        if record.kind == "otherwise":
            backed.update(record.needs)
            if _role(snapshot.nodes[record.needs[0]]) == "model":  # Its agent has a second model.
                owner = record._builder
                while owner is not None and owner not in units:
                    owner = snapshot.nodes[owner]._builder
                backed.add(owner or "")
    return backed


def _chain(graph: nx.DiGraph[Any], work: list[str]) -> tuple[str, ...]:
    """The steps in order, if one path holds them all."""
    wanted = set(work)
    most: dict[Any, int] = {}
    for node in nx.topological_sort(graph):
        most[node] = (node in wanted) + max((most[p] for p in graph.predecessors(node)), default=0)
    return tuple(sorted(work, key=most.__getitem__)) if most[END] == len(work) else ()


def bottleneck(snapshot: Snapshot, limit: int | None) -> list[Concern]:
    """Simulate ten jobs in one run, then lift each limit in turn to see which one matters."""
    if not snapshot.nodes:
        return []
    if len(snapshot.nodes) > _MOST_NODES:
        return [Concern("bottleneck", (), f"not simulated: there are over {_MOST_NODES:,} nodes")]
    names: dict[Pool, list[str]] = defaultdict(list)
    for record in snapshot.nodes.values():
        if pool := record._limit:
            names[pool].append(record.worker or record.name)
    alone = simulate(_Copies(snapshot, 1), limit=limit)
    loaded = simulate(_Copies(snapshot, LOAD), limit=limit).length
    if loaded <= alone.length * _WORTH_LIFTING:
        return []
    lifted = [
        (simulate(_Copies(snapshot, LOAD, pool), limit=limit).length, names[pool][0], pool[1])
        for pool in names
    ]
    if limit is not None:
        lifted.append((simulate(_Copies(snapshot, LOAD)).length, "the run", limit))
    seconds, name, size = min(lifted)
    message = f"{LOAD} jobs at once take {loaded:.3g} s, against {alone.length:.3g} s for one; "
    subjects: tuple[str, ...] = (name,)
    if seconds * _WORTH_LIFTING < loaded:
        message += f"the limit of {size} on {name} holds them up most: {seconds:.3g} s without it"
    else:
        subjects = tuple(name for _, name, _ in lifted)
        message += f"no one limit is the cause, so raise them together: {', '.join(subjects)}"
    if alone.guessed:
        message += f" (counting 1 s for each of {alone.guessed} with no estimate)"
    return [Concern("bottleneck", subjects, message)]


class _Copies(Drawable):
    """Several of one job side by side. They share every limit but the `lifted` one."""

    def __init__(self, snapshot: Snapshot, count: int, lifted: Pool | None = None) -> None:
        self._copies = Snapshot.of(
            replace(
                record,
                id=f"{n}:{record.id}",
                needs=tuple(f"{n}:{need}" for need in record.needs),
                result=record.result and f"{n}:{record.result}",
                _builder=record._builder and f"{n}:{record._builder}",
                _limit=None if record._limit == lifted else record._limit,
            )
            for n in range(count)
            for record in snapshot.nodes.values()
        )

    def _snapshot(self) -> Snapshot:
        return self._copies
