"""Errors as HTTP responses. Under `/v1` they have OpenAI's shape, which its clients read."""

from __future__ import annotations

from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import Scope

from dagflow._engine.answers import AlreadyEnded, InboxFull
from dagflow._errors import DagflowError, JournalError
from dagflow._resume.resume import GraphChanged

OPENAI_PREFIX = "/v1"
_OPENAI_CODES = {401: "invalid_api_key", 413: "request_too_large", 429: "rate_limit_exceeded"}
_LONGEST_REFUSAL = 25_000  # Characters. One may quote what it refuses.


class Refused(DagflowError):
    """Only OpenAI's shape has a place for `param` and `code`."""

    def __init__(
        self, status: int, message: str, *, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    def for_openai(self) -> dict[str, Any]:
        status = self.status
        kind = "server_error" if status >= 500 or status == 424 else "invalid_request_error"
        kind = "rate_limit_error" if status == 429 else kind
        message, code = _sendable(str(self)), self.code or _OPENAI_CODES.get(status)
        return {"error": {"message": message, "type": kind, "param": self.param, "code": code}}

    def response(self, scope: Scope, headers: dict[str, str] | None = None) -> JSONResponse:
        if _is_openais(scope):
            status = 400 if self.status == 422 else self.status
            return JSONResponse(self.for_openai(), status, headers)
        return JSONResponse({"error": _sendable(str(self))}, self.status, headers)


def route_path(scope: Scope) -> str:
    """Without the prefix that the app is mounted at."""
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", ""))


def _is_openais(scope: Scope) -> bool:
    return route_path(scope).startswith(f"{OPENAI_PREFIX}/")


def _sendable(message: str) -> str:
    if len(message) > _LONGEST_REFUSAL:
        message = f"{message[:1000]} ... {message[-1000:]}"
    return message.encode(errors="replace").decode()


def explain_errors(app: FastAPI) -> None:
    for kind in (DagflowError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)


async def _explain(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        error = _invalid(request.scope, error)
    elif isinstance(error, HTTPException):
        error = Refused(error.status_code, error.detail)
    elif not isinstance(error, Refused):
        error = Refused(_status_of(error), str(error))
    return error.response(request.scope, {"Retry-After": "5"} if error.status in (429, 503) else {})


def _status_of(error: Exception) -> int:
    if isinstance(error, InboxFull):
        return 429
    if isinstance(error, GraphChanged | AlreadyEnded):
        return 409
    return 503 if isinstance(error, JournalError) else 422


def _invalid(scope: Scope, error: RequestValidationError) -> Refused:
    problems = error.errors()[:20]
    if _is_openais(scope):  # Its shape names one parameter.
        param = ".".join(str(part) for part in problems[0]["loc"] if part != "body") or None
        return Refused(400, f"{param or 'the body'}: {problems[0]['msg']}", param=param)
    return Refused(422, "; ".join(f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in problems))
