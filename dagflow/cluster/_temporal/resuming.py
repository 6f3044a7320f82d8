"""Opens a run from what a cluster keeps of it, under the code that this process has loaded."""

from __future__ import annotations

import math
from collections.abc import Callable

from dagflow._engine.approvals import Decision
from dagflow._engine.budget import Budget
from dagflow._engine.execution import Execution
from dagflow._engine.opening import Opening
from dagflow._engine.settings import Settings
from dagflow._errors import GraphError
from dagflow._history.box import ABSENT
from dagflow._history.log import Log
from dagflow.cluster._temporal import protocol, wire
from dagflow.cluster._temporal.names import Catalog
from dagflow.cluster._temporal.protocol import Request, Start
from dagflow.cluster._temporal.transcript import SentValues, Transcript


def settings_of(start: Start, request: Request) -> Settings:
    options = dict(start.settings)
    options["budget"] = options["budget"] and Budget(**options["budget"])
    if request.on_change is not None:
        options["on_change"] = request.on_change
    return Settings(**options, retry_failed=start.reopen, redo=tuple(request.redo))


def opening_of(
    start: Start,
    request: Request,
    graph: bytes,
    log: Log,
    catalog: Catalog,
    clock: Callable[[], float],
    chance: Callable[[], float] = lambda: 0.0,
) -> Opening:
    """`graph` is the run's own, which that of the request replaces."""
    fresh = request.graph is not None or start.reopen or not log.entries
    sink = wire.decode_graph(request.graph or protocol.unpack(graph), catalog, fresh=fresh)
    settings = settings_of(start, request)
    return Opening(sink, settings, log, SentValues(catalog), clock, chance, start.salt)


def scratch_log(transcript: Transcript) -> Log:
    """Opening a run changes its log and the values in it, so a trial needs a copy of both."""
    log = Log()
    log.extend(Transcript().read(transcript.all_pages()))
    return log


def hand_in(execution: Execution, request: Request, catalog: Catalog) -> None:
    """Give the run the request's answer or signal."""
    sent = request.sent or execution.clock()
    if request.answer is not None:
        node, approved, reason, *edit = request.answer
        value = wire.decode(edit[0], catalog) if edit else ABSENT
        execution.waits.decide(node, Decision(approved, value, reason), sent)
    if request.signal is not None:
        execution.waits.send(request.signal | {"sent": sent})


def carry_out(opening: Opening, request: Request, catalog: Catalog) -> Execution:
    execution = opening.open(crashed=False)
    waits, node = execution.waits, request.answer and request.answer[0]
    if node and node not in waits.nodes and opening.differences:
        raise GraphError(
            f"the code has changed, and {node!r} no longer asks what it did; resume the run "
            'with on_change="continue" (--on-change continue), and answer what it asks then'
        )
    hand_in(execution, request, catalog)
    if request.answer or request.signal or (waits.next_deadline() or math.inf) <= opening.clock():
        execution.resume()
    return execution
