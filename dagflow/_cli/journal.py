"""The commands on a journal's runs, threads and facts. None needs a run's code or a key."""

from __future__ import annotations

import operator
import os
import re
import time
from contextlib import nullcontext, suppress
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from dagflow._cli import options as flag
from dagflow._cli.output import command_line, print_json, print_text, say, stdout
from dagflow._engine.answers import schema_of_signal
from dagflow._errors import GraphError
from dagflow._history.lifecycle import Stage
from dagflow._history.records import ENDED, NodeRecord
from dagflow._journal.store import Filter, Listing, Store
from dagflow._journal.upkeep import delete_ended, delete_run
from dagflow._launch import report
from dagflow._launch.report import messages_data
from dagflow._runs.run import Run, filter_of
from dagflow._system import shell_line
from dagflow._values.codec import showable
from dagflow._values.plain import read_json
from dagflow._views.text import count, one_line
from dagflow._views.wiring import short_id

if TYPE_CHECKING:
    from dagflow._cli.options import Place


_PAGE = 100
_UNITS = {"m": "minutes", "h": "hours", "d": "days"}


def runs(
    status: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only runs in this status. Repeatable.")
    ] = None,
    tag: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Only runs with this tag. Repeatable.")
    ] = None,
    since: Annotated[
        str | None,
        Option(metavar="TIME", help="Only runs created since 2030-01-31, or 30m, 12h or 7d ago."),
    ] = None,
    until: Annotated[
        str | None, Option(metavar="TIME", help="Only runs created before that time.")
    ] = None,
    before: Annotated[
        str | None, Option(metavar="RUN", help="The next page: the runs older than this one.")
    ] = None,
    limit: Annotated[
        int | None,
        Option(min=1, metavar="N", help=f"The most to list. Default: {_PAGE}, or all with --json."),
    ] = None,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    cluster: flag.Cluster = None,
    json: flag.Json = False,
) -> None:
    """List the recorded runs, newest first."""
    statuses = [each.strip().lower() for given in status or () for each in given.split(",")]
    times = _time("--since", since), _time("--until", until)
    wanted = filter_of(statuses or None, flag.tags_of(tag), *times, before)
    filtered = wanted != Filter([])
    if (temporal := flag.cluster_of(cluster)) is not None:
        if filtered:
            raise GraphError("only a journal's runs can be filtered; with --cluster, give --limit")
        found, most = temporal._connection.runs(), limit
    else:
        none_yet = journal == flag.DEFAULT_JOURNAL and not os.path.exists(journal)
        most = limit or (None if json else _PAGE)
        found = [] if none_yet else Store.at(journal).runs(most and most + 1, wanted)
    listings = found[:most]
    if json:
        return print_json([report.listing_data(run) for run in listings])
    if not listings:
        return say("No run matches." if filtered else "No runs yet.")
    stdout.print(_table(listings))
    if len(found) > len(listings) and temporal is None:
        say(f"For older ones, add: --before {shell_line(listings[-1].id)}", "dim")


def _table(listings: list[Listing]) -> Table:
    tagged = any(run.tags for run in listings)
    table = Table("id", "status", "started", "title", *["tags"] * tagged, box=None, pad_edge=False)
    table.columns[0].overflow = "fold"
    for run in listings:
        started = f"{datetime.fromtimestamp(run.created):%Y-%m-%d %H:%M}"
        tags = " ".join(f"{name}={value}" for name, value in sorted(run.tags.items()))
        table.add_row(
            *(Text(one_line(cell, 200)) for cell in (run.id, run.status, started)),
            *(Text(one_line(cell, 36)) for cell in (run.title, *[tags] * tagged)),
        )
    return table


def _time(name: str, text: str | None) -> datetime | None:
    """A date or time with no zone is local, as the table's are."""
    if text is None:
        return None
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?) ?([mhd])", text.strip().lower()):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: float(ago[1])})
        return datetime.fromisoformat(text.strip().upper()).astimezone()
    except (ValueError, OverflowError, OSError):
        raise GraphError(
            f"{name} takes a time such as 2030-01-31 or 2030-01-31T09:00, or an age such as 30m, "
            f"12h or 7d, not {text!r}"
        ) from None


_Delete = Annotated[bool, Option("--delete", help="Delete it.")]


def threads(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Show this one.")] = None,
    delete: _Delete = False,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    json: flag.Json = False,
) -> None:
    """List the conversations, or show or delete one."""
    from dagflow._agents.shortening import as_dialogue
    from dagflow._agents.threads import Threads

    kept = Threads(journal)
    if name is None:
        if delete:
            raise GraphError("name the thread to delete")
        return print_json(kept.names()) if json else print_text("\n".join(kept.names()))
    if not (messages := kept.read(name)):
        raise GraphError(f"there is no thread {name!r}; `dagflow threads` lists them")
    if delete:
        return say(f"Deleted {count(kept.delete(name), 'turn')}.")
    return print_json(messages_data(messages)) if json else print_text(as_dialogue(messages))


def memory(
    scope: Annotated[str, Argument(metavar="SCOPE", help="Whose facts, such as a user's name.")],
    delete: _Delete = False,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    json: flag.Json = False,
) -> None:
    """Show or delete the facts that agents remember in one scope."""
    from dagflow.workers._memory import Facts

    facts = Facts(journal, scope)
    if delete:
        return say(f"Deleted {count(facts.delete(), 'fact')}.")
    found = facts.read()
    if json:
        return print_json([{"id": id, "fact": fact} for id, fact in found.items()])
    return print_text("\n".join(f"{id}: {fact}" for id, fact in found.items()))


_Node = Annotated[
    str | None, Argument(metavar="[NODE]", help="The approval's id, if the run has asked several.")
]


def show(
    id: flag.RunId,
    node: Annotated[
        str | None, Argument(metavar="[NODE]", help="Show this node's value or error instead.")
    ] = None,
    against: Annotated[
        str | None, Option(metavar="OTHER", help="Show what has changed since that run.")
    ] = None,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    cluster: flag.Cluster = None,
    json: flag.Json = False,
) -> None:
    """Show a run: its nodes, what set its length, and where tokens and cost went."""
    from dagflow._views import summary

    run = Run.load(place := flag.place_of(journal, cluster), id)
    if against is not None:
        if node is not None:
            raise GraphError("--against compares whole runs; leave out the node")
        changes = run.compare(Run.load(place, against))
        return print_json(showable(changes)) if json else print_text(repr(changes))
    if node is not None:
        record = _find(run, node)
        if json:
            (data,) = report.node_data(run, [record])
            return print_json(data | {"requests": showable(run.calls(record.id))})
        _say_requests(run, record.id)
        error = record.error and (record.error.traceback or str(record.error))
        if not error and record.status not in ("succeeded", "waiting"):
            return say(f"{record.id} has no value: it is {record.status}.")
        return print_text(error or report.answer_of(record.value))
    if json:
        path = {"critical_path": showable(run.critical_path()), "nodes": showable(run.to_rows())}
        return print_json(report.status_of(run) | report.result_of(run) | path)
    stdout.print(summary(run._snapshot()))
    if (answer := report.result_of(run)["answer"]) is not None:
        print_text(f"\n{answer}")


def _say_requests(run: Run[Any], node: str) -> None:
    """On stderr, so that stdout is the value alone. Of a conversation, each message comes once."""
    from dagflow._views.requests import sections_of

    snapshot, before = run._snapshot(), list[tuple[str, str]]()
    for id in dict.fromkeys(event.node or "" for event in snapshot.asked_in(node)):
        parts = [*sections_of(snapshot, id)]
        same = sum(takewhile(bool, map(operator.eq, parts, before)))
        say(f"{id}, after the same {count(same, 'message')}" if same else id, "bold")
        for title, text in parts[same:]:
            say(f"[{title}]\n{text}")
        before = parts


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
    node: Annotated[
        str | None, Option("--node", metavar="NODE", help="Which one, if several wait for it.")
    ] = None,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    cluster: flag.Cluster = None,
) -> None:
    """Send a signal to a run."""
    run = Run.load(place := flag.place_of(journal, cluster), id)
    wanted = schema_of_signal(run._session.log.entries, name) or {}
    data: Any = value
    if value is not None and not report.takes_any_text(wanted):
        with suppress(ValueError):
            data = read_json(value)
        if report.takes_only_text(wanted) and not isinstance(data, str | None):
            data = value  # Such as 123 for `str | None`.
    run.send(name, data, key=key, node=node)
    _confirm("Sent", run, place)


def steer(
    id: flag.RunId,
    instruction: Annotated[str, Argument(metavar="INSTRUCTION", help="What should change.")],
    node: Annotated[
        str | None, Option("--node", metavar="NODE", help="Which team, if several are at work.")
    ] = None,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    cluster: flag.Cluster = None,
) -> None:
    """Have a team change its plan while it runs."""
    run = Run.load(place := flag.place_of(journal, cluster), id)
    run.steer(instruction, team=node)
    _confirm("Steered", run, place)


def cancel(
    id: flag.RunId, journal: flag.Journal = flag.DEFAULT_JOURNAL, cluster: flag.Cluster = None
) -> None:
    """Cancel a run, whichever process is running it. Finished work is kept, or undone."""
    run = Run.load(place := flag.place_of(journal, cluster), id)
    if run.status in ENDED:
        return say(f"Run {id} has already ended: {run.status}.")
    run.cancel()
    if run._runner.look() is Stage.DUE and isinstance(place, str):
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


def erase(
    thread: Annotated[str | None, Option(metavar="NAME", help="This thread.")] = None,
    tag: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="The runs with this tag. Repeatable.")
    ] = None,
    scope: Annotated[str | None, Option(metavar="NAME", help="This memory's facts.")] = None,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
) -> None:
    """Erase a thread or a user for good, with their runs."""
    from dagflow._runs import erasure

    gone = erasure.erase(journal, thread=thread, tags=flag.tags_of(tag), scope=scope)
    counts = count(gone.runs, "run"), count(gone.threads, "thread"), count(gone.facts, "fact")
    say("Erased {}, {} and {}.".format(*counts))


def copy(
    file: Annotated[str, Argument(metavar="FILE", help="A SQLite journal, which is not changed.")],
    url: Annotated[str, Argument(metavar="URL", help="Where to copy it.")],
) -> None:
    """Copy a whole SQLite journal into an empty one on PostgreSQL."""
    from dagflow._journal.upkeep import copy_journal

    source, target = Store.at(file), Store.at(url)
    copied = count(copy_journal(source, target), "run")
    say(f"Copied {copied} to {target.name}. Resume them only there, or their work is done twice.")


COMMANDS = (
    runs,
    show,
    approve,
    reject,
    send,
    steer,
    cancel,
    export,
    delete,
    erase,
    copy,
    threads,
    memory,
)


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
    idle = run._runner.look() not in (Stage.RUNNING, Stage.ENDED) and not run.waiting
    say(f"{verb}. {_way_on('Go on', run, place)}" if idle else f"{verb}.")


def _way_on(lead: str, run: Run[Any], place: Place) -> str:
    """`resume` refuses a run that the command line did not start."""
    if isinstance(place, str) and Store.at(place).get(run.id).launch.kind != "job":
        return "It is left to the program or service that started it."
    return f"{lead} with: {command_line('resume', run.id, place=place)}"
