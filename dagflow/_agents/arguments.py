"""Checks of the lists that users give to agents, teams and patterns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from dagflow._agents.text import clip, complaint
from dagflow._errors import GraphError
from dagflow.models import Message

T = TypeVar("T")
History = Sequence[Message | Mapping[str, Any]]


def in_order(what: str, things: Iterable[T]) -> tuple[T, ...]:
    if isinstance(things, set | frozenset):
        raise GraphError(f"{what} must be a list: a set's order would change on a resume")
    if isinstance(things, str | BaseModel) or not isinstance(things, Iterable):
        raise GraphError(f"{what} must be a list, not {clip(repr(things), 80)}")
    return tuple(things)


def messages_of(history: History | None) -> tuple[Message, ...]:
    try:
        return tuple(map(Message.model_validate, in_order("history", history or ())))
    except ValidationError as error:
        raise GraphError(
            f"history takes Messages, or dicts with role and content: {complaint(error)}"
        ) from None
