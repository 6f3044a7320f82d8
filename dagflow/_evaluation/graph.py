"""An evaluation as a batch, with one item for each case and variant: it answers, and is scored.

An item is known by its variant's name and its case's content, so both can be added, removed and
reordered under one run's id. Scoring is apart from answering, so that a new scorer costs no new
answers, and a judge's calls are not counted as the variant's.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

from dagflow._errors import GraphError
from dagflow._evaluation.cases import Case
from dagflow._evaluation.rows import as_score, facts_of, plain
from dagflow._formats.evaluations import OlderRows, digest, scorer_identity
from dagflow._graph import Flow, Node, Outcome, Task
from dagflow._graph.each import Each, reaching
from dagflow._graph.spec import Definition
from dagflow._graph.tasks import check_call, signature_of
from dagflow._history.events import Entry
from dagflow._prompting.text import to_data


class Scorer:
    def __init__(self, score: Callable[..., Any]) -> None:
        if not callable(score):
            raise GraphError(f"score= takes a function of (answer, expected), not {score!r}")
        self.given = given = score if isinstance(score, Task) else Task(score)
        signature, definition = signature_of(given), given._definition
        self._takes_input = signature is not None and "input" in signature.parameters
        check_call(given, ("answer", "expected"), {"input": ""} if self._takes_input else {})

        def as_float(*args: Any, **kwargs: Any) -> float:
            return as_score(score(*args, **kwargs))  # A journal holds no numpy bool.

        is_plain = given is not score and not definition.is_async
        self._task = Task(as_float, name=given.name) if is_plain else given
        self._own = score if is_plain and definition.built_in else None

    def check(self, case: Case) -> None:
        """The library's own scorers say at once if they cannot use a case, before it costs."""
        if self._own is not None:
            try:
                self._own("", case.expected)
            except ValueError as error:
                raise GraphError(f"case {case.id} cannot be scored: {error}") from None

    def __call__(self, answer: Any, expected: Any, input: Any) -> Node[Any]:
        extra = {"input": input} if self._takes_input else {}
        return self._task(plain(answer), expected, **extra)


def _as_the_users(fn: Callable[..., Any], name: str) -> Flow[Any]:
    """The calls that it wires are compared as a user's own are."""
    flow: Flow[Any] = Flow(fn, name=name)
    flow._definition.built_in = False
    return flow


class Trials(Each):
    """An item is a list: its key, its variant's name, the arguments, and the expected answer."""

    is_kept_current = True

    def __init__(
        self, variants: Mapping[str, Task[Any]], cases: list[Case], scorer: Scorer, at_once: int
    ) -> None:
        self.pairs = [(case, name) for case in cases for name in variants]
        self.older: OlderRows | None = None
        self._scorer, items, seen = scorer, list[Any](), Counter[str]()
        for size in {case.context is not None for case in cases}:
            for variant in variants.values():
                check_call(variant, ("input", "context")[: 1 + size], {})
        for case in cases:
            scorer.check(case)
            key = _digest(case.input, case.context)
            seen[key] += 1  # A case that is listed twice is asked twice.
            key += f"-{seen[key]}" if seen[key] > 1 else ""
            given = [case.input] if case.context is None else [case.input, case.context]
            items += ([f"{name} {key}", name, given, case.expected] for name in variants)
        answering = {name: _as_the_users(_asking(v), "answer") for name, v in variants.items()}
        scoring = _as_the_users(lambda *args: scorer(*args), "score")

        def trial(item: list[Any]) -> Node[Any]:
            _, name, given, expected = item
            return scoring(answering[name](*given), expected, given[0])

        super().__init__(Flow(trial), items, itemgetter(0), at_once, is_function=True)
        self.reach = reaching(*variants.values(), scorer.given)
        self._reaches = {name: reaching(each, scorer.given) for name, each in variants.items()}

    def reach_of(self, item: Any) -> Definition:
        return self._reaches[item[1]]

    def outcome_of(self, entries: list[Entry], earlier: Outcome[Any] | None) -> Outcome[Any]:
        return Outcome("", "pending", facts_of(entries, earlier.value if earlier else None))

    def starts_over(self, earlier: Outcome[Any]) -> bool:
        return "is_unanswered" in (earlier.value or ())

    def older_history(self, item: Any) -> list[Entry]:
        if self.older is None:
            return []
        given = self._scorer.given
        scorer = _digest(scorer_identity(given.name, given._definition))
        return self.older.history(item[0], lambda name: f"score {_digest(name, item[3], scorer)}")


def _asking(variant: Task[Any]) -> Callable[..., Node[Any]]:
    return lambda *given: variant(*given)


def _digest(*values: Any) -> str:
    return digest(to_data(values))
