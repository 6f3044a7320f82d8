"""What the API's routes and the console's share."""

from __future__ import annotations

import json
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from fastapi.responses import JSONResponse

from dagflow.cluster._service.runs import Runs
from dagflow.cluster._service.stored_runs import StoredRuns


async def runs_of(request: Request) -> Runs:
    """The busiest routes call this themselves, which costs less than a dependency."""
    runs: Runs = await request.app.state.started()
    return runs


Service = Annotated[Runs, Depends(runs_of)]
Stored = Annotated[StoredRuns, Depends(runs_of)]  # All that `dagflow ui` has.
Depth = Annotated[int | None, Query(ge=0, description="Unfold this many levels of flows.")]


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        # Half of a surrogate pair has no UTF-8, and this turns it into its JSON escape.
        return json.dumps(content, ensure_ascii=False).encode(errors="backslashreplace")
