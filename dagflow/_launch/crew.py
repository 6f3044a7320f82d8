"""What an operator chooses: the models, what workers may use, and the team that takes a goal."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from dagflow._errors import GraphError
from dagflow._graph import Task
from dagflow._teams import Team
from dagflow.models import FakeModel, Model
from dagflow.models._http.endpoint import without_secrets
from dagflow.models._spec import all_anthropic, from_spec, is_local, kind_of


class Choices(BaseModel):
    model_config = ConfigDict(frozen=True)

    models: tuple[str, ...] = ()  # The first, then its fallbacks.
    base_url: str | None = None
    team: Path | None = None
    docs: Path | None = None
    allow_code: bool = False
    stream: bool = False  # Start steps while the plan is being written.
    settings: dict[str, Any] = {}  # Options for every model, such as `temperature`.

    @property
    def search(self) -> str | None:
        """The search service. Its URL may hold a password, so it is not kept with a run."""
        return os.environ.get("DAGFLOW_SEARCH_URL", "").strip() or None

    def model(self, *, offline: bool = False) -> Model | list[Model]:
        """With none named, the error lists the choices."""
        if offline:
            return FakeModel([], name="none")
        kinds = [kind_of(spec, self.base_url) for spec in self.models] or ["openai"]
        if "api" in self.settings and "openai" not in kinds:
            raise GraphError("--api is for models on OpenAI-compatible servers; leave it out")
        models = [
            from_spec(spec, self.url_for(kind), stream=True, **self.settings_for(kind))
            for spec, kind in zip(self.models or [None], kinds, strict=True)
        ]
        return models if len(models) > 1 else models[0]

    def settings_for(self, kind: str) -> dict[str, Any]:
        return {
            key: self.settings[key] for key in self.settings if key != "api" or kind == "openai"
        }

    def url_for(self, kind: str) -> str | None:
        """The base URL is Anthropic's only if all the models are, so no key goes astray."""
        if (kind == "anthropic") != all_anthropic(self.models) or not self.base_url:
            return None
        # A run is stored with no secret in its URL. On resume, the environment may have the rest.
        variable = os.environ.get(f"{kind.upper()}_BASE_URL", "")
        return variable if without_secrets(variable) == self.base_url else self.base_url


class Crew(Choices):
    def build(self, *, offline: bool = False) -> Task[Any]:
        """The worker that takes a goal. An `offline` one is only for checking and drawing."""
        if self.team is not None:
            from dagflow._launch.team_builder import load_team

            return load_team(self.team, self, offline=offline)
        from dagflow.workers import coder, researcher, reviewer
        from dagflow.workers._specialist import writer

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
