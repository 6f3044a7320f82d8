"""Starts steps while the plan is still being written.

One task streams the plan and publishes each step as its line ends. A loop of flows wires each
published step, or parks it until all that it needs are wired, as one of a JSON reply may have to.
At the end the whole reply is checked like any plan. If it is unusable, or the stream died, the
steps that started are kept and the planner is asked for the rest.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import anyio

from dagflow._context import active
from dagflow._errors import PlanError
from dagflow._graph import Flow, Node, Outcome, Task
from dagflow._graph.internal import State, part, starting, tolerate
from dagflow._plans.calls import CallReader, Unreadable, has_calls, statements_in
from dagflow._plans.plan import Plan
from dagflow._plans.reader import read_step
from dagflow._plans.step import Step, needs_of
from dagflow._plans.validation import faults_of, input_problems
from dagflow._prompting import prompts
from dagflow._teams.planner import Brief, Planner, alone
from dagflow._teams.wiring import Wirer, Work
from dagflow.models import Message, Request
from dagflow.models._json_text import loads, next_item, without_thinking
from dagflow.models._meter import listening, text_listener

_LONGEST_STATEMENT = 20_000  # Characters. A longer one waits for the end of the reply.
_STALL = 1.0  # Seconds.


@dataclass(frozen=True, slots=True, repr=False)
class _Stream(State):
    writer: Node[Message]
    work: Work
    position: int = 0
    parked: tuple[Step, ...] = ()


class Streamer:
    _identity: Any = None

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
        self._model = self._identity = model = planner.agent._caller.models[0]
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
        publisher = _Publisher(self._planner, Brief(goal, dict.fromkeys(names)))
        async with anyio.create_task_group() as group:
            group.start_soon(publisher.watch)
            try:
                with listening(text_listener, publisher.feed):
                    reply = await self._model(request)
                publisher.close(reply.content)
                return reply
            except Exception as error:  # Raised in here, it would be wrapped in a group.
                failure = error
            finally:
                group.cancel_scope.cancel()
        raise failure

    def _take(self, stream: _Stream, item: dict[str, Any] | None) -> Node[Message]:
        if item is None:
            return self._on_end(stream, tolerate([stream.writer]))
        work, parked = stream.work, [*stream.parked, Step(**item)]
        while ready := [s for s in parked if not s.plan and work.steps.keys() >= set(needs_of(s))]:
            work = self._wirer.add(work, ready)
            parked = [step for step in parked if step.id not in work.steps]
        later = _Stream(stream.writer, work, stream.position + 1, tuple(parked))
        started = [node for id, node in work.nodes.items() if id not in stream.work.nodes]
        return starting(self._on_step(later, part(stream.writer, later.position)), started)

    def _seal(self, stream: _Stream, outcomes: list[Outcome[Message]]) -> Node[Message]:
        work, reply = stream.work, outcomes[0].value
        brief = Brief(work.goal, work.context, work.steps)
        try:
            if reply is None or reply.partial:
                raise PlanError(prompts.BROKE_OFF)
            rest = self._planner.accept(reply.content, brief, streamed=True)
            if len(work.steps) + len(rest.steps) > self._planner.max_steps:
                raise PlanError(f"it has more than {self._planner.max_steps} steps in all")
        except PlanError as error:
            trouble = error.problems if work.steps or reply else []
            return self._proceed(work, self._plan_rest(replace(brief, trouble=trouble)))
        return self._proceed(work, rest)


class _Publisher:
    """Publishes the steps of each finished line of a growing reply, up to the first wrong one."""

    def __init__(self, planner: Planner, brief: Brief) -> None:
        self._planner, self._brief = planner, brief
        self._reader = CallReader(planner.vocabulary(brief))
        self._line = ""  # What is not yet a whole line, after any reasoning that is not yet over.
        self._statement = ""
        self._published = 0
        self._stopped = False

    async def watch(self) -> None:
        """A stream that stalls just after its first step does not hold that step back."""
        while not (self._published or self._stopped):
            before = len(self._reader.steps)
            await anyio.sleep(_STALL)
            if before:
                self._publish([*self._reader.steps.values()])

    def feed(self, piece: str) -> None:
        self._line += piece
        if self._stopped or not ("\n" in piece or self._reader.steps):
            return
        text = self._line if self._reader.steps else without_thinking(self._line)
        if text:
            *lines, self._line = text.split("\n")
            for line in lines:
                self._take(line)
        steps = self._reader.steps
        # An only step gets more than others do, so a worker's waits to see what follows it.
        is_followed = len(steps) > 1 or self._statement or self._line.strip(" `")
        if len(steps) > self._published and (is_followed or next(iter(steps.values())).tool):
            self._publish([*steps.values()])

    def close(self, reply: str) -> None:
        """A reply in JSON is not followed as it grows, but its steps up to a wrong one stand."""
        if self._reader.steps:
            return
        planner, brief, text = self._planner, self._brief, without_thinking(reply)
        steps: dict[str, Step] = {}
        is_json = not has_calls(text)
        while is_json and (item := next_item(text, first=not steps)):
            span, text = item
            is_alone, problems = not steps and text.lstrip().startswith("]"), list[str]()
            try:
                step = read_step(loads(span), f"step{len(steps)}", problems, brief.goal * is_alone)
            except ValueError:
                break
            step = planner.mended(step, brief.names, steps)
            problems += [*faults_of(step), *input_problems([step], brief.names)]
            if problems or planner.roster.problems([step], steps) or step.id in steps:
                break
            steps[step.id] = alone(step, brief.goal, brief.names) if is_alone else step
        self._publish([*steps.values()])

    def _take(self, line: str) -> None:
        if self._stopped or line.lstrip().startswith("```"):
            self._stopped, self._statement = bool(self._stopped or self._reader.steps), ""
            return
        self._statement += f"{line}\n"
        try:
            statements = statements_in(self._statement)
        except PlanError:  # It may go on in the next line, or be prose before a fence.
            self._stopped = len(self._statement) > _LONGEST_STATEMENT
            return
        self._statement = ""
        try:
            for statement in statements:
                self._reader.add(statement)
        except (Unreadable, PlanError):
            self._stopped = True

    def _publish(self, steps: list[Step]) -> None:
        for step in steps[self._published : self._planner.max_steps]:
            active().publish(self._planner.roster.tidy(step).model_dump(exclude_defaults=True))
            self._published += 1
