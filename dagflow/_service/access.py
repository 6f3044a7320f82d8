"""Who is asking, and what they may see. Every route gets its runs through `admit`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dagflow._errors import GraphError
from dagflow._journal.store import Filter
from dagflow._journal.threads import thread_of
from dagflow._launch.submission import Submission
from dagflow._plans.plan import PLAN_APPROVAL
from dagflow._service.errors import Refused

if TYPE_CHECKING:
    from starlette.requests import Request

    from dagflow._runs.run import Run
    from dagflow._service.runs import StoredRuns

USER = "dagflow.user"  # In a request's scope.


@dataclass(frozen=True)
class Asker:
    """`id` is None for staff, who see everything."""

    id: str | None

    @classmethod
    def of(cls, request: Request) -> Asker:
        user = request.scope[USER]
        return cls(None if user is None or user.staff else user.id)

    async def admit(self, request: Request, runs: StoredRuns) -> None:
        if self.id is not None:
            named = [request.path_params.get("id"), *request.query_params.getlist("id")]
            for id in filter(None, named):
                await self.check_owns(runs, id)

    async def check_owns(self, runs: StoredRuns, id: str) -> None:
        """Another's run is not found, so that nobody learns which ids exist."""
        if (await runs.in_thread(runs.find, id)).tags.get("user") != self.id:
            raise Refused(404, f"there is no run {id!r}")

    def must_be_staff(self, what: str) -> None:
        if self.id is not None:
            raise Refused(403, f"only staff can {what}")

    def may_answer(self, run: Run[object], node: str) -> str:
        record = run.nodes.get(node)
        is_first = record and node == PLAN_APPROVAL and record.parent is None
        is_change = record and record.metadata.get("changes_plan") and PLAN_APPROVAL in run.nodes
        if not (is_first or is_change):
            self.must_be_staff("answer this approval")
        return node

    def own(self, wanted: Filter) -> Filter:
        return wanted if self.id is None else replace(wanted, tags={**wanted.tags, "user": self.id})

    def submission(self, asked: Submission) -> Submission:
        if self.id is None:
            return asked
        if asked.reuse is not None or asked.values:
            self.must_be_staff("reuse a run, or set a node's value")
        if {asked.user, asked.tags.get("user")} - {None, self.id}:
            raise GraphError("a run's user comes from the login; leave it out")
        return asked.model_copy(update={"user": self.id})

    def thread(self, name: str) -> str:
        """As the journal knows it."""
        return thread_of(self.id, name)

    def threads(self, stored: list[str]) -> list[str]:
        prefix = self.thread("")
        return [name.removeprefix(prefix) for name in stored if name.startswith(prefix)]
