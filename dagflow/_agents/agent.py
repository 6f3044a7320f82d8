"""An agent is a loop of flows over model-call and tool tasks.

    ask -> model -> on_reply -> tools -> on_results -> ask ...

So the journal holds each reply and tool result once, and a resume rebuilds the conversation.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, TypedDict, TypeVar, Unpack, overload

from dagflow._agents import prompts
from dagflow._agents.arguments import History, messages_of
from dagflow._agents.calls import Caller, Models, Overflow
from dagflow._agents.condense import Condenser, size
from dagflow._agents.conversation import Conversation, Finished, Setup, ToolResult
from dagflow._agents.files import files_given, files_in
from dagflow._agents.output import typed_output
from dagflow._agents.shapes import shape_of
from dagflow._agents.text import Sections, clip, complaint, render, sections_of, to_text
from dagflow._agents.tools import Tool, as_tools, calls_in_text
from dagflow._errors import GraphError, PlanError
from dagflow._graph import Flow, Node, Outcome, Retry
from dagflow._graph.internal import tolerate
from dagflow._graph.spec import check_count
from dagflow.models import Message, Model, ModelError, Request
from dagflow.models._errors import ContextOverflow
from dagflow.models._messages import user
from dagflow.models._tokens import estimate_input

REPAIRS = 2
_MAX_SHRINKS = 12
_WORTH_SHRINKING = 100  # Tokens.
_name = attrgetter("name")
_INPUTS = -1  # In place of a message's position.

T_co = TypeVar("T_co", covariant=True)


class AgentOptions(TypedDict, total=False):
    """The options that do not bear on the type of an agent's answer."""

    tools: Iterable[Any]
    description: str | None
    skills: Iterable[str]
    keywords: Iterable[str]
    limit: int | None
    max_turns: int
    retry: int | Retry
    cache: bool
    hedge: bool | float


class Agent(Flow[T_co]):
    """A model with instructions and tools. Call it as `agent(prompt, context, history=...)`.

    It answers with a `Message`, or with an instance of `output`. A tool is a typed function, a
    task, a flow or another agent. `model` may be a list, tried in order. `max_turns` bounds its
    model calls, and `retry`, `cache` and `hedge` apply to each. `description`, `skills`,
    `keywords` and `limit` are for a `Team`.
    """

    @overload
    def __init__(
        self: Agent[Message],
        name: str,
        instructions: str = "",
        *,
        model: Models,
        output: None = None,
        **options: Unpack[AgentOptions],
    ) -> None: ...
    @overload
    def __init__(
        self,
        name: str,
        instructions: str = "",
        *,
        model: Models,
        output: type[T_co],
        **options: Unpack[AgentOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Agent[Any],
        name: str,
        instructions: str = "",
        *,
        model: Models,
        output: object,
        **options: Unpack[AgentOptions],
    ) -> None: ...
    def __init__(
        self,
        name: str,
        instructions: str = "",
        *,
        model: Models,
        tools: Iterable[Any] = (),
        output: Any = None,
        description: str | None = None,
        skills: Iterable[str] = (),
        keywords: Iterable[str] = (),
        limit: int | None = None,
        max_turns: int = 10,
        retry: int | Retry = 2,
        cache: bool = False,
        hedge: bool | float = False,
    ) -> None:
        if not isinstance(instructions, str):
            raise GraphError(f"the instructions of {name!r} must be text, not {instructions!r}")
        super().__init__(
            self._start,
            name=name,
            description=clip(instructions) if description is None else description,
            skills=skills,
            keywords=keywords,
            limit=limit,
            role="agent",
            profile=self._profile,
            key=f"{name}.agent",
        )
        check_count("max_turns", max_turns)
        self.instructions = instructions
        self._tools = as_tools(name, tools)
        self._output = None if output in (None, Message) else typed_output(name, output)
        self._output_type = output if self._output else None
        self._max_turns = max_turns
        self._caller = Caller(name, model, retry=retry, cache=cache, hedge=hedge)
        self._condenser = Condenser(name, self._caller)
        self._on_reply = self._flow(self._read_reply, "turn")
        self._on_results = self._flow(self._read_results, "results")
        self._on_condensed = self._flow(self._read_condensed, "shortened")

    @property
    def _identity(self) -> list[Any]:
        """What decides its answers, for the key of a cached task that uses this agent."""
        return [self.name, self.instructions, self._caller.models, self._tools, self._output]

    def _profile(self) -> dict[str, Any]:
        """What its user wrote. A run that has begun notices a change in any of these."""
        return {
            "instructions": self.instructions,
            "tools": {tool.name: tool.written for tool in sorted(self._tools, key=_name)},
            "output": self._output_type and shape_of(self._output_type),
        }

    def _flow(self, fn: Callable[..., Any], name: str) -> Flow[Any]:
        return Flow(fn, name=name, key=f"{self.name}.{name}")

    def _start(
        self,
        prompt: Any,
        context: Any = None,
        *,
        history: History | None = None,
        _setup: Setup | None = None,
    ) -> Node[Any]:
        return self._begin(self._open(prompt, context, history or (), _setup or Setup()))

    def _begin(self, talk: Conversation) -> Node[Any]:
        """A subclass can gather inputs before the first turn."""
        return self._ask(talk)

    def _conclude(self, talk: Conversation, answer: Any) -> Any:
        """A subclass can check the model's answer, and change it or ask again."""
        return end_with(talk, answer)

    def _open(self, prompt: Any, context: Any, history: History, setup: Setup) -> Conversation:
        output = setup.output or self._output
        parts = (self.instructions, output.instructions if output else "", setup.instructions)
        instructions = "\n\n".join(filter(None, parts))
        tools = (*self._tools, *setup.tools)
        return Conversation(
            Setup(tools, instructions, output, setup.finish),
            messages_of(history),
            sections_of(context),
            to_text(prompt),
            self._max_turns,
            setup.carried,
            files=files_given(prompt, context),
        )

    def _ask(self, talk: Conversation) -> Node[Any]:
        if not talk.turns_left:
            raise self._out_of_turns()
        shrinkable = next(_shrinkable(talk), None) is not None
        return self._on_reply(talk, self._caller(talk.request(), shrinkable=shrinkable))

    def _out_of_turns(self) -> ModelError:
        return ModelError(
            f"agent {self.name!r} gave no answer in {self._max_turns} turns; "
            "raise max_turns, or give it a smaller job"
        )

    def _read_reply(self, talk: Conversation, reply: Message | Overflow) -> Any:
        if isinstance(reply, Overflow):
            return self._shrink(talk, reply)
        talk = replace(talk, turns_left=talk.turns_left - 1)
        reply = reply.model_copy(update={"name": reply.name or self.name})
        if not reply.tool_calls and (stray := calls_in_text(reply, talk.setup.tools)) is not None:
            if not stray:
                return self._ask(talk.then(reply, user(prompts.STRAY_CALL)))
            reply = reply.model_copy(update={"content": "", "tool_calls": tuple(stray)})
        if not reply.tool_calls:
            return self._answer(talk, reply)
        talk = talk.dispatch(reply)
        if not talk.turns_left and not any(p.tool and p.tool.ends_turn for p in talk.pending):
            raise self._out_of_turns()
        nodes = [p.result for p in talk.pending if isinstance(p.result, Node)]
        return self._on_results(talk, tolerate(nodes)) if nodes else self._read_results(talk, [])

    def _read_results(self, talk: Conversation, outcomes: list[Outcome[Any]]) -> Any:
        remaining, ended_by = iter(outcomes), None
        replies, results = [], list(talk.results)
        for pending in talk.pending:
            text, value, tool = pending.reply, pending.result, pending.tool
            outcome = (
                next(remaining) if isinstance(value, Node) else Outcome("", "succeeded", value)
            )
            if not outcome.ok:
                text = prompts.TOOL_FAILED.format(error=outcome.error or outcome.status)
            elif tool:
                text = tool.show(outcome.value)
                call = pending.call.model_copy(update={"name": tool.name})
                results.append(ToolResult(call, outcome.value))
                ended_by = results[-1] if tool.ends_turn else ended_by
            name, id = pending.call.name, pending.call.id
            files = files_in(outcome.value)
            replies.append(
                Message(role="tool", content=text, name=name, tool_call_id=id, files=files)
            )
        talk = talk.then(*replies, results=tuple(results), pending=())
        return end_with(talk, None, ended_by) if ended_by else self._ask(talk)

    def _answer(self, talk: Conversation, reply: Message) -> Any:
        output = talk.setup.output
        if output is None:
            if reply.partial and not reply.content:
                raise ModelError(f"agent {self.name!r} ran out of tokens; raise max_tokens")
            return self._conclude(talk.then(reply), reply)
        try:
            if reply.partial:
                raise ValueError(f"the reply is unfinished: {prompts.CUT_OFF}")
            answer = output.parse(reply.content)
        except (ValueError, PlanError) as error:
            problems = error.problems if isinstance(error, PlanError) else [complaint(error)]
            if talk.repairs == REPAIRS or not talk.turns_left:
                raise output.give_up(problems) from None
            listed = "\n".join(f"- {problem}" for problem in problems[:30])
            feedback = user(prompts.REPAIR.format(problems=listed))
            return self._ask(talk.then(reply, feedback, repairs=talk.repairs + 1))
        return self._conclude(talk.then(reply), answer)

    def _shrink(self, talk: Conversation, overflow: Overflow) -> Node[Any]:
        """Condense the largest of the inputs and tool results, then ask again."""
        pieces = dict(_shrinkable(talk))
        total = estimate_input(talk.request())
        # The estimate can be low, so aim below what was just refused as well.
        context = min(overflow.context or total * 2 // 3, total * 9 // 8)
        target = context * 2 // 3
        if overflow.context and total - sum(map(size, pieces.values())) > overflow.context * 3 // 4:
            raise ContextOverflow(
                f"the instructions and prompt of {self.name!r} leave no room for its inputs in a "
                f"context of {overflow.context} tokens; shorten them, or use a larger model"
            )
        position = max(pieces, key=lambda position: size(pieces[position]))
        largest = size(pieces[position])
        room = max(target - (total - largest), min(target // 4, largest // 2))
        shorter = self._condenser(pieces[position], talk.prompt, room, context)
        return self._on_condensed(talk, position, shorter)

    def _read_condensed(self, talk: Conversation, position: int, shorter: Sections) -> Node[Any]:
        talk = replace(talk, shrinks=talk.shrinks + 1)
        if position == _INPUTS:
            return self._ask(replace(talk, inputs=shorter))
        messages = list(talk.messages)
        messages[position] = messages[position].model_copy(update={"content": render(shorter)})
        return self._ask(replace(talk, messages=tuple(messages)))


class BuiltInAgent(Agent[T_co]):
    """An agent whose instructions are the library's, but for the part that its user `added`."""

    def __init__(self, name: str, instructions: str, *, added: str = "", **options: Any) -> None:
        super().__init__(name, instructions, **options)
        self._added = added

    def _profile(self) -> dict[str, Any]:
        return super()._profile() | {"instructions": self._added}


def _shrinkable(talk: Conversation) -> Iterator[tuple[int, Sections]]:
    """The tool results and inputs that are worth condensing, by their positions."""
    if talk.shrinks == _MAX_SHRINKS:
        return
    for position, message in enumerate(talk.messages):
        if message.role == "tool" and len(message.content) >= _WORTH_SHRINKING:
            piece = {f"{message.name} (tool)": message.content}
            if size(piece) >= _WORTH_SHRINKING:
                yield position, piece
    if size(talk.inputs) >= _WORTH_SHRINKING:
        yield _INPUTS, talk.inputs


def end_with(talk: Conversation, answer: Any, ended_by: ToolResult | None = None) -> Any:
    finish = talk.setup.finish
    return finish(Finished(answer, talk.transcript(), talk.results, ended_by)) if finish else answer


def tools_of(agent: Agent[Any]) -> Sequence[Tool]:
    return agent._tools  # noqa: SLF001


def models_of(agent: Agent[Any]) -> Sequence[Model]:
    return agent._caller.models  # noqa: SLF001


def first_request(
    agent: Agent[Any], prompt: Any, context: Any, history: History, setup: Setup
) -> Request:
    return agent._open(prompt, context, history, setup).request()  # noqa: SLF001
