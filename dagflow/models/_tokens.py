"""Token counts with no tokenizer: a fair guess, a ceiling and a floor."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dagflow.models._messages import Request

_TEMPLATE_TOKENS = 8  # Role markers around each message.
_WORD = re.compile(r"[A-Za-z0-9]+|[\u3040-\u9fff]{1,3}")


def estimate(text: str) -> int:
    """About four bytes a token, which also comes close for Chinese at three bytes a character."""
    return (_size(text) + 3) // 4


def estimate_input(request: Request) -> int:
    return sum(map(estimate, _texts(request))) + _TEMPLATE_TOKENS * len(request.messages)


def most_input(request: Request) -> int:
    """No tokenizer makes more than one token of a byte."""
    parts = len(request.messages) + 1 + 8 * len(request.tools)
    schema = _size(str(request.output)) if request.output else 0
    return sum(map(_size, _texts(request))) + schema + _TEMPLATE_TOKENS * parts


def least_input(request: Request) -> int:
    """No common tokenizer makes less than one token of a word."""
    return sum(len(_WORD.findall(message.content)) for message in request.messages)


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def _texts(request: Request) -> Iterator[str]:
    for message in request.messages:
        yield message.content
        if message.extra:
            yield str(message.extra)
        yield from (call.model_dump_json() for call in message.tool_calls)
    yield from (tool.model_dump_json() for tool in request.tools)
