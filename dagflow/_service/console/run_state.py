"""One run's screen: what the shared view draws, and what only the console adds to that."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dagflow._history.lifecycle import Stage
from dagflow._history.log import Log
from dagflow._history.records import ENDED, Snapshot
from dagflow._journal.store import Filter, Listing
from dagflow._journal.threads import thread_of
from dagflow._runs.outcome import effects_of
from dagflow._runs.session import CANCEL, Session
from dagflow._service.access import Asker
from dagflow._service.console.lists import title_of, waits_of
from dagflow._service.errors import Refused
from dagflow._service.runs import RETRIABLE, Runs, StoredRuns
from dagflow._views import page as view
from dagflow._views.text import one_line, printable

CommandLine = Callable[..., str]  # From the words after `dagflow`.
_MOST_WRITERS, _LONGEST_TAIL = 4, 2000
_LONGEST_GOAL = 20_000
_MOST_LOOKED_AT = 500


def run_state(
    runs: StoredRuns, who: Asker, id: str, depth: int | None, known: str, command_line: CommandLine
) -> dict[str, Any] | None:
    if runs.is_elsewhere(listing := runs.find(id)):
        raise Refused(409, "this run is on a cluster; open it in the console of its service")
    run = runs.get(id)
    status, session = run.status, run._session
    is_served = isinstance(runs, Runs) and runs.setup.menu.owns(listing.launch)
    if isinstance(runs, Runs) and is_served:
        is_stuck = status not in ENDED and id in runs.dispatcher.troubles
        hint = _trouble(runs.status(listing)["error"]) if is_stuck else ""
    else:
        hint = _how_to_go_on(runs, listing, command_line)
    if status not in ENDED and CANCEL in session.answered():
        hint = f"It has been asked to cancel, and first has work to undo. {hint}"
    hint = " ".join(filter(None, [_effects(session), hint]))
    version = f"{session.log.visible} {status} {len(session.answered())} {len(hint)} {depth}"
    if version == known and status != "running":
        return None
    snapshot = run._snapshot()
    if status == "running":
        snapshot = replace(snapshot, time=time.time())
    asks, signals = waits_of(run)
    state = view.state(snapshot, depth)
    title, goal = state["title"] or title_of(listing), listing.launch.asked.get("goal") or ""
    return state | {
        "title": title,
        "goal": "" if goal.strip() == title else printable(goal[:_LONGEST_GOAL]),
        "waiting": asks,
        "signals": signals,
        "writing": _writing(snapshot, session.log),
        "version": version,
        "hint": printable(hint),
        "created": listing.created,
        "tags": [one_line(f"{name}={value}", 200) for name, value in sorted(listing.tags.items())],
        "canRetry": is_served,
        "turn": _turn(listing, who, is_served),
    }


def _effects(session: Session) -> str:
    lines = effects_of(session).partition("\nTo try")[0].strip().splitlines()
    return " ".join(f"{line[0].upper()}{line[1:]}." for line in lines)


def _trouble(error: dict[str, Any] | None) -> str:
    return f"It cannot go on, and will be tried again: {error['message']}" if error else ""


def _how_to_go_on(runs: StoredRuns, run: Listing, command_line: CommandLine) -> str:
    """For a run whose code is not here."""
    if run.status in RETRIABLE and run.launch.kind == "job":
        return f"To retry it, run: {command_line('resume', run.id, '--retry-failed')}"
    if runs.load(run)._runner.look() is not Stage.DUE or runs.store.is_owned(run.id):
        return ""
    if run.launch.kind == "job":
        return f"Nothing is running it. To go on, run: {command_line('resume', run.id)}"
    if run.launch.kind == "submission":
        return "Nothing is running it. It goes on when its service next takes it up."
    return "Nothing is running it. It goes on when its own program runs it again, with this id."


def _writing(snapshot: Snapshot, log: Log) -> list[dict[str, str]]:
    """The end of what each running task has streamed in its present attempt."""
    running = {id for id, record in snapshot.nodes.items() if record.status == "running"}
    pieces: defaultdict[str, list[str]] = defaultdict(list)
    for entry in log.entries[: log.visible] if running else ():
        if entry.node is None or entry.node not in running:
            continue
        if entry.kind == "token":
            pieces[entry.node].append(entry.data["text"])
        elif entry.kind in ("started", "withdrawn"):
            pieces.pop(entry.node, None)
    return [
        {
            "node": id,
            "writer": one_line(snapshot.nodes[id].worker or snapshot.nodes[id].name),
            "text": printable("".join(pieces[id])[-_LONGEST_TAIL:]),
        }
        for id in [*pieces][:_MOST_WRITERS]
    ]


def earlier_failures(log: Log, node: str) -> list[str]:
    """A retry makes them void, so the node's record no longer has them."""
    entries = log.entries[: log.visible]
    void = {seq for e in entries if e.kind == "run_resumed" for seq in e.data.get("void", ())}
    errors = (
        e.data["error"]
        for e in entries
        if e.seq in void and e.node == node and e.kind in ("retrying", "failed")
    )
    return [
        one_line(f"before a retry: {error['type']}: {error['message']}", 200) for error in errors
    ]


def latest_turn(runs: StoredRuns, who: Asker, thread: str) -> dict[str, Any] | None:
    with runs.store.held():
        for run in runs.store.runs(_MOST_LOOKED_AT, who.own(Filter())):
            turn = _turn(run, who, run.launch.kind == "submission")
            if turn and turn["name"] == thread:
                goal = one_line(run.launch.asked.get("goal") or "", 200)
                return turn | {"run": run.id, "status": run.status, "goal": goal}
    return None


def _turn(run: Listing, who: Asker, is_served: bool) -> dict[str, Any] | None:
    """If it is a thread's turn: the thread, and what the next turn must repeat, as JSON texts.

    `name` is the thread as the asker knows it.
    """
    if (thread := (asked := run.launch.asked).get("thread")) is None:
        return None
    same = {key: json.dumps(asked[key]) for key in ("input", "tags", "user") if key in asked}
    name = thread_of(asked.get("user"), thread).removeprefix(who.thread(""))
    return {
        "thread": thread,
        "name": name,
        "graph": asked.get("graph"),
        "same": same if is_served else None,
    }
