"""`--approve-plan`: shows the plan, and asks whether to run it."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dagflow._cli.output import say
from dagflow._errors import DagflowError
from dagflow._launch.job import Job, as_team
from dagflow._plans import Plan
from dagflow._plans.plan import PLAN_APPROVAL, Revision
from dagflow._plans.step import needs_of, text_of
from dagflow._runs.run import Run
from dagflow._system import IS_WINDOWS, shell_line

_YES, _NO = ("a", "accept", "y", "yes"), ("r", "reject", "n", "no")


def describe(plan: Plan) -> str:
    lines = [f"Plan: {plan.goal}"]
    for step in plan.steps:
        facts = [
            step.worker or "+".join(step.skills),
            step.tool and "a tool",
            needs_of(step) and f"needs {', '.join(needs_of(step))}",
            step.inputs and f"gets {', '.join(step.inputs)}",
        ]
        lines.append(f"- {step.id} ({'; '.join(fact for fact in facts if fact) or 'anyone'})")
        lines += [f"    {line}" for line in text_of(step, whole=True).splitlines()]
    lines += [f"- drop {id}" for id in (plan.drop if isinstance(plan, Revision) else ())]
    return "\n".join(lines)


def _choices(question: str) -> Iterator[str]:
    """Asks again for each one, until there is nobody to ask."""
    while True:
        say(question, "bold")
        try:
            yield input().strip().lower()
        except EOFError:
            return


def _review_change(run: Run[Any], node: str, change: Revision) -> bool:
    say(describe(change))
    for choice in _choices("[a]ccept or [r]eject this change?"):
        if choice in _YES:
            run.approve(node)
            return True
        if choice in _NO:
            run.reject(node, "the change was rejected")
            return True
    return False


def review_plan(run: Run[Any], job: Job) -> bool:
    """True once it is answered. With no one to ask, the run stays paused."""
    if change := next((r for r in run.waiting if "changes_plan" in r.metadata), None):
        return _review_change(run, change.id, Revision.model_validate(change.value))
    if not any(record.id == PLAN_APPROVAL for record in run.waiting):
        return False
    plan = Plan.model_validate(run.nodes[PLAN_APPROVAL].value)
    original = plan
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "plan.yaml")  # Outlasts a bad edit, so that it can be mended.
        plan.save(draft)
        say(describe(plan))
        for choice in _choices("[a]ccept, [e]dit or [r]eject?"):
            if choice in _YES:
                run.approve(PLAN_APPROVAL, **({} if plan == original else {"value": plan}))
                return True
            if choice in _NO:
                run.reject(PLAN_APPROVAL, "the plan was rejected")
                return True
            if choice in ("e", "edit"):
                try:
                    _edit(draft)
                    plan = as_team(job.crew.build(offline=True)).check(Plan.load(draft))
                except DagflowError as error:
                    say(f"{error}\nEdit again to mend it. The last good plan stands:", "red")
                say(describe(plan))
    return False


def _edit(path: Path) -> None:
    default = "notepad" if IS_WINDOWS else "vi"
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or default
    try:
        # As for git, the variable holds a command for the system's shell.
        subprocess.run(f"{editor} {shell_line(str(path))}", shell=True, check=True)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise DagflowError(f"the editor {editor!r} failed ({error}); set EDITOR") from None
