"""The commands on recorded runs. None of them needs the run's code or a key."""

from __future__ import annotations

import time
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from dagflow._app import report
from dagflow._cli import options as flag
from dagflow._cli.listing import runs
from dagflow._cli.output import command_line, print_json, print_text, say, stdout
from dagflow._engine.inbox import schema_of_signal
from dagflow._errors import GraphError
from dagflow._history.records import ENDED, NodeRecord, snapshot_of
from dagflow._journal.deleting import delete_ended, delete_run
from dagflow._journal.store import Filter, Store
from dagflow._runs.run import Run, session_of
from dagflow._values.codec import showable
from dagflow._values.strict_json import read_json
from dagflow._views.text import count
from dagflow._views.wiring import short_id

if TYPE_CHECKING:
    from dagflow._cli.options import Place

_Node = Annotated[
    str | None, Argument(metavar="[NODE]", help="The approval's id, if more than one is waiting.")
]


def show(
    id: flag.RunId,
    node: Annotated[
        str | None, Argument(metavar="[NODE]", help="Show this node's value or error instead.")
    ] = None,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    cluster: flag.Cluster = None,
    json: flag.Json = False,
) -> None:
    """Show a run: its nodes, what set its length, and where tokens and cost went."""
    from dagflow._views import summary

    run = Run.load(flag.place_of(journal, cluster), id)
    if node is not None:
        record = _find(run, node)
        if json:
            return print_json(
                next(data for data in report.node_data(run) if data["id"] == record.id)
            )
        error = record.error and (record.error.traceback or str(record.error))
        if not error and record.status not in ("succeeded", "waiting"):
            return say(f"{record.id} has no value: it is {record.status}.")
        return print_text(error or report.answer_of(record.value))
    if json:
        path = {"critical_path": showable(run.critical_path()), "nodes": showable(run.to_rows())}
        return print_json(report.status_of(run) | report.result_of(run) | path)
    stdout.print(summary(snapshot_of(run)))
    if (answer := report.result_of(run)["answer"]) is not None:
        print_text(f"\n{answer}")


def approve(
    id: flag.RunId,
    node: _Node = None,
    value: Annotated[
        str | None, Option(metavar="TEXT", help="Use this instead: text for text, else JSON.")
    ] = None,
    plan: Annotated[Path | None, Option(metavar="FILE", help="Use this plan instead.")] = None,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    cluster: flag.Cluster = None,
) -> None:
    """Let a waiting approval through."""
    from dagflow._plans import Plan

    run = Run.load(place := flag.place_of(journal, cluster), id)
    node = node or report.only_waiting(run)
    edit: dict[str, Any] = {}
    if plan is not None and value is not None:
        raise GraphError("give --value or --plan, not both")
    if plan is not None:
        edit["value"] = Plan.load(plan)
    elif value is not None:
        is_text = any(r.id == node and isinstance(r.value, str) for r in run.waiting)
        try:
            edit["value"] = value if is_text else read_json(value)
        except ValueError as error:
            raise GraphError(f"{node!r} holds data, so --value must be JSON: {error}") from None
    run.approve(node, **edit)
    _confirm("Approved", run, place)


def reject(
    id: flag.RunId,
    node: _Node = None,
    reason: Annotated[str, Option(metavar="TEXT", help="Why.")] = "",
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    cluster: flag.Cluster = None,
) -> None:
    """Fail a waiting approval."""
    run = Run.load(place := flag.place_of(journal, cluster), id)
    run.reject(node or report.only_waiting(run), reason)
    _confirm("Rejected", run, place)


def send(
    id: flag.RunId,
    name: Annotated[str, Argument(metavar="NAME", help="The signal's name.")],
    value: Annotated[
        str | None, Argument(metavar="[VALUE]", help="JSON, or else text. Default: null.")
    ] = None,
    key: Annotated[
        str | None, Option("--key", metavar="KEY", help="The same key again does nothing.")
    ] = None,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    cluster: flag.Cluster = None,
) -> None:
    """Send a signal to a run."""
    run = Run.load(place := flag.place_of(journal, cluster), id)
    wanted = schema_of_signal(session_of(run).log.entries, name) or {}
    data: Any = value
    if value is not None and not report.takes_any_text(wanted):
        with suppress(ValueError):
            data = read_json(value)
        if report.takes_only_text(wanted) and not isinstance(data, str | None):
            data = value  # Such as 123 for `str | None`.
    run.send(name, data, key=key)
    _confirm("Sent", run, place)


def cancel(
    id: flag.RunId, journal: flag.Journal = flag.DEFAULT_JOURNAL, cluster: flag.Cluster = None
) -> None:
    """Cancel a run, whichever process is running it. Finished work is kept, or undone."""
    run = Run.load(place := flag.place_of(journal, cluster), id)
    if run.status in ENDED:
        return say(f"Run {id} has already ended: {run.status}.")
    run.cancel()
    if run.status in ("paused", "pending") and isinstance(place, str):
        way_on = _way_on("Finish cancelling", run, place)
        return say(f"It has work to undo, which needs its code. {way_on}")
    say("Cancelled." if run.status == "cancelled" else "Asked the run's process to cancel it.")


def export(
    id: flag.RunId, journal: flag.Journal = flag.DEFAULT_JOURNAL, cluster: flag.Cluster = None
) -> None:
    """Print a run as JSON Lines: the run, its nodes with their values, then its events."""
    with nullcontext() if cluster else Store.at(journal).held():
        for line in report.export(Run.load(flag.place_of(journal, cluster), id)):
            print_json(line, indent=None)


def delete(
    ids: Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Runs to delete.")] = None,
    older_than: Annotated[
        float | None, Option(min=0, metavar="DAYS", help="Delete runs that ended this long ago.")
    ] = None,
    cache: Annotated[bool, Option("--cache", help="Clear the cached results.")] = False,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
) -> None:
    """Delete runs or cached results, and give their space back."""
    if not ids and older_than is None and not cache:
        raise GraphError("name the runs to delete, or give --older-than DAYS or --cache")
    store = Store.at(journal)
    with store.held():
        named = {store.get(id).id for id in ids or ()}
        for id in sorted(named):
            delete_run(store, id)
        old = 0 if older_than is None else delete_ended(store, time.time() - older_than * 86_400)
        cleared = f" and {count(store.clear_cache(None), 'cached result')}" if cache else ""
        # That rewrites the whole file, and would hold up every run. They reuse the space instead.
        if not store.runs(1, Filter(["running"])):
            store.db.compact()
    say(f"Deleted {count(len(named) + old, 'run')}{cleared}.")


def copy(
    file: Annotated[str, Argument(metavar="FILE", help="A SQLite journal, which is not changed.")],
    url: Annotated[str, Argument(metavar="URL", help="Where to copy it.")],
) -> None:
    """Copy a whole SQLite journal into an empty one on PostgreSQL."""
    from dagflow._journal.copying import copy_journal

    source, target = Store.at(file), Store.at(url)
    copied = count(copy_journal(source, target), "run")
    say(f"Copied {copied} to {target.name}. Resume them only there, or their work is done twice.")


COMMANDS = (runs, show, approve, reject, send, cancel, export, delete, copy)


def _find(run: Run[Any], node: str) -> NodeRecord:
    if node in run.nodes:
        return run.nodes[node]
    found = [record for record in run.nodes.values() if node in (record.name, short_id(record))]
    if len(found) != 1:
        choices = ", ".join(record.id for record in found[:10])
        raise GraphError(
            f"{node!r} could be: {choices}" if found else f"the run has no node {node!r}"
        )
    return found[0]


def _confirm(verb: str, run: Run[Any], place: Place) -> None:
    idle = run.status in ("paused", "pending") and not run.waiting
    say(f"{verb}. {_way_on('Go on', run, place)}" if idle else f"{verb}.")


def _way_on(lead: str, run: Run[Any], place: Place) -> str:
    """`resume` refuses a run that the command line did not start."""
    if isinstance(place, str) and not Store.at(place).get(run.id).is_job:
        return "It is left to the program or service that started it."
    return f"{lead} with: {command_line('resume', run.id, place=place)}"
