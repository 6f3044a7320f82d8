"""The commands that look at a plan or graph without running it: `check` and `draw`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from dagflow._cli import options as flag
from dagflow._cli.output import Exit, print_json, print_text
from dagflow._dot.syntax import SUFFIXES, read_file
from dagflow._drawable import Drawable
from dagflow._engine.simulation import simulate
from dagflow._errors import GraphError
from dagflow._runs.run import Run
from dagflow._values.codec import showable
from dagflow._views.text import count, duration

if TYPE_CHECKING:
    from dagflow._cli.options import Place


def check(
    file: Annotated[str | None, Argument(help="A plan file, or a graph as FILE.py[:NAME].")] = None,
    limit: flag.Limit = None,
    team: flag.TeamFile = None,
    json: flag.Json = False,
    run: Annotated[
        str | None, Option("--run", metavar="RUN", help="Say what resuming this run would do.")
    ] = None,
    unfinished: Annotated[
        bool, Option("--unfinished", help="Say that of every run that has not ended.")
    ] = False,
    on_change: flag.OnChange = "refuse",
    may_repeat: flag.MayRepeat = None,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    cluster: flag.Cluster = None,
    graph: flag.Graphs = None,
    model: flag.Models = None,
    base_url: flag.BaseUrl = None,
    docs: flag.Docs = None,
    allow_code: flag.AllowCode = False,
    stream: flag.Stream = False,
) -> None:
    """Check a plan or graph and predict its length, or check that recorded runs can go on.

    No model or task is called. For a service's runs, give the flags that `serve` gets, and for a
    cluster's, those that `worker` gets.
    """
    if run is not None or unfinished:
        from dagflow._cli.deploy_check import Deploy, check_runs

        if run is not None and unfinished:
            raise GraphError("give --run or --unfinished, not both")
        crew = flag.crew_of(model, base_url, team, docs, allow_code, stream)
        deploy = Deploy(file, crew, graph or [], on_change, tuple(may_repeat or ()))
        all_go_on = check_runs(flag.place_of(journal, cluster), run, deploy, json=json)
        raise typer.Exit(Exit.DONE if all_go_on else Exit.FAILED)
    if file is None:
        raise GraphError("name a plan or graph file, or give --run RUN or --unfinished")
    _predict(file, limit, team, json)


def _predict(file: str, limit: int | None, team: Path | None, json: bool) -> None:
    from dagflow._launch.job import as_team
    from dagflow._plans import Plan

    subject = read(file)
    if isinstance(subject, Plan):
        subject = as_team(flag.crew_of(team=team).build(offline=True)).check(subject)
    elif team:
        raise GraphError("a graph file builds its own team; leave out --team")
    size = len(subject.steps if isinstance(subject, Plan) else subject._snapshot().nodes)
    found = simulate(subject, limit=limit)
    if json:
        return print_json({"nodes": size, "limit": limit, **showable(found)})
    under = "with no --limit" if limit is None else f"at --limit {limit}"
    path = [*found.critical_path]
    if len(path) > 12:
        path[5:-5] = [f"({len(path) - 10:,} more)"]
    lines = [
        f"Valid: {count(size, 'step' if isinstance(subject, Plan) else 'node')}",
        f"Predicted length: {duration(found.length)} {under}, for {duration(found.work)} of work",
        f"Critical path: {' -> '.join(path)} ({duration(found.critical_length)})",
        f"A limit above {found.useful_limit} does not help",
    ]
    if found.guessed:
        lines.append(f"With no estimate, and so counted as 1 s each: {found.guessed}")
    print_text("\n".join(lines))


def draw(
    subject: Annotated[
        str,
        Argument(metavar="FILE_OR_RUN", help="A plan, a DOT file, FILE.py[:NAME] or a run's id."),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="An .svg, .png, .pdf, .html, .mmd or .dot file. Default: DOT on stdout.",
        ),
    ] = None,
    depth: Annotated[
        int | None, Option(min=0, metavar="N", help="Unfold this many levels of flows.")
    ] = None,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    cluster: flag.Cluster = None,
) -> None:
    """Draw a plan, a graph or a run."""
    drawable = read_or_load(subject, flag.place_of(journal, cluster))
    if output is None:
        print(drawable.to_dot(depth=depth), end="")
    else:
        drawable.render(output, depth=depth)


COMMANDS = (check, draw)
_FILES = (".py", ".json", ".yaml", ".yml", ".dot", ".gv")


def read(reference: str) -> Drawable:
    from dagflow._launch.graph_file import split
    from dagflow._launch.job import Job
    from dagflow._plans import Plan

    if split(reference)[0].suffix.lower() == ".py":
        return Job(graph=reference).build(offline=True)
    if split(reference)[0].suffix.lower() in SUFFIXES:
        from dagflow._dot.reader import Dot
        from dagflow._plans.dot_text import is_only_a_picture
        from dagflow._views.dot_run import DrawnRun

        text = read_file(reference)
        if "digraph dagflow" in text and is_only_a_picture(dot := Dot(text)):
            return DrawnRun(dot)
    return Plan.load(reference)


def read_or_load(subject: str, place: Place) -> Drawable:
    from dagflow._launch.graph_file import split

    path = split(subject)[0]
    is_file = os.path.isfile(path) or path.suffix.lower() in _FILES
    return read(subject) if is_file else Run.load(place, subject)
