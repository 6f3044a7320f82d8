"""The `mcp` command."""

from __future__ import annotations

import functools
import os
import sys
from typing import Annotated, TextIO

from typer import Option

from dagflow._cli import options as flag
from dagflow._cli.serving import offered, run_outlasting_exits
from dagflow._cli.sleeping import ways_to_answer
from dagflow._errors import GraphError
from dagflow._extras import require


def mcp(
    *,
    port: Annotated[
        int | None,
        Option(min=0, max=65535, metavar="N", help="Serve HTTP at /mcp, in place of stdio."),
    ] = None,
    host: Annotated[
        str | None, Option(metavar="ADDRESS", help="Where to listen. Default: 127.0.0.1.")
    ] = None,
    token: flag.Token = None,
    graph: flag.Graphs = None,
    deps: flag.Deps = None,
    tag: flag.Tags = None,
    model: flag.Models = None,
    base_url: flag.BaseUrl = None,
    model_flags: flag.ModelFlags,
    team: flag.TeamFile = None,
    docs: flag.Docs = None,
    allow_code: flag.AllowCode = False,
    stream: flag.Stream = False,
    limit: flag.Limit = None,
    budget_flags: flag.BudgetFlags,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    cluster: flag.Cluster = None,
    on_change: flag.OnChange = "refuse",
) -> None:
    """Serve a team and graphs as MCP tools. The limit and the budget are for each call."""
    if port is None and (host or token):
        raise GraphError("--host and --token are for HTTP; give --port too")
    pipes = _take_stdio() if port is None else None  # Before any file of the user's can print.
    for module in ("mcp", "fastapi", "prometheus_client"):
        require(module, "mcp")
    from dagflow._app.graph_file import load_deps, load_named, name_of
    from dagflow.cluster._mcp.server import McpApp
    from dagflow.cluster._service import app, token_or_new
    from dagflow.cluster._service.server import run_server

    crew = flag.crew_of(model, base_url, team, docs, allow_code, stream, model_flags.settings())
    for_goals, graphs = offered(crew, graph or [], offline=cluster is not None)
    token, is_new = token_or_new(token)
    service = app(
        for_goals,
        graphs=graphs,
        deps=load_deps(deps),
        cluster=flag.cluster_of(cluster),
        token=token,
        journal=journal,
        limit=limit,
        budget=budget_flags.budget(),
        on_change=on_change,
    )
    written = {name_of(each): load_named(each, "graph") for each in graph or []}
    # The client chooses this process's folder, so a person's terminal is likely in another.
    place = service.setup.cluster or (journal if "://" in journal else os.path.abspath(journal))
    ways = functools.partial(ways_to_answer, place=place)
    served = McpApp(service.setup, token, written, flag.tags_of(tag), ways)
    if pipes is not None:
        run_outlasting_exits(served.serve_stdio(*pipes))
    else:
        run_server(served, host or "127.0.0.1", port or 0, token if is_new else None)


COMMANDS = (mcp,)


def _take_stdio() -> tuple[TextIO, TextIO]:
    """Keeps both pipes for the protocol. Tasks and their children read nothing, and print to
    stderr."""
    incoming, outgoing = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return (
        open(incoming, encoding="utf-8", errors="replace"),
        open(outgoing, "w", encoding="utf-8", newline="\n"),
    )
