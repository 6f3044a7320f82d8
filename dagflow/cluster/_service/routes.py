"""The service's API."""

from __future__ import annotations

import importlib.metadata
import json
from collections.abc import AsyncIterator
from typing import Annotated, Any

import anyio
from anyio import to_thread
from fastapi import APIRouter, Body, Depends, FastAPI, Header, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, JsonValue
from sse_starlette import EventSourceResponse
from starlette.exceptions import HTTPException

from dagflow._app.report import event_data, listing_data, only_waiting, result_of, status_of
from dagflow._engine.inbox import InboxFull, RunEnded
from dagflow._engine.resume import GraphChanged
from dagflow._errors import DagflowError, JournalError
from dagflow._history.records import ENDED, Event
from dagflow._runs.run import Run, runner_of, session_of
from dagflow._views.files import run_dot
from dagflow.cluster._service import page, threads
from dagflow.cluster._service.common import Depth, Json, Service
from dagflow.cluster._service.guard import refusal
from dagflow.cluster._service.runs import Refused, Runs
from dagflow.cluster._service.submission import Submission

# `Guard` checks the token. This only tells OpenAPI of it.
router = APIRouter(prefix="/runs", dependencies=[Depends(HTTPBearer(auto_error=False))])


class Approval(BaseModel):
    """`node` may be left out if only one is waiting. `value` replaces what was asked about."""

    model_config = ConfigDict(extra="forbid")
    node: str | None = None
    value: Any = None


class Rejection(BaseModel):
    model_config = ConfigDict(extra="forbid")
    node: str | None = None
    reason: str = ""


@router.post("", status_code=202)
def submit(
    runs: Service,
    asked: Submission,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Json:
    """Start a run. The same Idempotency-Key and body again give the same id, with status 200."""
    id, is_new = runs.submit(asked, idempotency_key)
    return Json({"id": id}, 202 if is_new else 200, {"Location": f"/runs/{id}"})


@router.get("")
def list_runs(runs: Service, limit: Annotated[int, Query(ge=1, le=10_000)] = 100) -> Json:
    """The newest runs."""
    return Json([listing_data(run) | {"status": runs.status(run)} for run in runs.listing(limit)])


@router.get("/{id}")
async def status(runs: Service, id: str, wait: Annotated[float, Query(ge=0, le=60)] = 0) -> Json:
    """Status, progress, usage and approvals. With `wait`, answers early only if the run stops."""
    run = await to_thread.run_sync(runs.get, id)
    if wait:
        with anyio.move_on_after(wait):
            async for _ in _follow(runs, id, session_of(run).log.seq):
                pass
    return Json(await to_thread.run_sync(lambda: status_of(runs.get(id))))


@router.get("/{id}/result")
def result(runs: Service, id: str) -> Json:
    """The status, with the answer as text and as data. 409 until the run has ended."""
    run = runs.get(id)
    if (now := run.status) not in ENDED:
        raise Refused(409, f"the run is {now}; ask again once it has ended")
    return Json(status_of(run) | result_of(run))


@router.get("/{id}/events")
async def events(
    runs: Service, id: str, after: int = 0, last_event_id: Annotated[int | None, Header()] = None
) -> EventSourceResponse:
    """Server-sent events, until the run ends or pauses. Each one's id is its `seq`."""
    await to_thread.run_sync(runs.get, id)
    followed = _follow(runs, id, after if last_event_id is None else last_event_id)
    return EventSourceResponse(
        {"id": str(event.seq), "data": json.dumps(event_data(event))} async for event in followed
    )


async def _follow(runs: Runs, id: str, after: int) -> AsyncIterator[Event]:
    while True:
        run = await to_thread.run_sync(runs.get, id)
        stopped = await to_thread.run_sync(_has_stopped, run)
        async for event in run.aevents(after=after):
            after = event.seq
            yield event
        if stopped:
            return
        if not await to_thread.run_sync(_has_stopped, run):
            await anyio.sleep(0.25)  # It is waiting for its turn.


def _has_stopped(run: Run[Any]) -> bool:
    if (status := run.status) != "paused":
        return status in ENDED
    return session_of(run).seconds_to_wake() > 0 or (bool(run.waiting) and run.wakes_at is None)


@router.get("/{id}/dot")
def dot(runs: Service, id: str, depth: Depth = None) -> Response:
    """The run's picture, as Graphviz text."""
    return Response(runs.get(id).to_dot(depth=depth), media_type="text/vnd.graphviz")


@router.get("/{id}/svg")
def svg(runs: Service, id: str, depth: Depth = None) -> Response:
    """The run's picture. 501 if the server has no Graphviz."""
    source = runs.get(id).to_dot(depth=depth)
    try:
        picture = run_dot(source, "svg")
    except DagflowError as error:
        raise Refused(501, str(error)) from None
    return Response(
        picture, 200, {"Content-Security-Policy": "default-src 'none'"}, "image/svg+xml"
    )


@router.post("/{id}/approve")
def approve(runs: Service, id: str, answer: Approval | None = None) -> Json:
    """Let a waiting approval through, perhaps with another value."""
    answer = answer or Approval()
    edit = {"value": answer.value} if "value" in answer.model_fields_set else {}
    runs.act(id, lambda run: run.approve(answer.node or only_waiting(run), **edit))
    return Json({"id": id})


@router.post("/{id}/reject")
def reject(runs: Service, id: str, answer: Rejection | None = None) -> Json:
    """Fail a waiting approval."""
    answer = answer or Rejection()
    runs.act(id, lambda run: run.reject(answer.node or only_waiting(run), answer.reason))
    return Json({"id": id})


@router.post("/{id}/signals/{name:path}")
def send(
    runs: Service,
    id: str,
    name: str,
    value: Annotated[JsonValue, Body()] = None,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Json:
    """Send a signal, whose value is the JSON body. The same Idempotency-Key again does nothing."""
    runs.act(id, lambda run: run.send(name, value, key=idempotency_key or None))
    return Json({"id": id})


@router.post("/{id}/cancel")
def cancel(runs: Service, id: str) -> Json:
    """Cancel the run, unless it has ended."""
    # Not `Run.cancel`, which would run the undos here and now, and not in the run's turn.
    runs.act(id, lambda run: runner_of(run).act(session_of(run).cancel))
    return Json({"id": id})


async def health() -> Json:
    """Needs no token."""
    return Json({"status": "ok"})


async def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:20])
        return refusal(422, "; ".join(problems))
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail)
    if isinstance(error, Refused):
        return refusal(
            error.status, str(error), {"Retry-After": "5"} if error.status == 429 else {}
        )
    if isinstance(error, InboxFull):
        return refusal(429, str(error), {"Retry-After": "5"})
    if isinstance(error, GraphChanged | RunEnded):
        return refusal(409, str(error))
    return refusal(503 if isinstance(error, JournalError) else 422, str(error))


def make_app(runs: Runs) -> FastAPI:
    version = importlib.metadata.version("dagflow")
    app = FastAPI(
        title="dagflow", version=version, redoc_url=None, lifespan=lambda _: runs.working()
    )
    app.state.runs = runs
    app.get("/health")(health)
    app.include_router(router)
    app.include_router(threads.router)
    app.include_router(page.router)
    for kind in (DagflowError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    return app
