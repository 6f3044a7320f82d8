"""The flags that several commands share."""

from __future__ import annotations

import functools
import inspect
import json
import os
import re
from collections.abc import Callable
from dataclasses import replace
from inspect import Parameter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, get_type_hints

from typer import Argument, Option

from dagflow._engine import settings
from dagflow._engine.budget import Budget
from dagflow._errors import GraphError
from dagflow._values.plain import read_json

if TYPE_CHECKING:
    from dagflow._launch.crew import Crew
    from dagflow.cluster import Temporal

    Place = str | Temporal  # Where runs are kept. A journal's URL may hold a password.


def with_groups_expanded(command: Callable[..., None]) -> Callable[..., None]:
    """Each field of a `NamedTuple` parameter becomes a flag, in that parameter's place.

    Such a parameter has no default, so it must come after a `*`.
    """
    signature = inspect.signature(command, eval_str=True)
    groups: dict[str, Any] = {}
    flags: list[Parameter] = []
    for parameter in signature.parameters.values():
        if hasattr(parameter.annotation, "_fields"):
            groups[parameter.name] = parameter.annotation
            flags += _flags_in(parameter.annotation)
        else:
            flags.append(parameter)

    @functools.wraps(command)
    def expanded(**given: Any) -> None:
        grouped = {name: group(*map(given.pop, group._fields)) for name, group in groups.items()}
        command(**given, **grouped)

    # Typer reads both of these.
    expanded.__signature__ = signature.replace(parameters=flags)  # type: ignore[attr-defined]
    expanded.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return expanded


@functools.cache
def _flags_in(group: Any) -> list[Parameter]:
    defaults = group._field_defaults
    return [
        Parameter(name, Parameter.KEYWORD_ONLY, default=defaults[name], annotation=hint)
        for name, hint in get_type_hints(group, include_extras=True).items()
    ]


DEFAULT_JOURNAL = ".dagflow/runs.db"

RunId = Annotated[str, Argument(metavar="RUN", help="A run's id, as `dagflow runs` lists it.")]
Journal = Annotated[
    str,
    Option(
        metavar="FILE|URL",
        envvar="DAGFLOW_JOURNAL",
        help="Where runs are recorded: a file, or a postgresql:// URL.",
    ),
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
OnChange = Annotated[
    settings.OnChange,
    Option(help="If a run's graph has changed: refuse it, or continue and keep finished work."),
]
Redo = Annotated[
    list[str] | None,
    Option(metavar="NODE", help="With --reuse, run this node again all the same. Repeatable."),
]
MayRepeat = Annotated[
    list[str] | None,
    Option(metavar="NODE", help="Let --on-change run this finished node again. Repeatable."),
]
Deps = Annotated[
    str | None,
    Option(
        metavar="FILE.py[:NAME]", help="A function that makes a run's deps from its id and tags."
    ),
]
Tags = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="Keep it with the run. Repeatable.")
]
Token = Annotated[
    str | None,
    Option(metavar="T", help="What clients must send. Default: DAGFLOW_TOKEN, or a new one."),
]
Graphs = Annotated[
    list[str] | None,
    Option("--graph", metavar="FILE.py[:NAME]", help="Offer the graph in this file. Repeatable."),
]

Models = Annotated[
    list[str] | None,
    Option(
        "--model",
        metavar="NAME",
        help="A model's name, `anthropic:NAME`, `local`, or `local:REPO_OR_PATH`. "
        "Repeat it for fallbacks. Default: DAGFLOW_MODEL.",
    ),
]
BaseUrl = Annotated[
    str | None, Option(metavar="URL", help="The models' server. Default: OPENAI_BASE_URL.")
]
Reasoning = Annotated[
    str | None,
    Option(metavar="EFFORT", help="none, minimal, low, medium, high, xhigh or max."),
]
MaxTokens = Annotated[int | None, Option(min=1, metavar="N", help="The longest reply of a model.")]
Temperature = Annotated[float | None, Option(metavar="T", help="The models' temperature.")]
Api = Annotated[
    str | None, Option(metavar="NAME", help="chat or responses. Default: what the server asks for.")
]
ExtraBody = Annotated[
    str | None, Option(metavar="JSON", help="More fields for every request to a model.")
]
TeamFile = Annotated[
    Path | None,
    Option("--team", metavar="FILE", help="A team file, in place of the default team."),
]
Docs = Annotated[
    Path | None,
    Option(metavar="DIR", exists=True, file_okay=False, help="A folder for the researcher."),
]
Inputs = Annotated[
    list[str] | None,
    Option(
        "--input",
        metavar="FILE",
        help="Material for the goal: text, a PDF or an image. `-` is stdin. Repeatable.",
    ),
]
AllowCode = Annotated[bool, Option("--allow-code", help="Let the coder run the code it writes.")]
Stream = Annotated[bool, Option("--stream", help="Start steps while the plan is being written.")]

BudgetTokens = Annotated[int | None, Option(min=0, metavar="N", help="The most tokens to spend.")]
BudgetCost = Annotated[
    float | None, Option(min=0, metavar="USD", help="The most dollars to spend.")
]
BudgetCalls = Annotated[int | None, Option(min=0, metavar="N", help="The most model calls.")]


class ModelFlags(NamedTuple):
    """A group of flags."""

    reasoning: Reasoning = None
    max_tokens: MaxTokens = None
    temperature: Temperature = None
    api: Api = None
    extra_body: ExtraBody = None

    def settings(self) -> dict[str, Any]:
        """Those that were given. They are stored with the run."""
        from dagflow.models._options import APIS, EFFORTS, check_choice, check_temperature

        given = {name: value for name, value in self._asdict().items() if value is not None}
        for name, choices in (("reasoning", EFFORTS), ("api", APIS)):
            if name in given:
                given[name] = given[name].lower()
                check_choice(f"--{name}", given[name], choices)
        check_temperature(self.temperature)
        if self.extra_body is not None:
            given["extra_body"] = _fields(self.extra_body)
        return given


class BudgetFlags(NamedTuple):
    budget_tokens: BudgetTokens = None
    budget_cost: BudgetCost = None
    budget_calls: BudgetCalls = None

    def budget(self, earlier: Budget | None = None) -> Budget | None:
        """Raising one cap leaves the `earlier` others in force."""
        given = {"tokens": self.budget_tokens, "cost": self.budget_cost, "calls": self.budget_calls}
        changes: dict[str, Any] = {name: most for name, most in given.items() if most is not None}
        budget = replace(earlier or Budget(), **changes)
        return None if budget == Budget() else budget


Dot = Annotated[Path | None, Option(metavar="FILE", help="Write the run as Graphviz text.")]


def _drawable(path: Path | None) -> Path | None:
    """Refuses a format before the run spends anything."""
    if path is not None:
        from dagflow._views.files import suffix_of

        suffix_of(path)
    return path


Render = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Draw the run: .svg, .png, .pdf, .html, .mmd or .dot.",
        callback=_drawable,
    ),
]


def tags_of(pairs: list[str] | None) -> dict[str, str]:
    tags: dict[str, str] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not (name and equals) or tags.setdefault(name, value) != value:
            raise GraphError(f"--tag takes NAME=VALUE, with one value for each name, not {pair!r}")
    return tags


def values_of(pairs: list[str] | None) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for pair in pairs or ():
        node, equals, text = pair.partition("=")
        if not (node and equals) or node in values:
            raise GraphError(f"--set takes NODE=VALUE, with one value for each node, not {pair!r}")
        try:
            values[node] = read_json(text)
        except ValueError as error:
            if text.lstrip().startswith(("[", "{")):
                raise GraphError(f"--set {node} is not valid JSON: {error}; quote text") from None
            values[node] = text
    return values


def crew_of(
    models: list[str] | None = None,
    base_url: str | None = None,
    team: Path | None = None,
    docs: Path | None = None,
    allow_code: bool = False,
    stream: bool = False,
    settings: dict[str, Any] | None = None,
) -> Crew:
    """Fills in the environment and the working folder, which may differ on resume."""
    from dagflow._launch.crew import Crew
    from dagflow.models._spec import all_anthropic, is_local

    names = models or [name for name in [os.environ.get("DAGFLOW_MODEL", "").strip()] if name]
    names = [_anchored(name) if is_local(name) else name for name in names]
    if not (any(map(is_local, names)) or all_anthropic(names)):
        base_url = base_url or os.environ.get("OPENAI_BASE_URL")
    return Crew(
        models=tuple(names),
        base_url=base_url,
        team=team and team.resolve(),
        docs=docs and docs.resolve(),
        allow_code=allow_code,
        stream=stream,
        settings=settings or {},
    )


def inputs_of(paths: list[str] | None, crew: Crew) -> dict[str, Any]:
    if not paths:
        return {}
    from dagflow._launch.inputs import read_inputs
    from dagflow.models._spec import is_local

    return read_inputs(paths, text_only=crew.team is None and any(map(is_local, crew.models)))


def _fields(text: str) -> Any:
    try:
        fields = read_json(text)
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        raise GraphError("""--extra-body takes a JSON object, such as '{"seed": 7}'""")
    if re.search(r'(api.?key|secret|password|authorization)\w*":', json.dumps(fields), re.I):
        raise GraphError("--extra-body is stored with the run, so it may hold no key or password")
    return fields


def cluster_of(address: str | None) -> Temporal | None:
    if address is None:
        return None
    from dagflow.cluster import Temporal

    return Temporal(address)


def place_of(journal: str, cluster: str | None) -> Place:
    return cluster_of(cluster) or journal


def _anchored(local: str) -> str:
    source = local.partition(":")[2]
    return f"local:{os.path.abspath(source)}" if os.path.exists(source) else local
