"""An evaluation as a graph: for each case and variant, a step that answers and one that scores.

All steps share a few seats, which go out case by case. A step is named for its content and not
its position, so cases and variants can be added, removed and reordered under one run's id. The
scoring step is apart from the answering one, so that a new scorer costs no new answers, and a
judge's calls are not counted as the variant's.
"""

from __future__ import annotations

import hashlib
import json
import math
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

from dagflow._agents.agent import Agent
from dagflow._errors import GraphError
from dagflow._evaluation.cases import Case
from dagflow._graph import Flow, Node, Task
from dagflow._graph.callables import layers
from dagflow._graph.internal import step, tolerate
from dagflow._graph.tasks import check_call, signature_of
from dagflow._history.records import Event
from dagflow._prompting.text import to_data
from dagflow._teams.team import Team, supervisors_of
from dagflow.models import Message


class Scorer:
    def __init__(self, score: Callable[..., Any]) -> None:
        if not callable(score):
            raise GraphError(f"score= takes a function of (answer, expected), not {score!r}")
        given = score if isinstance(score, Task) else Task(score)
        signature, definition = signature_of(given), given._definition
        self._takes_input = signature is not None and "input" in signature.parameters
        check_call(given, ("answer", "expected"), {"input": ""} if self._takes_input else {})

        def as_float(*args: Any, **kwargs: Any) -> float:
            return as_score(score(*args, **kwargs))  # A journal holds no numpy bool.

        is_plain = given is not score and not definition.is_async
        self._task = Task(as_float, name=given.name) if is_plain else given
        self._own = score if is_plain and definition.built_in else None
        # When this changes, the recorded answers are scored again.
        self.identity = [given.name, definition.profile and definition.profile()]
        if not definition.built_in:
            self.identity += map(_written, layers(definition.fn))

    def check(self, case: Case) -> None:
        """The library's own scorers say at once if they cannot use a case, before it costs."""
        if self._own is not None:
            try:
                self._own("", case.expected)
            except ValueError as error:
                raise GraphError(f"case {case.id} cannot be scored: {error}") from None

    def __call__(self, answer: Any, case: Case) -> Node[Any]:
        extra = {"input": case.input} if self._takes_input else {}
        return self._task(answer, case.expected, **extra)


def as_score(value: Any) -> float:
    """Raises `GraphError` unless it is a bool or a finite number, of Python's or of numpy's."""
    if not hasattr(value, "__float__") or not math.isfinite(value):
        raise GraphError(f"a scorer must return a bool or a finite number, not {value!r:.80}")
    return float(value)


def _written(fn: Any) -> Any:
    """A function's code, or what a `functools.partial` binds."""
    code = getattr(fn, "__code__", None)
    return _code(code) if code else [getattr(fn, "args", None), getattr(fn, "keywords", None)]


def _code(code: CodeType) -> list[Any]:
    constants = [_code(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


@dataclass(frozen=True, slots=True)
class Trial:
    """One case for one variant. `answering` and `scoring` are the names of its two steps."""

    case: Case
    variant: str
    answering: str
    scoring: str


class _Seats(Flow[Any]):
    """The one worker of every step. What its function builds goes straight into the step."""

    def __call__(self, *args: Any, **kwargs: Any) -> Node[Any]:
        node: Node[Any] = self._definition.fn(*args)
        return node


class Wiring:
    """`recorded` has the names of the steps in the journal. Those in `failed` get a new try."""

    def __init__(
        self,
        variants: Mapping[str, Task[Any]],
        cases: list[Case],
        scorer: Scorer,
        recorded: Container[str] = (),
        failed: Container[str] = (),
    ) -> None:
        self._variants, self._scorer = variants, scorer
        self._recorded, self._failed = recorded, failed
        self.trials = [*self._trials(cases, _digest(scorer.identity))]
        self._by_name = {name: t for t in self.trials for name in (t.answering, t.scoring)}

    def _trials(self, cases: list[Case], scorer: str) -> Iterator[Trial]:
        seen: Counter[str] = Counter()
        for case in cases:
            self._scorer.check(case)
            key = _digest(case.input, case.context)
            seen[key] += 1  # A case that is listed twice is asked twice.
            key += f"-{seen[key]}" if seen[key] > 1 else ""
            for name, variant in self._variants.items():
                check_call(variant, _arguments(case), {})
                answering = self._latest(f"{name} {key}")
                scoring = self._latest(f"score {_digest(answering, case.expected, scorer)}")
                yield Trial(case, name, answering, scoring)

    def _latest(self, first: str) -> str:
        name, tries = first, 1
        while (following := f"{first} try {tries + 1}") in self._recorded:
            name, tries = following, tries + 1
        return following if name in self._failed else name

    def graph(self, at_once: int, settled: Container[str]) -> Node[Any]:
        """A row with a step in `settled` gets no nodes, and is read from the journal as it is."""
        seats = [(_Seats(self._take_seat, name="evaluate", limit=at_once), 1.0)]
        # A run may go on with another model, but rows from two models would not be one variant.
        models = {name: sorted(_models(variant)) for name, variant in self._variants.items()}
        scores = []
        for trial in self.trials:
            if trial.answering in settled or trial.scoring in settled:
                continue
            name, shown = trial.answering, {"variant": trial.variant, "case": trial.case.id}
            given = name, models[trial.variant]
            # Apart, or a new try or a new variant would take the results of one that is left out.
            answer = step(seats, given, name=name, estimate=1, metadata=shown, apart=True)
            name = trial.scoring  # Its priority gives it the seat that its answer has just left.
            scored = step(seats, (name, answer), name=name, estimate=0, priority=1, apart=True)
            # A failure that a fallback has absorbed stands when a larger budget reopens the run.
            scores.append(scored.otherwise(None))
        return tolerate(scores, rejections=True)

    def _take_seat(self, name: str, answer: Any) -> Node[Any]:
        trial = self._by_name[name]
        if name == trial.answering:
            return self._variants[trial.variant](*_arguments(trial.case))
        return self._scorer(plain(answer), trial.case)


def ends_a_row(event: Event) -> bool:
    return event.kind == "succeeded" and (event.node or "").partition("#")[0] == "otherwise"


def plain(answer: Any) -> Any:
    """A `Message` as its text, so that `answer == expected` means what it seems to."""
    return answer.content if isinstance(answer, Message) else answer


def _arguments(case: Case) -> tuple[Any, ...]:
    return (case.input,) if case.context is None else (case.input, case.context)


def _digest(*values: Any) -> str:
    text = json.dumps(to_data(values), sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()


def _models(worker: Task[Any]) -> set[str]:
    if isinstance(worker, Agent):
        return {model.name for model in worker._caller.models}
    members = [*getattr(worker, "workers", ())]
    members += supervisors_of(worker) if isinstance(worker, Team) else ()
    return {name for member in members for name in _models(member)}
