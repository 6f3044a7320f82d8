"""The commands that stay up: `serve`, `ui`, `worker` and `mcp`."""

from __future__ import annotations

import asyncio
import functools
import os
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import Option

from dagflow._cli import options as flag
from dagflow._cli.output import command_line, say
from dagflow._cli.sleeping import ways_to_answer
from dagflow._errors import GraphError
from dagflow._extras import require
from dagflow._graph import Task

if TYPE_CHECKING:
    from dagflow._launch.crew import Crew


def serve(
    *,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8000,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    token: flag.Token = None,
    graph: flag.Graphs = None,
    deps: flag.Deps = None,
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
    cluster: Annotated[
        str | None,
        Option(metavar="ADDRESS", envvar="DAGFLOW_CLUSTER", help="Run on this Temporal cluster."),
    ] = None,
    on_change: flag.OnChange = "refuse",
    max_active: Annotated[int, Option(min=1, metavar="N", help="The most runs at once.")] = 200,
    max_queued: Annotated[int, Option(min=0, metavar="N", help="The most that wait.")] = 1000,
    max_body: Annotated[
        int, Option(min=1, metavar="BYTES", help="The largest request.")
    ] = 1_000_000,
    callback_host: Annotated[
        list[str] | None, Option(metavar="HOST[:PORT]", help="Allow callbacks to it. Repeatable.")
    ] = None,
    grace: Annotated[
        float, Option(min=0, metavar="SECONDS", help="How long tasks may run on after SIGTERM.")
    ] = 5.0,
    keep_days: Annotated[
        float | None, Option(min=0, metavar="DAYS", help="Delete runs that ended this long ago.")
    ] = None,
    name: Annotated[
        str, Option("--name", metavar="NAME", help="Take only the runs of services with this name.")
    ] = "",
) -> None:
    """Serve runs over HTTP. The limit and the budget are for each run."""
    from dagflow import cluster as service
    from dagflow._launch.graph_file import load_deps

    crew = flag.crew_of(model, base_url, team, docs, allow_code, stream, model_flags.settings())
    for_goals, graphs = offered(crew, graph or [], offline=cluster is not None)
    service.serve(
        for_goals,
        graphs=graphs,
        deps=load_deps(deps),
        cluster=flag.cluster_of(cluster),
        host=host,
        port=port,
        token=token,
        journal=journal,
        limit=limit,
        budget=budget_flags.budget(),
        on_change=on_change,
        max_active=max_active,
        max_queued=max_queued,
        max_body=max_body,
        callback_hosts=callback_host or (),
        grace=grace,
        keep_days=keep_days,
        name=name,
    )


def ui(
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8001,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
) -> None:
    """Open the console on a journal: read runs, and answer those that wait. It runs nothing."""
    for module in ("fastapi", "prometheus_client", "sse_starlette", "uvicorn"):
        require(module, "serve")
    from dagflow._service.ui import run_ui

    run_ui(journal, host, port, functools.partial(command_line, place=journal))


def worker(
    *,
    cluster: Annotated[
        str | None,
        Option(
            metavar="ADDRESS",
            envvar="DAGFLOW_CLUSTER",
            help="Temporal, as HOST:PORT. Default: TEMPORAL_ADDRESS, or localhost:7233.",
        ),
    ] = None,
    graph: flag.Graphs = None,
    deps: flag.Deps = None,
    model: flag.Models = None,
    base_url: flag.BaseUrl = None,
    model_flags: flag.ModelFlags,
    team: flag.TeamFile = None,
    docs: flag.Docs = None,
    allow_code: flag.AllowCode = False,
    stream: flag.Stream = False,
    only: Annotated[
        list[str] | None, Option(metavar="WORKER", help="Serve only this worker. Repeatable.")
    ] = None,
    skip: Annotated[
        list[str] | None, Option(metavar="WORKER", help="Leave this one to others. Repeatable.")
    ] = None,
    limit: Annotated[
        int, Option(min=1, metavar="N", help="The most tasks at once from each queue.")
    ] = 100,
) -> None:
    """Run a cluster's tasks: those of a team, and those in graph files."""
    from dagflow._launch.graph_file import load_deps, rehearse
    from dagflow._temporal import Temporal

    if only and skip:
        raise GraphError("give --only or --skip, not both")
    temporal = Temporal(cluster)._connection
    from dagflow._temporal.worker import work

    crew = flag.crew_of(model, base_url, team, docs, allow_code, stream, model_flags.settings())
    for_goals, graphs = offered(crew, graph or [], offline=False)
    served = [for_goals, *map(rehearse, graphs.values())]
    make_deps = load_deps(deps)

    async def serve_until_stopped() -> None:
        stopped = asyncio.Event()
        with suppress(NotImplementedError):  # Windows has only Ctrl-C.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
        await temporal.check()
        await work(
            await temporal.client(),
            temporal.queue,
            only=only or (),
            skip=skip or (),
            limit=limit,
            deps=make_deps,
            ready=lambda queues: say(f"Serving the queues: {', '.join(queues)}"),
            until=stopped,
        )

    run_outlasting_exits(serve_until_stopped())
    del served  # Until now, this kept the tasks alive for the worker to find.


def run_outlasting_exits(work: Coroutine[Any, Any, None]) -> None:
    """`asyncio.run`, but `sys.exit()` in a task's own subtask fails only that task."""

    async def join() -> None:
        await main

    with asyncio.Runner() as runner:
        main = runner.get_loop().create_task(work)
        while not main.done():
            with suppress(SystemExit):
                runner.run(join())
        main.result()


def offered(
    crew: Crew, references: list[str], *, offline: bool
) -> tuple[Task[Any] | None, dict[str, Any]]:
    """The team for goals, unless only graphs were asked for, and the graphs by name."""
    from dagflow._launch.graph_file import load_graphs

    only_graphs = references and not (crew.models or crew.team)
    for_goals = None if only_graphs else crew.build(offline=offline)
    return for_goals, load_graphs(references, crew, offline=offline)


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
    from dagflow._launch.graph_file import load_deps, load_named, name_of
    from dagflow._service import app, token_or_new
    from dagflow._service.mcp.server import McpApp
    from dagflow._service.server import run_server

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


COMMANDS = (serve, ui, worker, mcp)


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
