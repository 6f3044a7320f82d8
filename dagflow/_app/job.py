"""A job as data, kept with its run so that the id alone is enough to resume it."""

from __future__ import annotations

import inspect
import os
from typing import Any, Literal, Unpack
from urllib.parse import urlsplit

from pydantic import BaseModel, ValidationError

from dagflow._app.crew import Crew
from dagflow._app.graph_file import blamed_on, load_graph
from dagflow._errors import GraphError, JournalError
from dagflow._graph import Node, Task, approval
from dagflow._journal.store import Store
from dagflow._runtime.local import LocalSession
from dagflow._runtime.run import Run, sink_of
from dagflow._runtime.settings import RunOptions
from dagflow._team import Plan, Team

PLAN_APPROVAL = "approve-plan"


class Job(BaseModel):
    """A goal, a plan or a graph file, and who works on it. It never holds a key."""

    version: Literal[1] = 1
    goal: str | None = None
    plan: Plan | None = None
    graph: str | None = None  # FILE.py[:NAME]
    crew: Crew = Crew()
    plan_only: bool = False
    approve_plan: bool = False
    limit: int | None = None
    timeout: float | None = None

    @classmethod
    def of_run(cls, journal: os.PathLike[str], id: str) -> Job:
        launch = Store.at(journal).get(id).launch
        if not isinstance(launch, dict) or "job" not in launch:
            raise GraphError(
                f"run {id!r} was not started from the command line; resume it from the program "
                f"that started it, or with: dagflow run --graph FILE.py --id {id}"
            )
        try:
            return cls.model_validate(launch["job"])
        except ValidationError:
            raise JournalError(f"run {id!r} was started by a newer dagflow; upgrade") from None

    @property
    def title(self) -> str:
        return (
            self.goal
            or (self.plan and self.plan.goal)
            or os.path.basename(self.graph or "").removesuffix(":graph")
        )

    def build(self, worker: Task[Any] | None = None, *, offline: bool = False) -> Node[Any]:
        """`worker` saves building the crew again. An `offline` graph is only to look at."""
        if self.goal is not None and not self.goal.strip():
            raise GraphError('the goal is empty; say what you want done, as in "Explain tides"')
        if self.graph is not None:
            return self._from_file(load_graph(self.graph), offline)
        worker = worker or self.crew.build(offline=offline)
        if not (self.plan or self.plan_only or self.approve_plan):
            return worker(self.goal, None)
        team = as_team(worker)
        plan: Plan | Node[Plan] = team.check(self.plan) if self.plan else team.plan(self.goal or "")
        if self.plan_only:
            return sink_of(plan)
        if self.approve_plan:
            plan = approval(plan, "Run this plan?", name=PLAN_APPROVAL)
        return team.execute(plan)

    def _from_file(self, found: Any, offline: bool) -> Node[Any]:
        if isinstance(found, Task):
            return found() if self.goal is None else found(self.goal)
        takes = inspect.signature(found).parameters if inspect.isfunction(found) else {}
        if self.goal is not None and "goal" not in takes:
            raise GraphError(f"{self.graph} takes no goal; leave the goal out")
        if not inspect.isfunction(found):
            return sink_of(found)
        given: dict[str, Any] = {"goal": self.goal, "docs": self.crew.docs}
        given = {name: value for name, value in given.items() if name in takes and value}
        if "model" in takes and (
            self.crew.models or takes["model"].default is inspect.Parameter.empty
        ):
            given["model"] = self.crew.model(offline=offline)
        with blamed_on(self.graph or ""):
            return sink_of(found(**given))

    def prepare(self, **options: Unpack[RunOptions]) -> Run[Any]:
        own: RunOptions = {"title": self.title, "limit": self.limit, "timeout": self.timeout}
        return with_launch(Run(self.build(), **(own | options)), {"job": self.stored()})

    def stored(self) -> dict[str, Any]:
        data = self.model_dump(mode="json", exclude_defaults=True)
        data["version"] = self.version
        if self.crew.base_url:  # A key may hide in a URL's user, password or query.
            url = urlsplit(self.crew.base_url)
            public = url._replace(netloc=url.netloc.rpartition("@")[2], query="", fragment="")
            data["crew"]["base_url"] = public.geturl()
        return data


def with_launch(run: Run[Any], launch: dict[str, Any]) -> Run[Any]:
    """Have the journal keep `launch` with the run."""
    if isinstance(run._session, LocalSession):
        run._session.launch = launch
    return run


def as_team(worker: Task[Any]) -> Team:
    if not isinstance(worker, Team):
        raise GraphError(f"{worker.name!r} is a pattern with no supervisor, so it takes no plan")
    return worker
