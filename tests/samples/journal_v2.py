"""The program behind journal-v2.db. It must never change.

As a script, it ran an earlier graph to its approval, and then went on under `graph()`.
"""

import datetime
import sys
from contextlib import suppress

from dagflow import Agent, Message, Paused, Plan, Step, Team, approval, flow, run, task
from dagflow.models import FakeModel, ToolCall

LONG = "潮汐 " * 100
calls = []


def script(request):
    calls.append("model")
    return ToolCall(name="look", arguments={"port": "Brest"}) if request.prompt == "Look." else LONG


def look(port: str) -> str:
    """Look at a port."""
    calls.append("look")
    return port


@task
def note(*values) -> str:
    calls.append("note")
    return " ".join(map(str, values)) or LONG


@flow
def constant():
    return {"k": (1, "x")}


def graph(earlier=False):
    model = FakeModel(script)
    steps = [Step(id=f"s{n}", prompt="Go.", needs=[f"s{n - 1}"] * bool(n)) for n in range(18)]
    team = Team([Agent("w", model=model)], model=model, memory="blackboard")
    scout = Agent("scout", "Old." if earlier else "New.", model=model, tools=[look])
    nodes = [team.execute(Plan(steps=steps)), scout("Look."), constant()]
    values = ("Brest", datetime.date(2020, 1, 2), 1.5, (1, "x"), Message(content="Go."))
    return [*nodes, approval(note() if earlier else note(*values))]


if __name__ == "__main__":
    with suppress(Paused):
        run(graph(earlier=True), journal=sys.argv[1], id="r")
    with suppress(Paused):
        run(graph(), journal=sys.argv[1], id="r", on_change="continue", redo=["note"])
