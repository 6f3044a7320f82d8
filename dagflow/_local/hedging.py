"""When to start a second attempt beside a slow one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from dagflow._graph.spec import Definition, Spec

A = TypeVar("A")
_FEWEST_SAMPLES = 5
_FREE_HEDGES = 3  # A run may hedge this many attempts, and a tenth of the rest.


class Hedging(Generic[A]):
    def __init__(self, arm: Callable[[A, float], None]) -> None:
        """`arm` is told of each attempt, with the age at which it counts as slow."""
        self._arm = arm
        self._unarmed: dict[Definition, list[A]] = {}
        self._attempts = 0
        self._hedges = 0

    def watch(self, attempt: A, spec: Spec) -> None:
        assert spec.definition is not None
        self._attempts += 1
        if spec.hedge is True:
            self._unarmed.setdefault(spec.definition, []).append(attempt)
            self.learn(spec.definition)
        else:
            self._arm(attempt, spec.hedge)

    def learn(self, definition: Definition) -> None:
        """In a first run, an attempt is judged by its siblings, once enough have finished."""
        if definition in self._unarmed and len(definition.recent) >= _FEWEST_SAMPLES:
            times = sorted(definition.recent)
            slow = 1.5 * times[len(times) * 3 // 4 if len(times) < 20 else len(times) * 85 // 100]
            for attempt in self._unarmed.pop(definition):
                self._arm(attempt, slow)

    @property
    def allowed(self) -> bool:
        return self._hedges < _FREE_HEDGES + self._attempts // 10

    def spend(self) -> None:
        self._hedges += 1
