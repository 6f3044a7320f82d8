"""A plan is plain data: steps, and which other steps each one needs."""

from __future__ import annotations

import json
import warnings
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from dagflow._drawable import Drawable
from dagflow._errors import PlanError
from dagflow._history.records import NodeRecord, Snapshot
from dagflow._plans.reader import read
from dagflow._plans.step import MAX_SIZE, Step
from dagflow._plans.validation import ordered, structure_problems


class Plan(BaseModel, Drawable):
    """The steps toward a goal. Edit it freely: it is checked again when it runs."""

    model_config = ConfigDict(extra="forbid", validate_assignment=True)

    version: Literal[1] = 1
    goal: str = ""
    steps: list[Step]

    @classmethod
    def parse(cls, text: str) -> Plan:
        """Read JSON or YAML, also from inside a model's reply. `PlanError` names each problem."""
        return _checked(text)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Plan:
        """Read a UTF-8 file as `parse` does."""
        try:
            with Path(path).open(encoding="utf-8-sig") as file:
                text = file.read(MAX_SIZE + 1)
        except OSError as error:
            raise PlanError(f"cannot read the plan {path}: {error.strerror}") from None
        except UnicodeError:
            raise PlanError(f"the plan {path} is not UTF-8 text; save it as UTF-8") from None
        return _checked(text)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the plan as JSON or, to a .yaml or .yml file, as YAML."""
        data = {"version": self.version, **self.model_dump(exclude_defaults=True)}
        if Path(path).suffix.lower() in (".yaml", ".yml"):
            import yaml

            text = yaml.safe_dump(data, allow_unicode=True, sort_keys=False)
        else:
            text = json.dumps(data, ensure_ascii=False, indent=2) + "\n"
        Path(path).write_bytes(text.encode())

    def _snapshot(self) -> Snapshot:
        if problems := structure_problems(self.steps):
            raise PlanError(problems)
        ids = {step.id for step in self.steps}
        needed = {need for step in self.steps for need in step.needs}
        last = tuple(step.id for step in self.steps if step.id not in needed)
        sink = "aggregate"
        while sink in ids:
            sink += "_"
        closing = NodeRecord(sink, "aggregate", "flow", last, metadata={"role": "aggregate"})
        return Snapshot.of([*map(_record, ordered(self.steps)), closing], self.goal)


def _record(step: Step) -> NodeRecord:
    metadata: dict[str, Any] = {"prompt": step.prompt}
    if step.skills:
        metadata["skills"] = step.skills
    needs = tuple(dict.fromkeys(step.needs))
    return NodeRecord(
        step.id, step.id, "step", needs, None, metadata, step.estimate, worker=step.worker
    )


def _checked(text: str) -> Plan:
    goal, steps, problems, notes = read(text)
    if problems := problems + structure_problems(steps):
        raise PlanError(problems)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return Plan(goal=goal, steps=steps)
