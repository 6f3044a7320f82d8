"""What teams and patterns share in making one answer from their members' results."""

from __future__ import annotations

from typing import Any

from dagflow._graph import Flow
from dagflow._team.text import to_text
from dagflow.models import Message


class Merger(Flow[Message]):
    """An aggregator that is told what is missing apart from the results, so as not to count it."""


def signed(name: str, answer: Any, partial: bool, missing: list[str]) -> Message:
    """Any answer as the plain `Message` of a team or pattern."""
    partial = partial or _is_partial(answer)
    if not isinstance(answer, Message):
        answer = Message(content=to_text(answer))
    return Message(
        content=answer.content,
        name=name,
        partial=partial,
        missing=missing,
        details=answer.details,
    )


def gaps(results: dict[str, Any]) -> tuple[bool, list[str]]:
    """Whether any of the results is partial, and what they lack."""
    inner = {id: value for id, value in results.items() if isinstance(value, Message)}
    missing = [f"{id}/{gap}" for id in inner for gap in inner[id].missing]
    return any(map(_is_partial, results.values())), missing


def _is_partial(result: Any) -> bool:
    """A typed result can say so too."""
    return getattr(result, "partial", False) is True
