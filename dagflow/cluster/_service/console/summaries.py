"""What each run has cost and what it waits for.

Only a run's events tell these, and a list shows many runs. So one that is not running is read once,
and a request reads for only so long. What it leaves unread, the next one begins with.
"""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from dagflow._app.report import takes_any_text, takes_only_text
from dagflow._engine.inbox import schema_of_signal
from dagflow._errors import DagflowError
from dagflow._history.records import NO_USAGE, Usage
from dagflow._journal.store import Listing
from dagflow._runs.run import Run, folded, session_of
from dagflow._views.text import one_line
from dagflow._views.values import ask_of
from dagflow.cluster._service.stored_runs import StoredRuns

_READING_SECONDS = 0.3
_MOST_KEPT = 50_000  # Beside those that one request asks about.
_MOST_WAITS = 100  # Of each kind, for one run.


@dataclass(frozen=True, slots=True)
class Summary:
    usage: Usage = NO_USAGE
    asks: Sequence[dict[str, Any]] = ()
    signals: Sequence[dict[str, Any]] = ()
    read_at: float = 0.0
    stop: float | None = None  # It holds for as long as this is when the run was last updated.


class Summaries:
    """For any thread."""

    def __init__(self, runs: StoredRuns) -> None:
        self.runs = runs
        self._known: OrderedDict[int, Summary] = OrderedDict()
        self._lock = threading.Lock()

    def of(self, listings: Sequence[Listing]) -> list[Summary | None]:
        """None for a run that has not been read yet."""
        due = {*self.runs.store.due(time.time())}  # An answer has come, with no change of status.
        known, unread = self._known, Summary()
        stale = [
            run
            for run in listings
            if run.id in due or known.get(run.number, unread).stop != run.updated
        ]
        deadline = time.monotonic() + _READING_SECONDS
        for run in sorted(stale, key=lambda run: known.get(run.number, unread).read_at):
            summary = self._read(run, run.status != "running" and run.id not in due)
            with self._lock:
                known[run.number] = summary
                if len(known) > _MOST_KEPT + len(listings):
                    known.popitem(last=False)
            if time.monotonic() > deadline:
                break
        return [known.get(run.number) for run in listings]

    def _read(self, listing: Listing, has_stopped: bool) -> Summary:
        try:
            run = self.runs.get(listing.id)
            found = (run.usage, *waits_of(run))
        except DagflowError:  # One damaged run must not hide the others. Its own page says why.
            return Summary(read_at=time.monotonic())
        return Summary(*found, time.monotonic(), listing.updated if has_stopped else None)


def waits_of(run: Run[Any]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The approvals and the signals that nobody has answered yet."""
    session = session_of(run)
    with folded(run) as fold:
        waiting = [fold.record(id) for id in fold.waiting]
    answered = session.answered()
    asks = (ask_of(r) for r in waiting if r.kind == "approval" and r.id not in answered)
    sent = {key.rpartition("\n")[0] for key in answered}
    names = {r.name: r for r in waiting if r.kind == "signal" and f"#{r.name}" not in sent}
    signals = []
    for name, record in islice(names.items(), _MOST_WAITS):
        wanted = schema_of_signal(session.log.entries, name) or {}
        signals.append(
            {
                "name": name,
                "label": one_line(name, 200),
                "isText": takes_any_text(wanted),
                "takesOnlyText": takes_only_text(wanted),
                "since": record.started,
                "deadline": record.deadline,
            }
        )
    return [*islice(asks, _MOST_WAITS)], signals
