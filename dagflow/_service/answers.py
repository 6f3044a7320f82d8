"""The routes that answer a run. They need none of its code, so `dagflow ui` has them too."""

from __future__ import annotations

import json
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Header, Query, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, JsonValue

from dagflow._launch.report import only_waiting
from dagflow._runs.run import Run
from dagflow._service.access import Asker
from dagflow._service.runs import Runs, StoredRuns


async def runs_of(request: Request) -> Runs:
    """The busiest routes call this themselves, which costs less than a dependency."""
    runs: Runs = await request.app.state.started()
    await Asker.of(request).admit(request, runs)
    return runs


async def _asker(request: Request) -> Asker:
    return Asker.of(request)


Who = Annotated[Asker, Depends(_asker)]
Service = Annotated[Runs, Depends(runs_of)]
Stored = Annotated[StoredRuns, Depends(runs_of)]  # All that `dagflow ui` has.
Depth = Annotated[int | None, Query(ge=0, description="Unfold this many levels of flows.")]


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        # Half of a surrogate pair has no UTF-8, and this turns it into its JSON escape.
        return json.dumps(content, ensure_ascii=False).encode(errors="backslashreplace")


router = APIRouter(prefix="/runs")


class Approval(BaseModel):
    """`node` may be left out for a run's first question. `value` replaces what was asked about."""

    model_config = ConfigDict(extra="forbid")
    node: str | None = None
    value: Any = None


class Rejection(BaseModel):
    model_config = ConfigDict(extra="forbid")
    node: str | None = None
    reason: str = ""


class Instruction(BaseModel):
    """`team` is a node's id, and is needed only if several teams are at work."""

    model_config = ConfigDict(extra="forbid")
    instruction: str
    team: str | None = None


def _question(who: Asker, run: Run[Any], node: str | None) -> str:
    return who.may_answer(run, node or only_waiting(run))


@router.post("/{id}/approve")
async def approve(runs: Stored, who: Who, id: str, answer: Approval | None = None) -> Json:
    """Let a waiting approval through, perhaps with another value."""
    answer = answer or Approval()
    edit = {"value": answer.value} if "value" in answer.model_fields_set else {}
    await runs.act(id, lambda run: run.approve(_question(who, run, answer.node), **edit))
    return Json({"id": id})


@router.post("/{id}/reject")
async def reject(runs: Stored, who: Who, id: str, answer: Rejection | None = None) -> Json:
    """Fail a waiting approval."""
    answer = answer or Rejection()
    await runs.act(id, lambda run: run.reject(_question(who, run, answer.node), answer.reason))
    return Json({"id": id})


@router.post("/{id}/signals/{name:path}")
async def send(
    runs: Stored,
    id: str,
    name: str,
    value: Annotated[JsonValue, Body()] = None,
    node: Annotated[str | None, Query(description="Needed if several wait for it.")] = None,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Json:
    """Send a signal, whose value is the JSON body. The same Idempotency-Key again does nothing."""
    await runs.act(id, lambda run: run.send(name, value, key=idempotency_key or None, node=node))
    return Json({"id": id})


@router.post("/{id}/steer")
async def steer(runs: Stored, id: str, said: Instruction) -> Json:
    """Have a team's planner change its plan. 409 once the team has finished."""
    await runs.act(id, lambda run: run.steer(said.instruction, team=said.team))
    return Json({"id": id})


@router.post("/{id}/cancel")
async def cancel(runs: Stored, id: str) -> Json:
    """Cancel the run, unless it has ended."""
    await runs.cancel(id)
    return Json({"id": id})
