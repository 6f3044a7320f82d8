"""`dagflow check --run` and `--unfinished`: whether recorded runs go on under today's code."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dagflow._cli.output import print_json, print_text
from dagflow._cli.serving import offered
from dagflow._engine.settings import OnChange, Settings
from dagflow._errors import DagflowError, GraphError
from dagflow._graph import Node
from dagflow._history.records import ENDED
from dagflow._journal.store import Listing, Store
from dagflow._launch.crew import Crew
from dagflow._launch.graph_file import name_of, rehearse
from dagflow._launch.job import Job, refuse_an_evaluation
from dagflow._launch.submission import Menu, Submission
from dagflow._resume.opening import Preview, preview
from dagflow._runs.local_session import LocalSession
from dagflow._views.text import count

if TYPE_CHECKING:
    from dagflow._cli.options import Place
    from dagflow.cluster import Temporal

_MOST_LISTED = 10


@dataclasses.dataclass(frozen=True)
class Deploy:
    """Today's code, as the flags name it, and how runs are to be resumed under it."""

    file: str | None
    crew: Crew
    graphs: list[str]
    on_change: OnChange
    may_repeat: tuple[str, ...]


def check_runs(place: Place, id: str | None, deploy: Deploy, *, json: bool) -> bool:
    """Prints a verdict on one run, or on each that is unfinished. True if all would go on."""
    if isinstance(place, str):
        verdicts = _in_journal(place, id, deploy)
    else:
        verdicts = _on_cluster(place, id, deploy)
    if json:
        print_json(verdicts)
    else:
        print_text("\n".join(map(_text, verdicts)) or "No run is unfinished.")
    return all(verdict["ok"] for verdict in verdicts)


def _in_journal(journal: str, id: str | None, deploy: Deploy) -> list[dict[str, Any]]:
    menu = functools.cache(lambda: Menu(*offered(deploy.crew, deploy.graphs, offline=False)))

    def foresee(run: Listing) -> Preview:
        # A run that has ended is checked as `resume --retry-failed` would take it.
        settings = Settings(
            run.id,
            journal=journal,
            on_change=deploy.on_change,
            may_repeat=deploy.may_repeat,
            retry_failed=True,
        )
        session = LocalSession(_graph_of(run, journal, deploy.file, deploy.crew, menu), settings)
        session.refresh()
        return preview(session.opening())

    store = Store.at(journal)
    with store.held():
        runs = [store.get(id)] if id else [r for r in store.runs() if r.status not in ENDED]
        return [_verdict(run, foresee) for run in reversed(runs)]


def _on_cluster(temporal: Temporal, id: str | None, deploy: Deploy) -> list[dict[str, Any]]:
    """The code is loaded once, as `worker` loads it with the same flags."""
    from dagflow._temporal.names import Catalog
    from dagflow._temporal.preview import preview_run
    from dagflow._temporal.protocol import Request

    cluster, request = temporal._connection, Request(deploy.on_change, deploy.may_repeat)
    if not (runs := [cluster.get(id)] if id else cluster.unfinished()):
        return []
    files = [*deploy.graphs]
    if deploy.file is not None and name_of(deploy.file) not in map(name_of, files):
        files.append(deploy.file)
    if not (files or deploy.crew.models or deploy.crew.team):
        raise GraphError("name the new code with the workers' flags, such as --graph or --model")
    for_goals, graphs = offered(deploy.crew, files, offline=False)
    served = [for_goals, *map(rehearse, graphs.values())]
    catalog = Catalog()
    del served  # Until now, this kept the tasks alive for the catalog to find.

    def foresee(run: Listing) -> Preview:
        job = Job.of_run(temporal, run.id) if run.launch.kind == "job" else Job(graph=deploy.file)
        found = graphs.get(name_of(job.graph)) if job.graph else None
        graph = None if found is None else job.wire(found)
        return cluster.call(preview_run(cluster, run.id, catalog, request, graph))

    return [_verdict(run, foresee) for run in reversed(runs)]


def _graph_of(
    run: Listing, journal: str, file: str | None, crew: Crew, menu: Callable[[], Menu]
) -> Node[Any]:
    """Built as `serve` or `resume` would build it."""
    if run.launch.kind == "submission":
        return menu().build(
            Submission.model_validate(run.launch.asked), is_checked=run.launch.is_checked
        )
    if run.launch.kind == "job":
        return Job.of_run(journal, run.id).build()
    refuse_an_evaluation(run)
    if file is None:
        raise GraphError("a program started it, so name its graph: dagflow check FILE.py[:NAME]")
    return Job(graph=file, crew=crew).build()


def _verdict(run: Listing, foresee: Callable[[Listing], Preview]) -> dict[str, Any]:
    try:
        found, error = foresee(run), None
    except DagflowError as problem:
        found, error = Preview(), str(problem)
    return {
        "id": run.id,
        "status": run.status,
        "ok": not (error or found.refused),
        **dataclasses.asdict(found),
        "changes": [each._asdict() for each in found.changes],
        "refused": [each._asdict() for each in found.refused],
        "error": error,
    }


def _text(verdict: dict[str, Any]) -> str:
    heading = f"{verdict['id']} ({verdict['status']})"
    if verdict["error"]:
        return f"{heading}: cannot go on: {verdict['error']}"
    lines = [f"{heading}: {'goes on' if verdict['ok'] else 'refused'}"]
    for label, key in (("changed", "changes"), ("refused", "refused")):
        lines += [f"  {label}: {each}" for each in _some([_said(**d) for d in verdict[key]])]
    if not verdict["ok"]:
        return "\n".join([*lines, f"  {verdict['advice']}."])
    lines.append(f"  keeps: {count(len(verdict['keeps']), 'finished task')}")
    lines += [
        f"  {key}: {', '.join(_some(verdict[key]))}" for key in ("runs", "asks") if verdict[key]
    ]
    return "\n".join(lines)


def _said(node: str, how: str) -> str:
    return f"{node!r} {how}"


def _some(items: list[str]) -> list[str]:
    more = len(items) - _MOST_LISTED
    return items if more <= 0 else [*items[:_MOST_LISTED], f"and {more:,} more"]
