"""The flags that several commands share."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dagflow._runtime.budget import Budget

if TYPE_CHECKING:
    from dagflow._app.crew import Crew
    from dagflow.cluster import Temporal

    Place = Path | Temporal  # Where runs are kept.

DEFAULT_JOURNAL = Path(".dagflow/runs.db")

RunId = Annotated[str, Argument(metavar="RUN", help="A run's id, as `dagflow runs` lists it.")]
Journal = Annotated[
    Path, Option(metavar="FILE", envvar="DAGFLOW_JOURNAL", help="The file that records runs.")
]
Cluster = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        envvar="DAGFLOW_CLUSTER",
        help="A Temporal cluster, as HOST:PORT, in place of the journal.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Limit = Annotated[int | None, Option(min=1, metavar="N", help="The most tasks at once.")]
Graphs = Annotated[
    list[str] | None,
    Option("--graph", metavar="FILE.py[:NAME]", help="Offer the graph in this file. Repeatable."),
]

Models = Annotated[
    list[str] | None,
    Option(
        "--model",
        metavar="NAME",
        help="A model's name, `local`, or `local:REPO_OR_PATH`. Repeat it for fallbacks. "
        "Default: DAGFLOW_MODEL.",
    ),
]
BaseUrl = Annotated[
    str | None, Option(metavar="URL", help="An OpenAI-compatible server. Default: OPENAI_BASE_URL.")
]
TeamFile = Annotated[
    Path | None,
    Option("--team", metavar="FILE", help="A team file, in place of the default team."),
]
Docs = Annotated[
    Path | None,
    Option(metavar="DIR", exists=True, file_okay=False, help="A folder for the researcher."),
]
AllowCode = Annotated[bool, Option("--allow-code", help="Let the coder run the code it writes.")]
Stream = Annotated[bool, Option("--stream", help="Start steps while the plan is being written.")]

BudgetTokens = Annotated[int | None, Option(min=0, metavar="N", help="The most tokens to spend.")]
BudgetCost = Annotated[
    float | None, Option(min=0, metavar="USD", help="The most dollars to spend.")
]
BudgetCalls = Annotated[int | None, Option(min=0, metavar="N", help="The most model calls.")]

Dot = Annotated[Path | None, Option(metavar="FILE", help="Write the run as Graphviz text.")]
Render = Annotated[
    Path | None, Option(metavar="FILE", help="Draw the run: .svg, .png, .pdf, .html, .mmd or .dot.")
]


def crew_of(
    models: list[str] | None = None,
    base_url: str | None = None,
    team: Path | None = None,
    docs: Path | None = None,
    allow_code: bool = False,
    stream: bool = False,
) -> Crew:
    """Fills in the environment and the working folder, which may differ on resume."""
    from dagflow._app.crew import Crew

    names = models or [name for name in [os.environ.get("DAGFLOW_MODEL", "").strip()] if name]
    names = [_anchored(name) for name in names]
    if not any(map(is_local, names)):
        base_url = base_url or os.environ.get("OPENAI_BASE_URL")
    return Crew(
        models=tuple(names),
        base_url=base_url,
        team=team and team.resolve(),
        docs=docs and docs.resolve(),
        allow_code=allow_code,
        stream=stream,
    )


def cluster_of(address: str | None) -> Temporal | None:
    if address is None:
        return None
    from dagflow.cluster import Temporal

    return Temporal(address)


def place_of(journal: Path, cluster: str | None) -> Place:
    return cluster_of(cluster) or journal


def budget_of(tokens: int | None, cost: float | None, calls: int | None) -> Budget | None:
    budget = Budget(tokens=tokens, cost=cost, calls=calls)
    return None if budget == Budget() else budget


def is_local(model: str) -> bool:
    return model.partition(":")[0].lower() == "local"


def _anchored(model: str) -> str:
    source = model.partition(":")[2]
    is_path = is_local(model) and os.path.exists(source)
    return f"local:{os.path.abspath(source)}" if is_path else model
