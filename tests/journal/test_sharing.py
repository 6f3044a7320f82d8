"""Several processes, or threads, on one journal."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dagflow import Agent, JournalError, Run, Threads, run, task
from dagflow._journal.store import Launch, Store
from dagflow.models import FakeModel
from tests.support import programs


def test_a_second_owner_is_refused_and_a_reader_is_not(journal):
    release = threading.Event()
    graph = task(release.wait)(60)
    first = Run(graph, journal=journal, id="live").start()
    next(event for event in first.events() if event.kind == "started")
    script = "import sys, dagflow as d; d.run(d.task(int)(), journal=sys.argv[1], id='live')"
    refusal = subprocess.run([sys.executable, "-c", script, journal], capture_output=True).stderr
    assert b"'live'" in refusal
    assert b"is already running" in refusal
    with pytest.raises(JournalError, match="already running"):
        run(graph, journal=journal, id="live")
    reader = Run.load(journal, "live")
    assert reader.status == "running"
    release.set()
    assert list(reader.events())[-1].kind == "run_succeeded"
    assert reader.result() is first.result() is True


@pytest.mark.long
def test_several_processes_share_one_new_journal(journal, tmp_path):
    path, count = (journal, 3) if isinstance(journal, str) else (tmp_path / "new/runs.db", 8)
    processes = [
        subprocess.Popen(
            [sys.executable, programs.__file__, str(seed), path, tmp_path / "calls"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        for seed in range(count)
    ]
    for seed, process in enumerate(processes):
        expected = programs.complete(Run(programs.build(seed, lambda _: None)))
        assert process.communicate()[0].decode().splitlines() == ["ready", str(expected)]


def test_many_that_start_together_make_the_tables_once(postgres):
    journal, ready = postgres.journal(), threading.Barrier(6)

    def start(n):
        store = Store.at(f"{journal}&application_name={n}")  # With connections of its own.
        assert not store.db.exists()
        ready.wait()
        with store.held(create=True):
            return store.create("r", "", Launch(), {})

    with ThreadPoolExecutor(6) as pool:
        assert sum(map(bool, pool.map(start, range(6)))) == 1


def test_turns_that_begin_together_each_see_all_earlier_ones(journal):
    agent = Agent("a", model=FakeModel(lambda request: str(len(request.messages))))
    with ThreadPoolExecutor(4) as pool:
        [*pool.map(lambda _: run(agent("Go.", thread="t"), journal=journal), range(4))]
    assert [m.content for m in Threads(journal).read("t")[1::2]] == ["1", "3", "5", "7"]
