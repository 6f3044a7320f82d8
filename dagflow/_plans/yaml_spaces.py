"""Tabs and no-break spaces, which editors and web pages put where YAML wants a plain space.

Between values such a character has one meaning, so it is read as a space. Inside a value it is
text, and stays. In an indent the width of a tab or a full-width space is unknown, so it is named.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

_NO_BREAK = "\xa0\u2000-\u200a\u202f"
ODD = re.compile(f"[\t\u3000{_NO_BREAK}]")
_LINE_END = re.compile("(\r\n|[\n\r\x85\u2028\u2029])")
# An indent of unknown width, or a space that joins a word to a number, as in "item #3".
_KEPT = re.compile(
    rf"(^[ {_NO_BREAK}]*+[\t\u3000]\s*+(?=[^\s#])|(?<=\w)[{_NO_BREAK}\u3000]#(?=\S))"
)
_SLIPS = {
    r"^\s*?\t\s*+\S": "indent with spaces, not tabs",
    r"(^|[-:,\]}'\"])\t": "type the tab again as a space",
    rf"(^|[-:,\]}}'\"]) *+[\u3000{_NO_BREAK}]": (
        "type the no-break or full-width space again as a plain one"
    ),
    "^```": "take out the code fence",
    r"^[ \w-]+：": "type the full-width colon again as a plain one",
}


def all_plain(text: str) -> str:
    """With plain spaces inside values too, so that a parser can say where the values are."""

    def plain(line: str) -> str:
        parts = _KEPT.split(line)
        parts[::2] = [ODD.sub(" ", part) for part in parts[::2]]
        return "".join(parts)

    return "".join(map(plain, _LINE_END.split(text)))


def with_values_of(text: str, plain: str, scalars: Iterable[Any]) -> str:
    """`plain`, with the text of its scalars as it was written."""
    starts = [0, *(end.end() for end in _LINE_END.finditer(text))]
    starts.append(len(text))  # A parser ends the last line, even if the file does not.
    pieces, done, key_column = [], 0, 0
    for scalar in scalars:
        start, end = (starts[m.line] + m.column for m in (scalar.start_mark, scalar.end_mark))
        if scalar.style in ("|", ">"):  # Its text begins on the next line.
            start = min(starts[scalar.start_mark.line + 1], end)
        # The later lines of a value must be indented past its key.
        indent = rf"(?m)^ {{0,{key_column}}}+[{_NO_BREAK}][ {_NO_BREAK}]*"
        value = text[start:end]
        if "\n" in value:
            value = re.sub(indent, lambda found: " " * len(found[0]), value)
        pieces += [plain[done:start], value]
        done, key_column = end, scalar.start_mark.column
    return "".join([*pieces, plain[done:]])


def slip_in(text: str, lines: Iterable[int]) -> str | None:
    """What to mend on one of those lines, which count from 0."""
    written = _LINE_END.split(text)[::2]
    for number in (number for number in lines if 0 <= number < len(written)):
        for pattern, advice in _SLIPS.items():
            if re.search(pattern, written[number]):
                return f"On line {number + 1}, {advice}"
    return None
