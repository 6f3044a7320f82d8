"""What the patterns share: each is a flow over its members, and is itself a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypedDict

from dagflow._agents import Agent
from dagflow._agents.agent import condenser_of
from dagflow._agents.conversation import Setup
from dagflow._agents.threads import Threader
from dagflow._errors import GraphError
from dagflow._graph import Flow, Node, Outcome, Task
from dagflow._prompting.history import History, messages_of
from dagflow._prompting.text import clip, inputs_with_files, to_text
from dagflow._teams.answers import signed
from dagflow._teams.routing import Roster
from dagflow._tools.tool import is_agent_or_group
from dagflow.models import Message
from dagflow.patterns import _prompts


class Profile(TypedDict, total=False):
    """What a team needs to know of a pattern that is its worker."""

    description: str | None
    skills: Iterable[str] | None
    keywords: Iterable[str]
    limit: int | None


class Pattern(Flow[Message]):
    """Call it as `pattern(prompt, context)`, perhaps with `history=` or `thread=`."""

    def __init__(
        self, kind: str, members: Iterable[Task[Any]], name: str, profile: Profile
    ) -> None:
        if unknown := profile.keys() - Profile.__optional_keys__:
            raise GraphError(f"{kind} {name!r} has no option {min(unknown)!r}")
        self.roster = roster = Roster(members, f"{kind} {name!r}")
        self.workers = roster.workers
        names = ", ".join(worker.name for worker in self.workers)
        super().__init__(
            self._start,
            name=name,
            description=profile.get("description") or _prompts.GROUP.format(kind=kind, names=names),
            skills=profile.get("skills") or roster.skills,
            keywords=profile.get("keywords", ()),
            limit=profile.get("limit"),
            role="pattern",
            metadata={"pattern": kind},
            profile=self._profile,
            key=f"{name}.{kind}",
        )
        self._threader = Threader(name, self._converse, condenser_of(self), self._profile)

    def _profile(self) -> dict[str, Any]:
        """What its user wrote, beside what each member says of itself."""
        return {"members": [worker.name for worker in self.workers]}

    def _flow(self, fn: Callable[..., Any], name: str) -> Flow[Any]:
        return Flow(fn, name=name, key=f"{self.name}.{name}")

    def _start(
        self,
        prompt: Any,
        context: Any = None,
        *,
        history: History | None = None,
        thread: str | None = None,
    ) -> Node[Message]:
        if thread is not None:
            return self._threader(thread, prompt, context, history)
        return self._converse(prompt, context, messages_of(history), [])

    def _converse(
        self, prompt: Any, context: Any, history: tuple[Message, ...], said: list[Message], *_: Any
    ) -> Node[Message]:
        """A pattern whose members share one conversation leaves its messages in `said`."""
        return self._wire_up(to_text(prompt), inputs_with_files(prompt, context), history)

    def _wire_up(
        self, prompt: str, context: dict[str, Any], history: tuple[Message, ...]
    ) -> Node[Message]:
        raise NotImplementedError


def send(
    sender: str,
    worker: Task[Any],
    prompt: str,
    context: dict[str, Any],
    history: Sequence[Message] = (),
    *,
    setup: Setup | None = None,
    **marks: str | bool | None,
) -> Node[Any]:
    """Call any worker, as an exchange that `run.messages` lists. Only an agent takes `setup`.

    `marks` tell the views what kind it is: a `broadcast`, a peer's `question` or a `handoff`. They
    tell a review whether it is `backed` by another member.
    """
    envelope = {"sender": sender, "recipient": worker.name, "prompt": prompt}
    call = worker.options(metadata=envelope | {key: mark for key, mark in marks.items() if mark})
    return _call(call, prompt, context, history, setup)


def _call(
    worker: Task[Any],
    prompt: str,
    context: dict[str, Any],
    history: Sequence[Message],
    setup: Setup | None,
) -> Node[Any]:
    spec = worker._spec
    if fallback := spec.fallback:  # It may be another kind of worker.
        first = _call(worker.options(fallback=None), prompt, context, history, setup)
        fallback = fallback.options(after=spec.after) if spec.after else fallback
        return first.otherwise(_call(fallback, prompt, context, history, setup))
    if isinstance(worker, Agent):
        return worker(prompt, context, history=history, _setup=setup)
    if not history:
        return worker(prompt, context)
    if isinstance(worker, Flow) and is_agent_or_group(worker):
        return worker(prompt, context, history=history)
    return worker(prompt, {**context, "history": list(history)})


def answers_and_notes(
    names: Iterable[str], outcomes: list[Outcome[Any]]
) -> tuple[dict[str, Any], dict[str, str]]:
    """By name: the members' answers, and a note on each member who gave none."""
    answers, notes = {}, {}
    for name, outcome in zip(names, outcomes, strict=True):
        if outcome.ok:
            answers[name] = outcome.value
        else:
            notes[name] = _prompts.ABSENT.format(name=name, error=clip(str(outcome.error)))
    return answers, notes


def reply(name: str, answer: Any, **details: Any) -> Message:
    """A member's answer under `name`, with what the pattern has to add."""
    message = signed(name, answer, False, answer.missing if isinstance(answer, Message) else [])
    return message.model_copy(update={"details": message.details | details})
