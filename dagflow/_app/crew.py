"""Who works on a goal: the models, and the team."""

from __future__ import annotations

from typing import Any

from dagflow._app.choices import Choices
from dagflow._graph import Task
from dagflow._teams import Team
from dagflow.models._spec import is_local


class Crew(Choices):
    def build(self, *, offline: bool = False) -> Task[Any]:
        """The worker that takes a goal. An `offline` one is only for checking and drawing."""
        if self.team is not None:
            from dagflow._app.team_builder import load_team

            return load_team(self.team, self, offline=offline)
        from dagflow.workers import coder, researcher, reviewer
        from dagflow.workers._writer import writer

        model = self.model(offline=offline)
        workers = [
            researcher(model, docs=self.docs, search=self.search),
            coder(model, allow_code=self.allow_code and not offline),
            reviewer(model),
            writer(model),
        ]
        # A model on a CPU is slow, and a step must not time out before its call does.
        timeout = 900 if any(map(is_local, self.models)) else 300
        return Team(workers, model=model, stream=self.stream, timeout=timeout)
