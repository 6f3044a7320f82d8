"""One service under the troubles of operation: bad input, a full disk, cancels and SIGTERM."""

import json
import resource
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from dagflow import Run
from dagflow._journal.store import Store
from tests.service.test_service import SERVED
from tests.support.cli import ROOT, dagflow
from tests.support.service import eventually, serving

NAMES = ("gated", "asking", "parrot", "stuck", "ordering", "mirror", "chatter", "chain")
GRAPHS = [word for name in NAMES for word in ("--graph", f"{SERVED}:{name}")]
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("operating")


@pytest.fixture(scope="module")
def service(folder):
    with serving(folder, *GRAPHS, "--deps", SERVED, "--max-active", 2, "--max-queued", 8) as one:
        yield one


def status(service, id):
    return service.get(f"/runs/{id}").json()


def test_a_cancel_just_after_a_submit_works(service):
    def once(_):
        id = service.submit(graph="stuck", goal="x")
        return service.post(f"/runs/{id}/cancel").status_code, service.stopped(id)["status"]

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(once, range(40))) == {(200, "cancelled")}


def test_a_cancel_frees_a_place_in_the_queue_at_once(service):
    ids = [service.submit(graph="stuck", goal="x") for _ in range(10)]
    assert service.post("/runs", json={"graph": "mirror"}).status_code == 429
    service.post(f"/runs/{ids[-1]}/cancel").raise_for_status()
    assert status(service, ids[-1]).items() >= {"status": "cancelled", "title": "x"}.items()
    last = service.submit(graph="mirror")
    for id in ids:
        service.post(f"/runs/{id}/cancel").raise_for_status()
    assert service.stopped(last)["status"] == "succeeded"


def test_a_run_that_cannot_go_on_says_why_and_goes_on_or_is_cancelled(service, folder):
    (needed := folder / "needed").touch()
    blockers = [service.submit(graph="stuck", goal="x") for _ in range(2)]
    ids = [service.submit(graph="mirror", tags={"needs": "needed"}) for _ in range(2)]
    needed.unlink()
    for id in blockers:
        service.post(f"/runs/{id}/cancel")
    for id in ids:
        error = eventually(lambda id=id: status(service, id)["error"])
        assert "deps cannot be made" in error["message"]
    assert service.metrics()["dagflow_runs_stuck"] == 2
    service.post(f"/runs/{ids[0]}/cancel").raise_for_status()
    needed.touch()
    ends = [(end["status"], end["error"]) for end in map(service.stopped, ids)]
    assert ends == [("cancelled", None), ("succeeded", None)]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (b"[" * 300 + b"]" * 300, "200 levels"),
        (b'{"a":' * 50_000 + b"1" + b"}" * 50_000, "200 levels"),
        (b'{"\\ud83d": 1}', "half of a character"),
        (b"[1e999]", "too large"),
        (b"[-Infinity, NaN]", "JSON has no"),
        (b"9" * 5000, "digits"),
    ],
    ids=range(6),
)
def test_json_that_cannot_be_kept_as_sent_is_refused_everywhere(value, message, service):
    for path, body in (
        ("/runs", b'{"graph": "mirror", "input": {"value": %b}}'),
        ("/runs/any/approve", b'{"value": %b}'),
        ("/runs/any/signals/name", b"%b"),
    ):
        reply = service.post(path, content=body % value, headers=JSON)
        assert (reply.status_code, message in reply.text) == (422, True)


def test_the_command_line_refuses_such_json_too(service, folder):
    id = service.submit(graph="ordering")
    service.stopped(id)
    assert "too large" in dagflow("send", id, "paid", "1e999", cwd=folder, expect=2).stderr
    assert service.post(f"/runs/{id}/cancel").is_success


@pytest.mark.parametrize("value", ["[" * 198 + "]" * 198, '{"a":' * 198 + "1" + "}" * 198], ids=len)
def test_nesting_up_to_the_limit_comes_back_whole(value, service):
    id = service.submit(graph="mirror", input={"value": json.loads(value)})
    assert service.result(id)["value"] == json.loads(value)


@pytest.mark.parametrize("text", ["\ud83d", "\0", "a\r\nb", "\U0001f600" * 50], ids=ascii)
def test_odd_text_is_kept_or_refused_in_every_field(text, service):
    history = [{"role": "user", "content": text}]
    bodies = [{field: text} for field in ("goal", "graph", "thread", "title", "callback", text)]
    bodies += [{"tags": {"t": text}}, {"context": {"c": text}}, {"history": history}]
    for body in bodies:
        content = json.dumps({"graph": "parrot", "goal": "x"} | body)
        reply = service.post("/runs", content=content, headers=JSON)
        assert reply.status_code in (202, 422), body
        if reply.is_success:
            error = service.result(reply.json()["id"])["error"]
            # This model repeats its prompt, and a reply with half a character cannot be stored.
            assert error is None or "surrogates not allowed" in error["message"], body
    id = service.submit(graph="asking")
    service.stopped(id)
    for route, field in (("approve", "node"), ("reject", "reason")):
        reply = service.post(f"/runs/{id}/{route}", content=json.dumps({field: text}), headers=JSON)
        assert reply.status_code in (200, 422)
    assert service.stopped(id)["status"] == "failed"
    assert service.get("/runs").is_success


def test_runs_are_found_by_status_tag_and_time_in_pages(service):
    since = time.time()
    tags = {"customer": "a=b", "team": "x"}
    done = [service.submit(graph="mirror", tags=tags, title=f"Order {n}") for n in range(3)]
    paused = service.submit(graph="asking", tags={"customer": "a=b"})
    assert [service.stopped(id)["tags"] for id in (*done, paused)][:3] == [tags] * 3

    def found(**query):
        return [run["id"] for run in service.get("/runs", params=query).json()]

    assert found(tag="customer=a=b") == found(since=since) == [paused, *done[::-1]]
    assert found(tag=["customer=a=b", "team=x"], limit=2) == [done[2], done[1]]
    assert found(tag="team=x", before=done[1]) == [done[0]]
    assert found(tag="customer=a=b", status="failed,PAUSED") == [paused]
    assert found(until="2001-01-01T00:00:00Z") == []
    assert service.get("/runs?tag=team=x").json()[0]["title"] == "Order 2"
    for query in (
        *("status=done", "status=", "staus=failed", "tag=customer", "tag=a=1&tag=a=2"),
        *("since=yesterday", "since=2030-01-01T00:00", "before=nope", "limit=1&limit=2"),
    ):
        assert service.get(f"/runs?{query}").status_code == 422, query


def test_a_long_runs_events_come_whole_and_in_pages(service):
    id = service.submit(graph="chatter", input={"count": 2000})
    for _ in ("live", "stored"):
        events = [*service.events(id)]
        assert [e["data"]["data"] for e in events if e["kind"] == "emitted"] == [*range(2000)]
    assert [*service.events(id, **{"Last-Event-ID": str(events[700]["seq"])})] == events[701:]
    assert [*service.events(id, **{"Last-Event-ID": "9" * 30})] == []


def test_metrics_count_runs_requests_and_model_calls(service):
    before = service.metrics()
    service.result(service.submit(graph="parrot", goal="x"))
    grown = {name: value - before.get(name, 0) for name, value in service.metrics().items()}
    for name in (
        "dagflow_runs_accepted_total",
        'dagflow_runs_ended_total{status="succeeded"}',
        'dagflow_requests_total{route="/runs/{id}/result",status="200"}',
        "dagflow_run_seconds_count",
    ):
        assert grown[name] == 1, name
    assert sum(n for name, n in grown.items() if name.startswith("dagflow_model_calls_total")) == 1


def test_runs_go_on_after_a_full_disk_and_the_service_is_not_ready_meanwhile(tmp_path):
    with serving(tmp_path, *GRAPHS) as service:
        id = service.submit(graph="gated")
        service.until(id, "emitted")
        assert service.get("/ready").status_code == 200
        size = (tmp_path / ".dagflow/runs.db-wal").stat().st_size
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (size, -1))
        (tmp_path / "open").touch()
        assert "disk may be full" in eventually(lambda: status(service, id)["error"])["message"]
        assert [service.get(path).status_code for path in ("/ready", "/health")] == [503, 200]
        assert service.post("/runs", json={"graph": "gated"}).status_code == 503
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
        assert (service.result(id)["status"], service.get("/ready").status_code) == (
            "succeeded",
            200,
        )


def test_sigterm_lets_running_tasks_finish_and_starts_no_more(tmp_path):
    with serving(tmp_path, *GRAPHS, "--grace", 600) as service:
        last, more = (
            service.submit(graph="gated"),
            service.submit(graph="chain", input={"gate": "open"}),
        )
        service.until(last, "emitted"), service.until(more, "emitted", node="link#2")
        service.process.terminate()
        eventually(lambda: service.get("/ready").status_code == 503)
        assert service.post("/runs", json={"graph": "mirror"}).status_code == 503
        (tmp_path / "open").touch()
        service.process.wait(60)
    ended, left = (Run.load(tmp_path / ".dagflow/runs.db", id) for id in (last, more))
    assert (ended.status, left.status) == ("succeeded", "pending")
    assert (left.nodes["link#2"].status, left.nodes["link#3"].attempts) == ("succeeded", 0)


def test_old_runs_are_deleted_and_a_task_that_outlasts_the_grace_is_interrupted(tmp_path):
    with serving(tmp_path, *GRAPHS, "--keep-days", 1e-6, "--grace", 0.2) as service:
        kept, old = service.submit(graph="stuck", goal="x"), service.submit(graph="mirror")
        eventually(lambda: service.get(f"/runs/{old}").status_code == 404)
        eventually(lambda: len([*tmp_path.glob(".dagflow/runs.db-locks/*")]) == 1)
        service.process.terminate()
        service.process.wait(60)
    assert [*Run.load(tmp_path / ".dagflow/runs.db", kept).events()][-1].kind == "run_interrupted"


def test_a_callback_that_version_1_still_owed_is_sent_and_no_other(tmp_path, hook):
    host, heard = hook
    journal = shutil.copy(ROOT / "tests/samples/journal-v1.db", tmp_path)
    launch = {"version": 1, "submission": {"graph": "g", "callback": f"http://{host}/"}}
    with closing(sqlite3.connect(journal)) as db, db:
        for id, notes in (("team", {}), ("job", {"called_back": True})):
            blob = json.dumps(launch | notes, separators=(",", ":")).encode()
            db.execute("UPDATE runs SET launch = ?, status = 'succeeded' WHERE id = ?", (blob, id))
    with serving(tmp_path, *GRAPHS, "--journal", journal, "--callback-host", host):
        assert heard()[0] == "team"
        with closing(sqlite3.connect(journal)) as db:
            eventually(lambda: not db.execute("SELECT * FROM callbacks").fetchall())


def test_a_queued_run_has_its_tags(service, folder):
    ids = [service.submit(graph="stuck", goal="x", tags={"user": "ada"}) for _ in range(3)]
    queued = Run.load(folder / ".dagflow/runs.db", ids[-1])
    assert (queued.status, queued.tags) == ("pending", {"user": "ada"})
    for id in ids:
        service.post(f"/runs/{id}/cancel").raise_for_status()


@pytest.mark.long
def test_a_due_run_that_stands_still_is_counted_and_a_blocked_loop_cannot_outlast_sigterm(tmp_path):
    with serving(tmp_path, *GRAPHS, "--graph", f"{SERVED}:deaf", "--grace", 0) as service:
        id, store = service.submit(graph="asking"), Store.at(tmp_path / ".dagflow/runs.db")
        service.stopped(id)
        with store.own(id, patience=60):  # As an owner that has frozen.
            store.ask_to_cancel(store.get(id).number)
            eventually(lambda: service.metrics()["dagflow_runs_stuck"] == 1)
        eventually(lambda: service.metrics()["dagflow_runs_stuck"] == 0)
        service.post("/runs", json={"graph": "deaf"})
        eventually((tmp_path / "blocking").exists)
        service.process.terminate()
        assert service.process.wait(60) == 143
