"""A team's requests as a recording from before version 3 has them.

Those releases listed workers and tools as bullets with JSON schemas, where today's request has
signatures. Two listings are taken for the same if they have the same names and descriptions.
Their aggregators were not asked what the goal needs.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from dagflow.models._messages import Request

NEEDS_FIELD = "_needs"  # In a typed answer of an aggregator's.

_UNCALLED = re.compile(r"^<uncalled>\n.*?\n</uncalled>\n\n", re.M | re.S)
_LISTING = re.compile(r"<functions>\n.*?\n</functions>", re.S)
_OLD_LISTING = re.compile(r"^- .*(?:\n(?:\nTools:\n)?- .*)*", re.M)
_INPUT = re.compile(r"<input from=.*?</input>", re.S)
_INNERMOST_SCHEMA = re.compile(r"\{[^{}]*\}")
_NOTATION = (
    "functions def prompt given more str int float bool list dict none any tools where defs is"
)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))


def unchecked(request: Request) -> Request:
    """An aggregator's request, without what it is given to check the results against."""
    messages = (
        m.model_copy(update={"content": _UNCALLED.sub("", m.content)}) for m in request.messages
    )
    output = request.output
    if output and NEEDS_FIELD in output.get("properties", ()):
        fields = {name: each for name, each in output["properties"].items() if name != NEEDS_FIELD}
        output = output | {"properties": fields, "required": output["required"][1:]}
        output = {key: value for key, value in output.items() if value or key != "required"}
    return request.model_copy(update={"messages": tuple(messages), "output": output})


class OldListings:
    def __init__(self, requests: Iterable[Request]) -> None:
        self._listings: dict[str, set[str]] = {}  # Each with all the words of its messages.
        for request in requests:
            if (request.output or {}).get("properties", {}).keys() & {"steps", "calls"}:
                for message in request.messages[1:]:
                    if found := _OLD_LISTING.search(_INPUT.sub("", message.content)):
                        self._listings.setdefault(found[0], set()).update(_words(message.content))

    def versions_of(self, request: Request, own_words: str) -> Iterator[Request]:
        """The request with each old listing that fits. `own_words` are the library's."""
        found = [
            (n, match)
            for n, m in enumerate(request.messages)
            for match in _LISTING.finditer(m.content)
        ]
        if not found:
            return
        at, listing = found[-1]
        message, ignored = request.messages[at], _words(f"{_NOTATION} {own_words}")
        now = _words(listing[0])
        for old, around in self._listings.items():
            bare, count = old, 1
            while count:
                bare, count = _INNERMOST_SCHEMA.subn("", bare)
            if now - ignored <= around and _words(bare) - ignored <= now:
                text = message.content[: listing.start()] + old + message.content[listing.end() :]
                messages = [*request.messages]
                messages[at] = message.model_copy(update={"content": text})
                yield request.model_copy(update={"messages": tuple(messages)})
