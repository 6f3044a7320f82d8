"""Waits and undos on both drivers, also when processes are killed."""

import os
import random
import subprocess
import sys
import threading
import time
import uuid
from typing import Annotated, Literal

import pytest

from dagflow import GraphError, Paused, Plan, Run, RunError, approval, delay, signal
from dagflow.cluster import Temporal
from tests.support import sagas
from tests.support.temporal import workers
from tests.temporal import jobs
from tests.temporal.jobs import add, echo, fail, forever
from tests.temporal.test_both_drivers import place, start  # noqa: F401

# ruff: noqa: F811
DAY = 86_400


def test_delays_and_deadlines_pass(start):
    assert start(echo(delay(add(1), seconds=0.2)), id=uuid.uuid4().hex).result() == 1
    done = threading.Event()
    r = start(approval(1, timeout=0.2).otherwise(add(2)), on_done=lambda _: done.set()).start()
    assert done.wait(60)
    assert (r.result(), r.nodes["approval"].error.type) == (2, "TimeoutError")


def test_a_deadline_passes_while_a_task_runs(start):
    r = start([forever(), signal("late", timeout=0.1)], fail_fast=True)
    with pytest.raises(RunError, match="'late' got no signal"):
        r.result()


def test_signals_are_checked_kept_and_taken_once(start, place):
    kind = list[jobs.Hit] | Literal["none"] | None
    r = start([signal("hits", kind, timeout=DAY), signal("n", int), signal("n", int)])
    r.send("n", 1, key="one", node="n")
    with pytest.raises(Paused, match="the signal 'hits', 'n'"):
        r.result()
    other = Run.load(*place.values(), r.id)
    assert other.wakes_at == r.wakes_at is not None
    with pytest.raises(GraphError, match="does not fit the signal 'hits'"):
        other.send("hits", "some")
    other.send("n", 9, key="one")
    other.send("n", 2)
    other.send("hits", [{"url": "a", "at": [1, 2]}])
    assert r.result() == [[jobs.Hit("a", jobs.Point(1, 2))], 1, 2]
    with pytest.raises(GraphError, match="has ended"):
        other.send("n", 3)


def test_a_type_that_cannot_travel_is_refused(cluster):
    with pytest.raises(GraphError, match="cannot travel to a worker"):
        Run(signal("n", Annotated[int, "small"]), cluster=cluster)


@pytest.mark.parametrize("last", [approval, forever], ids=["paused", "busy"])
def test_a_cancel_undoes_and_retry_failed_does_the_work_again(start, last, tmp_path):
    def graph():
        done = jobs.logged.options(undo=jobs.unlogged)(str(tmp_path), str(tmp_path))
        return approval(done) if last is approval else last.options(after=[done])()

    seen = 0
    for retry_failed in (False, True):
        r = start(graph(), retry_failed=retry_failed).start()
        next(e for e in r.events(after=seen) if e.kind in ("run_paused", "emitted"))
        r.cancel()
        with pytest.raises(RunError, match="cancelled\nundone: 'logged'"):
            r.result()
        seen = [*r.events()][-1].seq
    assert (tmp_path / "calls").read_text().split() == [str(tmp_path), "undone"] * 2


def test_a_failure_undoes(start, tmp_path):
    done = jobs.logged.options(undo=jobs.unlogged)(str(tmp_path), str(tmp_path))
    with pytest.raises(RunError, match="ValueError: down\nundone: 'logged'"):
        start(fail.options(after=[done])()).result()


@pytest.mark.timeout(900)
def test_a_process_killed_at_random_loses_no_signal_and_undoes_each_effect(tmp_path):
    kills, seed, chance = int(os.environ.get("DAGFLOW_TEST_KILLS", "15")) // 2, 0, random.Random(0)
    while kills > 0:
        seed, outsider, deaths = seed + 1, None, 0
        (folder := tmp_path / str(seed)).mkdir()
        command = [sys.executable, sagas.__file__, str(seed), folder]
        while outsider is None or outsider.act():
            with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
                assert process.stdout.readline()
                outsider = outsider or sagas.Outsider(folder / "runs.db", "r")
                # A fifth death under one task would fail it.
                end = time.monotonic() + (chance.uniform(0, 0.7) if deaths < 4 else 600)
                while time.monotonic() < end and outsider.act():
                    time.sleep(chance.uniform(0, 0.2))
                process.kill()
            kills, deaths = kills - 1, deaths + 1
        outsider.check(folder)


def test_workers_killed_at_random_lose_no_signal_and_undo_each_effect(server, tmp_path):
    queue, chance = uuid.uuid4().hex, random.Random(0)
    cluster, folders = Temporal(server.address, queue=queue, heartbeat=2), {}

    def worker(*flags):
        return workers(server.address, tmp_path, "--graph", sagas.__file__, *flags, queue=queue)

    def answer_until(enough):
        while [outsider for outsider in outsiders if outsider.act()] and not enough():
            time.sleep(chance.uniform(0, 0.2))

    def count(verb):
        files = (file.read_text() for file in tmp_path.glob("*/effects"))
        return sum(line.startswith(verb) for text in files for line in text.splitlines())

    with worker("--skip", "effect", "--skip", "take_back"):
        for seed in range(2):
            (folder := tmp_path / str(seed)).mkdir()
            r = Run(sagas.graph(seed, folder), cluster=cluster)
            r.send("number", 0, key="0")
            folders[r.id] = folder
        outsiders = [sagas.Outsider(cluster, id) for id in folders]
        for verb, lines in (
            ("do", chance.randint(2, 12)),
            ("undo", chance.randint(1, 6)),
            ("", 999),
        ):
            with worker("--only", "effect", "--only", "take_back"):
                answer_until(lambda verb=verb, lines=lines: count(verb) >= lines)
    for outsider in outsiders:
        outsider.check(folders[outsider.run.id])


def test_a_teams_plan_grows_and_is_steered_from_another_client(cluster):
    job = Run(jobs.explorers("Go."), cluster=cluster)
    with pytest.raises(Paused):
        job.result()
    Run.load(cluster, job.id).steer("Add c")
    assert job.result().content == "a b c"
    assert job.nodes["explorers/steps/slow"].reason == "dropped"
    with pytest.raises(GraphError, match="has finished"):
        job.steer("More.")


def test_a_change_of_plan_waits_for_its_approval(cluster):
    plan = Plan.parse('slow = scout("slow")')
    job = Run(jobs.explorers.execute(plan, approve_changes=True), cluster=cluster)
    with pytest.raises(Paused):
        job.result()
    job.steer("Add c")
    with pytest.raises(Paused):
        job.result()
    (asked,) = (n for n in job.waiting if n.metadata["question"] == "Change the plan? Add c")
    job.approve(asked.id)
    assert job.result().content == "c"
