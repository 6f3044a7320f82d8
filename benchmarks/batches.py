"""Batches, beside CocoIndex and a bare process pool: `python -m benchmarks.batches [LOAD...]`.

An item is three recorded steps that do nothing but give 200 characters, which cannot be foreseen.
Each measurement is a process of its own, and counts all its CPU but that of its imports.
"""

import hashlib
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def result_of(text: str) -> str:
    return hashlib.shake_128(text.encode()).hexdigest(100)


def names(count: int, new: int) -> list[str]:
    found, chance = [f"document-{n}" for n in range(count)], random.Random(0)
    for n in range(new):
        found.insert(chance.randrange(len(found)), f"new-{n}")
    return found


def with_dagflow(folder: str):
    from dagflow import Run, each, task

    async def step(text: str) -> str:
        return result_of(text)

    parse, extract, load = (task(step, name=name) for name in ("parse", "extract", "load"))

    def work(count: int, new: int = 0, die_at: int = 0) -> None:
        items = names(count, new) if new else (f"document-{n}" for n in range(count))
        graph = each(lambda name: load(extract(parse(name))), items, name="documents")
        own = {"id": "again", "reuse": "first"} if new else {"id": "first"}
        job = Run(graph, journal=f"{folder}/runs.db", **own)
        for event in job.events() if die_at else ():
            if event.kind == "progress" and event.data["succeeded"] >= die_at:
                os._exit(0)
        assert len(job.result()) == count + new and job.result()[-1].ok

    return work


def with_cocoindex(folder: str):
    os.environ.update(COCOINDEX_DISABLE_USAGE_TRACKING="1", COCOINDEX_DB=f"{folder}/db")
    import cocoindex as coco

    @coco.fn(memo=True)
    async def parse(text: str) -> str:
        return result_of(text)

    @coco.fn(memo=True)
    async def extract(text: str) -> str:
        return result_of(text)

    @coco.fn(memo=True)
    async def load(text: str) -> str:
        return result_of(text)

    @coco.fn(memo=True)
    async def pipeline(name: str) -> None:
        await load(await extract(await parse(name)))

    @coco.fn
    async def main(items: list[str]) -> None:
        await coco.mount_each(pipeline, ((name, name) for name in items))

    return lambda count, new=0: coco.App("documents", main, names(count, new)).update_blocking()


def measure(engine: str, folder: str, *sizes: int) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.batches", "-", engine, folder, *map(str, sizes)]
    found = json.loads(subprocess.check_output(command) or "{}")
    files = (file.stat() for file in Path(folder).rglob("*") if file.is_file())
    return found | {"disk": sum(file.st_blocks * 512 for file in files) / 1e6}


def measured_here(engine: str, folder: str, *sizes: str) -> None:
    work = {"dagflow": with_dagflow, "cocoindex": with_cocoindex}[engine](folder)
    began = time.process_time()
    work(*map(int, sizes))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(json.dumps({"cpu": time.process_time() - began, "memory": peak}))


def row(load: str, ours: float, theirs: float) -> None:
    print(f"| {load} | {ours:,.3g} | {theirs:,.3g} | {ours / theirs:.2f} |", flush=True)


def documents() -> None:
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        for load, new in [("20,000 items", 0), ("Again, 1% new", 200)]:
            a, b = measure("dagflow", ours, 20_000, new), measure("cocoindex", theirs, 20_000, new)
            for name, unit in [
                ("cpu", "CPU s"),
                ("memory", "MB of memory"),
                ("disk", "MB on disk"),
            ]:
                row(f"{load}: {unit}, beside CocoIndex", a[name], b[name])


def million(count: int = 1_000_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        small = measure("dagflow", folder, 20_000)
    with tempfile.TemporaryDirectory() as folder:
        whole = measure("dagflow", folder, count)
    row(
        "A million items: CPU µs each, beside 20,000", whole["cpu"] / count * 1e6, small["cpu"] * 50
    )
    row("A million items: MB of memory, beside 20,000", whole["memory"], small["memory"])
    with tempfile.TemporaryDirectory() as folder:
        measure("dagflow", folder, count, 0, count * 9 // 10)
        resumed = measure("dagflow", folder, count)
    row("Resuming at 90%: CPU s, beside running", resumed["cpu"], whole["cpu"])


def spin(_: int, turns: int = 400_000) -> int:
    return sum(n * n for n in range(turns))


def processes(count: int = 300) -> None:
    from dagflow import each, run, task

    def timed(work) -> float:
        work(4)
        began = time.perf_counter()
        work(count)
        return time.perf_counter() - began

    ours, threads = task(spin, process=True), task(spin)
    with ProcessPoolExecutor() as pool:
        bare = timed(lambda n: [*pool.map(spin, range(n))])
    seconds = timed(lambda n: run(each(ours, range(n))))
    row("Tasks of pure Python in processes: s, beside a bare pool", seconds, bare)
    row("The same, beside threads", seconds, timed(lambda n: run(each(threads, range(n)))))


def evaluation(count: int = 5000) -> None:
    from dagflow import Agent, evaluate
    from dagflow.models import FakeModel
    from dagflow.scorers import number

    def cpu(cases: int, journal: str) -> float:
        variants = {"scripted": Agent("a", model=FakeModel(lambda _: "2"))}
        given = [{"input": f"q{n}", "expected": 2} for n in range(cases)]
        began = time.process_time()
        evaluate(variants, given, score=number, journal=journal, id="e", progress=False)
        return time.process_time() - began

    with tempfile.TemporaryDirectory() as folder:
        cpu(2, f"{folder}/warm.db")
        first = cpu(count, f"{folder}/runs.db")
        row(
            "5,000 cases, and one more: CPU s, beside the first run",
            cpu(count + 1, f"{folder}/runs.db"),
            first,
        )


LOADS = {load.__name__: load for load in (documents, million, processes, evaluation)}

if __name__ == "__main__":
    if sys.argv[1:2] == ["-"]:
        measured_here(*sys.argv[2:])
    else:
        print("| Load | dagflow | Beside | Ratio |\n|---|---|---|---|")
        for name in sys.argv[1:] or LOADS:
            LOADS[name]()
