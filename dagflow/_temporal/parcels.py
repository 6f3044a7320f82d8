"""Data of any size between a client and a workflow, or a workflow and its successor.

A parcel is the data's last chunk, with the ids of the others. Each of those is the input of a
workflow that does nothing, so it is read from that history, with no worker and no replay.
"""

from __future__ import annotations

import functools
import uuid
from collections.abc import Awaitable, Callable

from temporalio import workflow
from temporalio.client import Client

from dagflow._temporal.protocol import split


@workflow.defn(name="dagflow.chunk", sandboxed=False)
class ChunkWorkflow:
    @workflow.run
    async def run(self, _: bytes) -> None: ...


def whole(data: bytes) -> bytes:
    """The parcel for data of one chunk."""
    return b"\n" + data


async def wrap(client: Client, queue: str, data: bytes) -> bytes:
    leading, last = split(data)
    ids = [f"dagflow-chunk-{uuid.uuid4().hex}" for _ in leading]
    for id, chunk in zip(ids, leading, strict=True):
        await client.start_workflow(ChunkWorkflow.run, chunk, id=id, task_queue=queue)
    return " ".join(ids).encode() + whole(last)


async def unwrap(parcel: bytes, read: Callable[[str], Awaitable[bytes]]) -> bytes:
    ids, _, last = parcel.partition(b"\n")
    return b"".join([*[await read(id) for id in ids.decode().split()], last])


async def read(client: Client, parcel: bytes) -> bytes:
    return await unwrap(parcel, functools.partial(read_chunk, client))


async def read_chunk(client: Client, id: str) -> bytes:
    return (await arguments_of(client, id))[0]


async def arguments_of(client: Client, id: str, run_id: str | None = None) -> list[bytes]:
    """What the workflow was started with."""
    handle = client.get_workflow_handle(id, run_id=run_id)
    first = await anext(handle.fetch_history_events(page_size=1))
    payloads = first.workflow_execution_started_event_attributes.input.payloads
    return await client.data_converter.decode(payloads)
