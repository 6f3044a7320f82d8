"""How long tasks and workers have taken, for ordering the next run."""

from __future__ import annotations

from dagflow._graph.spec import Definition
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
