"""Which workers can take a step, and how well. The scheduler adds their load."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from dagflow._agents.agent import Agent, BuiltInAgent
from dagflow._errors import GraphError
from dagflow._graph import Task
from dagflow._graph.tasks import check_call
from dagflow._plans.step import Step, aliases, template
from dagflow._plans.validation import suggestion
from dagflow._prompting import prompts
from dagflow._prompting.history import in_order
from dagflow._prompting.text import clip
from dagflow._teams.toolset import Toolset

Candidates = list[tuple[Task[Any], float]]
_UNSPECIFIED = 0.5


def plain_name(name: str) -> str:
    """Models wrap names in quotes and brackets, and change their case and spacing."""
    return re.sub(r"[\s_-]+", " ", name.strip(" \t\r\n\"'`[]*")).casefold()


class Roster:
    def __init__(
        self, workers: Iterable[Task[Any]], owner: str = "a team", toolset: Toolset | None = None
    ) -> None:
        self.toolset = toolset or Toolset(owner, ())
        self.workers = in_order(f"the workers of {owner}", workers)
        if not (self.workers or self.toolset.tools):
            raise GraphError(f"{owner} needs at least one worker")
        self._by_name: dict[str, Task[Any]] = {}
        for worker in self.workers:
            if not isinstance(worker, Task):
                raise GraphError(
                    f"a worker is an Agent, a Team or a @task of (prompt, context), not {worker!r}"
                )
            check_call(worker, ("prompt", {}), {})
            if plain_name(worker.name) in self._by_name:
                raise GraphError(f"two workers are called {worker.name!r}; rename one")
            self._by_name[plain_name(worker.name)] = worker
        self._skills = {plain_name(skill): skill for w in self.workers for skill in w.skills}

    def find(self, name: str) -> Task[Any] | None:
        return self._by_name.get(plain_name(name))

    @property
    def skills(self) -> list[str]:
        return list(self._skills.values())

    @cached_property
    def callees(self) -> dict[str, str]:
        """The workers and skills, by their spellings in a call."""
        skills = (skill for skill in self.skills if not self.find(skill))
        return aliases([*(worker.name for worker in self.workers), *skills], self.toolset.spelt)

    def with_skill(self, skill: str) -> list[Task[Any]]:
        return [w for w in self.workers if plain_name(skill) in map(plain_name, w.skills)]

    def respelt(self, step: Step, others: Mapping[str, Step]) -> Step:
        """A step that may have been written as a call, with real names. It may call a skill."""
        step = self.toolset.respelt(step, others)
        if step.worker in self.callees and not self.find(step.worker):
            name = self.callees[step.worker]
            is_skill = not self.find(name)
            step.worker, step.skills = (None, [name]) if is_skill else (name, step.skills)
        return step

    def describe(self) -> str:
        return "\n".join(
            f"- {worker.name}"
            + (prompts.SKILLS.format(skills=", ".join(worker.skills)) if worker.skills else "")
            + (f": {clip(' '.join(worker.description.split()))}" if worker.description else "")
            for worker in self.workers
        )

    def written(self) -> list[Any]:
        """What `describe` says, without the descriptions that the library wrote."""
        return [
            [w.name, w.skills, _is_described_by_user(w) and w.description] for w in self.workers
        ]

    def problems(self, steps: Sequence[Step], earlier: Mapping[str, Step] = {}) -> list[str]:
        problems: list[str] = []
        names = [worker.name for worker in self.workers]
        by_id = {**earlier, **{step.id: step for step in steps}}
        for step in steps:
            problems += (f"step {step.id!r} {p}" for p in self.toolset.problems(step, by_id))
            if not (step.tool or step.plan or self.workers):
                problems.append(f"step {step.id!r} must call a tool, since there are no workers")
            if step.worker and plain_name(step.worker) not in self._by_name:
                hint = suggestion(step.worker, names) or f"; the workers are {', '.join(names)}"
                if step.worker in self.toolset.spelt:
                    hint = "; that is a tool, so give its arguments by name"
                problems.append(f"step {step.id!r} names the unknown worker {step.worker!r}{hint}")
            problems += (
                f"step {step.id!r} asks for the skill {skill!r}, which no worker has; "
                f"the skills are {', '.join(self.skills) or 'none'}"
                for skill in step.skills
                if plain_name(skill) not in self._skills
            )
        return problems

    def tidy(self, step: Step) -> Step:
        """A valid step, with its names spelt as the team spells them."""
        tool = self.toolset.find(step.tool or "")
        return step.model_copy(
            update={
                "tool": tool and tool.name,
                "worker": self._by_name[plain_name(step.worker)].name if step.worker else None,
                "skills": list(dict.fromkeys(self._skills[plain_name(s)] for s in step.skills)),
                "needs": list(dict.fromkeys(step.needs)),
            }
        )

    def candidates(self, step: Step) -> Candidates:
        if step.tool:
            return [(self.toolset.callers[step.tool], 1.0)]
        if step.worker:
            return [(self._by_name[plain_name(step.worker)], 1.0)]
        if step.skills:
            matches = self._by_skill(step)
            return [(worker, match) for worker, match in matches if match == 1] or matches
        hits = [(worker, keyword_hits(worker, template(step.prompt))) for worker in self.workers]
        if most := max(count for _, count in hits):
            return [(worker, count / most) for worker, count in hits if count]
        return [(worker, _UNSPECIFIED) for worker in self.workers]

    def stand_ins(self, step: Step) -> Candidates:
        """Who can take over from a named worker that failed: those with all the step's skills."""
        if not (step.worker and step.skills):
            return []
        return [
            (w, 1.0) for w, match in self._by_skill(step) if match == 1 and w.name != step.worker
        ]

    def _by_skill(self, step: Step) -> Candidates:
        wanted = set(map(plain_name, step.skills))
        shared = ((w, len(wanted.intersection(map(plain_name, w.skills)))) for w in self.workers)
        return [(worker, count / len(wanted)) for worker, count in shared if count]


def _is_described_by_user(worker: Task[Any]) -> bool:
    if isinstance(worker, Agent):
        return not isinstance(worker, BuiltInAgent)
    return not worker._definition.built_in


def keyword_hits(worker: Task[Any], prompt: str) -> int:
    """A Latin keyword must begin a word. Chinese has no spaces, so it counts anywhere."""
    text = prompt.casefold()
    return sum(
        bool(re.search(("(?<![a-z])" if word.isascii() else "") + re.escape(word.casefold()), text))
        for word in worker.keywords
    )
