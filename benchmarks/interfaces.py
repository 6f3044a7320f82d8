"""What an interface adds to the Python call: `python -m benchmarks.interfaces`.

The commands run in processes of their own, and so does the Python beside them.
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fastapi.testclient import TestClient

from dagflow import approval, flow, signal, task
from dagflow.cluster import app

FAN = """
from dagflow import task

@task
async def step(n: int, *others) -> int:
    return n

graph = step(0, *map(step, range({size})))
"""
RUN = "import dagflow, fan; dagflow.run(fan.graph, journal='python.db', id='r')"
EXPORT = """
import dagflow, dataclasses, json
run = dagflow.Run.load('python.db', 'r')
for event in run.events():
    print(json.dumps([event.seq, event.time, event.kind, event.node, dict(event.data)]))
for row in run.to_rows():
    print(json.dumps(row))
"""


def cpu(folder: str, *arguments: str) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, check=True)
    return used() - before


def commands(size: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fan.py").write_text(FAN.format(size=size))
        for words, python in [("run --graph fan.py --id r", RUN), ("export r", EXPORT)]:
            ours, base = cpu(folder, "-m", "dagflow", *words.split()), cpu(folder, "-c", python)
            load = f"`dagflow {words.split()[0]}`, {size:,} nodes ÷ Python"
            print(f"| {load} | {ours:.2f} s | {base:.2f} s | {ours / base:.2f} |", flush=True)
        console(f"{folder}/python.db", size)


def console(journal: str, size: int) -> None:
    with TestClient(app(graphs={"add": add}, journal=journal, token="t")) as client:
        began = time.process_time()
        client.get("/view/state?id=r", headers={"Authorization": "Bearer t"}).raise_for_status()
        print(f"| The console opens {size:,} nodes | {time.process_time() - began:.2f} s | | |")


@task
async def add(total: int, more: int) -> int:
    return total + more


@flow
def rounds(total: int, done: int, free: int, wait: str):
    """The first `free` rounds wait for nothing, so that a long run is quick to make."""
    more = 1 if done < free else signal("go", int) if wait == "signal" else approval(1)
    return rounds(add(total, more), done + 1, free, wait)


def answers(wait: str) -> None:
    graphs = {"rounds": lambda free: rounds(0, 0, free, wait)}
    with (
        tempfile.TemporaryDirectory() as folder,
        TestClient(app(graphs=graphs, journal=f"{folder}/runs.db", token="t" * 20)) as client,
    ):
        client.headers["Authorization"] = f"Bearer {'t' * 20}"

        def answer(id: str) -> float:
            asked = client.get(f"/runs/{id}").json()["waiting"]
            route, body = ("approve", {"node": asked[0]["node"]}) if asked else ("signals/go", 1)
            began = time.process_time()
            client.post(f"/runs/{id}/{route}", json=body).raise_for_status()
            assert client.get(f"/runs/{id}?wait=60").json()["status"] == "paused"
            return (time.process_time() - began) * 1000

        costs = []
        for free in (10_000, 100):
            id = client.post("/runs", json={"graph": "rounds", "input": {"free": free}}).json()[
                "id"
            ]
            client.get(f"/runs/{id}?wait=60")
            costs.append(statistics.median(answer(id) for _ in range(21)))
    load = f"One more {wait} and the status, after 10,000 rounds ÷ after 100"
    print(f"| {load} | {costs[0]:.1f} ms | {costs[1]:.1f} ms | {costs[0] / costs[1]:.2f} |")


if __name__ == "__main__":
    print("| Load | CPU | Beside | Ratio |\n|---|---|---|---|")
    for wait in ("signal", "approval"):
        answers(wait)
    for size in map(int, sys.argv[1:] or (10_000, 100_000)):
        commands(size)
