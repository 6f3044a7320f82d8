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
from dagflow._graph import Flow, Node, Outcome, Retry, Task
from dagflow._graph.internal import tolerate
from dagflow._graph.spec import check_count, check_seconds
from dagflow._graph.tasks import with_role
from dagflow._plans.plan import Plan
from dagflow._plans.reader import read
from dagflow._plans.step import MAX_STEPS, text_of
from dagflow._plans.validation import input_problems, ordered, structure_problems
from dagflow._prompting import prompts
from dagflow._prompting.history import History, messages_of
from dagflow._prompting.text import complaint, inputs_with_files, labelled, to_data, to_text
from dagflow._teams.aggregation import Aggregator, sort_out
from dagflow._teams.answers import check_aggregate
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
    - `replans`: how often the unfinished part may be planned again.
    - `stream`: start steps while the plan is being written.
    - `max_steps`: the most steps in a plan. By default, the planner may write 20.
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
        self._max_steps = min(max_steps or MAX_STEPS, MAX_STEPS)
        self._planner = Planner(
            name, planner, roster, max_steps or _PLANNED_STEPS, retry, instructions
        )
        self._wirer = Wirer(name, roster, memory, timeout, may_block=replans > 0)
        self._aggregator = Aggregator(
            name,
            writer,
            retry,
            replans > 0,
            None if output is Message else output,
            roster,
            self._replan,
        )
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
        self._replanning = with_role(self._flow(self._plan_rest, "replan"), "planner")
        executing: Flow[T_co] = Flow(
            self._execute, name="execute", key=f"{name}.execute", profile=lambda: {"memory": memory}
        )
        self._executing = with_role(executing.options(name=name), "team")
        self._on_plan = self._flow(self._add_steps, "steps")
        self._on_outcomes = self._flow(self._review, "review")
        self._on_replan = self._flow(self._revise, "revise")
        self._streamer = None
        if stream:
            self._streamer = Streamer(
                name, self._planner, self._wirer, self._on_plan, self._replanning
            )

    def plan(self, goal: str | Node[str], context: Any = None) -> Node[Plan]:
        """A node whose value is a `Plan` that this team can run."""
        return self._planning(goal, context)

    def execute(self, plan: Plan | Node[Plan], context: Any = None) -> Node[T_co]:
        """A node that checks the plan, runs its steps and merges their results."""
        return self._executing(plan, context)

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

    def _flow(self, fn: Callable[..., Any], name: str) -> Flow[Any]:
        return Flow(fn, name=name, key=f"{self.name}.{name}")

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
        work = Work(to_text(goal), given, self._replans)
        if self._streamer:
            return self._streamer(work)
        return self._on_plan(work, self.plan(work.goal, given))

    def _plan(self, goal: Any, context: Any) -> Node[Plan]:
        return self._planner(Brief(to_text(goal), inputs_with_files(goal, context)))

    def _plan_rest(self, work: Work, results: dict[str, Any], trouble: list[str]) -> Node[Plan]:
        return self._planner(Brief(work.goal, work.beside(results), work.steps, trouble))

    def _execute(self, plan: Plan, context: Any) -> Node[Message]:
        plan = self.check(plan)
        if problems := input_problems(plan.steps, labelled(context)):
            raise PlanError(problems)
        return self._add_steps(Work(plan.goal, labelled(context), self._replans), plan)

    def _add_steps(self, work: Work, plan: Plan) -> Node[Message]:
        work = self._wirer.add(work, ordered(plan.steps))
        if not work.replans:
            return self._aggregator(work)
        return self._on_outcomes(work, tolerate(work.nodes.values()))

    def _review(self, work: Work, outcomes: list[Outcome[Any]]) -> Node[Message]:
        """Once nothing more can run, plan again if a required step has no result."""
        results, reasons = sort_out(work, outcomes, may_block=True)
        if all(work.steps[id].optional for id in reasons):
            return self._aggregator(work)
        trouble = [f"{id}: {text_of(work.steps[id])} ({why})" for id, why in reasons.items()]
        return self._replan(work, results, trouble)

    def _replan(self, work: Work, results: dict[str, Any], trouble: list[str]) -> Node[Message]:
        goal = work.goal or "\n".join(map(text_of, work.steps.values()))
        rest = self._replanning(replace(work.only(results), goal=goal), results, trouble)
        return self._on_replan(work, list(results), tolerate([rest]))

    def _revise(self, work: Work, done: list[str], outcomes: list[Outcome[Plan]]) -> Node[Message]:
        plan = outcomes[0].value
        if plan is None or not plan.steps:  # No better plan: answer with what there is.
            return self._aggregator(replace(work, replans=0))
        return self._add_steps(replace(work.only(set(done)), replans=work.replans - 1), plan)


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
