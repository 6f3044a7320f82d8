"""The `eval` command."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from dagflow._cli import options as flag
from dagflow._cli.output import Exit, print_json, print_text, say
from dagflow._cli.sleeping import ways_to_answer
from dagflow._engine.settings import make_deps, new_id
from dagflow._errors import GraphError, Paused, RunError
from dagflow._graph import Flow, Node, Task
from dagflow._runs.run import RunOptions
from dagflow._system import shell_line

if TYPE_CHECKING:
    from dagflow._evaluation.cases import Case
    from dagflow._evaluation.result import Evaluation
    from dagflow._evaluation.running import Evaluator
    from dagflow._launch.crew import Crew

_SCORERS = ("contains", "exact", "number")


def eval(
    cases: Annotated[
        str, Argument(metavar="CASES", help="A .jsonl, .json or .csv file, or FILE.py[:NAME].")
    ],
    *,
    team: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Evaluate this team file. Repeatable.")
    ] = None,
    graph: Annotated[
        list[str] | None, Option(metavar="FILE.py[:NAME]", help="Evaluate this graph. Repeatable.")
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Repeat it to try each team and graph on each model."),
    ] = None,
    solo: Annotated[
        bool, Option("--solo", help="Also ask each model alone. With no team or graph, only that.")
    ] = False,
    score: Annotated[
        str | None,
        Option(metavar="SCORER", help="contains (the default), exact, number or FILE.py[:NAME]."),
    ] = None,
    judge: Annotated[
        str | None, Option(metavar="MODEL", help="Have this model score the answers.")
    ] = None,
    criteria: Annotated[
        str | None, Option(metavar="TEXT", help="What the judge asks of an answer.")
    ] = None,
    fail_under: Annotated[
        float | None,
        Option(metavar="SCORE", help="Exit with 1 if any variant scores less, such as 0.8."),
    ] = None,
    output: Annotated[
        list[Path] | None,
        Option("--output", "-o", metavar="FILE", help="Save .html, .svg, .csv or .json."),
    ] = None,
    at_once: Annotated[
        int, Option(min=1, metavar="N", help="The most rows that are worked on together.")
    ] = 8,
    id: Annotated[
        str | None, Option("--id", metavar="ID", help="Name the run. The same id resumes it.")
    ] = None,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="With --id, run the rows that failed again.")
    ] = False,
    base_url: flag.BaseUrl = None,
    model_flags: flag.ModelFlags,
    docs: flag.Docs = None,
    allow_code: flag.AllowCode = False,
    stream: flag.Stream = False,
    deps: flag.Deps = None,
    limit: flag.Limit = None,
    budget_flags: flag.BudgetFlags,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    json: flag.Json = False,
) -> None:
    """Score teams, graphs or models on the same cases, and compare them."""
    from dagflow._evaluation.result import data_of, format_of
    from dagflow._evaluation.running import Evaluator
    from dagflow._launch.graph_file import load_deps

    for path in output or ():
        format_of(path)
        if path.resolve() == Path(cases).resolve():
            raise GraphError(f"--output would overwrite the cases in {path}; name another file")
    if retry_failed and id is None:
        raise GraphError("--retry-failed needs the --id of the evaluation whose rows failed")
    settings = model_flags.settings()

    def crew_of(model: str | None, team: Path | None) -> Crew:
        models = [model] if model else None
        return flag.crew_of(models, base_url, team, docs, allow_code, stream, settings)

    given = _cases(cases)
    scorer = _scorer(score, judge, criteria, base_url)
    variants = _variants(team or [], graph or [], model or [], solo, crew_of, given[0])
    id = new_id() if id is None else id
    options: RunOptions = {
        "id": id,
        "journal": journal,
        "limit": limit,
        "budget": budget_flags.budget(),
        "deps": make_deps(load_deps(deps), id, {}),
        "retry_failed": retry_failed,
    }
    evaluator = Evaluator(variants, given, scorer, at_once, options)
    code, found = _drive(evaluator, journal), evaluator.found()
    if json:
        print_json(data_of(found))
    else:
        print_text(str(found))
    for path in output or ():
        found.save(path)
    raise typer.Exit(code or _verdict(found, fail_under))


COMMANDS = (eval,)


def _cases(reference: str) -> list[Case]:
    from dagflow._evaluation.cases import cases_of, read_cases
    from dagflow._launch.graph_file import load_named, split

    if split(reference)[0].suffix.lower() != ".py":
        return read_cases(Path(reference))
    return cases_of(load_named(reference, "cases"))


def _scorer(
    score: str | None, judge: str | None, criteria: str | None, base_url: str | None
) -> Any:
    from dagflow import scorers
    from dagflow._launch.graph_file import load_named

    if judge is not None:
        if score is not None:
            raise GraphError("--judge is a scorer; leave out --score")
        return scorers.judge(flag.crew_of([judge], base_url).model(), criteria=criteria)
    if criteria is not None:
        raise GraphError("--criteria are for a judge; add --judge MODEL")
    if score is None or score.lower() in _SCORERS:
        return getattr(scorers, (score or _SCORERS[0]).lower())
    if ".py" not in score.lower():
        raise GraphError(
            f"--score takes {', '.join(_SCORERS)} or FILE.py[:NAME], not {score!r}; "
            "for a judging model, use --judge MODEL"
        )
    return load_named(score, "score")


def _variants(
    teams: list[Path],
    graphs: list[str],
    models: list[str],
    solo: bool,
    crew_of: Callable[[str | None, Path | None], Crew],
    sample: Case,
) -> dict[str, Task[Any]]:
    from dagflow._agents import Agent
    from dagflow._launch.graph_file import load_graph, name_of

    # Files of one name, in several folders, go by their paths.
    short = [path.stem for path in teams] + [*map(name_of, graphs)]
    long = [*map(str, teams), *graphs]
    names = [b if short.count(a) > 1 else a for a, b in zip(short, long, strict=True)]
    found: list[tuple[str, Task[Any]]] = []
    for model in models or [""]:
        crew, on = crew_of(model, None), f" ({model})" if model else ""
        built = [crew_of(model, path).build() for path in teams]
        built += [_as_task(load_graph(graph, crew), graph, sample) for graph in graphs]
        found += zip([name + on for name in names], built, strict=True)
        if solo or not names:
            alone = Agent("solo", model=crew.model())
            found.append((crew.models[0], alone))
    if len(variants := dict(found)) < len(found):
        raise GraphError("a team, graph or model is given twice; give each once")
    return variants


def _as_task(graph: Any, reference: str, sample: Case) -> Task[Any]:
    from dagflow._launch.graph_file import instantiate

    def wire(goal: Any, context: Any = None) -> Node[Any]:
        return instantiate(graph, goal, {} if context is None else {"context": context})

    try:
        wire(sample.input, sample.context)
    except GraphError as error:
        raise GraphError(f"{reference} cannot take a case as its goal: {error}") from None
    return graph if isinstance(graph, Task) else Flow(wire, name="graph")


def _drive(evaluator: Evaluator, journal: str) -> Exit:
    id = evaluator.run.id
    again = f"the same command with --id {shell_line(id)}"
    say(f"run {id}", "dim")
    try:
        shortfall = evaluator.finish(progress=True)
    except KeyboardInterrupt:
        evaluator.run._runner.stop()
        say(f"Interrupted. To go on, give {again}", "yellow")
        return Exit.INTERRUPTED
    except Paused as paused:
        steps = [*ways_to_answer(paused.run, journal), f"Then give {again}"]
        say("\n".join([f"Paused: {paused}.", *steps]), "yellow")
        return Exit.PAUSED
    except RunError as error:
        say(f"error: {error}", "red")
        say(f"To go on from there, give {again} --retry-failed", "dim")
        return Exit.FAILED
    if shortfall is None:
        return Exit.DONE
    say(f"Unfinished: {shortfall}.\nGive {again} and a larger budget", "yellow")
    return Exit.PARTIAL


def _verdict(found: Evaluation, least: float | None) -> Exit:
    if all(row.error for row in found.rows):
        say("error: every row failed", "red")
        return Exit.FAILED
    # A mean of fractions may miss the mark by a rounding error.
    low = [s for s in found.summary.values() if least is not None and not s.score + 1e-12 >= least]
    for summary in low:
        say(f"{summary.variant} scores {summary.score:.6g}, which is under {least:g}", "red")
    return Exit.FAILED if low else Exit.DONE
