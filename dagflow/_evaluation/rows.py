"""What each variant did with each case. It is read from an item's events once, as the item ends."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from dagflow._errors import GraphError
from dagflow._evaluation.cases import Case
from dagflow._graph import Outcome
from dagflow._history.events import Entry, in_effect
from dagflow._history.fold import Fold
from dagflow._history.records import NodeRecord
from dagflow.models import Message


@dataclass(frozen=True, slots=True)
class Row:
    """One variant on one case.

    `score` is 0 if there is an `error`, and None if the evaluation stopped before it was known.
    `calls`, `tokens`, `cost` and `seconds` are the variant's own, without the scorer's. `node` is
    the id, in the evaluation's run, of the node that holds the variant's.
    """

    case: str
    variant: str
    input: Any
    expected: Any
    answer: Any
    score: float | None
    error: str | None
    calls: int
    tokens: int
    cost: float | None
    seconds: float
    node: str | None
    context: Any = None


def as_score(value: Any) -> float:
    """Raises `GraphError` unless it is a bool or a finite number, of Python's or of numpy's."""
    if not hasattr(value, "__float__") or not math.isfinite(value):
        raise GraphError(f"a scorer must return a bool or a finite number, not {value!r:.80}")
    return float(value)


def plain(answer: Any) -> Any:
    """A `Message` as its text, so that `answer == expected` means what it seems to."""
    return answer.content if isinstance(answer, Message) else answer


def facts_of(entries: list[Entry], earlier: dict[str, Any] | None) -> dict[str, Any]:
    """An item's value. A task that took an `earlier` result counts with what that one cost."""
    fold = Fold()
    for entry in in_effect(entries):
        fold.apply(entry)
    top = {record.name: record for record in fold.nodes.values() if record.parent is None}
    facts: dict[str, Any] = {"answer": None, "score": None, "error": None, "work": {}}
    if (answer := top.get("answer")) is None:
        return facts
    inside = {answer.id}
    for record in fold.nodes.values():
        if record.parent in inside:
            inside.add(record.id)
            if record.kind == "task":
                id, usage = record.id.removeprefix(answer.id), record.usage
                own = [usage.calls, usage.tokens, usage.cost, [*_working(record)]]
                is_reused = earlier and not record.attempts
                facts["work"][id] = earlier["work"].get(id, own) if earlier and is_reused else own
    if answer.status == "failed":
        return facts | {"score": 0.0, "error": str(answer.error), "is_unanswered": True}
    if answer.status == "succeeded":
        facts["answer"] = plain(answer.value)
        facts["score"], facts["error"] = _score(top["score"]) if "score" in top else (None, None)
    return facts


def _score(scoring: NodeRecord) -> tuple[float | None, str | None]:
    if scoring.status == "failed":
        return 0.0, f"the scorer failed: {scoring.error}"
    try:
        return as_score(scoring.value) if scoring.status == "succeeded" else None, None
    except GraphError as error:
        return 0.0, f"the scorer failed: {error}"


def row_of(case: Case, variant: str, outcome: Outcome[Any] | None) -> Row:
    facts = outcome.value if outcome and outcome.value else {}
    work = facts.get("work", {}).values()
    costs = [cost for _, _, cost, _ in work]
    return Row(
        case=case.id,
        variant=variant,
        input=case.input,
        expected=case.expected,
        answer=facts.get("answer"),
        score=facts.get("score"),
        error=facts.get("error"),
        calls=sum(calls for calls, *_ in work),
        tokens=sum(tokens for _, tokens, *_ in work),
        cost=None if None in costs else sum(costs, 0.0),
        seconds=_covered(span for *_, spans in work for span in spans),
        node=f"{outcome.id}/answer" if outcome else None,
        context=case.context,
    )


def _working(task: NodeRecord) -> Iterator[list[float]]:
    """Its attempts and the waits between them, but no attempt that an interruption cut short."""
    for span in task.times:
        counts = span.phase == "backoff" or span.error or span is task.times[-1]
        if counts and span.phase != "queued" and span.end is not None:
            yield [span.start, span.end]


def _covered(spans: Iterable[list[float]]) -> float:
    """The seconds in which at least one of them was under way."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
