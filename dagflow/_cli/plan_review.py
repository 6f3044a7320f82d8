"""`--approve-plan`: shows the plan, and asks whether to run it."""

from __future__ import annotations

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from dagflow._cli.output import say
from dagflow._errors import DagflowError
from dagflow._launch.job import PLAN_APPROVAL, Job, as_team
from dagflow._plans import Plan
from dagflow._plans.step import needs_of, text_of
from dagflow._runs.run import Run
from dagflow._system import IS_WINDOWS, shell_line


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
    return "\n".join(lines)


def review_plan(run: Run[Any], job: Job) -> bool:
    """True once it is answered. With no one to ask, the run stays paused."""
    if not any(record.id == PLAN_APPROVAL for record in run.waiting):
        return False
    plan = Plan.model_validate(run.nodes[PLAN_APPROVAL].value)
    original = plan
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "plan.yaml")  # Outlasts a bad edit, so that it can be mended.
        plan.save(draft)
        say(describe(plan))
        while True:
            say("[a]ccept, [e]dit or [r]eject?", "bold")
            try:
                choice = input().strip().lower()
            except EOFError:
                return False
            if choice in ("a", "accept", "y", "yes"):
                run.approve(PLAN_APPROVAL, **({} if plan == original else {"value": plan}))
                return True
            if choice in ("r", "reject", "n", "no"):
                run.reject(PLAN_APPROVAL, "the plan was rejected")
                return True
            if choice in ("e", "edit"):
                try:
                    _edit(draft)
                    plan = as_team(job.crew.build(offline=True)).check(Plan.load(draft))
                except DagflowError as error:
                    say(f"{error}\nEdit again to mend it. The last good plan stands:", "red")
                say(describe(plan))


def _edit(path: Path) -> None:
    default = "notepad" if IS_WINDOWS else "vi"
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or default
    try:
        # As for git, the variable holds a command for the system's shell.
        subprocess.run(f"{editor} {shell_line(str(path))}", shell=True, check=True)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise DagflowError(f"the editor {editor!r} failed ({error}); set EDITOR") from None
