"""Peers that ask each other.

A question expands into a fresh call of the peer and never waits on a running one, so A asks B
asks A is a chain and cannot deadlock. The knowledge base is a value: it goes out with each
question and comes back with each answer, so it is the same after a resume.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

from dagflow._agents import Agent
from dagflow._agents.conversation import Finished, Setup, ToolResult
from dagflow._errors import GraphError
from dagflow._graph import Node, Outcome, Task
from dagflow._graph.internal import State, tolerate
from dagflow._graph.spec import check_count
from dagflow._prompting.text import clip, to_text
from dagflow._teams.routing import Roster
from dagflow._tools.tool import Tool, arguments_of, required_text
from dagflow.models import Message, ToolCall
from dagflow.models._json_tools import closed_object
from dagflow.patterns import _prompts
from dagflow.patterns._pattern import Pattern, Profile, answers_and_notes, reply, send

Knowledge = list[dict[str, str]]  # Each with an author, a topic and a text.
_TEXT = {"type": "string"}


def mesh(
    peers: Iterable[Task[Any]],
    *,
    max_asks: int = 2,
    max_depth: int = 2,
    name: str = "mesh",
    **profile: Unpack[Profile],
) -> Task[Message]:
    """Peers that ask each other, broadcast, and share a knowledge base.

    The first takes the question, or the next if it fails. Each call of a peer may ask or
    broadcast `max_asks` times, and questions nest `max_depth` deep. Any worker can be asked, but
    only an `Agent` asks. The answer's `details["knowledge"]` is the knowledge base.
    """
    return Mesh(peers, max_asks, max_depth, name, profile)


@dataclass(frozen=True, slots=True, repr=False)
class _Job(State):
    prompt: str
    context: dict[str, Any]
    history: tuple[Message, ...]
    failed: tuple[str, ...] = ()
    node: Node[Any] | None = None


class Mesh(Pattern):
    def __init__(
        self, peers: Iterable[Task[Any]], max_asks: int, max_depth: int, name: str, profile: Profile
    ) -> None:
        super().__init__("mesh", peers, name, profile)
        check_count("max_asks", max_asks, least=0)
        check_count("max_depth", max_depth, least=0)
        for peer in self.workers:
            for tool in peer._tools if isinstance(peer, Agent) else ():
                if tool.name in ("ask_peer", "broadcast", "share"):
                    raise GraphError(
                        f"a mesh gives {peer.name!r} its own tool {tool.name!r}; rename yours"
                    )
        self.max_asks = max_asks
        self.max_depth = max_depth
        self._on_answer = self._flow(self._close, "answer")
        self.collect = self._flow(_by_name, "answers")

    def _profile(self) -> dict[str, Any]:
        return super()._profile() | {"max_asks": self.max_asks, "max_depth": self.max_depth}

    def _wire_up(
        self, prompt: str, context: dict[str, Any], history: tuple[Message, ...]
    ) -> Node[Message]:
        return self._lead(_Job(prompt, context, history))

    def _lead(self, job: _Job) -> Node[Message]:
        peer = self.workers[len(job.failed)]
        setup = _Visit(self, job, peer, 0, []).setup()
        backed = peer is not self.workers[-1]
        node = send(
            self.name, peer, job.prompt, job.context, job.history, setup=setup, backed=backed
        )
        return self._on_answer(replace(job, node=node), tolerate([node]))

    def _close(self, job: _Job, outcomes: list[Outcome[Any]]) -> Any:
        peer = self.workers[len(job.failed)]
        if not outcomes[0].ok:
            job = replace(job, failed=(*job.failed, peer.name))
            return job.node if len(job.failed) == len(self.workers) else self._lead(job)
        answer = outcomes[0].value
        knowledge = _knowledge_of(peer, answer)
        return reply(self.name, answer, by=peer.name, failed=[*job.failed], knowledge=knowledge)


@dataclass(frozen=True, slots=True, repr=False)
class _Visit(State):
    """One call of a peer: the tools that it gets, and what it knew when it was asked."""

    mesh: Mesh
    job: _Job
    peer: Task[Any]
    depth: int
    known: Knowledge

    @property
    def others(self) -> list[Task[Any]]:
        return [w for w in self.mesh.workers if w is not self.peer]

    def setup(self) -> Setup:
        if not self.others:
            return Setup(finish=self._finish)
        peers = Roster(self.others).describe()
        instructions = _prompts.PEER.format(name=self.peer.name, peers=peers)
        tools = [Tool("share", _prompts.SHARE, closed_object(topic=_TEXT, text=_TEXT), _share)]
        if self.depth < self.mesh.max_depth and self.mesh.max_asks:
            instructions += "\n" + _prompts.PEER_MAY_ASK.format(asks=self.mesh.max_asks)
            peer = {**_TEXT, "enum": [other.name for other in self.others]}
            one, everyone = closed_object(peer=peer, question=_TEXT), closed_object(question=_TEXT)
            shared: dict[str, Any] = {
                "offered": self._may_ask,
                "informed": True,
                "show": self._show,
            }
            tools[:0] = [
                Tool("ask_peer", _prompts.ASK_PEER, one, self._ask, **shared),
                Tool("broadcast", _prompts.BROADCAST, everyone, self._broadcast, **shared),
            ]
        return Setup(tools, instructions, finish=self._finish)

    def _may_ask(self, calls: Sequence[ToolCall]) -> bool:
        return sum(call.name in ("ask_peer", "broadcast") for call in calls) < self.mesh.max_asks

    def _ask(
        self, arguments: dict[str, Any], calls: Sequence[ToolCall], results: Sequence[ToolResult]
    ) -> Node[Any]:
        peer = self.mesh.roster.find(required_text(arguments, "peer"))
        if peer is None or peer is self.peer:
            raise ValueError(f"peer: one of {', '.join(w.name for w in self.others)} is required")
        return self._send(
            peer, required_text(arguments, "question"), self._knowledge(calls, results)
        )

    def _broadcast(
        self, arguments: dict[str, Any], calls: Sequence[ToolCall], results: Sequence[ToolResult]
    ) -> Node[Any]:
        question, known = required_text(arguments, "question"), self._knowledge(calls, results)
        asked = [self._send(peer, question, known, broadcast=True) for peer in self.others]
        return self.mesh.collect([peer.name for peer in self.others], tolerate(asked))

    def _send(
        self, peer: Task[Any], question: str, known: Knowledge, broadcast: bool = False
    ) -> Node[Any]:
        context = self.job.context | ({_prompts.KNOWLEDGE_LABEL: _listed(known)} if known else {})
        setup = replace(self, peer=peer, depth=self.depth + 1, known=known).setup()
        marks: dict[str, Any] = {"broadcast": broadcast, "question": clip(question)}
        return send(self.peer.name, peer, question, context, setup=setup, **marks)

    def _knowledge(self, calls: Sequence[ToolCall], results: Sequence[ToolResult]) -> Knowledge:
        entries = [*self.known]
        for call in calls:
            if call.name == "share":
                said = arguments_of(call)
                entries.append(_entry(self.peer.name, said["topic"], said["text"]))
        for result in results:
            for peer, answer in self._answers(result):
                question = arguments_of(result.call)["question"]
                entries += [*_knowledge_of(peer, answer), _entry(peer.name, question, answer)]
        return list({tuple(entry.values()): entry for entry in entries}.values())

    def _answers(self, result: ToolResult) -> list[tuple[Task[Any], Any]]:
        if result.call.name == "broadcast":
            answers = result.value.answers
            return [(peer, answers[peer.name]) for peer in self.others if peer.name in answers]
        if result.call.name != "ask_peer":
            return []
        peer = self.mesh.roster.find(arguments_of(result.call)["peer"])
        return [(peer, result.value)] if peer else []

    def _show(self, value: Any) -> str:
        if isinstance(value, _Answers):
            answers = {name: self._show(answer) for name, answer in value.answers.items()}
            return "\n\n".join(f"[{name}] {text}" for name, text in (answers | value.notes).items())
        brought = value.details.get("knowledge", []) if isinstance(value, Message) else []
        new = [entry for entry in brought if entry not in self.known]
        text = to_text(value)
        return _prompts.LEARNT.format(answer=text, entries=_listed(new)) if new else text

    def _finish(self, finished: Finished) -> Message:
        knowledge = self._knowledge([result.call for result in finished.results], finished.results)
        return reply(self.peer.name, finished.answer, knowledge=knowledge)


@dataclass(frozen=True, slots=True)
class _Answers:
    answers: dict[str, Any]
    notes: dict[str, str]


def _by_name(names: list[str], outcomes: list[Outcome[Any]]) -> _Answers:
    return _Answers(*answers_and_notes(names, outcomes))


def _share(arguments: dict[str, Any]) -> str:
    required_text(arguments, "topic")
    required_text(arguments, "text")
    return _prompts.SHARED


def _entry(author: str, topic: str, text: Any) -> dict[str, str]:
    return {"author": author, "topic": topic, "text": to_text(text)}


def _knowledge_of(peer: Task[Any], answer: Any) -> Knowledge:
    # A peer's fallback may answer with anything.
    brings = isinstance(peer, Agent | Mesh) and isinstance(answer, Message)
    return list(answer.details.get("knowledge", [])) if brings else []


def _listed(knowledge: Knowledge) -> str:
    return "\n".join(_prompts.ENTRY.format(**entry) for entry in knowledge)
