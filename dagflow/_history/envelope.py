"""What passes between agents, read off a run's records."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from dagflow._history.records import NodeRecord, Snapshot


class Envelope(BaseModel):
    """One message between agents. A response has the `task_id` of its request: a node's id."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    version: Literal[1] = 1
    sender: str
    recipient: str
    type: Literal["request", "response", "broadcast"]
    content: Any
    task_id: str
    status: Literal["sent", "succeeded", "failed", "cancelled"]
    time: datetime


def envelopes(run: Snapshot) -> list[Envelope]:
    found = [envelope for record in run.nodes.values() for envelope in _exchange(record)]
    return sorted(found, key=lambda envelope: envelope.time)


def _exchange(record: NodeRecord) -> list[Envelope]:
    """A node with a `sender` in its metadata stands for a request and its response."""
    metadata, started = record.metadata, record.started
    sender, recipient = metadata.get("sender"), metadata.get("recipient", record.worker)
    if started is None or not isinstance(sender, str) or not isinstance(recipient, str):
        return []
    request = Envelope(
        sender=sender,
        recipient=recipient,
        type="broadcast" if metadata.get("broadcast") else "request",
        content=metadata.get("prompt"),
        task_id=record.id,
        status="sent",
        time=datetime.fromtimestamp(started, UTC),
    )
    if record.ended is None or record.status not in ("succeeded", "failed", "cancelled"):
        return [request]
    response = Envelope(
        sender=recipient,
        recipient=sender,
        type="response",
        content=record.value if record.error is None else str(record.error),
        task_id=record.id,
        status=record.status,
        time=datetime.fromtimestamp(record.ended, UTC),
    )
    return [request, response]
