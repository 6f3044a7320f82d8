"""A plan is plain data: steps, and which other steps each one needs."""

from __future__ import annotations

import json
import warnings
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from dagflow._dot.syntax import SUFFIXES
from dagflow._drawable import Drawable
from dagflow._errors import PlanError
from dagflow._files import read_text
from dagflow._history.records import NodeRecord, Snapshot
from dagflow._plans import dot_text
from dagflow._plans.reader import read
from dagflow._plans.step import MAX_SIZE, VERSION, Step, needs_of, text_of, texts_in
from dagflow._plans.validation import ordered, structure_problems

PLAN_APPROVAL = "approve-plan"  # The name of the node that asks a person about a plan.


class Plan(BaseModel, Drawable):
    """The steps toward a goal. Edit it freely: it is checked again when it runs."""

    model_config = ConfigDict(extra="forbid", validate_assignment=True)

    version: Literal[1, 2, 3] = 1
    goal: str = ""
    steps: list[Step]

    @model_validator(mode="after")
    def _set_version(self) -> Self:
        vars(self)["version"] = _version(self)  # An assignment would validate again.
        return self

    @classmethod
    def parse(cls, text: str) -> Plan:
        """Read calls, JSON, YAML or DOT, also inside a model's reply. Raises `PlanError`."""
        return _checked(text)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Plan:
        """Read a file as `parse` does."""
        text = read_text(path, 4 * MAX_SIZE, PlanError)
        is_dot = Path(path).suffix.lower() in SUFFIXES
        return _checked(json.dumps(dot_text.plan_data(text)) if is_dot else text)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the plan as JSON or, by the file's suffix, as YAML or DOT."""
        data = as_data(self)
        if Path(path).suffix.lower() in (".yaml", ".yml"):
            import yaml

            text = yaml.safe_dump(data, allow_unicode=True, sort_keys=False)
        elif Path(path).suffix.lower() in SUFFIXES:
            text = dot_text.to_text(self.goal, self.steps)
        else:
            text = json.dumps(data, ensure_ascii=False, indent=2) + "\n"
        Path(path).write_bytes(text.encode())

    def _snapshot(self) -> Snapshot:
        if problems := structure_problems(self.steps):
            raise PlanError(problems)
        ids = {step.id for step in self.steps}
        needed = {need for step in self.steps for need in needs_of(step)}
        last = tuple(step.id for step in self.steps if step.id not in needed)
        sink = "aggregate"
        while sink in ids:
            sink += "_"
        role, marked = {"role": "aggregate"}, {"aggregate": "true"}
        closing = NodeRecord(sink, "aggregate", "flow", last, metadata=role, _fields=marked)
        return Snapshot.of([*map(_record, ordered(self.steps)), closing], self.goal)


class Revision(Plan):
    """A change to a plan that is running: the `steps` to add, and the ids of those to `drop`."""

    drop: list[str] = []


def _version(plan: Plan) -> int:
    """The first that had all that it uses. Recorded runs know their plans by this."""
    if any(step.plan or any(texts_in([step.prompt, step.arguments])) for step in plan.steps):
        return 3
    newer = (
        s.tool or s.arguments or s.each is not None or s.inputs is not None for s in plan.steps
    )
    return 2 if any(newer) else 1


def as_data(plan: Plan) -> dict[str, Any]:
    """What its file holds."""
    return {
        "version": VERSION,
        **plan.model_dump(exclude_defaults=True, exclude={"version"}),
    }


def _record(step: Step) -> NodeRecord:
    metadata: dict[str, Any] = {"prompt": text_of(step)}
    if step.skills:
        metadata["skills"] = step.skills
    needs = tuple(needs_of(step))
    return NodeRecord(
        step.id,
        step.id,
        "step",
        needs,
        None,
        metadata,
        step.estimate,
        worker=step.worker or step.tool or ("the planner" if step.plan else None),
        _fields=dot_text.attributes_of(step),
    )


def _checked(text: str) -> Plan:
    goal, steps, problems, notes, *_ = read(text)
    if problems := problems + structure_problems(steps):
        raise PlanError(problems)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return Plan(goal=goal, steps=steps)
