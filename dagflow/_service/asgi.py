"""The service as an ASGI app. A mounted app is sent no lifespan, so a request can start it too."""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from starlette.types import Message, Receive, Scope, Send

from dagflow._errors import DagflowError
from dagflow._service.cluster_runs import ClusterRuns
from dagflow._service.guard import Access, Guard
from dagflow._service.operations import Metrics
from dagflow._service.routes import make_api
from dagflow._service.runs import Runs
from dagflow._service.setup import Setup

logger = logging.getLogger("dagflow")


class App:
    """The HTTP service. Mount it, and pass `lifespan` to the app that it is mounted in."""

    def __init__(self, setup: Setup, access: Access) -> None:
        self.setup = setup
        self._metrics = Metrics()
        self._context = contextvars.copy_context()  # Runs must not inherit a request's.
        self._working: asyncio.Task[None] | None = None
        self._opened: asyncio.Future[Runs | Exception]
        self._scope: anyio.CancelScope
        api = make_api(self.lifespan)
        api.state.menu = setup.menu
        api.state.started, api.state.metrics = self._started, self._metrics
        self._guard = Guard(api, access)

    @asynccontextmanager
    async def lifespan(self, _host: object = None) -> AsyncIterator[None]:
        """Resume runs before any request comes, and give running tasks their grace at the end."""
        await self._started()
        working, scope = self._working, self._scope
        assert working is not None
        try:
            yield
            await self.drain()
        finally:
            scope.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.wait([working])

    async def drain(self, *, at_once: bool = False) -> None:
        await (await self._started()).drain(0 if at_once else self.setup.grace)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._guard(scope, receive, send)
        self._start()
        scope.pop("route", None)  # That of the app around this one.

        async def counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "")
                self._metrics.requests.labels(route, message["status"]).inc()
            await send(message)

        await self._guard(scope, receive, counted)

    def _start(self) -> None:
        if self._working is None or self._working.done():
            self._opened, self._scope = asyncio.Future(), anyio.CancelScope()
            self._working = asyncio.create_task(self._work(), context=self._context.copy())

    async def _started(self) -> Runs:
        self._start()
        opened = self._opened
        runs = opened.result() if opened.done() else await asyncio.shield(opened)
        if isinstance(runs, Exception):
            raise runs
        return runs

    async def _work(self) -> None:
        try:
            with self._scope:
                kind = Runs if self.setup.cluster is None else ClusterRuns
                async with kind(self.setup, self._metrics).working() as runs:
                    self._opened.set_result(runs)
                    await anyio.sleep_forever()
        except Exception as error:  # The next request tries again.
            logger.error("%s", error, exc_info=not isinstance(error, DagflowError))
            if not self._opened.done():
                self._opened.set_result(error)
