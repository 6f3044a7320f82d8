"""The node that closes a team's graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from dagflow._agents.agent import BuiltInAgent
from dagflow._agents.calls import Models
from dagflow._agents.conversation import Setup, opening_of, typed_output
from dagflow._errors import PlanError
from dagflow._graph import Flow, Node, Outcome, Retry, Task
from dagflow._graph.internal import State
from dagflow._plans.step import Step, call_text, list_of, name_in
from dagflow._prompting import prompts
from dagflow._prompting.text import clip, files_in, to_text
from dagflow._teams.answers import aggregated, gaps, signed
from dagflow._teams.coverage import Lacking, checked_output, reply_grammar, split_reply
from dagflow._teams.results import FAILED, arguments_for, edit_in, has_failed, items_for, unmarked
from dagflow._teams.routing import Roster
from dagflow._teams.wiring import Work, objection, why_not
from dagflow.models import Message
from dagflow.models._messages import user

_MOST_INLINE = 2000  # Characters. Only inputs can be condensed, and not a prompt.
GoOn = Callable[[Work, list[str]], Node[Any]]  # Has the planner asked again, about any trouble.


@dataclass(frozen=True, slots=True, repr=False)
class _Merging(State):
    work: Work
    results: dict[str, Any]
    partial: bool
    missing: list[str]
    uncalled: Sequence[str] | None = None  # None if the writer is not asked what the goal needs.


def reason_for(work: Work, id: str, outcome: Outcome[Any], may_block: bool) -> str | None:
    """Why a step that has ended has no result."""
    if not outcome.ok:
        return why_not(outcome, id in work.quiet)
    if may_block and not work.steps[id].tool and (reason := objection(outcome.value)) is not None:
        return prompts.STEP_OBJECTS.format(reason=reason)
    return None


class Aggregator:
    def __init__(
        self,
        team: str,
        writer: Models | Task[Any],
        retry: int | Retry,
        may_block: bool,
        output: Any,
        roster: Roster,
        go_on: GoOn,
    ) -> None:
        self._team, self._tools, self._go_on = team, roster.toolset.tools, go_on
        self._has_workers = has_workers = bool(roster.workers)
        self._output = None if output is None else typed_output(f"{team} aggregator", output)
        instructions = prompts.AGGREGATOR if has_workers else prompts.TOOL_AGGREGATOR
        self._is_typed = output is not None
        self._may_block = may_block
        self._is_custom = isinstance(writer, Task)
        self.writer: Task[Any] = (
            writer
            if isinstance(writer, Task)
            else BuiltInAgent(
                f"{team} aggregator", instructions, model=writer, retry=retry, output=output
            )
        )
        self._merge: Flow[Message] = Flow(
            self._aggregate,
            name="aggregate",
            key=f"{team}.aggregate",
            role="aggregate",
        )
        self._sign: Flow[Message] = Flow(self._conclude, name="sign", key=f"{team}.sign")

    def __call__(self, work: Work) -> Node[Message]:
        return self._merge(work, work.helm.watch(work.nodes.values(), is_due=_is_steered(work)))

    def _aggregate(self, work: Work, outcomes: list[Outcome[Any]]) -> Any:
        if _is_steered(work):
            return self._go_on(work, [])
        ended = dict(zip(work.nodes, outcomes, strict=True))
        why = {id: reason_for(work, id, ended[id], self._may_block) for id in ended}
        results = {id: ended[id].value for id in ended if why[id] is None}
        reasons = {id: reason for id, reason in why.items() if reason} | work.lost
        if not work.nodes:
            raise PlanError(["no step is left in the plan", *work.lost.values()])
        if not results:
            for (id, node), outcome in zip(work.nodes.items(), outcomes, strict=True):
                if outcome.ok:
                    raise PlanError(f"step {id!r} gave no result. {reasons[id]}")
                if outcome.status == "failed":
                    return node
            return next(iter(work.nodes.values()))
        partial, missing = _gaps(work, results, reasons)
        first = next(iter(work.steps.values()))
        is_an_answer = len(work.steps) == 1 and not first.tool and first.each is None
        has_more = work.heard or work.lost or work.remarks
        if is_an_answer and not (self._is_custom or self._is_typed or has_more):
            return self._signed(work, next(iter(results.values())), partial, missing)
        notes = {id: prompts.FAILED.format(id=id, reason=why) for id, why in reasons.items()}
        merging = _Merging(work, results, partial, missing)
        if self._is_custom:
            return self._sign(
                aggregated(self.writer, work.goal, results | work.remarks, notes), merging
            )
        told = {id: _explained(work, work.steps[id], results) for id in results} | work.remarks
        if notes or not work.goal:  # It is told of the gaps, or there is no goal to fall short of.
            prompt, inputs = self._request(work.goal or prompts.NO_GOAL, told | notes, "")
            return self._sign(self.writer(prompt, inputs), merging)
        return self._ask_with_check(merging, told)

    def _ask_with_check(self, merging: _Merging, told: dict[str, Any]) -> Node[Any]:
        work, output = merging.work, self._output
        done = [*dict.fromkeys(step.tool or step.id for step in work.steps.values())]
        uncalled = [name for name in self._tools if name not in done]
        abouts = (clip(" ".join(self._tools[name].description.split())) for name in uncalled)
        listed = "\n".join(map("{}: {}".format, uncalled, abouts))
        prompt, inputs = self._request(work.goal, told, listed)
        if output and output.schema:
            how, examples = prompts.TYPED_NEEDS, []
            setup = Setup(instructions=how, output=checked_output(output, uncalled))
        else:
            grammar = reply_grammar(done, uncalled, any_part=self._has_workers)
            output, examples = output and replace(output, grammar=grammar), self._examples()
            setup = Setup(instructions=prompts.NEEDS, output=output, grammar=grammar)
        answer = self.writer(prompt, inputs, history=examples, _setup=setup)
        return self._sign(answer, replace(merging, uncalled=uncalled))

    def _request(
        self, goal: str, told: dict[str, Any], uncalled: str
    ) -> tuple[str, dict[str, Any]]:
        """A small model copies the tags around inputs, so a few tools' results are plain lines."""
        # Recordings find the list by these tags, so they are not wording.
        uncalled = uncalled and f"<uncalled>\n{uncalled}\n</uncalled>"
        texts = [*told.values()]
        is_brief = all(isinstance(t, str) for t in texts) and sum(map(len, texts)) <= _MOST_INLINE
        if is_brief and not self._has_workers:
            lines = "\n\n".join(filter(None, ["\n".join(texts), uncalled]))
            return prompts.TOOL_RESULTS.format(results=lines, goal=goal), {}
        asked = prompts.AGGREGATE_REQUEST.format(goal=goal)
        return "\n\n".join(filter(None, [uncalled, asked])), told

    def _examples(self) -> list[Message]:
        turns: list[Message] = []
        if self._has_workers:
            inputs = {"train": prompts.EXAMPLE_TRAIN, "plane": prompts.EXAMPLE_PLANE}
            for goal, reply in prompts.EXAMPLE_MERGES.items():
                asked = prompts.AGGREGATE_REQUEST.format(goal=goal)
                turns += [opening_of(inputs, asked, ()), Message(content=reply)]
            return turns
        for goal, (results, reply) in prompts.EXAMPLE_ANSWERS.items():
            asked, _ = self._request(goal, {"": results}, prompts.EXAMPLE_UNCALLED)
            turns += [user(asked), Message(content=reply)]
        return turns

    def _conclude(self, answer: Any, merging: _Merging) -> Any:
        if _is_steered(merging.work):
            return self._go_on(merging.work, [])
        if isinstance(answer, Lacking):
            return self._fall_short(answer.parts, merging)
        if merging.uncalled is not None and isinstance(answer, Message | str):
            lacking, text = split_reply(str(answer), merging.uncalled)
            if lacking or (str(answer) and not text):
                return self._fall_short(lacking or [prompts.THE_ANSWER], merging)
            answer = (
                text if isinstance(answer, str) else answer.model_copy(update={"content": text})
            )
        return self._signed(merging.work, answer, merging.partial, merging.missing)

    def _fall_short(self, lacking: list[str], merging: _Merging) -> Any:
        """Nothing that the model wrote is used, since it may hold the missing part, made up."""
        work, results = merging.work, merging.results
        trouble = [prompts.LEFT_UNDONE.format(part=part) for part in lacking]
        if work.replans:
            return self._go_on(work, trouble)
        if self._is_typed:
            raise PlanError(f"{'; '.join(trouble)}. Set replans=1 to have that planned")
        told = [_explained(work, work.steps[id], results) for id in results]
        told += work.remarks.values()
        listed = "\n\n".join(map(to_text, told))
        text = prompts.NOT_DONE.format(parts=", ".join(lacking), results=listed)
        shown = Message(content=text, files=files_in(told))
        return self._signed(work, shown, True, [*merging.missing, *lacking])

    def _signed(self, work: Work, answer: Any, partial: bool, missing: list[str]) -> Any:
        work.helm.has_answered = True
        if self._is_typed:
            return _flagged(answer, partial=partial, missing=missing)
        return signed(self._team, answer, partial, missing)


def _is_steered(work: Work) -> bool:
    return len(work.helm.instructions) > work.heard


def _gaps(work: Work, results: dict[str, Any], reasons: dict[str, str]) -> tuple[bool, list[str]]:
    """Whether the answer is partial, and the steps and items that gave no result."""
    parts, lost = dict(results), {id: id for id in reasons}
    for id in (id for id in results if work.steps[id].each is not None):
        items = {f"{id}/{position}": item for position, item in enumerate(results[id])}
        lost |= {name: id for name, item in items.items() if has_failed(item)}
        parts |= items
    partial, missing = gaps(parts)
    optional = work.spared | {id for id, step in work.steps.items() if step.optional} - {*work.lost}
    return partial or not optional.issuperset(lost.values()), [*lost, *missing]


def _explained(work: Work, step: Step, results: dict[str, Any]) -> Any:
    """A bare 4200 tells a model nothing, so each result is given with its call or its item."""
    if not step.tool and step.each is None:
        return results[step.id]
    sources, result = work.sources(step, results), results[step.id]

    def line(result: Any, values: dict[str, Any], item: Any = None) -> str:
        text = result[FAILED] if has_failed(result) else to_text(unmarked(result))
        if step.tool:
            with suppress(PlanError):  # An item that failed for this reason.
                arguments = edit_in(result) or arguments_for(step.arguments, values, values)
                return f"{call_text(step.tool, arguments)} = {text}"
        return prompts.FOR_ITEM.format(item=clip(to_text(item)), text=text)

    if step.each is None:
        text = line(result, sources)
    else:
        name = name_in(list_of(step))
        pairs = zip(items_for(step, sources[name]), result, strict=True)
        text = "\n".join(line(each, sources | {name: item}, item) for item, each in pairs) or "[]"
    return [text, *files] if (files := files_in(result)) else text


def _flagged(answer: Any, **facts: Any) -> Any:
    """A typed answer that has these fields gets the team's facts, and not the model's guess."""
    if not isinstance(answer, BaseModel):
        return answer
    return answer.model_copy(
        update={k: v for k, v in facts.items() if k in type(answer).model_fields}
    )
