"""Makes the workers, models and tools that a team file describes."""

from __future__ import annotations

import os
import warnings
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dagflow import patterns, workers
from dagflow._agents import Agent
from dagflow._agents.calls import Models
from dagflow._errors import GraphError
from dagflow._graph import Task
from dagflow._launch import team_file as entries
from dagflow._launch.graph_file import load_module
from dagflow._launch.team_file import TeamFile, at, choose
from dagflow._plans.validation import suggestion
from dagflow._teams import Team
from dagflow.models import FakeModel, LocalModel, Model, OpenAIModel
from dagflow.models._spec import from_spec, kind_of
from dagflow.workers._mcp_settings import KEYS
from dagflow.workers._specialist import writer

if TYPE_CHECKING:
    from dagflow._launch.crew import Choices

_JUDGES = {"synthesize": patterns.synthesize, "best_of": patterns.best_of}
_COUNTS = {"vote": patterns.vote, "average": patterns.average}


def load_team(path: Path, crew: Choices, *, offline: bool = False) -> Task[Any]:
    """The file's team. An `offline` one has no models and starts no MCP server."""
    with at(str(path)):
        file = TeamFile(path)
        builder = _Builder(file, path.parent, crew, offline)
        team = builder.worker(file.team, [] if crew.models else file.default_model)
    if crew.docs and not builder.used_docs:
        warnings.warn(f"--docs is unused: {path} has no researcher that needs it", stacklevel=2)
    return team


def _secret(variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise GraphError(f"the environment variable {variable} is not set")
    return value


class _Builder:
    def __init__(self, file: TeamFile, folder: Path, crew: Choices, offline: bool) -> None:
        self.used_docs = False
        self._file = file
        self._folder = folder
        self._crew = crew
        self._offline = offline
        # Workers share each model, module and server.
        self._default = cache(lambda: crew.model(offline=offline))
        self._named = cache(self._model)
        self._module = cache(load_module)
        self._served = cache(self._server)

    def worker(self, spec: entries.Member, inherited: list[str]) -> Task[Any]:
        options = spec.given("name", "description", "skills", "keywords", "limit")
        if not isinstance(spec, entries.Worker):
            return patterns.person(**options)
        model = spec.model or inherited
        if isinstance(spec, entries.Group):
            members = []
            for member in spec.workers:
                with at(f"worker {member.name!r}"):
                    members.append(self.worker(member, model))
            return self._group(spec, members, model, options)
        assert isinstance(spec, entries.AgentEntry)
        options |= spec.given("instructions", "max_turns", "on_reject")
        options |= {"model": self._models(model), "tools": [*map(self._tool, spec.tools)]}
        return self._agent(spec, options)

    def _agent(self, spec: entries.AgentEntry, options: dict[str, Any]) -> Task[Any]:
        if isinstance(spec, entries.Researcher):
            self.used_docs |= not spec.docs
            docs = self._path(spec.docs) if spec.docs else self._crew.docs
            search = spec.search or self._crew.search
            options |= spec.given("allow_networks")
            return workers.researcher(docs=docs, search=search, **options)
        if isinstance(spec, entries.Coder):
            options |= spec.given("fixes", "timeout", "memory_mb")
            return workers.coder(allow_code=self._crew.allow_code and not self._offline, **options)
        if isinstance(spec, entries.Reviewer):
            return workers.reviewer(**options)
        return writer(**options) if isinstance(spec, entries.Writer) else Agent(**options)

    def _group(
        self,
        spec: entries.Group,
        members: list[Task[Any]],
        model: list[str],
        options: dict[str, Any],
    ) -> Task[Any]:
        if isinstance(spec, entries.Hierarchical):
            return Team(
                members,
                planner=self._models(spec.planner or model),
                aggregator=self._models(spec.aggregator or model),
                tools=[*map(self._tool, spec.tools)],
                stream=self._crew.stream,
                **options | spec.given("instructions", "memory", "replans", "max_steps", "timeout"),
            )
        if isinstance(spec, entries.Parallel):
            merge = self._aggregate(spec, spec.aggregator or model)
            return patterns.parallel(members, aggregate=merge, **options | spec.given("need"))
        if isinstance(spec, entries.Mesh):
            return patterns.mesh(members, **options | spec.given("max_asks", "max_depth"))
        assert isinstance(spec, entries.Handoffs)
        by_name = {member.name: member for member in members}
        routes = {
            member: [choose("worker", name, by_name) for name in entry.hands_to]
            for member, entry in zip(members, spec.workers, strict=True)
        }
        last = choose("worker", spec.last, by_name) if spec.last else None
        return patterns.handoffs(routes, last=last, **options | spec.given("max_hops"))

    def _aggregate(self, spec: entries.Parallel, model: list[str]) -> Task[Any] | None:
        if judge := _JUDGES.get(spec.aggregate):
            return judge(self._models(model), name=f"{spec.name} {spec.aggregate}")
        count = _COUNTS.get(spec.aggregate)
        return count(weights=spec.weights) if count else None

    def _models(self, names: list[str]) -> Models:
        return [*map(self._named, names)] or self._default()

    def _model(self, name: str) -> Model:
        spec = self._file.model(name)
        if self._offline:
            return FakeModel([], name=spec.name)
        kind = kind_of(spec.name, spec.base_url)
        options = self._crew.settings_for(kind)
        options |= spec.given("temperature", "max_tokens", "context", "timeout")
        options |= spec.given("api", "reasoning", "extra_body")
        remote = spec.given("prices", "concurrency", "native_tools", "max_wait")
        if kind == "local" and not spec.base_url:
            if unused := remote | spec.given("api_key_env", "api"):
                raise GraphError(f"the local model {name!r} takes no {min(unused)}")
            source = spec.name.partition(":")[2].strip()
            if source:
                options["source"] = path if (path := self._path(source)).exists() else source
            return LocalModel(stream=True, **options)
        if spec.api_key_env:
            options["api_key"] = _secret(spec.api_key_env)
        elif spec.base_url:  # The vendor's key is not for whichever server a file names.
            options["api_key"] = "none"
        url = spec.base_url or self._crew.url_for(kind)
        make = from_spec if kind == "anthropic" else OpenAIModel
        return make(spec.name, base_url=url, stream=True, **options | remote)

    def _path(self, text: str) -> Path:
        return (self._folder / os.path.expanduser(text.replace("\\", "/"))).resolve()

    def _tool(self, reference: str) -> Any:
        file, _, name = reference.rpartition(":")
        if not file.lower().endswith(".py"):
            if ".py" in reference or not self._file.servers:
                raise GraphError(f"the tool {reference!r} is neither FILE.py:NAME nor under mcp")
            return self._served(choose("MCP server", reference, {n: n for n in self._file.servers}))
        found = vars(self._module(self._path(file)))
        if (name := name.strip()) not in found:
            raise GraphError(f"{file} defines no {name!r}{suggestion(name, found)}")
        return found[name]

    def _server(self, name: str) -> list[Any]:
        spec = self._file.servers[name]
        if self._offline or spec.disabled:
            return []
        with at(f"mcp: {name}"):
            options = spec.given("only", "prefix", "timeout")
            if spec.token_env:
                options["headers"] = {"Authorization": f"Bearer {_secret(spec.token_env)}"}
            entry = spec.given(*KEYS)
            if spec.command:
                written = (spec.cwd or "").replace("\\", "/")
                # One that begins with a variable or `~` is not relative to the file.
                entry["cwd"] = written if written.startswith(("$", "~")) else self._folder / written
            return workers.mcp_tools(entry, **options)
