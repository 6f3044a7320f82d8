"""`advise`: which pattern suits a job, and what is weak in a design."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from dagflow._cli import options as flag
from dagflow._cli.files import read_or_load
from dagflow._cli.output import Exit, print_json, print_text, say
from dagflow._errors import DagflowError, GraphError, RunError
from dagflow._files import read_text
from dagflow._values.codec import showable

if TYPE_CHECKING:
    from dagflow._launch.crew import Crew


def advise(
    description: Annotated[
        str | None,
        Argument(help="The job, for a model to answer the questions and propose a team file."),
    ] = None,
    hierarchy: Annotated[
        bool, Option("--hierarchy", help="One supervisor can split the job and merge it.")
    ] = False,
    perspectives: Annotated[
        bool, Option("--perspectives", help="One question needs several views.")
    ] = False,
    independent: Annotated[
        bool, Option("--independent", help="The parts do not need each other's results.")
    ] = False,
    dynamic: Annotated[
        bool, Option("--dynamic", help="What to do next depends on what is found.")
    ] = False,
    consensus: Annotated[
        bool, Option("--consensus", help="The agents must come to one decision.")
    ] = False,
    priority: Annotated[
        Literal["speed", "quality", "cost"] | None,
        Option(case_sensitive=False, help="What matters most. Default: quality."),
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Save the proposed team in this new file."),
    ] = None,
    review: Annotated[
        str | None,
        Option(
            metavar="FILE_OR_RUN",
            help="Review a team file, a plan file, FILE.py[:NAME] or a run. "
            "--model adds a written review.",
        ),
    ] = None,
    team: flag.TeamFile = None,
    limit: flag.Limit = None,
    model: flag.Models = None,
    base_url: flag.BaseUrl = None,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    json: flag.Json = False,
) -> None:
    """Choose a pattern for a job, or review a design."""
    answers = {
        "has_clear_hierarchy": hierarchy,
        "needs_diverse_perspectives": perspectives,
        "tasks_are_independent": independent,
        "workflow_is_dynamic": dynamic,
        "needs_consensus": consensus,
        "priority": priority,
    }
    given = {question: answer for question, answer in answers.items() if answer}
    crew = flag.crew_of(model, base_url, team)
    if review is not None and (given or description or output):
        raise GraphError("--review takes no description, answers or --output; ask for each apart")
    if review is None and (team or limit):
        raise GraphError("--team and --limit are for a review; name its subject with --review")
    if review is None and not description and (output or model):
        raise GraphError('describe the job for the model, as in: dagflow advise "Triage bugs"')
    try:
        if review is None:
            _choose(description, given, crew, output, json)
        else:
            _review(review, crew, journal, limit, written=bool(model), json=json)
    except RunError as error:
        say(f"error: {error}", "red")
        raise SystemExit(Exit.FAILED) from None


COMMANDS = (advise,)


def _choose(
    description: str | None, given: dict[str, Any], crew: Crew, output: Path | None, json: bool
) -> None:
    from dagflow.patterns import choose_architecture

    if output and (output.exists() or not output.parent.is_dir()):
        raise GraphError(f"cannot write {output}; name a new file in a folder that exists")
    model = None if description is None else crew.model()
    advice = choose_architecture(**given, description=description, model=model)
    if json:
        print_json(showable(advice))
    elif advice.team_file and not output:
        print_text(f"{advice}\n\nTeam file:\n{advice.team_file.rstrip()}")
    else:
        print_text(str(advice))
    if output and advice.team_file:
        try:
            output.write_text(advice.team_file, encoding="utf-8")
        except OSError as error:
            raise GraphError(f"cannot write {output}: {error.strerror}") from None
        say(f"Saved {output}. Give it to `dagflow run` with --team.")


def _review(
    reference: str, crew: Crew, journal: str, limit: int | None, *, written: bool, json: bool
) -> None:
    from dagflow._launch.job import as_team
    from dagflow._plans import Plan
    from dagflow.patterns import review

    subject: Any
    if _lists_workers(Path(reference)):
        subject = flag.crew_of(team=Path(reference)).build(offline=True)
    else:
        subject = read_or_load(reference, journal)
    if crew.team and not isinstance(subject, Plan):
        raise GraphError("--team says who runs a plan; to review a team, give its file to --review")
    team = as_team(crew.build(offline=True)) if isinstance(subject, Plan) else None
    found = review(subject, team=team, limit=limit, model=crew.model() if written else None)
    return print_json(showable(found)) if json else print_text(str(found))


def _lists_workers(path: Path) -> bool:
    """Whether it is a team file. Any other, or a broken one, is left to the plan reader."""
    from dagflow._plans.step import MAX_SIZE
    from dagflow._plans.yaml_text import from_yaml

    try:
        data = from_yaml(read_text(path, MAX_SIZE))
    except DagflowError:
        return False
    return isinstance(data, dict) and any(key.lower() in ("workers", "pattern") for key in data)
