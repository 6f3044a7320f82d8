"""Finds the JSON in what a model or a person wrote.

`json_repair` forgives comments, trailing commas and odd quotes. It would also close a value that
was cut off and drop a repeated key, which lose data. So the brackets are matched here first.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

MAX_DEPTH = 50
MAX_REPAIRED = 200_000  # Characters. Repair is far slower than parsing.

_COMMENT = r"(?://|\#)[^\n]*+|/\*.*?(?:\*/|\Z)"
_START = re.compile(r"""\{\s*+(?:["'/#}]|\w++\s*+:)|\[\s*+(?:[{\[]|//|/\*|\#\s)""")
_TOKEN = re.compile(
    rf"""(?P<word>"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)|(?<!\w)'(?:[^'\\\n]++|\\.)*+'|\w++)
    (?P<colon>\s*+:)?|{_COMMENT}|(?P<open>[{{\[])|(?P<close>[}}\]])""",
    re.S | re.X,
)
_THINKING = re.compile(r"\A\s*<(think|thinking)>.*?(?:</\1>\s*|\Z)|\A.*?^</think>\s*", re.S | re.M)


class CutOff(ValueError):
    """The text ends inside a JSON value."""


def without_thinking(text: str) -> str:
    """Drop a leading block of reasoning. Some templates write its opening tag themselves."""
    return _THINKING.sub("", text, count=1) if "think" in text else text


def spans(text: str) -> Iterator[str]:
    """Each outermost object, or list of objects, in order."""
    position = 0
    while start := _START.search(text, position):
        position = _end_of(text, start.start())
        yield text[start.start() : position]


def next_item(text: str, *, first: bool) -> tuple[str, str] | None:
    """The next object of a list that is being written, once it is whole, and the text after it."""
    start = re.search(r"\[\s*\{", text) if first else re.match(r"\s*,\s*\{", text)
    if start is None:
        return None
    try:
        end = _end_of(text, start.end() - 1)
    except ValueError:
        return None
    return text[start.end() - 1 : end], text[end:]


def loads(span: str) -> Any:
    try:
        return json.loads(span, strict=False)
    except ValueError as error:
        if len(span) > MAX_REPAIRED:
            raise ValueError(
                f"{error}; JSON over {MAX_REPAIRED:,} characters must be exact"
            ) from None
    import json_repair

    return json_repair.loads(span, skip_json_loads=True)


def last_value(text: str) -> Any:
    """The text as JSON, or else the last JSON value in it."""
    found = list(spans(text := without_thinking(text)))
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        if not found:
            raise ValueError("the reply holds no JSON") from None
    return loads(found[-1])


def _end_of(text: str, start: int) -> int:
    keys: list[set[str]] = []
    for token in _TOKEN.finditer(text, start):
        if token["open"]:
            keys.append(set())
            if len(keys) > MAX_DEPTH:
                raise ValueError(f"the JSON is nested more than {MAX_DEPTH} levels deep")
        elif token["close"]:
            keys.pop()
            if not keys:
                return token.end()
        elif token["colon"]:
            key = token["word"].strip("\"'")
            if key in keys[-1]:
                line = text.count("\n", 0, token.start()) + 1
                raise ValueError(f"line {line}: the key {key!r} is given twice; keep one")
            keys[-1].add(key)
    raise CutOff("the JSON is cut off: a bracket or quote is never closed")
