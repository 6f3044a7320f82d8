"""What chats and MCP calls share. Each names a worker, stays until its run stops, and takes the
run along if it leaves."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import anyio

from dagflow._errors import DagflowError
from dagflow._graph import Task
from dagflow._history.lifecycle import AT_REST, Stage
from dagflow._history.records import ENDED
from dagflow._launch.submission import Menu
from dagflow._prompting.text import to_text
from dagflow._service.following import status_when_stopped
from dagflow._service.runs import Runs
from dagflow._tools.tool import is_agent_or_group

Status = dict[str, Any]  # As `GET /runs/{id}` gives it.

logger = logging.getLogger("dagflow")
_LOOK_SECONDS = 0.5
_LONGEST_SLEEP = 60  # Seconds of a `delay` that a caller sits through.


class Offer(NamedTuple):
    """Something that takes a goal. `graph` is None for the service's own worker."""

    worker: Task[Any]
    graph: str | None


def offers_of(menu: Menu) -> dict[str, Offer]:
    """By name: the worker for goals, and each graph that is an agent, a team or a pattern."""
    offers = {}
    if menu.worker is not None:
        name = menu.worker.name
        while name in menu.graphs:
            name += "_goal"
        offers[name] = Offer(menu.worker, None)
    for name, graph in menu.graphs.items():
        if isinstance(graph, Task) and is_agent_or_group(graph):
            offers[name] = Offer(graph, name)
    return offers


async def abandon(runs: Runs, id: str) -> None:
    """Cancel a run whose caller has left. A server that is stopping leaves it to be resumed."""
    if runs.dispatcher.is_draining:
        return
    with anyio.CancelScope(shield=True):
        try:
            await runs.cancel(id)
        except DagflowError as error:
            logger.error("run %s has lost its caller, but cannot be cancelled: %s", id, error)


async def outcome(
    runs: Runs,
    id: str,
    meanwhile: Callable[[Status], Awaitable[None]] | None = None,
    until: float = math.inf,
) -> Status:
    """The result once the run has ended, or its status once there is no use or time to wait."""
    while True:
        status = await status_when_stopped(runs, id, _LOOK_SECONDS)
        if meanwhile is not None:
            await meanwhile(status)
        if status["status"] in ENDED:
            return runs.endings.result(id) or await runs.in_thread(runs.result, id)
        is_time = runs.has_drained or anyio.current_time() >= until
        if is_time or (id not in runs.dispatcher and _is_held_up(status)):
            return status
        if status["stage"] in AT_REST:  # `status_when_stopped` would answer at once.
            await anyio.sleep(0.1)


def _is_held_up(status: Status) -> bool:
    if status["stage"] not in AT_REST:
        return status["stage"] == Stage.DUE and status["error"] is not None
    sleeps_long = (status["wakes_at"] or 0) > time.time() + _LONGEST_SLEEP
    return bool(status["waiting"] or status["signals"] or status["error"] or sleeps_long)


def is_paused(status: Status) -> bool:
    return status["status"] == "paused" and status["error"] is None


def why_no_answer(status: Status) -> str:
    run, error = f"Run {status['id']}", status["error"]
    if is_paused(status):
        waits = [f"It waits for approval: {question_of(each)}" for each in status["waiting"]]
        waits += [f"It waits for the signal {name!r}." for name in status["signals"]]
        if status["wakes_at"]:
            when = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(status["wakes_at"]))
            waits.append(f"Its next deadline is {when} UTC.")
        return "\n\n".join([f"{run} is paused.", *waits])
    if status["status"] == "cancelled":
        return f"{run} was cancelled."
    if error is None:
        return f"{run} was interrupted, since the server is stopping. It will be resumed."
    how = "failed" if status["status"] == "failed" else "cannot go on for now, and is tried again"
    where = f" at {error['node']}" if error["node"] else ""
    return f"{run} {how}{where}: {error['type']}: {error['message']}"


def question_of(waiting: dict[str, Any]) -> str:
    value = "" if waiting["value"] is None else to_text(waiting["value"])
    return f"{waiting['question'] or waiting['node']}\n\n{value}".rstrip()
