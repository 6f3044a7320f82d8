"""An agent is a loop of flows over model-call and tool tasks.

    ask -> model -> on_reply -> tools -> on_results -> ask ...

So the journal holds each reply and tool result once, and a resume rebuilds the conversation.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from operator import attrgetter
from typing import Annotated, Any, Literal, TypedDict, TypeVar, Unpack, overload

from pydantic import BaseModel, BeforeValidator

from dagflow._agents.calls import (
    HIDDEN,
    Caller,
    Models,
    Overflow,
    Prepare,
    call_hook,
    withdraw_reply,
)
from dagflow._agents.conversation import Conversation, Finished, Setup, ToolResult, typed_output
from dagflow._agents.shortening import Compactor, Condenser, can_shorten
from dagflow._agents.threads import Threader
from dagflow._errors import GraphError, PlanError
from dagflow._graph import Flow, Node, Outcome, Retry, Task
from dagflow._graph.internal import NotCalled, as_call, ended_before, tolerate, transcript_slot
from dagflow._graph.spec import check_count
from dagflow._prompting import prompts
from dagflow._prompting.history import History, messages_of
from dagflow._prompting.text import clip, complaint, files_given, files_in, sections_of, to_text
from dagflow._tools.hints import shape_of
from dagflow._tools.tool import calls_in_text, has_call_marks
from dagflow._tools.toolbox import as_tools
from dagflow.models import Message, ModelError, Request
from dagflow.models._json_text import without_thinking


def check_task(owner: str, check: Callable[[Any], object]) -> Task[str | None]:
    """Its value is what is wrong with the answer, or None."""

    async def run_check(answer: Any) -> str | None:
        try:
            verdict = await call_hook(check, answer)
        except ValueError as error:
            problem = complaint(error) or "it did not pass a check"
            withdraw_reply(problem)
            return problem
        if verdict is False:  # Taking it for a pass would let through what it meant to stop.
            raise TypeError("check returned False; to refuse an answer, raise ValueError(reason)")
        return None

    return Task(run_check, name="check", key=f"{owner}.check")


REPAIRS = 2
_name = attrgetter("name")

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
    prepare: Prepare | None
    check: Callable[[Any], object] | None
    on_reject: Literal["fail", "tell"]


class Agent(Flow[T_co]):
    """A model with instructions and tools. Call it as `agent(prompt, context)`.

    A call may add `history=`, or `thread=` to be a turn of a conversation that the journal keeps.

    - `model`: a model, or a list of them to try in order.
    - `tools`: typed functions, tasks, flows or other agents.
    - `output`: the type of the answer. With none, the answer is a `Message`.
    - `max_turns`: the most model calls.
    - `retry`, `cache`, `hedge`: as for a `task`. They apply to each model call.
    - `prepare`: a plain or async function that gets each `Request`, and returns the one to send.
    - `check`: one that gets the answer, and raises `ValueError` to have the model try again.
    - `on_reject`: "tell" has the model hear that a person rejected a tool call, and go on.
    - `description`, `skills`, `keywords`, `limit`: how a `Team` chooses it, and how many steps it
      takes at once.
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
        prepare: Prepare | None = None,
        check: Callable[[Any], object] | None = None,
        on_reject: Literal["fail", "tell"] = "fail",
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
        if not all(
            hook is None or (callable(hook) and not isinstance(hook, Task))
            for hook in (prepare, check)
        ):
            raise GraphError(f"prepare= and check= of {name!r} take a plain or async function")
        if on_reject not in ("fail", "tell"):
            raise GraphError(f'on_reject is "fail" or "tell", not {on_reject!r}')
        self.instructions = instructions
        self._tools = as_tools(name, tools)
        self._output = None if output in (None, Message) else typed_output(name, output)
        self._output_type = output if self._output else None
        self._max_turns = max_turns
        self._caller = Caller(name, model, retry=retry, cache=cache, hedge=hedge, prepare=prepare)
        self._check = check and check_task(name, check)
        self._tells_rejections = on_reject == "tell"
        self._condenser = Condenser(name, self._caller)
        self._on_reply = self._flow(self._read_reply, "turn")
        self._on_results = self._flow(self._read_results, "results")
        self._on_verdict = self._flow(self._read_verdict, "checked")
        self._compactor = Compactor(name, self._condenser, self._ask)
        self._threader = Threader(name, self._converse, self._condenser, self._profile)

    @property
    def _identity(self) -> list[Any]:
        """What decides its answers, for a task that runs this agent."""
        written, tools = self._profile(), [tool.wire for tool in self._tools]
        hooks = [self._caller.tasks, self._check, self._max_turns, self._tells_rejections]
        return [self.name, written, tools, self._output_type, hooks]

    def _profile(self) -> dict[str, Any]:
        """What its user wrote. A run that has begun notices a change in any of these."""
        return {
            "instructions": self.instructions,
            "tools": {tool.name: tool.written for tool in sorted(self._tools, key=_name)},
            "output": self._output_type and shape_of(self._output_type),
        }

    def _value_type(self) -> Any:
        as_message = BeforeValidator(lambda v: Message(content=v) if isinstance(v, str) else v)
        return self._output_type or Annotated[Message, as_message]

    def _flow(self, fn: Callable[..., Any], name: str) -> Flow[Any]:
        return Flow(fn, name=name, key=f"{self.name}.{name}")

    def _start(
        self,
        prompt: Any,
        context: Any = None,
        *,
        history: History | None = None,
        thread: str | None = None,
        _setup: Setup | None = None,
    ) -> Node[Any]:
        slot = transcript_slot.get()
        if thread is not None:
            return self._threader(thread, prompt, context, history, slot)
        setup = replace(_setup or Setup(), slot=slot)
        return self._begin(self._open(prompt, context, history or (), setup))

    def _converse(
        self,
        prompt: Any,
        context: Any,
        history: tuple[Message, ...],
        said: list[Message],
        slot: Any,
    ) -> Node[Any]:
        def finish(finished: Finished) -> Any:
            said[:] = finished.messages[len(history) :]
            return finished.answer

        return self._begin(self._open(prompt, context, history, Setup(finish=finish, slot=slot)))

    def _begin(self, talk: Conversation) -> Node[Any]:
        """A subclass can gather inputs before the first turn."""
        return self._ask(talk)

    def _conclude(self, talk: Conversation, answer: Any) -> Any:
        """A subclass can check the model's answer, and change it or ask again."""
        return self._end(talk, answer)

    def _end(self, talk: Conversation, answer: Any) -> Any:
        """The answer is final, once it has passed the user's check."""
        if (
            talk.is_cut_short
            and isinstance(answer, BaseModel)
            and type(answer).__module__.startswith("dagflow.")
        ):
            has_flag = "partial" in type(answer).model_fields
            answer = answer.model_copy(update={"partial": True}) if has_flag else answer

        def wire() -> Node[str | None]:
            if self._check is None:
                raise NotCalled
            return self._check(answer)

        try:
            verdict = as_call("check", wire)
        except NotCalled:
            return _finish(talk, answer)
        return self._on_verdict(talk, answer, verdict)

    def _read_verdict(self, talk: Conversation, answer: Any, problem: str | None) -> Any:
        if problem is None:
            return _finish(talk, answer)
        if talk.refusals == REPAIRS or not talk.turns_left:
            raise ModelError(f"agent {self.name!r} gave no answer that passes its check: {problem}")
        feedback = prompts.REPAIR.format(problems=f"- {problem}")
        return self._ask(talk.correcting(feedback, refusals=talk.refusals + 1, repairs=0))

    def _open(self, prompt: Any, context: Any, history: History, setup: Setup) -> Conversation:
        output = setup.output or self._output
        parts = (self.instructions, output.instructions if output else "", setup.instructions)
        instructions = "\n\n".join(filter(None, parts))
        tools = (*self._tools, *setup.tools)
        return Conversation(
            Setup(tools, instructions, output, setup.finish, (), setup.grammar, setup.slot),
            messages_of(history),
            sections_of(context),
            to_text(prompt),
            self._max_turns,
            setup.carried,
            files=files_given(prompt, context),
        )

    def _ask(self, talk: Conversation, corrects: str | None = None) -> Node[Any]:
        if not talk.turns_left:
            raise self._out_of_turns()
        _leave_in_slot(talk)
        reply = self._caller(talk.request(), shrinkable=can_shorten(talk), corrects=corrects)
        return self._on_reply(talk, reply)

    def _out_of_turns(self) -> ModelError:
        return ModelError(
            f"agent {self.name!r} gave no answer in {self._max_turns} turns; "
            "raise max_turns, or give it a smaller job"
        )

    def _read_reply(self, talk: Conversation, reply: Message | Overflow) -> Any:
        if isinstance(reply, Overflow):
            return self._compactor(talk, reply)
        talk = replace(talk, turns_left=talk.turns_left - 1, shrinks=0)
        hidden = (details := {**reply.details}).pop(HIDDEN, ())
        reply = reply.model_copy(update={"name": reply.name or self.name, "details": details})
        stray = None if reply.tool_calls else calls_in_text(reply, talk.setup.tools)
        if stray is not None and not _is_typed_answer(talk, reply):
            if not stray:
                talk = talk.then(reply).correcting(prompts.STRAY_CALL)
                return self._ask(talk, "it holds a tool call that cannot be read")
            reply = reply.model_copy(update={"content": "", "tool_calls": tuple(stray)})
        if not reply.tool_calls:
            if _is_blank(talk, reply) and not ended_before():
                return self._nudge(talk)
            return self._answer(talk, reply)
        talk = talk.dispatch(reply, hidden)
        if talk.setup.slot is not None:  # After the last that is fit to be a history.
            talk.setup.slot[1:] = [talk]
        if not talk.turns_left and not any(p.tool and p.tool.ends_turn for p in talk.pending):
            raise self._out_of_turns()
        nodes = [p.result for p in talk.pending if isinstance(p.result, Node)]
        if not nodes:
            return self._read_results(talk, [])
        return self._on_results(talk, tolerate(nodes, rejections=self._tells_rejections))

    def _nudge(self, talk: Conversation) -> Node[Any]:
        if talk.nudges == REPAIRS or not talk.turns_left:
            raise ModelError(f"agent {self.name!r} used its tools, but gave only empty replies")
        said = talk.then(Message(content=prompts.NO_REPLY))  # Some servers refuse an empty one.
        return self._ask(said.correcting(prompts.NUDGE, nudges=talk.nudges + 1))

    def _read_results(self, talk: Conversation, outcomes: list[Outcome[Any]]) -> Any:
        remaining, ended_by = iter(outcomes), None
        replies, results = [], list(talk.results)
        for pending in talk.pending:
            text, value, tool = pending.reply, pending.result, pending.tool
            outcome = (
                next(remaining) if isinstance(value, Node) else Outcome("", "succeeded", value)
            )
            if outcome.error and outcome.error.code == "rejected":
                text = prompts.REJECTED.format(reason=outcome.error.message)
            elif tool and not outcome.ok:
                text = tool.failure(outcome)
            elif tool and pending.ran:
                text = tool.show(outcome.value)
                results.append(ToolResult(pending.ran, outcome.value))
                ended_by = results[-1] if tool.ends_turn else ended_by
            name, id = pending.call.name, pending.call.id
            files = files_in(outcome.value)
            replies.append(
                Message(role="tool", content=text, name=name, tool_call_id=id, files=files)
            )
        talk = talk.then(*replies, results=tuple(results), pending=())
        return _finish(talk, None, ended_by) if ended_by else self._ask(talk)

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
            feedback = prompts.REPAIR.format(problems=listed)
            talk = talk.then(reply).correcting(feedback, repairs=talk.repairs + 1)
            return self._ask(talk, "it needs repair")
        return self._conclude(talk.then(reply), answer)


class BuiltInAgent(Agent[T_co]):
    """An agent whose instructions are the library's, but for the part that its user `added`."""

    def __init__(self, name: str, instructions: str, *, added: str = "", **options: Any) -> None:
        super().__init__(name, instructions, **options)
        self._added = added

    def _profile(self) -> dict[str, Any]:
        return super()._profile() | {"instructions": self._added}


def _is_typed_answer(talk: Conversation, reply: Message) -> bool:
    """Its fields may look like those of a call."""
    if (output := talk.setup.output) is None or output.schema is None or has_call_marks(reply):
        return False
    try:
        output.parse(reply.content)
    except (ValueError, PlanError):
        return False
    return "properties" in output.schema or "$ref" in output.schema


def _is_blank(talk: Conversation, reply: Message) -> bool:
    """Some models think that a tool's result speaks for itself."""
    is_whole = not reply.partial and not reply.files
    is_text = talk.setup.output is None or not reply.content
    return bool(is_whole and is_text and talk.calls and not without_thinking(reply.content).strip())


def _leave_in_slot(talk: Conversation) -> None:
    if talk.setup.slot is not None:
        talk.setup.slot[:] = [talk]


def _finish(talk: Conversation, answer: Any, ended_by: ToolResult | None = None) -> Any:
    _leave_in_slot(talk)
    finish = talk.setup.finish
    return finish(Finished(answer, talk.transcript(), talk.results, ended_by)) if finish else answer


def condenser_of(worker: Task[Any]) -> Condenser | None:
    """The worker's own or, for a group, that of its first member with a model."""
    if isinstance(worker, Agent):
        return worker._condenser
    return next(filter(None, map(condenser_of, getattr(worker, "workers", ()))), None)


def replies_are_final(agent: Task[Any]) -> bool:
    """Whether it is an agent whose answer is just the text that its model streams."""
    if not isinstance(agent, Agent) or type(agent) not in (Agent, BuiltInAgent):
        return False  # A subclass may change the answer.
    return not (agent._tools or agent._output or agent._check or agent._caller.is_hedged)


def first_request(
    agent: Agent[Any], prompt: Any, context: Any, history: History, setup: Setup
) -> Request:
    return agent._open(prompt, context, history, setup).request()
