"""Short runs through `dagflow serve`: `python -m benchmarks.service [OTHER_PYTHON]`. Linux only.

Each of 50 clients submits a chain of three tasks, waits for it, and reads its result, in a loop.
`OTHER_PYTHON` is that of another version's environment, whose service then takes turns with ours.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CLIENTS, RUNS, ROUNDS = 50, 1500, 3
GRAPH = """
from dagflow import task

@task
async def increment(number: int) -> int:
    return number + 1

def graph(number=0):
    return increment(increment(increment(number)))
"""


async def client(port: int, numbers, latencies: list[float]) -> None:
    """On a bare socket, since a client library would take as much CPU as the service."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def ask(method: str, path: str, body: str = ""):
        headers = "Host: here\r\nAuthorization: Bearer t\r\nContent-Type: application/json"
        head = f"{method} {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {len(body)}"
        writer.write(f"{head}\r\n\r\n{body}".encode())
        reply = (await reader.readuntil(b"\r\n\r\n")).lower()
        length = int(reply.partition(b"content-length:")[2].split()[0])
        return json.loads(await reader.readexactly(length))

    for number in numbers:
        began = time.perf_counter()
        body = json.dumps({"graph": "chain", "input": {"number": number}})
        id = (await ask("POST", "/runs", body))["id"]
        await ask("GET", f"/runs/{id}?wait=60")
        assert (await ask("GET", f"/runs/{id}/result"))["value"] == number + 3
        latencies.append(time.perf_counter() - began)
    writer.close()


async def load(port: int, runs: int) -> list[float]:
    numbers, latencies = iter(range(runs)), []
    await asyncio.gather(*(client(port, numbers, latencies) for _ in range(CLIENTS)))
    return latencies


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(python: str) -> tuple[float, float, float]:
    """Runs a second, the 99th percentile in seconds, and the service's CPU ms for each run."""
    command = [python, "-m", "dagflow", "serve", "--port", "0", "--token", "t"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "chain.py").write_text(GRAPH)
        command += ["--graph", "chain.py"]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as service:
            try:
                port = int(service.stderr.readline().rpartition(":")[2])
                asyncio.run(load(port, CLIENTS))
                began, used = time.perf_counter(), cpu_seconds(service.pid)
                latencies = sorted(asyncio.run(load(port, RUNS)))
                seconds, used = time.perf_counter() - began, cpu_seconds(service.pid) - used
            finally:
                service.kill()
    return RUNS / seconds, latencies[RUNS * 99 // 100], used / RUNS * 1000


def spread(values) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g}–{max(values):.3g})"


def main(other: str | None = None) -> None:
    pythons = {"This version": sys.executable} | ({"The other": other} if other else {})
    rounds = [[*map(measure, pythons.values())] for _ in range(ROUNDS)]
    print("| | Runs a second | 99th percentile, s | CPU ms a run |\n|---|---|---|---|")
    for name, figures in zip(pythons, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {' | '.join(map(spread, zip(*figures, strict=True)))} |")
    if other:
        print(f"| **Ratio** | {spread([ours[0] / theirs[0] for ours, theirs in rounds])} | | |")


if __name__ == "__main__":
    main(*sys.argv[1:])
