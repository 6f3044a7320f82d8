"""What only a cluster has: queues, limits, and processes that die."""

import asyncio
import json
import os
import signal
import subprocess
import threading
import zlib
from dataclasses import replace
from datetime import timedelta
from functools import reduce

import pytest
from temporalio.testing import ActivityEnvironment

from dagflow import Budget, DagflowError, GraphError, Run, RunError, approval, run, settle, task
from dagflow._temporal import worker as temporal_worker
from dagflow.cluster import Temporal
from tests.cli.test_running import on, script
from tests.support.cli import COMMAND, ROOT, dagflow, environment
from tests.support.model_server import ModelServer
from tests.support.programs import complete
from tests.support.service import serving
from tests.support.temporal import Server, free_port, workers
from tests.temporal import jobs
from tests.temporal.jobs import add, echo, held, logged
from tests.temporal.test_both_drivers import states, until

JOBS = ("--graph", jobs.__file__)


def history(cluster, id):
    """Temporal's own record of the run's newest workflow."""

    async def fetch():
        return await (await cluster._connection.client()).get_workflow_handle(id).fetch_history()

    return cluster._connection.call(fetch()).events


def test_killing_a_worker_the_client_and_the_server_loses_and_repeats_nothing(program, tmp_path):
    folders = [tmp_path / name for name in ("worker", "client", "server")]
    client = tmp_path / "client.py"
    client.write_text(
        "import sys\n"
        "from dagflow import Run\n"
        "from dagflow.cluster import Temporal\n"
        "from tests.temporal.test_temporal import stages\n"
        "Run(stages(sys.argv[2]), cluster=Temporal(sys.argv[1], heartbeat=4), id='r').result()\n"
    )
    for folder in folders:
        folder.mkdir()
    with (
        Server(program("temporal"), tmp_path) as server,
        workers(server.address, tmp_path, *JOBS, count=2) as running,
    ):
        command = [COMMAND[0], client, server.address, tmp_path]
        first = subprocess.Popen(command, env=environment(PYTHONPATH=str(ROOT)))
        cluster = Temporal(server.address, heartbeat=4)

        def pid_of(node, attempt=1):
            waiting = threading.Event()
            while not waiting.wait(0.1):  # Until the other process has started the run.
                if cluster._connection.call(cluster._connection.describe("r")):
                    waiting.set()
            events = Run.load(cluster, "r").events()
            wanted = ("emitted", node, True)
            return next(e for e in events if (e.kind, e.node, e.attempt >= attempt) == wanted)

        victim = pid_of("held").data["data"]
        os.kill(victim, signal.SIGKILL)
        assert pid_of("held", 2).data["data"] in {p.pid for p in running} - {victim}
        (folders[0] / "open").touch()

        pid_of("held#2")
        first.kill()
        first.wait()
        (folders[1] / "open").touch()

        pid_of("held#3")
        again = Run(stages(tmp_path), cluster=cluster, id="r").start()
        server.kill()
        (folders[2] / "open").touch()
        server.start()
        assert again.result() == "end"
    assert (tmp_path / "calls").read_text().split() == ["worker", "client", "server", "end"]


def stages(folder):
    node = None
    for stage in ("worker", "client", "server"):
        node = held(f"{folder}/{stage}", logged(str(folder), stage, node))
    return logged(str(folder), "end", node)


def test_a_task_that_kills_its_worker_fails_and_its_neighbours_go_on(server, tmp_path):
    cluster = Temporal(server.address, queue="deadly", heartbeat=2)
    with workers(server.address, tmp_path, *JOBS, "--skip", "risky", queue="deadly"):
        graph = [jobs.risky(True).otherwise("spare"), jobs.risky(False)]
        r, beside = (Run(g, cluster=cluster).start() for g in (graph, jobs.risky(False)))
        for _ in range(5):
            with workers(server.address, tmp_path, *JOBS, "--only", "risky", queue="deadly") as [w]:
                assert w.wait() == 137
        with workers(server.address, tmp_path, *JOBS, "--only", "risky", queue="deadly"):
            assert (r.result(), beside.result()) == (["spare", "survived"], "survived")
    assert r.nodes["risky"].error.type == "ProcessDied"
    assert "died 5 times" in r.nodes["risky"].error.message


@pytest.mark.parametrize("stop", ["SIGTERM", "SIGINT"])
def test_a_worker_that_is_shut_down_counts_as_no_death(stop, server, tmp_path):
    cluster = Temporal(server.address, queue=stop)
    r = Run(held(str(tmp_path), "done"), cluster=cluster)
    with workers(server.address, tmp_path, *JOBS, queue=stop, count=2) as running:
        pid = until(r, "emitted").data["data"]
        [leaving] = [process for process in running if process.pid == pid]
        leaving.send_signal(signal.Signals[stop])
        leaving.wait()
        (tmp_path / "open").touch()
        assert r.result() == "done"
    assert r.nodes["held"].attempts == 2
    assert "lost" not in {event.kind for event in r.events()}


@pytest.mark.timeout(600)
def test_more_tasks_than_may_be_pending_finish(cluster):
    size = int(os.environ.get("DAGFLOW_TEST_NODES", 1100))
    r = Run(add(*[echo(number) for number in range(size)]), cluster=cluster)
    assert r.result() == sum(range(size))
    assert {record.attempts for record in r.nodes.values()} == {1}
    assert Run.load(cluster, r.id).progress.succeeded == size + 1


def test_large_values_pass_and_a_long_history_is_handed_over(cluster):
    text = jobs.noise._definition.fn(2_000_000)
    big = [jobs.noise(5_000_000 + n) for n in (0, 2, 4)]
    r = Run([jobs.length(echo(text)), *map(jobs.length, big)], cluster=cluster)
    assert r.result() == [2_000_000, 5_000_000, 5_000_002, 5_000_004]
    assert r.nodes["noise"].value == jobs.noise._definition.fn(5_000_000)
    first = history(cluster, r.id)[0].workflow_execution_started_event_attributes
    assert first.continued_execution_run_id


def test_a_run_is_the_same_across_many_handovers(server, tmp_path):
    def graph():
        failing = settle([jobs.flaky([429]), jobs.fail().otherwise(jobs.count_up(0, 3))])
        return [approval(jobs.PATTERNS["stream"]("Q")), failing]

    cluster, env = Temporal(server.address, queue="restless"), {"PYTHONPATH": str(ROOT)}
    restless = ("--graph", ROOT / "tests/temporal/restless.py")
    with workers(server.address, tmp_path, *restless, queue="restless", env=env):
        there, here = (Run(graph(), budget=Budget(calls=20), cluster=c) for c in (cluster, None))
        assert complete(there) == complete(here)
    assert there.usage == here.usage
    assert states(there) == states(here)
    assert len(history(cluster, there.id)) < 30


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda: jobs.noise(17_000_000), "is 17 MB, and a cluster takes 16 MB"),
        (lambda: jobs.a_lock(), "a lock cannot travel"),
        (lambda: jobs.with_closure(1), "is made inside a flow"),
        (lambda: task(lambda: 1, name="stranger")(), "the worker has no task"),
        (lambda: jobs.twins[0](), "two tasks are both called"),
        (lambda: jobs.make_closure(2)(), "other instructions or captured values"),
    ],
)
def test_what_a_worker_cannot_do_fails_the_run_with_the_fix(graph, message, cluster):
    with pytest.raises(RunError, match=message):
        run(graph(), cluster=cluster)


def test_a_run_that_outgrows_the_cluster_fails_and_keeps_its_work(cluster):
    graph = reduce(lambda node, _: echo(node), range(5), echo("x" * 12_000_000))
    r = Run(graph, cluster=cluster)
    with pytest.raises(RunError, match="a cluster takes 32 MB"):
        r.result()
    assert r.progress.succeeded == 3


def test_a_terminated_workflow_is_a_failed_run_that_can_be_reopened(cluster, tmp_path):
    def graph():
        return held(str(tmp_path), logged(str(tmp_path), "once"))

    async def terminate():
        await (
            (await cluster._connection.client())
            .get_workflow_handle(r.id)
            .terminate(reason="by hand")
        )

    r = Run(graph(), cluster=cluster)
    until(r, "emitted")
    cluster._connection.call(terminate())
    with pytest.raises(RunError, match="Temporal ended the run: by hand"):
        r.result()
    (tmp_path / "open").touch()
    assert run(graph(), cluster=cluster, id=r.id, retry_failed=True) == "once"
    assert (tmp_path / "calls").read_text() == "once\n"


def test_what_cannot_be_sent_is_refused_before_any_connection(tmp_path):
    nowhere = Temporal(f"127.0.0.1:{free_port()}")
    with pytest.raises(GraphError, match="in a call of 'echo': a lock cannot travel"):
        Run(echo(threading.Lock()), cluster=nowhere)
    with pytest.raises(GraphError, match="leave out journal="):
        Run(echo(), cluster=nowhere, journal=tmp_path / "runs.db")
    with pytest.raises(GraphError, match="50,001 nodes"):
        Run([echo() for _ in range(50_000)], cluster=nowhere)
    with pytest.raises(DagflowError, match="temporal server start-dev"):
        run(echo(), cluster=nowhere)


def test_a_run_that_could_not_start_tries_again_when_asked(cluster):
    r = Run(echo(1), cluster=Temporal(cluster.address, namespace="absent"))
    for _ in range(2):
        with pytest.raises(DagflowError, match="answered: Namespace absent"):
            r.start()


def test_a_queue_that_nobody_serves_is_reported_until_a_worker_comes(server, tmp_path, caplog):
    cluster = Temporal(server.address, queue="kinds")
    with workers(server.address, tmp_path, *JOBS, "--skip", "trainer", queue="kinds"):
        r = Run([jobs.trainer(), echo(1)], cluster=cluster).start()
        event = until(r, "unserved")
        assert (event.node, event.data["queue"]) == ("trainer", "kinds.trainer")
        assert "kinds.trainer" in caplog.text
        with workers(server.address, tmp_path, *JOBS, "--only", "trainer", queue="kinds") as [own]:
            assert r.result() == [own.pid, 1]
    assert Run.load(cluster, r.id).result() == r.result()  # With no worker left.


def test_the_command_line_and_the_service_need_no_key_and_none_is_recorded(server, tmp_path):
    key = "sk-only-on-the-worker"
    where = {"DAGFLOW_CLUSTER": server.address, "DAGFLOW_QUEUE": "team"}

    def cli(*words, **options):
        return dagflow(*words, cwd=tmp_path, env=where, **options)

    with ModelServer(script, key=key) as model:
        env = on(model) | {"OPENAI_API_KEY": key, "JOB_KEY": key}
        with workers(server.address, tmp_path, *JOBS, queue="team", env=env):
            paused = cli("run", "解释潮汐", "--approve-plan", "--id", "tides", expect=3)
            assert f"dagflow approve tides approve-plan --cluster {server.address}" in paused.stderr
            cli("approve", "tides")
            assert cli("resume", "tides").stdout.startswith("潮汐")
            assert "moon" in cli("draw", "tides").stdout
            listed = {run["id"]: run["status"] for run in json.loads(cli("runs", "--json").stdout)}
            assert "tides" in listed
            cluster = Temporal(server.address, queue="team")
            assert run(jobs.flaky([429]), cluster=cluster, id="flaky") == 2
            with serving(tmp_path, env=where) as service:
                id = service.submit(goal="Explain tides", approve_plan=True)
                assert service.stopped(id)["status"] == "paused"
                service.post(f"/runs/{id}/approve").raise_for_status()
                assert service.result(id)["answer"].startswith("潮汐")
    recorded = []
    for event in [*history(cluster, "tides"), *history(cluster, "flaky")]:
        results = event.activity_task_completed_event_attributes.result.payloads
        orders = event.activity_task_scheduled_event_attributes.input.payloads
        packed = [p.data for p in (*results, *orders) if p.metadata["encoding"] == b"binary/plain"]
        recorded += [event.SerializeToString(), *map(zlib.decompress, filter(None, packed))]
    assert any(b"status 429" in text for text in recorded)
    assert not any(key.encode() in text for text in recorded)


def test_the_address_comes_from_temporals_own_variable(server, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
    assert (Temporal().address, Temporal("given:1").address) == (server.address, "given:1")


def test_a_task_sends_four_heartbeats_in_each_timeout(monkeypatch):
    beats, pauses, enough = [], [], asyncio.Event()

    async def sleep(seconds):
        pauses.append(seconds)
        if len(pauses) == 3:
            enough.set()
            await asyncio.Event().wait()

    async def beating():
        async with temporal_worker._heartbeats():
            await enough.wait()

    monkeypatch.setattr(asyncio, "sleep", sleep)
    environment = ActivityEnvironment()
    environment.info = replace(environment.info, heartbeat_timeout=timedelta(seconds=120))
    environment.on_heartbeat = lambda: beats.append(sum(pauses))
    asyncio.run(environment.run(beating))
    assert beats == [30, 60]
