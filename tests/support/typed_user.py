# pyright: strict, reportUnnecessaryTypeIgnoreComment=true, reportUnusedExpression=false
"""A user's program, for type checkers. It is not run."""

from typing import Any, Literal, assert_type

from pydantic import BaseModel

import dagflow
from dagflow import (
    Agent,
    Message,
    Node,
    Outcome,
    Plan,
    Run,
    Team,
    approval,
    arun,
    current,
    flow,
    run,
    settle,
    task,
)
from dagflow.cluster import Temporal, remote
from dagflow.models import OpenAIModel
from dagflow.patterns import choose_architecture, handoffs, mesh, parallel, vote
from dagflow.workers import Code, CodeReview, Research, coder, researcher, reviewer


@task
async def split(topic: str) -> list[str]:
    assert_type(current().attempt, int)
    return [topic]


@task(retry=2, limit=4)
def count(text: str) -> int:
    return len(text)


@flow
def total(texts: list[str]) -> Node[int]:
    return count(" ".join(texts))


@flow(priority=1)
def halve(number: int) -> Node[int] | int:
    return number if number < 2 else halve(number // 2)


class Forecast(BaseModel):
    degrees: int


async def graphs() -> None:
    assert_type(split("tides"), Node[list[str]])
    assert_type(run(halve(total(split("tides")))), int)
    assert_type(await arun(count.options(timeout=1)("a"), limit=2), int)
    assert_type(run(count("a").otherwise("none")), int | str)
    assert_type(run(settle([count("a")])), list[Outcome[int]])
    assert_type(Run(approval(count("a")), cluster=Temporal()).start().result(), int)
    assert_type(Run(count("a")).usage.cost, float | None)


def teams() -> None:
    model = OpenAIModel("gpt-6-luna")
    plain = Agent("plain", model=model)
    team = Team([plain, coder(model), remote("http://localhost:8000")], model=model)
    assert_type(run(plain("Hello")), Message)
    assert_type(run(Agent("typed", model=model, output=Forecast)("Oslo")), Forecast)
    assert_type(Agent("many", model=model, output=list[Forecast], limit=2), Agent[list[Forecast]])
    assert_type(Agent("either", model=model, output=Literal["yes", "no"]), Agent[Any])
    assert_type(run(team("goal")), Message)
    assert_type(run(team.plan("goal")), Plan)
    assert_type(run(team.execute(approval(team.plan("goal")))), Message)
    assert_type(run(parallel([plain], aggregate=vote())("Yes?")), Message)
    assert_type(run(mesh([plain])("How?")), Message)
    assert_type(run(handoffs({plain: []})("Help")), Message)
    assert_type(run(researcher(model)("Why?")), Research)
    assert_type(run(coder(model)("Write.")), Code)
    assert_type(run(reviewer(model)("x = 1")), CodeReview)
    assert_type(choose_architecture().reasons, tuple[str, ...])


def mistakes() -> None:
    run(count("a"), limt=2)  # type: ignore
    count.options(retry="twice")  # type: ignore
    Agent("a", model=OpenAIModel("m"), max_turn=1)  # type: ignore
    dagflow.Teem  # type: ignore  # noqa: B018
