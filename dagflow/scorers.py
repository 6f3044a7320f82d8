"""Ways to score an answer, for `evaluate(..., score=)`."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction
from typing import Any

from dagflow._agents.text import to_text
from dagflow._teams.votes import normalise

__all__ = ["contains", "exact", "number"]

_NUMBER = re.compile(
    r"""
    (?P<minus> (?<![0-9A-Za-z)%-]) - [$€£¥]? )?   # The dash of "3-5" or "B-52" is no sign.
    (?P<digits> (?: \d{1,3} (?:,\d{3})+ (?!\d) | \d+ ) (?:\.\d+)? | (?<![\w.]) \.\d+ )
    (?P<power> e[-+]?\d{1,3} (?!\d) )?
    (?: / (?P<divisor> [1-9]\d* ) )?
    """,
    re.VERBOSE | re.IGNORECASE,
)


def exact(answer: Any, expected: Any) -> bool:
    """Whether the answer is the expected text, or one of a list of them.

    Case, spacing, quotes and closing punctuation do not count.
    """
    said = normalise(answer)
    if isinstance(answer, list | tuple):
        return said == normalise(expected)
    return said in _texts(expected)


def contains(answer: Any, expected: Any) -> bool:
    """Whether the answer has the expected text in it, or each of a list of them.

    Case and spacing do not count. "12" is not found in "120" or "1.12", nor "no" in "know".
    """
    said = " ".join(unicodedata.normalize("NFKC", to_text(answer)).casefold().split())
    return all(re.search(_as_whole_words(text), said) for text in _texts(expected))


def number(answer: Any, expected: Any) -> bool:
    """Whether the last number in the answer is the expected one; with decimals, to nine digits.

    "So she pays $1,250.00." is 1250, and "3/4" is 0.75. Decimals are written with a point.
    """
    if (wanted := _last_number(expected)) is None:
        raise ValueError(f"the case expects {expected!r:.80}, which holds no number")
    said = _last_number(answer)
    slack = 0 if wanted.denominator == 1 and said and said.denominator == 1 else abs(wanted) / 10**9
    return said is not None and abs(said - wanted) <= slack


def _texts(expected: Any) -> list[str]:
    items = expected if isinstance(expected, list | tuple) else [expected]
    texts = ["" if item is None else normalise(item) for item in items]
    if not texts or not all(texts):
        raise ValueError("the case has no 'expected' text")
    return texts


def _as_whole_words(text: str) -> str:
    """Only in scripts that put spaces between words, which Chinese does not."""
    letter = r"[0-9a-z\u00df-\u052f]"
    before = r"(?<!\d)(?<!\d[.,])" if text[0].isdigit() else rf"(?<!{letter})"
    after = r"(?!\d|\.\d*[1-9]|,\d{3})" if text[-1].isdigit() else rf"(?!{letter})"
    before, after = (
        rule if re.match(letter, edge) else ""
        for rule, edge in ((before, text[0]), (after, text[-1]))
    )
    return before + re.escape(text) + after


def _last_number(value: Any) -> Fraction | None:
    text = re.sub("[²³]", "", to_text(value))  # Or "12 m²" would end in a 2.
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("{,}", ",")
    if not (found := [*_NUMBER.finditer(text)]):
        return None
    last = found[-1]
    size = Fraction(Decimal(last["digits"].replace(",", "") + (last["power"] or "")))
    return (-size if last["minus"] else size) / Fraction(Decimal(last["divisor"] or 1))
