"""What a run's models were asked. Each call is an `asked` event, whose value holds the request.

A conversation grows by a message or two at each turn. So a request names the earlier one that it is
`like`, and lists only what is new. A message that is not new is a stretch of that one's messages.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from dagflow._history.events import Entry, unbox

_MOST_CONVERSATIONS = 256  # That are followed at once. Any other is written whole again.
_SETTINGS = ("tools", "output", "grammar")


class Exchange(NamedTuple):
    """A `Request`, and the `Message` or the error that answered it."""

    request: Any
    reply: Any
    error: str | None


class RequestWriter:
    def __init__(self) -> None:
        self._last: dict[str, tuple[int, Any]] = {}

    def written(self, node: str, seq: int, exchange: Exchange) -> dict[str, Any]:
        """The JSON of the event `seq`."""
        request, scope = exchange.request, node.rpartition("/")[0]
        like, base = self._last.pop(scope, (None, None))
        self._last[scope] = seq, request
        if len(self._last) > _MOST_CONVERSATIONS:
            del self._last[next(iter(self._last))]
        messages = _stretches(request.messages, base.messages if base else ())
        data = {"like": like, "messages": messages, "max_tokens": request.max_tokens}
        for name in _SETTINGS:
            if base is None or getattr(base, name) != getattr(request, name):
                # As texts, since a journal stores each long text once.
                data[name] = (
                    _texts(request.tools) if name == "tools" else _text(getattr(request, name))
                )
        return data | {"reply": exchange.reply and _plain(exchange.reply), "error": exchange.error}


def _plain(data: Any) -> Any:
    return data.model_dump(mode="json", exclude_defaults=True, warnings=False, fallback=_its_type)


def _its_type(value: object) -> str:
    return f"<{type(value).__name__}>"


def _text(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False, skipkeys=True, default=_its_type)


def _texts(tools: Sequence[Any]) -> list[str]:
    return [_text(_plain(tool)) for tool in tools]


def _stretches(messages: Sequence[Any], base: Sequence[Any]) -> list[Any]:
    parts: list[Any] = []
    at = 0
    while at < len(messages):
        end = min(len(base), len(messages))
        if at < end and messages[at] == base[at]:
            if messages[at:end] != base[at:end]:
                end = next(n for n in range(at, end) if messages[n] != base[n])
            parts.append([at, at := end])
        else:
            parts.append(_plain(messages[at]))
            at += 1
    return parts


class Requests:
    """Reads them back as JSON, only once asked. `entries` must include those that are void."""

    def __init__(self, entries: Sequence[Entry], count: int) -> None:
        self._entries, self._count = entries, count
        self._whole: dict[int, dict[str, Any]] = {}

    @cached_property
    def events(self) -> dict[int, Entry]:
        return {e.seq: e for e in self._entries[: self._count] if e.kind == "asked"}

    @cached_property
    def by_node(self) -> dict[str | None, list[Entry]]:
        found = defaultdict(list)
        for entry in self.events.values():
            found[entry.node].append(entry)
        return {**found}

    def whole(self, seq: int) -> dict[str, Any]:
        """A `Request`'s fields, with `reply` and `error`. Equal messages are often one object."""
        unread, at = [], seq
        while at is not None and at not in self._whole:
            if isinstance(data := unbox(self.events[at].value), Exchange):
                data = RequestWriter().written("", at, data)
            unread.append((at, data))
            at = data["like"]
        for at, data in reversed(unread):
            base = self._whole.get(data["like"], {})
            whole = self._whole[at] = {**base, **data, "messages": []}
            del whole["like"]
            for part in data["messages"]:
                is_new = isinstance(part, dict)
                whole["messages"] += [part] if is_new else base["messages"][slice(*part)]
            for name in data.keys() & _SETTINGS:
                text = data[name]
                whole[name] = [*map(json.loads, text)] if name == "tools" else json.loads(text)
        return self._whole[seq]
