"""Text out of files and pages, and passages out of text."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from html.parser import HTMLParser

from pydantic import Field

from dagflow._errors import DagflowError
from dagflow._extras import require
from dagflow._files import NOT_TEXT, text_of
from dagflow.models._messages import Data
from dagflow.workers import _prompts

_PASSAGE = 900  # Characters.
_PART = 4000
_BLOCKS = ("p", "div", "li", "tr", "br", "pre", "section", "article", "title", "dt", "dd")
_SEPARATORS = dict.fromkeys([*_BLOCKS, *(f"h{level}" for level in range(1, 7))], "\n")
_SEPARATORS |= {"td": " | ", "th": " | "}
_BREAKS = ("\n\n", "\n", "。", ". ", " ")  # The best first.


class Unreadable(DagflowError):
    """A file, page or search service gave no text."""


class Passage(Data):
    source: str
    text: str


class Found(Data):
    """What a researcher's tool returns. `notes` tell of what could not be read."""

    passages: list[Passage]
    notes: list[str] = Field(default_factory=list)

    def __str__(self) -> str:
        shown = "\n\n".join(f"[{passage.source}]\n{passage.text}" for passage in self.passages)
        return shown or _prompts.NOTHING_FOUND


def pages_of(data: bytes, kind: str, encoding: str | None = None) -> list[str]:
    """The text of each page. Only a PDF has more than one."""
    if kind == "pdf":
        pages = _pdf(data)
    elif kind == "html":
        pages = [_html(data, encoding)]
    else:
        try:
            pages = [data.decode(encoding) if encoding else text_of(data)]
        except (UnicodeError, LookupError):
            raise Unreadable(f"it is not {encoding} text" if encoding else NOT_TEXT) from None
    if any("\0" in page for page in pages) and kind != "pdf":
        raise Unreadable(NOT_TEXT)
    return [re.sub(r"\r\n?", "\n", storable(page)).strip() for page in pages]


def storable(text: str) -> str:
    """File names, PDFs and JSON can hold half a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def _pdf(data: bytes) -> list[str]:
    pypdf = require("pypdf", "workers")
    try:
        pages = [page.extract_text() for page in pypdf.PdfReader(io.BytesIO(data)).pages]
    except Exception as error:  # A damaged file can raise almost anything.
        raise Unreadable(f"the PDF is damaged or locked: {error}") from None
    if not any(page.strip() for page in pages):
        raise Unreadable("the PDF has no text; if it is a scan, run OCR on it")
    return pages


def _html(data: bytes, encoding: str | None) -> str:
    declared = [encoding] if encoding else []
    decoded = require("bs4", "workers").UnicodeDammit(data, declared, is_html=True)
    reader = _VisibleText()
    try:
        # A last tag flushes the text. `close` would too, but is slow on unfinished markup.
        reader.feed(f"{decoded.unicode_markup or ''}<p>")
    except AssertionError:
        raise Unreadable("it is not HTML") from None
    lines = (line.strip(" |") for line in "".join(reader.pieces).split("\n"))
    return "\n".join(filter(None, lines))


class _VisibleText(HTMLParser):
    """Builds no tree: Beautiful Soup's takes quadratic time on a page with many a `<br>`."""

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._hidden = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._hidden = tag in ("script", "style")
        self.pieces.append(_SEPARATORS.get(tag, ""))

    def handle_endtag(self, tag: str) -> None:
        self._hidden = False
        self.pieces.append("\n" if _SEPARATORS.get(tag) == "\n" else "")

    def handle_data(self, data: str) -> None:
        if not self._hidden:
            self.pieces.append(re.sub(r"\s+", " ", data))


def passages_of(text: str, most: int = _PASSAGE) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + most
        if end < len(text):
            ends = ((text.rfind(mark, start + most // 2, end), mark) for mark in _BREAKS)
            end = next((at + len(mark) for at, mark in ends if at >= 0), end)
        if passage := text[start:end].strip():
            yield passage
        start = end


def part_of(source: str, text: str, part: int) -> Found:
    parts = list(passages_of(text, _PART))
    if not 1 <= part <= len(parts):
        raise Unreadable(f"{source} has {len(parts)} parts")
    more = f"\n(part {part} of {len(parts)})" if len(parts) > 1 else ""
    return Found(passages=[Passage(source=source, text=parts[part - 1] + more)])
