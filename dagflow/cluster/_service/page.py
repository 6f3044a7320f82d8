"""The page that lists runs and shows each live. Its routes are private to it."""

from __future__ import annotations

import time
from dataclasses import replace
from importlib.resources import files

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from dagflow._history.records import snapshot_of
from dagflow._views import page as view
from dagflow._views.details import details as details_of
from dagflow.cluster._service.common import Depth, Json, Service

router = APIRouter(include_in_schema=False)


@router.get("/")
def index() -> HTMLResponse:
    static = files(__package__) / "static"
    code = view.script((static / "page.js").read_text(encoding="utf-8"))
    policy = f"{view.policy(code)}; connect-src 'self'; frame-ancestors 'none'"
    html = (static / "page.html").read_text(encoding="utf-8")
    html = html.replace("/*style*/", view.asset("view.css")).replace("/*code*/", code)
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})


@router.get("/view/state")
def state(runs: Service, id: str, depth: Depth = None) -> Json:
    snapshot = snapshot_of(runs.get(id))
    if snapshot.status == "running":
        snapshot = replace(snapshot, time=time.time())
    return Json(view.state(snapshot, depth))


@router.get("/view/details")
def details(runs: Service, id: str, node: str) -> Json:
    return Json(details_of(snapshot_of(runs.get(id)), node))
