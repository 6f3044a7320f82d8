"""Turns steps into nodes: who may take each one, and what it gets to see."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from dagflow._agents import prompts
from dagflow._agents.agent import Agent
from dagflow._agents.calls import State
from dagflow._errors import GraphError, PlanError
from dagflow._graph import Flow, Node, Outcome
from dagflow._graph.internal import step as step_node
from dagflow._graph.internal import tolerate
from dagflow._plans.step import Step
from dagflow._teams import votes
from dagflow._teams.answers import gaps, signed
from dagflow._teams.routing import Candidates, Roster
from dagflow.models import Message
from dagflow.models._messages import user

Memory = Literal["messages", "blackboard", "conversation"]


@dataclass(frozen=True, slots=True, repr=False)
class Work(State):
    """The steps wired so far, each after those that it needs."""

    goal: str
    context: dict[str, Any]  # What the team itself was given.
    replans: int
    steps: dict[str, Step] = field(default_factory=dict)
    nodes: dict[str, Node[Any]] = field(default_factory=dict)
    lenient: dict[str, Node[Any]] = field(default_factory=dict)

    def beside(self, results: dict[str, Any]) -> dict[str, Any]:
        """The team's inputs, then `results`. An outer team's step may have the same id as ours."""
        given: dict[str, Any] = {}
        for label, value in self.context.items():
            while label in results or label in given:
                label += " (given)"
            given[label] = value
        return given | results

    def only(self, ids: Collection[str]) -> Work:
        """A copy with just these steps."""
        return replace(
            self,
            steps={id: step for id, step in self.steps.items() if id in ids},
            nodes={id: node for id, node in self.nodes.items() if id in ids},
            lenient={id: node for id, node in self.lenient.items() if id in ids},
        )


@dataclass(frozen=True, slots=True, repr=False)
class _Source(State):
    id: str
    node: Node[Any]


def objection(value: Any) -> str | None:
    """The reason, if a worker's answer says that the plan cannot work."""
    text = str(value).lstrip(" \n*#") if isinstance(value, str | Message) else ""
    return text.removeprefix(prompts.BLOCKED).strip() if text.startswith(prompts.BLOCKED) else None


class Wirer:
    def __init__(
        self, team: str, roster: Roster, memory: Memory, timeout: float | None, may_block: bool
    ) -> None:
        if memory not in get_args(Memory):
            raise GraphError(f"memory must be one of {', '.join(get_args(Memory))}, not {memory!r}")
        self.may_block = may_block
        self._team = team
        self._roster = roster
        self._memory = memory
        self._timeout = timeout
        self._gate: Flow[None] = Flow(_proceed, name="proceed", key=f"{team}.proceed")
        self._if_any: Flow[Any] = Flow(_or_note, name="input", key=f"{team}.input")
        self._tally: Flow[Any] = Flow(_elect, key=f"{team}.vote", role="aggregate")

    def add(self, work: Work, steps: Iterable[Step]) -> Work:
        work = work.only(work.steps)
        positions = {id: number for number, id in enumerate(work.steps)}
        for step in steps:
            work.nodes[step.id] = self._node(work, step, self._context(work, step, positions))
            work.steps[step.id] = step
            positions[step.id] = len(positions)
        return work

    def _node(self, work: Work, step: Step, context: dict[str, Any]) -> Node[Any]:
        required = {id: work.nodes[id] for id in step.needs if not work.steps[id].optional}
        after = [self._gate(required)] if self.may_block and required else []
        if step.votes == 1:
            return self._assign(step, step.id, context, after)
        names = (f"{step.id}.{number + 1}" for number in range(step.votes))
        ballots = [self._assign(step, name, context, after) for name in names]
        return self._tally.options(name=step.id)(step.id, tolerate(ballots, need=1))

    def _assign(
        self, step: Step, name: str, context: dict[str, Any], after: list[Node[Any]]
    ) -> Node[Any]:
        def to(candidates: Candidates) -> Node[Any]:
            inputs = dict(context)
            if self.may_block and all(isinstance(worker, Agent) for worker, _ in candidates):
                inputs = {
                    prompts.NOTE_LABEL: prompts.MAY_BLOCK.format(marker=prompts.BLOCKED),
                    **inputs,
                }
            backed = {"backed": True} if len(candidates) > 1 else {}  # For a review of the run.
            return step_node(
                candidates,
                (step.prompt, inputs),
                name=name,
                priority=step.priority,
                estimate=step.estimate,
                timeout=self._timeout,
                metadata={"prompt": step.prompt, "sender": self._team} | backed,
                after=after,
            )

        node = to(self._roster.candidates(step))
        stand_ins = self._roster.stand_ins(step)
        return node.otherwise(to(stand_ins)) if stand_ins else node

    def _context(self, work: Work, step: Step, positions: dict[str, int]) -> dict[str, Any]:
        required = {id for id in step.needs if not work.steps[id].optional}

        def result(id: str) -> Node[Any]:
            return work.nodes[id] if id in required else self._lenient(work, id)

        if self._memory == "conversation":
            turns = [(user(s.prompt), result(s.id)) for s in work.steps.values()]
            return work.beside({"conversation": [turn for pair in turns for turn in pair]})
        if self._memory == "blackboard":
            ancestors = sorted(_ancestors(work, step), key=positions.__getitem__)
            return work.beside({id: result(id) for id in ancestors})
        return {id: result(id) for id in step.needs} if step.needs else work.context

    def _lenient(self, work: Work, id: str) -> Node[Any]:
        """A step's result, or a note if it failed."""
        node = work.nodes[id]
        if id not in work.lenient:
            # Not `otherwise`, which would also hide a spent budget.
            work.lenient[id] = self._if_any(_Source(id, node), tolerate([node]))
        return work.lenient[id]


def _ancestors(work: Work, step: Step) -> set[str]:
    found: set[str] = set()
    unseen = [*step.needs]
    while unseen:
        id = unseen.pop()
        if id not in found and id in work.steps:  # A replan drops those that gave no result.
            found.add(id)
            unseen += work.steps[id].needs
    return found


def _or_note(source: _Source, outcomes: list[Outcome[Any]]) -> Node[Any] | str:
    return source.node if outcomes[0].ok else prompts.MISSING.format(id=source.id)


def _proceed(results: dict[str, Any]) -> None:
    for id, value in results.items():
        if (reason := objection(value)) is not None:
            raise PlanError(f"step {id!r} reports that the plan cannot work: {reason}")


def _elect(id: str, outcomes: list[Outcome[Any]]) -> Message:
    answers = {f"{id}.{n}": o.value for n, o in enumerate(outcomes, 1) if o.ok}
    tally = votes.count((voter, answer, 1.0) for voter, answer in answers.items())
    partial, missing = gaps({choice.voters[0]: choice.answer for choice in tally.leaders})
    return signed(id, tally.message(id), partial, missing)
