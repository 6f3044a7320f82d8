"""An evaluation's table and findings, as text that the terminal, notebook and page all show."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from dagflow._evaluation.rows import Row
from dagflow._evaluation.summary import Difference, Summary
from dagflow._views.text import count, dollars, duration, one_line

_HEADER = ["variant", "score", "95% interval", "errors", "calls", "tokens", "cost", "p50", "p95"]
_MOST_ERRORS = 3
LONGEST_NAME = 200


class Axis(NamedTuple):
    """What a score is plotted against, with one value for each variant."""

    title: str
    values: list[float]
    label: Callable[[float], str]


class Report:
    def __init__(
        self, rows: Sequence[Row], summaries: Sequence[Summary], differences: Sequence[Difference]
    ) -> None:
        self.rows, self.summaries, self._differences = rows, summaries, differences
        self._are_shares = all(0 <= (row.score or 0) <= 1 for row in rows)

    def score(self, value: float) -> str:
        """A share is rounded to 0% or 100% only if it is that."""
        if not self._are_shares:
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        return f"{value:.0%}" if value in (0, 1) or 0.01 <= value <= 0.99 else f"{100 * value:.4g}%"

    @property
    def title(self) -> str:
        variants = count(len({row.variant for row in self.rows}), "variant")
        cases = len({row.case for row in self.rows})
        if (done := self.summaries[0].cases if self.summaries else 0) < cases:
            return f"Unfinished: {variants} on {done:,} of {count(cases, 'case')}"
        return f"{variants} on {count(cases, 'case')}"

    @property
    def table(self) -> list[list[str]]:
        return [_HEADER, *map(self._cells, self.summaries)]

    def _cells(self, each: Summary) -> list[str]:
        return [
            one_line(each.variant, LONGEST_NAME),
            self.score(each.score),
            f"{self.score(each.low)} to {self.score(each.high)}",
            f"{each.failed:,}",
            f"{each.calls:,.1f}",
            f"{each.tokens:,.0f}",
            _price(each.cost),
            duration(each.p50),
            duration(each.p95),
        ]

    @property
    def findings(self) -> list[str]:
        return [*map(self._finding, self._differences), *self._errors()]

    def _finding(self, found: Difference) -> str:
        best, other = one_line(found.best, LONGEST_NAME), one_line(found.other, LONGEST_NAME)
        if not found.wins and not found.losses:
            return f"{best} and {other} score the same on every case."
        verdict = "within chance" if found.within_chance else "more than chance"
        chance = "p < 0.001" if found.p < 0.001 else f"p = {found.p:.2g}"
        return (
            f"{best} does better than {other} on {count(found.wins, 'case')} and worse on "
            f"{found.losses:,}. That is {verdict} ({chance})."
        )

    def _errors(self) -> Iterator[str]:
        errors = Counter((row.variant, row.error) for row in self.rows if row.error)
        for (variant, error), times in errors.most_common(_MOST_ERRORS):
            name = one_line(variant, LONGEST_NAME)
            yield f"{name} failed {count(times, 'case')}: {one_line(error, 300)}"
        if rest := sum(times for _, times in errors.most_common()[_MOST_ERRORS:]):
            yield f"Other errors are in {count(rest, 'more row')}."

    @property
    def axes(self) -> list[Axis]:
        """Tokens stand in for a cost that is unknown, or nothing."""
        costs, tokens = [s.cost for s in self.summaries], [s.tokens for s in self.summaries]
        time = Axis("median time for a case", [s.p50 for s in self.summaries], duration)
        if None not in costs and any(costs):
            return [Axis("cost of a case", [cost or 0.0 for cost in costs], _price), time]
        if any(tokens):
            return [Axis("tokens for a case", tokens, "{:,.0f}".format), time]
        return [time]

    @property
    def score_range(self) -> tuple[float, float]:
        if self._are_shares:
            return 0.0, 1.0
        ends = [end for s in self.summaries for end in (s.low, s.score, s.high)]
        low, high = (pick(filter(math.isfinite, ends)) for pick in (min, max))
        return (low, high) if low < high else (low - 1, high + 1)


def mark_of(position: int) -> str:
    """What stands for a variant in a plot."""
    return chr(ord("A") + position) if position < 26 else str(position + 1)


def _price(cost: float | None) -> str:
    """One case often costs less than `dollars` can tell apart."""
    if cost and cost < 0.001:
        return f"${cost:.{1 - math.floor(math.log10(cost))}f}"
    return dollars(cost)
