"""A chain on Temporal, beside a bare workflow: `python -m benchmarks.temporal_chain`.

Both have one worker process on the same development server. The bare one uses the SDK's defaults.
"""

import asyncio
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from functools import reduce
from pathlib import Path

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from dagflow import run, task
from dagflow.cluster import Temporal
from tests.support.temporal import Server, workers

NODES, ROUNDS = 100, 5
# By default the server hands out a run's tasks 20 times a second, which hides all other costs.
UNTHROTTLED = ("--dynamic-config-value", "history.transferProcessorMaxPollRPS=10000")


async def increment(number: int) -> int:
    return number + 1


graph = task(increment)


@workflow.defn(sandboxed=False)
class Chain:
    @workflow.run
    async def run(self, nodes: int) -> int:
        number = 0
        for _ in range(nodes):
            number = await workflow.execute_activity(
                "increment", number, start_to_close_timeout=timedelta(minutes=1)
            )
        return number


async def serve_bare(address: str) -> None:
    await Worker(
        await Client.connect(address),
        task_queue="bare",
        workflows=[Chain],
        activities=[activity.defn(increment)],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ).run()


def on_bare(address: str, nodes: int) -> int:
    async def call() -> int:
        client, id = await Client.connect(address), str(time.time_ns())
        return await client.execute_workflow(Chain.run, nodes, id=id, task_queue="bare")

    return asyncio.run(call())


def on_dagflow(address: str, nodes: int) -> int:
    return run(reduce(lambda node, _: graph(node), range(nodes), 0), cluster=Temporal(address))


def measure(folder: Path, *flags: str) -> None:
    times = {on_dagflow: [], on_bare: []}
    with (
        Server(shutil.which("temporal"), folder, *flags) as server,
        workers(server.address, folder, "--graph", __file__),
        subprocess.Popen([sys.executable, "-m", __spec__.name, server.address]) as bare,
    ):
        try:
            for nodes in (3, *[NODES] * ROUNDS):  # The first round warms both up.
                for side, taken in times.items():
                    began = time.perf_counter()
                    assert side(server.address, nodes) == nodes
                    taken.append((time.perf_counter() - began) / nodes * 1000)
        finally:
            bare.kill()
    ours, theirs = (taken[1:] for taken in times.values())
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    for name, values in (("dagflow, ms a node", ours), ("Bare", theirs), ("Ratio", ratios)):
        print(f"| {name} | {statistics.median(values):.2f} ({min(values):.2f}–{max(values):.2f}) |")


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(serve_bare(sys.argv[1]))
    else:
        for flags in (UNTHROTTLED, ()):
            print(*flags or ["The server's defaults"], flush=True)
            with tempfile.TemporaryDirectory() as scratch:
                measure(Path(scratch), *flags)
