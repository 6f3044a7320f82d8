"""What the operator has chosen for a service, and how that makes a submission into a run."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dagflow._engine.settings import make_deps
from dagflow._journal.store import Listing, Store
from dagflow._runs.run import Run, RunOptions
from dagflow.cluster._service.callbacks import Callbacks
from dagflow.cluster._service.submission import Menu, Submission

if TYPE_CHECKING:
    from dagflow.cluster import Temporal


@dataclass(frozen=True)
class Setup:
    menu: Menu
    callbacks: Callbacks
    journal: str | os.PathLike[str] = field(repr=False)  # It may hold a password.
    cluster: Temporal | None
    options: RunOptions  # For every run.
    max_active: int
    max_queued: int
    max_body: int
    grace: float
    keep_days: float | None

    def prepare(self, store: Store, listing: Listing, *, retry: bool = False) -> Run[Any]:
        asked = Submission.model_validate(listing.launch["submission"])
        own: RunOptions = {"id": listing.id, "title": listing.title, "tags": asked.tags}
        own["retry_failed"] = retry
        own["deps"] = make_deps(self.menu.deps, listing.id, asked.tags)
        own |= {"cluster": self.cluster} if self.cluster else {"journal": store.journal}
        return Run(self.menu.build(asked), **(self.options | own))
