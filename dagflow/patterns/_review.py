"""Reviews a design. Every finding is computed from its graph; a model only comments on them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dagflow._agents import Agent
from dagflow._agents.calls import Models
from dagflow._drawable import Drawable
from dagflow._errors import GraphError
from dagflow._graph import Node, Task
from dagflow._history.records import snapshot_of
from dagflow._plans import Plan
from dagflow._runs.run import run
from dagflow._teams import Team
from dagflow.patterns import _graph_checks, _prompts, _team_checks
from dagflow.patterns._concern import Concern


@dataclass(frozen=True)
class DesignReview:
    """The computed `findings`, each with a `kind`, `subjects` and a `message`.

    `written` is the model's review, if one was given.
    """

    findings: tuple[Concern, ...]
    written: str | None = None

    def __str__(self) -> str:
        lines = [f"- {f.kind.replace('_', ' ')}: {f.message}" for f in self.findings]
        return "\n\n".join(filter(None, ["\n".join(lines) or "No findings.", self.written]))


def review(
    subject: Task[Any] | Drawable,
    *,
    team: Team | None = None,
    limit: int | None = None,
    model: Models | None = None,
) -> DesignReview:
    """Find the weak points of a team or pattern, a plan, a graph or a run. No worker is called.

    For a plan, `team` tells who would take each step. `limit` is the run's limit to assume at ten
    times the load. With a `model`, a written review is added.
    """
    if team is not None and not isinstance(subject, Plan):
        raise GraphError("team= says who runs a plan; to review the team, pass it alone")
    if isinstance(subject, Task):
        findings = [*_team_checks.check(subject)]
        findings += _graph_checks.bottleneck(_team_checks.sample_job(subject), limit)
        design = _team_checks.outline(subject)
    elif isinstance(subject, Drawable):
        if isinstance(subject, Plan):
            snapshot, covered = _team_checks.staffed(subject, team)
        else:
            snapshot, covered = snapshot_of(subject), set()
        findings = _graph_checks.check(snapshot, covered)
        findings += _graph_checks.bottleneck(snapshot, limit)
        design = subject.to_dot()
        for worker in _team_checks.workers_in(subject) if isinstance(subject, Node) else ():
            findings += _team_checks.check(worker)
            design += f"\n{_team_checks.outline(worker)}"
    else:
        raise GraphError(f"review takes a team, a pattern, a plan or a run, not {subject!r}")
    found = DesignReview(tuple(dict.fromkeys(findings)))
    if model is None:
        return found
    critic = Agent("design reviewer", _prompts.REVIEWER, model=model)
    written = run(critic(_prompts.REVIEW_REQUEST, {"design": design, "findings": str(found)}))
    return DesignReview(found.findings, str(written))
