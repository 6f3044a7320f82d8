"""Turns steps into nodes: who may take each one, and what it gets to see."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, get_args

from dagflow._agents.agent import Agent
from dagflow._errors import GraphError, PlanError
from dagflow._graph import Flow, Node, Outcome
from dagflow._graph.helm import Helm
from dagflow._graph.internal import State, tolerate
from dagflow._graph.internal import step as step_node
from dagflow._plans.step import GOAL, Step, list_of, name_in, needs_of, sources_of, text_of
from dagflow._prompting import prompts
from dagflow._prompting.text import clip
from dagflow._teams.answers import count, gaps, signed
from dagflow._teams.results import FAILED, arguments_for, has_failed, items_for, text_for
from dagflow._teams.routing import Candidates, Roster
from dagflow.models import Message
from dagflow.models._messages import user

Memory = Literal["messages", "blackboard", "conversation"]


class Origin(NamedTuple):
    """The planner's node that added a step, and why that was asked."""

    added_by: str
    why: str


@dataclass(frozen=True, slots=True, repr=False)
class Work(State):
    """The steps wired so far, each after those that it needs."""

    goal: str
    context: dict[str, Any]  # What the team itself was given.
    replans: int
    helm: Helm
    room: int = 0  # How many steps its planning steps may still add.
    is_approved: bool = False  # Whether a person must approve each change of plan.
    steps: dict[str, Step] = field(default_factory=dict)
    nodes: dict[str, Node[Any]] = field(default_factory=dict)
    lenient: dict[str, Node[Any]] = field(default_factory=dict)
    quiet: frozenset[str] = frozenset()  # The steps whose errors no model may see.
    parked: dict[str, Step] = field(
        default_factory=dict
    )  # Planning steps, and what waits for them.
    origins: dict[str, Origin] = field(default_factory=dict)  # Of the steps that were added later.
    heard: int = 0  # How many of a person's instructions the planner has been given.
    lost: dict[str, str] = field(default_factory=dict)  # What was never wired, and why.
    spared: frozenset[str] = frozenset()  # Those of them that were optional.
    remarks: dict[str, Any] = field(default_factory=dict)  # What steps that were replaced had said.

    @property
    def all_steps(self) -> dict[str, Step]:
        return self.steps | self.parked

    def beside(
        self, results: dict[str, Any], names: Collection[str] | None = None
    ) -> dict[str, Any]:
        """The named inputs, or all, then `results`, which may have the same names."""
        inputs = [*self.context.items()]
        if names is not None:
            inputs = [pair for pair in [(GOAL, self.goal), *inputs] if str(pair[0]) in names]
        given: dict[str, Any] = {}
        for label, value in inputs:
            while label in results or label in given:
                label += " (given)"
            given[label] = value
        return given | results

    def sources(self, step: Step, results: Mapping[str, Any]) -> dict[str, Any]:
        """What each of a step's references names: one of its inputs, or one of the `results`."""
        inputs = self.beside({}, step.inputs or ())
        return {name: (inputs if name in inputs else results)[name] for name in sources_of(step)}

    def only(self, ids: Collection[str]) -> Work:
        """A copy with just these steps."""
        return replace(
            self,
            steps={id: step for id, step in self.steps.items() if id in ids},
            nodes={id: node for id, node in self.nodes.items() if id in ids},
            parked={id: step for id, step in self.parked.items() if id in ids},
            lenient={id: node for id, node in self.lenient.items() if id in ids},
        )


@dataclass(frozen=True, slots=True, repr=False)
class _Source(State):
    id: str
    node: Node[Any]


@dataclass(frozen=True, slots=True, repr=False)
class _Job(State):
    """One step, with what its nodes must know of the others."""

    step: Step
    optional: tuple[str, ...]  # Those among its sources.
    is_quiet: bool
    text: str
    origin: Origin | None

    @property
    def metadata(self) -> dict[str, Any]:
        return {"prompt": self.text, **(self.origin._asdict() if self.origin else {})}


@dataclass(frozen=True, slots=True, repr=False)
class _Items(State):
    job: _Job
    results: list[Any]  # A node for each item, or the mark of one that had already failed.


def why_not(outcome: Outcome[Any], is_quiet: bool) -> str:
    """What a model is told of work that gave no result."""
    if outcome.status != "failed":
        return prompts.STEP_SKIPPED
    error = prompts.TOOL_FAILED_QUIETLY if is_quiet else clip(str(outcome.error))
    return prompts.STEP_FAILED.format(error=error)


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
        self._fill: Flow[Any] = Flow(self._with_prompt, key=f"{team}.prompt")
        self._tally: Flow[Any] = Flow(_elect, key=f"{team}.vote", role="aggregate")
        self._each: Flow[Any] = Flow(self._for_each, key=f"{team}.each")
        self._collect: Flow[Any] = Flow(_collect, name="collect", key=f"{team}.collect")

    def add(self, work: Work, steps: Iterable[Step]) -> Work:
        work = work.only(work.all_steps)
        positions = {id: number for number, id in enumerate(work.steps)}
        tools, quiet = self._roster.toolset.tools, set(work.quiet)
        for step in steps:
            optional = (
                id for id in sources_of(step) if id in work.steps and work.steps[id].optional
            )
            is_quiet = bool(step.tool and tools[step.tool].hides_errors)
            job = _Job(step, tuple(optional), is_quiet, text_of(step), work.origins.get(step.id))
            work.nodes[step.id] = self._node(work, job, positions)
            work.steps[step.id] = step
            positions[step.id] = len(positions)
            quiet |= {step.id} if job.is_quiet else set()
        return replace(work, quiet=frozenset(quiet))

    def _node(self, work: Work, job: _Job, positions: dict[str, int]) -> Node[Any]:
        step, sources = job.step, work.sources(job.step, work.nodes)
        # What a step refers to is never optional, since a note cannot stand for an argument.
        required = [id for id in needs_of(step) if id in sources or not work.steps[id].optional]
        heard = {id: work.nodes[id] for id in required if not work.steps[id].tool}
        after = [self._gate(heard)] if self.may_block and heard else []
        if step.tool:
            waits = (id for id in step.needs if id not in sources)
            after += [work.nodes[id] if id in required else self._lenient(work, id) for id in waits]
        context = sources if step.tool else self._context(work, step, required, positions) | sources
        if step.each is None:
            return self._once(job, context, after)
        return _as_step(self._each, job, after)(job, context)

    def _for_each(self, job: _Job, context: dict[str, Any]) -> Any:
        name = name_in(list_of(job.step))
        results = [
            item
            if has_failed(item)
            else self._once(replace(job, text=text_for(job.step, item)), context | {name: item}, [])
            for item in items_for(job.step, context[name])
        ]
        nodes = [result for result in results if isinstance(result, Node)]
        # A person who rejects one item's call has said nothing about the others.
        return self._collect(_Items(job, results), tolerate(nodes, rejections=True))

    def _with_prompt(self, job: _Job, context: dict[str, Any]) -> Node[Any]:
        filled = arguments_for({"prompt": job.step.prompt}, context, job.optional)
        step = job.step.model_copy(update=filled)
        return self._once(replace(job, step=step, text=clip(filled["prompt"])), context, [])

    def _once(self, job: _Job, context: dict[str, Any], after: list[Node[Any]]) -> Node[Any]:
        step = job.step
        if not (step.tool or isinstance(step.prompt, str)):
            return _as_step(self._fill, job, after)(job, context)
        if step.votes == 1:
            return self._assign(job, step.id, context, after)
        names = (f"{step.id}.{number + 1}" for number in range(step.votes))
        ballots = [self._assign(job, name, context, after) for name in names]
        return self._tally.options(name=step.id)(step.id, tolerate(ballots, need=1))

    def _assign(
        self, job: _Job, name: str, context: dict[str, Any], after: list[Node[Any]]
    ) -> Node[Any]:
        step = job.step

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
                (step.arguments, inputs, job.optional) if step.tool else (step.prompt, inputs),
                name=name,
                priority=step.priority,
                estimate=step.estimate,
                timeout=self._timeout,
                metadata=job.metadata | {"sender": self._team} | backed,
                after=after,
            )

        node = to(self._roster.candidates(step))
        stand_ins = self._roster.stand_ins(step)
        return node.otherwise(to(stand_ins)) if stand_ins else node

    def _context(
        self, work: Work, step: Step, required: Collection[str], positions: dict[str, int]
    ) -> dict[str, Any]:
        def result(id: str) -> Node[Any]:
            return work.nodes[id] if id in required else self._lenient(work, id)

        if self._memory == "conversation":
            turns = [(user(text_of(s)), result(s.id)) for s in work.steps.values()]
            return work.beside(
                {"conversation": [turn for pair in turns for turn in pair]}, step.inputs
            )
        if self._memory == "blackboard":
            ancestors = sorted(_ancestors(work, step), key=positions.__getitem__)
            return work.beside({id: result(id) for id in ancestors}, step.inputs)
        results = {id: result(id) for id in needs_of(step)}
        return results if results and step.inputs is None else work.beside(results, step.inputs)

    def _lenient(self, work: Work, id: str) -> Node[Any]:
        """A step's result, or a note if it failed."""
        node = work.nodes[id]
        if id not in work.lenient:
            # Not `otherwise`, which would also hide a spent budget.
            work.lenient[id] = self._if_any(_Source(id, node), tolerate([node]))
        return work.lenient[id]


def _as_step(flow: Flow[Any], job: _Job, after: list[Node[Any]]) -> Flow[Any]:
    named = flow.options(name=job.step.id, after=after, metadata=job.metadata)
    return named.options(priority=job.step.priority, estimate=job.step.estimate)


def _ancestors(work: Work, step: Step) -> set[str]:
    found: set[str] = set()
    unseen = needs_of(step)
    while unseen:
        id = unseen.pop()
        if id not in found and id in work.steps:  # A replan drops those that gave no result.
            found.add(id)
            unseen += needs_of(work.steps[id])
    return found


def _collect(items: _Items, outcomes: list[Outcome[Any]]) -> Any:
    """Each item's result in its place. The step fails only if all of them did."""
    if outcomes and not any(outcome.ok for outcome in outcomes):
        return next(result for result in items.results if isinstance(result, Node))
    values = (o.value if o.ok else {FAILED: why_not(o, items.job.is_quiet)} for o in outcomes)
    return [next(values) if isinstance(result, Node) else result for result in items.results]


def _or_note(source: _Source, outcomes: list[Outcome[Any]]) -> Node[Any] | str:
    return source.node if outcomes[0].ok else prompts.MISSING.format(id=source.id)


def _proceed(results: dict[str, Any]) -> None:
    for id, value in results.items():
        if (reason := objection(value)) is not None:
            raise PlanError(f"step {id!r} reports that the plan cannot work: {reason}")


def _elect(id: str, outcomes: list[Outcome[Any]]) -> Message:
    answers = {f"{id}.{n}": o.value for n, o in enumerate(outcomes, 1) if o.ok}
    tally = count((voter, answer, 1.0) for voter, answer in answers.items())
    partial, missing = gaps({choice.voters[0]: choice.answer for choice in tally.leaders})
    return signed(id, tally.message(id), partial, missing)
