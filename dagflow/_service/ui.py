"""`dagflow ui`: the console alone, on any journal. Nothing here can run a graph."""

from __future__ import annotations

import secrets
import sys

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse

from dagflow._journal.store import Store
from dagflow._service.console import routes as console
from dagflow._service.console.run_state import CommandLine
from dagflow._service.errors import Refused, explain_errors
from dagflow._service.guard import Access, Guard
from dagflow._service.runs import StoredRuns
from dagflow._service.server import config_of, listen, url_of

_MAX_BODY = 1_000_000


def run_ui(journal: str, host: str, port: int, command_line: CommandLine) -> None:
    store, token = Store.at(journal), secrets.token_urlsafe(24)
    runs = StoredRuns(store)

    async def started() -> StoredRuns:
        return runs

    app = FastAPI(openapi_url=None)
    app.state.started, app.state.command_line = started, command_line
    app.include_router(console.router)
    explain_errors(app)
    with store.held(), listen(host, port) as listener:
        store.ping()
        # A browser shares a host's cookies among its ports.
        login = _Login(f"dagflow-{listener.getsockname()[1]}", token)
        print(f"Open {url_of(host, listener)}/?token={token}", file=sys.stderr)
        config = config_of(Guard(app, Access("", login.check, _MAX_BODY)))
        uvicorn.Server(config).run([listener])


class _Login:
    """The printed address has the token, which moves into a cookie and out of the address bar."""

    def __init__(self, cookie: str, token: str) -> None:
        self._cookie, self._token = cookie, token

    async def check(self, request: Request) -> bool | Response:
        if self._is_token(request.query_params.get("token", "")):
            welcome = RedirectResponse("./", 303)
            welcome.set_cookie(self._cookie, self._token, httponly=True, samesite="lax")
            return welcome
        if self._is_token(request.cookies.get(self._cookie, "")):
            return True
        advice = "open the address that `dagflow ui` printed, which has its token"
        return Refused(401, advice).response(request.scope)

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(errors="replace"), self._token.encode())
