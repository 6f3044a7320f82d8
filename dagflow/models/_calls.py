"""A run's calls to models, as objects."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from dagflow._history.events import Entry
from dagflow._history.requests import Requests, content_of
from dagflow.models._messages import Message, Request, Usage


@dataclass(frozen=True)
class ModelCall:
    """One request as its model got it, with the `reply` or else the `error`."""

    node: str
    model: str
    request: Request = field(repr=False)
    reply: Message | None
    error: str | None
    usage: Usage = field(repr=False)


def calls_in(requests: Requests, events: Iterable[Entry]) -> list[ModelCall]:
    made: dict[int, Message] = {}  # Later requests repeat the messages of earlier ones.

    def message(data: Any) -> Message:
        if id(data) not in made:
            made[id(data)] = Message.model_validate(data | {"content": content_of(data)})
        return made[id(data)]

    calls = []
    for event in events:
        fields, tokens = {**requests.whole(event.seq)}, {**event.data}
        reply, error, model = fields.pop("reply"), fields.pop("error"), tokens.pop("model")
        request = Request.model_validate(fields | {"messages": [*map(message, fields["messages"])]})
        reply = None if reply is None else message(reply)
        calls.append(ModelCall(event.node or "", model, request, reply, error, Usage(**tokens)))
    return calls
