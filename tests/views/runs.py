"""Real runs for the tests of views."""

from contextlib import suppress

from dagflow import Agent, Paused, Run, RunError, Team
from dagflow.models import FakeModel, ToolCall

STEPS = [
    {"id": "page", "prompt": "Write the page.", "skills": ["code"]},
    {"id": "api", "prompt": "Write the API.", "skills": ["code"]},
    {"id": "test", "prompt": "Test both.", "skills": ["review"], "needs": ["page", "api"]},
]


def finish(graph, **options):
    """A run that has gone as far as it can."""
    run = Run(graph, **options)
    with suppress(RunError, Paused):
        run.result()
    return run


async def lint(file: str) -> str:
    """Check a file."""
    return "clean"


def login_team(code="The code."):
    reviews = FakeModel([ToolCall(name="lint", arguments={"file": "a.py"}), "It works."])
    coder = Agent("coder", "Codes.", model=FakeModel(lambda _: code), skills=["code"], limit=1)
    reviewer = Agent("reviewer", "Reviews.", model=reviews, tools=[lint], skills=["review"])
    return Team([coder, reviewer], model=FakeModel([{"steps": STEPS}, "Done."], name="boss"))
