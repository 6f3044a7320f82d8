"""Measurements on plain graphs. Each gives a list of samples, and runs in a process of its own."""

import asyncio
import gc
import json
import random
import tempfile
import time
import tracemalloc
from pathlib import Path

from benchmarks import shapes
from benchmarks.engines import ENGINES, Work, dagflow_graph

SEEDS = range(5)
_ENOUGH_SECONDS = 8  # A slow engine gets fewer repeats.


async def cost(
    engine: str, shape: str, size: int, journal: bool = False, repeats: int = 7
) -> list[float]:
    """µs a no-op node, building included: CPU time, or with a journal the time on the clock."""
    clock = time.perf_counter if journal else time.process_time
    samples, began = [], time.monotonic()
    for nodes in [20, *[size] * repeats]:  # The first only warms up.
        work = Work(getattr(shapes, shape)(nodes))
        with tempfile.TemporaryDirectory() as folder:
            gc.collect()
            start = clock()
            await ENGINES[engine](work, *([f"{folder}/runs.db"] if journal else []))
            samples.append((clock() - start) / nodes * 1e6)
        work.verify()
        if len(samples) > 1 and time.monotonic() - began > _ENOUGH_SECONDS:
            break
    return samples[1:]


async def uncollected(shape: str, size: int) -> list[float]:
    """`cost` with Python's cycle collector off, to show its share."""
    gc.disable()
    return await cost("dagflow", shape, size)


async def memory(shape: str, size: int) -> list[float]:
    """Peak bytes a node."""
    work = Work(getattr(shapes, shape)(size))
    await ENGINES["dagflow"](Work(shapes.chain(2)))
    tracemalloc.start()
    await ENGINES["dagflow"](work)
    return [tracemalloc.get_traced_memory()[1] / size]


async def _timed(running: object) -> float:
    gc.collect()
    start = time.perf_counter()
    await running
    return time.perf_counter() - start


async def length(engine: str) -> list[float]:
    """Time ÷ critical path, with no limit. Building is left out."""
    await ENGINES[engine](Work(shapes.fan(20)))
    ratios = []
    for seed in SEEDS:
        work = Work(*shapes.uneven(200, seed))
        seconds = await _timed(ENGINES[engine](work))
        work.verify()
        ratios.append(seconds / shapes.critical_seconds(work.deps, work.seconds))
    return ratios


async def limited(estimates: str) -> list[float]:
    """Time ÷ its lower bound, at limit 8."""
    from dagflow import arun

    await ENGINES["dagflow"](Work(shapes.fan(20)))
    ratios = []
    for seed in SEEDS:
        deps, seconds = shapes.uneven(200, seed)
        chance = random.Random(seed)
        rough = {name: true * chance.lognormvariate(0, 1) for name, true in seconds.items()}
        work = Work(deps, seconds)
        graph = dagflow_graph(work, {"true": seconds, "rough": rough, "none": None}[estimates])
        bound = max(shapes.critical_seconds(deps, seconds), sum(seconds.values()) / 8)
        ratios.append(await _timed(arun(graph, limit=8)) / bound)
        work.verify()
    return ratios


async def predicted() -> list[float]:
    """What `simulate` says ÷ the real run, at limit 8 and with none."""
    from dagflow import arun, simulate

    await ENGINES["dagflow"](Work(shapes.fan(20)))
    ratios = []
    for seed in SEEDS:
        for limit in (8, None):
            work = Work(*shapes.uneven(200, seed))
            graph = dagflow_graph(work, work.seconds)
            ratios.append(
                simulate(graph, limit=limit).length / await _timed(arun(graph, limit=limit))
            )
    return ratios


async def learned(folder: str, limit: int) -> list[float]:
    """A second journaled run ÷ first come, first served, for each real workflow."""
    import networkx as nx

    from dagflow import arun, from_networkx, task

    async def first_come(work: Work) -> None:
        slots, tasks = asyncio.Semaphore(limit), {}

        async def node(name: str) -> None:
            for need in work.deps[name]:
                await tasks[need]
            async with slots:
                await work.call(name)

        tasks.update({name: asyncio.create_task(node(name)) for name in work.deps})
        await asyncio.gather(*tasks.values())

    ratios = []
    for file in sorted(Path(folder).glob("*.json")):
        data = json.loads(file.read_text())
        graph = nx.DiGraph(data["deps"]).reverse()
        deps = {name: data["deps"][name] for name in nx.topological_sort(graph)}
        bound = max(
            shapes.critical_seconds(deps, data["seconds"]), sum(data["seconds"].values()) / limit
        )
        scale = max(2.0, 0.02 * len(deps) / limit) / bound  # At least 2 s, and 20 ms a node.
        seconds = {name: real * scale for name, real in data["seconds"].items()}
        with tempfile.TemporaryDirectory() as scratch:
            for _ in range(2):
                work = Work(deps, seconds)
                node = from_networkx(graph, task(work.call))
                ours = await _timed(arun(node, limit=limit, journal=f"{scratch}/runs.db"))
                work.verify()
        ratios.append(ours / await _timed(first_come(Work(data["deps"], seconds))))
    return ratios


async def resumed(shape: str) -> list[float]:
    """Resuming 10,000 finished nodes ÷ running them."""
    from dagflow import arun

    ratios = []
    for _ in range(3):
        work = Work(getattr(shapes, shape)(10_000))
        with tempfile.TemporaryDirectory() as folder:
            options = {"journal": f"{folder}/runs.db", "id": "r"}
            first, again = [await _timed(arun(dagflow_graph(work), **options)) for _ in range(2)]
        work.verify()
        ratios.append(again / first)
    return ratios


async def hedged(hedge: bool) -> list[float]:
    """The seconds of 300 runs of a fan of 10 calls, and last the number of calls."""
    from dagflow import arun, task

    chance, calls = random.Random(0), []

    @task(hedge=hedge)
    async def call() -> None:
        calls.append(None)
        await asyncio.sleep(chance.uniform(0.04, 0.06) * (10 if chance.random() < 0.05 else 1))

    async def once() -> float:
        start = time.perf_counter()
        await arun([call() for _ in range(10)])
        return time.perf_counter() - start

    seconds = [one for _ in range(30) for one in await asyncio.gather(*[once() for _ in range(10)])]
    return [*seconds, len(calls)]
