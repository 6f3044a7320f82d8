"""Research that follows leads, on scripted models: `python -m benchmarks.growth`.

There are 20 searches of uneven length. Each leads to another, and that to a third.
"""

import asyncio
import operator
import random
import re
import statistics
import time
from typing import Annotated, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from dagflow import Team, arun, task
from dagflow.models import FakeModel

LEADS, DEPTH, PLANNING = 20, 3, 0.05


class Research:
    def __init__(self, seed: int) -> None:
        chance, self.done = random.Random(seed), []
        names = [f"s{lead}_{depth}" for lead in range(LEADS) for depth in range(DEPTH)]
        self.seconds = {name: 0.5 * chance.lognormvariate(0, 1) for name in names}
        self.first = names[::DEPTH]
        chains = (names[at : at + DEPTH] for at in range(0, len(names), DEPTH))
        self.critical = max(sum(map(self.seconds.get, c)) for c in chains) + DEPTH * PLANNING

    def after(self, name: str) -> str | None:
        following = f"{name[:-1]}{int(name[-1]) + 1}"
        return following if following in self.seconds else None

    async def search(self, name: str) -> str | None:
        await asyncio.sleep(self.seconds[name])
        self.done.append(name)
        return self.after(name)


async def with_dagflow(research: Research, *, by_objecting: bool = False) -> None:
    """`by_objecting` also runs on releases that have no planning steps."""

    @task
    async def search(prompt: str, context: dict) -> str:
        lead = await research.search(prompt)
        return f"REPLAN: follow {lead}" if lead and by_objecting else "Found."

    async def planner(request) -> str:
        await asyncio.sleep(PLANNING)
        names = re.findall(r"follow (s\d+_\d)", request.prompt.rpartition("Goal:")[2])
        if not by_objecting:
            names = re.findall(r"Now: follow (\w+)", request.prompt)
        if by_objecting:
            return {"steps": [{"id": name, "prompt": name} for name in names or research.first]}
        lines = []
        for name in names or research.first:
            lines.append(f'{name} = search("{name}")')
            lines += [f'plan("follow {lead}", {name})'] if (lead := research.after(name)) else []
        return "\n".join(lines)

    merge = task(lambda goal, results: "Done.", name="merge")
    team = Team([search], planner=FakeModel(planner), aggregate=merge, replans=60, max_steps=200)
    await arun(team("Follow every lead."))


async def with_langgraph(research: Research) -> None:
    """Its plan-and-execute loop, with all of a round's searches in parallel."""

    class State(TypedDict):
        found: Annotated[list, operator.add]
        planned: list

    async def plan(state: State) -> dict:
        leads = [lead for lead in state["found"] if lead and lead not in research.done]
        if planned := leads if state["found"] else research.first:
            await asyncio.sleep(PLANNING)
        return {"planned": planned}

    async def search(name: str) -> dict:
        return {"found": [await research.search(name)]}

    graph = StateGraph(State).add_node(plan).add_node(search)
    graph.add_edge(START, "plan").add_edge("search", "plan")
    graph.add_conditional_edges("plan", lambda s: [Send("search", n) for n in s["planned"]] or END)
    await graph.compile().ainvoke({"found": [], "planned": []})


async def main() -> None:
    ways = {
        "Replans": lambda research: with_dagflow(research, by_objecting=True),
        "LangGraph's loop": with_langgraph,
    }
    if hasattr(__import__("dagflow").Run, "steer"):
        ways["Planning steps"] = with_dagflow
    for name, way in ways.items():
        ratios = []
        for seed in [0, *range(5)]:
            research, began = Research(seed), time.perf_counter()
            await way(research)
            ratios.append((time.perf_counter() - began) / research.critical)
            assert sorted(research.done) == sorted(research.seconds)
        _, *ratios = ratios  # The first warms up.
        middle, shown = statistics.median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"| {name} | {middle:.2f} ({shown}) of the critical path |", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
