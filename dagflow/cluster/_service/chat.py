"""OpenAI's chat API, with each served agent, team or pattern as a model."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from dagflow._errors import DagflowError, JournalError
from dagflow.cluster._service.callers import Offer, offers_of
from dagflow.cluster._service.chat_reply import Completion, StreamedCompletion
from dagflow.cluster._service.chat_request import BadParameter, ChatRequest
from dagflow.cluster._service.common import Json, runs_of
from dagflow.cluster._service.guard import OPENAI_PREFIX, openai_error
from dagflow.cluster._service.runs import Refused
from dagflow.cluster._service.submission import Menu


class _UnknownModel(DagflowError):
    pass


class _Route(APIRoute):
    """Gives errors in OpenAI's shape, where the app's handlers would give the service's."""

    def get_route_handler(self) -> Callable[[Request], Any]:
        handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()

        async def explained(request: Request) -> Response:
            try:
                return await handle(request)
            except (DagflowError, HTTPException, RequestValidationError, ValidationError) as error:
                return _explain(error)

        return explained


def _explain(error: Exception) -> Response:
    status, message, param, code = 400, str(error), None, None
    if isinstance(error, RequestValidationError | ValidationError):
        problem = error.errors()[0]
        param = ".".join(str(part) for part in problem["loc"] if part != "body") or None
        message = f"{param or 'the body'}: {problem['msg']}"
    elif isinstance(error, BadParameter):
        param = error.param
    elif isinstance(error, _UnknownModel):
        status, param, code = 404, "model", "model_not_found"
    elif isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, Refused | JournalError):
        status = error.status if isinstance(error, Refused) else 503
    headers = {"Retry-After": "5"} if status in (429, 503) else {}
    return Json(openai_error(status, message, param=param, code=code), status, headers)


def chat_router(menu: Menu) -> APIRouter:
    router = APIRouter(prefix=OPENAI_PREFIX, route_class=_Route)
    offers, created = offers_of(menu), int(time.time())

    def find(name: str) -> Offer:
        if name not in offers:
            known = ", ".join(offers) or "none; serve an agent, a team or a pattern"
            raise _UnknownModel(f"there is no model {name!r}; the models are: {known}")
        return offers[name]

    def model_data(name: str) -> dict[str, Any]:
        facts = {"id": name, "object": "model", "created": created, "owned_by": "dagflow"}
        return facts | {"description": find(name).worker.description}

    @router.get("/models")
    async def list_models() -> Json:
        """The agents, teams and patterns that a chat can name."""
        return Json({"object": "list", "data": [*map(model_data, offers)]})

    @router.get("/models/{id:path}")
    async def get_model(id: str) -> Json:
        """One of them."""
        return Json(model_data(id))

    @router.post("/chat/completions")
    async def complete_chat(request: Request, asked: ChatRequest) -> Response:
        """Answer the last message with a run. A client that leaves cancels it."""
        offer, runs = find(asked.model), await runs_of(request)
        id, _ = await runs.submit(asked.submission(offer), None)
        return (StreamedCompletion if asked.stream else Completion)(runs, id, asked, offer.worker)

    @router.api_route("/{rest:path}", methods=["GET", "POST", "DELETE"], include_in_schema=False)
    async def refuse_the_rest() -> None:
        raise Refused(404, "this service has only POST /v1/chat/completions and GET /v1/models")

    return router
