"""Shrinks inputs that do not fit a model's context, in stages.

Every character of a large input goes through a model call, and each such call adds a `condensed`
event. Small inputs stay as they are. Nothing is ever just cut.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from dagflow._agents import prompts
from dagflow._agents.calls import Caller, Overflow, State
from dagflow._agents.text import Sections, clip, render, to_text
from dagflow._graph import Flow, Node
from dagflow.models import Message, Request
from dagflow.models._errors import ContextOverflow
from dagflow.models._messages import system, user
from dagflow.models._tokens import estimate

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
        pieces = list(_pieces(text, most))
        for number, piece in enumerate(pieces, 1):
            part = {label if len(pieces) == 1 else f"{label} (part {number})": piece}
            if batch and used + size(part) > most:
                yield batch
                batch, used = {}, 0
            batch |= part
            used += size(part)
    yield batch


def _pieces(text: str, most: int) -> Iterator[str]:
    """Slices of about `most` tokens, which end between lines or words where they can."""
    start = 0
    while estimate(window := text[start : start + 4 * most + 1]) > most:
        length = len(window) * most // estimate(window)
        gaps = (window.rfind(gap, length // 2, length) + 1 for gap in ("\n", "。", " "))
        length = next(filter(None, gaps), length)
        yield window[:length]
        start += length
    yield window
