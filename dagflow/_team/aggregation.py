"""The node that closes a team's graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dagflow._errors import PlanError
from dagflow._graph import Flow, Node, Outcome, Retry, Task
from dagflow._graph.internal import tolerate
from dagflow._team import prompts
from dagflow._team.agent import Agent
from dagflow._team.calls import Models
from dagflow._team.text import clip, to_text
from dagflow._team.wiring import Work, objection
from dagflow.models import Message


def sort_out(
    work: Work, outcomes: list[Outcome[Any]], may_block: bool
) -> tuple[dict[str, Any], dict[str, str]]:
    """The steps' results, and for each other step why it has none."""
    results, reasons = {}, {}
    for id, outcome in zip(work.nodes, outcomes, strict=True):
        if outcome.status == "failed":
            reasons[id] = f"It failed: {clip(str(outcome.error))}"
        elif not outcome.ok:
            reasons[id] = "It did not run, because a step that it needs gave no result."
        elif may_block and (reason := objection(outcome.value)) is not None:
            reasons[id] = f"It reports that the plan cannot work: {reason}"
        else:
            results[id] = outcome.value
    return results, reasons


class Aggregator:
    def __init__(
        self, team: str, writer: Models | Task[Any], retry: int | Retry, may_block: bool
    ) -> None:
        self._team = team
        self._may_block = may_block
        self._is_custom = isinstance(writer, Task)
        self._writer: Task[Any] = (
            writer
            if isinstance(writer, Task)
            else Agent(f"{team} aggregator", prompts.AGGREGATOR, model=writer, retry=retry)
        )
        self._merge = self._flow(self._aggregate, "aggregate").options(
            metadata={"role": "aggregate"}
        )
        self._sign = self._flow(self._signed, "sign")

    def _flow(self, fn: Callable[..., Any], name: str) -> Flow[Message]:
        return Flow(fn, name=name, key=f"{self._team}.{name}")

    def __call__(self, work: Work) -> Node[Message]:
        return self._merge(work, tolerate(work.nodes.values()))

    def _aggregate(self, work: Work, outcomes: list[Outcome[Any]]) -> Node[Message] | Message:
        results, reasons = sort_out(work, outcomes, self._may_block)
        if not results:
            for (id, node), outcome in zip(work.nodes.items(), outcomes, strict=True):
                if outcome.ok:
                    raise PlanError(f"step {id!r} gave no result. {reasons[id]}")
                if outcome.status == "failed":
                    return node
            return next(iter(work.nodes.values()))
        inner = {id: value for id, value in results.items() if isinstance(value, Message)}
        missing = [*reasons, *(f"{id}/{gap}" for id in inner for gap in inner[id].missing)]
        partial = any(not work.steps[id].optional for id in reasons) or any(
            message.partial for message in inner.values()
        )
        if len(work.steps) == 1 and not self._is_custom:
            return self._signed(next(iter(results.values())), partial, missing)
        notes = {id: prompts.FAILED.format(id=id, reason=why) for id, why in reasons.items()}
        goal = work.goal
        if not self._is_custom:
            goal = prompts.AGGREGATE_REQUEST.format(goal=goal or prompts.NO_GOAL)
        return self._sign(self._writer(goal, results | notes), partial, missing)

    def _signed(self, answer: Any, partial: bool, missing: list[str]) -> Message:
        if not isinstance(answer, Message):
            answer = Message(content=to_text(answer))
        return Message(
            content=answer.content,
            name=self._team,
            partial=partial or answer.partial,
            missing=missing,
            details=answer.details,
        )
