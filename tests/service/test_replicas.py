"""Several services on one PostgreSQL database."""

import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx2
import pytest

from dagflow import Run
from tests.service.test_service import SERVED
from tests.support.postgres import Postgres
from tests.support.service import eventually, serving
from tests.support.temporal import workers

NAMES = ("chain", "dictate", "ordering", "napping", "stuck")
GRAPHS = [word for name in NAMES for word in ("--graph", f"{SERVED}:{name}")]


@contextmanager
def replicas(count, folder, journal, *flags, env=None):
    """They start together."""
    each = [serving(folder, *GRAPHS, "--journal", journal, *flags, env=env) for _ in range(count)]
    with ExitStack() as stack:
        with ThreadPoolExecutor(count) as pool:
            started = [*pool.map(stack.enter_context, each)]
        yield started


@pytest.mark.long
def test_any_replica_answers_for_any_run(tmp_path, postgres, hook):
    host, heard = hook
    told = {"callback": f"http://{host}/", "callback_on_pause": True}
    with replicas(2, tmp_path, postgres.journal(), "--callback-host", host) as (one, two):
        id = one.submit(graph="dictate", input={"gate": "open"})
        streams = [replica.events(id) for replica in (one, two)]
        for word in ("one", "two"):
            for stream in streams:
                assert next(e for e in stream if e["kind"] == "token")["data"]["text"] == word
            (tmp_path / "open").touch()
        assert [[*stream][-1]["kind"] for stream in streams] == ["run_succeeded"] * 2

        id = one.submit(graph="ordering", **told)
        assert heard()[1]["signals"] == ["paid"]
        two.post(f"/runs/{id}/signals/paid", json=5).raise_for_status()
        assert heard()[1]["waiting"] == one.stopped(id)["waiting"] != []
        one.post(f"/runs/{id}/approve", json={"value": 6}).raise_for_status()
        assert heard()[1]["value"] == two.result(id)["value"] == 6

        id = one.submit(graph="stuck", goal="x", **told)
        two.until(id, "started")
        two.post(f"/runs/{id}/cancel").raise_for_status()
        assert heard()[1]["status"] == one.stopped(id)["status"] == "cancelled"

        ids = [one.submit(graph="napping", input={"seconds": 0.3}, **told) for _ in range(8)]
        assert sorted(heard()[0] for _ in ids) == sorted(ids)


@pytest.mark.long
def test_three_replicas_under_load_survive_a_kill_a_freeze_and_a_database_restart(tmp_path):
    accepted, enough, numbers = {}, threading.Event(), itertools.count()

    def keep_submitting(replica):
        while not enough.wait(0.15):
            body = {"graph": "chain", "input": {"run": (name := f"load-{next(numbers)}")}}
            with suppress(httpx2.HTTPError):
                accepted[name] = replica.post("/runs", json=body).raise_for_status().json()["id"]

    def hold_a_run_on(replica):
        """Another replica may be first to claim one."""
        while True:
            name = f"held-{next(numbers)}"
            id = accepted[name] = replica.submit(graph="chain", input={"run": name, "gate": "open"})
            if replica.until(id, "emitted", node="link#2")["data"]["data"] == replica.process.pid:
                return id

    def await_more_runs():
        count = len(accepted) + 6
        eventually(lambda: len(accepted) >= count)

    with (
        Postgres() as database,
        replicas(3, tmp_path, journal := database.journal(lease=2)) as three,
        ThreadPoolExecutor(3) as clients,
    ):
        killed, frozen, spared = three
        try:
            load = [clients.submit(keep_submitting, replica) for replica in three]
            held = [hold_a_run_on(killed), hold_a_run_on(frozen)]
            killed.process.kill()
            frozen.process.send_signal(signal.SIGSTOP)
            for id in held:
                spared.until(id, "emitted", node="link#2", data={"data": spared.process.pid})
            (tmp_path / "open").touch()  # So the frozen one has a result to write when it returns.
            frozen.process.send_signal(signal.SIGCONT)
            await_more_runs()
            database.crash()
            assert spared.get("/ready").status_code == 503
            database.start()
            await_more_runs()
        finally:
            enough.set()
            frozen.process.send_signal(signal.SIGCONT)
        for client in load:
            client.result()
        assert {frozen.stopped(id)["status"] for id in accepted.values()} == {"succeeded"}
        assert [frozen.result(id)["value"][1:] for id in held] == [[spared.process.pid] * 2] * 2
        attempts = [line.split() for line in (tmp_path / "attempts").read_text().splitlines()]
        for name, id in accepted.items():
            check_history(Run.load(journal, id), [rest for run, *rest in attempts if run == name])


def check_history(run, attempts):
    pids = {(node, int(attempt)): int(pid) for node, attempt, pid in attempts}
    assert len(pids) == len(attempts)
    owner, finished = None, []
    for event in run.events():
        if event.kind in ("run_started", "run_resumed"):
            owner = None
        elif event.kind in ("emitted", "succeeded"):
            owner = owner or pids[event.node, event.attempt]
            assert pids[event.node, event.attempt] == owner, "two owners wrote"
        if event.kind == "succeeded":
            assert (event.node, event.attempt + 1) not in pids, "a recorded task ran again"
            finished.append(owner)
    assert finished == run.result()


@pytest.mark.long
def test_replicas_share_their_list_of_a_clusters_runs(tmp_path, postgres, server, hook):
    host, heard = hook
    flags, env = ("--cluster", server.address, "--callback-host", host), {"DAGFLOW_QUEUE": "shared"}
    with (
        workers(server.address, tmp_path, *GRAPHS, queue="shared"),
        replicas(2, tmp_path, postgres.journal(lease=2), *flags, env=env) as (one, two),
    ):
        id = one.submit(graph="chain", input={"gate": "open"}, callback=f"http://{host}/")
        two.until(id, "emitted", node="link#2")
        assert [(run["id"], run["status"]) for run in two.get("/runs").json()] == [(id, "running")]
        one.process.kill()
        (tmp_path / "open").touch()
        assert heard()[1].items() >= {"id": id, "status": "succeeded"}.items()
        assert two.get("/runs?status=succeeded").json()[0]["id"] == id
        id = two.submit(graph="napping", input={"seconds": 600})
        two.post(f"/runs/{id}/cancel").raise_for_status()
        assert two.stopped(id)["status"] == "cancelled"
