"""A user's `score` function or task, as the graph calls it."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import CodeType
from typing import Any

from dagflow._errors import GraphError
from dagflow._evaluation.cases import Case
from dagflow._graph import Node, Task
from dagflow._graph.callables import layers
from dagflow._graph.tasks import check_call, definition_of, signature_of


class Scorer:
    def __init__(self, score: Callable[..., Any]) -> None:
        if not callable(score):
            raise GraphError(f"score= takes a function of (answer, expected), not {score!r}")
        given = score if isinstance(score, Task) else Task(score)
        signature, definition = signature_of(given), definition_of(given)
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
