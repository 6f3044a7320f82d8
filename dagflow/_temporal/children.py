"""A long batch on a cluster runs in parts, each a child workflow with a history of its own.

Parts run one after another, so that the limits and the budget which each is given hold for all.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError, ChildWorkflowError

from dagflow._engine.execution import Execution, Past
from dagflow._engine.expansion import Batch
from dagflow._engine.inline_items import Keyed, in_one_graph
from dagflow._engine.live_node import LiveNode
from dagflow._errors import GraphError, OverBudget
from dagflow._graph.each import Each, each_node
from dagflow._graph.node import Node
from dagflow._graph.tasks import Flow, Task
from dagflow._history.fold import Fold
from dagflow._history.outcomes import Outcomes
from dagflow._history.records import WAITS
from dagflow._temporal import parcels, protocol, wire
from dagflow._temporal.protocol import ClusterError, Start
from dagflow._temporal.transcript import Transcript
from dagflow._values.plain import dumps

MOST_IN_ONE_HISTORY = 1000  # Items. A longer batch is cut into parts.
_IN_A_PART = 250


@Task
def part(fn: Task[Any], keyed: Keyed) -> Outcomes[Any]:
    raise GraphError("only a cluster runs a part of a batch")


@Flow
def outcomes(parts: list[Outcomes[Any]]) -> Outcomes[Any]:
    return Outcomes([outcome for each in parts for outcome in each])


def in_parts(work: Each, keyed: Keyed) -> Node[Outcomes[Any]]:
    if len(keyed) <= MOST_IN_ONE_HISTORY or work.outer:
        return in_one_graph(work, keyed)
    parts: list[Node[Outcomes[Any]]] = []
    for some in _cut(keyed):
        parts.append(part.options(after=parts[-1:])(work.fn, some))
    return outcomes(parts)


def _cut(keyed: Keyed) -> Iterator[Keyed]:
    some: Keyed = []
    size = 0
    for pair in keyed:
        own = len(dumps(wire.encode(pair)))
        if some and (len(some) == _IN_A_PART or size + own > protocol.CHUNK):
            yield some
            some, size = [], 0
        some.append(pair)
        size += own
    yield some


class NoWaits(Past):
    """In a part: nobody could answer it, and its run could not undo it later."""

    def adopted(self, builder: LiveNode | None, batch: Batch) -> None:
        for live in batch.nodes:
            if live.kind in WAITS or live.spec.undo is not None:
                raise GraphError(
                    f"{live.spec.name!r} waits or has an undo, and on a cluster only a batch of up "
                    f"to {MOST_IN_ONE_HISTORY:,} items can do that; split it, or use a journal"
                )


async def run_part(
    execution: Execution,
    live: LiveNode,
    start: Start,
    ticket: str,
    budget: dict[str, Any] | None,
    read_chunk: Callable[[str], Awaitable[bytes]],
) -> bytes:
    """Gives what an attempt's activity would."""
    id = f"{workflow.info().workflow_id[:100]} {workflow.uuid4().hex[:8]} {live.id}"[:200]
    (fn, keyed), _ = execution.arguments(live)
    work = Each(fn, [item for _, item in keyed], None, len(keyed), keys=[key for key, _ in keyed])
    graph = protocol.pack(wire.encode_graph(each_node(work, fn.name)))
    own = {"id": id, "timeout": None, "budget": budget, "fail_fast": False, "is_part": True}
    header = Start(start.settings | own, execution.key_of(live), start.heartbeat)
    parcel = [parcels.whole(data) for data in (graph, Transcript().all_pages())]
    try:
        events = await workflow.execute_child_workflow(
            protocol.WORKFLOW,
            args=[protocol.pack(vars(header)), *parcel],
            id=id,
            task_timeout=workflow.info().task_timeout,
            memo=protocol.memo_of(header, graph, None),
        )
    except ChildWorkflowError as error:
        if not (isinstance(error.cause, ApplicationError) and error.cause.details):
            lost = ClusterError(f"Temporal ended the part {id!r}: {error.cause}")
            return protocol.pack({"failure": wire.encode_error(lost, live.id), "notes": []})
        events = error.cause.details[0]
    fold, notes = Fold(), []
    for entry in Transcript().read(await parcels.unwrap(events, read_chunk)):
        fold.apply(entry)
    for model, usage in fold.usage.by_model.items():
        notes.append(["usage", {"model": model, **dataclasses.asdict(usage)}, ticket])
    if fold.status == "succeeded":
        value = wire.encode(fold.nodes[fold.sink or ""].value)
        return protocol.pack({"value": value, "cached": False, "notes": notes})
    kind = OverBudget if fold.error and fold.error.code == "over_budget" else ClusterError
    failure = kind(fold.error.message if fold.error else f"the part {id!r} was cancelled")
    return protocol.pack({"failure": wire.encode_error(failure, live.id), "notes": notes})
