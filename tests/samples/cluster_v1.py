"""The graphs of the ended runs in cluster-history-v1.json and cluster-arguments-v1.json.

They must never change. `freeze_v1.py` ran them under commit ffe5d16, on a Temporal server.
"""

import enum
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from dagflow import Agent, Message, Plan, Step, Team, settle, task
from dagflow.models import FakeModel, ToolCall
from dagflow.workers import researcher


class Tide(BaseModel):
    port: str
    metres: int = 0


class Phase(enum.Enum):
    EBB = "ebb"


class Place(NamedTuple):
    north: float
    west: float


@dataclass
class Entry:
    day: date
    phase: Phase
    place: Place


VALUES = {
    "entry": Entry(date(2020, 1, 2), Phase.EBB, Place(48.4, 4.5)),
    "at": datetime(2020, 1, 2, 3, 4, tzinfo=UTC),
    "lasts": timedelta(hours=6),
    "fee": Decimal("1.50"),
    "id": UUID(int=7),
    "file": PurePosixPath("logs/tide"),
    "raw": b"\x00\xff",
    "ports": frozenset({"Brest", "Cork"}),
    "by_number": {1: ("one", {1})},
}


def height(port: str) -> int:
    """The height of the tide."""
    return len(port)


def measure(request):
    if request.messages[-1].role == "tool":
        return {"port": "Brest", "metres": int(request.prompt)}
    return ToolCall(id="a", name="height", arguments={"port": "Brest"})


STEPS = [
    {"id": "measure", "prompt": "Measure Brest.", "worker": "gauge"},
    {"id": "explain", "prompt": "Explain it.", "worker": "researcher", "needs": ["measure"]},
]
gauge = Agent("gauge", "You measure.", model=FakeModel(measure), tools=[height], output=Tide)
scholar = researcher(FakeModel(lambda request: "The moon."))
team = Team(
    [gauge, scholar],
    planner=FakeModel(lambda request: {"steps": STEPS}),
    aggregator=FakeModel(lambda request: "Five metres, by the moon."),
)


@task
def values() -> dict[str, Any]:
    return VALUES


@task
def count(*arguments) -> int:
    return len(arguments)


def with_arguments(said="Hello."):
    plan = Plan(steps=[Step(id="measure", prompt="Measure Brest.")])
    noon = datetime(2020, 7, 1, 12, tzinfo=ZoneInfo("Europe/Paris"))
    return count(Message(content=said), plan, noon, VALUES)


def graph():
    plan = team.plan("Explain the tide.")
    return {
        "plan": plan,
        "answer": team.execute(plan),
        "tide": gauge("Measure Brest."),
        "research": scholar("Why?"),
        "outcomes": settle([values()]),
    }
