"""A client's answers and requests. Each gives False if it must be sent again."""

from __future__ import annotations

import asyncio
import uuid
from typing import Any

from temporalio.client import WorkflowUpdateFailedError
from temporalio.service import RPCError, RPCStatusCode

from dagflow._errors import GraphError, JournalError
from dagflow.cluster._temporal import protocol
from dagflow.cluster._temporal.follower import MOMENT, PATIENCE, Follower
from dagflow.cluster._temporal.protocol import ClusterError, Request

_REFUSALS = {"GraphError": GraphError, "JournalError": JournalError}
_LATER = object()


async def decide(follower: Follower, request: Request) -> bool:
    """Give an answer or a signal to a run that is in flight."""
    given = protocol.pack(request.answer or request.signal)
    if (refusal := await _update(follower, "decide", given)) is _LATER:
        return False
    if refusal:
        raise GraphError(refusal)
    return True


async def wake(follower: Follower, request: Request) -> bool:
    """Put a request to a parked run, and wait until the log shows what came of it."""
    name = uuid.uuid4().hex
    last = await protocol.send(await follower.handle(), name, vars(request))
    if (woken := await _update(follower, "wake", name, last)) is _LATER:
        return False
    while woken is not None:
        await follower.catch_up()
        parked_again = follower.parked not in (None, woken["workflow"])
        if parked_again or len(follower.transcript.lines) > woken["events"]:
            break
        await asyncio.sleep(MOMENT)
    return True


async def _update(follower: Follower, name: str, *args: Any) -> Any:
    """Gives None if the run says that there is nothing to do."""
    handle = await follower.handle()
    try:
        return await handle.execute_update(name, args=args, rpc_timeout=3 * PATIENCE)
    except WorkflowUpdateFailedError as refusal:
        kind, message = (getattr(refusal.cause, field, "") for field in ("type", "message"))
        if message == protocol.UNCHANGED:
            return None
        if message != protocol.NOT_YET:
            raise _REFUSALS.get(kind, ClusterError)(message) from None
    except RPCError as error:
        if error.status != RPCStatusCode.RESOURCE_EXHAUSTED:  # Its workflow is closing.
            raise
    await asyncio.sleep(MOMENT)
    return _LATER
