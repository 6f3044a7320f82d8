"""Ways to make one answer of several. Each serves a panel or a team as its `aggregate`."""

from __future__ import annotations

import math
import re
import statistics
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

from dagflow._agents import Agent
from dagflow._agents.agent import BuiltInAgent
from dagflow._agents.calls import Models
from dagflow._agents.conversation import Finished, Output, Setup
from dagflow._errors import GraphError
from dagflow._graph import Flow, Node, Task
from dagflow._prompting.text import clip, to_text
from dagflow._teams.answers import count as count_ballots
from dagflow._teams.answers import normalise
from dagflow.models import Message, ModelError
from dagflow.models._json_text import last_value
from dagflow.models._json_tools import closed_object
from dagflow.patterns import _prompts
from dagflow.patterns._pattern import reply

Answers = dict[str, Any]
Notes = dict[str, str] | None  # On those who gave no answer.
Key = Callable[[Any], Any] | None

_NUMBER = re.compile(r"(?<![\d.])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d*\.?\d+)(?:\.\d+)?(?:e[-+]?\d+)?")


class Judge(Flow[Message]):
    """An aggregator that calls a model, through its `agent`."""

    def __init__(self, fn: Callable[..., Any], agent: Agent[Message]) -> None:
        super().__init__(fn, name=agent.name, key=f"{agent.name}.merge")
        self.agent = agent


def synthesize(model: Models, *, name: str = "synthesize") -> Task[Message]:
    """Have a model state the consensus, the disagreements and a recommendation."""
    agent: Agent[Message] = BuiltInAgent(name, _prompts.SYNTHESIZE, model=model)

    def merge(question: str, answers: Answers, missing: Notes = None) -> Node[Message]:
        return agent(_prompts.QUESTION.format(question=question), answers | (missing or {}))

    return Judge(merge, agent)


def best_of(model: Models, *, criteria: str | None = None, name: str = "best_of") -> Task[Message]:
    """Have a model pick one answer, which is kept as it is. `details` has `winner` and `reason`."""
    instructions = _prompts.BEST_OF.format(criteria=criteria or _prompts.CRITERIA)
    agent: Agent[Message] = BuiltInAgent(name, instructions, added=criteria or "", model=model)

    def merge(question: str, answers: Answers, missing: Notes = None) -> Node[Message] | Message:
        def chosen(winner: str, reason: str | None) -> Message:
            return reply(name, answers[winner], winner=winner, reason=reason)

        def finish(finished: Finished) -> Message:
            return chosen(*finished.answer)

        if len(answers) == 1:
            return chosen(next(iter(answers)), None)
        setup = Setup(output=_verdict(list(answers)), finish=finish)
        return agent(_prompts.QUESTION.format(question=question), answers, _setup=setup)

    return Judge(merge, agent)


def _verdict(names: list[str]) -> Output:
    shape = _prompts.PICK.format(names=names)

    def parse(text: str) -> tuple[str, str]:
        value = last_value(text)
        said = normalise(value.get("winner")) if isinstance(value, dict) else None
        if (winner := next((n for n in names if normalise(n) == said), None)) is None:
            raise ValueError(shape)
        return winner, str(value.get("reason", ""))

    def give_up(problems: list[str]) -> ModelError:
        return ModelError(f"the judge picked none of {', '.join(names)}: {problems[0]}")

    text, winner = {"type": "string"}, {"type": "string", "enum": names}
    grammar = closed_object(reason={**text, "maxLength": 300}, winner=winner)
    return Output(closed_object(reason=text, winner=winner), parse, give_up, shape, grammar)


def vote(*, key: Key = None, weights: Mapping[str, float] | None = None) -> Task[Message]:
    """Count the answers, or `key(answer)`, ignoring case and closing punctuation.

    `weights` are by name, 1 by default. `details` has `winner`, `tie`, `votes` and `dissent`.
    """
    _check(key, weights)
    weight = dict(weights or {})

    def count(question: str, answers: Answers, missing: Notes = None) -> Message:
        ballots, spoilt = _read(answers, key or (lambda answer: answer))
        tally = count_ballots((name, cast, weight.get(name, 1)) for name, cast in ballots.items())
        return _noting(tally.message("vote"), spoilt)

    return Count(count, "vote", key, weights)


def average(*, key: Key = None, weights: Mapping[str, float] | None = None) -> Task[Message]:
    """The mean of the answers, or of `key(answer)`. Text must hold exactly one number.

    `weights` are by name, 1 by default. `details` has `mean`, `low`, `high` and `values`.
    """
    _check(key, weights)
    weight = dict(weights or {})

    def mean(question: str, answers: Answers, missing: Notes = None) -> Message:
        values, spoilt = _read(answers, lambda answer: _number(key(answer) if key else answer))
        found = statistics.fmean(values.values(), [weight.get(name, 1) for name in values])
        low, high = min(values.values()), max(values.values())
        details = {"mean": found, "low": low, "high": high, "values": values}
        return _noting(Message(content=f"{found:.12g}", name="average", details=details), spoilt)

    return Count(mean, "average", key, weights)


class Count(Flow[Message]):
    """An aggregator that only counts. `names` are those that it has weights for."""

    def __init__(
        self, fn: Callable[..., Any], name: str, key: Key, weights: Mapping[str, float] | None
    ) -> None:
        super().__init__(fn, name=name, profile=lambda: {"output": [key, {**(weights or {})}]})
        self.names = tuple(weights or ())


def _check(key: Key, weights: Mapping[str, float] | None) -> None:
    if not (key is None or callable(key)):
        raise GraphError(f"key must be a function of one answer, not {key!r}")
    if not isinstance(weights, Mapping | None):
        raise GraphError(f"weights must be a dict by name, not {weights!r}")
    for name, weight in (weights or {}).items():
        if weight is True or not (isinstance(weight, int | float) and 0 < weight < math.inf):
            raise GraphError(f"the weight of {name!r} must be a number above 0, not {weight!r}")


def _read(answers: Answers, key: Callable[[Any], Any]) -> tuple[Answers, dict[str, str]]:
    """What `key` makes of each answer, and why it could make nothing of the others."""
    read, spoilt = {}, {}
    for name, answer in answers.items():
        try:
            read[name] = key(answer)
        except (ValueError, LookupError) as error:
            spoilt[name] = str(error)
    if not read:
        reasons = "; ".join(f"{name}: {why}" for name, why in spoilt.items())
        raise GraphError(
            f"no answer can be counted ({reasons}); use output= on the agents, or key="
        )
    return read, spoilt


def _noting(message: Message, spoilt: dict[str, str]) -> Message:
    if not spoilt:
        return message
    details = message.details | {"uncounted": spoilt}
    return message.model_copy(update={"partial": True, "details": details})


def _number(answer: Any) -> float:
    if isinstance(answer, int | float):
        numbers = [float(answer)]
    else:
        text = unicodedata.normalize("NFKC", to_text(answer)).replace("−", "-").lower()
        numbers = [float(found.replace(",", "")) for found in _NUMBER.findall(text)]
    if len(numbers) != 1 or not math.isfinite(numbers[0]):
        raise ValueError(f"{clip(to_text(answer), 60)!r} is not one number")
    return numbers[0]
