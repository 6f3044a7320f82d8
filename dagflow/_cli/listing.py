"""`dagflow runs`: the recorded runs, filtered and in pages."""

from __future__ import annotations

import os
import re
import shlex
from datetime import UTC, datetime, timedelta
from typing import Annotated

from rich.table import Table
from rich.text import Text
from typer import Option

from dagflow._app import report
from dagflow._cli import options as flag
from dagflow._cli.output import print_json, say, stdout
from dagflow._errors import GraphError
from dagflow._journal.store import Filter, Listing, Store
from dagflow._runs.finding import filter_of
from dagflow._views.text import one_line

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
        from dagflow.cluster._temporal import connection_of

        if filtered:
            raise GraphError("only a journal's runs can be filtered; with --cluster, give --limit")
        found, most = connection_of(temporal).runs(), limit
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
        say(f"For older ones, add: --before {shlex.quote(listings[-1].id)}", "dim")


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
