"""The scheduler's counters for one node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final, Self

from dagflow._errors import Severity

if TYPE_CHECKING:
    from dagflow._scheduler.queues import Pool, Worker


class State:
    """In order: not yet wanted, then unfinished, then finished. Plain ints, for speed."""

    DORMANT: Final = 0  # Nothing wants it yet: a fallback.
    UNUSED: Final = 1  # Dormant with no consumer left. A later flow may still wake it.
    BLOCKED: Final = 2  # Waits for its inputs.
    READY: Final = 3  # A flow being evaluated, or a node that waits for a person, time or signal.
    OPEN: Final = 4  # Waits for the node whose value it takes.
    QUEUED: Final = 5  # Waits for a slot or a seat.
    RUNNING: Final = 6
    BACKOFF: Final = 7
    SUCCEEDED: Final = 8
    FAILED: Final = 9
    SKIPPED: Final = 10
    CANCELLED: Final = 11


class Vertex:
    __slots__ = (
        "cause",
        "dependents",
        "early",
        "estimate",
        "held",
        "holders",
        "id",
        "index",
        "kind",
        "needs",
        "passes",
        "pool",
        "position",
        "priority",
        "published",
        "quorum",
        "rank",
        "result",
        "retries",
        "seat",
        "severity",
        "slotless",
        "state",
        "successes",
        "threaded",
        "unmet",
        "untried",
    )

    # Set only on the kinds that use them.
    position: int  # Which of its task's published items a part takes.
    quorum: int  # How many of a settle's members must succeed.
    early: bool
    passes: Severity | None  # A member's failure that is this severe is the settle's too.
    successes: int
    untried: tuple[tuple[Worker, float], ...]  # A step's workers, each with its match.
    seat: Worker | None
    cause: Self  # Where the failure began, once it has failed or been skipped.
    severity: Severity

    def __init__(self, id: str, kind: str, needs: Sequence[Self]) -> None:
        self.id = id
        self.kind = kind
        self.needs = needs
        self.held = needs  # What may be neither cancelled nor freed until this one ends.
        self.holders = 0
        self.dependents: list[Self] = []  # Those that wait to hear of its end.
        self.unmet = 0
        self.state: int = State.DORMANT
        self.result: Self | None = None
        self.index = 0
        self.priority = 0
        self.estimate = 0.0
        self.rank = 0.0  # The longest path from its start to the sink's end.
        self.retries = 0
        self.published = 0
        self.pool: Pool | None = None
        self.threaded = False
        self.slotless = False  # It shares the slots of one call on a list.

    def __repr__(self) -> str:
        return f"<{self.kind} {self.id!r} in state {self.state}>"
