"""Asks a model for a plan, and has it repaired until the team can run it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from dagflow._agents import prompts
from dagflow._agents.agent import Agent, BuiltInAgent, first_request
from dagflow._agents.calls import Models
from dagflow._agents.conversation import Setup
from dagflow._agents.output import Output
from dagflow._errors import PlanError
from dagflow._graph import Node, Retry
from dagflow._plans.plan import Plan
from dagflow._plans.reader import SIZES, Reading, fresh_ids, read
from dagflow._plans.step import Step
from dagflow._plans.validation import structure_problems
from dagflow._teams.routing import Roster
from dagflow.models import Message, Request
from dagflow.models._json_tools import closed_object
from dagflow.models._messages import user

# A grammar spells out each position, so it suits only short plans.
_GRAMMAR_STEPS = 6
_GRAMMAR_PROMPT = 400
_SIZE = {"type": "string", "enum": list(SIZES)}


class Planner:
    def __init__(
        self,
        team: str,
        model: Models,
        roster: Roster,
        max_steps: int,
        retry: int | Retry,
        rules: str,
    ) -> None:
        self.roster = roster
        self.max_steps = max_steps
        # Each call's setup makes its answer a plan.
        self.agent: Agent[Any] = BuiltInAgent(
            f"{team} planner",
            "\n\n".join(filter(None, [prompts.PLANNER, rules])),
            added=rules,
            model=model,
            retry=retry,
        )

    def __call__(
        self,
        goal: str,
        context: Any,
        kept: Mapping[str, Step] | None = None,
        trouble: Sequence[str] = (),
    ) -> Node[Plan]:
        """A plan for the goal or, after `trouble`, for what remains besides the `kept` steps."""
        prompt = self._prompt(goal)
        if trouble:
            prompt = prompts.REPLAN.format(
                request=prompt,
                kept="\n".join(f"- {s.id}: {s.prompt}" for s in (kept or {}).values())
                or prompts.NONE_KEPT,
                trouble="\n".join(f"- {line}" for line in trouble),
            )
        return self.agent(
            prompt, context, history=_examples(), _setup=self._setup(goal, kept or {})
        )

    def profile(self) -> dict[str, Any]:
        """What its user wrote that bears on a plan."""
        return {"workers": self.roster.written(), "max_steps": self.max_steps}

    def request(self, goal: str, context: Any) -> Request:
        return first_request(
            self.agent, self._prompt(goal), context, _examples(), self._setup(goal, {})
        )

    def accept(self, reading: Reading, goal: str, kept: Mapping[str, Step]) -> Plan:
        """The new steps of a reply, or a `PlanError`. A kept step that is repeated is ignored."""
        steps = [step for step in reading.steps if step.id not in kept]
        problems = [
            *reading.problems,
            *(
                f"step {step.id!r} is already done or under way; give new work a new id"
                for step in reading.steps
                if step.id in kept and step.prompt != kept[step.id].prompt
            ),
            *structure_problems(steps, kept, self.max_steps),
            *self.roster.problems(steps),
        ]
        if problems:
            raise PlanError(problems)
        return Plan(goal=goal, steps=[self.roster.tidy(step) for step in steps])

    def _prompt(self, goal: str) -> str:
        if not goal.strip():
            raise PlanError("the goal is empty; say what the team should do")
        workers = self.roster.describe()
        return prompts.PLAN_REQUEST.format(workers=workers, max_steps=self.max_steps, goal=goal)

    def _setup(self, goal: str, kept: Mapping[str, Step]) -> Setup:
        def parse(text: str) -> Plan:
            return self.accept(read(text, kept), goal, kept)

        def give_up(problems: list[str]) -> PlanError:
            first = f"the planner gave no valid plan, even after repair: {problems[0]}"
            return PlanError([first, *problems[1:]])

        return Setup(output=Output(self._schema(), parse, give_up, grammar=self._grammar(kept)))

    def _schema(self) -> dict[str, Any]:
        text, skills = {"type": "string"}, self.roster.skills
        names = [worker.name for worker in self.roster.workers]
        step = closed_object(
            id=text,
            prompt=text,
            needs=_list(text),
            **({"skills": _list({**text, "enum": skills})} if skills else {}),
            worker={"anyOf": [{**text, "enum": names}, {"type": "null"}]},
            size=_SIZE,
        )
        return closed_object(count={"type": "integer"}, steps=_list(step))

    def _grammar(self, kept: Collection[str]) -> dict[str, Any]:
        """Each step has a fixed id and may need only earlier ones, so any reply is a DAG.

        The count comes first and binds. Left to end the list itself, a small model rarely does.
        """
        workers = self.roster.workers
        assignee = (
            {"skills": _list({"enum": self.roster.skills}, minItems=1, maxItems=2)}
            if all(worker.skills for worker in workers)
            else {"worker": {"enum": [worker.name for worker in workers]}}
        )
        earlier = list(kept)
        steps = {}
        for id in fresh_ids(kept, min(self.max_steps, _GRAMMAR_STEPS), first=1):
            needs = _list({"enum": [*earlier]}, maxItems=len(earlier)) if earlier else {"const": []}
            prompt = {"type": "string", "minLength": 1, "maxLength": _GRAMMAR_PROMPT}
            steps[id] = closed_object(
                id={"const": id}, prompt=prompt, needs=needs, **assignee, size=_SIZE
            )
            earlier.append(id)
        items = [{"$ref": f"#/$defs/{id}"} for id in steps]
        plans = [
            closed_object(count={"const": n}, steps={"type": "array", "prefixItems": items[:n]})
            for n in range(1, len(items) + 1)
        ]
        return {"anyOf": plans, "$defs": steps}


def _list(items: Mapping[str, Any], **bounds: int) -> dict[str, Any]:
    return {"type": "array", "items": items, **bounds}


def _examples() -> list[Message]:
    turns: list[Message] = []
    for goal, plan in prompts.EXAMPLE_PLANS.items():
        asked = prompts.PLAN_REQUEST.format(
            workers=prompts.EXAMPLE_WORKERS, max_steps=20, goal=goal
        )
        turns += [user(asked), Message(content=plan)]
    return turns
