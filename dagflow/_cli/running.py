"""The commands that run something: `run`, `plan` and `resume`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from dagflow._cli import options as flag
from dagflow._cli.output import Exit, command_line, print_json, print_text, say
from dagflow._cli.sleeping import follow_through_short_delays, next_steps, resume_due
from dagflow._errors import DagflowError, GraphError, JournalError, Paused, RunError
from dagflow._history.lifecycle import AT_REST
from dagflow._runs.outcome import outcome_of
from dagflow._runs.run import Run

if TYPE_CHECKING:
    from dagflow._cli.options import Place
    from dagflow._launch.job import Job


def run(
    goal: Annotated[str | None, Argument(help="What you want done, in any language.")] = None,
    *,
    plan: Annotated[Path | None, Option(metavar="FILE", help="Run this plan file.")] = None,
    graph: Annotated[
        str | None, Option(metavar="FILE.py[:NAME]", help="Run the graph in this file.")
    ] = None,
    model: flag.Models = None,
    base_url: flag.BaseUrl = None,
    model_flags: flag.ModelFlags,
    team: flag.TeamFile = None,
    docs: flag.Docs = None,
    input: flag.Inputs = None,
    allow_code: flag.AllowCode = False,
    stream: flag.Stream = False,
    approve_plan: Annotated[
        bool, Option("--approve-plan", help="Accept, edit or reject the plan before it runs.")
    ] = False,
    limit: flag.Limit = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="Fail the run after this long.")
    ] = None,
    budget_flags: flag.BudgetFlags,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    cluster: flag.Cluster = None,
    id: Annotated[
        str | None, Option("--id", metavar="ID", help="Name the run. The same id resumes it.")
    ] = None,
    thread: Annotated[
        str | None, Option(metavar="NAME", help="Take the goal as a turn of this conversation.")
    ] = None,
    tag: flag.Tags = None,
    user: Annotated[
        str | None, Option("--user", metavar="ID", help="Whom it is for: its tag, and its threads.")
    ] = None,
    deps: flag.Deps = None,
    reuse: Annotated[
        str | None, Option(metavar="RUN", help="Start from that run's results.")
    ] = None,
    values: Annotated[
        list[str] | None,
        Option("--set", metavar="NODE=VALUE", help="Put this JSON or text in place of a node."),
    ] = None,
    on_change: flag.OnChange = "refuse",
    redo: flag.Redo = None,
    may_repeat: flag.MayRepeat = None,
    dot: flag.Dot = None,
    render: flag.Render = None,
    json: flag.Json = False,
) -> None:
    """Take a goal, a plan or a graph to an answer."""
    from dagflow._launch.graph_file import absolute
    from dagflow._launch.job import Job
    from dagflow._plans import Plan

    if goal is None and plan is None and graph is None:
        raise GraphError('give a goal, as in: dagflow run "Explain tides"; or --plan or --graph')
    if plan is not None and (goal is not None or graph is not None):
        raise GraphError("--plan brings its own goal and steps; leave out the goal and --graph")
    if graph is not None and (approve_plan or team or stream or allow_code):
        raise GraphError("a graph file builds its own team; leave out the flags for the team")
    if stream and (approve_plan or plan):
        raise GraphError("--stream starts steps before there is a whole plan; leave it out")
    crew = flag.crew_of(model, base_url, team, docs, allow_code, stream, model_flags.settings())
    job = Job(
        goal=goal,
        plan=None if plan is None else Plan.load(plan),
        graph=graph and absolute(graph),
        thread=thread,
        tags=flag.tags_of(tag),
        user=user,
        values=flag.values_of(values),
        deps=deps and absolute(deps, "deps"),
        inputs=flag.inputs_of(input, crew),
        crew=crew,
        approve_plan=approve_plan,
        limit=limit,
        timeout=timeout,
        budget=budget_flags.budget(),
    )
    place = flag.place_of(journal, cluster)
    prepared = job.prepare(
        place, id=id, reuse=reuse, on_change=on_change, redo=redo or (), may_repeat=may_repeat or ()
    )
    _conclude(prepared, job, place, dot=dot, render=render, json=json)


def plan(
    goal: Annotated[str, Argument(help="What you want done, in any language.")],
    *,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Save it, as JSON, YAML or DOT.")
    ] = None,
    model: flag.Models = None,
    base_url: flag.BaseUrl = None,
    model_flags: flag.ModelFlags,
    team: flag.TeamFile = None,
    docs: flag.Docs = None,
    input: flag.Inputs = None,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
) -> None:
    """Write a plan for a goal, and run none of its steps."""
    from dagflow._launch.job import Job
    from dagflow._plans.plan import as_data

    crew = flag.crew_of(model, base_url, team, docs, settings=model_flags.settings())
    job = Job(goal=goal, crew=crew, inputs=flag.inputs_of(input, crew), plan_only=True)
    prepared = job.prepare(journal)
    if code := _drive(prepared, job, journal):
        raise typer.Exit(code)
    made = prepared.result()
    if output is not None:
        try:
            made.save(output)
        except OSError as error:
            say(f"error: cannot write {output}: {error.strerror}", "red")
        else:
            onward = command_line("run", "--plan", str(output), place=journal)
            return say(f"Saved. Run it with the same model, inputs, --team and --docs: {onward}")
    print_json(as_data(made))
    raise typer.Exit(Exit.DONE if output is None else Exit.BAD_INPUT)


def resume(
    id: Annotated[str | None, Argument(metavar="[RUN]", help="The run's id.")] = None,
    *,
    due: Annotated[
        bool, Option("--due", help="Resume each run whose deadline, answer or signal has come.")
    ] = False,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Reopen a failed or cancelled run, or failed items.")
    ] = False,
    on_change: flag.OnChange = "refuse",
    may_repeat: flag.MayRepeat = None,
    deps: flag.Deps = None,
    model: flag.Models = None,
    base_url: flag.BaseUrl = None,
    model_flags: flag.ModelFlags,
    limit: flag.Limit = None,
    budget_flags: flag.BudgetFlags,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    cluster: flag.Cluster = None,
    dot: flag.Dot = None,
    render: flag.Render = None,
    json: flag.Json = False,
) -> None:
    """Go on with a run. Finished work is not repeated."""
    from dagflow._launch.graph_file import absolute
    from dagflow._launch.job import Job
    from dagflow.models._spec import all_anthropic, is_local

    place = flag.place_of(journal, cluster)

    def go_on(id: str) -> None:
        job = Job.of_run(place, id)
        if model or base_url:
            names = model or [*job.crew.models]
            moved = all_anthropic(names) != all_anthropic(job.crew.models)
            moved |= any(map(is_local, model or ()))
            other = flag.crew_of(names, base_url or (None if moved else job.crew.base_url))
            kept = {
                key: value for key, value in job.crew.settings.items() if key != "api" or not moved
            }
            changes = {"models": other.models, "base_url": other.base_url, "settings": kept}
            job.crew = job.crew.model_copy(update=changes)
        settings = model_flags.settings()
        job.crew = job.crew.model_copy(update={"settings": job.crew.settings | settings})
        job.limit = limit or job.limit
        job.deps = absolute(deps, "deps") if deps else job.deps
        job.budget = budget_flags.budget(job.budget)
        prepared = job.prepare(
            place,
            id=id,
            retry_failed=retry_failed,
            on_change=on_change,
            may_repeat=may_repeat or (),
        )
        _conclude(prepared, job, place, dot=dot, render=render, json=json)

    if due == (id is not None):
        raise GraphError("name the run to resume, or else give --due")
    return resume_due(place, go_on) if id is None else go_on(id)


COMMANDS = (run, plan, resume)


def _conclude(
    run: Run[Any], job: Job, place: Place, *, dot: Path | None, render: Path | None, json: bool
) -> None:
    from dagflow._launch.report import result_of, status_of
    from dagflow._views.files import write

    code = _drive(run, job, place)
    result = result_of(run)
    if json:
        print_json(status_of(run) | result)
    elif result["answer"] is not None:
        print_text(result["answer"])
    if result["partial"]:
        lacks = f"missing: {', '.join(result['missing'])}" if result["missing"] else "cut off"
        say(f"The answer is partial ({lacks}).", "yellow")
        code = Exit.PARTIAL
    try:
        if dot is not None:
            write(dot, run.to_dot().encode())
        if render is not None:
            run.render(render)
    except DagflowError as error:
        again = command_line("draw", run.id, "-o", "FILE", place=place)
        raise DagflowError(f"{error}\nThe run is kept; draw it with: {again}") from None
    raise typer.Exit(code)


def _drive(run: Run[Any], job: Job, place: Place) -> Exit:
    """Run with progress on stderr, and say what to do next if there is no answer."""
    from dagflow._cli.plan_review import review_plan
    from dagflow._views.text import spent

    resume = command_line("resume", run.id, place=place)
    try:
        say(f"run {run.id}", "dim")
        follow_through_short_delays(run)
        while job.approve_plan and review_plan(run, job):
            follow_through_short_delays(run)
        run._runner.wait(lambda: outcome_of(run, run._session), AT_REST)
    except KeyboardInterrupt:
        run._runner.stop()
        onward = "Go on" if isinstance(place, str) else "The run goes on. Follow it"
        say(f"Interrupted. {onward} with: {resume}", "yellow")
        return Exit.INTERRUPTED
    except Paused as paused:
        say("\n".join([f"Paused: {paused}.", *next_steps(run, place)]), "yellow")
        return Exit.PAUSED
    except RunError as error:
        with run._folded() as fold:
            broke = fold.error is not None and fold.error.code == "over_budget"
        flags = "and a larger --budget-tokens, -cost or -calls" if broke else "--retry-failed"
        say(f"error: {error}", "red")
        say(f"To go on from there: {resume} {flags}", "dim")
        return Exit.FAILED
    except JournalError as error:
        if not run._runner.has_opened:
            raise
        say(f"error: {error}", "red")
        return Exit.FAILED
    if used := spent(run.usage):
        say(", ".join(used), "dim")
    return Exit.DONE
