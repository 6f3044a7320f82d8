"""Each feature as a scripted team, which every interface can serve. Its goal is its size."""

import re

import pandas as pd

from dagflow import Agent, Team, current, each, flow, task
from dagflow.models import FakeModel, ToolCall


def size_in(text: str) -> int:
    return int(re.findall(r"size (\d+)", text)[-1])


def alone(worker) -> Team:
    planner = FakeModel(lambda request: f"{worker.name}(goal)")
    return Team([worker], name=f"{worker.name}s", planner=planner, aggregator=FakeModel(brief))


def brief(request) -> str:
    return "Done."


@task
async def step(number: int, *others) -> int:
    return number


@task
async def count(outcomes) -> int:
    return len(outcomes)


@flow
def fanner(prompt, context=None):
    return step(0, *map(step, range(size_in(prompt))))


@flow
def countdown(left: int):
    return countdown(step(left - 1)) if left else 0


@flow
def looper(prompt, context=None):
    return countdown(size_in(prompt))


@flow
def batcher(prompt, context=None):
    return count(each(step, range(size_in(prompt))))


@task
async def reporter(prompt, context=None) -> str:
    for number in range(size_in(prompt)):
        current().emit(number)
    return "Reported."


@task
async def writer(prompt, context=None) -> str:
    return "A line of 潮 text.\n" * size_in(prompt)


@task
async def make_table(rows: int):
    return pd.DataFrame({"n": range(rows), "name": [f"row {n}" for n in range(rows)]})


@flow
def analyst(prompt, context=None):
    return count(make_table(size_in(prompt)))


async def look_up(number: int) -> str:
    return f"Page {number}. " * 50


def take_turns(request):
    done = len(request.messages) // 2
    asked = next(message.content for message in request.messages if message.role == "user")
    is_done = done >= size_in(asked)
    return "Done." if is_done else ToolCall(name="look_up", arguments={"number": done})


def plan_all(request) -> str:
    return "\n".join(f"look_up(number={n})" for n in range(size_in(request.prompt)))


def plan_next(request) -> str:
    done = request.prompt.count(": look_up(")
    is_done = done >= size_in(request.prompt)
    return "# Done" if is_done else f'plan("Go on.", look_up(number={done}))'


def planned(name: str, planner) -> Team:
    models = {"planner": FakeModel(planner), "aggregator": FakeModel(brief)}
    return Team(name=name, tools=[look_up], max_steps=1000, **models)


fan, loop, batch, events, text, table = map(
    alone, (fanner, looper, batcher, reporter, writer, analyst)
)
agent = Agent("agent", model=FakeModel(take_turns), tools=[look_up], max_turns=1000)
plan, growth = planned("plan", plan_all), planned("growth", plan_next)
# The small and the large size of each.
SIZES = {
    "fan": (70, 7000),
    "loop": (30, 1500),
    "batch": (70, 7000),
    "events": (300, 30_000),
    "text": (3000, 300_000),
    "table": (3000, 300_000),
    "agent": (7, 170),
    "plan": (7, 350),
    "growth": (3, 60),
}
