"""Asks a model for a plan, and has it repaired until the team can run it."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

from dagflow._agents.agent import Agent, BuiltInAgent, first_request
from dagflow._agents.calls import Models
from dagflow._agents.conversation import Output, Setup
from dagflow._errors import PlanError
from dagflow._formats.recordings import OUTLINE_START
from dagflow._graph import Node, Retry
from dagflow._graph.internal import State
from dagflow._plans.calls import PLAN, Unreadable, Vocabulary
from dagflow._plans.plan import Plan, Revision
from dagflow._plans.reader import read
from dagflow._plans.step import (
    FROM,
    GOAL,
    TEXT,
    Step,
    dependents_of,
    needs_of,
    sources_of,
    text_of,
)
from dagflow._plans.validation import input_problems, structure_problems
from dagflow._prompting import prompts
from dagflow._prompting.text import clip, to_text
from dagflow._teams.grammar import grammar
from dagflow._teams.routing import Roster
from dagflow._teams.signatures import listing
from dagflow.models import Message, Request
from dagflow.models._messages import user

HISTORY = "history"  # The input that holds the conversation so far.
_CALLS = {"type": "string", "contentMediaType": "text/x-python"}
_LONGEST_WHOLE = 2000  # Characters of an input that the planner still sees in full.
_MOST_HEADINGS = 20


@dataclass(frozen=True, slots=True, repr=False)
class Brief(State):
    """What to plan: a goal with its inputs, or what the `kept` steps leave of it."""

    goal: str
    inputs: Mapping[str, Any]
    kept: Mapping[str, Step] = field(default_factory=dict)
    trouble: Sequence[str] = ()
    states: Mapping[str, str] = field(default_factory=dict)  # Of kept steps with no result.
    short_results: Mapping[str, str] = field(default_factory=dict)  # As JSON, beside their steps.
    unfinished: Sequence[str] = ()
    planning: Mapping[str, str] = field(default_factory=dict)  # The planning steps that ask now.
    instructions: Sequence[str] = ()  # Those that a person has just added to the goal.
    in_full: Collection[str] = ()  # Inputs that are condensed if they do not fit, and not outlined.
    room: int | None = None  # The most steps that it may add, if that is fewer than usual.

    @property
    def goes_on(self) -> bool:
        return bool(self.planning or self.instructions)

    @property
    def names(self) -> list[str]:
        """What a step's `inputs` may list."""
        return [
            *dict.fromkeys([GOAL, *(str(name) for name in self.inputs if name not in self.kept)])
        ]


class Planner:
    def __init__(
        self,
        team: str,
        model: Models,
        roster: Roster,
        max_steps: int,
        retry: int | Retry,
        rules: str,
        may_plan: bool,
    ) -> None:
        """A small model plans worse with more on offer, so only some teams offer planning steps."""
        self._may_plan = may_plan and PLAN not in {*roster.callees, *roster.toolset.spelt}
        self.roster = roster
        self.max_steps = max_steps
        how = prompts.PLANNER if roster.workers else prompts.TOOL_PLANNER
        parts = [how, prompts.TOOL_STEPS if roster.workers and roster.toolset.tools else ""]
        parts += [prompts.MAY_PLAN if self._may_plan else "", rules]
        # Each call's setup makes its answer a plan.
        self.agent: Agent[Any] = BuiltInAgent(
            f"{team} planner",
            "\n\n".join(filter(None, parts)),
            added=rules,
            model=model,
            retry=retry,
        )

    def __call__(self, brief: Brief) -> Node[Plan]:
        prompt, shown, examples, setup = self._call(brief)
        return self.agent(prompt, shown, history=examples, _setup=setup)

    def request(self, brief: Brief) -> Request:
        return first_request(self.agent, *self._call(brief))

    def profile(self) -> dict[str, Any]:
        """What its user wrote that bears on a plan."""
        tools = {name: tool.written for name, tool in sorted(self.roster.toolset.tools.items())}
        return {"workers": self.roster.written(), "tools": tools, "max_steps": self.max_steps}

    def accept(self, text: str, brief: Brief, *, streamed: bool = False) -> Plan:
        """The new steps of a reply, or a `PlanError`. A kept step that is repeated is ignored.

        A `streamed` reply is the one that the kept steps came from.
        """
        kept = brief.kept
        reading = read(text, () if streamed else kept, brief.goal, self.vocabulary(brief))
        if reading.from_calls and reading.problems:
            raise PlanError(reading.problems)
        known = dict(kept) | {step.id: step for step in reading.steps if step.id not in kept}
        steps, problems = [], reading.problems
        for step in reading.steps:
            step = step if reading.from_calls else self.mended(step, brief.names, known)
            if step.id not in kept:
                known[step.id] = step
                steps.append(step)
            elif text_of(step).casefold() != text_of(kept[step.id]).casefold():
                problems.append(
                    f"step {step.id!r} is already done or under way; give new work a new id"
                )
        dropped = [id for id in reading.dropped if id in brief.unfinished]  # The rest is kept.
        if problems := problems + self._problems(steps, dropped, brief):
            raise PlanError(problems)
        if len(steps) == 1 and not kept:
            steps = [alone(steps[0], brief.goal, brief.names)]
        steps = [self.roster.tidy(step) for step in steps]
        if dropped:
            return Revision(goal=brief.goal, steps=steps, drop=dropped)
        return Plan(goal=brief.goal, steps=steps)

    def checked(self, edit: Revision, brief: Brief) -> None:
        """Raises `PlanError` unless the team can make a change that a person has edited."""
        problems = [
            f"step {s.id!r} is in the plan already" for s in edit.steps if s.id in brief.kept
        ]
        problems += (f"there is no step {id!r} to drop" for id in edit.drop if id not in brief.kept)
        if problems := problems + self._problems(edit.steps, edit.drop, brief):
            raise PlanError(problems)

    def _problems(self, steps: list[Step], dropped: list[str], brief: Brief) -> list[str]:
        kept, gone = brief.kept, dependents_of(brief.kept, dropped)
        problems = structure_problems(steps, kept, self._most_steps(brief))
        for step in steps:
            needs, sources = needs_of(step), sources_of(step)
            problems += (
                f"step {step.id!r} needs {id!r}, which is dropped" for id in needs if id in gone
            )
            problems += (
                f"step {step.id!r} refers to {id!r}, which only plans and has no result"
                for id in sources
                if id in kept and kept[id].plan
            )
        return problems + input_problems(steps, brief.names) + self.roster.problems(steps, kept)

    def _most_steps(self, brief: Brief) -> int:
        return min(self.max_steps, brief.room or self.max_steps)

    def vocabulary(self, brief: Brief) -> Vocabulary:
        roster, toolset = self.roster, self.roster.toolset

        def finish(step: Step, earlier: Mapping[str, Step]) -> Step:
            step = toolset.fitted(roster.respelt(step, earlier), earlier)
            if problem := next(toolset.problems(step, earlier, as_calls=True), None):
                raise Unreadable(f"it {problem}")
            if step.prompt == {TEXT: [{FROM: GOAL}]}:
                others = [name for name in step.inputs or () if name != GOAL]
                step.prompt, step.inputs = brief.goal, others or None
            if worker := roster.find(step.worker or ""):  # Others with its skills can take over.
                backed = step.model_copy(update={"skills": [*worker.skills]})
                step = backed if roster.stand_ins(backed) else step
            return step

        tools = {alias: [*toolset.parameters[n].keywords] for alias, n in toolset.spelt.items()}
        return Vocabulary(tools, roster.callees, brief.names, finish, brief.kept)

    def mended(self, step: Step, names: Collection[str], steps: Mapping[str, Step]) -> Step:
        """Puts right what has only one meaning in JSON, such as an id listed among the inputs."""
        listed = [*step.needs, *(step.inputs or ())]
        needs = [n for n in listed if n in steps and (n in step.needs or n not in names)]
        needs += [name for name in step.needs if name not in steps and name not in names]
        inputs = [name for name in listed if name not in needs]
        inputs += [name for name in sources_of(step) if name in names and name not in steps]
        says_none = step.inputs is not None and len(names) > 1 and not step.tool
        return step.model_copy(
            update={
                "needs": needs,
                "inputs": [*dict.fromkeys(inputs)] if inputs or says_none else None,
            }
        )

    def _call(self, brief: Brief) -> tuple[str, dict[str, Any], list[Message], Setup]:
        def give_up(problems: list[str]) -> PlanError:
            first = f"the planner gave no valid plan, even after repair: {problems[0]}"
            return PlanError([first, *problems[1:]])

        names = self.vocabulary(brief).names
        allowed = grammar(
            self.roster,
            self._most_steps(brief),
            brief.goal,
            names,
            may_plan=self._may_plan,
            may_end=brief.goes_on,
            may_drop=[alias for alias, id in names.items() if id in brief.unfinished],
        )
        output = Output(_CALLS, lambda text: self.accept(text, brief), give_up, "", allowed)
        shown = {
            name: value if name == HISTORY or name in brief.in_full else _outline(to_text(value))
            for name, value in brief.inputs.items()
        }
        return self._prompt(brief), shown, self._examples(brief), Setup(output=output)

    def _prompt(self, brief: Brief) -> str:
        if not brief.goal.strip():
            raise PlanError("the goal is empty; say what the team should do")
        functions = listing(self.roster, self.vocabulary(brief).names.items())
        prompt = self._asked(functions, self._most_steps(brief), brief.goal)
        if not (brief.trouble or brief.goes_on):
            return prompt
        lines = (
            f"- {id}: {text_of(step)}"
            + (f" ({brief.states[id]})" if id in brief.states else "")
            + (f" = {brief.short_results[id]}" if id in brief.short_results else "")
            for id, step in brief.kept.items()
            if id not in brief.planning
        )
        kept = "\n".join(lines) or prompts.NONE_KEPT
        if brief.trouble:
            trouble = "\n".join(f"- {line}" for line in brief.trouble)
            prompt = prompts.REPLAN.format(request=prompt, kept=kept, trouble=trouble)
        else:
            prompt = prompts.GO_ON.format(request=prompt, kept=kept)
        prompt += prompts.MAY_DROP * bool(brief.unfinished)
        questions = [*brief.planning.values(), *brief.instructions]
        return prompt + "".join(prompts.GO_ON_WITH.format(question=text) for text in questions)

    def _asked(self, functions: str, max_steps: int, goal: str) -> str:
        if self.roster.workers:
            return prompts.PLAN_REQUEST.format(workers=functions, max_steps=max_steps, goal=goal)
        return prompts.TOOL_PLAN_REQUEST.format(tools=functions, max_steps=max_steps, goal=goal)

    def _examples(self, brief: Brief) -> list[Message]:
        """Those of going on come last, so that every call of the planner begins alike."""
        toolset, first, then = self.roster.toolset, list[tuple[str, str]](), list[tuple[str, str]]()
        are_lookups = toolset.are_lookups and not self.roster.workers
        kinds = [self.roster.workers, toolset.tools and not are_lookups, are_lookups]
        for functions, plans, later, following in compress(_example_sets(), kinds):
            for number, (goal, plan) in enumerate(
                (plans | later if self._may_plan else plans).items()
            ):
                again = prompts.EXAMPLE_AGAIN.format(goal=goal)
                first.append((again if number else self._asked(functions, 20, goal), plan))
            for goal, (kept, plan) in zip(later, following, strict=False):
                again = prompts.EXAMPLE_AGAIN.format(goal=goal)
                then.append((prompts.GO_ON.format(request=again, kept=kept), plan))
        pairs = first + then if brief.planning and not brief.trouble else first
        return [turn for asked, plan in pairs for turn in (user(asked), Message(content=plan))]


def _example_sets() -> list[tuple[str, dict[str, str], dict[str, str], list[tuple[str, str]]]]:
    """For workers, tools and lookups. They are read at each call, since a user may replace them."""
    p = prompts
    return [
        (p.EXAMPLE_WORKERS, p.EXAMPLE_PLANS, p.EXAMPLE_LATER_WORKERS, p.EXAMPLE_NEXT_WORKERS),
        (p.EXAMPLE_TOOLS, p.EXAMPLE_TOOL_PLANS, p.EXAMPLE_LATER_TOOLS, p.EXAMPLE_NEXT_TOOLS),
        (
            p.EXAMPLE_LOOKUPS,
            p.EXAMPLE_LOOKUP_PLANS,
            p.EXAMPLE_LATER_LOOKUPS,
            p.EXAMPLE_NEXT_LOOKUPS,
        ),
    ]


def alone(step: Step, goal: str, names: Sequence[str]) -> Step:
    """An only step is the whole job, so its worker gets the goal and every input."""
    if step.tool or step.plan:
        return step
    inputs = [name for name in names if name != GOAL or step.prompt != goal]
    return step.model_copy(update={"inputs": inputs if step.each or GOAL in inputs else None})


def _outline(text: str) -> str:
    """The planner only hands material on, so it need not read it all."""
    if len(text) <= _LONGEST_WHOLE:
        return text
    start, rest = text[:OUTLINE_START], text[OUTLINE_START:]
    headings = re.findall(r"^#{1,3} +\S.*", rest, re.M)[:_MOST_HEADINGS]
    listed = "".join(f"\n{clip(heading, 80)}" for heading in headings)
    return prompts.OUTLINE.format(start=start, headings=listed, length=f"{len(text):,}")
