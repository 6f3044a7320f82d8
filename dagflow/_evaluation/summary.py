"""Rows added up by variant. Only cases that every variant has finished count, so all are paired."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from dagflow._evaluation.rows import Row
from dagflow._evaluation.statistics import interval, paired_p, percentile

_CHANCE = 0.05


@dataclass(frozen=True, slots=True)
class Summary:
    """One variant over all cases.

    `score` is the mean, and `low` and `high` bound its 95% interval. `calls`, `tokens` and `cost`
    are means for one case. `p50` and `p95` are the median and 95th percentile of their seconds.
    """

    variant: str
    cases: int
    failed: int
    score: float
    low: float
    high: float
    calls: float
    tokens: float
    cost: float | None
    p50: float
    p95: float


@dataclass(frozen=True, slots=True)
class Difference:
    """The `best` variant against an `other`.

    `by` is the gap between their mean scores, and `wins` and `losses` count cases. `p` is how often
    chance alone would give such a gap, and `within_chance` means that it is 0.05 or more.
    """

    best: str
    other: str
    by: float
    wins: int
    losses: int
    p: float
    within_chance: bool


def paired(rows: Sequence[Row]) -> dict[str, list[Row]]:
    unfinished = {row.case for row in rows if row.score is None}
    by_variant = defaultdict(list)
    for row in rows:
        if row.case not in unfinished:
            by_variant[row.variant].append(row)
    return dict(by_variant)


def summary_of(rows: Sequence[Row]) -> Summary:
    scores, seconds = _scores(rows), [row.seconds for row in rows]
    costs = [row.cost for row in rows if row.cost is not None]
    low, high = interval(scores)
    return Summary(
        variant=rows[0].variant,
        cases=len(rows),
        failed=sum(row.error is not None for row in rows),
        score=fmean(scores),
        low=low,
        high=high,
        calls=fmean(row.calls for row in rows),
        tokens=fmean(row.tokens for row in rows),
        cost=fmean(costs) if len(costs) == len(rows) else None,
        p50=percentile(seconds, 0.5),
        p95=percentile(seconds, 0.95),
    )


def differences_of(by_variant: Mapping[str, Sequence[Row]]) -> list[Difference]:
    scores = {name: _scores(rows) for name, rows in by_variant.items()}
    ranked = sorted(scores, key=lambda name: -fmean(scores[name]))
    # The best is picked after the fact, so any pair could have stood out: Bonferroni's correction.
    pairs, found = math.comb(len(ranked), 2), []
    for other in ranked[1:]:
        gaps = [a - b for a, b in zip(scores[ranked[0]], scores[other], strict=True)]
        wins, losses = sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps)
        p = min(paired_p(gaps) * pairs, 1.0)
        found.append(Difference(ranked[0], other, fmean(gaps), wins, losses, p, p >= _CHANCE))
    return found


def _scores(rows: Sequence[Row]) -> list[float]:
    return [row.score or 0.0 for row in rows]
