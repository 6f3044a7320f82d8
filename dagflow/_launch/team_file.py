"""The format of a team file: workers, their models and tools, and the pattern that joins them.

Reading one imports and starts nothing. Messages never quote a value that might be a key.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
)

from dagflow._errors import DagflowError, GraphError
from dagflow._files import read_text
from dagflow._plans.step import MAX_SIZE
from dagflow._plans.validation import suggestion
from dagflow._plans.yaml_text import from_yaml, typed
from dagflow._teams.routing import plain_name
from dagflow.models._options import Api, Effort
from dagflow.workers import _mcp_settings

VERSION = 2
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


def _two_or_four(prices: list[float]) -> list[float]:
    if len(prices) not in (2, 4):
        raise ValueError("give two, for input and output, or four, with cache reads and writes")
    return prices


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


def _address_or_variable(url: str) -> str:
    return url if url.startswith("${") else _address(url)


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

    def check(self) -> None:
        """Refuse keys that do not go together."""


class ModelEntry(_Section):
    name: str = Field(min_length=1)
    base_url: Url | None = None
    api_key_env: Variable | None = None
    temperature: float | None = None
    max_tokens: int | None = Field(default=None, gt=0)
    context: int | None = Field(default=None, gt=0)
    timeout: float | None = Field(default=None, gt=0)
    prices: Annotated[list[Price], AfterValidator(_two_or_four)] | None = None
    concurrency: int | None = Field(default=None, gt=0)
    native_tools: bool = True
    api: Annotated[Api, _ANY_CASE] | None = None
    reasoning: Annotated[Effort, _ANY_CASE] | None = None
    extra_body: Annotated[dict[str, Any], BeforeValidator(typed)] = {}
    max_wait: float | None = Field(default=None, ge=0)


class ServerEntry(_Section):
    """An `mcpServers` entry, whose own reader checks the values, with a few keys more."""

    command: Any = None
    args: Any = None
    env: dict[str, Any] = {}
    cwd: str | None = None
    url: Annotated[str, AfterValidator(_address_or_variable)] | None = None
    headers: Any = None
    type: str | None = None
    disabled: bool = False
    token_env: Variable | None = None
    only: Words = []
    prefix: str = ""
    timeout: float | None = None

    @field_validator("env", mode="before")
    @classmethod
    def _passed_on(cls, env: Any) -> Any:
        """A list names the variables to pass on."""
        if not isinstance(names := _split(env), list):
            return env
        return {name: f"${{{name}}}" for name in (_variable(str(each).strip()) for each in names)}

    def check(self) -> None:
        if (self.url and self.env and not self.command) or (self.token_env and not self.url):
            raise GraphError("env goes with a command, and token_env with a url")
        _mcp_settings.check_entry(self.given(*_mcp_settings.KEYS))


class Member(_Section):
    name: str = Field(min_length=1)
    description: str | None = None
    keywords: Words = []
    hands_to: Words = []


class Worker(Member):
    model: Texts = []
    skills: Words = []
    limit: int | None = None


class AgentEntry(Worker):
    instructions: str = ""
    tools: Texts = []
    max_turns: int | None = None
    on_reject: Annotated[Literal["fail", "tell"], _ANY_CASE] = "fail"


class Researcher(AgentEntry):
    docs: str | None = None
    search: Url | None = None
    allow_networks: Words = []


class Coder(AgentEntry):
    fixes: int | None = None
    timeout: float | None = None
    memory_mb: int | None = None


class Reviewer(AgentEntry): ...


class Writer(AgentEntry): ...


class Group(Worker):
    workers: list[Any] = Field(min_length=1)


class Hierarchical(Group):
    workers: list[Any] = []
    tools: Texts = []
    instructions: str = ""
    planner: Texts = []
    aggregator: Texts = []
    memory: Annotated[Literal["messages", "blackboard", "conversation"], _ANY_CASE] = "messages"
    replans: int = 0
    max_steps: int | None = None
    timeout: float | None = None

    def check(self) -> None:
        if not (self.workers or self.tools):
            raise GraphError("workers: list at least one, or give the team tools")


class Parallel(Group):
    aggregate: Annotated[Literal["list", "synthesize", "best_of", "vote", "average"], _ANY_CASE] = (
        "list"
    )
    aggregator: Texts = []
    need: int | None = None
    weights: dict[str, float] = {}

    def check(self) -> None:
        if self.weights and self.aggregate not in ("vote", "average"):
            raise GraphError("weights need aggregate: vote or average")
        if self.aggregator and self.aggregate not in ("synthesize", "best_of"):
            raise GraphError("an aggregator model needs aggregate: synthesize or best_of")


class Mesh(Group):
    max_asks: int | None = None
    max_depth: int | None = None


class Handoffs(Group):
    max_hops: int | None = None
    last: str | None = None


_BUILT_IN: dict[str, type[Member]] = {
    "researcher": Researcher,
    "coder": Coder,
    "reviewer": Reviewer,
    "writer": Writer,
}
_KINDS: dict[str, type[Member]] = {"agent": AgentEntry, **_BUILT_IN, "person": Member}
_PATTERNS: dict[str, type[Member]] = {
    "hierarchical": Hierarchical,
    "parallel": Parallel,
    "mesh": Mesh,
    "handoffs": Handoffs,
}
S = TypeVar("S", bound=_Section)
T = TypeVar("T")


@contextmanager
def at(place: str) -> Iterator[None]:
    try:
        yield
    except DagflowError as error:
        raise GraphError(f"{place}: {error}") from error


def _read(path: Path) -> dict[str, Any]:
    text = read_text(path, 4 * MAX_SIZE)
    if len(text) > MAX_SIZE:
        raise GraphError(f"the team file is longer than {MAX_SIZE:,} characters")
    data = _keys(from_yaml(text, "team file"), "version: 1, and a list of workers")
    if (version := data.pop("version", None)) is None:
        raise GraphError(f"the team file has no version; begin it with `version: {VERSION}`")
    if str(version).removesuffix(".0") not in map(str, range(1, VERSION + 1)):
        raise GraphError(f"this dagflow reads up to version {VERSION}, not {version!r}; upgrade it")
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
        entry = section.model_validate(data)
    except ValidationError as error:
        problems = (
            f"{e['loc'][0]}: {e['msg'].removeprefix('Value error, ')}" for e in error.errors()
        )
        raise GraphError("; ".join(dict.fromkeys(problems))) from None
    entry.check()
    return entry


def choose(what: str, name: Any, choices: Mapping[str, T]) -> T:
    for choice, value in choices.items():
        if plain_name(choice) == plain_name(str(name)):
            return value
    hint = suggestion(str(name), choices) or f"; the choices are {', '.join(choices) or 'none'}"
    raise GraphError(f"unknown {what} {name!r}{hint}")


class TeamFile:
    """A file whose keys and values have been checked."""

    def __init__(self, path: Path) -> None:
        data = _read(path)
        self.models = self._table("models", ModelEntry, data.pop("models", {}))
        self.servers = self._servers(data.pop("mcp", {}), data.pop("mcpservers", {}))
        self._names: set[str] = set()
        top = {"name": "team", "pattern": "hierarchical"} | data
        team = self._member(top, "version", "models", "mcp")
        assert isinstance(team, Group)
        if team.hands_to:
            raise GraphError("hands_to belongs to a worker of pattern: handoffs")
        # Kept apart, since --model takes its place.
        self.default_model, team.model = team.model, []
        self.team = team

    def model(self, name: str) -> ModelEntry:
        """With no `models` in the file, a name is the model's own."""
        if self.models:
            return choose("model", name, self.models)
        return _checked(ModelEntry, {"name": name})

    def _servers(self, own: Any, pasted: Any) -> dict[str, ServerEntry]:
        """The usual `mcpServers` block may stand beside `mcp`, or under it."""
        blocks = [("mcp", own), ("mcpServers", pasted)]
        inner = own.get("mcpServers") if isinstance(own, dict) else None
        if isinstance(inner, dict) and all(isinstance(each, dict) for each in inner.values()):
            blocks.append(("mcpServers", own.pop("mcpServers")))
        servers: dict[str, ServerEntry] = {}
        for title, block in blocks:
            table = self._table(title, ServerEntry, block, *_mcp_settings.IGNORED)
            if twice := servers.keys() & table.keys():
                raise GraphError(f"the MCP server {min(twice)!r} is given twice; rename one")
            servers |= table
        return servers

    def _table(self, title: str, section: type[S], entries: Any, *ignored: str) -> dict[str, S]:
        if not isinstance(entries, dict):
            raise GraphError(f"{title}: give each entry a name of your choice, as its key")
        table = {}
        for name, entry in entries.items():
            with at(f"{title}: {name}"):
                short = section is ModelEntry and isinstance(entry, str)
                keys = _keys({"name": entry} if short else entry, next(iter(section.model_fields)))
                table[name] = _checked(section, {k: v for k, v in keys.items() if k not in ignored})
        return table

    def _member(self, data: dict[str, Any], *also: str) -> Member:
        if "pattern" in data or "workers" in data:
            section = choose("pattern", data.pop("pattern", "hierarchical"), _PATTERNS)
            member = _checked(section, data, "pattern", *also)
        else:
            kind = data.pop("kind", None)
            section = choose("kind", kind or "agent", _KINDS)
            named = {"name": _spelling(kind)} if section is not AgentEntry else {}
            member = _checked(section, named | data, "kind", "pattern", "workers")
        if type(member) is AgentEntry and not member.instructions:
            raise GraphError(f"give it instructions, or a kind: {', '.join(_BUILT_IN)} or person")
        # Tasks are found by their worker's name, so even nested names must differ.
        if plain_name(member.name) in self._names:
            raise GraphError(f"the name {member.name!r} is used twice; rename one")
        self._names.add(plain_name(member.name))
        if len(self._names) - 1 > _MAX_WORKERS:  # One name is the team's.
            raise GraphError(f"a team file holds at most {_MAX_WORKERS} workers")
        if isinstance(member, Group):
            member.workers = [self._nested(member, *each) for each in enumerate(member.workers, 1)]
        return member

    def _nested(self, group: Group, number: int, entry: Any) -> Member:
        with at(f"worker {number}"):
            data = _keys({"kind": entry} if isinstance(entry, str) else entry, "name: analyst")
        with at(f"worker {data['name']!r}" if "name" in data else f"worker {number}"):
            member = self._member(data)
            if member.hands_to and not isinstance(group, Handoffs):
                raise GraphError("hands_to needs pattern: handoffs")
            return member
