import os
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from dagflow import Run, RunError, current, each, run, settle, task
from tests.support.cli import dagflow
from tests.support.service import eventually

_lock = threading.Lock()


@dataclass
class Where:
    process: int
    node: str


@task(process=True)
def where() -> Where:
    with _lock:  # It cannot be pickled, so the child imports this module.
        return Where(os.getpid(), current().node)


@task(process=True)
def spin(note: str):
    Path(note + ".new").write_text(str(os.getpid()))
    os.rename(note + ".new", note)
    while True:
        pass


def is_gone(note):
    try:
        return psutil.Process(int(note.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_it_runs_elsewhere_and_gives_typed_results(journal):
    found = run(where(), journal=journal)
    assert type(found) is Where and found.process != os.getpid() and found.node == "where"


def test_a_closure_is_sent_as_it_is_in_each_run():
    factor = 2
    times = task(lambda items: [factor * n for n in items], process=True, batch=2)
    assert [outcome.value for outcome in run(each(times, [1, 2, 3]))] == [2, 4, 6]
    factor = 3
    assert run(times(1)) == 3


def test_one_that_kills_its_process_or_raises_fails_alone():
    class Odd(Exception):
        def __init__(self, a, b):
            super().__init__(a)

    @task(process=True)
    def risky(n):
        if n == 1:
            os._exit(1)
        if n == 3:
            raise Odd("odd", 2)
        return 6 // n

    errors = [o.error and (o.error.code or o.error.message) for o in run(each(risky, range(5)))]
    assert errors == ["integer division or modulo by zero", "process_died", None, "Odd: odd", None]


def test_a_cancel_or_a_timeout_really_stops_it(tmp_path):
    job = Run(spin(str(note := tmp_path / "a"))).start()
    eventually(note.exists)
    job.cancel()
    with pytest.raises(RunError):
        job.result()
    assert is_gone(note)
    (outcome,) = run(settle([spin.options(timeout=0.2)(str(note := tmp_path / "b"))]))
    assert outcome.error.code == "timeout" and (not note.exists() or is_gone(note))


@pytest.mark.parametrize(
    ("node", "told"),
    [
        (lambda: task(len, process=True)(_lock), "an argument of 'len' cannot be sent"),
        (lambda: task(lambda: threading.Lock(), process=True)(), "the result of 'lambda' cannot"),
        (lambda: task(lambda: _lock, process=True)(), "uses cannot be sent"),
        (lambda: task(lambda: current().deps, process=True)(), "cannot reach its run's deps"),
    ],
)
def test_what_cannot_cross_is_named(node, told):
    with pytest.raises(RunError, match=told):
        run(node())


CRUNCH = """
import multiprocessing, os, sys
from dataclasses import dataclass
from pathlib import Path
from dagflow import run, task

@dataclass
class Sum:
    total: int

def squares(n):
    return sum(i * i for i in range(n))

@task(process=True)
def crunch(n) -> Sum:
    return Sum(squares(n))

@task
def own_pool(given):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(squares, [given.total])

@task(process=True)
def spin():
    Path("new").write_text(str(os.getpid()))
    os.rename("new", "note")
    while True:
        pass

graph = own_pool(crunch(3))
if __name__ == "__main__":
    print(run(spin() if sys.argv[1:] else graph, journal="j.db"))
"""


@pytest.mark.long
def test_a_script_and_a_graph_file_can_use_processes(tmp_path):
    (tmp_path / "crunch.py").write_text(CRUNCH)
    assert subprocess.check_output([sys.executable, "crunch.py"], cwd=tmp_path, text=True) == "30\n"
    assert dagflow("run", "--graph", "crunch.py", cwd=tmp_path).stdout == "30\n"


def test_a_child_does_not_outlive_a_killed_parent(tmp_path):
    (tmp_path / "crunch.py").write_text(CRUNCH)
    with subprocess.Popen([sys.executable, "crunch.py", "spin"], cwd=tmp_path) as parent:
        eventually((note := tmp_path / "note").exists)
        parent.kill()
    eventually(lambda: is_gone(note))
