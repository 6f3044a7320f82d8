"""The routes under `/v1`."""

from __future__ import annotations

import time
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from dagflow.cluster._service.callers import Offer, offers_of
from dagflow.cluster._service.chat.reply import Completion, StreamedCompletion
from dagflow.cluster._service.chat.request import ChatRequest
from dagflow.cluster._service.common import Json, runs_of
from dagflow.cluster._service.errors import OPENAI_PREFIX, Refused

router = APIRouter(prefix=OPENAI_PREFIX)
_CREATED = int(time.time())  # OpenAI's format gives each model a date.


def _offers(request: Request) -> dict[str, Offer]:
    return offers_of(request.app.state.menu)


def _find(request: Request, name: str) -> Offer:
    if name not in (offers := _offers(request)):
        known = ", ".join(offers) or "none; serve an agent, a team or a pattern"
        problem = f"there is no model {name!r}; the models are: {known}"
        raise Refused(404, problem, param="model", code="model_not_found")
    return offers[name]


def _model_data(name: str, offer: Offer) -> dict[str, Any]:
    facts = {"id": name, "object": "model", "created": _CREATED, "owned_by": "dagflow"}
    return facts | {"description": offer.worker.description}


@router.get("/models")
async def list_models(request: Request) -> Json:
    """The agents, teams and patterns that a chat can name."""
    models = [_model_data(name, offer) for name, offer in _offers(request).items()]
    return Json({"object": "list", "data": models})


@router.get("/models/{id:path}")
async def get_model(request: Request, id: str) -> Json:
    """One of them."""
    return Json(_model_data(id, _find(request, id)))


@router.post("/chat/completions")
async def complete_chat(request: Request, asked: ChatRequest) -> Response:
    """Answer the last message with a run. A client that leaves cancels it."""
    offer, runs = _find(request, asked.model), await runs_of(request)
    try:
        id, _ = await runs.submit(asked.submission(offer), None)
    except ValidationError as error:  # Such as more files than a submission takes.
        raise RequestValidationError(error.errors()) from None
    return (StreamedCompletion if asked.stream else Completion)(runs, id, asked, offer.worker)


@router.api_route("/{rest:path}", methods=["GET", "POST", "DELETE"], include_in_schema=False)
async def refuse_the_rest() -> None:
    raise Refused(404, "this service has only POST /v1/chat/completions and GET /v1/models")
