"""A provider's private fields, such as signed reasoning, which go back only to that provider.

They are kept in a reply's `extra`, beside a digest of the API, server and model that wrote them.
Where their order among the text and the tool calls matters, they are kept as a layout: a list in
which the text and the calls are only slots, so that nothing is stored twice.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from typing import Any

from dagflow.models._messages import Message, Request, ToolCall

ORIGIN, LAYOUT = "dagflow_origin", "dagflow_layout"
Slot = dict[str, Any]  # Has `item` to send as it is, or `text` (a length), or `call`.

_REFUSED = re.compile(
    r"reasoning_(content|details)|extra_content|encrypted.content|thinking.{0,30}block"
    r"|of type .{1,2}reasoning|item with id",
    re.I,
)


def origin_of(api: str, url: str, model: str) -> str:
    text = f"{api} {url} {model}".encode(errors="replace")
    return hashlib.blake2b(text, digest_size=6).hexdigest()


def parts(message: Message, origin: str) -> Iterator[tuple[Slot, str | ToolCall | None]]:
    """An assistant's turn in the order in which it was written, each part with its slot."""
    layout = message.extra.get(LAYOUT, []) if message.extra.get(ORIGIN) == origin else []
    lengths = sum(slot.get("text", 0) for slot in layout)
    calls = sum("call" in slot for slot in layout)
    if (lengths, calls) != (len(message.content), len(message.tool_calls)):  # Foreign, or edited.
        layout = [{"text": len(message.content)}, *({"call": True} for _ in message.tool_calls)]
    start, remaining = 0, iter(message.tool_calls)
    for slot in layout:
        if "item" in slot:
            yield slot, None
        elif "call" in slot:
            yield slot, next(remaining)
        elif text := message.content[start : (start := start + slot["text"])]:
            yield slot, text


def without_refused(request: Request, complaint: str) -> Request | None:
    """The request with no private fields, if it had some and the complaint is about them.

    Signed reasoning is refused once the instructions, tools or earlier turns have changed.
    """
    if not _REFUSED.search(complaint):
        return None
    messages = tuple(map(_public, request.messages))
    return (
        None if messages == request.messages else request.model_copy(update={"messages": messages})
    )


def _public(message: Message) -> Message:
    calls = tuple(call.model_copy(update={"extra": {}}) for call in message.tool_calls)
    return message.model_copy(update={"extra": {}, "tool_calls": calls})
