"""The stages of a run's life. Whoever needs to know a run's stage asks `stage_of`.

    DUE ──an owner opens it──> RUNNING ──> ENDED
     ^                            │
     ├──── its owner leaves ──────┤
     │                            v
     └── an answer, signal, ── ASLEEP or ASKING
         cancel or deadline

A stage follows from facts that are committed, and so is the same in every process. A journal
indexes the same rule, to find the runs that are due (see `_journal/listing.py`).
"""

import enum
import math

from dagflow._history.log import Log
from dagflow._history.records import ENDED, RunStatus


class Stage(enum.StrEnum):
    RUNNING = "running"  # It has an owner.
    DUE = "due"  # It can go on, and has no owner.
    ASLEEP = "asleep"  # Only waits are left, and a delay is among them.
    ASKING = "asking"  # Only approvals and signals are left.
    ENDED = "ended"


AT_REST = frozenset({Stage.ASLEEP, Stage.ASKING, Stage.ENDED})


def stage_of(status: RunStatus, log: Log, has_requests: bool, now: float) -> Stage:
    """A request is an answer, a signal or a cancel that was left for the run's next owner."""
    if status in ENDED:
        return Stage.ENDED
    if status != "paused":
        return Stage.RUNNING if status == "running" else Stage.DUE
    with log.folded() as fold:
        if has_requests or fold.has_news or (fold.wakes_at or math.inf) <= now:
            return Stage.DUE
        sleeps = any(record.kind == "delay" for record in fold.waiting.values())
    return Stage.ASLEEP if sleeps else Stage.ASKING
