"""`dagflow check --run` and `--unfinished`: whether recorded runs go on under today's code."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dagflow._app.crew import Crew
from dagflow._app.job import Job
from dagflow._cli.output import print_json, print_text
from dagflow._cli.serving import offered
from dagflow._engine.preview import Preview, preview
from dagflow._engine.settings import OnChange, Settings
from dagflow._errors import DagflowError, GraphError
from dagflow._graph import Node
from dagflow._history.records import ENDED
from dagflow._journal.store import Listing, Store
from dagflow._runs.local_session import LocalSession
from dagflow._views.text import count
from dagflow.cluster._service.submission import Menu, Submission

_MOST_LISTED = 10


def check_runs(
    journal: Path,
    id: str | None,
    *,
    file: str | None,
    crew: Crew,
    graphs: list[str],
    on_change: OnChange,
    redo: list[str],
    json: bool,
) -> bool:
    """Prints a verdict on one run, or on each that is unfinished. True if all would go on."""
    store = Store.at(journal)
    with store.held():
        listings = [store.get(id)] if id else [r for r in store.runs() if r.status not in ENDED]
        menu = functools.cache(lambda: Menu(*offered(crew, graphs, offline=False)))
        verdicts = []
        for listing in reversed(listings):
            # A run that has ended is checked as `resume --retry-failed` would take it.
            settings = Settings(
                listing.id,
                journal=journal,
                on_change=on_change,
                redo=tuple(redo),
                retry_failed=True,
            )
            try:
                session = LocalSession(_graph_of(listing, journal, file, crew, menu), settings)
                session.refresh()
                found, error = preview(session.opening()), None
            except DagflowError as problem:
                found, error = Preview(), str(problem)
            verdicts.append(_verdict(listing, found, error))
    if json:
        print_json(verdicts)
    else:
        print_text("\n".join(map(_text, verdicts)) or "No run is unfinished.")
    return all(verdict["ok"] for verdict in verdicts)


def _graph_of(
    run: Listing, journal: Path, file: str | None, crew: Crew, menu: Callable[[], Menu]
) -> Node[Any]:
    """Built as `serve` or `resume` would build it."""
    launch = run.launch if isinstance(run.launch, dict) else {}
    if "submission" in launch:
        return menu().build(Submission.model_validate(launch["submission"]))
    if "job" in launch:
        return Job.of_run(journal, run.id).build()
    if file is None:
        raise GraphError("a program started it, so name its graph: dagflow check FILE.py[:NAME]")
    return Job(graph=file, crew=crew).build()


def _verdict(run: Listing, found: Preview, error: str | None) -> dict[str, Any]:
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
