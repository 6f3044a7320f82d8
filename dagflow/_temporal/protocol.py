"""What clients, workflows and activities send each other, and Temporal's limits on it.

Every message is compressed JSON. Temporal refuses a payload over 2 MB and a request over 4 MB, and
ends a workflow whose history passes 51,200 events or 50 MB. So large data moves in chunks: from
an activity in signals, to an activity in queries, which leave no history, and else in `parcels`.
"""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from dagflow._engine.settings import OnChange, Settings
from dagflow._errors import JournalError
from dagflow._history.events import Received
from dagflow._values.plain import dumps, loads

if TYPE_CHECKING:
    from temporalio.client import WorkflowHandle

VERSION = 2
WORKFLOW = "dagflow"
CHUNK = 480_000  # Temporal logs a warning from 512 kB.
NOT_YET = "not yet"  # An update came at a bad moment, and should be sent again.
UNCHANGED = "nothing to do"  # A request was turned down because it would change nothing.
SPEED = zlib.Z_BEST_SPEED

MOST_NODES = 50_000
MOST_IN_FLIGHT = 1_000  # Temporal allows 2,000 pending activities, cancelled ones among them.
LARGEST_VALUE = 16_000_000
LARGEST_RUN = 32_000_000  # Its graph, events and values, which one history must be able to hold.


class ClusterError(JournalError):
    """The cluster cannot be reached, or cannot hold or find a run."""


@dataclass(frozen=True)
class Start:
    """A workflow's first argument. The others are parcels: the graph, and any earlier events."""

    settings: dict[str, Any]
    salt: str
    heartbeat: float
    version: int = VERSION
    reopen: bool = False  # The earlier events end in failures, which are to be tried again.
    deadline: float | None = None
    cancelled: bool = False
    parked: bool = False  # The run is paused, and this workflow only waits for a `Request`.
    request: dict[str, Any] | None = None  # The one to carry out, which holds for no successor.
    not_before: float = 0  # After a worker could not wake it, when a deadline may next do so.


@dataclass(frozen=True)
class Request:
    """What a client asks of a parked run. What it leaves out stays as the run has it."""

    on_change: OnChange | None = None
    redo: Sequence[str] = ()  # What `may_repeat` names.
    graph: list[Any] | None = None
    answer: list[Any] | None = None  # A node, whether it is approved, why, and any edit.
    signal: Received | None = None
    sent: float | None = None  # When the run took the request, which may be just before a deadline.


def pack(data: Any) -> bytes:
    return zlib.compress(dumps(data), SPEED)


def unpack(packed: bytes) -> Any:
    return loads(zlib.decompress(packed))


def digest(packed: bytes) -> str:
    return hashlib.sha256(zlib.decompress(packed)).hexdigest()


def split(packed: bytes) -> tuple[list[bytes], bytes]:
    """The leading chunks and the last, which goes in the message itself."""
    *leading, last = (packed[at : at + CHUNK] for at in range(0, len(packed), CHUNK))
    return leading, last


async def send(run: WorkflowHandle[Any, Any], name: str, data: Any) -> bytes:
    """Signal all but the last chunk, which the caller delivers."""
    leading, last = split(pack(data))
    for index, chunk in enumerate(leading):
        await run.signal("chunk", args=[name, index, chunk])
    return last


async def fetch(run: WorkflowHandle[Any, Any], name: str) -> bytes:
    data = bytearray()
    while chunk := await run.query("chunk", args=[name, len(data)]):
        data += chunk
    return bytes(data)


def settings_data(settings: Settings) -> dict[str, Any]:
    limit = min(settings.limit or MOST_IN_FLIGHT, MOST_IN_FLIGHT)
    capped = {"limit": limit, "max_nodes": min(settings.max_nodes, MOST_NODES)}
    kept = ("id", "title", "tags", "timeout", "budget", "fail_fast", "on_change")
    data = asdict(replace(settings, tags={**settings.tags}))
    return {name: data[name] for name in kept} | capped


def memo_of(start: Start, graph: bytes, launch: Any) -> dict[str, Any]:
    return {
        "version": VERSION,
        "status": "paused" if start.parked else "running",
        "title": start.settings["title"][:1000],
        "graph": digest(graph),
        "salt": start.salt,
        "budget": start.settings["budget"],
        "launch": launch,
    }


def megabytes(size: int) -> str:
    return f"{size / 1e6:.3g} MB"
