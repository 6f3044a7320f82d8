"""The service's API for the conversations that it keeps."""

from __future__ import annotations

from fastapi import APIRouter

from dagflow._app.report import messages_data
from dagflow.cluster._service.common import Json, Service

router = APIRouter(prefix="/threads")


@router.get("")
def list_threads(runs: Service) -> Json:
    """Their names. The one with the latest turn comes first."""
    return Json(runs.threads().names())


@router.get("/{name:path}")
def read_thread(runs: Service, name: str) -> Json:
    """All its messages, tool turns included. A thread with no turns yet has none."""
    return Json(messages_data(runs.threads().read(name)))


@router.delete("/{name:path}")
def delete_thread(runs: Service, name: str) -> Json:
    """Delete it. The runs that took its turns keep their own records."""
    return Json({"turns": runs.threads().delete(name)})
