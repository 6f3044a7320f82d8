"""A snapshot as boxes, clusters and edges. DOT, Mermaid and the browser all draw this."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise

from dagflow._errors import DagflowError
from dagflow._history.records import NodeRecord, Snapshot
from dagflow._views.boxes import LOOKS, Box, describe
from dagflow._views.critical import critical_points
from dagflow._views.folding import FAN, Folding
from dagflow._views.text import count, duration, one_line, spent, wrap
from dagflow._views.values import gaps_in
from dagflow._views.wiring import Point, Wiring, node_of, role_of, start_of

_MESH = 36  # Glue stays as a junction where contracting it would draw more edges than this.
_WIDEST = 7  # A picture with more ranks runs down the page.

_Inputs = dict[str, bool]  # The boxes that edges come from, and whether each is a fallback's.


@dataclass(frozen=True, slots=True)
class Edge:
    tail: str
    head: str
    fallback: bool
    critical: bool


@dataclass(frozen=True, slots=True)
class Cluster:
    id: str
    label: str
    parent: str | None


@dataclass(frozen=True, slots=True)
class Picture:
    title: tuple[str, ...]
    subtitle: str
    boxes: list[Box]
    clusters: list[Cluster]  # Each comes after its parent.
    edges: list[Edge]
    ranks: dict[str, int]
    wiring: Wiring
    folding: Folding

    @property
    def direction(self) -> str:
        return "LR" if max(self.ranks.values(), default=0) < _WIDEST else "TB"

    @property
    def statuses(self) -> list[str]:
        """Those that the legend must explain."""
        shown = {box.status for box in self.boxes}
        return [status for status in LOOKS if status and status in shown]

    def contents(self) -> dict[str | None, list[Box | Cluster]]:
        """What lies directly in each cluster, and under None what lies in none."""
        inside: dict[str | None, list[Box | Cluster]] = defaultdict(list)
        for box in self.boxes:
            inside[box.cluster].append(box)
        for cluster in self.clusters:
            inside[cluster.parent].append(cluster)
        return inside


def draw(snapshot: Snapshot, depth: int | None = None) -> Picture:
    if depth is not None and (not isinstance(depth, int) or depth < 0):
        raise DagflowError(f"depth must be a whole number from 0 up, or None; got {depth!r}")
    wiring = Wiring(snapshot)
    folding = Folding(wiring, depth)
    drawn_as = _fold_fans(wiring, folding)
    groups: dict[str, list[list[NodeRecord]]] = defaultdict(list)
    for box, members in folding.members.items():
        groups[drawn_as[box]].append(members)
    inputs = _contract_glue(wiring, drawn_as, folding.spares)
    for junction in inputs.keys() - groups.keys():
        groups[junction].append([snapshot.nodes[junction]])

    points = critical_points(snapshot, wiring)
    path = list(dict.fromkeys(drawn_as.get(node_of(p), node_of(p)) for p in points))
    path = [box for box in path if box in groups and _took_part(groups[box], snapshot)]
    bold_boxes, bold_edges = set(path), set(pairwise(path))
    boxes = [
        describe(groups[box], snapshot, folding.cluster_of[box], box in bold_boxes)
        for box in wiring.nodes
        if box in groups
    ]
    edges = [
        Edge(tail, box.id, fallback, (tail, box.id) in bold_edges)
        for box in boxes
        for tail, fallback in _direct(box, inputs, bold_edges).items()
    ]
    ranks: dict[str, int] = {}
    for box, tails in inputs.items():
        ranks[box] = 1 + max((ranks.get(tail, -1) for tail in tails), default=-1)
    clusters = _clusters(snapshot, folding, boxes)
    title = wrap(snapshot.title, 80, 2)
    return Picture(title, headline(snapshot), boxes, clusters, edges, ranks, wiring, folding)


def _took_part(groups: list[list[NodeRecord]], snapshot: Snapshot) -> bool:
    records = (record for group in groups for record in group)
    return not snapshot.status or any(r.times or r.status == "succeeded" for r in records)


def _direct(box: Box, inputs: dict[str, _Inputs], bold: set[tuple[str, str]]) -> _Inputs:
    """An aggregation node reads every step. As in its plan, only the last ones get an edge."""
    tails = inputs[box.id]
    if box.shape != "aggregate":
        return tails
    implied = {earlier for tail in tails for earlier in inputs[tail]}
    return {t: tails[t] for t in tails if t not in implied or (t, box.id) in bold}


def headline(snapshot: Snapshot) -> str:
    """A run's status, length, tokens and cost on one line."""
    if snapshot.status is None:
        return ""
    facts: list[str] = [snapshot.status]
    sink = snapshot.nodes.get(snapshot.sink or "")
    if snapshot.status == "succeeded" and sink and gaps_in(sink.value)[0]:
        facts.append("partial answer")
    if failures := failures_in(snapshot):
        facts.append(count(len(failures), "failure"))
    if snapshot.started is not None and snapshot.time is not None:
        facts.append(duration(snapshot.time - snapshot.started))
    return " · ".join(facts + spent(snapshot.usage))


def failures_in(snapshot: Snapshot) -> list[NodeRecord]:
    """The nodes where a failure began, and not those that it spread to."""
    failed = (record for record in snapshot.nodes.values() if record.status == "failed")
    return [record for record in failed if record.error is None or record.error.node == record.id]


def _fold_fans(wiring: Wiring, folding: Folding) -> dict[str, str]:
    """The box that stands for each node but glue.

    Boxes are alike when they have the same name and cluster, and like inputs. So a fan of chains
    folds stage by stage, and no two stages of one chain fold together.
    """
    kinds: dict[object, int] = {}
    kind_of: dict[Point, int] = {}
    fans: dict[int, list[str]] = defaultdict(list)
    for point, earlier in wiring.before.items():
        record = wiring.nodes[node_of(point)]
        box = folding.box_of.get(record.id)
        if box is not None and point != (entry := start_of(wiring.nodes[box])):
            kind_of[point] = kind_of.get(entry, -1)
            continue
        inputs = frozenset(kind_of[p] for p in earlier)
        key = (record.name, record.kind, folding.cluster_of[record.id], inputs)
        kind_of[point] = kinds.setdefault(key, len(kinds))
        if box is not None:
            fans[kind_of[point]].append(box)
    position = {box: index for index, box in enumerate(folding.members)}
    leader = {}
    for fan in fans.values():
        if len(fan) >= FAN:
            leader.update(dict.fromkeys(fan, min(fan, key=position.__getitem__)))
    return {node: leader.get(box, box) for node, box in folding.box_of.items()}


def _contract_glue(
    wiring: Wiring, drawn_as: dict[str, str], spares: set[str]
) -> dict[str, _Inputs]:
    """The inputs of each box, in topological order, looking through glue."""
    users: dict[Point, set[Point]] = defaultdict(set)
    for point, earlier in wiring.before.items():
        for source in earlier:
            users[source].add(drawn_as.get(node_of(point), point))
    inputs: dict[str, _Inputs] = {}
    sources: dict[Point, _Inputs] = {}
    for point, earlier in wiring.before.items():
        record = wiring.nodes[node_of(point)]
        found: _Inputs = {}
        for source in () if record.id in spares else earlier:
            found.update(sources[source])
        if record.kind == "otherwise" and len(record.needs) == 2:
            original, fallback = sources[earlier[0]], sources[earlier[1]]
            found.update(dict.fromkeys(fallback, True))
            if len(original) == len(fallback) == 1 and original != fallback:
                inputs[next(iter(fallback))].setdefault(next(iter(original)), True)
        box = drawn_as.get(record.id)
        ways_in, ways_out = len(found), len(users[point])
        is_mesh = min(ways_in, ways_out) > 2 and ways_in * ways_out > _MESH
        if box is None and is_mesh and record.id not in inputs:
            box = record.id
        if box is None:
            sources[point] = found
        else:
            found.pop(box, None)
            inputs.setdefault(box, {}).update(found)
            sources[point] = {box: False}
    return inputs


def _clusters(snapshot: Snapshot, folding: Folding, boxes: list[Box]) -> list[Cluster]:
    filled = Counter(box.cluster for box in boxes)
    for cluster in reversed(folding.clusters):
        filled[folding.cluster_of[cluster]] += filled[cluster]
    clusters = []
    for cluster in filter(filled.__getitem__, folding.clusters):
        record = snapshot.nodes[cluster]
        said = record.metadata.get("question") or record.metadata.get("pattern")
        tag = record.worker if record.kind == "step" else said or role_of(record)
        parts = dict.fromkeys(one_line(part, 32) for part in (record.name, tag) if part)
        clusters.append(Cluster(cluster, " · ".join(parts), folding.cluster_of[cluster]))
    return clusters
