"""What is learned from how long tasks take: the order of the next run, and when to hedge."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from dagflow._graph.spec import Definition, Spec
from dagflow._journal.store import Store


class LearnedDurations:
    def __init__(self, store: Store | None) -> None:
        self.seen: dict[tuple[str, str], float] = {}  # For the journal, when the run stops.
        self._store = store
        self._stored: dict[str, tuple[dict[str, float], float | None]] = {}

    def expected(self, definition: Definition, name: str) -> float | None:
        """What nodes of this name took or, failing that, the task's mean."""
        if self._store is None:
            return None
        if definition.key not in self._stored:
            by_name = self._store.timings(definition.key)
            self._stored[definition.key] = (
                by_name,
                (sum(by_name.values()) / len(by_name) if by_name else None),
            )
        by_name, mean = self._stored[definition.key]
        return by_name.get(name, mean)

    def observe(self, definition: Definition, name: str, seconds: float) -> None:
        definition.observe(seconds)
        if self._store is not None:
            key = (definition.key, name)
            self.seen[key] = 0.8 * self.seen.get(key, seconds) + 0.2 * seconds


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
