"""A call with `thread=` is one turn of a conversation that the journal keeps.

    load -> (summarise) -> the worker's own graph -> save

Both ends are tasks, so a resumed turn goes on with the history that it began with, and is saved
once. Within a run, turns of one thread wait for a lock. Across runs, they queue in the journal.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NotRequired, TypedDict, cast

from dagflow._agents.conversation import opening_of, with_summary
from dagflow._agents.shortening import Condenser, as_dialogue
from dagflow._context import JournalPlace, active, current
from dagflow._errors import DagflowError, GraphError
from dagflow._graph import Flow, Node, Retry, Task
from dagflow._graph.internal import OpenTurn, State, in_turn, open_turns
from dagflow._graph.spec import Profile
from dagflow._history.records import ENDED
from dagflow._journal.store import Store
from dagflow._journal.threads import Summary, ThreadTable, Turn, thread_of
from dagflow._prompting import prompts
from dagflow._prompting.text import Sections, files_given, sections_of, to_text
from dagflow.models import Message
from dagflow.models._tokens import estimate

# Past either limit, all but the latest quarter is summarised. So the cost of a turn is bounded.
_MOST_TURNS = 40
_MOST_TOKENS = 32_000
_LONGEST_NAME = 200
_TRIES_WITH_NO_OWNER = 20  # About half a minute, for an interrupted run to be taken up again.

# Takes the prompt, the context, the history, and a list to fill with the turn's own messages.
Converse = Callable[[Any, Any, tuple[Message, ...], list[Message], Any], Node[Any]]


class ThreadBusy(DagflowError):
    """An earlier turn of the thread is under way. This one tries again, and holds no slot."""


class ThreadBlocked(DagflowError):
    """An earlier turn has stopped half way, and waiting for it could take days."""


_PATIENTLY = Retry(10**9, backoff=0.02, max_delay=2, on=ThreadBusy)


class Threads:
    """The threads in a journal: list, read and delete them."""

    def __init__(self, journal: str | os.PathLike[str]) -> None:
        self._table = ThreadTable(Store.at(journal))

    def names(self) -> list[str]:
        """The names of all threads. The one with the latest turn comes first."""
        return self._table.names()

    def read(self, name: str) -> list[Message]:
        """All the messages of a thread, with tool turns, and with nothing summarised."""
        return [*_messages(self._table.turns(_stored(name)))]

    def delete(self, name: str) -> int:
        """Delete a thread, and give how many turns it had. `erase` takes their runs too."""
        return self._table.delete(_stored(name))


def _stored(name: str) -> str:
    """A user's thread is `user/name`."""
    check_name(name.partition("/")[2] or name if isinstance(name, str) else name)
    return name


def check_name(name: object, what: str = "a thread's name") -> str:
    if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise GraphError(f"{what} is 1 to {_LONGEST_NAME} printable characters, not {name!r}")
    return name


class _Past(TypedDict):
    summary: str
    recent: list[Any]
    old: NotRequired[list[Any]]  # To be summarised, up to the turn numbered `through`.
    through: NotRequired[int]
    context: NotRequired[int]


@dataclass(frozen=True, slots=True, repr=False)
class _Turn(State):
    thread: str
    prompt: Any
    context: Any
    slot: Any
    said: list[Message] = field(default_factory=list)
    summary: tuple[str, int] | None = None
    node: Node[Any] | None = None
    begun: list[bool] = field(default_factory=list)  # Its copies share this.

    def opening(self) -> Message:
        files = files_given(self.prompt, self.context)
        return opening_of(sections_of(self.context), to_text(self.prompt), files)

    def so_far(self) -> list[Any] | None:
        if not self.begun:
            return None
        talk = self.slot[-1] if self.slot else None
        said = [*talk.transcript()[len(talk.history) :]] if talk else [self.opening()]
        for call in said[-1].tool_calls:
            reply = prompts.NO_RESULT_YET
            said.append(Message(role="tool", content=reply, name=call.name, tool_call_id=call.id))
        return [message.model_dump(mode="json", exclude_defaults=True) for message in said]


class Threader:
    """With no `condenser`, old turns are left out instead of summarised."""

    _identity = ()  # Its tasks do the same, whoever they work for.

    def __init__(
        self, owner: str, converse: Converse, condenser: Condenser | None, profile: Profile
    ) -> None:
        self._owner, self._converse, self._condenser = owner, converse, condenser

        def flow(fn: Callable[..., Any], name: str) -> Flow[Any]:
            return Flow(fn, name=name, key=f"{owner}.{name}")

        self._turn: Flow[Any] = Flow(
            self._begin, name=owner, key=f"{owner}.thread", profile=profile
        )
        self._on_past = flow(self._read_past, "loaded")
        self._on_summary = flow(self._read_summary, "summarised")
        self._on_answer = flow(self._keep, "answered")
        self._on_saved = flow(_first, "saved")
        self._load: Task[_Past] = Task(
            self._load_past, name="load", key=f"{owner}.load", retry=_PATIENTLY
        )
        self._save: Task[None] = Task(_save, name="save", key=f"{owner}.save", retry=_PATIENTLY)

    def __call__(
        self, thread: object, prompt: Any, context: Any, history: object, slot: Any = None
    ) -> Node[Any]:
        if history:
            raise GraphError("a thread keeps its own history; give thread= or history=, not both")
        name = check_name(thread)
        return in_turn("thread", name, self._turn, name, prompt, context, slot)

    def _begin(self, thread: str, prompt: Any, context: Any, slot: Any) -> Node[Any]:
        turn, loaded = (
            _Turn(thread, prompt, context, [] if slot is None else slot),
            self._load(thread),
        )
        if (turns := open_turns.get()) is not None:
            turns.append(OpenTurn(thread, loaded, turn.so_far))
        return self._on_past(turn, loaded)

    def _load_past(self, thread: str) -> _Past:
        place = active().journal("a thread")
        if place.fork_of is not None and (original := _past_of(place, place.fork_of)):
            return original
        table, thread = ThreadTable(place.store, place.claim), thread_of(place.user, thread)
        if place.fork_of is None:
            _wait_for_turn(table, place, thread)
        else:
            place.store.db.write([Store.visit(place.run, "thread", thread)], place.claim)
        summary, turns = table.recent(thread)
        context = self._condenser and self._condenser.context
        room = min(_MOST_TOKENS, (context or 2 * _MOST_TOKENS) // 2)
        sizes = [estimate(as_dialogue(_messages([turn]))) for turn in turns]
        if len(turns) < _MOST_TURNS and sum(sizes) <= room:
            return {"summary": summary, "recent": _json(turns)}
        cut = max(len(turns) - _MOST_TURNS // 4, 1)
        while sum(sizes[cut:]) > room // 4:
            cut += 1
        past: _Past = {"summary": summary, "recent": _json(turns[cut:]), "old": _json(turns[:cut])}
        return past | {"through": turns[cut - 1].number, "context": 2 * room}

    def _read_past(self, turn: _Turn, past: _Past) -> Node[Any]:
        if "old" not in past:
            return self._answer(turn, past["summary"], past)
        if self._condenser is None:
            return self._read_summary(turn, past, {"": prompts.LEFT_OUT})
        text = as_dialogue([*map(Message.model_validate, past["old"])], past["summary"])
        room, batch = min(past["context"] // 8, 2000), past["context"] * 3 // 5
        return self._on_summary(
            turn, past, self._condenser.summarise(text, prompts.GOING_ON, room, batch)
        )

    def _read_summary(self, turn: _Turn, past: _Past, summary: Sections) -> Node[Any]:
        text = "\n\n".join(summary.values())
        return self._answer(replace(turn, summary=(text, past["through"])), text, past)

    def _answer(self, turn: _Turn, summary: str, past: _Past) -> Node[Any]:
        turn.begun.append(True)
        history = with_summary(summary, tuple(map(Message.model_validate, past["recent"])))
        node = self._converse(turn.prompt, turn.context, history, turn.said, turn.slot)
        return self._on_answer(replace(turn, node=node), node)

    def _keep(self, turn: _Turn, answer: Any) -> Node[Any]:
        said = turn.said or [turn.opening()]
        if said[-1].role != "assistant" or said[-1].tool_calls:
            given = answer if isinstance(answer, Message) else Message(content=to_text(answer))
            said = [*said, given.model_copy(update={"name": given.name or self._owner})]
        messages = [message.model_dump(mode="json", exclude_defaults=True) for message in said]
        return self._on_saved(turn.node, self._save(turn.thread, messages, turn.summary))


def _save(thread: str, messages: list[Any], summary: tuple[str, int] | None) -> None:
    if (place := active().journal("a thread")).fork_of is None:
        table, thread = ThreadTable(place.store, place.claim), thread_of(place.user, thread)
        table.add(thread, place.run, current().key, messages, summary and Summary(*summary))


def _past_of(place: JournalPlace, run: str) -> _Past | None:
    """The history that a run's turn began with: that of the same node, or else its first."""
    if (listing := place.store.find(run)) is None:
        return None
    ends = [e for e in place.store.events(listing.number) if e.kind == "succeeded" and e.value]
    loads = [end for end in ends if (end.node or "").endswith("/load")]
    for end in sorted(loads, key=lambda end: end.node != current().node):
        if isinstance(past := end.value.get(), dict) and {"summary", "recent"} <= past.keys():
            place.store.db.write([Store.inherit_visits(place.run, listing.number)], place.claim)
            return cast(_Past, past)
    return None


def _first(answer: Any, _: None) -> Any:
    return answer


def _wait_for_turn(table: ThreadTable, place: JournalPlace, thread: str) -> None:
    """Raises unless it is this run's turn."""
    if (ahead := table.ahead_of(thread, place.run, place.flow)) is None:
        return
    waits = f"run {ahead.id!r} has an unfinished turn in the thread {thread!r}"
    if ahead.status == "paused":  # An earlier release left it its place.
        table.give_up_place(thread, ahead.number)
    if ahead.status == "pending" and current().attempt > _TRIES_WITH_NO_OWNER:
        raise ThreadBlocked(f"{waits}, and nothing runs it; resume or cancel it, then try again")
    raise ThreadBusy(waits)


def _json(turns: Sequence[Turn]) -> list[Any]:
    found = []
    for turn in turns:
        found += turn.messages
        if turn.unfinished is not None:
            note = prompts.TURN_STOPPED if turn.unfinished in ENDED else prompts.TURN_WAITS
            found.append({"content": note, "details": {"unfinished": turn.unfinished}})
    return found


def _messages(turns: Sequence[Turn]) -> list[Message]:
    return [*map(Message.model_validate, _json(turns))]
