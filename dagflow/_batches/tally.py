"""A batch's counts and spending. Its run's log gets them now and then, and so stays short."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from dagflow._engine.live_node import LiveNode
from dagflow._history.events import Entry, ItemCounts
from dagflow._history.fold import usage_of
from dagflow._history.records import NO_USAGE, Usage

_Account = tuple[
    str, str | None, bool
]  # A model, the agent that asked it, and whether it is priced.


class Tally:
    def __init__(self, began: float) -> None:
        self.succeeded = self.failed = self.recalled = 0
        self.has_undos = self.has_spent = False
        self._began = began
        self._spent: dict[_Account, Usage] = {}
        self._told: dict[_Account, Usage] = {}

    def counts(self, now: float, running: int, waiting: int, total: int | None) -> ItemCounts:
        worked = self.succeeded + self.failed - self.recalled
        counts = ItemCounts(
            succeeded=self.succeeded,
            failed=self.failed,
            recalled=self.recalled,
            running=running,
            waiting=waiting,
            total=total,
            rate=round(worked / max(now - self._began, 0.001), 4),
        )
        return counts | {"undo": True} if self.has_undos else counts

    def pause(self, now: float) -> float:
        """Seconds until the next report. They grow, so that a week's run makes few."""
        return max(0.1, (now - self._began) / 1000)

    def spend(self, live: LiveNode | None, data: dict[str, Any]) -> None:
        while live is not None and live.spec.role != "agent":
            live = live.builder
        _add(self._spent, data | {"worker": live and live.spec.name})
        self.has_spent = True

    def restore(self, spent: Iterable[dict[str, Any]], told: Iterable[Entry]) -> None:
        for data in spent:
            _add(self._spent, data)
        for entry in told:
            _add(self._told, entry.data)

    def spent(self) -> list[dict[str, Any]]:
        return [_data(account, usage) for account, usage in self._spent.items()]

    def untold(self) -> Iterator[dict[str, Any]]:
        """The data of `usage` events for what has been spent since the last ones."""
        for account, usage in self._spent.items():
            told, self._told[account] = self._told.get(account, NO_USAGE), usage
            counts = ("calls", "input_tokens", "output_tokens")
            more = [getattr(usage, name) - getattr(told, name) for name in counts]
            cost = usage.cost and max(usage.cost - (told.cost or 0), 0)
            if any(count > 0 for count in more):
                yield _data(account, Usage(*more, cost))  # type: ignore[call-arg]


def _add(accounts: dict[_Account, Usage], data: dict[str, Any]) -> None:
    account = data["model"], data.get("worker"), data["cost"] is not None
    accounts[account] = accounts.get(account, NO_USAGE) + usage_of(data)


def _data(account: _Account, usage: Usage) -> dict[str, Any]:
    counts = {name: getattr(usage, name) for name in ("calls", "input_tokens", "output_tokens")}
    return {"model": account[0], "worker": account[1], **counts, "cost": usage.cost}
