"""Takes back finished work when a run fails or is cancelled.

The undos are ordinary tasks, which one `expanded` event adds to the run. Each gets the result of
its task, and runs after the undos of all the work that was built on that result. So if one fails,
those that wait for it are skipped, and the others finish.

A run that goes on after its undos forgets the undone work, and all that was built on it.
"""

from __future__ import annotations

import graphlib
from collections.abc import Mapping
from typing import Any

from dagflow._engine.identity import idempotency_key
from dagflow._engine.live_node import Scope
from dagflow._engine.record import Point, Record
from dagflow._graph.internal import starting, undo_of
from dagflow._graph.node import Node, as_node
from dagflow._history.events import Entry, RunEnded, RunResumed
from dagflow._history.records import FINISHED

_MOST_EDGES = 16  # More undos than this are gathered, so that edges grow with the graph.
_CUT_OFF = ("timeout", "process_died")


def wire(record: Record, finished: Mapping[str, Node[Any]]) -> Node[Any] | None:
    """The undos of the `finished` calls, as one node that starts them all."""
    later = _consequences(record)
    first: dict[Point, list[Node[Any]]] = {}  # The undos that come before any earlier than this.
    undos = []
    for point in graphlib.TopologicalSorter(later).static_order():
        id, whole = point
        after = [*dict.fromkeys(undo for each in later[point] for undo in first[each])]
        if whole and id in finished:
            undos.append(undo_of(finished[id], after))
            after = undos[-1:]
        elif len(after) > _MOST_EDGES and (gathered := as_node(after)) is not None:
            after = [gathered]
        first[point] = after
    return starting(undos[-1], undos[:-1]) if undos else None


def scope_in(record: Record) -> Scope:
    is_taken = any(id.startswith("undo/") for id in record.rows)
    return Scope("~undo/" if is_taken else "undo/")


def _consequences(record: Record) -> dict[Point, list[Point]]:
    """What rests directly on each point, among the nodes that have begun."""
    begun = [id for id in record.rows if id in record.begun or id in record.ends]
    later: dict[Point, list[Point]] = {(id, w): [] for id in begun for w in (False, True)}
    for point in later:
        for earlier in record.rests_on(point):
            if earlier in later:
                later[earlier].append(point)
    return later


def still_done(record: Record) -> list[str]:
    """The finished tasks whose undo has not succeeded. Another run's work is left to that run."""
    sources = {id: end.data["source"] for id, end in record.ends.items() if "source" in end.data}
    settled = {*record.undone, *sources.values(), *(id for id in sources if not sources[id])}
    return [id for id in _undoable(record) if record.succeeded(id) and id not in settled]


def leftovers(record: Record) -> RunEnded:
    """What the event that ends a run says of effects that may remain."""
    cut_off = [
        id
        for id in _undoable(record)
        if id in record.begun and id not in record.retired and not record.succeeded(id)
        if id not in record.ends or record.ends[id].data["error"]["code"] in _CUT_OFF
    ]
    data: RunEnded = {"cut_off": cut_off} if cut_off else {}
    if done := still_done(record):
        data["still_done"] = done
    return data


def _undoable(record: Record) -> list[str]:
    return [id for id, row in record.rows.items() if row.options and row.options.get("undo")]


def rewound(record: Record, entries: list[Entry]) -> tuple[Record, RunResumed]:
    """The record of `entries` without its undos and the undone work, and the note that says so."""
    if not (undos := record.undos):
        return record, {}
    later, undone = _consequences(record), [*record.undone]
    for id in undone:  # A result that was salvaged is also in the record under its earlier node.
        if id in record.ends and (source := record.ends[id].data.get("source")):
            undone.append(source)
    points = [(id, whole) for id in undone for whole in (False, True)]
    reached = set(points)
    for point in points:
        points += [each for each in later.get(point, ()) if each not in reached]
        reached.update(later.get(point, ()))
    anew = (id for id, whole in reached if not whole and (id in undone or id not in record.retired))
    lost = {*record.inside(anew), *(row.id for row in undos.data["nodes"])}
    void = [undos.seq]
    for entry in record.entries:
        node = entry.node or ""
        is_outdated = entry.kind in FINISHED and (node, True) in reached
        if entry.kind != "usage" and (node in lost or (is_outdated and node not in record.retired)):
            void.append(entry.seq)
    tasks = sorted(id for id in lost if id in record.begun and record.rows[id].kind == "task")
    keys = {id: idempotency_key(record.salt, f"{id} after {undos.seq}") for id in tasks}
    note: RunResumed = {"void": void, "keys": keys}
    return Record([*entries, Entry(0, 0, "run_resumed", None, 0, note)]), note
