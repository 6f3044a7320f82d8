"""The program behind journal-v3.db. It must never change.

As a script, it ran a graph to its approval, and a service accepted the same graph.
"""

import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd

from dagflow import Agent, Paused, Plan, Run, Team, approval, each, flow, run, task
from dagflow.models import FakeModel

calls = []


@task
def release(booking: str) -> None:
    calls.append("release")


@task(undo=release)
def book(what: str) -> str:
    calls.append("book")
    return what


@task
def refuse(booking: str) -> str:
    raise TimeoutError(booking)


@task(cache=True)
def sales():
    calls.append("sales")
    return pd.DataFrame({"sold": [3, None]}, index=["北", "south"])


@task
def total(table, *others) -> float:
    return float(table["sold"].sum())


def graph(count: int = 1):
    chat = Agent("chat", model=FakeModel(["潮" * 200]))("Hi.", thread=f"t{count}")
    return total(sales(), approval(count), refuse(book("car")).otherwise(book("train")), chat)


@task
def weigh(name: str) -> tuple[str, int]:
    calls.append(name)
    return name * 300, 6 // len(name)


def batch():
    return each(
        lambda name: approval(weigh(name)) if name == "ask" else weigh(name), ["a", "", "ask"]
    )


@flow
def researcher(prompt, context):
    return weigh(prompt) if prompt == "kinds" else approval(prompt)


def steered(replies=()):
    echo = FakeModel(lambda request: request.prompt)
    team = Team([researcher], planner=FakeModel(replies), aggregator=echo)
    return team.execute(Plan.load(Path(__file__).with_name("planning-v3.yaml")))


if __name__ == "__main__":
    from fastapi.testclient import TestClient

    from dagflow.cluster import app

    with suppress(Paused):
        run(graph(), journal=sys.argv[1], id="r")
    with suppress(Paused):
        run(batch(), journal=sys.argv[1], id="batch")
    replies = ['lithium = researcher("lithium")', 'drop(lithium)\nsodium = researcher("sodium")']
    job = Run(steered(replies), journal=sys.argv[1], id="steered")
    with suppress(Paused):
        job.result()
    job.steer("Sodium instead.")
    with suppress(Paused):
        job.result()
    with TestClient(app(graphs={"journal_v3": graph}, journal=sys.argv[1], token="t")) as client:
        client.headers["Authorization"] = "Bearer t"
        id = client.post("/runs", json={"graph": "journal_v3", "input": {"count": "2"}}).json()[
            "id"
        ]
        assert client.get(f"/runs/{id}?wait=60").json()["status"] == "paused"
