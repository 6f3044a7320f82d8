"""What every request passes first: the token or the login, and the limits on its body."""

from __future__ import annotations

import base64
import inspect
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from anyio import to_thread
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dagflow._context import acting_user
from dagflow._errors import GraphError
from dagflow._service.access import USER
from dagflow._service.errors import Refused, route_path
from dagflow._service.user import User
from dagflow._values.plain import read_json

_OPEN = ("/health", "/ready")


@dataclass(frozen=True)
class Access:
    token: str = field(repr=False)  # Empty if only the login lets requests in.
    login: Callable[[Request], Any] | None
    max_body: int


class Guard:
    """Outside the router, so that no route can forget it."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._token, self._login = access.token.encode(), access.login
        self._max_body = access.max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # There is no route for a WebSocket.
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        is_open, scope[USER] = route_path(scope) in _OPEN, None
        if not is_open and (reply := await self._turn_away(scope, headers)) is not None:
            return await reply(scope, receive, send)
        body = await self._read(headers, receive)
        if body is None:
            message = f"the body is over the limit of {self._max_body:,} bytes"
            return await Refused(413, message).response(scope)(scope, receive, send)
        if body and not is_open and (problem := _problem_with(body)):
            return await Refused(422, problem).response(scope)(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        acting = acting_user.set(scope[USER] and scope[USER].id)
        try:
            await self._app(scope, replay, send)
        finally:
            acting_user.reset(acting)

    async def _turn_away(self, scope: Scope, headers: Headers) -> Response | None:
        def refuse(status: int, message: str, more: dict[str, str] | None = None) -> Response:
            return Refused(status, message).response(scope, more)

        if self._token and self._has_token(scope["method"], headers):
            return None
        if self._login is None:
            message = "send the service's token, as the header `Authorization: Bearer TOKEN`"
            return refuse(401, message, {"WWW-Authenticate": 'Basic realm="dagflow"'})
        if scope["method"] == "POST" and _may_be_forged(headers):
            return refuse(403, "a request from another site must have the type application/json")
        try:
            if inspect.iscoroutinefunction(self._login):
                verdict = self._login(Request(scope))
            else:
                verdict = await to_thread.run_sync(self._login, Request(scope))
            verdict = await verdict if inspect.isawaitable(verdict) else verdict
        except HTTPException as error:
            return refuse(error.status_code, str(error.detail), {**(error.headers or {})})
        if isinstance(verdict, User):
            scope[USER], verdict = verdict, True
        if verdict is True or isinstance(verdict, Response):
            return None if verdict is True else verdict
        if verdict:  # An anonymous user's object is true as well.
            return refuse(500, "the service's login= must return a User, True, False or a Response")
        return refuse(401, "log in first")

    def _has_token(self, method: str, headers: Headers) -> bool:
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return secrets.compare_digest(credentials.strip().encode(), self._token)
        # A browser asks its user for the token, then sends it unasked, even for another site's
        # form. Only our own page can add a header.
        if scheme.lower() != "basic" or (method != "GET" and "x-dagflow-page" not in headers):
            return False
        try:
            password = base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return False
        return secrets.compare_digest(password, self._token)

    async def _read(self, headers: Headers, receive: Receive) -> bytes | None:
        if int(headers.get("content-length", 0)) > self._max_body:
            return None
        body = bytearray()
        while True:
            message = await receive()
            body += message.get("body", b"")
            if len(body) > self._max_body:
                return None
            if not message.get("more_body"):
                return bytes(body)


def _may_be_forged(headers: Headers) -> bool:
    """A browser sends its cookies with another site's form too, but a form cannot send JSON."""
    is_foreign = "origin" in headers and headers.get("sec-fetch-site") != "same-origin"
    kind = headers.get("content-type", "").partition(";")[0].strip().lower()
    return is_foreign and kind != "application/json"


def _problem_with(body: bytes) -> str | None:
    try:
        read_json(body)
    except GraphError as error:
        return str(error)
    except ValueError as error:
        return f"the body is not JSON: {error}"
    return None
