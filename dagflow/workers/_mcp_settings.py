"""Reads the `mcpServers` format, in which MCP servers publish how to reach them.

Any value may be a key, so no message quotes one.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dagflow._errors import GraphError
from dagflow._plans.validation import suggestion

KEYS = ("command", "args", "env", "cwd", "url", "headers", "type", "disabled")
# Other clients' keys that mean nothing here. One that takes tools away is not among them.
IGNORED = ("description", "autoapprove", "alwaysallow")
_TYPES = {"stdio": "command", "http": "url", "streamablehttp": "url", "sse": "url"}
# A folder's name may hold spaces too, so only those in other places count.
_HAS_ARGUMENTS = re.compile(r"^[^\s/\\]+\s|\s[^/\\]*$|\s(/|--?\w)")
_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")


@dataclass(frozen=True, repr=False)
class ServerSettings:
    """How to reach one server. `target` is a URL, or a command's words."""

    target: str | list[str]
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | os.PathLike[str] | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    sse: bool = False
    filled_in: tuple[str, ...] = ()  # The values that `${NAME}` stood for.

    def check(self) -> None:
        is_url = isinstance(self.target, str)
        if not self.target or (is_url and not re.match("https?://", str(self.target))):
            raise GraphError(
                'give an http(s) URL, a command as a list: ["python", "server.py"], or an '
                "mcpServers entry as a dict"
            )
        if (self.env or self.cwd) if is_url else self.headers:
            raise GraphError("env and cwd go with a command, and headers with a URL")
        for name, value in self.headers.items():  # The HTTP client's own error would quote it.
            if not re.fullmatch(r"[\t -~]*", value):
                raise GraphError(f"the header {name!r} must be one line of ASCII text")

    def joined(self, env: Any, cwd: str | os.PathLike[str] | None, headers: Any) -> ServerSettings:
        return replace(
            self,
            env={**self.env, **_texts("env", env)},
            cwd=cwd or self.cwd,
            headers={**self.headers, **_texts("headers", headers)},
        )

    @property
    def secrets(self) -> list[str]:
        """Longest first, since one may hold another."""
        tokens = [value.strip().rpartition(" ")[2] for value in self.headers.values()]
        url = [self.target] if isinstance(self.target, str) else []
        values = [*url, *self.headers.values(), *tokens, *self.env.values(), *self.filled_in]
        return sorted((value.strip() for value in values), key=len, reverse=True)


def entries_in(config: Mapping[str, Any]) -> list[ServerSettings]:
    """The servers that are not disabled, from one entry or from `{"mcpServers": {...}}`."""
    if "mcpServers" not in config:
        return [*filter(None, [_entry(config)])]
    if not isinstance(servers := config["mcpServers"], Mapping):
        raise GraphError("mcpServers must be a dict of entries by name")
    entries = []
    for name, keys in servers.items():
        try:
            entries.append(_entry(keys))
        except GraphError as error:
            raise GraphError(f"mcpServers: {name}: {error}") from None
    return [*filter(None, entries)]


def check_entry(keys: Any) -> None:
    """All that can be checked before the environment is read."""
    if not isinstance(keys, Mapping):
        raise GraphError("an entry must be a dict with a command or a url")
    for key in map(str, keys):
        if key not in KEYS and key.lower() not in IGNORED:
            usual = f'; the keys are {", ".join(KEYS)}, and named entries go under "mcpServers"'
            raise GraphError(f"unknown key {key!r}{suggestion(key, KEYS) or usual}")
    if bool(keys.get("command")) == bool(keys.get("url")):
        raise GraphError("give either a command or a url")
    way = "url" if keys.get("url") else "command"
    for key in ("args", "env", "cwd") if way == "url" else ("headers",):
        if keys.get(key):
            raise GraphError(f"{key} does not go with a {way}; take it out")
    if keys.get("type") and _TYPES.get(_kind(keys)) != way:
        raise GraphError("type must be stdio with a command, and http or sse with a url")
    if not isinstance(keys.get("disabled"), bool | None):
        raise GraphError("disabled must be true or false")
    _words(keys)
    _texts("env", keys.get("env"))
    _texts("headers", keys.get("headers"))


def _entry(keys: Any) -> ServerSettings | None:
    check_entry(keys)
    if keys.get("disabled"):
        return None
    filled_in = []

    def value_of(match: re.Match[str]) -> str:
        name, default = match.groups()
        if value := os.environ.get(name, "").strip():
            filled_in.append(value)
        elif default is None:
            raise GraphError(f"the environment variable {name} is not set")
        return value or default

    def fill(text: str) -> str:
        return _VARIABLE.sub(value_of, text)

    target: str | list[str] = _words(keys)
    if keys.get("url"):
        target = fill(_text("url", keys["url"]))
    elif not isinstance(keys["command"], list | tuple):  # A list is taken word for word.
        program, *args = map(fill, target)
        target = [os.path.expanduser(program), *args]
    env = {name: fill(text) for name, text in _texts("env", keys.get("env")).items()}
    headers = {name: fill(text) for name, text in _texts("headers", keys.get("headers")).items()}
    cwd = os.path.expanduser(fill(_text("cwd", keys.get("cwd") or "")))
    return ServerSettings(target, env, cwd or None, headers, _kind(keys) == "sse", tuple(filled_in))


def _kind(keys: Mapping[str, Any]) -> str:
    return re.sub("[-_ ]", "", str(keys.get("type")).lower())


def _words(keys: Mapping[str, Any]) -> list[str]:
    command, args = keys.get("command") or [], keys.get("args") or []
    if not isinstance(args, list | tuple):
        raise GraphError('args must be a list, such as ["-y", "server"]')
    if not isinstance(command, list | tuple):
        program = _text("command", command).strip()
        if _HAS_ARGUMENTS.search(program) and not shutil.which(program):
            raise GraphError("command: give the program alone, and its arguments as a list in args")
        command = [program]
    return [*(_text("command", word) for word in command), *(_text("args", a) for a in args)]


def _texts(key: str, values: Any) -> dict[str, str]:
    if not isinstance(values or {}, Mapping):
        raise GraphError(f"{key} must be names with their values, such as {{NAME: value}}")
    return {str(name): _text(f"{key}: {name}", value) for name, value in (values or {}).items()}


def _text(place: str, value: Any) -> str:
    if value is None:
        raise GraphError(f'{place}: the value is missing; give one, or "" for empty text')
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if not isinstance(value, str | int | float):
        raise GraphError(f"{place}: expected text, not {type(value).__name__}")
    return str(value)
