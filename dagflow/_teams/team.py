"""A supervisor that only plans and merges: goal -> plan -> steps -> aggregation."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from typing_extensions import TypeVar

from dagflow._agents.agent import condenser_of
from dagflow._agents.calls import Models
from dagflow._agents.threads import Threader
from dagflow._errors import GraphError, PlanError
from dagflow._graph import Flow, Node, Retry, Task
from dagflow._graph.helm import helm_here
from dagflow._graph.spec import check_count, check_seconds
from dagflow._graph.tasks import with_role
from dagflow._plans.plan import Plan
from dagflow._plans.reader import read
from dagflow._plans.step import MAX_STEPS
from dagflow._plans.validation import input_problems, structure_problems
from dagflow._prompting import prompts
from dagflow._prompting.history import History, messages_of
from dagflow._prompting.text import complaint, inputs_with_files, labelled, to_data, to_text
from dagflow._teams.aggregation import Aggregator
from dagflow._teams.answers import check_aggregate
from dagflow._teams.growth import Growth
from dagflow._teams.planner import HISTORY, Brief, Planner
from dagflow._teams.routing import Roster
from dagflow._teams.streaming import Streamer
from dagflow._teams.toolset import Toolset
from dagflow._teams.wiring import Memory, Wirer, Work
from dagflow.models import Message

_PLANNED_STEPS = 20


T_co = TypeVar("T_co", covariant=True, default=Message)


class Team(Flow[T_co]):
    """Workers under a supervisor. `team(goal)` plans, runs the steps and merges their results.

    A worker is any task called as `(prompt, context)`, so also an `Agent` or another `Team`.
    A call may add `history=` or `thread=`.

    - `model`: plans and merges, unless `planner` or `aggregator` names another model for that job.
    - `aggregate`: a task that merges in place of a model, such as `vote()`.
    - `tools`: for steps to call directly, with no model call. Then `workers` may be empty.
    - `instructions`: house rules for the planner.
    - `output`: the type of the answer. With none, the answer is a `Message`.
    - `memory`: what a step sees. That is the results that it needs ("messages"), all that led to
      those ("blackboard"), or every earlier step ("conversation").
    - `replans`: how often it may plan again after a failure. Its planner may then plan in stages.
    - `stream`: start steps while the plan is being written.
    - `max_steps`: the most steps in a plan. By default the planner may write 20, and add 20.
    - `timeout`: seconds for each task in a step.
    - `retry`: for the model calls that plan and merge.
    - `name`, `description`, `skills`, `keywords`, `limit`: for a team that is itself a worker.
    """

    def __init__(
        self,
        workers: Iterable[Task[Any]] = (),
        *,
        model: Models | None = None,
        planner: Models | None = None,
        aggregator: Models | None = None,
        aggregate: Task[Any] | None = None,
        name: str = "team",
        description: str | None = None,
        skills: Iterable[str] | None = None,
        keywords: Iterable[str] = (),
        limit: int | None = None,
        memory: Memory = "messages",
        replans: int = 0,
        stream: bool = False,
        max_steps: int | None = None,
        timeout: float | None = 300,
        retry: int | Retry = 2,
        instructions: str = "",
        output: type[T_co] | None = None,
        tools: Iterable[Any] = (),
    ) -> None:
        self._roster = roster = Roster(workers, toolset=Toolset(name, tools))
        self.workers = roster.workers
        members = ", ".join([*(worker.name for worker in roster.workers), *roster.toolset.tools])
        super().__init__(
            self._start,
            name=name,
            description=prompts.TEAM.format(members=members)
            if description is None
            else description,
            skills=roster.skills if skills is None else skills,
            keywords=keywords,
            limit=limit,
            role="team",
            profile=self._profile,
            key=f"{name}.team",
        )
        if isinstance(aggregator, Task) or (aggregator is not None and aggregate is not None):
            raise GraphError(f"team {name!r} merges by aggregator=MODEL or by aggregate=TASK")
        if not isinstance(instructions, str):
            raise GraphError(f"the instructions of {name!r} must be text, not {instructions!r}")
        if aggregate is not None and output is not None:
            raise GraphError(
                f"output= of {name!r} is for a model that merges; leave out aggregate="
            )
        if aggregate is not None:
            check_aggregate(aggregate)
        planner, writer = planner or model, aggregate or aggregator or model
        if planner is None or writer is None:
            raise GraphError(
                f"team {name!r} needs model=, or planner= with aggregator= or aggregate="
            )
        check_count("replans", replans, least=0)
        if max_steps is not None:
            check_count("max_steps", max_steps)
        if timeout is not None:
            check_seconds("timeout", timeout)
        self._replans, self._memory = replans, memory
        self._most_in_all = max_steps
        self._max_steps = min(max_steps or MAX_STEPS, MAX_STEPS)
        self._planner = Planner(
            name, planner, roster, max_steps or _PLANNED_STEPS, retry, instructions, replans > 0
        )
        self._wirer = Wirer(name, roster, memory, timeout, may_block=replans > 0)
        self._aggregator = Aggregator(
            name,
            writer,
            retry,
            replans > 0,
            None if output is Message else output,
            roster,
            lambda work, trouble: self._growth.go_on(work, trouble),
        )
        self._growth: Growth = Growth(name, self._planner, self._wirer, self._aggregator)
        self._instructions = instructions
        self._threader = Threader(
            name, self._converse, condenser_of(self._planner.agent), self._profile
        )
        self._planning: Flow[Plan] = Flow(
            self._plan,
            name="plan",
            key=f"{name}.plan",
            role="planner",
            check=self.check,
            profile=self._planner.profile,
        )

        def executing(fn: Callable[..., Any]) -> Task[T_co]:
            key, profile = f"{name}.execute", lambda: {"memory": memory}
            # A cluster's stored runs have the name as an option.
            flow: Flow[T_co] = Flow(fn, name="execute", key=key, profile=profile)
            return with_role(flow.options(name=name), "team")

        self._executing = executing(self._execute)
        self._approving = executing(lambda *given: self._execute(*given, is_approved=True))
        self._approving._definition.variant = " approved"
        self._on_plan: Flow[Any] = Flow(self._add_steps, name="steps", key=f"{self.name}.steps")
        self._streamer = None
        if stream:
            self._streamer = Streamer(
                name, self._planner, self._wirer, self._on_plan, self._growth.replanning
            )

    def plan(self, goal: str | Node[str], context: Any = None) -> Node[Plan]:
        """A node whose value is a `Plan` that this team can run."""
        return self._planning(goal, context)

    def execute(
        self, plan: Plan | Node[Plan], context: Any = None, *, approve_changes: bool = False
    ) -> Node[T_co]:
        """A node that checks the plan, runs its steps and merges their results.

        With `approve_changes`, each later change of the plan waits for an approval.
        """
        return (self._approving if approve_changes else self._executing)(plan, context)

    def check(self, plan: Plan) -> Plan:
        """Raise `PlanError` unless this team can run the plan. Gives a copy with tidied names."""
        plan, problems = _reread(plan)
        others = {step.id: self._roster.respelt(step, {}) for step in plan.steps}
        plan.steps = [self._roster.respelt(step, others) for step in plan.steps]
        problems += structure_problems(plan.steps, (), self._max_steps)
        if problems := problems + self._roster.problems(plan.steps):
            raise PlanError(problems)
        return Plan(goal=plan.goal, steps=[self._roster.tidy(step) for step in plan.steps])

    def _profile(self) -> dict[str, Any]:
        return self._planner.profile() | {
            "memory": self._memory,
            "instructions": self._instructions,
        }

    def _start(
        self,
        goal: Any,
        context: Any = None,
        *,
        history: History | None = None,
        thread: str | None = None,
    ) -> Node[Any]:
        if thread is not None:
            return self._threader(thread, goal, context, history)
        return self._converse(goal, context, messages_of(history))

    def _converse(
        self, goal: Any, context: Any, history: tuple[Message, ...], *_: Any
    ) -> Node[Any]:
        given = inputs_with_files(goal, context)
        if history:
            given[HISTORY] = [*history]
        work = self._work(to_text(goal), given)
        if self._streamer:
            return self._streamer(work)
        return self._on_plan(work, self.plan(work.goal, given))

    def _plan(self, goal: Any, context: Any) -> Node[Plan]:
        return self._planner(Brief(to_text(goal), inputs_with_files(goal, context)))

    def _work(self, goal: str, context: dict[str, Any]) -> Work:
        return Work(goal, context, self._replans, helm_here())

    def _execute(self, plan: Plan, context: Any, *, is_approved: bool = False) -> Node[Message]:
        plan = self.check(plan)
        if problems := input_problems(plan.steps, labelled(context)):
            raise PlanError(problems)
        work = self._work(plan.goal, labelled(context))
        return self._add_steps(replace(work, is_approved=is_approved), plan)

    def _add_steps(self, work: Work, plan: Plan) -> Node[Message]:
        so_far = len(work.all_steps) + len(plan.steps)
        room = self._most_in_all - so_far if self._most_in_all else _PLANNED_STEPS
        return self._growth.add(replace(work, room=room), plan)


def supervisors_of(team: Team) -> tuple[Task[Any], Task[Any]]:
    """Who plans, and who merges."""
    return team._planner.agent, team._aggregator.writer


def _reread(plan: Any) -> tuple[Plan, list[str]]:
    """A plan may have been edited in place, or have come as text or JSON from an approval."""
    if not isinstance(plan, Plan):
        reading = read(plan if isinstance(plan, str) else json.dumps(to_data(plan)))
        return Plan(goal=reading.goal, steps=reading.steps), reading.problems
    try:
        return Plan.model_validate(plan.model_dump(warnings=False)), []
    except ValidationError as error:
        raise PlanError(f"the plan is malformed: {complaint(error)}") from None
