"""The service's API."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, FastAPI, Header, Query, Request, Response
from prometheus_client.exposition import choose_encoder
from pydantic import AwareDatetime
from sse_starlette import EventSourceResponse

from dagflow._errors import DagflowError, GraphError
from dagflow._journal.store import Filter
from dagflow._launch.report import listing_data, messages_data
from dagflow._launch.submission import Submission
from dagflow._runs.run import filter_of
from dagflow._service import answers
from dagflow._service.access import Asker
from dagflow._service.answers import Depth, Json, Service, Who, runs_of
from dagflow._service.chat import router as chat_router
from dagflow._service.console import routes as console
from dagflow._service.errors import Refused, explain_errors
from dagflow._service.following import event_stream, status_when_stopped
from dagflow._views.files import run_dot

_ONCE = ("since", "until", "before", "limit")
_TIME = "As 2030-01-31T09:00:00Z, or in seconds since the epoch."


async def _wanted(
    request: Request,
    status: Annotated[list[str] | None, Query(description="Any of these.")] = None,
    tag: Annotated[list[str] | None, Query(description="NAME=VALUE. All of these.")] = None,
    since: Annotated[AwareDatetime | None, Query(description=_TIME)] = None,
    until: Annotated[AwareDatetime | None, Query(description=_TIME)] = None,
    before: Annotated[str | None, Query(description="The last id of the previous page.")] = None,
) -> Filter:
    for name in request.query_params:
        if name not in ("status", "tag", "_", *_ONCE):  # A script adds `_` to get past caches.
            raise GraphError(
                f"there is no filter {name[:40]!r}; use status, tag, {', '.join(_ONCE)}"
            )
        if name in _ONCE and len(request.query_params.getlist(name)) > 1:
            raise GraphError(f"give {name} once")
    tags: dict[str, str] = {}
    for name, equals, value in (pair.partition("=") for pair in tag or ()):
        if not equals or tags.setdefault(name, value) != value:
            raise GraphError("give each tag once, with its value, as in tag=customer=42")
    statuses = [each.strip().lower() for given in status or () for each in given.split(",")]
    who = Asker.of(request)
    if before is not None and who.id is not None:
        await who.check_owns(await runs_of(request), before)
    return who.own(filter_of(statuses or None, tags, since, until, before))


Wanted = Annotated[Filter, Depends(_wanted)]


threads = APIRouter(prefix="/threads")


@threads.get("")
def list_threads(runs: Service, who: Who) -> Json:
    """Their names. The one with the latest turn comes first."""
    return Json(who.threads(runs.threads().names()))


@threads.get("/{name:path}")
def read_thread(runs: Service, who: Who, name: str) -> Json:
    """All its messages, tool turns included. A thread with no turns yet has none."""
    return Json(messages_data(runs.threads().read(who.thread(name))))


@threads.delete("/{name:path}")
def delete_thread(runs: Service, who: Who, name: str) -> Json:
    """Delete it. The runs that took its turns keep their own records."""
    return Json({"turns": runs.threads().delete(who.thread(name))})


router = APIRouter(prefix="/runs")


@router.post("", status_code=202)
async def submit(
    request: Request,
    asked: Submission,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Json:
    """Start a run. The same Idempotency-Key and body again give the same id, with status 200."""
    runs = await runs_of(request)
    id, is_new = await runs.submit(Asker.of(request).submission(asked), idempotency_key)
    location = f"{quote(request.scope.get('root_path', ''))}/runs/{id}"
    return Json({"id": id}, 202 if is_new else 200, {"Location": location})


@router.get("")
def list_runs(
    runs: Service, wanted: Wanted, limit: Annotated[int, Query(ge=1, le=10_000)] = 100
) -> Json:
    """A page of runs, newest first."""
    return Json([listing_data(run) for run in runs.store.runs(limit, wanted)])


@router.get("/{id}")
async def status(request: Request, id: str, wait: Annotated[float, Query(ge=0, le=60)] = 0) -> Json:
    """Status, progress, usage and approvals. With `wait`, answers early only if the run stops."""
    return Json(await status_when_stopped(await runs_of(request), id, wait))


@router.get("/{id}/result")
async def result(request: Request, id: str) -> Json:
    """The status, with the answer as text and as data. 409 until the run has ended."""
    runs = await runs_of(request)
    if (known := runs.endings.result(id)) is not None:
        return Json(known)
    return await runs.in_thread(lambda: Json(runs.result(id)))


@router.get("/{id}/events")
async def events(
    runs: Service, id: str, after: int = 0, last_event_id: Annotated[int | None, Header()] = None
) -> EventSourceResponse:
    """Server-sent events, until the run ends or pauses. Each one's id is its `seq`."""
    await runs.in_thread(runs.find, id)
    after = after if last_event_id is None else last_event_id
    return EventSourceResponse(event_stream(runs, id, min(max(after, 0), 2**62)))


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


@router.post("/{id}/retry")
async def retry(runs: Service, id: str) -> Json:
    """Go on with a run that failed or was cancelled. Finished work is kept. 409 for any other."""
    await runs.retry(id)
    return Json({"id": id})


async def health() -> Json:
    """Needs no token."""
    return Json({"status": "ok"})


async def ready(request: Request) -> Json:
    """503 while the journal cannot be written, or the service is stopping. Needs no token."""
    try:
        runs = await runs_of(request)
    except DagflowError:
        raise Refused(503, "the service cannot start; see its log") from None
    await runs.check_ready()
    return Json({"status": "ok"})


async def metrics(request: Request) -> Response:
    """This process's figures, for Prometheus."""
    Asker.of(request).must_be_staff("read the metrics")
    encode, kind = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(request.app.state.metrics.registry), headers={"Content-Type": kind})


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """`Guard` checks the token. A dependency that only told of it would slow each request."""
        schema = super().openapi()
        scheme = {"HTTPBearer": {"type": "http", "scheme": "bearer"}}
        schema["components"]["securitySchemes"], schema["security"] = scheme, [{"HTTPBearer": []}]
        return schema


def make_api(lifespan: Callable[[Any], AbstractAsyncContextManager[None]] | None = None) -> FastAPI:
    version = importlib.metadata.version("dagflow")
    app = _Api(title="dagflow", version=version, redoc_url=None, lifespan=lifespan)
    app.get("/health", openapi_extra={"security": []})(health)
    app.get("/ready", openapi_extra={"security": []})(ready)
    app.get("/metrics")(metrics)
    # Not `include_router`, which adds a step to each request.
    app.router.routes += [*router.routes, *answers.router.routes]
    app.include_router(threads)
    app.include_router(console.router)
    app.include_router(chat_router)
    explain_errors(app)
    return app
