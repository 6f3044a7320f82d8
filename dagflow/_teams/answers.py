"""What teams and patterns share in making one answer from their members' results."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from dagflow._errors import GraphError
from dagflow._graph import Node, Task
from dagflow._graph.tasks import check_call, signature_of
from dagflow._prompting import prompts
from dagflow._prompting.text import files_in, to_text
from dagflow._tools.tool import is_agent_or_group
from dagflow.models import Message


def check_aggregate(aggregate: object) -> None:
    if not isinstance(aggregate, Task):
        raise GraphError(
            f"aggregate= takes a task, such as vote() or synthesize(model), not {aggregate!r}"
        )
    check_call(aggregate, ("question", {}), {"missing": {}} if _asks_missing(aggregate) else {})


def aggregated(
    aggregate: Task[Any], question: str, results: dict[str, Any], notes: dict[str, str]
) -> Node[Any]:
    """`notes` say, by name, why a result is missing."""
    if _asks_missing(aggregate):
        return aggregate(question, results, missing=notes)
    # A model can read a note among the results. A function would take it for one.
    return aggregate(question, results | notes if is_agent_or_group(aggregate) else results)


def _asks_missing(aggregate: Task[Any]) -> bool:
    signature = signature_of(aggregate)
    return signature is not None and "missing" in signature.parameters


def signed(name: str, answer: Any, partial: bool, missing: list[str]) -> Message:
    """Any answer as the plain `Message` of a team or pattern."""
    partial = partial or _is_partial(answer)
    if not isinstance(answer, Message):
        answer = Message(content=to_text(answer), files=files_in([answer]))
    return Message(
        content=answer.content,
        name=name,
        partial=partial,
        missing=missing,
        details=answer.details,
        files=answer.files,
    )


def gaps(results: dict[str, Any]) -> tuple[bool, list[str]]:
    """Whether any of the results is partial, and what they lack."""
    inner = {id: value for id, value in results.items() if isinstance(value, Message)}
    missing = [f"{id}/{gap}" for id in inner for gap in inner[id].missing]
    return any(map(_is_partial, results.values())), missing


def _is_partial(result: Any) -> bool:
    """A typed result can say so too."""
    return getattr(result, "partial", False) is True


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
