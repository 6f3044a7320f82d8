"""What teams and patterns share in making one answer from their members' results."""

from __future__ import annotations

from typing import Any

from dagflow._agents.files import files_in
from dagflow._agents.text import to_text
from dagflow._agents.tools import is_agent_or_group
from dagflow._errors import GraphError
from dagflow._graph import Node, Task
from dagflow._graph.tasks import check_call, signature_of
from dagflow.models import Message


def check_aggregate(aggregate: object) -> None:
    if not isinstance(aggregate, Task):
        raise GraphError(
            f"aggregate= takes a task, such as vote() or synthesize(model), not {aggregate!r}"
        )
    check_call(aggregate, ("question", {}), {"missing": {}} if _asks_missing(aggregate) else {})


def aggregated(
    aggregate: Task[Any], question: str, results: dict[str, Any], notes: dict[str, str]
) -> Node[Any]:
    """`notes` say, by name, why a result is missing."""
    if _asks_missing(aggregate):
        return aggregate(question, results, missing=notes)
    # A model can read a note among the results. A function would take it for one.
    return aggregate(question, results | notes if is_agent_or_group(aggregate) else results)


def _asks_missing(aggregate: Task[Any]) -> bool:
    signature = signature_of(aggregate)
    return signature is not None and "missing" in signature.parameters


def signed(name: str, answer: Any, partial: bool, missing: list[str]) -> Message:
    """Any answer as the plain `Message` of a team or pattern."""
    partial = partial or _is_partial(answer)
    if not isinstance(answer, Message):
        answer = Message(content=to_text(answer), files=files_in([answer]))
    return Message(
        content=answer.content,
        name=name,
        partial=partial,
        missing=missing,
        details=answer.details,
        files=answer.files,
    )


def gaps(results: dict[str, Any]) -> tuple[bool, list[str]]:
    """Whether any of the results is partial, and what they lack."""
    inner = {id: value for id, value in results.items() if isinstance(value, Message)}
    missing = [f"{id}/{gap}" for id in inner for gap in inner[id].missing]
    return any(map(_is_partial, results.values())), missing


def _is_partial(result: Any) -> bool:
    """A typed result can say so too."""
    return getattr(result, "partial", False) is True
