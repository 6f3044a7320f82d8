"""Many users on one service."""

import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest

from dagflow import Run, Threads
from dagflow._service.routes import make_api
from tests.service.served_users import hosted
from tests.support.cli import ROOT
from tests.support.service import Service, eventually, mounted
from tests.support.temporal import free_port


@pytest.fixture
def as_(tmp_path):
    with mounted(hosted(tmp_path / "runs.db", max_active=4, max_queued=8), "/f") as service:
        yield lambda user: Service(base_url=service.base_url, headers={"x-user": user}, timeout=90)


def routes(router, prefix=""):
    for route in router.routes:
        if (inner := getattr(route, "original_router", None)) is not None:
            yield from routes(inner, prefix)
        else:
            yield from ((method, prefix + route.path) for method in route.methods - {"HEAD"})


def test_no_route_shows_or_changes_anothers_run_or_thread(as_):
    ada, eve = as_("ada"), as_("eve")
    ada.stopped(id := ada.submit(graph="asking", title="secret"))
    ada.stopped(ada.submit(graph="chat", goal="secret", thread="help"))
    before, every = ada.get(f"/runs/{id}").json(), [*routes(make_api().router)]
    assert len(every) > 30
    for method, path in every:
        url = path.replace("{id}", id).replace("{name:path}", "help").replace("{id:path}", "chat")
        takes_id = "{id}" in path or path.split("/")[-1] in (
            "state",
            "details",
            "approve",
            "reject",
            "send",
            "cancel",
        )
        for name in ("help", "ada/help", "../ada/help") if path.startswith("/view") else [None]:
            query = name and {"name": name, "node": "approval", **({"id": id} if takes_id else {})}
            reply = eve.request(method, url, params=query, json={} if method == "POST" else None)
            assert "secret" not in reply.text, path
            assert reply.status_code == 404 or not takes_id, path
    assert ada.get(f"/runs/{id}").json() == before
    assert (len(ada.get("/threads/help").json()), ada.get("/threads").json()) == (2, ["help"])
    assert eve.result(eve.submit(graph="chat", goal="mine", thread="help"))["answer"] == "mine"
    assert (len(as_("boss").get("/runs").json()), eve.get("/metrics").status_code) == (3, 403)
    for claim in ({"tags": {"user": "ada"}}, {"user": "ada"}):
        assert eve.post("/runs", json={"graph": "asking", **claim}).status_code == 422


def test_a_user_approves_only_their_own_plan_and_each_act_records_who(as_, tmp_path):
    ada, boss = as_("ada"), as_("boss")
    ada.stopped(id := ada.submit(graph="asking"))
    assert ada.post(f"/runs/{id}/approve").status_code == 403
    ada.post(f"/runs/{id}/signals/go").raise_for_status()
    ada.stopped(id)
    boss.post(f"/runs/{id}/approve").raise_for_status()
    assert [(e["kind"], e["data"]["by"]) for e in ada.events(id) if "by" in e["data"]] == [
        ("received", "ada"),
        ("decided", "boss"),
    ]
    ada.stopped(planned := ada.submit(goal="Go.", approve_plan=True))
    edit = {"steps": [{"id": "a", "prompt": "Go.", "inputs": ["nothing"]}]}
    assert ada.post(f"/runs/{planned}/approve", json={"value": edit}).status_code == 422
    ada.post(f"/runs/{planned}/approve").raise_for_status()
    ada.post(f"/runs/{(endless := ada.submit(graph='forever'))}/cancel").raise_for_status()
    ada.stopped(endless)
    assert [*Run.load(tmp_path / "runs.db", endless).events()][-1].data["by"] == "ada"


def test_no_user_takes_over_half_of_the_places_or_of_the_queue(as_):
    eve, ada = as_("eve"), as_("ada")
    codes = [eve.post("/runs", json={"graph": "forever"}).status_code for _ in range(8)]
    assert codes == [202] * 6 + [429] * 2
    assert ada.result(ada.submit(graph="chat", goal="hi"))["answer"] == "hi"
    assert len(eve.get("/runs?status=running").json()) == 2


@pytest.mark.long
def test_fifty_users_chat_on_two_replicas_under_kills(postgres):
    journal, ports = postgres.journal(lease=1), [free_port(), free_port()]

    def replica(port):
        command = [sys.executable, "-m", "tests.service.served_users", journal, str(port)]
        return subprocess.Popen(command, cwd=ROOT)

    def ask(chance, user, method, path, key="", **options):
        def once():
            with suppress(httpx2.TransportError):
                url = f"http://127.0.0.1:{chance.choice(ports)}{path}"
                headers = {"x-user": user, "Idempotency-Key": key}
                return [http.request(method, url, headers=headers, **options).json()]

        return eventually(once)[0]

    def chat(number):
        chance, user = random.Random(number), f"u{number}"
        for turn in range(4):
            body = {"graph": "chat", "goal": f"{user}.{turn}", "thread": "help"}
            id = ask(chance, user, "POST", "/runs", str(turn), json=body)["id"]
            if (number, turn) in [(10, 1), (25, 2), (40, 3)]:
                replicas[at := number % 2].kill()
                replicas[at].wait()
                replicas[at] = replica(ports[at])
        eventually(lambda: ask(chance, user, "GET", f"/runs/{id}?wait=5")["status"] == "succeeded")
        return ask(chance, user, "GET", "/threads/help")

    replicas = [*map(replica, ports)]
    try:
        with httpx2.Client(timeout=30) as http, ThreadPoolExecutor(10) as pool:
            threads = [*pool.map(chat, range(50))]
    finally:
        for process in replicas:
            process.kill()
            process.wait()
    for number, thread in enumerate(threads):
        said = [f"u{number}.{turn}" for turn in range(4)]
        assert [m["content"] for m in thread[::2]] == said
        assert thread[-1]["content"] == "+".join(said)
    assert len(Threads(journal).names()) == 50


def test_only_staff_read_requests_or_fork_a_run(as_):
    ada, boss = as_("ada"), as_("boss")
    body = {"graph": "chat", "goal": "Hi.", "thread": "t"}
    ada.stopped(id := ada.submit(**body))
    (node,) = [
        event["node"]
        for line in ada.get(f"/runs/{id}/events").text.splitlines()
        if line.startswith("data:") and (event := json.loads(line[5:]))["kind"] == "asked"
    ]
    seen = [who.get("/view/details", params={"id": id, "node": node}) for who in (ada, boss)]
    assert [bool(each.json()["asked"]) for each in seen] == [False, True]
    fork = body | {"reuse": id, "values": {"chat": "Mine."}}
    assert [who.post("/runs", json=fork).status_code for who in (ada, boss)] == [403, 422]
    assert boss.result(boss.submit(**fork, user="ada"))["answer"] == "Mine."
    assert len(ada.get("/threads/t").json()) == 2
