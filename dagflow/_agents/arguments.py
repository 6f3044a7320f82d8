"""Checks of the lists that users give to agents, teams and patterns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel

from dagflow._agents.history import message_of, paired
from dagflow._agents.text import clip
from dagflow._errors import GraphError
from dagflow.models import Message

T = TypeVar("T")
History = Sequence[Message | Mapping[str, Any] | BaseModel]


def in_order(what: str, things: Iterable[T]) -> tuple[T, ...]:
    if isinstance(things, set | frozenset):
        raise GraphError(f"{what} must be a list: a set's order would change on a resume")
    if isinstance(things, str | BaseModel) or not isinstance(things, Iterable):
        raise GraphError(f"{what} must be a list, not {clip(repr(things), 80)}")
    return tuple(things)


def messages_of(history: History | None) -> tuple[Message, ...]:
    messages = []
    for position, given in enumerate(in_order("history", history or ())):
        try:
            messages.append(message_of(given))
        except ValueError as error:
            raise GraphError(
                "history takes Messages, or dicts with role and content as OpenAI's chat messages "
                f"have: history[{position}]: {error}"
            ) from None
    return paired(messages)
