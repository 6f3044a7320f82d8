"""One call of an agent, as data. Each turn makes a new `Conversation` from the last."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from dagflow._errors import GraphError, PlanError
from dagflow._formats.recordings import EXACT
from dagflow._graph.internal import NotCalled, State, as_call, was_exact
from dagflow._prompting import prompts
from dagflow._prompting.text import Sections, complaint, render
from dagflow._tools.slips import forgiven_arguments
from dagflow._tools.tool import PlainSchema, Tool, arguments_of, safe_name
from dagflow.models import Message, ModelError, Request, ToolCall, _prompts
from dagflow.models._file import File
from dagflow.models._json_text import last_value
from dagflow.models._json_tools import closed_object
from dagflow.models._messages import system, user


@dataclass(frozen=True, slots=True, repr=False)
class Output(State):
    """`parse` raises ValueError or PlanError to have a reply repaired.

    `give_up` makes the error for when repair fails, from the last problems.
    """

    schema: dict[str, Any] | None
    parse: Callable[[str], Any]
    give_up: Callable[[list[str]], ModelError | PlanError]
    instructions: str = ""
    grammar: dict[str, Any] | str | None = None


def typed_output(owner: str, kind: Any) -> Output:
    def give_up(problems: list[str]) -> ModelError:
        name = getattr(kind, "__name__", kind)
        return ModelError(f"{owner!r} gave no valid {name}, even after repair: {problems[0]}")

    if kind is str:
        return Output(None, str, give_up)
    try:
        adapter = TypeAdapter(kind)
        schema = adapter.json_schema(schema_generator=PlainSchema)
    except PydanticUserError:
        raise GraphError(f"the output of {owner!r} must be a type that JSON can hold") from None
    # Servers want an object at the top.
    wrapped = schema.get("type") != "object" and "$ref" not in schema
    if wrapped:
        definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        schema = closed_object(value=schema) | definitions

    def parse(text: str) -> Any:
        value = last_value(text)
        if wrapped and isinstance(value, dict) and value.keys() == {"value"}:
            value = value["value"]
        return adapter.validate_json(json.dumps(value))

    shape = _prompts.OUTPUT.format(schema=json.dumps(schema, ensure_ascii=False))
    return Output(schema, parse, give_up, shape)


def bounded_output(owner: str, kind: Any, *, items: int, characters: int) -> Output:
    """A typed output whose grammar caps each list and text, so that a small model's reply ends."""

    def bound(schema: Any) -> Any:
        if isinstance(schema, list):
            return [bound(each) for each in schema]
        if not isinstance(schema, dict):
            return schema
        bounded = {key: bound(value) for key, value in schema.items()}
        if schema.get("type") == "array":
            bounded["maxItems"] = items
        elif schema.get("type") == "string" and "enum" not in schema:
            bounded["maxLength"] = characters
        return bounded

    output = typed_output(owner, kind)
    return replace(output, grammar=bound(output.schema))


@dataclass(frozen=True, slots=True)
class ToolResult:
    """A call that ran and succeeded, under its tool's own name and with any slips mended."""

    call: ToolCall
    value: Any


@dataclass(frozen=True, slots=True)
class Finished:
    """How a call of an agent ended: with an `answer`, or `ended_by` a tool that ends the turn.

    `messages` is the history, the prompt and all that followed, with no system message.
    """

    answer: Any
    messages: tuple[Message, ...]
    results: tuple[ToolResult, ...]
    ended_by: ToolResult | None = None


@dataclass(frozen=True, slots=True, repr=False)
class Setup(State):
    """What library code can add to one call: `agent(prompt, context, _setup=Setup(...))`.

    `finish` runs in the agent's last flow, and what it returns is the call's value. `carried`
    are the messages that followed the prompt while another agent had the conversation.
    """

    tools: Sequence[Tool] = ()
    instructions: str = ""
    output: Output | None = None
    finish: Callable[[Finished], Any] | None = None
    carried: tuple[Message, ...] = ()
    grammar: str | None = None  # For a reply in plain text.
    slot: list[Any] | None = None  # Where the latest conversation is left, for `Run.transcript`.


@dataclass(frozen=True, slots=True)
class Dispatch:
    """One tool call's fate: refused with a `reply`, or wired to a node or plain `result`."""

    call: ToolCall
    tool: Tool | None = None
    result: Any = None
    reply: str = ""
    ran: ToolCall | None = None  # The call under its tool's own name, with any slips mended.


@dataclass(frozen=True, slots=True, repr=False)
class Conversation(State):
    setup: Setup  # With the agent's own tools, instructions and output merged in.
    history: tuple[Message, ...]
    inputs: Sections
    prompt: str
    turns_left: int
    messages: tuple[Message, ...] = ()  # Since the prompt.
    calls: tuple[ToolCall, ...] = ()  # Those that were run, as in `Dispatch.ran`.
    results: tuple[ToolResult, ...] = ()
    pending: tuple[Dispatch, ...] = ()
    repairs: int = 0
    refusals: int = 0  # Answers that the user's check has sent back.
    nudges: int = 0
    files: tuple[File, ...] = ()  # Those of the inputs and the prompt.

    withdrawn: frozenset[int] = frozenset()  # Positions of unusable replies and their feedback.
    # The model sees less than the whole once that has overflowed. Positions are those in `turns`.
    summary: str = ""
    summarised: int = 0  # How many messages the summary stands for.
    shorter: Mapping[int, str] = field(default_factory=dict)
    shorter_inputs: Sections | None = None
    shrinks: int = 0  # Since the last reply.

    def then(self, *messages: Message, **changes: Any) -> Conversation:
        return replace(self, messages=self.messages + messages, **changes)

    def correcting(self, feedback: str, **changes: Any) -> Conversation:
        """Have the model try its last reply again. Neither is part of the transcript."""
        at = len(self.messages) - 1
        return self.then(user(feedback), withdrawn=self.withdrawn | {at, at + 1}, **changes)

    def transcript(self) -> tuple[Message, ...]:
        """The whole conversation, with nothing summarised or condensed."""
        kept = (m for at, m in enumerate(self.messages) if at not in self.withdrawn)
        return (*self.history, opening_of(self.inputs, self.prompt, self.files), *kept)

    @property
    def sent_inputs(self) -> Sections:
        return self.inputs if self.shorter_inputs is None else self.shorter_inputs

    def turns(self) -> Sequence[Message]:
        """The history and the messages, with long results condensed."""
        if not self.shorter:
            return self.history + self.messages
        turns = [*self.history, *self.messages]
        for at, text in self.shorter.items():
            turns[at] = turns[at].model_copy(update={"content": text})
        return turns

    def may_cut_at(self, at: int) -> bool:
        """Whether the model could be sent a summary and then the turns from this position on."""
        if at < len(self.history):
            return self.history[at].role == "user"
        return at == len(self.history) or self.messages[at - len(self.history)].role == "assistant"

    def _sent(self) -> tuple[Message, ...]:
        turns, start, cut = self.turns(), len(self.history), self.summarised
        opening = opening_of(self.sent_inputs, self.prompt, self.files)
        if not cut:
            return (*turns[:start], opening, *turns[start:])
        rules = [message for message in self.history[:cut] if message.role == "system"]
        if cut <= start:
            return (
                *rules,
                *with_summary(self.summary, (*turns[cut:start], opening)),
                *turns[start:],
            )
        text = f"{opening.content}\n\n{prompts.SUMMARY.format(summary=self.summary)}"
        return (*rules, user(text, opening.files), *turns[cut:])

    def _tools(self) -> list[Tool]:
        return [
            t for t in self.setup.tools if t.listed and t.offered(self.calls) and not self.repairs
        ]

    @property
    def is_cut_short(self) -> bool:
        """Whether its last turn was asked for with tools held back, for lack of turns."""
        return not self.turns_left and any(not tool.ends_turn for tool in self._tools())

    def request(self) -> Request:
        setup, output = self.setup, self.setup.output
        # With no turn left to read a result, only an answer is of use.
        tools = [tool for tool in self._tools() if self.turns_left > 1 or tool.ends_turn]
        opening = (system(setup.instructions),) if setup.instructions else ()
        # Not validated, which would visit every message on every turn.
        return Request.model_construct(
            messages=opening + self._sent(),
            tools=tuple(tool.spec for tool in tools),
            output=output.schema if output else None,
            grammar=output.grammar if output else setup.grammar,
        )

    def dispatch(self, reply: Message, hidden: Collection[str] = ()) -> Conversation:
        """Wire the reply's tool calls. Each gets an id of its own, and later exactly one reply."""
        pending: list[Dispatch] = []
        ran = self.calls
        for number, call in enumerate(reply.tool_calls):
            if not call.id or any(call.id == earlier.call.id for earlier in pending):
                position = len(self.history) + len(self.messages)
                call = call.model_copy(update={"id": f"call_{position}_{number}"})
            ended = any(earlier.tool and earlier.tool.ends_turn for earlier in pending)
            pending.append(self._dispatch(number, call, ran, ended, reply, hidden))
            if pending[-1].ran is not None:
                ran += (pending[-1].ran,)
        sent = [p.call.model_copy(update={"name": safe_name(p.call.name or "?")}) for p in pending]
        said = reply.model_copy(update={"tool_calls": tuple(sent)})
        return self.then(said, calls=ran, pending=tuple(pending))

    def _dispatch(
        self,
        number: int,
        call: ToolCall,
        ran: Sequence[ToolCall],
        ended: bool,
        reply: Message,
        hidden: Collection[str],
    ) -> Dispatch:
        tools = {safe_name(tool.name): tool for tool in self.setup.tools if tool.offered(ran)}
        tools = {name: it for name, it in tools.items() if name not in hidden and not self.repairs}
        tool = tools.get(safe_name(call.name))
        if tool is not None and ended and tool.ends_turn:
            return Dispatch(call, reply=prompts.ALREADY_ENDED)

        text = call.arguments

        def wire() -> Any:
            nonlocal text
            if tool is None:
                raise NotCalled
            if reply.partial:
                raise ValueError(prompts.CUT_OFF)
            is_exact = was_exact() or EXACT in reply.details
            arguments = arguments_of(call) if is_exact else forgiven_arguments(call, tool)
            text = json.dumps(arguments)
            return tool.wire(arguments, *((ran, self.results) if tool.informed else ()))

        try:
            result = as_call(f"tool{number}", wire)
        except NotCalled:
            listed = ", ".join(tools) or "none"
            return Dispatch(call, reply=prompts.UNKNOWN_TOOL.format(name=call.name, tools=listed))
        except ValueError as error:
            refusal = prompts.BAD_ARGUMENTS.format(name=call.name, problems=complaint(error))
            return Dispatch(call, reply=refusal)
        # The recorded result of a tool that is gone is shown as any other.
        used = tool or Tool(call.name, "", {}, wire)
        as_run = call.model_copy(update={"name": used.name, "arguments": text})
        return Dispatch(call, used, result, ran=as_run)


def opening_of(inputs: Sections, prompt: str, files: tuple[File, ...]) -> Message:
    # Steps share inputs more often than prompts, so the inputs come first.
    return user(f"{render(inputs)}\n\n{prompt}" if inputs else prompt, files)


def with_summary(summary: str, turns: tuple[Message, ...]) -> tuple[Message, ...]:
    """The summary joins the first question, since some chat templates need roles to alternate."""
    if not summary:
        return turns
    text = prompts.SUMMARY.format(summary=summary)
    if not turns:
        return (user(text), Message(content=prompts.SUMMARY_NOTED))
    return (user(f"{text}\n\n{turns[0].content}", turns[0].files), *turns[1:])
