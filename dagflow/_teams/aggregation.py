"""The node that closes a team's graph."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel

from dagflow._agents import prompts
from dagflow._agents.agent import BuiltInAgent
from dagflow._agents.calls import Models
from dagflow._agents.text import clip
from dagflow._errors import PlanError
from dagflow._graph import Flow, Node, Outcome, Retry, Task
from dagflow._graph.internal import tolerate
from dagflow._teams.answers import aggregated, gaps, signed
from dagflow._teams.wiring import Work, objection
from dagflow.models import Message


def sort_out(
    work: Work, outcomes: list[Outcome[Any]], may_block: bool
) -> tuple[dict[str, Any], dict[str, str]]:
    """The steps' results, and for each other step why it has none."""
    results, reasons = {}, {}
    for id, outcome in zip(work.nodes, outcomes, strict=True):
        if outcome.status == "failed":
            reasons[id] = prompts.STEP_FAILED.format(error=clip(str(outcome.error)))
        elif not outcome.ok:
            reasons[id] = prompts.STEP_SKIPPED
        elif may_block and (reason := objection(outcome.value)) is not None:
            reasons[id] = prompts.STEP_OBJECTS.format(reason=reason)
        else:
            results[id] = outcome.value
    return results, reasons


class Aggregator:
    def __init__(
        self,
        team: str,
        writer: Models | Task[Any],
        retry: int | Retry,
        may_block: bool,
        output: Any,
    ) -> None:
        self._team = team
        self._is_typed = output is not None
        self._may_block = may_block
        self._is_custom = isinstance(writer, Task)
        self.writer: Task[Any] = (
            writer
            if isinstance(writer, Task)
            else BuiltInAgent(
                f"{team} aggregator", prompts.AGGREGATOR, model=writer, retry=retry, output=output
            )
        )
        self._merge: Flow[Message] = Flow(
            self._aggregate,
            name="aggregate",
            key=f"{team}.aggregate",
            role="aggregate",
        )
        self._sign: Flow[Message] = Flow(self._signed, name="sign", key=f"{team}.sign")

    def __call__(self, work: Work) -> Node[Message]:
        return self._merge(work, tolerate(work.nodes.values()))

    def _aggregate(self, work: Work, outcomes: list[Outcome[Any]]) -> Any:
        results, reasons = sort_out(work, outcomes, self._may_block)
        if not results:
            for (id, node), outcome in zip(work.nodes.items(), outcomes, strict=True):
                if outcome.ok:
                    raise PlanError(f"step {id!r} gave no result. {reasons[id]}")
                if outcome.status == "failed":
                    return node
            return next(iter(work.nodes.values()))
        partial, missing = gaps(results)
        partial = partial or any(not work.steps[id].optional for id in reasons)
        missing = [*reasons, *missing]
        if len(work.steps) == 1 and not (self._is_custom or self._is_typed):
            return self._signed(next(iter(results.values())), partial, missing)
        notes = {id: prompts.FAILED.format(id=id, reason=why) for id, why in reasons.items()}
        goal = work.goal
        if not self._is_custom:
            goal = prompts.AGGREGATE_REQUEST.format(goal=goal or prompts.NO_GOAL)
        return self._sign(aggregated(self.writer, goal, results, notes), partial, missing)

    def _signed(self, answer: Any, partial: bool, missing: list[str]) -> Any:
        if self._is_typed:
            return _flagged(answer, partial=partial, missing=missing)
        return signed(self._team, answer, partial, missing)


def _flagged(answer: Any, **facts: Any) -> Any:
    """A typed answer that has these fields gets the team's facts, and not the model's guess."""
    if not isinstance(answer, BaseModel):
        return answer
    return answer.model_copy(
        update={k: v for k, v in facts.items() if k in type(answer).model_fields}
    )
