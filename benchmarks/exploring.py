"""What recording requests and running again cost: `python -m benchmarks.exploring`."""

import gc
import os
import statistics
import sys
import tempfile
import time

from dagflow import Agent, Run, task
from dagflow.models import Message, Model, ToolCall

TURNS, NODES = 200, 1000


def seconds(run: Run) -> float:
    gc.collect()  # Or a run would pay for the one before it.
    began = time.process_time()
    run.result()
    return time.process_time() - began


async def look(number: int) -> str:
    """Look something up."""
    return f"{number:08d} lorem ipsum" * 100


class Scripted(Model):
    async def complete(self, request):
        turn = (len(request.messages) - 1) // 2
        call = ToolCall(id=f"c{turn}", name="look", arguments={"number": turn})
        return Message(tool_calls=(call,)) if turn < TURNS else Message(content="done")


@task
async def square(n: int) -> int:
    return n * n


@task
async def total(numbers: list[int], rate: int) -> int:
    return sum(numbers) * rate


def again(journal: str | None) -> float:
    (first := Run(total([*map(square, range(NODES))], 1), journal=journal)).result()
    return seconds(Run(total([*map(square, range(NODES))], 2), reuse=first))


if __name__ == "__main__":
    agent = Agent("a", model=Scripted("scripted"), tools=[look], max_turns=TURNS + 5)
    with tempfile.TemporaryDirectory() as folder:
        ratios = []
        for turn in range(20):
            paths = {on: f"{folder}/{turn} {on}.db" for on in (True, False)}
            took = {
                on: seconds(Run(agent("Go."), journal=paths[on], record_requests=on))
                for on in sorted(paths, reverse=bool(turn % 2))
            }
            ratios.append(took[True] / took[False])
        size = os.path.getsize(paths[True]) / os.path.getsize(paths[False])
        print(f"Requests recorded ÷ not: CPU {statistics.median(ratios):.2f}, bytes {size:.2f}")
        sys.ps1 = ">>> "  # As in a notebook, whose runs can be reused with no journal.
        for journal in (None, f"{folder}/runs.db"):
            took = statistics.median(again(journal) for _ in range(5))
            print(f"{NODES:,} nodes again, {'with a' if journal else 'no'} journal: {took:.2f} s")
