"""What each variant did with each case, read from the run's records."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from dagflow._errors import GraphError
from dagflow._evaluation.graph import Trial, as_score, plain
from dagflow._history.records import NO_USAGE, NodeRecord


@dataclass(frozen=True, slots=True)
class Row:
    """One variant on one case.

    `score` is 0 if there is an `error`, and None if the evaluation stopped before it was known.
    `calls`, `tokens`, `cost` and `seconds` are the variant's own, without the scorer's. `node` is
    the id, in the evaluation's run, of the step that holds the variant's nodes.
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


def has_failed(step: NodeRecord) -> bool:
    """A spent budget says nothing about a variant, so its steps count as not yet done."""
    return step.status == "failed" and not (step.error and step.error.code == "over_budget")


def steps_by_name(records: Mapping[str, NodeRecord]) -> dict[str, list[NodeRecord]]:
    """Oldest first: a step that was left out and put back is `name`, then `name#2`."""
    steps: dict[str, list[NodeRecord]] = defaultdict(list)
    outermost = (r for r in records.values() if r.parent is None and r.kind == "step")
    for record in sorted(outermost, key=lambda record: (len(record.id), record.id)):
        steps[record.name].append(record)
    return steps


def rows_of(trials: Iterable[Trial], records: Mapping[str, NodeRecord]) -> list[Row]:
    steps = steps_by_name(records)
    tasks: dict[str, list[NodeRecord]] = defaultdict(list)  # By the id of the step around them.
    outermost: dict[str, str] = {}
    for id, record in records.items():
        outermost[id] = id if record.parent is None else outermost[record.parent]
        if record.kind == "task":
            tasks[outermost[id]].append(record)
    rows = []
    for trial in trials:
        # A case that was left out and put back has a new step, which reuses the old one's work.
        answers, first = steps[trial.answering], -1
        while -first < len(answers) and any(t.reason == "reused" for t in tasks[answers[first].id]):
            first -= 1
        work = [task for step in answers[first:] for task in tasks[step.id]]
        rows.append(_row(trial, answers[first:], steps[trial.scoring], work))
    return rows


def _row(
    trial: Trial, answers: list[NodeRecord], scores: list[NodeRecord], tasks: list[NodeRecord]
) -> Row:
    answer = score = error = None
    if answers and has_failed(answers[-1]):
        score, error = 0.0, str(answers[-1].error)
    elif answers and answers[-1].status == "succeeded":
        answer = plain(answers[-1].value)
        if scores:
            score, error = _score(scores[-1])
    used, case = sum((step.total_usage for step in answers), NO_USAGE), trial.case
    return Row(
        case=case.id,
        variant=trial.variant,
        input=case.input,
        expected=case.expected,
        answer=answer,
        score=score,
        error=error,
        calls=used.calls,
        tokens=used.tokens,
        cost=used.cost,
        seconds=_covered(span for task in tasks for span in _working(task)),
        node=answers[-1].id if answers else None,
        context=case.context,
    )


def _score(step: NodeRecord) -> tuple[float | None, str | None]:
    if has_failed(step):
        return 0.0, f"the scorer failed: {step.error}"
    try:
        return as_score(step.value) if step.status == "succeeded" else None, None
    except GraphError as error:
        return 0.0, f"the scorer failed: {error}"


def _working(task: NodeRecord) -> Iterator[tuple[float, float]]:
    """Its attempts and the waits between them, but no attempt that an interruption cut short."""
    for span in task.times:
        counts = span.phase == "backoff" or span.error or span is task.times[-1]
        if counts and span.phase != "queued" and span.end is not None:
            yield span.start, span.end


def _covered(spans: Iterable[tuple[float, float]]) -> float:
    """The seconds in which at least one of them was under way."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
