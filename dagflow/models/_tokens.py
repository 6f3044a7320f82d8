"""Token counts with no tokenizer: a fair guess, a ceiling and a floor.

Each message is measured once, since a conversation sends the same ones on every turn.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from dagflow.models._file import PDF, File
from dagflow.models._messages import Message, Request

_TEMPLATE_TOKENS = 8  # Role markers around each message.
_WORD = re.compile(r"[A-Za-z0-9]+|[\u3040-\u9fff]{1,3}")
_PAGE = re.compile(rb"/Type\s*/Page\b")
_PACKED_OBJECTS = re.compile(rb"/ObjStm\b.{0,500}?stream\r?\n", re.S)
_MOST_UNPACKED = 20_000_000
_UNKNOWN_PAGES = 100
_ENDS = 3


class _Size(NamedTuple):
    estimate: int
    most: int


# Providers scale a picture down, so its tokens do not follow its bytes. A page of a PDF is read
# as both a picture and text.
_PICTURE = _Size(1_000, 12_000)
_PDF_PAGE = _Size(1_500, 8_000)


def estimate(text: str) -> int:
    """About four bytes a token, which also comes close for Chinese at three bytes a character."""
    return (_bytes(text) + 3) // 4


def estimate_input(request: Request) -> int:
    return _total(request, "estimate") + _TEMPLATE_TOKENS * len(request.messages)


def most_input(request: Request) -> int:
    """No tokenizer makes more than one token of a byte."""
    parts = len(request.messages) + 1 + 8 * len(request.tools)
    schema = _bytes(str(request.output)) if request.output else 0
    return _total(request, "most") + schema + _TEMPLATE_TOKENS * parts


def least_input(request: Request) -> int:
    """No common tokenizer makes less than one token of a word."""
    return sum(len(_WORD.findall(message.content)) for message in request.messages)


def _total(request: Request, measure: str) -> int:
    remembered, messages = attrgetter(f"_{measure}"), request.messages
    # In a long conversation only the ends are new, so the rest can be summed without a Python loop.
    for message in (*messages[:_ENDS], *messages[_ENDS:][-_ENDS:]):
        _measure(message)
    try:
        total: int = sum(map(remembered, messages))
    except AttributeError:
        total = sum(map(remembered, map(_measure, messages)))
    return total + sum(getattr(_of_text(tool.model_dump_json()), measure) for tool in request.tools)


def _measure(message: Message) -> Message:
    if hasattr(message, "_most"):
        return message
    texts = [message.content, *(call.model_dump_json() for call in message.tool_calls)]
    if message.extra:
        texts.append(str(message.extra))
    size = _sum([*map(_of_text, texts), *map(_of_file, message.files)])
    object.__setattr__(message, "_estimate", size.estimate)
    object.__setattr__(message, "_most", size.most)
    return message


def _sum(sizes: Iterable[_Size]) -> _Size:
    return _Size(*map(sum, zip((0, 0), *sizes, strict=True)))


def _of_text(text: str) -> _Size:
    size = _bytes(text)
    return _Size((size + 3) // 4, size)


def _bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def _of_file(file: File) -> _Size:
    if file.media_type != PDF:
        return _PICTURE
    pages = 0 if file.url else _pages(file.data)
    return _Size(_PDF_PAGE.estimate * (pages or 1), _PDF_PAGE.most * (pages or _UNKNOWN_PAGES))


def _pages(pdf: bytes) -> int:
    """Counts the page objects, which may be compressed. An encrypted file may give 0."""
    pages, room = len(_PAGE.findall(pdf)), _MOST_UNPACKED
    for packed in _PACKED_OBJECTS.finditer(pdf):
        if room <= 0:
            return 0
        room -= 10_000  # So that very many small ones also end the search.
        with suppress(zlib.error):
            stream = memoryview(pdf)[packed.end() : packed.end() + 1_000_000]
            objects = zlib.decompressobj().decompress(stream, max(room, 1))
            pages, room = pages + len(_PAGE.findall(objects)), room - len(objects)
    return pages
