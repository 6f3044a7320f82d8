"""A task that kills its process is found and failed. The runs that were only beside it go on."""

import subprocess
import sys

import pytest

from dagflow import Run
from tests.support.postgres import end_leases

# Ordinary tasks take longer than the killer, so each is running whenever that is possible.
PROGRAM = """
import asyncio, os, sys, dagflow

@dagflow.task
async def killer():
    os._exit(137)

@dagflow.task
async def slow(number):
    await asyncio.sleep(0.2)
    return number

async def main():
    graphs = {"before": [slow(n) for n in range(3)], "bad": killer().otherwise("spare")}
    graphs["after"] = [slow(n) for n in range(3)]
    runs = [dagflow.Run(graph, journal=sys.argv[1], id=id) for id, graph in graphs.items()]
    await asyncio.gather(*(run.aresult() for run in runs))

asyncio.run(main())
"""


def call(program, journal, *words):
    code = subprocess.call([sys.executable, "-c", program, journal, *words])
    end_leases(journal)
    return code


@pytest.mark.long
def test_the_task_that_kills_its_process_fails_and_no_other_does(journal):
    codes = [call(PROGRAM, journal) for _ in range(6)]
    assert codes == [137] * 5 + [0]
    bad = Run.load(journal, "bad")
    assert bad.result() == "spare"
    assert (
        "the process died 5 times while 'killer' was running" in bad.nodes["killer"].error.message
    )
    for id in ("before", "after"):
        assert Run.load(journal, id).result() == [0, 1, 2]


NESTED = """
import os, sys, dagflow

@dagflow.task
def inner():
    return os._exit(137) if sys.argv[2] == "die" else "done"

@dagflow.task
def outer():
    return dagflow.run(inner(), journal=sys.argv[1], id="inner", retry_failed=True)

print(dagflow.run(outer(), journal=sys.argv[1], id="outer", retry_failed=True))
"""


@pytest.mark.parametrize(
    ("journal", "deaths"), [("postgres", 4), ("sqlite", 5)], indirect=["journal"]
)
@pytest.mark.long
def test_a_suspect_can_start_a_run_and_a_mended_one_can_be_tried_again(deaths, journal):
    assert [call(NESTED, journal, "die") for _ in range(deaths)] == [137] * deaths
    command = [sys.executable, "-c", NESTED, journal, "live"]
    runs = [subprocess.run(command, capture_output=True) for _ in range(3)]
    assert (b"ProcessDied" in runs[0].stderr, runs[-1].stdout) == (deaths == 5, b"done\n")


UNDOING = """
import os, sys, dagflow

@dagflow.task
def release(name):
    print(name, dagflow.current().key, flush=True)
    if name == sys.argv[2]:
        os._exit(137)

@dagflow.task(undo=release)
def book(name, *_):
    return name

@dagflow.task
def pay(_):
    raise ValueError("declined")

dagflow.run(pay(book("car", book("hotel", book("flight")))), journal=sys.argv[1], id="r")
"""


def test_an_undo_that_died_after_its_effect_runs_again_under_its_key(journal, capfd):
    assert [call(UNDOING, journal, dies_in) for dies_in in ("hotel", "")] == [137, 1]
    names, keys = zip(*map(str.split, capfd.readouterr().out.splitlines()), strict=True)
    assert names == ("car", "hotel", "hotel", "flight")
    assert (keys[1], len(set(keys))) == (keys[2], 3)
    assert Run.load(journal, "r").status == "failed"
