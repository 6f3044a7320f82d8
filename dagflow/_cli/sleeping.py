"""The command line's side of runs that wait: how long it stays, and `resume --due`."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import typer

from dagflow._cli.output import Exit, command_line, say, stderr
from dagflow._errors import DagflowError, GraphError
from dagflow._history.lifecycle import Stage
from dagflow._history.records import ENDED
from dagflow._journal.store import Owned, Store
from dagflow._runs.run import Run

if TYPE_CHECKING:
    from dagflow._cli.options import Place

_LONGEST_SLEEP = 60  # Seconds. For a longer delay, the command leaves the run paused.


def follow_through_short_delays(run: Run[Any]) -> None:
    from dagflow._views.terminal import follow

    runner, session = run._runner, run._session
    past = follow(run, stderr)
    while True:
        seen, stage = runner.moved.count, runner.look()
        if stage is Stage.ASLEEP and session.seconds_to_wake() <= _LONGEST_SLEEP:
            runner.moved.past(seen, 0.5)  # A started run wakes by itself.
        elif stage is not Stage.RUNNING and session.log.visible == past:
            return
        past = follow(run, stderr, after=past)


def ways_to_answer(run: Run[Any], place: Place) -> list[str]:
    with run._folded() as fold:
        signals = [record.name for record in fold.waiting.values() if record.kind == "signal"]
    steps = []
    if waiting := run.waiting:
        steps.append(f"Answer with: {command_line('approve', run.id, waiting[0].id, place=place)}")
    if signals:
        steps.append(f"Send with: {command_line('send', run.id, signals[0], 'VALUE', place=place)}")
    return steps


def next_steps(run: Run[Any], place: Place) -> list[str]:
    """What the user can do about a paused run."""
    steps = ways_to_answer(run, place)
    steps.append(f"Then: {command_line('resume', run.id, place=place)}")
    if run.wakes_at is not None and isinstance(place, str):
        steps.append(f"Or have cron run: {command_line('resume', '--due', place=place)}")
    return steps


def resume_due(place: Place, resume: Callable[[str], None]) -> None:
    """One at a time. A run that cannot go on is reported, and does not hold up the others."""
    if not isinstance(place, str):
        raise GraphError("a cluster wakes its own runs; --due is for a journal")
    store, code = Store.at(place), Exit.DONE
    for id in store.due(time.time()):
        listing = store.find(id)
        if listing is None or listing.status in (*ENDED, "running"):
            continue
        if listing.launch.kind != "job":
            say(f"Run {id} is due, and is left to the program or service that started it.", "dim")
            continue
        try:
            resume(id)
        except Owned:
            continue
        except DagflowError as error:
            say(f"error: run {id} cannot go on: {error}", "red")
            code = Exit.FAILED
        except typer.Exit as stop:
            if stop.exit_code == Exit.INTERRUPTED:
                raise
            code = Exit.FAILED if stop.exit_code == Exit.FAILED else code
    raise typer.Exit(code)
