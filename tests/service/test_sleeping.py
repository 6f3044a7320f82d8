"""The service wakes runs, takes signals, tells of pauses and undoes."""

import time
from contextlib import ExitStack

import pytest

from dagflow import Run
from dagflow._journal.store import Store
from tests.service.test_service import SERVED
from tests.support.service import serving
from tests.support.temporal import workers

GRAPHS = ("--graph", f"{SERVED}:napping", "--graph", f"{SERVED}:ordering")


@pytest.mark.long
def test_sleeping_runs_hold_no_place_and_wake_also_after_a_restart(tmp_path, hook):
    host, heard = hook
    flags = (*GRAPHS, "--callback-host", host, "--max-active", 1, "--max-queued", 1)
    told = {"callback": f"http://{host}/", "callback_on_pause": True}
    with serving(tmp_path, *flags) as service:
        for _ in range(4):
            asleep = service.stopped(service.submit(graph="napping", input={"seconds": 86_400}))
            assert (asleep["status"], asleep["wakes_at"] > time.time()) == ("paused", True)
        soon = service.submit(graph="napping", input={"seconds": 0.3}, **told)
        assert heard()[1].items() >= {"id": soon, "status": "succeeded"}.items()
        overdue = service.submit(graph="napping", input={"seconds": 1.5}, **told)
        deadline = service.stopped(overdue)["wakes_at"]
        service.process.kill()
    time.sleep(max(deadline - time.time(), 0))
    assert Run.load(tmp_path / ".dagflow/runs.db", overdue).status == "paused"
    with serving(tmp_path, *flags):
        assert heard()[1].items() >= {"id": overdue, "status": "succeeded"}.items()


@pytest.fixture(params=["journal", "cluster"])
def where(request, tmp_path):
    if request.param == "journal":
        yield (), {}
        return
    address = request.getfixturevalue("server").address
    with workers(address, tmp_path, *GRAPHS, queue="sleepy"):
        yield ("--cluster", address), {"DAGFLOW_QUEUE": "sleepy"}


@pytest.mark.long
def test_signals_pause_callbacks_and_undo(tmp_path, hook, where):
    (host, heard), (flags, env) = hook, where
    with serving(tmp_path, *GRAPHS, "--callback-host", host, *flags, env=env) as service:
        alone = service.post("/runs", json={"graph": "ordering", "callback_on_pause": True})
        assert (alone.status_code, "needs a" in alone.text) == (422, True)
        id = service.submit(graph="ordering", callback=f"http://{host}/", callback_on_pause=True)
        first, body = heard()
        assert (body["status"], body["signals"]) == ("paused", ["paid"])

        def send(value, key="k"):
            headers = {"Idempotency-Key": key}
            return service.post(f"/runs/{id}/signals/paid", json=value, headers=headers).status_code

        assert [send("much"), send(5), send(6)] == [422, 200, 200]
        second, body = heard()
        assert [asked["value"] for asked in body["waiting"]] == [5]
        service.post(f"/runs/{id}/cancel").raise_for_status()
        last, body = heard()
        assert (body["status"], body["effects"]["undone"]) == ("cancelled", ["note"])
        assert len({first, second, last}) == 3
        assert [send(5), send(5, "new")] == [200, 409]

        late = service.submit(graph="ordering", input={"timeout": 0.3}, callback=f"http://{host}/")
        assert heard()[1].items() >= {"id": late, "status": "failed"}.items()
    assert (tmp_path / "calls").read_text().split() == ["1", "-1"] * 2


def test_a_run_whose_undos_are_due_has_not_stopped(tmp_path):
    store = Store.at(tmp_path / ".dagflow/runs.db")
    with serving(tmp_path, *GRAPHS) as service, ExitStack() as another_replica:
        id = service.submit(graph="ordering")
        service.post(f"/runs/{id}/signals/paid", json=5).raise_for_status()
        assert service.stopped(id)["waiting"]
        another_replica.enter_context(store.own(id, patience=60))
        store.ask_to_cancel(store.get(id).number)
        events = service.events(id)
        next(events)
        another_replica.close()
        assert [*events][-1]["kind"] == "run_cancelled"
