"""Reads a team file: workers, their models and tools, and the pattern that joins them.

The whole file is checked before any of its tools is imported or started. Messages never quote a
value that might be a key.
"""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from dagflow._errors import DagflowError, GraphError
from dagflow._graph import Task
from dagflow._team import Agent, Team
from dagflow._team.plan import MAX_SIZE
from dagflow._team.routing import plain_name
from dagflow._team.validation import suggestion
from dagflow._team.yaml_text import from_yaml
from dagflow.models import FakeModel, LocalModel, Model, OpenAIModel

if TYPE_CHECKING:
    from dagflow._app.crew import Crew

VERSION = "1"
_MAX_WORKERS = 200
_HINTS = {
    "allow_code": "a file cannot allow code to run; give --allow-code",
    "api_key": "keep the key in an environment variable, and name that as api_key_env",
    "token": "keep the token in an environment variable, and name that as token_env",
}


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _split(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return [word for word in re.split("[,，、]", value) if word.strip()]


def _spelling(value: Any) -> Any:
    return re.sub("[ -]", "_", value.strip().lower()) if isinstance(value, str) else value


def _variable(name: str) -> str:
    if not re.fullmatch("[A-Z_][A-Z0-9_]*", name):
        raise ValueError("give the name of an environment variable, in capitals, not its value")
    return name


def _address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("give a URL that begins with http:// or https://")
    if "@" in parts.netloc:
        raise ValueError("a password does not belong in a team file; take it out of the URL")
    return url


Words = Annotated[list[str], BeforeValidator(_split)]
Texts = Annotated[list[str], BeforeValidator(_listed)]
Variable = Annotated[str, AfterValidator(_variable)]
Url = Annotated[str, AfterValidator(_address)]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_ANY_CASE = BeforeValidator(_spelling)


class _Section(BaseModel, str_strip_whitespace=True, defer_build=True):
    def given(self, *keys: str) -> dict[str, Any]:
        """Those of `keys` that the file sets, so that each default lives in one place."""
        return {key: getattr(self, key) for key in keys if key in self.model_fields_set}


class _Model(_Section):
    name: str = Field(min_length=1)
    base_url: Url | None = None
    api_key_env: Variable | None = None
    temperature: float | None = None
    max_tokens: int | None = Field(default=None, gt=0)
    context: int | None = Field(default=None, gt=0)
    timeout: float | None = Field(default=None, gt=0)
    prices: tuple[Price, Price] | None = None
    concurrency: int | None = Field(default=None, gt=0)
    native_tools: bool = True


class _Server(_Section):
    command: list[str] = []
    env: Annotated[list[Variable], BeforeValidator(_split)] = []
    url: Url | None = None
    token_env: Variable | None = None
    only: Words = []
    prefix: str = ""
    timeout: float | None = None


class _Person(_Section):
    name: str = Field(min_length=1)
    description: str | None = None
    keywords: Words = []
    hands_to: Words = []


class _Worker(_Person):
    model: Texts = []
    skills: Words = []
    limit: int | None = None


class _Agent(_Worker):
    instructions: str = ""
    tools: Texts = []
    max_turns: int | None = None


class _Researcher(_Agent):
    docs: str | None = None
    search: Url | None = None
    allow_networks: Words = []


class _Coder(_Agent):
    fixes: int | None = None
    timeout: float | None = None
    memory_mb: int | None = None


class _Reviewer(_Agent): ...


class _Writer(_Agent): ...


class _Group(_Worker):
    workers: list[Any] = Field(min_length=1)


class _Hierarchical(_Group):
    planner: Texts = []
    aggregator: Texts = []
    memory: Annotated[Literal["messages", "blackboard", "conversation"], _ANY_CASE] = "messages"
    replans: int = 0
    max_steps: int | None = None
    timeout: float | None = None


class _Parallel(_Group):
    aggregate: Annotated[Literal["list", "synthesize", "best_of", "vote", "average"], _ANY_CASE] = (
        "list"
    )
    aggregator: Texts = []
    need: int | None = None
    weights: dict[str, float] = {}


class _Mesh(_Group):
    max_asks: int | None = None
    max_depth: int | None = None


class _Handoffs(_Group):
    max_hops: int | None = None
    last: str | None = None


_BUILT_IN: dict[str, type[_Person]] = {
    "researcher": _Researcher,
    "coder": _Coder,
    "reviewer": _Reviewer,
    "writer": _Writer,
}
_KINDS: dict[str, type[_Person]] = {"agent": _Agent, **_BUILT_IN, "person": _Person}
_PATTERNS: dict[str, type[_Person]] = {
    "hierarchical": _Hierarchical,
    "parallel": _Parallel,
    "mesh": _Mesh,
    "handoffs": _Handoffs,
}
S = TypeVar("S", bound=_Section)
T = TypeVar("T")


def load_team(path: Path, crew: Crew, *, offline: bool = False) -> Task[Any]:
    """The file's team. An `offline` one has no models and starts no MCP server."""
    with _at(str(path)):
        file = _File(_read(path))
        builder = _Builder(file, path.parent, crew, offline)
        team = builder.worker(file.team, [] if crew.models else file.default_model)
    if crew.docs and not builder.used_docs:
        warnings.warn(f"--docs is unused: {path} has no researcher that needs it", stacklevel=2)
    return team


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except DagflowError as error:
        raise GraphError(f"{place}: {error}") from error


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_SIZE + 1)
    except OSError as error:
        raise GraphError(f"cannot read the team file: {error.strerror}") from None
    except UnicodeError:
        raise GraphError("the team file is not UTF-8 text; save it as UTF-8") from None
    if len(text) > MAX_SIZE:
        raise GraphError(f"the team file is longer than {MAX_SIZE:,} characters")
    data = _keys(from_yaml(text, "team file"), "version: 1, and a list of workers")
    if (version := data.pop("version", None)) is None:
        raise GraphError(f"the team file has no version; begin it with `version: {VERSION}`")
    if version not in (VERSION, f"{VERSION}.0"):
        raise GraphError(f"this dagflow reads version {VERSION}, not {version!r}; upgrade it")
    return data


def _keys(data: Any, example: str) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise GraphError(f"expected keys and values, such as {example}")
    tidy = {_spelling(key): value for key, value in data.items()}
    if len(tidy) < len(data):
        raise GraphError("two keys differ only in case or hyphens; keep one")
    return {key: value for key, value in tidy.items() if value is not None}


def _checked(section: type[S], data: dict[str, Any], *also: str) -> S:
    known = [*section.model_fields, *also]
    for key in (key for key in data if key not in known):
        if key in _HINTS:
            raise GraphError(f"{key}: {_HINTS[key]}")
        homes = [f"pattern: {n}" for n, other in _PATTERNS.items() if key in other.model_fields]
        homes += [f"kind: {n}" for n, other in _KINDS.items() if key in other.model_fields]
        hint = f"; it goes with {' or '.join(homes)}" if homes else suggestion(key, known)
        raise GraphError(f"unknown key {key!r}{hint or '; the keys are ' + ', '.join(known)}")
    try:
        return section.model_validate(data)
    except ValidationError as error:
        problems = (
            f"{e['loc'][0]}: {e['msg'].removeprefix('Value error, ')}" for e in error.errors()
        )
        raise GraphError("; ".join(dict.fromkeys(problems))) from None


def _choose(what: str, name: Any, choices: Mapping[str, T]) -> T:
    for choice, value in choices.items():
        if plain_name(choice) == plain_name(str(name)):
            return value
    hint = suggestion(str(name), choices) or f"; the choices are {', '.join(choices) or 'none'}"
    raise GraphError(f"unknown {what} {name!r}{hint}")


class _File:
    """A file whose keys and values have been checked."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.models = self._table("models", _Model, data.pop("models", {}))
        self.servers = self._table("mcp", _Server, data.pop("mcp", {}))
        self._names: set[str] = set()
        top = {"name": "team", "pattern": "hierarchical"} | data
        team = self._member(top, "version", "models", "mcp")
        assert isinstance(team, _Group)
        # Kept apart, since --model takes its place.
        self.default_model, team.model = team.model, []
        self.team = team

    def _table(self, title: str, section: type[S], entries: Any) -> dict[str, S]:
        if not isinstance(entries, dict):
            raise GraphError(f"{title}: give each entry a name of your choice, as its key")
        table = {}
        for name, entry in entries.items():
            with _at(f"{title}: {name}"):
                short = section is _Model and isinstance(entry, str)
                keys = _keys({"name": entry} if short else entry, next(iter(section.model_fields)))
                table[name] = _checked(section, keys)
        return table

    def _member(self, data: dict[str, Any], *also: str) -> _Person:
        if "pattern" in data or "workers" in data:
            section = _choose("pattern", data.pop("pattern", "hierarchical"), _PATTERNS)
            member = _checked(section, data, "pattern", *also)
        else:
            kind = data.pop("kind", None)
            section = _choose("kind", kind or "agent", _KINDS)
            named = {"name": _spelling(kind)} if section is not _Agent else {}
            member = _checked(section, named | data, "kind", "pattern", "workers")
        if type(member) is _Agent and not member.instructions:
            raise GraphError(f"give it instructions, or a kind: {', '.join(_BUILT_IN)} or person")
        # Tasks are found by their worker's name, so even nested names must differ.
        if plain_name(member.name) in self._names:
            raise GraphError(f"the name {member.name!r} is used twice; rename one")
        self._names.add(plain_name(member.name))
        if len(self._names) - 1 > _MAX_WORKERS:  # One name is the team's.
            raise GraphError(f"a team file holds at most {_MAX_WORKERS} workers")
        if isinstance(member, _Group):
            member.workers = [self._nested(member, *each) for each in enumerate(member.workers, 1)]
        return member

    def _nested(self, group: _Group, number: int, entry: Any) -> _Person:
        with _at(f"worker {number}"):
            data = _keys({"kind": entry} if isinstance(entry, str) else entry, "name: analyst")
        with _at(f"worker {data['name']!r}" if "name" in data else f"worker {number}"):
            member = self._member(data)
            if member.hands_to and not isinstance(group, _Handoffs):
                raise GraphError("hands_to needs pattern: handoffs")
            return member


def _secret(variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise GraphError(f"the environment variable {variable} is not set")
    return value


class _Builder:
    def __init__(self, file: _File, folder: Path, crew: Crew, offline: bool) -> None:
        from dagflow._app.graph_file import load_module

        self.used_docs = False
        self._file = file
        self._folder = folder
        self._crew = crew
        self._offline = offline
        # Workers share each model, module and server.
        self._default = cache(lambda: _listed_models(crew.model(offline=offline)))
        self._named = cache(self._model)
        self._module = cache(load_module)
        self._served = cache(self._server)

    def worker(self, spec: _Person, inherited: list[str]) -> Task[Any]:
        options = spec.given("name", "description", "skills", "keywords", "limit")
        if not isinstance(spec, _Worker):
            from dagflow.patterns import person

            return person(**options)
        model = spec.model or inherited
        if isinstance(spec, _Group):
            members = []
            for member in spec.workers:
                with _at(f"worker {member.name!r}"):
                    members.append(self.worker(member, model))
            return self._group(spec, members, model, options)
        assert isinstance(spec, _Agent)
        options |= spec.given("instructions", "max_turns")
        options |= {"model": self._models(model), "tools": [*map(self._tool, spec.tools)]}
        return Agent(**options) if type(spec) is _Agent else self._specialist(spec, options)

    def _specialist(self, spec: _Agent, options: dict[str, Any]) -> Task[Any]:
        from dagflow import workers
        from dagflow.workers._writer import writer

        if isinstance(spec, _Researcher):
            self.used_docs |= not spec.docs
            docs = self._path(spec.docs) if spec.docs else self._crew.docs
            search = spec.search or self._crew.search
            options |= spec.given("allow_networks")
            return workers.researcher(docs=docs, search=search, **options)
        if isinstance(spec, _Coder):
            options |= spec.given("fixes", "timeout", "memory_mb")
            return workers.coder(allow_code=self._crew.allow_code and not self._offline, **options)
        return workers.reviewer(**options) if isinstance(spec, _Reviewer) else writer(**options)

    def _group(
        self, spec: _Group, members: list[Task[Any]], model: list[str], options: dict[str, Any]
    ) -> Task[Any]:
        if isinstance(spec, _Hierarchical):
            return Team(
                members,
                planner=self._models(spec.planner or model),
                aggregator=self._models(spec.aggregator or model),
                stream=self._crew.stream,
                **options | spec.given("memory", "replans", "max_steps", "timeout"),
            )
        from dagflow import patterns

        if isinstance(spec, _Parallel):
            merge = self._aggregate(spec, spec.aggregator or model)
            return patterns.parallel(members, aggregate=merge, **options | spec.given("need"))
        if isinstance(spec, _Mesh):
            return patterns.mesh(members, **options | spec.given("max_asks", "max_depth"))
        assert isinstance(spec, _Handoffs)
        by_name = {member.name: member for member in members}
        routes = {
            member: [_choose("worker", name, by_name) for name in entry.hands_to]
            for member, entry in zip(members, spec.workers, strict=True)
        }
        last = _choose("worker", spec.last, by_name) if spec.last else None
        return patterns.handoffs(routes, last=last, **options | spec.given("max_hops"))

    def _aggregate(self, spec: _Parallel, model: list[str]) -> Task[Any] | None:
        from dagflow.patterns import average, best_of, synthesize, vote

        judged = spec.aggregate in ("synthesize", "best_of")
        count = {"vote": vote, "average": average}.get(spec.aggregate)
        if spec.weights and not count:
            raise GraphError("weights need aggregate: vote or average")
        if spec.aggregator and not judged:
            raise GraphError("an aggregator model needs aggregate: synthesize or best_of")
        if judged:
            judge = best_of if spec.aggregate == "best_of" else synthesize
            return judge(self._models(model), name=f"{spec.name} {spec.aggregate}")
        return count(weights=spec.weights) if count else None

    def _models(self, names: list[str]) -> list[Model]:
        return [*map(self._named, names)] or self._default()

    def _model(self, name: str) -> Model:
        table = self._file.models
        spec = _choose("model", name, table) if table else _checked(_Model, {"name": name})
        if self._offline:
            return FakeModel([], name=spec.name)
        options = spec.given("temperature", "max_tokens", "context", "timeout")
        kind, _, source = spec.name.partition(":")
        if kind.lower() == "local" and not spec.base_url:
            if remote := spec.given("api_key_env", "prices", "concurrency", "native_tools"):
                raise GraphError(f"the local model {name!r} takes no {min(remote)}")
            source = source.strip()
            if source:
                options["source"] = path if (path := self._path(source)).exists() else source
            return LocalModel(stream=True, **options)
        if spec.api_key_env:
            options["api_key"] = _secret(spec.api_key_env)
        elif spec.base_url:  # OPENAI_API_KEY is not for whichever server a file names.
            options["api_key"] = "none"
        options |= spec.given("prices", "concurrency", "native_tools")
        url = spec.base_url or self._crew.base_url
        return OpenAIModel(spec.name, base_url=url, stream=True, **options)

    def _path(self, text: str) -> Path:
        return (self._folder / os.path.expanduser(text.replace("\\", "/"))).resolve()

    def _tool(self, reference: str) -> Any:
        file, _, name = reference.rpartition(":")
        if not file.lower().endswith(".py"):
            if ".py" in reference or not self._file.servers:
                raise GraphError(f"the tool {reference!r} is neither FILE.py:NAME nor under mcp")
            return self._served(
                _choose("MCP server", reference, {n: n for n in self._file.servers})
            )
        found = vars(self._module(self._path(file)))
        if (name := name.strip()) not in found:
            raise GraphError(f"{file} defines no {name!r}{suggestion(name, found)}")
        return found[name]

    def _server(self, name: str) -> list[Any]:
        spec = self._file.servers[name]
        with _at(f"mcp: {name}"):
            if bool(spec.command) == bool(spec.url):
                raise GraphError("give either a command or a url")
            if (spec.url and spec.env) or (spec.command and spec.token_env):
                raise GraphError("env goes with a command, and token_env with a url")
            if self._offline:
                return []
            from dagflow.workers import mcp_tools

            options = spec.given("only", "prefix", "timeout")
            if spec.url is None:
                env = {variable: _secret(variable) for variable in spec.env}
                return mcp_tools(spec.command, env=env, cwd=self._folder, **options)
            if spec.token_env:
                options["headers"] = {"Authorization": f"Bearer {_secret(spec.token_env)}"}
            return mcp_tools(spec.url, **options)


def _listed_models(model: Model | list[Model]) -> list[Model]:
    return model if isinstance(model, list) else [model]
