"""Ways to score an answer, for `evaluate(..., score=)`."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction
from typing import Any

from pydantic import BaseModel

from dagflow._agents.agent import BuiltInAgent
from dagflow._agents.calls import Models
from dagflow._agents.conversation import Setup, bounded_output
from dagflow._graph import Flow, Node, Task
from dagflow._prompting.text import to_text
from dagflow._teams.answers import normalise
from dagflow.patterns import _prompts

__all__ = ["contains", "exact", "judge", "number"]

_NUMBER = re.compile(
    r"""
    (?P<minus> (?<![0-9A-Za-z)%-]) - [$€£¥]? )?   # The dash of "3-5" or "B-52" is no sign.
    (?P<digits> (?: \d{1,3} (?:,\d{3})+ (?!\d) | \d+ ) (?:\.\d+)? | (?<![\w.]) \.\d+ )
    (?P<power> e[-+]?\d{1,3} (?!\d) )?
    (?: / (?P<divisor> [1-9]\d* ) )?
    """,
    re.VERBOSE | re.IGNORECASE,
)

_SPREADSHEET_MARKS = re.compile(r"\d\s*\)|\d-\s*$|^#")  # As in 3) or #DIV/0!.
# A whole cell, less its currency sign. Three digits after a lone comma are thousands.
_CELL = re.compile(
    r"""
    (?P<before> [(-]? ) \s*
    (?: (?P<point> (?: [1-9]\d{0,2} (?:[ ,'’]\d{3})+ | \d+ ) (?:\.\d+)? )
      | (?P<comma> (?: \d{1,3} (?:[ .]\d{3})+ | \d+ ) ,\d+ ) )
    [\s%]* (?P<after> [)-]? )
    """,
    re.VERBOSE,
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

    "So she pays $1,250.00." is 1250, and "3/4" is 0.75. Decimals are written with a point. The
    expected number may also be as a spreadsheet shows it, such as "($300.00)" or "1 250,50 €".
    """
    # A worked solution ends in "#### 18", in GSM8K and the sets that follow its form.
    found = _numbers(_plain(cell := to_text(expected).rpartition("####")[2]))
    if len(found) != 1 or _SPREADSHEET_MARKS.search(found[0].string):
        raise ValueError(
            f"the case expects {expected!r:.80}, which is not one number such as 1250 or -0.5"
        )
    if to_text(answer).strip() == cell.strip():
        return True
    if not (said := _numbers(to_text(answer))):
        return False
    given, wanted = _value(said[-1]), _value(found[0])
    are_whole = given.denominator == wanted.denominator == 1
    return abs(given - wanted) <= (0 if are_whole else abs(wanted) / 10**9)


class _Verdict(BaseModel, title="Verdict"):
    reason: str
    passes: bool


def judge(model: Models, *, criteria: str | None = None) -> Task[bool]:
    """A scorer that asks a model whether the answer passes.

    The model sees the case's input, the answer, and what is expected, if anything is. By default
    an answer passes if it is correct and agrees with that. `criteria` replace this rule.
    """
    instructions = _prompts.JUDGE.format(criteria=criteria or _prompts.JUDGE_CRITERIA)
    agent: BuiltInAgent[Any] = BuiltInAgent(
        "judge", instructions, added=criteria or "", model=model
    )
    output = bounded_output("judge", _Verdict, items=1, characters=300)
    setup = Setup(output=output, finish=lambda finished: finished.answer.passes)

    def grade(answer: Any, expected: Any = None, input: Any = None) -> Node[Any]:
        given = {"question": input, "reference": expected}
        shown = {label: value for label, value in given.items() if value is not None}
        return agent(_prompts.JUDGE_QUESTION, shown | {"answer": answer}, _setup=setup)

    written = {"criteria": criteria, "model": [each.name for each in agent._caller.models]}
    return Flow(grade, name="judge", profile=lambda: written)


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


def _plain(cell: str) -> str:
    """A number in a spreadsheet's format, as in -1250.5. Anything else stays as it is."""
    bare = re.sub(r"[$€£¥₹]\s*", "", unicodedata.normalize("NFKC", cell)).strip()
    found = _CELL.fullmatch(bare)
    if not found or (sign := found["before"] + found["after"]) not in ("", "-", "()"):
        return cell
    digits = found["point"] or found["comma"].replace(".", "").replace(",", ".")
    return "-" * bool(sign) + re.sub(r"[^\d.]", "", digits)


def _numbers(text: str) -> list[re.Match[str]]:
    text = re.sub("[²³]", "", text)  # Or "12 m²" would end in a 2.
    text = unicodedata.normalize("NFKC", text).replace("{,}", ",")
    return [*_NUMBER.finditer(text.replace("−", "-").replace("–", "-").replace("⁄", "/"))]


def _value(found: re.Match[str]) -> Fraction:
    size = Fraction(Decimal(found["digits"].replace(",", "") + (found["power"] or "")))
    return (-size if found["minus"] else size) / Fraction(Decimal(found["divisor"] or 1))
