"""What a run's models were asked. Each call is an `asked` event, whose value holds the request.

A conversation grows by a message or two at each turn. So a request names the earlier one that it is
`like`, and lists only what is new. A message that is not new is a stretch of that one's messages.
A long text is kept in pieces, since the inputs in it are stored already, and a step's prompt may
begin as the last step's did. A number before the pieces says how many are the same.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from dagflow._history.events import Entry, unbox

_MOST_CONVERSATIONS = 256  # That are followed at once. Any other is written whole again.
_LONG = 256  # Characters.
_WORTH_FOLLOWING = 8  # Messages or pieces. To read a request is to read all that it follows.
_BETWEEN_PIECES = re.compile(r'(<input from="[^\n]*">\n|\n</input>|\n\nuser: )')
_SIGNATURE = re.compile(r"(?<=://)[^/?#]*@|[?#].*", re.S)  # A URL's user and query may be a key.
_SETTINGS = ("tools", "output", "grammar")


class Exchange(NamedTuple):
    """A `Request`, and the `Message` or the error that answered it."""

    request: Any
    reply: Any
    error: str | None


class RequestWriter:
    def __init__(self) -> None:
        self._last: dict[str, tuple[int, Any]] = {}
        self._latest: tuple[int | None, Any] = None, None
        self._split: tuple[str | None, list[int]] = None, []  # A text, and where its pieces end.

    def written(self, node: str, seq: int, exchange: Exchange) -> dict[str, Any]:
        """The JSON of the event `seq`."""
        request, scope = exchange.request, node.rpartition("/")[0]
        like, base = (own := self._last.pop(scope, None)) or self._latest
        self._last[scope] = self._latest = seq, request
        if len(self._last) > _MOST_CONVERSATIONS:
            del self._last[next(iter(self._last))]
        messages = self._stretches(request.messages, base.messages if base else ())
        if base and not own and sum(map(_repeated, messages)) < _WORTH_FOLLOWING:
            like, base, messages = None, None, self._stretches(request.messages, ())
        data = {"like": like, "messages": messages, "max_tokens": request.max_tokens}
        for name in _SETTINGS:
            if base is None or getattr(base, name) != getattr(request, name):
                # As texts, since a journal stores each long text once.
                data[name] = (
                    _texts(request.tools) if name == "tools" else _text(getattr(request, name))
                )
        return data | {"reply": exchange.reply and _plain(exchange.reply), "error": exchange.error}

    def _stretches(self, messages: Sequence[Any], base: Sequence[Any]) -> list[Any]:
        parts: list[Any] = []
        at = 0
        while at < len(messages):
            end = min(len(base), len(messages))
            if at < end and messages[at] == base[at]:
                if messages[at:end] != base[at:end]:
                    end = next(n for n in range(at, end) if messages[n] != base[n])
                parts.append([at, at := end])
            else:
                parts.append(self._in_pieces(messages[at], base[at].content if at < end else ""))
                at += 1
        return parts

    def _in_pieces(self, message: Any, earlier: str) -> dict[str, Any]:
        text = message.content
        if len(text) <= _LONG or "</input>" not in text:
            return {**_plain(message)}
        split, ends = self._split
        if split is not earlier:
            ends = [0, *accumulate(map(len, _pieces_of(earlier)))]
        # Only the rest is searched, since a prompt may hold all of a long run's results.
        same, step = len(ends) - 2, 2
        while same > 0 and not text.startswith(earlier[: ends[same]]):
            same, step = max(same - step, 0), step * 2
        rest = _pieces_of(text[ends[same] :])
        self._split = text, [*ends[:same], *accumulate(map(len, rest), initial=ends[same])]
        return {**_plain(message), "content": [same, *rest]}


def _plain(data: Any) -> Any:
    plain = data.model_dump(mode="json", exclude_defaults=True, warnings=False, fallback=_its_type)
    for file in plain.get("files", ()):
        if "url" in file:
            file["url"] = _SIGNATURE.sub("", file["url"])
    return plain


def _its_type(value: object) -> str:
    return f"<{type(value).__name__}>"


def _text(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False, skipkeys=True, default=_its_type)


def _texts(tools: Sequence[Any]) -> list[str]:
    return [_text(_plain(tool)) for tool in tools]


def _repeated(part: Any) -> int:
    if isinstance(part, list):
        return int(part[1] - part[0])
    return int(content[0]) if isinstance(content := part.get("content"), list) else 0


def _pieces_of(text: str | list[str]) -> list[str]:
    return _BETWEEN_PIECES.split(text) if isinstance(text, str) else text


def content_of(message: dict[str, Any]) -> str:
    """Of a message that `Requests` has read."""
    content = message.get("content", "")
    return content if isinstance(content, str) else "".join(content)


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
                if isinstance(part, list):
                    whole["messages"] += base["messages"][slice(*part)]
                    continue
                if isinstance(content := part.get("content"), list):
                    earlier = base["messages"][len(whole["messages"])] if content[0] else {}
                    same = _pieces_of(earlier.get("content", ""))[: content[0]]
                    part = part | {"content": same + content[1:]}
                whole["messages"].append(part)
            for name in data.keys() & _SETTINGS:
                text = data[name]
                whole[name] = [*map(json.loads, text)] if name == "tools" else json.loads(text)
        return self._whole[seq]
