"""A job as data, kept with its run so that the id alone is enough to resume it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from pydantic import BaseModel, ValidationError

from dagflow._engine.budget import Budget
from dagflow._engine.settings import make_deps, new_id, with_user
from dagflow._errors import GraphError, JournalError, PlanError
from dagflow._graph import Node, Task, approval
from dagflow._graph.tasks import sink_of
from dagflow._journal.listing import Launch
from dagflow._launch.crew import Crew
from dagflow._launch.graph_file import instantiate, load_deps, load_graph
from dagflow._plans import Plan
from dagflow._plans.plan import PLAN_APPROVAL
from dagflow._plans.validation import input_problems
from dagflow._runs.run import Run, RunOptions, listing_of
from dagflow._system import shell_line
from dagflow._teams import Team
from dagflow.models import Message
from dagflow.models._file import File
from dagflow.models._http.endpoint import without_secrets

if TYPE_CHECKING:
    from dagflow._journal.listing import Listing
    from dagflow._temporal import Temporal

_MEMO_BYTES = 1_000_000  # A job is kept in its workflow's memo, of which Temporal allows 2 MB.


class Job(BaseModel):
    """A goal, a plan or a graph file, and who works on it. It never holds a key."""

    goal: str | None = None
    plan: Plan | None = None
    graph: str | None = None  # FILE.py[:NAME]
    thread: str | None = None
    tags: dict[str, str] = {}
    user: str | None = None
    deps: str | None = None  # FILE.py[:NAME]
    inputs: dict[str, str | File] = {}  # The material itself, since a file may change or go.
    crew: Crew = Crew()
    values: dict[str, Any] = {}  # Set by hand, by node.
    plan_only: bool = False
    approve_plan: bool = False
    limit: int | None = None
    timeout: float | None = None
    budget: Budget | None = None

    @classmethod
    def of_run(cls, place: str | Temporal, id: str) -> Job:
        listing = listing_of(place, id)
        if listing.launch.kind != "job":
            refuse_an_evaluation(listing)
            if listing.launch.kind == "submission":
                raise GraphError(
                    f"run {id!r} was submitted to the service, and goes on by itself while "
                    f"`dagflow serve` has this journal. If it has failed: POST /runs/{id}/retry"
                )
            raise GraphError(
                f"run {id!r} was not started from the command line; resume it from the program "
                f"that started it, or with: dagflow run --graph FILE.py --id {id}"
            )
        try:
            return cls.model_validate(listing.launch.asked)
        except ValidationError:
            raise JournalError(f"run {id!r} was started by a newer dagflow; upgrade") from None

    @property
    def title(self) -> str:
        return (
            self.goal
            or (self.plan and self.plan.goal)
            or os.path.basename(self.graph or "").removesuffix(":graph")
        )

    def build(self, *, offline: bool = False) -> Node[Any]:
        """An `offline` graph is only to look at."""
        self._check_goal()
        if self.graph is not None:
            return self.wire(load_graph(self.graph, self.crew, offline=offline))
        return self.give_to(self.crew.build(offline=offline), self.inputs or None)

    def wire(self, graph: Any) -> Node[Any]:
        """Give the goal, inputs and thread to what `load_graph` found."""
        given = {"context": self.inputs} if self.inputs else {}
        return instantiate(graph, self.goal, self._turn | given)

    def give_to(
        self, worker: Task[Any], context: Any = None, history: Sequence[Message] = ()
    ) -> Node[Any]:
        self._check_goal()
        if not (self.plan or self.plan_only or self.approve_plan):
            turn = self._turn | ({"history": history} if history else {})
            return worker(self.goal, context, **turn)
        if self.thread is not None:
            raise GraphError("a thread's turn is a goal; it takes no plan, nor approval of one")
        team = as_team(worker)
        if self.plan:
            _check_inputs(context, self.plan)
        plan = team.check(self.plan) if self.plan else team.plan(self.goal or "", context)
        if self.plan_only:
            return sink_of(plan)
        if self.approve_plan:
            asking: Node[Any] = approval(plan, "Run this plan?", name=PLAN_APPROVAL)
            asking._spec = asking._spec._replace(check=partial(_check_inputs, context))
            return team.execute(asking, context, approve_changes=True)
        return team.execute(plan, context)

    @property
    def _turn(self) -> dict[str, Any]:
        return {} if self.thread is None else {"thread": self.thread}

    def _check_goal(self) -> None:
        if self.goal is not None and not self.goal.strip():
            raise GraphError('the goal is empty; say what you want done, as in "Explain tides"')

    def prepare(self, place: str | Temporal, **options: Unpack[RunOptions]) -> Run[Any]:
        """On a cluster the workers call the models, so the client needs no key."""
        own: RunOptions = {"title": self.title, "limit": self.limit, "timeout": self.timeout}
        own |= {
            "budget": self.budget,
            "tags": (tags := with_user(self.tags, self.user or None)),
        }
        own |= (
            {"journal": place, "user": self.user} if isinstance(place, str) else {"cluster": place}
        )
        if self.values:
            own["values"] = self.values
        if self.deps is not None and "cluster" in own:
            raise GraphError("on a cluster the workers make the deps; give --deps to each of them")
        if (
            "cluster" in own
            and len(self.model_dump_json(include={"inputs"}).encode()) > _MEMO_BYTES
        ):
            raise GraphError("a cluster keeps at most 1 MB of --input; use less, or a journal")
        graph, id = self.build(offline="cluster" in own), options.get("id")
        if id is not None and isinstance(place, str):
            with suppress(JournalError):  # It is new, or the run itself will report the trouble.
                refuse_an_evaluation(listing_of(place, id))
        id = new_id() if id is None else id
        deps = make_deps(load_deps(self.deps), id, tags)
        run = Run(graph, **(own | options | {"id": id, "deps": deps}))
        run._session.launch = Launch("job", self.stored())
        return run

    def stored(self) -> dict[str, Any]:
        data = self.model_dump(mode="json", exclude_defaults=True)
        if self.crew.base_url:
            data["crew"]["base_url"] = without_secrets(self.crew.base_url)
        return data


def _check_inputs(context: Any, plan: Plan) -> None:
    if problems := input_problems(plan.steps, context or ()):
        raise PlanError(problems)


def refuse_an_evaluation(run: Listing) -> None:
    """Its cases and scorer are not kept with it, so its id is not enough to build its graph."""
    if run.launch.kind == "evaluation":
        raise GraphError(
            f"run {run.id!r} is an evaluation; to go on with it, give the same `dagflow eval` "
            f"command with --id {shell_line(run.id)}, or call evaluate() with that id"
        )


def as_team(worker: Task[Any]) -> Team:
    if not isinstance(worker, Team):
        raise GraphError(f"{worker.name!r} is a pattern with no supervisor, so it takes no plan")
    return worker
