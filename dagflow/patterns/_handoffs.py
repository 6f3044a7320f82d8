"""One conversation that passes from agent to agent: the instructions change, the history stays."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

from dagflow._agents import Agent
from dagflow._agents.conversation import Finished, Setup
from dagflow._errors import GraphError
from dagflow._graph import Flow, Node, Outcome, Task, approval
from dagflow._graph.internal import State, tolerate
from dagflow._graph.spec import check_count
from dagflow._prompting.history import in_order
from dagflow._prompting.text import clip, inputs_with_files, to_text
from dagflow._teams.routing import keyword_hits
from dagflow._tools.tool import Tool
from dagflow.models import Message
from dagflow.models._json_tools import closed_object
from dagflow.patterns import _prompts
from dagflow.patterns._pattern import Pattern, Profile, reply, send

Routes = Mapping[Task[Any], Iterable[Task[Any]]]
_HOW = {
    "keyword": "from {}, by keyword",
    "model": "from {}",
    "limit": "from {}, at the hop limit",
    "failure": "from {}, who failed",
}


def handoffs(
    routes: Routes,
    *,
    max_hops: int = 2,
    last: Task[Any] | None = None,
    name: str = "handoffs",
    **profile: Unpack[Profile],
) -> Task[Message]:
    """A desk of agents, each with those that it may hand the conversation to.

    A turn starts with whoever last answered in `history`, or else with the first. It moves on
    when another's `keywords` match the prompt better, or when the model asks. `last` takes it
    past `max_hops`, or when an agent fails. The answer's `name` is who gave it, and its `details`
    have the `path` and each of the `hops`.
    """
    return Desk(routes, max_hops, last, name, profile)


def person(
    name: str = "person", *, description: str | None = None, keywords: Iterable[str] = ()
) -> Task[Message]:
    """A worker that waits for a person, who answers with `run.approve(id, value="the reply")`."""

    def escalate(prompt: Any, context: Any = None) -> Node[Message]:
        question = _prompts.PERSON_QUESTION.format(prompt=clip(to_text(prompt), 2000))
        return sign(name, approval(_prompts.PERSON_REPLY, question, name=name))

    sign: Flow[Message] = Flow(reply, name="reply", key=f"{name}.reply")
    description = description or _prompts.PERSON
    return Flow(
        escalate, name=name, description=description, keywords=keywords, key=f"{name}.person"
    )


@dataclass(frozen=True, slots=True)
class _Transfer:
    """In place of an answer. `carried` is all that has followed the prompt."""

    to: str
    reason: str
    carried: tuple[Message, ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        return _prompts.TRANSFERRED.format(name=self.to)


@dataclass(frozen=True, slots=True, repr=False)
class _Turn(State):
    prompt: str
    context: dict[str, Any]
    history: tuple[Message, ...]
    said: list[Message]  # The prompt and all that has followed it, for a thread.
    path: tuple[str, ...]
    hops: tuple[dict[str, str], ...] = ()
    carried: tuple[Message, ...] = ()
    node: Node[Any] | None = None

    def to(self, name: str, trigger: str, reason: str = "") -> _Turn:
        hop = {"from": self.path[-1], "to": name, "trigger": trigger, "reason": reason}
        return replace(self, path=(*self.path, name), hops=(*self.hops, hop))


class Desk(Pattern):
    def __init__(
        self, routes: Routes, max_hops: int, last: Task[Any] | None, name: str, profile: Profile
    ) -> None:
        if not isinstance(routes, Mapping) or any(isinstance(t, Task) for t in routes.values()):
            raise GraphError("handoffs takes a dict of lists, as in {front: [tech], tech: []}")
        targets = {
            agent: list(dict.fromkeys(in_order(f"the handoffs of {agent!r}", others)))
            for agent, others in routes.items()
        }
        everyone = [*targets, *(t for others in targets.values() for t in others)]
        everyone += [last] if last is not None and everyone else []
        super().__init__("handoffs", dict.fromkeys(everyone), name, profile)
        check_count("max_hops", max_hops, least=0)
        for agent, others in targets.items():
            if agent in others:
                raise GraphError(f"{agent.name!r} hands off to itself; take it off its own list")
        self._agents = {worker.name: worker for worker in self.workers}
        self.routes = {worker.name: targets.get(worker, []) for worker in self.workers}
        self._max_hops = max_hops
        self.last = last
        self._on_outcome = self._flow(self._follow, "next")

    def _profile(self) -> dict[str, Any]:
        routes = {name: [other.name for other in others] for name, others in self.routes.items()}
        return {"routes": routes, "max_hops": self._max_hops, "last": self.last}

    def _converse(
        self, prompt: Any, context: Any, history: tuple[Message, ...], said: list[Message], *_: Any
    ) -> Node[Message]:
        spoke = (m.name for m in reversed(history) if m.role == "assistant")
        first = next((name for name in spoke if name and name in self._agents), None)
        path, inputs = (first or self.workers[0].name,), inputs_with_files(prompt, context)
        return self._visit(_Turn(to_text(prompt), inputs, history, said, path))

    def _visit(self, turn: _Turn) -> Node[Message]:
        while (match := self._by_keyword(turn)) is not None:
            turn = turn.to(match.name, "keyword")
        agent, context = self._agents[turn.path[-1]], turn.context
        if turn.carried and not isinstance(agent, Agent):
            context = {**context, "handoff": [m for m in turn.carried if m.content]}
        sender = turn.path[-2] if turn.hops else self.name
        how = _HOW[turn.hops[-1]["trigger"]].format(sender) if turn.hops else None
        setup, backed = self._setup(turn), self._rescuer(turn) is not None
        node = send(
            sender,
            agent,
            turn.prompt,
            context,
            turn.history,
            setup=setup,
            handoff=how,
            backed=backed,
        )
        return self._on_outcome(replace(turn, node=node), tolerate([node]))

    def _by_keyword(self, turn: _Turn) -> Task[Any] | None:
        """Who matches the prompt better than the agent that has it. Never one it has been to."""
        if len(turn.hops) >= self._max_hops:
            return None
        agent = self._agents[turn.path[-1]]
        others = [other for other in self.routes[agent.name] if other.name not in turn.path]
        best = max([agent, *others], key=lambda each: keyword_hits(each, turn.prompt))
        return None if best is agent else best

    def _rescuer(self, turn: _Turn) -> Task[Any] | None:
        return self.last if self.last and self.last.name not in turn.path else None

    def _setup(self, turn: _Turn) -> Setup:
        def finish(finished: Finished) -> Any:
            turn.said[:] = finished.messages[len(turn.history) :]
            if finished.ended_by is None:
                return finished.answer
            carried = finished.messages[len(turn.history) + 1 :]
            return replace(finished.ended_by.value, carried=carried)

        others = self.routes[turn.path[-1]]
        stuck = len(turn.hops) >= self._max_hops and not self._rescuer(turn)
        tools = [_transfer_tool(other, listed=not stuck) for other in others]
        instructions = _prompts.NO_MORE_HOPS if stuck and others else ""
        return Setup(tools, instructions, finish=finish, carried=turn.carried)

    def _follow(self, turn: _Turn, outcomes: list[Outcome[Any]]) -> Any:
        outcome, rescuer = outcomes[0], self._rescuer(turn)
        if not outcome.ok:
            if rescuer is None:
                return turn.node
            return self._visit(turn.to(rescuer.name, "failure", clip(str(outcome.error))))
        answer = outcome.value
        if isinstance(answer, _Transfer):
            turn = replace(turn, carried=answer.carried)
            if len(turn.hops) < self._max_hops:
                return self._visit(turn.to(answer.to, "model", answer.reason))
            if rescuer is not None:
                return self._visit(turn.to(rescuer.name, "limit", answer.reason))
            text = _prompts.HOP_LIMIT.format(hops=self._max_hops, path=" -> ".join(turn.path))
            answer = Message(content=text, partial=True)
        return reply(turn.path[-1], answer, path=[*turn.path], hops=[*turn.hops])


def _transfer_tool(target: Task[Any], *, listed: bool) -> Tool:
    return Tool(
        f"transfer_to_{target.name}",
        _prompts.TRANSFER.format(name=target.name, description=clip(target.description)),
        closed_object(reason={"type": "string"}),
        lambda arguments: _Transfer(target.name, str(arguments.get("reason", ""))),
        ends_turn=True,
        listed=listed,
    )
