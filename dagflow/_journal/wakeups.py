"""When each run must next be taken up, so that finding those that are due reads no events.

A run has at most one row, written in the same commit as the events that call for it. The row stays
until the run pauses or ends, so a run whose process dies after waking is still due.
"""

from __future__ import annotations

import sqlite3

from dagflow._history.events import Entry

_STOPS = frozenset({"run_paused", "run_succeeded", "run_failed", "run_cancelled"})
_NEWS = frozenset({"decided", "received"})
_CLEAR = "DELETE FROM wakeups WHERE run = ?"
_BRING_FORWARD = """
    INSERT INTO wakeups VALUES (?, ?)
    ON CONFLICT (run) DO UPDATE SET time = excluded.time WHERE excluded.time < wakeups.time
"""


def follow(db: sqlite3.Connection, run: int, entries: list[Entry]) -> None:
    """Keep the run's row in step with these new events."""
    for entry in entries:
        if entry.kind in _STOPS:
            replace(db, run, entry.data.get("deadline"))
        elif entry.kind == "waiting" and "deadline" in entry.data:
            db.execute(_BRING_FORWARD, (run, entry.data["deadline"]))
        elif entry.kind in _NEWS or (entry.kind == "expanded" and "ending" in entry.data):
            db.execute(_BRING_FORWARD, (run, entry.time))


def replace(db: sqlite3.Connection, run: int, time: float | None) -> None:
    db.execute(_CLEAR, (run,))
    if time is not None:
        db.execute(_BRING_FORWARD, (run, time))
