"""What the specialists share: an agent's options, and a conversation that remembers its job."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar, Unpack

from pydantic import BaseModel

from dagflow._agents import Agent
from dagflow._agents.agent import AgentOptions, BuiltInAgent
from dagflow._agents.calls import Models
from dagflow._agents.conversation import Conversation, Setup
from dagflow._graph import Task
from dagflow._prompting import prompts
from dagflow._prompting.history import History
from dagflow._teams.wiring import objection
from dagflow.models import Message
from dagflow.workers import _prompts

T = TypeVar("T")


class Options(AgentOptions, total=False):
    """Those of `Agent`. `instructions` add to the specialist's own, and the rest replace them."""

    name: str
    instructions: str


def merged(own: Options, given: Options) -> dict[str, Any]:
    if unknown := given.keys() - Options.__optional_keys__:
        raise TypeError(f"the {own['name']} has no option {min(unknown)!r}")
    instructions = "\n\n".join(filter(None, [own["instructions"], given.get("instructions")]))
    return {**own, **given, "instructions": instructions, "added": given.get("instructions")}


@dataclass(frozen=True, slots=True, repr=False)
class Assignment(Conversation):
    """`given` is the prompt and context as values, and `progress` is the specialist's to use."""

    given: Any = None
    progress: Any = None


class Specialist(BuiltInAgent[T]):
    def __init__(self, model: Models, own: Options, given: Options, *settings: Any) -> None:
        super().__init__(model=model, **merged(own, given))
        self._settings = settings

    @property
    def _identity(self) -> list[Any]:
        return [*super()._identity, self._settings]

    def _task(self, fn: Any, name: str, **options: Any) -> Task[Any]:
        return Task(fn, name=name, key=f"{self.name}.{name}", role="tool", **options)

    def _open(self, prompt: Any, context: Any, history: History, setup: Setup) -> Assignment:
        talk = super()._open(prompt, context, history, setup)
        state = {field.name: getattr(talk, field.name) for field in fields(talk)}
        return Assignment(**state, given=[prompt, context])

    def _answer(self, talk: Conversation, reply: Message) -> Any:
        if _objects(talk, reply):
            return self._end(talk.then(reply), reply)
        return super()._answer(talk, reply)

    def _conclude(self, talk: Conversation, answer: Any) -> Any:
        assert isinstance(talk, Assignment)
        if isinstance(answer, BaseModel):  # A server that enforces JSON leaves no other place.
            for text in results_in(answer.model_dump(), str):
                if _objects(talk, text):
                    return self._end(talk, Message(content=text, name=self.name))
        return self._deliver(talk, answer)

    def _deliver(self, talk: Assignment, answer: Any) -> Any:
        """Turn the model's answer into the result, or ask again."""
        raise NotImplementedError


def _objects(talk: Conversation, said: str | Message) -> bool:
    """Whether a team that can replan is being told to. It reads that only from plain text."""
    invitation = prompts.MAY_BLOCK.format(marker=prompts.BLOCKED)
    return objection(said) is not None and invitation in talk.inputs.values()


def results_in(value: Any, kind: type[T]) -> Iterator[T]:
    """Each `kind` in nested data, such as a result wherever a team's memory has put it."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from results_in(item, kind)


_KEYWORDS = "draft report essay article translat 撰写 报告 文章 翻译"


def writer(model: Models, **options: Unpack[Options]) -> Agent[Message]:
    own = Options(
        name="writer",
        instructions=_prompts.WRITER,
        description=_prompts.WRITER_DESCRIPTION,
        skills=["write"],
        keywords=_KEYWORDS.split(),
    )
    return BuiltInAgent(model=model, **merged(own, options))
