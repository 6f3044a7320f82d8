"""Rows added up by variant. Only cases that every variant has finished count, so all are paired."""

from __future__ import annotations

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from dagflow._evaluation.rows import Row

_Z = 1.959964  # Every interval is one of 95%.
_T_BY_FREEDOM = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}
_MOST_ENUMERATED = 12
_DRAWS = 4000


def interval(scores: Sequence[float]) -> tuple[float, float]:
    """For the mean: Wilson's if every score is 0 or 1, and else Student's."""
    n, mean = len(scores), fmean(scores)
    if set(scores) <= {0, 1}:
        centre = (mean + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
        half = _Z * math.sqrt(mean * (1 - mean) / n + (_Z / (2 * n)) ** 2) / (1 + _Z**2 / n)
        return (centre - half if mean > 0 else 0.0), (centre + half if mean < 1 else 1.0)
    half = _t(n - 1) * stdev(scores) / math.sqrt(n) if n > 1 else math.inf
    if min(scores) >= 0 and max(scores) <= 1:
        return max(mean - half, 0.0), min(mean + half, 1.0)
    return mean - half, mean + half


def _t(freedom: int) -> float:
    """Student's quantile. Past the table, Fisher's series is right to two decimals."""
    terms = (_Z, (_Z**3 + _Z) / 4, (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96, 2.5558, 1.5895)
    return _T_BY_FREEDOM.get(freedom) or sum(t / freedom**power for power, t in enumerate(terms))


def paired_p(differences: Sequence[float]) -> float:
    """How often a total this far from zero comes up if each case could have gone either way.

    This is the sign-flip test. For scores of 0 and 1 it is McNemar's exact test.
    """
    sizes = [abs(difference) for difference in differences if difference]
    n = len(sizes)
    if len(set(sizes)) <= 1:
        wins = sum(difference > 0 for difference in differences)
        tail = sum(math.comb(n, k) for k in range(min(wins, n - wins) + 1))
        return min(2 * tail / (1 << n), 1.0)
    seen = abs(sum(differences)) - 1e-9 * sum(sizes)  # Rounding must not break a tie.
    if n <= _MOST_ENUMERATED:
        signed = itertools.product(*((size, -size) for size in sizes))
        return fmean(abs(sum(each)) >= seen for each in signed)
    draw, total = random.Random(0).randbytes, sum(sizes)
    coin = bytes(byte & 1 for byte in range(256))
    flipped = (sum(itertools.compress(sizes, draw(n).translate(coin))) for _ in range(_DRAWS))
    return (1 + sum(abs(total - 2 * each) >= seen for each in flipped)) / (1 + _DRAWS)


def percentile(values: Sequence[float], share: float) -> float:
    """The smallest value that at least this share of them do not exceed."""
    return sorted(values)[math.ceil(share * len(values)) - 1]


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
