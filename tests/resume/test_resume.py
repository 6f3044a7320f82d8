import itertools
import os
import random
import signal
import subprocess
import sys

import anyio
import pytest

from dagflow import (
    GraphError,
    JournalError,
    Paused,
    Retry,
    Run,
    RunError,
    approval,
    current,
    flow,
    run,
    settle,
    task,
)
from dagflow._journal.database import insert
from dagflow._journal.store import Store
from dagflow._journal.writer import Writer
from tests.support import programs, sagas
from tests.support.postgres import end_leases
from tests.support.tasks import echo, inc, job
from tests.support.world import world

TABLES = ("runs", "events", "texts", "requests", "wakeups")


@pytest.fixture
def stops(monkeypatch, journal):
    """Call it around a run. It gives its result, and the journal as it was after each write."""
    commit, db = Writer._commit, Store.at(journal).db

    def during(action):
        states = []

        def copying(writer, work):
            commit(writer, work)
            states.append(db.write([(f"SELECT * FROM {table}", ()) for table in TABLES]))

        with monkeypatch.context() as patch:
            patch.setattr(Writer, "_commit", copying)
            return action(), states

    return during


def put_back(journal, state):
    changes = [(f"DELETE FROM {table}", ()) for table in TABLES]
    changes += [each for pair in zip(TABLES, state, strict=True) for each in insert(*pair)]
    Store.at(journal).db.write(changes)
    return journal


def recorded(journal, id):
    try:
        nodes = Run.load(journal, id).nodes
    except JournalError as error:
        assert "there is no" in str(error)
        return set()
    return {id for id, record in nodes.items() if record.status in ("succeeded", "failed")}


@pytest.mark.parametrize(
    ("journal", "seed"), [*(("sqlite", n) for n in range(6)), ("postgres", 2)], indirect=["journal"]
)
@pytest.mark.long
def test_a_run_stopped_after_any_write_resumes_to_the_same_result(seed, stops, journal):
    calls = []

    def complete(path):
        calls.clear()
        return programs.complete(
            Run(programs.build(seed, calls.append), journal=path, id="r", limit=2)
        )

    expected = complete(None)
    result, states = stops(lambda: complete(journal))
    assert result == expected
    assert len(states) > 10
    for state in states:
        copy = put_back(journal, state)
        done = recorded(copy, "r")
        assert complete(copy) == expected
        assert not done.intersection(calls)


@pytest.mark.long
def test_a_run_stopped_after_any_write_still_undoes_each_effect_once(stops, journal, tmp_path):
    def complete(path):
        r = Run(sagas.graph(1, tmp_path), journal=path, id="r")
        r.fast_forward(60)
        for number in range(sagas.SIGNALS):
            r.send("number", number, key=str(number))
        r.fast_forward(60)
        return r

    effects = tmp_path / "effects"
    r, states = stops(lambda: complete(journal))
    lines = effects.read_text().splitlines(keepends=True)
    sagas.check(r, tmp_path)
    for state in states[::3]:
        copy = put_back(journal, state)
        nodes = Run.load(copy, "r").nodes.values()
        done = {("do", n.id) for n in nodes if n.status == "succeeded"}
        done |= {("undo", n.id) for n in nodes if n.reason == "undone"}
        effects.write_text("".join(line for line in lines if (*line.split()[:2],) in done))
        sagas.check(complete(copy), tmp_path)
        assert sorted(effects.read_text().splitlines(keepends=True)) == sorted(lines)


@pytest.mark.timeout(900)
@pytest.mark.long
def test_a_process_killed_at_random_moments_resumes_to_the_same_result(tmp_path, journal):
    kills, seed, chance = int(os.environ.get("DAGFLOW_TEST_KILLS", "15")), 0, random.Random(0)
    calls, kills = tmp_path / "calls", kills // 3 if isinstance(journal, str) else kills
    while kills > 0:
        seed += 1
        expected = programs.complete(Run(programs.build(seed, lambda _: None)))
        for deaths in itertools.count():
            done = recorded(journal, str(seed))
            calls.write_text("")
            command = [sys.executable, programs.__file__, str(seed), journal, calls]
            with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
                process.stdout.readline()
                try:
                    # A fifth death could fail the task that was running at all five.
                    process.wait(chance.uniform(0, 0.6) if kills > 0 and deaths < 4 else None)
                except subprocess.TimeoutExpired:
                    process.kill()
                output = process.stdout.read()
            end_leases(journal)
            assert not done.intersection(calls.read_text().split())
            if process.returncode != -signal.SIGKILL:
                break
            kills -= 1
        assert (process.returncode, output.strip()) == (0, str(expected))


def test_a_result_is_on_disk_before_its_dependent_starts(journal):
    look = task(lambda _: Run.load(journal, "r").nodes["inc"].value)
    assert run(look(inc(1)), journal=journal, id="r") == 2


def test_a_crash_uses_no_retry_and_keeps_the_idempotency_key(stops, journal):
    keys = set()

    @task(retry=Retry(1, backoff=0))
    def failing():
        keys.add(current().key)
        raise ValueError

    def failures(path):
        r = Run(settle([failing()]), journal=path, id="r")
        r.result()
        return [event.kind for event in r.events() if event.kind in ("retrying", "failed")]

    for state in stops(lambda: failures(journal))[1]:
        assert failures(put_back(journal, state)) == ["retrying", "failed"]
    assert len(keys) == 1


def test_an_early_quorum_resumes_with_the_same_winner(journal):
    def winners(path, slow):
        racers = [task(_sleep_if)(name, slow) for name in "ab"]
        return [o.value for o in run(settle(racers, need=1, early=True), journal=path, id="r")]

    assert winners(journal, world(name="a")) == winners(journal, world(name="b")) == [None, "b"]


async def _sleep_if(name, slow):
    if name == slow.name:
        await anyio.sleep_forever()
    return name


def shaped(number=1, inner=inc, extra=False, returned="x"):
    sub = flow(lambda value: [inner(value), *([inc(9)] if extra else [])], name="sub")
    constant = flow(lambda: returned, name="constant")
    return task(_must_not_run)(approval([sub(inc(number)), constant()]))


def _must_not_run(_):
    raise AssertionError


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"number": 2}, "'inc' has other arguments"),
        ({"inner": echo}, "'sub/echo' is new"),
        ({"inner": echo.options(name="inc")}, "'sub/inc' has other arguments, or calls another"),
        ({"inner": lambda value: 1 / 0}, "'sub'"),
        ({"inner": lambda value: value}, "'sub'"),
        ({"extra": True}, "'sub/inc#2' is new"),
        ({"returned": "y"}, "'constant' returns something else"),
    ],
)
def test_a_changed_graph_is_refused_before_anything_runs(change, named, journal):
    with pytest.raises(Paused):
        run(shaped(), journal=journal, id="r")
    Run.load(journal, "r").approve("approval")
    before = list(Run.load(journal, "r").events())
    with pytest.raises(JournalError, match=named):
        run(shaped(**change), journal=journal, id="r")
    assert list(Run.load(journal, "r").events()) == before


class Counted:
    """Named steps that record their calls, and fail while they are in `broken`."""

    def __init__(self, *broken):
        self.calls, self.broken = [], set(broken)

    def __call__(self, name, *inputs):
        outside = world(steps=self)

        def step(*values):
            outside.steps.calls.append(name)
            if name in outside.steps.broken:
                raise ValueError(name)
            return f"{name}({','.join(map(str, values))})"

        return task(step, name=name)(*inputs)

    def take(self):
        calls, self.calls = sorted(self.calls), []
        return calls


def test_a_failed_run_reopens_only_with_retry_failed(journal):
    step = Counted("b", "absorbed")

    def graph():
        spare = step("absorbed").otherwise(step("spare"))
        return step("end", flow(lambda a: step("b", a))(step("a")), spare)

    for _ in range(2):
        with pytest.raises(RunError, match="'lambda/b' failed") as caught:
            run(graph(), journal=journal, id="r")
    assert "raise ValueError(name)" in caught.value.__notes__[0]
    assert step.take() == ["a", "absorbed", "b", "spare"]
    with pytest.raises(RunError):
        run(graph(), journal=journal, id="r", retry_failed=True)
    step.broken.clear()
    for retry in (True, False):
        assert run(graph(), journal=journal, id="r", retry_failed=retry) == "end(b(a()),spare())"
    assert step.take() == ["b", "b", "end"]
    loaded = Run.load(journal, "r")
    assert (loaded.progress.failed, loaded.progress.skipped, loaded.status) == (1, 0, "succeeded")


@pytest.mark.parametrize("built_on", [False, True])
def test_a_settled_failure_is_retried_unless_finished_work_built_on_it(built_on, journal):
    step = Counted("b", "end")

    def graph():
        oks = flow(lambda outcomes: [o.ok for o in outcomes])(settle([step("a"), step("b")]))
        return step("end", step("middle", oks) if built_on else oks)

    with pytest.raises(RunError):
        run(graph(), journal=journal, id="r")
    step.broken.clear()
    step.take()
    result = run(graph(), journal=journal, id="r", retry_failed=True)
    assert result == ("end(middle([True, False]))" if built_on else "end([True, True])")
    assert step.take() == (["end"] if built_on else ["b", "end"])


def test_a_mended_flow_and_a_cancelled_run_can_be_reopened(journal):
    def graph(divisor):
        return flow(lambda value: approval(value // divisor))(inc(5))

    with pytest.raises(RunError, match="ZeroDivisionError"):
        run(graph(0), journal=journal, id="r")
    for _ in range(2):
        Run.load(journal, "r").cancel()
        r = Run(graph(2), journal=journal, id="r", retry_failed=True)
        with pytest.raises(Paused):
            r.result()
    r.approve(r.waiting[0].id)
    assert r.result() == run(graph(2), journal=journal, id="r") == 3


def test_redo_runs_only_those_nodes_and_what_they_change(journal):
    step = Counted()

    def graph(literal=0, constant=0):
        sub = flow(lambda a: step("write", a), name="sub")(step("a", literal))
        return step("end", sub, step("side", flow(lambda: constant)()))

    first = run(graph(), journal=journal, id="r")
    step.take()
    for redo in ("write", "sub", "sub/write"):
        assert run(graph(), journal=journal, id=redo, reuse="r", redo=[redo]) == first
        assert step.take() == ["write"]
    assert Run.load(journal, "sub").nodes["a"].reason == "reused"
    assert run(graph(), journal=journal, id="sub") == first
    assert run(graph(literal=1), journal=journal, reuse="sub") == "end(write(a(1)),side(0))"
    assert step.take() == ["a", "end", "write"]
    assert run(graph(constant=1), journal=journal, reuse="r") == "end(write(a(0)),side(1))"
    assert step.take() == ["end", "side"]
    with pytest.raises(GraphError, match="did you mean 'write'"):
        run(graph(), journal=journal, reuse="r", redo=["wirte"])
    with pytest.raises(JournalError, match="no run 'nope'"):
        run(graph(), journal=journal, reuse="nope")


def test_a_loaded_run_needs_no_user_code(journal):
    run(settle([job("a"), job("b", fails=True)]), journal=journal, id="r", title="标题")
    old = Run.load(journal, "r")
    assert [outcome["status"] for outcome in old.result()] == ["succeeded", "failed"]
    assert (old.nodes["a"].value, old.nodes["b"].error.message) == ("a", "b broke")
    assert "标题" in old.to_dot()


def test_ctrl_c_leaves_the_run_resumable(journal):
    script = """if True:
        import sys, anyio, dagflow
        @dagflow.task
        async def step(name, *_):
            print(name, flush=True)
            if name == "b" and sys.argv[2] == "hang":
                try:
                    await anyio.sleep_forever()
                finally:
                    print("cleaned", flush=True)
        dagflow.run(step("b", step("a")), journal=sys.argv[1], id="r")
    """
    command = [sys.executable, "-c", script, journal]
    with subprocess.Popen(
        [*command, "hang"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        assert [process.stdout.readline() for _ in "ab"] == [b"a\n", b"b\n"]
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == b"cleaned\n"
    assert Run.load(journal, "r").status == "pending"
    assert subprocess.check_output([*command, "go"]) == b"b\n"
