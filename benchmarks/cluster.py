"""What a Temporal cluster costs: `python -m benchmarks.cluster [batch]`. Needs `temporal`."""

import asyncio
import shutil
import sys
import tempfile
import threading
import time
from functools import reduce
from pathlib import Path
from typing import Any

from dagflow import Run, each, flow, task
from dagflow.cluster import Temporal
from tests.support.temporal import Server, workers


@task
async def wait(seconds: float, *_: Any) -> float:
    await asyncio.sleep(seconds)
    return seconds


@task
def text(size: int) -> str:
    import random

    return random.randbytes(size // 2).hex()


@flow
def tidy(value: float) -> float:
    return value


@flow
def document(number: int) -> Any:
    return tidy(wait(0, number))


graph = wait


def long_batch(folder: Path, count: int = 20_000) -> None:
    """Each item is three nodes, one of them a task. One of two workers is killed after a minute."""
    with (
        Server(shutil.which("temporal"), folder) as server,
        workers(server.address, folder, "--graph", __file__, count=2) as running,
    ):
        threading.Timer(60, running[0].kill).start()
        start, cluster = time.perf_counter(), Temporal(server.address, heartbeat=10)
        outcomes = Run(each(document, range(count)), cluster=cluster).result()
        assert sum(outcome.ok for outcome in outcomes) == count and running[0].poll()
        print(f"{3 * count:,} nodes in a batch: {time.perf_counter() - start:.0f} s")


def timed(graph: Any, **options: Any) -> float:
    start = time.perf_counter()
    run = Run(graph, **options)
    run.result()
    seconds = time.perf_counter() - start
    assert all(node.attempts == 1 for node in run.nodes.values() if node.kind == "task")
    return seconds


def main(folder: Path) -> None:
    shapes = {
        "chain of 200": (200, lambda: reduce(lambda node, _: wait(0, node), range(199), wait(0))),
        "fan of 5,000": (5000, lambda: [wait(0) for _ in range(5000)]),
        "a 5 MB result": (1, lambda: text(5_000_000)),
    }
    with Server(shutil.which("temporal"), folder) as server:
        waiting = {}
        for count in (1, 4):
            flags = ("--graph", __file__, "--limit", 8)
            with workers(server.address, folder, *flags, count=count, queue=f"q{count}"):
                cluster = Temporal(server.address, queue=f"q{count}")
                waiting[count] = timed([wait(2) for _ in range(160)], cluster=cluster)
        print(f"160 waits of 2 s, 8 slots a worker: {waiting[1]:.1f} s on one worker, ", end="")
        print(f"{waiting[4]:.1f} s on four, {waiting[1] / waiting[4]:.2f} times as fast")
        with workers(server.address, folder, "--graph", __file__, count=2):
            for name, (size, build) in shapes.items():
                there = timed(build(), cluster=Temporal(server.address)) / size * 1000
                here = timed(build(), journal=folder / "runs.db") / size * 1000
                print(f"{name}: {there:.1f} ms a node, {there / here:.0f} times the journal's")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (long_batch if sys.argv[1:] == ["batch"] else main)(Path(scratch))
