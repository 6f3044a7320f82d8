"""Another dagflow service as a worker."""

from __future__ import annotations

import functools
import itertools
import os
import ssl
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2

from dagflow._context import current
from dagflow._errors import DagflowError, GraphError, Rejected, Severity
from dagflow._formats.records import upgrade_error
from dagflow._graph import Retry, Task
from dagflow._prompting.text import files_given, inputs_with_files, sections_of, to_data, to_text
from dagflow._system import client_options
from dagflow.models import Message
from dagflow.models._errors import SafetyStop

_WAIT = 20  # Seconds that the service holds each request for the status.
_LOST = ("failed", "cancelled")
_turns: weakref.WeakValueDictionary[str, anyio.Lock] = weakref.WeakValueDictionary()


class RemoteError(DagflowError):
    """The service refused the job, or the job failed there."""

    _severity = Severity.FINAL


class Unavailable(DagflowError):
    """The service is down or busy. A retry finds the same run there."""


def remote(
    url: str,
    *,
    token: str | None = None,
    graph: str | None = None,
    name: str = "remote",
    description: str = "",
    skills: Iterable[str] = (),
    keywords: Iterable[str] = (),
    limit: int | None = None,
    timeout: float | None = None,
    retry: int | Retry = 2,
) -> Task[Message]:
    """A worker that gives each job to the dagflow service at `url`, or to its `graph`.

    `token` defaults to DAGFLOW_TOKEN. A timeout or a cancellation cancels the run there. If the
    service is still down after `retry` more tries, a team's step goes to another worker.
    """
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise GraphError("remote takes a URL such as http://host:8000; the token goes in token=")
    token = (token or os.environ.get("DAGFLOW_TOKEN") or "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise GraphError("remote needs the service's token: pass token=, or set DAGFLOW_TOKEN")

    async def call(prompt: Any, context: Any = None) -> Message:
        inputs = inputs_with_files(files_given(prompt, context), sections_of(context))
        body = {"goal": to_text(prompt), "context": to_data(inputs) or None, "graph": graph}
        async with httpx2.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            timeout=httpx2.Timeout(_WAIT + 10, connect=5),
            **client_options(url, shared_tls()),
        ) as client:
            ended = await _run(client, body)
        if ended["status"] == "succeeded":
            answer = {"content": ended["answer"], "name": name}
            return Message(**answer, partial=ended["partial"], missing=ended["missing"])
        upgrade_error(ended)
        error = ended["error"] or {"type": "Cancelled", "message": "it was cancelled", "code": ""}
        kind = {"rejected": Rejected, "safety_stop": SafetyStop}.get(error["code"], RemoteError)
        raise kind(f"run {ended['id']} at {url} failed: {error['type']}: {error['message']}")

    return Task(
        call,
        name=name,
        description=description,
        skills=skills,
        keywords=keywords,
        limit=limit,
        timeout=timeout,
        retry=retry,
        key=f"{name}.remote",
    )


@functools.cache
def shared_tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()  # Slow to make, so calls share one.


async def _run(client: httpx2.AsyncClient, body: dict[str, Any]) -> Any:
    # A retry must not find the run that the attempt before it is about to cancel.
    turn = _turns.setdefault(current().key, anyio.Lock())
    async with turn:
        id = None
        try:
            id = await _submit(client, body)
            while (status := await _status(client, id, _WAIT)) not in ("succeeded", *_LOST):
                if status == "paused":  # Until a person answers there.
                    await anyio.sleep(1)
            return (await _ask(client, "GET", f"/runs/{id}/result")).json()
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(10, shield=True), suppress(DagflowError):
                id = id or await _submit(client, body)  # The first reply was cut off.
                await _ask(client, "POST", f"/runs/{id}/cancel")
            raise


async def _submit(client: httpx2.AsyncClient, body: dict[str, Any]) -> str:
    """Finds the run that an earlier attempt began, unless that one failed or was cancelled."""
    for generation in itertools.count():
        headers = {"Idempotency-Key": f"{current().key}-{generation}"}
        reply = await _ask(client, "POST", "/runs", json=body, headers=headers)
        id = str(reply.json()["id"])
        if reply.status_code == 202 or await _status(client, id, 0) not in _LOST:
            break
    return id


async def _status(client: httpx2.AsyncClient, id: str, wait: float) -> str:
    return str((await _ask(client, "GET", f"/runs/{id}", params={"wait": wait})).json()["status"])


async def _ask(client: httpx2.AsyncClient, method: str, path: str, **more: Any) -> httpx2.Response:
    where = f"the service at {client.base_url}"
    try:
        reply = await client.request(method, path, **more)
    except httpx2.HTTPError as error:
        raise Unavailable(f"{where} cannot be reached ({type(error).__name__})") from None
    if reply.is_success:
        return reply
    kind = Unavailable if reply.status_code == 429 or reply.is_server_error else RemoteError
    raise kind(f"{where} answered {reply.status_code}: {reply.text[:300]}")
