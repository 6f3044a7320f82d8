"""What clients, workflows and activities send each other, and Temporal's limits on it.

Every message is compressed JSON. Temporal refuses a payload over 2 MB and a request over 4 MB, and
ends a workflow whose history passes 51,200 events or 50 MB. So large data goes to a workflow in
signals of one chunk each, and comes from it in queries, which leave no history.
"""

from __future__ import annotations

import json
import zlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dagflow._errors import JournalError
from dagflow._journal.codec import dumps

if TYPE_CHECKING:
    from temporalio.client import WorkflowHandle

VERSION = 1
WORKFLOW = "dagflow"
CHUNK = 480_000  # Temporal logs a warning from 512 kB.

MOST_NODES = 50_000
MOST_IN_FLIGHT = 1_000  # Temporal allows 2,000 pending activities, cancelled ones among them.
LARGEST_VALUE = 16_000_000
LARGEST_RUN = 32_000_000  # Its graph, events and values, which one history must be able to hold.


class ClusterError(JournalError):
    """The cluster cannot be reached, or cannot hold or find a run."""


@dataclass(frozen=True)
class Start:
    """A workflow's first argument. The second is the last chunk of the graph."""

    settings: dict[str, Any]
    salt: str
    heartbeat: float
    version: int = VERSION
    chunks: int = 0  # Of the graph, that come in signals.
    previous: str | None = None  # The Temporal run whose events this one goes on from.
    reopen: bool = False  # That run failed, and its failures are to be tried again.
    deadline: float | None = None
    cancelled: bool = False


def pack(data: Any) -> bytes:
    return zlib.compress(dumps(data))


def unpack(packed: bytes) -> Any:
    return loads(zlib.decompress(packed))


def loads(text: bytes) -> Any:
    return json.loads(text.decode(errors="surrogatepass"))


def split(packed: bytes) -> tuple[list[bytes], bytes]:
    """The chunks to send in signals, and the last one, which goes in the message itself."""
    *leading, last = (packed[at : at + CHUNK] for at in range(0, len(packed), CHUNK))
    return leading, last


async def send_chunks(run: WorkflowHandle[Any, Any], name: str, chunks: list[bytes]) -> None:
    for index, chunk in enumerate(chunks):
        await run.signal("chunk", args=[name, index, chunk])


def megabytes(size: int) -> str:
    return f"{size / 1e6:.3g} MB"
