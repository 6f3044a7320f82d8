"""The programs behind plans-v2.db and plans-recording-v2.jsonl. They must never change.

Commit bc7c59c made both, with `python -m tests.samples.plans_v2 FOLDER`. Its planner wrote JSON
steps or nested calls. For the journal, each program died inside the call that `KILLED_AT` names.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from dagflow import Team, run, tool
from tests.samples import agents_v1, freeze_v1
from tests.samples.agents_v1 import pair, plan, step


class Berth(BaseModel):
    number: int = Field(description="As painted on the quay.")
    fee: float


def tools(stage):
    async def ports(coast: str) -> list[str]:
        """The ports of a coast."""
        await stage.called(f"ports {coast}")
        return ["Cork", "Brest"]

    async def depth(port: str) -> int:
        """How deep a port is: in metres."""
        await stage.called(f"depth {port}")
        return {"Cork": 4, "Brest": 5}[port]

    async def berth(
        port: Annotated[str, Field(description="Where to moor.")],
        side: Literal["north", "south"] = "north",
    ) -> Berth:
        """Book a berth {at once}."""
        await stage.called(f"berth {port}")
        return Berth(number=7, fee=1.5)

    return [ports, depth, tool(berth, name="book-berth")]


def call(id, tool, each=None, **arguments):
    return {"id": id, "tool": tool, "arguments": arguments, "each": each}


def nested(stage):
    calls = "depth(port=ports(coast='West')), depth(port=ports(coast='West')[0]); ports(coast='E')"
    planner = stage.model(
        "planner", ({"calls": "depth(port="}, "How deep?"), ({"calls": calls}, '"depth(port="')
    )
    merger = stage.model("merger", ("Deep enough.", "How deep?", "= 5"))
    return Team(tools=tools(stage)[:2], planner=planner, aggregator=merger)("How deep?")


def listed(stage, **options):
    first = [
        call("all-ports", "ports", coast="West"),
        call("depths", "depth", each="all-ports", port={"$from": "all-ports"}),
        call("lost", "depth", port="Atlantis"),
    ]
    rest = [
        call("moor", "book-berth", port={"$from": "all-ports", "path": "1"}),
        step("log", "moor"),
    ]
    planner = stage.model("planner", (plan(*first), "Moor her."), (plan(*rest), "KeyError"))
    merger = stage.model("merger", ("Moored.", "Moor her.", "Logged."))
    log = stage.agent("log", ("Logged.", "Do the log job.", "1.5"), skills=["write", "keep books"])
    crew = Team(
        [log],
        tools=tools(stage),
        planner=planner,
        aggregator=merger,
        replans=1,
        instructions="Mind the tide.",
        **options,
    )
    return crew("Moor her.", {"chart.txt": "Rocks to the south."})


def typed(stage):
    planner = stage.model("planner", (plan(call("a", "book-berth", port="Cork")), "Which berth?"))
    merger = stage.model("merger", ({"number": 7, "fee": 1.5}, "Which berth?"))
    crew = Team(tools=tools(stage), planner=planner, aggregator=merger, output=Berth)
    return crew("Which berth?")


def wrongly_streamed(stage):
    steps = [step("sail", "load"), step("load"), step("x", worker="nobody")]
    planner = stage.model(
        "planner", (plan(*steps), "Ship figs."), (json.dumps({"steps": []}), "unknown worker")
    )
    return pair(stage, "Ship figs.", planner, stream=True)


PROGRAMS = {
    "nested calls in a repair": nested,
    "nested calls": nested,
    "before a plan": listed,
    "tool steps": listed,
    "tool steps in a replan": listed,
    "tool steps in their merge": listed,
    "streamed tool steps": lambda stage: listed(stage, stream=True),
    "typed answer": typed,
    "wrongly streamed plan": wrongly_streamed,
} | {
    name: agents_v1.PROGRAMS[name]
    for name in ("team in a repair", "half-streamed plan", "in a replan", "specialists")
}
KILLED_AT = agents_v1.KILLED_AT | {
    "nested calls in a repair": ("planner 2", 1),
    "nested calls": ("depth Brest", 1),
    "before a plan": ("planner 1", 1),
    "tool steps": ("depth Brest", 1),
    "tool steps in a replan": ("planner 2", 1),
    "tool steps in their merge": ("merger 1", 1),
    "streamed tool steps": ("depth Brest", 1),
    "typed answer": ("merger 1", 1),
    "wrongly streamed plan": ("sail 1", 1),
}
RECORDED = [
    "nested calls",
    "tool steps",
    "streamed tool steps",
    "typed answer",
    "wrongly streamed plan",
    "team in a repair",
    "in a replan",
    "specialists",
]


def freeze(folder):
    journal = folder / "plans-v2.db"
    for name in PROGRAMS:
        assert subprocess.run([sys.executable, "-m", __spec__.name, journal, name]).returncode == 9
    with closing(sqlite3.connect(journal)) as database:
        database.execute("VACUUM")
    shutil.rmtree(f"{journal}-locks")
    for name in RECORDED:
        run(PROGRAMS[name](freeze_v1.Recording(folder / "plans-recording-v2.jsonl")), limit=1)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        agents_v1.PROGRAMS, agents_v1.KILLED_AT = PROGRAMS, KILLED_AT
        freeze_v1.run_until_killed(*sys.argv[1:])
    else:
        freeze(Path(sys.argv[1]))
