"""Takes back finished work when a run fails or is cancelled.

The undos are ordinary tasks, which one `expanded` event adds to the run. Each gets the result of
its task, and runs after the undos of all the work that was built on that result. So if one fails,
those that wait for it are skipped, and the others finish.

A run that goes on after its undos forgets the undone work, and all that was built on it. For undos
in a run that has not ended, see `abandoned.py`.
"""

from __future__ import annotations

import graphlib
from collections.abc import Container, Iterable, Mapping
from typing import Any

from dagflow._engine.identity import idempotency_key
from dagflow._engine.live_node import Scope
from dagflow._engine.record import Point, Record, undone_by
from dagflow._graph.internal import starting, undo_of
from dagflow._graph.node import Node, as_node
from dagflow._history.events import LASTING, Entry, Expanded, RunEnded, RunResumed
from dagflow._history.records import FINISHED

_MOST_EDGES = 16  # More undos than this are gathered, so that edges grow with the graph.
_CUT_OFF = ("timeout", "process_died")


def wire(record: Record, finished: Mapping[str, Node[Any]]) -> Node[Any] | None:
    """The undos of the `finished` calls, as one node that starts them all."""
    later = _consequences(record, finished)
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


def scope_in(record: Record, top: Scope) -> Scope:
    is_taken = any(id.startswith(f"{top.prefix}undo/") for id in record.rows)
    return Scope(top.prefix + ("~undo/" if is_taken else "undo/"))


def _consequences(record: Record, also: Container[str] = ()) -> dict[Point, list[Point]]:
    """What rests directly on each point, among the nodes that have begun."""
    begun = [id for id in record.rows if id in record.begun or id in record.ends or id in also]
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
    done = [id for id in _undoable(record) if record.succeeded(id)] + [*record.undoable_batches]
    return [id for id in done if id not in settled]


def leftovers(record: Record) -> RunEnded:
    """What the event that ends a run says of effects that may remain."""
    undone = record.undone
    cut_off = [
        id
        for id in _undoable(record)
        if id in record.begun and id not in record.retired and not record.succeeded(id)
        if id not in undone
        if id not in record.ends or record.ends[id].data["error"]["code"] in _CUT_OFF
    ]
    data: RunEnded = {"cut_off": cut_off} if cut_off else {}
    if done := still_done(record):
        data["still_done"] = done
    return data


def _undoable(record: Record) -> list[str]:
    return [id for id, row in record.rows.items() if row.options and row.options.get("undo")]


def rewound(
    record: Record, entries: list[Entry], *, every: bool = False
) -> tuple[Record, RunResumed]:
    """The record of `entries` without its undos and the undone work, and the note that says so.

    What was undone for a failure that finished work has built on stays so, unless `every` is set.
    """
    void, keys = list[int](), dict[str, str]()

    def forget(undos: list[Entry[Expanded]]) -> Record:
        if not undos:
            return record
        _forget(record, undos, void, keys)
        return Record([*entries, Entry(0, 0, "run_resumed", None, 0, {"void": void, "keys": keys})])

    record = forget([record.undos] if record.undos else [])
    if early := record.early_undos:
        later, built_on = _consequences(record), set() if every else record.built_on()

        def is_settled(undo: str, tasks: list[str]) -> bool:
            following = _following(later, tasks) & built_on if record.succeeded(undo) else set()
            return any(whole and not record.succeeded(id) for id, whole in following)

        record = forget([entry for entry, row in early if not is_settled(row.id, undone_by(row))])
    return record, {"void": void, "keys": keys} if void else {}


def _following(later: Mapping[Point, list[Point]], ids: Iterable[str]) -> set[Point]:
    points = [(id, whole) for id in ids for whole in (False, True)]
    reached = set(points)
    for point in points:
        points += [each for each in later.get(point, ()) if each not in reached]
        reached.update(later.get(point, ()))
    return reached


def _forget(
    record: Record, undos: list[Entry[Expanded]], void: list[int], keys: dict[str, str]
) -> None:
    """Adds the events that no longer hold to `void`, and new idempotency keys to `keys`."""
    own = {row.id for entry in undos for row in entry.data["nodes"]}
    later, undone = _consequences(record), [id for id, by in record.undone.items() if by in own]
    for id in undone:  # A result that was salvaged is also in the record under its earlier node.
        if id in record.ends and (source := record.ends[id].data.get("source")):
            undone.append(source)
    reached = _following(later, undone)
    for approval in _approvals_before(record, undone):
        more = _following(later, [approval]) - reached
        # To ask again would also repeat all else that the answer let through.
        if not any(record.rows[id].kind == "task" and record.succeeded(id) for id, _ in more):
            reached |= more
    anew = (id for id, whole in reached if not whole and (id in undone or id not in record.retired))
    lost = {*record.inside(anew), *own}
    void += [entry.seq for entry in undos]
    void += [entry.seq for entry, row in record.early_undos if row.id in lost - own]
    for entry in record.entries:
        node = entry.node or ""
        is_outdated = entry.kind in FINISHED and (node, True) in reached
        if entry.kind not in LASTING and (
            node in lost or (is_outdated and node not in record.retired)
        ):
            void.append(entry.seq)
    tasks = sorted(id for id in lost if id in record.begun and record.rows[id].kind == "task")
    keys |= {id: idempotency_key(record.salt, f"{id} after {undos[-1].seq}") for id in tasks}


def _approvals_before(record: Record, tasks: list[str]) -> list[str]:
    """Those that lead to these tasks with no other task in between."""
    points = [(id, False) for id in tasks if id in record.rows]
    seen, found = set(points), []
    for point in points:
        for earlier in sorted(set(record.rests_on(point)) - seen):
            seen.add(earlier)
            if (kind := record.rows[earlier[0]].kind) == "approval":
                found.append(earlier[0])
            if kind != "task":
                points.append(earlier)
    return found
