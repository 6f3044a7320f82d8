"""Small scripted parts for tests of teams."""

from dagflow import Plan, Step, Team, task
from dagflow.models import FakeModel


def step(id, *needs, **fields):
    """A step whose prompt is its id."""
    return Step(**{"id": id, "prompt": id, "needs": list(needs), **fields})


def plan(*steps):
    return Plan(goal="the goal", steps=list(steps))


def proposal(roles, **answers):
    """What a model tells the advisor. An answer that is left out is no."""
    questions = (
        "has_clear_hierarchy",
        "needs_diverse_perspectives",
        "tasks_are_independent",
        "workflow_is_dynamic",
        "needs_consensus",
    )
    return dict.fromkeys(questions, False) | {"priority": "quality", "roles": roles} | answers


def worker(name="w", seen=None, fails=(), **options):
    """Answers `name:prompt`, and adds each `(prompt, context)` to `seen`."""

    async def work(prompt: str, context: dict) -> str:
        if seen is not None:
            seen.append((prompt, context))
        if prompt in fails:
            raise RuntimeError(f"{name} broke on {prompt}")
        return f"{name}:{prompt}"

    return task(work, name=name, **options)


def team(*workers, plans=(), **options):
    """A team whose aggregator answers with its own prompt."""
    options.setdefault("planner", FakeModel(list(plans)))
    return Team(workers, model=FakeModel(lambda request: request.prompt), **options)
