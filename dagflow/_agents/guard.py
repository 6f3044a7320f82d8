"""A user's `check` on an agent's answer, as a task."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dagflow._agents.calls import call_hook
from dagflow._agents.text import complaint
from dagflow._context import active
from dagflow._graph import Task


def check_task(owner: str, check: Callable[[Any], object]) -> Task[str | None]:
    """Its value is what is wrong with the answer, or None."""

    async def run_check(answer: Any) -> str | None:
        try:
            verdict = await call_hook(check, answer)
        except ValueError as error:
            problem = complaint(error) or "it did not pass a check"
            attempt = active()
            attempt.report("withdrawn", {"tokens_of": attempt.source, "problem": problem})
            return problem
        if verdict is False:  # Taking it for a pass would let through what it meant to stop.
            raise TypeError("check returned False; to refuse an answer, raise ValueError(reason)")
        return None

    return Task(run_check, name="check", key=f"{owner}.check")
