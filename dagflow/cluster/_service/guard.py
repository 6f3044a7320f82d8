"""What every request passes first: the token, and the limit on its size."""

from __future__ import annotations

import base64
import secrets

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    text = message.encode(errors="replace").decode()
    return JSONResponse({"error": text}, status, headers)


class Guard:
    """Outside the router, so that no route can forget it."""

    def __init__(self, app: ASGIApp, token: str, max_body: int) -> None:
        self._app = app
        self._token = token.encode()
        self._max_body = max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        if scope["path"] != "/health" and not self._admits(scope["method"], headers):
            challenge = {"WWW-Authenticate": 'Basic realm="dagflow"'}
            message = "send the service's token, as the header `Authorization: Bearer TOKEN`"
            return await refusal(401, message, challenge)(scope, receive, send)
        body = await self._read(headers, receive)
        if body is None:
            message = f"the body is over the limit of {self._max_body:,} bytes"
            return await refusal(413, message)(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, replay, send)

    def _admits(self, method: str, headers: Headers) -> bool:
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
