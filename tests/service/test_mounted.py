"""The service inside a FastAPI app, behind that app's login."""

import contextvars
import functools
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from fastapi import FastAPI, HTTPException
from fastapi.responses import RedirectResponse

from dagflow import GraphError, Run, approval, task
from dagflow.cluster import app
from tests.service import served
from tests.support.browser import open_page
from tests.support.service import Service, eventually, mounted

user = contextvars.ContextVar("user", default="nobody")
COOKIE = {"Cookie": "role=staff"}


@task
async def whoami():
    return user.get()


async def login(request):
    user.set(role := request.cookies.get("role"))
    if role == "guest":
        raise HTTPException(403, "staff only")
    return {"staff": True, "new": RedirectResponse("/login"), "anonymous": object()}.get(role)


@contextmanager
def hosting(journal, *, with_lifespan=False):
    graphs = {"whoami": whoami, "asking": served.asking, "napping": served.napping}
    flows = app(graphs=graphs, login=login, journal=journal)
    host = FastAPI(lifespan=flows.lifespan if with_lifespan else None)
    host.mount("/team/flows", flows)
    server = uvicorn.Server(uvicorn.Config(host, port=0, log_level="warning", ws="none"))
    (thread := threading.Thread(target=server.run)).start()
    try:
        eventually(lambda: server.started)
        port = server.servers[0].sockets[0].getsockname()[1]
        with Service(
            base_url=f"http://127.0.0.1:{port}/team/flows", headers=COOKIE, timeout=90
        ) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


def test_it_works_with_no_lifespan_and_only_behind_the_login(tmp_path, monkeypatch):
    monkeypatch.setenv("DAGFLOW_TOKEN", "unused")
    with hosting(tmp_path / "runs.db") as service:
        reply = service.post("/runs", json={"graph": "whoami"})
        assert reply.headers["Location"] == f"/team/flows/runs/{reply.json()['id']}"
        assert service.result(reply.json()["id"])["value"] == "nobody"
        assert "/team/flows/openapi.json" in service.get("/docs").text
        for role, code in (("none", 401), ("guest", 403), ("new", 307), ("anonymous", 500)):
            for path in ("/runs", "/", "/metrics"):
                headers = {"Cookie": f"role={role}", "Authorization": "Bearer unused"}
                assert service.get(path, headers=headers).status_code == code
        assert service.get("/runs", headers={"Cookie": "", "Authorization": "Bearer"}).is_error
        for path in ("/health", "/ready"):
            assert service.get(path, headers={"Cookie": ""}).is_success
        form = {"Origin": "http://elsewhere.example", "Sec-Fetch-Site": "cross-site"}
        assert service.post("/runs/any/cancel", headers=form).status_code == 403


def test_with_its_lifespan_it_wakes_runs_before_any_request(tmp_path):
    with hosting(journal := tmp_path / "runs.db", with_lifespan=True) as service:
        id = service.submit(graph="napping", input={"seconds": 1})
    with hosting(journal, with_lifespan=True):
        eventually(lambda: Run.load(journal, id).status == "succeeded")


@pytest.mark.long
def test_its_page_works_under_the_prefix(tmp_path, program):
    with hosting(tmp_path / "runs.db") as service, open_page(program("chromium")) as page:
        id = service.submit(graph="asking")
        url = str(service.base_url).rstrip("/")
        page.context.add_cookies([{"name": "role", "value": "staff", "url": url}])
        page.goto(url)
        page.get_by_role("button", name="Approve").first.click()
        page.wait_for_selector('.df-box[data-node="upper"][data-status="succeeded"]')
        assert (page.faults, service.result(id)["answer"]) == ([], "DRAFT")


@pytest.mark.parametrize("name", ["model", "docs"])
def test_a_client_cannot_set_a_functions_model_or_docs(tmp_path, name):
    graphs = {"plain": served.asking, "bound": functools.partial(served.asking, **{name: "mine"})}
    flows = app(graphs=graphs, login=login, journal=tmp_path / "runs.db")
    with mounted(flows, "/flows", headers=COOKIE) as service:
        for graph in graphs:
            reply = service.post("/runs", json={"graph": graph, "input": {name: "theirs"}})
            assert (reply.status_code, repr(name) in reply.text) == (422, True)
        assert service.get("/runs").json() == []


def test_input_that_a_graph_function_refuses_gets_422(tmp_path):
    def report(year):
        if year == 2099:
            raise HTTPException(403, "those books are closed")
        if year < 2000:
            raise ValueError("there are no books before 2000")
        return whoami()

    flows = app(graphs={"report": report}, login=login, journal=tmp_path / "runs.db")
    with mounted(flows, "/flows", headers=COOKIE) as service:
        for year, problem in ((1999, "no books before 2000"), (None, "TypeError")):
            reply = service.post("/runs", json={"graph": "report", "input": {"year": year}})
            assert reply.status_code == 422 and problem in reply.json()["error"]
        closed = service.post("/runs", json={"graph": "report", "input": {"year": 2099}})
        assert closed.status_code == 403
        assert service.get("/runs").json() == []


def test_a_model_that_the_operator_had_not_set_is_the_clients_and_its_run_goes_on(tmp_path):
    def serve(graph):
        flows = app(graphs={"quote": graph}, login=login, journal=tmp_path / "runs.db")
        return mounted(flows, "/flows", headers=COOKIE)

    with serve(lambda model: approval(model)) as service:
        id = service.submit(graph="quote", input={"model": "van"})
        assert service.stopped(id)["status"] == "paused"
    with serve(lambda model="saloon": approval(model)) as service:
        service.post(f"/runs/{id}/approve").raise_for_status()
        assert service.result(id)["value"] == "van"


def test_callbacks_need_a_token_beside_a_login():
    with pytest.raises(GraphError, match="signed"):
        app(graphs={"whoami": whoami}, login=login, callback_hosts=["127.0.0.1"])
