"""Starts steps while the plan is still being written.

One task streams the plan and publishes each step as its closing brace arrives. A loop of flows
wires each published step, or parks it until all that it needs are wired, so a cycle never starts.
At the end the whole reply is checked like any plan. If it is unusable, or the stream died, the
steps that started are kept and the planner is asked for the rest.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anyio

from dagflow._agents import prompts
from dagflow._agents.agent import models_of
from dagflow._agents.calls import State
from dagflow._context import active
from dagflow._errors import PlanError
from dagflow._graph import Flow, Node, Outcome, Task
from dagflow._graph.internal import part, starting, tolerate
from dagflow._plans.plan import Plan
from dagflow._plans.reader import read_step
from dagflow._plans.references import needs_of
from dagflow._plans.step import Step
from dagflow._plans.validation import faults_of, input_problems
from dagflow._teams.planner import Brief, Planner, alone
from dagflow._teams.wiring import Wirer, Work
from dagflow.models import Message, Request
from dagflow.models._json_text import loads, next_item, without_thinking
from dagflow.models._meter import listening, text_listener

_COUNT_ABOVE_ONE = re.compile(r'"count":\s*([2-9]|1[0-9])')
_STALL = 1.0  # Seconds.


@dataclass(frozen=True, slots=True, repr=False)
class _Stream(State):
    writer: Node[Message]
    work: Work
    position: int = 0
    parked: tuple[Step, ...] = ()


class Streamer:
    def __init__(
        self,
        team: str,
        planner: Planner,
        wirer: Wirer,
        proceed: Callable[[Work, Any], Node[Message]],
        plan_rest: Task[Plan],
    ) -> None:
        self._planner = planner
        self._wirer = wirer
        self._proceed = proceed
        self._plan_rest = plan_rest
        self._model = model = models_of(planner.agent)[0]
        self._writer: Task[Message] = Task(
            self._write,
            name="plan",
            key=f"{team}.stream",
            role="planner",
            metadata={"model": model.name},
        )
        self._on_step: Flow[Message] = Flow(self._take, name="next", key=f"{team}.next")
        self._on_end: Flow[Message] = Flow(self._seal, name="seal", key=f"{team}.seal")

    def __call__(self, work: Work) -> Node[Message]:
        brief = Brief(work.goal, work.context)
        writer = self._writer(self._planner.request(brief), brief.goal, brief.names)
        return self._on_step(_Stream(writer, work), part(writer, 0))

    async def _write(self, request: Request, goal: str, names: list[str]) -> Message:
        if active().published:  # After a crash. A second reply need not match the first.
            return Message(partial=True)
        publisher = _Publisher(self._planner, goal, names)
        async with anyio.create_task_group() as group:
            group.start_soon(publisher.watch)
            try:
                with listening(text_listener, publisher.feed):
                    return await self._model(request)
            except Exception as error:  # Raised in here, it would be wrapped in a group.
                failure = error
            finally:
                group.cancel_scope.cancel()
        raise failure

    def _take(self, stream: _Stream, item: dict[str, Any] | None) -> Node[Message]:
        if item is None:
            return self._on_end(stream, tolerate([stream.writer]))
        work, parked = stream.work, [*stream.parked, Step(**item)]
        while ready := [step for step in parked if work.steps.keys() >= set(needs_of(step))]:
            work = self._wirer.add(work, ready)
            parked = [step for step in parked if step.id not in work.steps]
        later = _Stream(stream.writer, work, stream.position + 1, tuple(parked))
        started = [node for id, node in work.nodes.items() if id not in stream.work.nodes]
        return starting(self._on_step(later, part(stream.writer, later.position)), started)

    def _seal(self, stream: _Stream, outcomes: list[Outcome[Message]]) -> Node[Message]:
        work, reply = stream.work, outcomes[0].value
        try:
            if reply is None or reply.partial:
                raise PlanError(prompts.BROKE_OFF)
            brief = Brief(work.goal, work.context, work.steps)
            rest = self._planner.accept(reply.content, brief, streamed=True)
            if len(work.steps) + len(rest.steps) > self._planner.max_steps:
                raise PlanError(f"it has more than {self._planner.max_steps} steps in all")
        except PlanError as error:
            trouble = error.problems if work.steps or reply else []
            return self._proceed(work, self._plan_rest(work, {}, trouble))
        return self._proceed(work, rest)


class _Publisher:
    """Publishes each finished step of a growing reply, up to the first that is wrong."""

    def __init__(self, planner: Planner, goal: str, names: list[str]) -> None:
        self._planner, self._goal, self._names = planner, goal, names
        self._text = ""  # What follows the last published step.
        self._steps: dict[str, Step] = {}
        self._stopped = self._undecided = False

    async def watch(self) -> None:
        """A stream that stalls just after its first step does not hold that step back."""
        while not (self._steps or self._stopped):
            before = self._text
            await anyio.sleep(_STALL)
            if self._undecided and self._text == before:
                self.feed("", stalled=True)

    def feed(self, piece: str, *, stalled: bool = False) -> None:
        self._text += piece
        if self._stopped or not ("}" in piece or self._undecided):
            return
        text = self._text if self._steps else without_thinking(self._text)
        while item := next_item(text, first=not self._steps):
            span, rest = item
            # An only step gets more than others do, so the first waits to see what follows it.
            has_more = self._steps or _COUNT_ABOVE_ONE.search(text[: text.index(span)])
            self._undecided = not (has_more or rest.strip() or stalled)
            if self._undecided:
                return
            self._text = text = rest
            step = self._read(span, is_alone=not self._steps and rest.lstrip().startswith("]"))
            if step is None:
                self._stopped = True
                return
            self._steps[step.id] = step
            active().publish(step.model_dump(exclude_defaults=True))

    def _read(self, span: str, *, is_alone: bool) -> Step | None:
        planner, steps = self._planner, self._steps
        problems: list[str] = []
        try:
            step = read_step(loads(span), f"step{len(steps)}", problems, self._goal * is_alone)
        except ValueError:
            return None
        step = planner.mended(step, self._names, steps)
        problems += [*faults_of(step), *input_problems([step], self._names)]
        problems += planner.roster.problems([step], steps)
        if problems or len(steps) == planner.max_steps or step.id in steps:
            return None
        return planner.roster.tidy(alone(step, self._goal, self._names) if is_alone else step)
