"""Node records for other libraries: rows for pandas, and a graph for networkx."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from dagflow._history.records import NodeRecord, Snapshot
from dagflow._views.critical import critical_path, seconds_in
from dagflow._views.text import printable
from dagflow._views.wiring import builder_of, role_of

if TYPE_CHECKING:
    import networkx as nx


def rows(snapshot: Snapshot, records: Iterable[NodeRecord] = ()) -> list[dict[str, Any]]:
    """One flat row for each node. Times are in seconds, from the start of the run."""
    critical = set(critical_path(snapshot).nodes)
    records = records or snapshot.nodes.values()
    return [_row(record, snapshot, record.id in critical) for record in records]


def _row(record: NodeRecord, snapshot: Snapshot, critical: bool) -> dict[str, Any]:
    origin = snapshot.started or 0.0
    phases = ("queued", "running", "backoff", "waiting")
    return {
        "id": record.id,
        "name": record.name,
        "kind": record.kind,
        "role": role_of(record),
        "parent": record.parent,
        "needs": record.needs,
        "status": record.status,
        "reason": record.reason,
        "worker": record.worker,
        "added_by": record.metadata.get("added_by"),
        "attempts": record.attempts,
        "start": None if record.started is None else record.started - origin,
        "end": None if record.ended is None else record.ended - origin,
        **{phase: seconds_in(record, phase, snapshot.time) for phase in phases},
        "estimate": record.estimate,
        "calls": record.usage.calls,
        "input_tokens": record.usage.input_tokens,
        "output_tokens": record.usage.output_tokens,
        "cost": record.usage.cost,
        "error": None if record.error is None else str(record.error),
        "critical": critical,
    }


def to_networkx(snapshot: Snapshot) -> nx.DiGraph[str]:
    """Every node, with nothing folded. An edge's `kind` is `needs`, `fallback` or `result`.

    A flow follows its result. The first nodes that it built follow its arguments, by `built`
    edges, so that paths in the graph are those that the run had to take.
    """
    import networkx as nx

    graph: nx.DiGraph[str] = nx.DiGraph()
    facts = {"title": snapshot.title, "sink": snapshot.sink, "status": snapshot.status}
    graph.graph.update(_writable(facts))
    for row in rows(snapshot):
        row["label"] = row.pop("name")  # pydot refuses an attribute called `name`.
        graph.add_node(row.pop("id"), **_writable(row))
    gates: dict[str | None, tuple[str, ...]] = {}  # What had to finish before a flow could build.
    for record in snapshot.nodes.values():
        builder = builder_of(record)
        follows_sibling = any(builder_of(snapshot.nodes[need]) == builder for need in record.needs)
        gate = () if follows_sibling else gates.get(builder, ())
        gates[record.id] = record.needs or gate
        graph.add_edges_from(((node, record.id) for node in gate), kind="built")
        for index, need in enumerate(record.needs):
            is_fallback = record.kind == "otherwise" and index == 1
            graph.add_edge(need, record.id, kind="fallback" if is_fallback else "needs")
        if record.result is not None and record.result in snapshot.nodes:
            graph.add_edge(record.result, record.id, kind="result")
    return graph


def _writable(values: dict[str, Any]) -> dict[str, Any]:
    """GraphML, GML and GEXF refuse None, tuples and control characters."""
    plain = {name: value for name, value in values.items() if isinstance(value, int | float | str)}
    # GEXF also wants one type for each attribute, and users may give these as whole numbers.
    plain |= {name: float(plain[name]) for name in ("estimate", "cost") if name in plain}
    return {name: printable(v) if isinstance(v, str) else v for name, v in plain.items()}
