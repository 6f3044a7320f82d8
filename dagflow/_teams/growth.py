"""Runs a team's plan, and has the planner change it while its other steps go on.

    steps -> watch -> review -> the planner -> revise -> more steps -> watch ...
                        └─> aggregate

The planner is asked for three causes: a planning step is ready, a step has failed or objected, or a
person has steered. It is asked once at a time, for all the causes that there are by then, so that
every answer rests on the one before.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dagflow._formats.recordings import REMARK
from dagflow._graph import Flow, Node, Outcome
from dagflow._graph.internal import State, tolerate
from dagflow._graph.primitives import approval
from dagflow._graph.tasks import with_role
from dagflow._plans.plan import PLAN_APPROVAL, Plan, Revision
from dagflow._plans.step import Step, dependents_of, needs_of, sources_of, text_of
from dagflow._plans.validation import ordered
from dagflow._prompting import prompts
from dagflow._prompting.text import clip, to_text
from dagflow._teams.aggregation import Aggregator, reason_for
from dagflow._teams.planner import Brief, Planner
from dagflow._teams.wiring import Origin, Wirer, Work
from dagflow._values.plain import is_plain
from dagflow.models import Message, Recorded

_STEERING = "steering"
_SHORT = 200


@dataclass(frozen=True, slots=True, repr=False)
class _Round(State):
    """Why the planner is asked. `lost` are the steps that it is asked to do without."""

    work: Work
    planning: list[Step] = field(default_factory=list)
    instructions: list[str] = field(default_factory=list)
    trouble: list[str] = field(default_factory=list)
    lost: Collection[str] = ()

    def __bool__(self) -> bool:
        return bool(self.planning or self.instructions or self.trouble)

    @property
    def origin(self) -> Origin:
        names = [step.id for step in self.planning] + ["steer"] * bool(self.instructions)
        reasons = [*map(text_of, self.planning), *self.instructions, *self.trouble]
        return Origin(" + ".join(names) or "replan", clip("; ".join(reasons), 500))


class Growth:
    def __init__(self, team: str, planner: Planner, wirer: Wirer, aggregator: Aggregator) -> None:
        self._planner, self._wirer, self._aggregator = planner, wirer, aggregator
        # What the planner is told would depend on timing, and a replay has other times.
        self._waits_for_all = any(isinstance(m, Recorded) for m in planner.agent._caller.models)

        def flow(fn: Callable[..., Any], name: str) -> Flow[Any]:
            return Flow(fn, name=name, key=f"{team}.{name}")

        self.replanning = with_role(flow(planner, "replan"), "planner")
        self._on_watch = flow(self._review, "review").options(metadata={"reviews_plan": True})
        self._on_revision = flow(self._revise, "revise")
        self._on_proposal = flow(self._have_approved, "propose")

    def add(self, work: Work, plan: Plan, origin: Origin | None = None) -> Node[Any]:
        """Wire the steps that wait for no planning step, and watch them all."""
        parked = {**work.parked, **{step.id: step for step in plan.steps}}
        origins = work.origins | ({step.id: origin for step in plan.steps} if origin else {})
        held = dependents_of(parked, [id for id, step in parked.items() if step.plan])
        free = ordered([step for id, step in parked.items() if id not in held])
        work = replace(
            work, parked={id: parked[id] for id in parked if id in held}, origins=origins
        )
        return self._watch(self._wirer.add(work, free))

    def _watch(self, work: Work) -> Node[Any]:
        if not (work.replans or work.parked):
            return self._aggregator(work)
        ids, planning = [*work.nodes], [step for step in work.parked.values() if step.plan]
        awaiting = {id: [s for s in planning if id in needs_of(s)] for id in ids if planning}

        def alarm(position: int) -> bool:
            if self._waits_for_all:
                return False
            id = ids[position]
            if work.replans and not work.steps[id].optional and self._why_not(work, id):
                return True
            return any(self._is_ready(work, step) for step in awaiting.get(id, ()))

        causes = self._causes(work)
        is_due = bool(causes.instructions if self._waits_for_all else causes)
        watch = work.helm.watch(work.nodes.values(), alarm, is_due=is_due)
        return work.helm.placing(self._on_watch)(work, watch)

    def go_on(self, work: Work, trouble: list[str]) -> Node[Any]:
        """For an aggregator that has been overtaken by an instruction, or finds a part missing."""
        return work.helm.placing(self._on_watch)(work, [], trouble)

    # What needs the planner

    def _why_not(self, work: Work, id: str) -> str | None:
        """Why a step that has ended has no result."""
        outcome = work.helm.outcome_of(work.nodes[id])
        if outcome.status == "pending":
            return None
        return reason_for(work, id, outcome, self._wirer.may_block)

    def _is_ready(self, work: Work, planning: Step) -> bool:
        for id in needs_of(planning):
            if id not in work.nodes or work.helm.outcome_of(work.nodes[id]).status == "pending":
                return False
            if not work.steps[id].optional and self._why_not(work, id):
                return False
        return True

    def _causes(self, work: Work, trouble: Iterable[str] = ()) -> _Round:
        steps, trouble, lost = work.all_steps, [*trouble], dict[str, str]()
        if work.replans:
            reasons = {id: why for id in work.nodes if (why := self._why_not(work, id))}
            if trouble or not all(steps[id].optional for id in reasons):
                doomed = _doomed(steps, reasons)
                lost = {id: reasons.get(id, prompts.STEP_SKIPPED) for id in steps if id in doomed}
                trouble += (f"{id}: {text_of(steps[id])} ({why})" for id, why in lost.items())
        ready = [s for s in work.parked.values() if s.plan and self._is_ready(work, s)]
        planning = [step for step in ready if step.id not in lost]
        return _Round(work, planning, work.helm.instructions[work.heard :], trouble, lost)

    def _review(self, work: Work, _: list[Outcome[Any]], trouble: Iterable[str] = ()) -> Node[Any]:
        if not (round := self._causes(work, trouble)):
            if any(work.helm.outcome_of(node).status == "pending" for node in work.nodes.values()):
                return self._watch(work)
            unreached = dict.fromkeys(work.parked, prompts.STEP_SKIPPED)
            return self._aggregator(replace(work, parked={}, lost=work.lost | unreached))
        if work.room <= 0 and not (round.instructions or round.trouble):
            return self._go_without(round, prompts.NO_ROOM)
        goal = work.goal or "\n".join(map(text_of, work.all_steps.values()))
        said = "".join(prompts.STEERED.format(instruction=text) for text in round.instructions)
        heard = work.heard + len(round.instructions)
        work = replace(work, goal=goal + said if said else work.goal, heard=heard)
        round = replace(round, work=work)
        name, why = round.origin
        needs = dict.fromkeys(id for step in round.planning for id in needs_of(step))
        after = [work.nodes[id] for id in needs if work.helm.outcome_of(work.nodes[id]).ok]
        asking = self.replanning.options(name=name, after=after, metadata={"why": why})
        asked = tolerate([asking(self._brief(round, goal + said, needs))])
        is_approved = work.is_approved and work.helm.is_eager
        return work.helm.placing(self._on_proposal if is_approved else self._on_revision)(
            round, asked
        )

    def _brief(self, round: _Round, goal: str, needs: Collection[str]) -> Brief:
        work, states, results = round.work, dict[str, str](), dict[str, Any]()
        kept = {id: step for id, step in work.all_steps.items() if id not in round.lost}
        short = dict[str, str]()
        for id, step in kept.items():
            outcome = work.helm.outcome_of(work.nodes[id]) if id in work.nodes else None
            if outcome is None or outcome.status == "pending":
                is_held = outcome is None or not states.keys().isdisjoint(needs_of(step))
                states[id] = prompts.WAITING if is_held else prompts.RUNNING
            elif outcome.ok and (id in needs or round.instructions or round.trouble):
                results[id] = outcome.value
            if outcome and outcome.ok and not (step.plan or round.trouble):
                short |= _if_short(id, outcome.value)
        planning = {step.id: text_of(step) for step in round.planning}
        failed = {id: why for id in kept if id in work.nodes and (why := self._why_not(work, id))}
        is_bounded = not (round.instructions or round.trouble)
        return Brief(
            goal,
            work.beside(results),
            kept,
            round.trouble,
            states={id: state for id, state in states.items() if id not in planning} | failed,
            short_results=short,
            unfinished=[id for id in states if id not in planning],
            planning=planning,
            instructions=round.instructions,
            in_full=needs,
            room=work.room if is_bounded else None,
        )

    # Its answer

    def _have_approved(self, round: _Round, outcomes: list[Outcome[Plan]]) -> Node[Any]:
        plan, work = outcomes[0].value, round.work
        if plan is None or not (plan.steps or _dropped_by(plan)):
            return self._revise(round, outcomes)
        brief = self._brief(round, work.goal, ())
        change = Revision(goal=work.goal, steps=plan.steps, drop=_dropped_by(plan))
        question = f"Change the plan? {round.origin.why}"
        asking: Node[Any] = approval(change, question, name=PLAN_APPROVAL)
        asking._spec = asking._spec._replace(
            check=lambda edit: self._planner.checked(edit, brief),
            metadata={"question": question, "changes_plan": True},
        )
        return work.helm.placing(self._on_revision)(round, tolerate([asking], rejections=True))

    def _revise(self, round: _Round, outcomes: list[Outcome[Plan]]) -> Node[Any]:
        work, plan = round.work, outcomes[0].value
        if plan is None:
            error = outcomes[0].error
            if error is not None and error.code == "rejected" and round.instructions:
                # The person has taken it back, so the answer need not follow it.
                said = "".join(prompts.STEERED.format(instruction=t) for t in round.instructions)
                work = replace(work, goal=work.goal.removesuffix(said))
                round = replace(round, work=work, instructions=[])
            return self._go_without(round, prompts.STEP_FAILED.format(error=clip(str(error))))
        if round.trouble and not plan.steps:  # No better plan: answer with what there is.
            work, round = replace(work, replans=0), replace(round, lost=())
        elif round.trouble:
            work = replace(work, replans=work.replans - 1, remarks=self._remarks(round))
        added = {step.id: step for step in plan.steps}
        dropped = dependents_of(work.all_steps, _dropped_by(plan))
        stopped = {
            id: node
            for id, node in work.nodes.items()
            if id in dropped and work.helm.outcome_of(node).status == "pending"
        }
        work.helm.to_drop += stopped.values()
        done = {step.id for step in round.planning}
        gone = {*round.lost, *stopped, *done, *(dropped & work.parked.keys())}
        work = work.only(work.all_steps.keys() - gone)
        # What waited for a planning step now waits for the steps that it has added.
        rest = {id: _after(step, done, []) for id, step in added.items()}
        for id, step in work.parked.items():
            if not done.isdisjoint(step.needs):
                later = dependents_of(work.parked | rest, [id])
                work.parked[id] = _after(step, done, [new for new in rest if new not in later])
        work = replace(work, room=work.room - len(added) * (not round.trouble))
        return self.add(work, Plan(steps=[*rest.values()]), round.origin)

    def _go_without(self, round: _Round, why: str) -> Node[Any]:
        """There is no plan for what was asked, so the answer will be partial."""
        work, done = round.work, {step.id for step in round.planning}
        lost = {step.id: why for step in round.planning}
        quiet = {step.id for step in round.planning if step.optional}
        lost |= {_STEERING: why} if round.instructions else {}
        parked = {id: _after(s, done, []) for id, s in work.parked.items() if id not in done}
        work = replace(work, parked=parked, lost=work.lost | lost, spared=work.spared | quiet)
        return self.add(replace(work, replans=0) if round.trouble else work, Plan(steps=[]))

    def _remarks(self, round: _Round) -> dict[str, Any]:
        """A step that objected may have found something, so the answer still gets its words."""
        work, remarks = round.work, {**round.work.remarks}
        for id in (id for id in round.lost if id in work.nodes):
            if (outcome := work.helm.outcome_of(work.nodes[id])).ok:
                label = id + REMARK
                while label in remarks:
                    label = f"'{label}"
                remarks[label] = outcome.value
        return remarks


def _dropped_by(plan: Plan) -> list[str]:
    return plan.drop if isinstance(plan, Revision) else []


def _after(step: Step, done: Collection[str], added: list[str]) -> Step:
    if all(need not in done for need in step.needs):
        return step
    return step.model_copy(update={"needs": [n for n in step.needs if n not in done] + added})


def _doomed(steps: Mapping[str, Step], without_result: Collection[str]) -> set[str]:
    """Those, and the steps that cannot run without them."""
    doomed = {*without_result}
    for step in ordered([*steps.values()]):
        needs = (id for id in needs_of(step) if id in doomed)
        if any(not steps[id].optional or id in sources_of(step) for id in needs):
            doomed.add(step.id)
    return doomed


def _if_short(id: str, value: Any) -> dict[str, str]:
    """A small model uses a result far better if it stands beside its call."""
    value = to_text(value) if isinstance(value, Message) else value
    if not is_plain(value) or len(text := json.dumps(value, ensure_ascii=False)) > _SHORT:
        return {}
    return {id: text}
