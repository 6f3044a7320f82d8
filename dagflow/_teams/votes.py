"""Counts votes."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from dagflow._agents import prompts
from dagflow._agents.text import to_text
from dagflow.models import Message


@dataclass(frozen=True, slots=True)
class Choice:
    """One answer, as its first voter gave it, with all who gave it and their total weight."""

    answer: Any
    voters: tuple[str, ...]
    weight: float


@dataclass(frozen=True, slots=True)
class Tally:
    """The choices, heaviest first."""

    choices: tuple[Choice, ...]

    @property
    def leaders(self) -> tuple[Choice, ...]:
        return tuple(c for c in self.choices if c.weight == self.choices[0].weight)

    @property
    def tie(self) -> bool:
        return len(self.leaders) > 1

    @property
    def dissent(self) -> tuple[Choice, ...]:
        return self.choices[len(self.leaders) :]

    def message(self, name: str) -> Message:
        """The winning answer or a statement of the tie, with the count in `details`."""
        answers = [to_text(choice.answer).strip() for choice in self.leaders]
        details = {
            "winner": None if self.tie else answers[0],
            "tie": self.tie,
            "votes": {to_text(choice.answer).strip(): choice.weight for choice in self.choices},
            "dissent": {v: to_text(c.answer).strip() for c in self.dissent for v in c.voters},
        }
        text = prompts.TIE.format(answers=" | ".join(answers)) if self.tie else answers[0]
        return Message(content=text, name=name, details=details)


def normalise(answer: Any) -> str:
    """Ignores case, width, spacing, quotes and closing punctuation, but not a sign or a `++`."""
    text = " ".join(unicodedata.normalize("NFKC", to_text(answer)).casefold().split())
    return text.lstrip("\"'“‘「*` ").rstrip("\"'”’」*` .!。,;") or text


def count(ballots: Iterable[tuple[str, Any, float]]) -> Tally:
    """Count one or more ballots, each a voter, an answer and a weight."""
    groups: dict[str, list[tuple[str, Any, float]]] = {}
    for ballot in ballots:
        groups.setdefault(normalise(ballot[1]), []).append(ballot)
    choices = (
        Choice(
            group[0][1],
            tuple(voter for voter, _, _ in group),
            float(sum(Fraction(str(weight)) for _, _, weight in group)),  # 0.1 + 0.2 ties 0.3.
        )
        for group in groups.values()
    )
    return Tally(tuple(sorted(choices, key=lambda choice: -choice.weight)))
