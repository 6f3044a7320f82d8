"""Makes a request fit its model's context, by condensing inputs and summarising earlier turns."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from dagflow._agents.calls import Caller, Overflow
from dagflow._agents.conversation import Conversation
from dagflow._graph import Flow, Node
from dagflow._graph.internal import State
from dagflow._prompting import prompts
from dagflow._prompting.text import Sections, clip, render, to_text
from dagflow.models import Message, Request
from dagflow.models._errors import ContextOverflow
from dagflow.models._messages import system, user
from dagflow.models._tokens import estimate, estimate_input

# Shrinks inputs that do not fit a model's context, in stages. Every character of a large input goes
# through a model call, and each such call adds a `condensed` event. Small inputs stay as they are.
# Nothing is ever just cut.

_MAX_STAGES = 8
_SMALLEST_BATCH = 64
_FRAME = " " * 23  # About what the prompt puts around each input.


@dataclass(frozen=True, slots=True, repr=False)
class _Job(State):
    sections: Sections
    purpose: str
    room: int  # Tokens that the result may take.
    batch: int  # Tokens that one call may read.
    stage: int = 1
    batches: tuple[Sections, ...] = ()  # Those being condensed. `sections` then has the rest.


def size(sections: Sections) -> int:
    """Not measured on the template, whose wording must not decide how a recorded input was cut."""
    framed = (json.dumps(k, ensure_ascii=False) + _FRAME + text for k, text in sections.items())
    return estimate("  ".join(framed))


class Condenser:
    def __init__(self, owner: str, caller: Caller) -> None:
        self._caller = caller
        self._first: Flow[Sections] = Flow(self._split, name="condense", key=f"{owner}.condense")
        self._next: Flow[Sections] = Flow(self._join, name="condense", key=f"{owner}.condensed")

    def __call__(self, sections: Sections, purpose: str, room: int, context: int) -> Node[Sections]:
        return self._first(_Job(sections, clip(purpose), room, context // 2))

    def summarise(
        self, text: str, purpose: str, room: int, batch: int
    ) -> Node[Sections] | Sections:
        """Text that fits its `room` stays as it is. One call reads at most `batch` tokens."""
        sections = {prompts.EARLIER: text}
        return (
            self._first(_Job(sections, clip(purpose), room, batch))
            if size(sections) > room
            else sections
        )

    @property
    def context(self) -> int | None:
        return self._caller.models[0].context

    def _split(self, job: _Job) -> Node[Sections]:
        if job.stage > _MAX_STAGES or job.batch < _SMALLEST_BATCH:
            raise ContextOverflow(
                f"inputs of about {size(job.sections)} tokens could not be condensed to "
                f"{job.room}; use a model with a larger context"
            )
        share = job.room // (2 * len(job.sections))
        small = {k: text for k, text in job.sections.items() if size({k: text}) <= share}
        large = {k: text for k, text in job.sections.items() if k not in small}
        batches = tuple(_batches(large, job.batch))
        tokens = min(max((job.room - size(small)) // len(batches), job.batch // 8), job.batch // 3)
        calls = [self._call(job, batch, tokens // 2, n) for n, batch in enumerate(batches)]
        return self._next(replace(job, sections=small, batches=batches), calls)

    def _call(self, job: _Job, batch: Sections, words: int, number: int) -> Node[Any]:
        text = prompts.CONDENSE_REQUEST.format(
            inputs=render(batch), purpose=job.purpose, words=words
        )
        notice = {"inputs": list(batch), "tokens": size(batch), "stage": job.stage}
        request = Request(messages=(system(prompts.CONDENSE), user(text)))
        return self._caller(request, shrinkable=True, notice=notice, number=number)

    def _join(self, job: _Job, replies: list[Message | Overflow]) -> Node[Sections] | Sections:
        sections, batch = dict(job.sections), job.batch
        for inputs, reply in zip(job.batches, replies, strict=True):
            if isinstance(reply, Overflow):
                sections |= inputs
                batch = min(batch, job.batch // 2)
                continue
            first, *others = inputs
            label = clip(f"{first} to {others[-1]}" if others else first, 80)
            while label in sections:
                label += "+"
            sections[label] = to_text(reply)
        if size(sections) <= job.room:
            return sections
        return self._split(_Job(sections, job.purpose, job.room, batch, job.stage + 1))


def _batches(sections: Sections, most: int) -> Iterator[Sections]:
    batch: Sections = {}
    used = 0
    for label, text in sections.items():
        pieces = list(_cut(text, most))
        for number, piece in enumerate(pieces, 1):
            part = {label if len(pieces) == 1 else f"{label} (part {number})": piece}
            if batch and used + size(part) > most:
                yield batch
                batch, used = {}, 0
            batch |= part
            used += size(part)
    yield batch


def _cut(text: str, most: int) -> Iterator[str]:
    """Slices of about `most` tokens, which end between lines or words where they can."""
    start = 0
    while estimate(window := text[start : start + 4 * most + 1]) > most:
        length = len(window) * most // estimate(window)
        gaps = (window.rfind(gap, length // 2, length) + 1 for gap in ("\n", "。", " "))
        length = next(filter(None, gaps), length)
        yield window[:length]
        start += length
    yield window


# Makes a conversation fit its model's context again, after the model has refused it. If most of it
# is earlier turns, those give way to a summary, calls and replies together. Otherwise the largest
# input or latest tool result is condensed. Either frees much room at once, so that many turns pass
# before the next change to the start of the conversation, and providers' caches hit.

_MOST_IN_A_ROW = 12
_WORTH_SHORTENING = 100  # Tokens.
_INPUTS = -1  # In place of a message's position.


class Compactor:
    """`ask` puts the shorter conversation to the model."""

    def __init__(
        self, owner: str, condenser: Condenser, ask: Callable[[Conversation], Node[Any]]
    ) -> None:
        self._owner, self._condenser, self._ask = owner, condenser, ask
        self._on_condensed: Flow[Any] = Flow(
            self._read_condensed, name="shortened", key=f"{owner}.shortened"
        )
        self._on_summary: Flow[Any] = Flow(
            self._read_summary, name="compacted", key=f"{owner}.compacted"
        )

    def __call__(self, talk: Conversation, overflow: Overflow) -> Node[Any]:
        total = estimate_input(talk.request())
        # The estimate can be low, so aim below what was just refused as well.
        context = min(overflow.context or total * 2 // 3, total * 9 // 8)
        pieces = dict(_pieces(talk))
        if overflow.compacts:
            turns = talk.turns()[talk.summarised :]
            read = max(len(turns) - _unread(talk), 0)
            pieces = {
                at: p for at, p in pieces.items() if at == _INPUTS or at - talk.summarised >= read
            }
            earlier = estimate(as_dialogue(turns[:read], talk.summary))
            if read and earlier >= max([_WORTH_SHORTENING, *map(size, pieces.values())]):
                return self._summarise(talk, turns, context)
        return self._condense(talk, pieces, total, context, overflow.context)

    def _summarise(self, talk: Conversation, turns: Sequence[Message], context: int) -> Node[Any]:
        batch = context * 3 // 5
        sizes = [estimate(as_dialogue([message])) + 1 for message in turns]
        before = [*accumulate(sizes, initial=estimate(talk.summary))]
        # A cut never parts a call from its replies, or a question in the history from its answer.
        cuts = [at for at in range(1, len(turns)) if talk.may_cut_at(talk.summarised + at)]
        small = next((at for at in cuts if before[-1] - before[at] <= context // 6), None)
        in_one_call = [at for at in cuts if before[at] <= batch * 19 // 20 and at <= (small or at)]
        if in_one_call and before[-1] - before[in_one_call[-1]] <= context // 2:
            cut = in_one_call[-1]
        else:
            cut = small or len(turns)
        text = as_dialogue(turns[:cut], talk.summary)
        room = min(context // 8, estimate(text) // 2)
        summary = self._condenser.summarise(text, talk.prompt, room, batch)
        return self._on_summary(talk, talk.summarised + cut, summary)

    def _read_summary(self, talk: Conversation, summarised: int, summary: Sections) -> Node[Any]:
        text = "\n\n".join(summary.values())
        return self._ask(
            replace(talk, summary=text, summarised=summarised, shrinks=talk.shrinks + 1)
        )

    def _condense(
        self,
        talk: Conversation,
        pieces: dict[int, Sections],
        total: int,
        context: int,
        stated: int | None,
    ) -> Node[Any]:
        fixed = total - sum(map(size, dict(_pieces(talk)).values()))
        if not pieces or (stated and fixed > stated * 3 // 4):
            raise ContextOverflow(
                f"the instructions and prompt of {self._owner!r} leave no room for its inputs in "
                f"a context of {stated or context} tokens; shorten them, or use a larger model"
            )
        target = context * 2 // 3
        position = max(pieces, key=lambda position: size(pieces[position]))
        largest = size(pieces[position])
        room = max(target - (total - largest), min(target // 4, largest // 2))
        shorter = self._condenser(pieces[position], talk.prompt, room, context)
        return self._on_condensed(talk, position, shorter)

    def _read_condensed(self, talk: Conversation, position: int, shorter: Sections) -> Node[Any]:
        talk = replace(talk, shrinks=talk.shrinks + 1)
        if position == _INPUTS:
            return self._ask(replace(talk, shorter_inputs=shorter))
        return self._ask(replace(talk, shorter={**talk.shorter, position: render(shorter)}))


def can_shorten(talk: Conversation) -> bool:
    if talk.shrinks >= _MOST_IN_A_ROW:
        return False
    has_turns = len(talk.history) + len(talk.messages) > talk.summarised
    return has_turns or size(talk.sent_inputs) >= _WORTH_SHORTENING


def _pieces(talk: Conversation) -> Iterator[tuple[int, Sections]]:
    """The inputs and tool results that are worth condensing, by their positions in `turns`."""
    for position, message in enumerate(talk.turns()):
        ours = position >= max(talk.summarised, len(talk.history))
        if ours and message.role == "tool":
            piece = {f"{message.name} (tool)": message.content}
            if size(piece) >= _WORTH_SHORTENING:
                yield position, piece
    if size(talk.sent_inputs) >= _WORTH_SHORTENING:
        yield _INPUTS, talk.sent_inputs


def _unread(talk: Conversation) -> int:
    """How many tool results end the conversation. The model has yet to see those."""
    roles = (message.role for message in reversed(talk.messages))
    return next((count for count, role in enumerate(roles) if role != "tool"), 0)


def as_dialogue(messages: Sequence[Message], summary: str = "") -> str:
    """Turns as text, to be summarised, after the summary of those before them."""
    lines = [summary] if summary else []
    for message in messages:
        calls = (f"{call.name}({call.arguments})" for call in message.tool_calls)
        said = " ".join(filter(None, [message.content, *calls, *map(str, message.files)]))
        if message.role != "system":
            lines.append(f"{message.name if message.role == 'tool' else message.role}: {said}")
    return "\n".join(lines)
