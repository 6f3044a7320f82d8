"""All that waits for an answer, in any run."""

from __future__ import annotations

import math
from typing import Any

from dagflow._journal.store import Filter
from dagflow.cluster._service.console.run_list import title_of
from dagflow.cluster._service.console.summaries import Summaries


def inbox_of(known: Summaries, most: int) -> dict[str, Any]:
    """The first `most` of each kind: by deadline, and then those that have waited longest."""
    with known.runs.store.held():
        unfinished = known.runs.store.runs(None, Filter(["paused", "running", "pending"]))
        summaries = known.of(unfinished)
    asks, signals = [], []
    for run, summary in zip(unfinished, summaries, strict=True):
        if summary is not None and (summary.asks or summary.signals):
            source = {"run": run.id, "title": title_of(run)}
            asks += [ask | source for ask in summary.asks]
            signals += [signal | source for signal in summary.signals]
    return {
        "asks": sorted(asks, key=_urgency)[:most],
        "signals": sorted(signals, key=_urgency)[:most],
        "askCount": len(asks),
        "signalCount": len(signals),
        "unread": summaries.count(None),
    }


def _urgency(wait: dict[str, Any]) -> tuple[float, float]:
    return wait["deadline"] or math.inf, wait["since"] or 0
