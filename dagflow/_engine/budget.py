"""What a run may spend on model calls."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from dagflow._concurrency.waiting import Line
from dagflow._errors import GraphError, OverBudget
from dagflow._graph.spec import check_count
from dagflow._history.records import NO_USAGE, Usage


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The most that a run may spend on model calls, resumes included. `cost` is in US dollars."""

    tokens: int | None = None
    cost: float | None = None
    calls: int | None = None

    def __post_init__(self) -> None:
        for name in ("tokens", "calls"):
            if getattr(self, name) is not None:
                check_count(f"a budget's {name}", getattr(self, name), least=0)
        if self.cost is not None and not (isinstance(self.cost, int | float) and self.cost >= 0):
            raise GraphError(f"a budget's cost must be a number, 0 or more, not {self.cost!r}")


def _ticket(tokens: int, cost: float | None) -> Usage:
    return Usage(1, tokens, 0, cost or 0.0)


class Ledger:
    """Each call reserves the most that it can use, so calls in parallel cannot overshoot."""

    def __init__(self, budget: Budget | None, spent: Usage = NO_USAGE) -> None:
        self.budget = budget or Budget()
        self._spent = Usage(spent.calls, spent.input_tokens, spent.output_tokens, spent.cost or 0.0)
        self._reserved = NO_USAGE
        self._line = Line()

    @property
    def caps_output(self) -> bool:
        return self.budget.tokens is not None or self.budget.cost is not None

    def fits(self, tokens: int, cost: float | None) -> bool:
        """False if the call must wait for those in flight, and `OverBudget` if it never will."""
        if cost is None and self.budget.cost is not None:
            raise OverBudget(
                "a budget on cost cannot be kept, as this model's price is unknown; "
                "give the model its prices, or limit tokens instead"
            )
        wanted = _ticket(tokens, cost)
        if (shortfall := self._shortfall(self._spent, wanted)) is not None:
            raise OverBudget(f"{shortfall}; resume the run with a larger budget to go on")
        return self._shortfall(self._spent + self._reserved, wanted) is None

    def try_reserve(self, tokens: int, cost: float | None) -> Usage | None:
        with self._line.lock:
            return _ticket(tokens, cost) if self._take(tokens, cost) else None

    def reserve_the_rest(self) -> tuple[Usage, dict[str, Any]]:
        """A ticket for all that is left, and that as the fields of a budget."""
        with self._line.lock:
            used, budget = self._spent + self._reserved, vars(self.budget)
            rest = {k: v and max(v - getattr(used, k), 0) for k, v in budget.items()}
            ticket = Usage(rest["calls"] or 1, rest["tokens"] or 0, 0, rest["cost"] or 0.0)
            self._reserved += ticket
        return ticket, rest

    async def reserve(self, tokens: int, cost: float | None) -> Usage:
        await self._line.wait(lambda: 0 if self._take(tokens, cost) else math.inf)
        return _ticket(tokens, cost)

    def settle(self, ticket: object, used: Usage) -> None:
        with self._line.changing():
            self._spent += Usage(used.calls, used.input_tokens, used.output_tokens, used.cost or 0)
            if isinstance(ticket, Usage):
                self._reserved += Usage(-ticket.calls, -ticket.tokens, 0, -(ticket.cost or 0))
            if not self._reserved.calls:
                self._reserved = NO_USAGE  # Rounding must not leave a reservation behind.

    def _take(self, tokens: int, cost: float | None) -> bool:
        if fits := self.fits(tokens, cost):
            self._reserved += _ticket(tokens, cost)
        return fits

    def _shortfall(self, used: Usage, wanted: Usage) -> str | None:
        for name, unit in (("calls", "calls"), ("tokens", "tokens"), ("cost", "dollars")):
            most, gone, more = (getattr(side, name) for side in (self.budget, used, wanted))
            if most is not None and gone + more > most:
                return (
                    f"the budget is {most:,.9g} {unit}: {gone:,.9g} are spent, "
                    f"and the next call may need {more:,.9g}"
                )
        return None
