"""Where a run lives: in this process, in a journal alone, or on a cluster."""

from __future__ import annotations

import math
import threading
import time
from typing import TYPE_CHECKING, Any, Protocol

from dagflow._engine.approvals import Decision
from dagflow._errors import GraphError
from dagflow._history.events import Data
from dagflow._history.log import Log
from dagflow._history.records import NodeRecord, RunStatus

if TYPE_CHECKING:
    from dagflow._engine.settings import Settings
    from dagflow._graph.node import Node
    from dagflow._journal.store import Listing
    from dagflow._local.loops import Loop
    from dagflow._runs.watchers import Watchers

CANCEL = ""  # Stands among the `answered` for a request to cancel, which has no node.


class Session:
    """`Run` calls `open`, `drive` and `close` in turn, and again after a pause.

    All but `drive` may block, and are called from any thread with `lock` held.
    """

    blocks = True  # Whether `open` and `close` do IO.
    can_drive = True
    goes_on_alone = False  # Whether the run moves while no client drives it.
    skipped = 0.0  # Seconds by which `fast_forward` has put the run's clock ahead.

    def __init__(self, id: str) -> None:
        self.id = id
        self.log = Log()
        self.lock = threading.RLock()
        self.launch: Any = None  # JSON to keep with the run, for building its graph again.
        self.exception: BaseException | None = None  # The root cause, if it was raised here.

    def open(self) -> bool:
        """Get ready to drive. False, with nothing to close, if the run has already ended."""
        raise NotImplementedError

    async def drive(self, loop: Loop, watchers: Watchers) -> None:
        """Add events to the log, and pass them to `watchers`, until the run ends or pauses."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def interrupt(self) -> None:
        """Make `drive` return soon, leaving the run resumable."""

    def wind_down(self) -> None:
        """As `interrupt`, but let the attempts that run in this process finish first."""
        self.interrupt()

    @property
    def can_go_on(self) -> bool:
        """Whether an answer has come that `drive` has not acted on."""
        return False

    def refresh(self) -> None:
        """While not driving: add to the log what has happened elsewhere."""

    def decide(self, node: str, decision: Decision) -> None:
        raise NotImplementedError

    def send(self, signal: Data) -> None:
        raise NotImplementedError

    def cancel(self) -> None:
        raise NotImplementedError

    def conversations(self) -> dict[str, Any]:
        """Each agent's conversation so far, by its node's id."""
        raise GraphError(
            "prompts are not recorded, so a transcript needs the run's graph, in this process: "
            "Run(graph, journal=..., id=...).transcript()"
        )

    def answered(self) -> set[str]:
        """The `node` of each request that waits for the run's next owner."""
        return set()

    def approvals(self) -> list[NodeRecord]:
        """Those that wait for an answer, as of the last refresh."""
        with self.log.folded() as fold:
            asking = (id for id, record in fold.waiting.items() if record.kind == "approval")
            return [fold.record(id) for id in asking if id not in self.answered()]

    def now(self) -> float:
        return time.time() + self.skipped

    def seconds_to_wake(self) -> float:
        """For a paused run: 0 if it can go on, and infinite if it has no deadline."""
        with self.log.folded() as fold:
            if fold.stirred or self.answered():
                return 0
            return max((fold.wakes_at or math.inf) - self.now(), 0)

    def sleeps(self) -> bool:
        """Whether it is paused, and a delay will move it with no one's help."""
        if self.status() != "paused":
            return False
        with self.log.folded() as fold:
            return any(record.kind == "delay" for record in fold.waiting.values())

    def status(self) -> RunStatus:
        return self.log.status()

    def value(self) -> Any:
        with self.log.folded() as fold:
            return fold.nodes[fold.sink or ""].value


class Cluster(Protocol):
    """What `Run(cluster=)` takes."""

    def _session(self, graph: Node[Any], settings: Settings) -> Session: ...

    def _load(self, id: str) -> Session: ...

    def _listing(self, id: str) -> Listing: ...
