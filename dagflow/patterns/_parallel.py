"""A panel: one question to several agents at once, then an aggregator."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Unpack

from dagflow._errors import GraphError
from dagflow._graph import Node, Outcome, Task
from dagflow._graph.internal import tolerate
from dagflow._graph.spec import check_count
from dagflow._graph.tasks import with_role
from dagflow._prompting.text import to_text
from dagflow._teams.answers import aggregated, check_aggregate, gaps, signed
from dagflow.models import Message
from dagflow.patterns._aggregators import Count
from dagflow.patterns._pattern import Pattern, Profile, answers_and_notes, send


def parallel(
    agents: Iterable[Task[Any]],
    *,
    aggregate: Task[Any] | None = None,
    need: int = 1,
    name: str = "panel",
    **profile: Unpack[Profile],
) -> Task[Message]:
    """Put one question to every agent at once, and go on if at least `need` of them answer.

    `aggregate` is `synthesize`, `best_of`, `vote`, `average`, or any task of `(question, answers
    by name)`; if that takes `missing`, it gets a note on each agent that failed. With none, the
    answers are listed. If an agent fails, the answer is `partial`.
    """
    return Panel(agents, aggregate, need, name, profile)


class Panel(Pattern):
    def __init__(
        self,
        agents: Iterable[Task[Any]],
        aggregate: Task[Any] | None,
        need: int,
        name: str,
        profile: Profile,
    ) -> None:
        super().__init__("parallel", agents, name, profile)
        check_count("need", need)
        if need > len(self.workers):
            raise GraphError(f"{name!r} needs {need} answers, but has {len(self.workers)} agents")
        if aggregate is not None:
            check_aggregate(aggregate)
        for weighted in aggregate.names if isinstance(aggregate, Count) else ():
            if all(worker.name != weighted for worker in self.workers):
                raise GraphError(f"there is a weight for {weighted!r}, who is not in {name!r}")
        self.need = need
        self.writer = aggregate
        self._merge = with_role(self._flow(self._aggregate, "aggregate"), "aggregate")
        self._sign = self._flow(signed, "sign")

    def _profile(self) -> dict[str, Any]:
        return super()._profile() | {"need": self.need}

    def _wire_up(
        self, prompt: str, context: dict[str, Any], history: tuple[Message, ...]
    ) -> Node[Message]:
        asked = [send(self.name, w, prompt, context, history, broadcast=True) for w in self.workers]
        return self._merge(prompt, tolerate(asked, need=self.need))

    def _aggregate(self, question: str, outcomes: list[Outcome[Any]]) -> Node[Message]:
        answers, notes = answers_and_notes((w.name for w in self.workers), outcomes)
        merged: Any
        if self.writer is None:
            merged = "\n\n".join(f"[{name}] {to_text(value)}" for name, value in answers.items())
        else:
            merged = aggregated(self.writer, question, answers, notes)
        partial, missing = gaps(answers)
        return self._sign(self.name, merged, partial or bool(notes), [*notes, *missing])
