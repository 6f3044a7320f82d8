"""What sleeping runs cost a service: `python -m benchmarks.sleeping [RUNS [SECONDS]]`. Linux only.

It submits the runs to a real `dagflow serve`, with deadlines spread evenly over those seconds.
"""

import os
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from dagflow import Run, delay, task
from dagflow._journal.store import Store
from tests.support.service import Service, serving

PLACES = 8
WARM_UP = 200  # Runs that do not sleep, after which the service has loaded all that it needs.
IDLE = 20  # Seconds over which its CPU is measured.


@task
async def lateness(deadline: float) -> float:
    return time.time() - deadline


def graph(deadline: float = 0.0):
    return lateness(delay(deadline, until=datetime.fromtimestamp(deadline, UTC)))


def megabytes(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def idle_cpu(pid: int) -> float:
    """As a percentage of one core."""

    def used() -> float:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    before = used()
    time.sleep(IDLE)
    return (used() - before) / IDLE * 100


def submit_all(service: Service, deadlines: list[float]) -> list[str]:
    ids = []
    for deadline in deadlines:
        ids.append(service.submit(graph="sleeping", input={"deadline": deadline}))
        if len(ids) % 100 == 0 or len(ids) == len(deadlines):  # Stay under --max-queued.
            service.stopped(ids[-1])
    return ids


def main(folder: Path, runs: int = 10_000, spread: int = 600) -> None:
    journal = folder / "runs.db"
    flags = ("--graph", __file__, "--journal", journal, "--max-active", PLACES)
    with serving(folder, *flags, env={"PYTHONPATH": os.getcwd()}) as service:
        pid, began = service.process.pid, time.time()
        submit_all(service, [0.0] * WARM_UP)
        pace = (time.time() - began) / WARM_UP
        empty = megabytes(pid), idle_cpu(pid)

        first = time.time() + 1.25 * pace * runs + 2 * IDLE
        ids = submit_all(service, [first + spread * n / runs for n in range(runs)])
        full = megabytes(pid), idle_cpu(pid)
        assert service.result(service.submit(graph="sleeping"))["status"] == "succeeded"
        asleep = sum(run.status == "paused" for run in Store.at(journal).runs())
        assert asleep == runs, f"only {asleep:,} runs were asleep at once; try a quieter machine"
        time.sleep(first + spread + 5 - time.time())
    with Store.at(journal).held():
        late = sorted(Run.load(journal, id).result() for id in ids)
    assert late[0] >= 0, "a run woke before its deadline"

    print(f"| A service with {PLACES} places | No runs asleep | {runs:,} asleep |\n|---|---|---|")
    print(f"| Memory, MB | {empty[0]:.1f} | {full[0]:.1f} |")
    print(f"| Idle CPU, % of a core | {empty[1]:.2f} | {full[1]:.2f} |\n")
    print(
        f"Seconds from a deadline to its next task: median {statistics.median(late):.2f}, "
        f"99th percentile {late[len(late) * 99 // 100]:.2f}, most {late[-1]:.2f}; "
        f"{sum(seconds > 1 for seconds in late):,} over 1 s."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *map(int, sys.argv[1:]))
