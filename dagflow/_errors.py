"""The errors that dagflow raises, and how far recovery may go for each."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from dagflow._runs.run import Run

_MOST_PROBLEMS = 20  # In a message.
_LONGEST_PROBLEM = 1000
# The failures that the engine treats in a way of their own. Any other has an empty code.
ErrorCode = Literal["", "over_budget", "rejected", "timeout", "process_died", "safety_stop"]


class Severity(IntEnum):
    """How much of "retry, switch worker, fallback" a failure rules out."""

    ORDINARY = 0
    FINAL = 1  # No retry.
    HALT = 2  # No other worker or fallback either. A rejection, which an agent may be told of.
    FATAL = 3  # Only a user's `settle` absorbs it.


class DagflowError(Exception):
    """The base of every error that dagflow raises."""

    _severity = Severity.ORDINARY
    _code: ErrorCode = ""


class GraphError(DagflowError):
    """A graph is wired wrongly, or a run was asked for something that its graph cannot do."""

    _severity = Severity.FINAL


class PlanError(DagflowError):
    """A plan cannot be read or run. `problems` names everything that is wrong with it."""

    _severity = Severity.FINAL

    def __init__(self, problems: str | Sequence[str]) -> None:
        self.problems = [problems] if isinstance(problems, str) else list(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        shown = [*map(_shortened, self.problems[:_MOST_PROBLEMS])]
        if len(shown) == 1:
            return shown[0]
        if more := len(self.problems) - len(shown):
            shown.append(f"and {more} more")
        lines = "".join(f"\n- {problem}" for problem in shown)
        return f"the plan has {len(self.problems)} problems:{lines}"


def _shortened(problem: str) -> str:
    """Its cause is at the start, and its fix at the end."""
    half = _LONGEST_PROBLEM // 2
    return problem if len(problem) <= 2 * half else f"{problem[:half]} ... {problem[-half:]}"


class JournalError(DagflowError):
    """A journal cannot be used, does not match the graph, or cannot hold a value exactly."""

    _severity = Severity.FINAL


class _RunOutcome(DagflowError):
    def __init__(self, message: str, run: Run[Any]) -> None:
        super().__init__(message)
        self.run = run


class RunError(_RunOutcome):
    """A run failed or was cancelled. `run` has its records, and `__cause__` the first error."""


class Paused(_RunOutcome):
    """A run waits for a signal, or for an answer to an approval in `run.waiting`."""


class OverBudget(DagflowError):
    """A model call does not fit in what is left of the run's budget."""

    _severity, _code = Severity.FATAL, "over_budget"


class Rejected(DagflowError):
    """A person rejected an approval."""

    _severity, _code = Severity.HALT, "rejected"


class NeedsJournal(DagflowError):
    """Threads and memory live in a journal. No retry, fallback or model can make up for one."""

    _severity = Severity.FATAL


class MissingExtra(DagflowError, ImportError):
    """An optional package is not installed."""

    _severity = Severity.FINAL


def severity_of(error: BaseException) -> Severity:
    return error._severity if isinstance(error, DagflowError) else Severity.ORDINARY


def code_of(error: BaseException) -> ErrorCode:
    if isinstance(error, DagflowError):
        return error._code
    return "timeout" if isinstance(error, TimeoutError) else ""
