"""What a client, or another service on the same journal, cannot make a service do."""

from datetime import date
from functools import partial

import pytest
from fastapi.testclient import TestClient

from dagflow import Agent, RunError, approval, run
from dagflow.cluster import app, remote
from dagflow.models import OpenAIModel
from tests.support.model_server import ModelServer, error
from tests.support.service import TOKEN, eventually, mounted, serving
from tests.support.tasks import echo


def client(tmp_path, **graphs):
    served = app(graphs=graphs, journal=tmp_path / "runs.db", token=TOKEN)
    return TestClient(served, headers={"Authorization": f"Bearer {TOKEN}"})


def test_input_gets_the_types_of_its_parameters_and_cannot_set_what_is_bound(tmp_path):
    def refund(euros: int, day: date, tenant: str, dry_run=True):
        return echo([euros * 3, day.year, tenant, dry_run])

    with client(tmp_path, refund=partial(refund, tenant="acme")) as http:

        def submit(**input):
            given = {"euros": "20", "day": "2030-01-02", **input}
            return http.post("/runs", json={"graph": "refund", "input": given})

        http.get(f"/runs/{(id := submit().json()['id'])}?wait=60")
        assert http.get(f"/runs/{id}/result").json()["value"] == [60, 2030, "acme", True]
        for name, value in {"tenant": "globex", "dry_run": None, "euros": "many"}.items():
            refusal = submit(**{name: value})
            assert (refusal.status_code, name in refusal.text) == (422, True)


def test_a_repeated_answer_does_not_take_the_next_question(tmp_path):
    with client(tmp_path, twice=lambda: approval(approval(5))) as http:
        path = f"/runs/{http.post('/runs', json={'graph': 'twice'}).json()['id']}"
        codes = []
        for verb in ("approve", "approve", "reject"):
            http.get(f"{path}?wait=60")
            codes.append(http.post(f"{path}/{verb}").status_code)
        assert codes == [200, 422, 422]
        assert [each["node"] for each in http.get(path).json()["waiting"]] == ["approval#2"]


@pytest.mark.long
def test_a_service_takes_only_its_own_runs(tmp_path):
    source = "from dagflow import approval, task\ndef order():\n"
    source += "    return task(lambda _: __name__)(approval(1))\n"
    for name in ("staging", "live"):
        (tmp_path / f"{name}.py").write_text(source)
    with serving(tmp_path, "--graph", "staging.py:order") as staging:
        staging.stopped(id := staging.submit(graph="order"))
    with serving(tmp_path, "--graph", "live.py:order") as live:
        live.post(f"/runs/{id}/approve").raise_for_status()
        live.stopped(own := live.submit(graph="order"))
        live.post(f"/runs/{own}/approve").raise_for_status()
        assert live.result(own)["value"].endswith("live")
        assert live.get(f"/runs/{id}").json()["stage"] == "due"
    (tmp_path / "staging.py").rename(tmp_path / "moved.py")
    with serving(tmp_path, "--graph", "moved.py:order", "--name", "staging") as moved:
        eventually(lambda: moved.stopped(id)["status"] == "succeeded")


def test_a_safety_stop_at_a_remote_worker_has_no_fallback(tmp_path):
    with ModelServer([error(403, code="misalignment_policy_violation")]) as server:
        graphs = {"a": Agent("a", model=OpenAIModel("m", base_url=server.url))}
        with mounted(app(graphs=graphs, token=TOKEN, journal=tmp_path / "j.db"), "/flows") as far:
            worker = remote(str(far.base_url), token=TOKEN, graph="a")
            with pytest.raises(RunError, match="safety check"):
                run(worker("Tidy up.").otherwise("Done anyway."))
