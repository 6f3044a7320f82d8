"""When each run must next be taken up, so that finding those that are due reads no events.

A run has at most one row, written in the same commit as the events that call for it. The row stays
until the run pauses or ends, so a run whose process dies after waking is still due.
"""

from __future__ import annotations

from dagflow._history.events import Entry
from dagflow._journal.database import Statement

_STOPS = frozenset({"run_paused", "run_succeeded", "run_failed", "run_cancelled"})
_NEWS = frozenset({"decided", "received"})
_CLEAR = "DELETE FROM wakeups WHERE run = ?"
_BRING_FORWARD = """
    INSERT INTO wakeups VALUES (?, ?)
    ON CONFLICT (run) DO UPDATE SET time = excluded.time WHERE excluded.time < wakeups.time
"""


def follow(run: int, entries: list[Entry]) -> list[Statement]:
    """What keeps the run's row in step with these new events."""
    clear: list[Statement] = []
    times: list[float] = []
    for entry in entries:
        if entry.kind in _STOPS:
            clear, times = [(_CLEAR, (run,))], []
        if entry.kind in _STOPS or entry.kind == "waiting":
            times += [entry.data["deadline"]] if entry.data.get("deadline") is not None else []
        elif entry.kind in _NEWS or (entry.kind == "expanded" and "ending" in entry.data):
            times.append(entry.time)
    return [*clear, (_BRING_FORWARD, (run, min(times)))] if times else clear


def replace(run: int, time: float | None) -> list[Statement]:
    clear = (_CLEAR, (run,))
    return [clear] if time is None else [clear, (_BRING_FORWARD, (run, time))]
