"""What resuming a run would do, worked out on a copy of its log. No task is called."""

from __future__ import annotations

from dataclasses import dataclass, field

from dagflow._engine.changes import Difference
from dagflow._engine.opening import Opening
from dagflow._engine.resume import GraphChanged
from dagflow._scheduler import State


@dataclass(frozen=True)
class Preview:
    """Ids of nodes. `runs` has only those known so far, since a flow may add more."""

    keeps: list[str] = field(default_factory=list)  # Finished tasks.
    runs: list[str] = field(default_factory=list)
    asks: list[str] = field(default_factory=list)  # Approvals that would be waiting.
    changes: list[Difference] = field(default_factory=list)
    refused: list[Difference] = field(default_factory=list)
    advice: str = ""


def preview(opening: Opening) -> Preview:
    """This changes `opening.log`, so that must not be the log of a run's owner."""
    try:
        execution = opening.open(crashed=False)
    except GraphChanged as refusal:
        return Preview(refused=refusal.differences, advice=refusal.advice)
    nodes = execution.scheduler.vertices
    work = [live for live in nodes if live.kind in ("task", "recorded")]
    unopened = [live for live in nodes if live.kind in ("flow", "step") and not live.attempt]
    return Preview(
        keeps=[live.id for live in work if live.state == State.SUCCEEDED],
        runs=[live.id for live in work + unopened if State.UNUSED < live.state < State.SUCCEEDED],
        asks=execution.waits.questions,
        changes=opening.differences,
    )
