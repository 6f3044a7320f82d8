import asyncio
import contextvars
import gc
import logging
import subprocess
import sys
import threading
import weakref

import anyio
import pytest

from dagflow import GraphError, Retry, Run, RunError, arun, current, flow, run, settle, task
from tests.support.tasks import echo, inc, job, statuses

user = contextvars.ContextVar("user", default=None)


def gate():
    """A plain task that says when it has started, and returns when told to."""
    entered, release = threading.Event(), threading.Event()

    def held():
        entered.set()
        assert release.wait(60)
        return "released"

    return held, entered, release


@pytest.mark.anyio
@pytest.mark.parametrize("journal", [False, True])
async def test_async_and_plain_tasks_run_on_either_backend(journal, tmp_path):
    graph = task(sum)([inc(1), task(lambda: 3)()])
    assert await arun(graph, journal=tmp_path / "runs.db" if journal else None) == 5


@pytest.mark.anyio
async def test_run_works_under_a_running_loop():
    assert run(inc(1)) == 2


def test_a_blocking_call_inside_an_async_task_is_refused_rather_than_deadlocking():
    @task
    async def nested():
        return run(inc(1))

    with pytest.raises(RunError, match="use arun"):
        run(nested())
    assert run(task(lambda: run(inc(1)))()) == 2


@pytest.mark.anyio
async def test_context_reaches_each_task_and_does_not_leak():
    def look(_):
        seen = user.get()
        user.set("leaked")
        return seen

    async def alook(before):
        return look(before)

    user.set("caller")
    graph = task(alook)(task(look)(flow(look)(task(look)(task(alook)(None)))))
    for r in (Run(graph), Run(graph).start()):
        await r.aresult()
        assert {record.value for record in r.nodes.values()} == {"caller"}


def test_a_started_run_can_be_polled_and_followed():
    held, entered, release = gate()
    r = Run(echo([inc(1), task(held)()])).start()
    next(event for event in r.events() if event.kind == "succeeded")
    assert entered.wait(60)
    assert (r.status, str(r.progress), r.nodes["held"].status) == ("running", "1/3", "running")
    release.set()
    events = list(r.events())
    assert [e.seq for e in events] == sorted({e.seq for e in events})
    assert (events[0].kind, events[-1].kind) == ("run_started", "run_succeeded")
    assert list(r.events(after=events[-2].seq)) == events[-1:]
    assert r.result() == [2, "released"]


def test_current_gives_the_node_a_stable_key_and_a_way_to_emit():
    keys = []

    @task(retry=Retry(1, backoff=0))
    def report():
        keys.append(current().key)
        current().emit({"try": current().attempt})
        assert current().attempt == 2
        return current().node

    r = Run([report(), report()], limit=1)
    assert r.result() == ["report", "report#2"]
    emitted = [e.data["data"] for e in r.events() if e.kind == "emitted" and e.node == "report"]
    assert emitted == [{"try": 1}, {"try": 2}]
    assert sorted(map(keys.count, set(keys))) == [2, 2]
    with pytest.raises(GraphError, match="inside a running task"):
        current()


def test_plain_functions_share_64_threads_unless_the_limit_is_higher():
    meet = task(threading.Barrier(64).wait)
    r = Run([meet(60) for _ in range(128)])
    r.result()
    assert sum(event.kind == "queued" for event in r.events()) == 64
    meet = task(threading.Barrier(100).wait)
    assert len(run([meet(60) for _ in range(100)], limit=100)) == 100


@pytest.mark.anyio
async def test_cancel_awaits_cleanup_and_keeps_finished_values():
    entered, cleaned = anyio.Event(), []

    @task
    async def forever(_):
        try:
            entered.set()
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.lowlevel.checkpoint()
                cleaned.append(current().cancelled)

    async with Run(echo(forever(inc(1)))) as r:
        await entered.wait()
        r.cancel()
    assert statuses(r) == {"inc": "succeeded", "forever": "cancelled", "echo": "cancelled"}
    assert (cleaned, r.nodes["inc"].value) == ([True], 2)
    with pytest.raises(RunError, match="was cancelled"):
        await r.aresult()


@pytest.mark.anyio
@pytest.mark.parametrize("how", ["scope", "error"])
@pytest.mark.parametrize("journal", [False, True])
async def test_an_interrupted_run_goes_on_where_it_stopped(how, journal, tmp_path):
    entered, calls = anyio.Event(), []

    @task
    async def step(name, *_):
        calls.append(name)
        if calls == ["a", "b"]:
            entered.set()
            await anyio.sleep_forever()
        return name

    r = Run(step("b", step("a")), journal=tmp_path / "runs.db" if journal else None)
    if how == "scope":
        async with anyio.create_task_group() as group:
            group.start_soon(r.aresult)
            await entered.wait()
            group.cancel_scope.cancel()
    else:
        with pytest.raises(KeyError):  # Not wrapped in a group.
            async with r:
                await entered.wait()
                raise KeyError
    assert (r.status, r.nodes["step#2"].status) == ("pending", "pending")
    assert (await r.aresult(), calls) == ("b", ["a", "b", "b"])


def test_a_loop_that_shuts_down_leaves_the_run_resumable():
    entered = asyncio.Event()

    @task
    async def once():
        if not entered.is_set():
            entered.set()
            await anyio.sleep_forever()
        return "again"

    r = Run(once())

    async def main():
        left_behind = asyncio.create_task(r.aresult())
        await entered.wait()
        return left_behind

    asyncio.run(main())
    assert r.result() == "again"


def test_a_run_can_be_cancelled_before_it_starts():
    r = Run(inc(1))
    r.cancel()
    assert (r.status, statuses(r)) == ("cancelled", {"inc": "cancelled"})


def test_a_thread_past_its_timeout_keeps_its_tasks_slot_but_not_the_runs():
    release, order = threading.Event(), []

    @task(limit=1)
    def blocking(name):
        if name == "stuck":
            assert release.wait(60)
            order.append(current().cancelled)
        order.append(name)
        return name

    stuck = blocking.options(timeout=0.2, priority=2)("stuck")
    graph = settle([stuck, blocking.options(priority=1)("next"), task(release.set)()])
    late, following, _ = run(graph, limit=1)
    assert (late.error.type, late.value, following.value) == ("TimeoutError", None, "next")
    assert order == [True, "stuck", "next"]


def test_the_process_exits_although_a_function_hangs():
    script = (
        "import threading, dagflow as d;"
        "print(d.run(d.task(threading.Event().wait, timeout=0.05)().otherwise('went on')))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60) == b"went on\n"


@pytest.mark.anyio
async def test_callbacks_see_every_event_and_cannot_harm_the_run(caplog):
    seen, results = [], []

    async def on_event(event):
        await anyio.lowlevel.checkpoint()
        seen.append(event)
        raise ValueError("from on_event")

    def on_done(ended):
        results.append(ended.result())
        raise ValueError("from on_done")

    r = Run(inc(inc(1)), on_event=on_event, on_done=on_done)
    assert await r.aresult() == await r.aresult() == 3
    assert (seen, results) == ([event async for event in r.aevents()], [3])
    assert "from on_event" in caplog.text
    assert "from on_done" in caplog.text


def test_events_are_logged_without_their_values(caplog):
    with caplog.at_level(logging.DEBUG, "dagflow"):
        run(job("a", echo("private"), fails=True).otherwise(0), id="r")
    assert "run r: failed 'a'" in caplog.text
    assert "private" not in caplog.text


@pytest.mark.long
def test_keep_values_false_frees_a_value_once_its_consumers_end():
    class Big: ...

    made = []

    @task
    async def make(_):
        gc.collect()
        big = Big()
        made.append(weakref.ref(big))
        assert sum(ref() is not None for ref in made) <= 2
        return big

    loop = flow(lambda big, left: loop(make(big), left - 1) if left else big)
    assert isinstance(run(make(make(loop(make(make(None)), 0))), keep_values=False), Big)
    early = echo(1)
    with pytest.raises(RunError, match="was freed"):
        run(flow(lambda _: echo(early))(echo(early)), keep_values=False)


def test_importing_dagflow_loads_nothing_heavy():
    script = "import sys, dagflow; print(*{'openai', 'networkx', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
