import json
import queue
import socket
import threading
from base64 import b64encode
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from pathlib import Path

import anyio
import httpx2
import pytest
from standardwebhooks import Webhook

from dagflow import Agent, File, Retry, Run, RunError, Team, run
from dagflow._journal.store import Launch, Store
from dagflow._service.callbacks import Callbacks
from dagflow._service.console import routes as console
from dagflow.cluster import remote
from dagflow.models import FakeModel
from tests.cli.test_running import STEPS, on, script
from tests.support.browser import open_page
from tests.support.cli import dagflow
from tests.support.files import png
from tests.support.model_server import ModelServer, Reply, prompt_of
from tests.support.service import TOKEN, serving
from tests.support.temporal import workers

SERVED = Path(__file__).with_name("served.py")
NAMES = ("gated", "asking", "parrot", "stuck", "broken")
GRAPHS = [word for name in NAMES for word in ("--graph", f"{SERVED}:{name}")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("service")


@pytest.fixture(scope="module")
def service(folder):
    with ModelServer(script) as model, serving(folder, *GRAPHS, env=on(model)) as service:
        yield service


def test_a_goal_or_a_plan_is_accepted_at_once_and_answered(service, program):
    program("dot")
    for body in ({"goal": "解释潮汐"}, {"plan": {"steps": STEPS}}):
        id = service.submit(**body)
        result = service.result(id)
        assert (result["status"], result["answer"][:2]) == ("succeeded", "潮汐")
        assert result["progress"]["done"] == result["progress"]["total"] > 3
    assert service.get("/runs").json()[0]["id"] == id
    assert "moon" in service.get(f"/runs/{id}/dot").text
    assert "<svg" in service.get(f"/runs/{id}/svg").text


def test_a_registered_agent_takes_context_and_history(service):
    history = [{"role": "user", "content": "earlier"}]
    id = service.submit(graph="parrot", goal="now", context={"notes": "given"}, history=history)
    assert all(word in service.result(id)["answer"] for word in ("earlier", "given", "now"))


def test_files_are_sent_by_name_and_one_that_cannot_be_read_is_refused(service):
    def upload(name, data):
        return {"name": name, "base64": b64encode(data).decode()}

    files = [upload("a.txt", b"first"), upload("a.txt", b"second"), upload("scan", png())]
    answer = service.result(service.submit(graph="parrot", goal="now", files=files))["answer"]
    assert answer.startswith(File(png()).base64) and "first" in answer and "second" in answer
    for file, cause in (
        (upload("a.docx", b"PK\x03\x04"), "'a.docx': it is an office file"),
        ({"name": "a", "base64": "not base64"}, "'a' is not base64"),
    ):
        reply = service.post("/runs", json={"goal": "now", "files": [file]})
        assert reply.status_code == 422 and cause in reply.json()["error"]


def test_history_may_be_in_openais_format(service):
    call = {"id": "a", "type": "function", "function": {"name": "stock", "arguments": "{}"}}
    history = [
        {"role": "user", "content": [{"type": "text", "text": "earlier"}]},
        {"role": "assistant", "content": None, "refusal": None, "tool_calls": [call]},
    ]
    id = service.submit(graph="parrot", goal="now", history=history)
    assert "earlier" in service.result(id)["answer"]
    history = [{"role": "user", "content": [{"type": "image_url", "image_url": str(SERVED)}]}]
    refused = service.post("/runs", json={"graph": "parrot", "goal": "now", "history": history})
    assert refused.status_code == 422 and "data: URL" in refused.text


DESK = """
version: 1
pattern: handoffs
workers:
  - {name: front, instructions: Greet., hands_to: [tech]}
  - {name: tech, instructions: Mend., hands_to: [human]}
  - {name: human, kind: person}
"""


@pytest.mark.long
def test_a_conversation_goes_on_with_whoever_last_answered_across_a_restart(tmp_path):
    replies = [Reply(calls=[("transfer_to_tech", {})]), "Restart it."]
    replies.append(Reply(calls=[("transfer_to_human", {})]))
    (tmp_path / "desk.yaml").write_text(DESK)
    with ModelServer(replies) as model:
        with serving(tmp_path, "--team", "desk.yaml", env=on(model)) as service:
            first = service.result(service.submit(goal="It crashes."))["value"]
            history = [{"role": "user", "content": "It crashes."}, first]
            id = service.submit(goal="It still does.", history=history)
            assert service.stopped(id)["status"] == "paused"
        with serving(tmp_path, "--team", "desk.yaml", env=on(model)) as service:
            service.post(f"/runs/{id}/approve", json={"value": "Refunded."}).raise_for_status()
            second = service.result(id)["value"]
    assert (second["content"], second["details"]["path"]) == ("Refunded.", ["tech", "human"])
    assert [prompt_of(body) for body in model.requests[2:]] == ["It still does."]


def test_events_follow_a_run_and_resume_from_an_id(service, folder):
    id = service.submit(graph="gated", input={"gate": "events"})
    seen = service.until(id, "emitted")
    assert service.get(f"/runs/{id}").json()["status"] == "running"
    assert service.get(f"/runs/{id}/result").status_code == 409
    (folder / "events").touch()
    rest = list(service.events(id, **{"Last-Event-ID": str(seen["seq"])}))
    assert [event["kind"] for event in rest] == ["succeeded", "run_succeeded"]


def test_approve_edit_reject_and_cancel(service):
    edited, rejected, cancelled = ids = [service.submit(graph="asking") for _ in range(3)]
    for id in ids:
        waiting = [{"node": "approval", "question": "Publish?", "value": "draft"}]
        assert service.stopped(id)["waiting"] == waiting
    assert service.post(f"/runs/{edited}/approve", json={"value": 3}).status_code == 422
    service.post(f"/runs/{edited}/approve", json={"value": "better"}).raise_for_status()
    service.post(f"/runs/{rejected}/reject", json={"reason": "no"}).raise_for_status()
    service.post(f"/runs/{cancelled}/cancel").raise_for_status()
    assert service.result(edited)["answer"] == "BETTER"
    assert service.result(rejected)["error"] == {
        "type": "Rejected",
        "message": "no",
        "node": "approval",
        "code": "rejected",
    }
    assert service.result(cancelled)["status"] == "cancelled"
    assert service.post(f"/runs/{edited}/approve").status_code == 422


def test_a_function_with_open_keywords_keeps_its_docs_from_clients(tmp_path):
    (tmp_path / "open.py").write_text(
        "from dagflow import task\n"
        "def graph(docs='mine', **more): return task(lambda x: x, name='same')([docs, more])\n"
    )
    with serving(tmp_path, "--graph", "open.py") as service:
        reply = service.post("/runs", json={"graph": "open", "input": {"docs": "theirs"}})
        assert (reply.status_code, "'docs'" in reply.text) == (422, True)
        id = service.submit(graph="open", input={"year": 2030})
        assert service.result(id)["value"] == ["mine", {"year": 2030}]
    # An earlier release let such a submission in, and it goes on.
    asked = {"graph": "open", "input": {"docs": "theirs"}}
    Store.at(tmp_path / ".dagflow/runs.db").create(
        "old", "", Launch("submission", asked, is_checked=False), {}
    )
    with serving(tmp_path, "--graph", "open.py") as service:
        assert service.result("old")["value"] == ["theirs", {}]


def test_the_command_line_can_answer_for_the_service(service, folder):
    id = service.submit(goal="Explain tides", approve_plan=True)
    assert service.stopped(id)["status"] == "paused"
    dagflow("approve", id, cwd=folder)
    assert service.result(id)["status"] == "succeeded"


def test_the_command_line_does_not_advise_resuming_a_run_of_the_service(tmp_path):
    with serving(tmp_path, "--graph", f"{SERVED}:asking") as service:
        id = service.submit(graph="asking")
        assert service.stopped(id)["status"] == "paused"
    said = dagflow("approve", id, cwd=tmp_path).stderr
    assert "dagflow resume" not in said and "service that started it" in said


@pytest.mark.parametrize("where", ["journal", "cluster"])
@pytest.mark.long
def test_a_retry_keeps_finished_work_and_each_end_has_its_callback(where, tmp_path, hook, request):
    (host, heard), graph = hook, ("--graph", f"{SERVED}:fragile")
    flags, env = (*graph, "--callback-host", host), {"DAGFLOW_QUEUE": "retried"}
    with ExitStack() as stack:
        if where == "cluster":
            address = request.getfixturevalue("server").address
            stack.enter_context(workers(address, tmp_path, *graph, queue="retried"))
            flags += ("--cluster", address)
        service = stack.enter_context(serving(tmp_path, *flags, env=env))
        id = service.submit(graph="fragile", callback=f"http://{host}/")
        first, failed = heard()
        assert service.get("/view/state", params={"id": id}).json()["status"] == "failed"
        (tmp_path / "mended").touch()
        service.post(f"/runs/{id}/retry").raise_for_status()
        assert service.result(id)["value"] == 7
        second, succeeded = heard()
        again = service.post(f"/runs/{id}/retry")
        assert service.get("/view/state", params={"id": id}).json()["status"] == "succeeded"
        assert [run["spent"] for run in service.get("/view/runs").json()["runs"]] == [[]]
    assert (failed["status"], succeeded["status"]) == ("failed", "succeeded")
    assert first == id != second
    assert (again.status_code, "is succeeded" in again.text) == (409, True)
    assert (tmp_path / "calls").read_text() == "7\n"


def test_an_idempotency_key_makes_a_repeated_submit_safe(service, folder):
    def submit(number):
        body = {"graph": "gated", "input": {"number": number, "gate": "."}}
        return service.post("/runs", json=body, headers={"Idempotency-Key": "once"})

    first, again, other = submit(77), submit(77), submit(78)
    assert [reply.status_code for reply in (first, again, other)] == [202, 200, 409]
    assert service.result(again.json()["id"])["id"] == first.json()["id"]
    assert (folder / "calls").read_text().split().count("77") == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({}, 'send a "goal"'),
        ({"goal": " "}, "the goal is empty"),
        ({"gaol": "x"}, "gaol"),
        ({"plan": "/etc/plan.json"}, "plan"),
        ({"plan": [{"id": "a", "prompt": "x", "needs": ["a"]}]}, "cycle"),
        ({"graph": str(SERVED)}, "registered graphs are: gated"),
        ({"graph": "asking", "input": {"docs": "/"}}, "docs"),
        ({"graph": "asking", "input": {"model": "x"}}, "model"),
        ({"graph": "parrot", "goal": "x", "input": {"_setup": 1}}, "_setup"),
        ({"goal": "x", "callback": "http://127.0.0.1:9/"}, "not allowed"),
        ({"goal": "x", "callback": "file:///tmp/x"}, "http or https"),
    ],
)
def test_a_bad_submission_is_refused_with_its_cause(body, message, service):
    reply = service.post("/runs", json=body)
    assert reply.status_code == 422
    assert message in reply.json()["error"]


def test_malformed_and_oversized_bodies_and_unknown_runs_are_refused(service):
    json_type = {"Content-Type": "application/json"}
    for content in (b"{", b"\xff", b"[" * 100_000, b'{"goal": NaN}'):
        assert service.post("/runs", content=content, headers=json_type).status_code in (400, 422)
    assert service.post("/runs", json={"goal": "x" * 1_000_000}).status_code == 413
    assert service.post("/runs", content=iter([b"x" * 600_000] * 2)).status_code == 413
    half = service.post("/runs", content=b'{"graph":"parrot","goal":"\\ud800"}', headers=json_type)
    assert service.stopped(half.json()["id"])["title"] == "\ud800"
    assert service.get("/runs/nope").status_code == 404


def test_a_refusal_stays_short_however_much_is_wrong(service):
    steps = [{"name": "only", "needs": [f"missing{n}" for n in range(10_000)]}]
    refusal = service.post("/runs", json={"plan": {"steps": steps}})
    assert refusal.status_code == 422
    assert "missing0" in refusal.text and len(refusal.text) < 30_000


def test_an_error_has_openais_shape_only_under_v1(service):
    assert service.put("/runs").json() == {"error": "Method Not Allowed"}
    assert service.put("/v1/models").json()["error"]["message"] == "Method Not Allowed"
    url = f"data:image/png;base64,{b64encode(png(1, 1)).decode()}"
    too_many = [{"type": "image_url", "image_url": {"url": url}}] * 101
    asked = {"model": "parrot", "messages": [{"role": "user", "content": too_many}]}
    refusal = service.post("/v1/chat/completions", json=asked)
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "files")


def test_every_route_but_the_probes_refuses_a_missing_or_wrong_token(service):
    paths = service.get("/openapi.json").json()["paths"]
    routes = [(method.upper(), path) for path in paths for method in paths[path]]
    routes += [("GET", path) for path in ("/docs", "/openapi.json")]
    routes += [(*route.methods, route.path) for route in console.router.routes]
    assert not any(path.startswith("/view") for path in paths)
    routes = [route for route in routes if route[1] not in ("/health", "/ready")]
    assert len(routes) > 14
    with httpx2.Client(base_url=service.base_url) as stranger:
        assert stranger.get("/health").json() == {"status": "ok"}
        for method, path in routes:
            for wrong in (None, "Bearer nope", f"Bearer {TOKEN}x", "Basic Ong=", "Basic ?", TOKEN):
                headers = {} if wrong is None else {"Authorization": wrong}
                assert stranger.request(method, path, headers=headers).status_code == 401
        # What a browser would send for a form on another site.
        assert stranger.post("/runs/x/cancel", auth=("", TOKEN)).status_code == 401


def test_a_token_is_made_if_none_is_set_and_a_full_queue_answers_429(tmp_path):
    with serving(tmp_path, *GRAPHS, "--max-active", 1, "--max-queued", 2, token=None) as service:
        assert service.base_url.host == "127.0.0.1"
        first, dropped, last = [service.submit(graph="gated") for _ in range(3)]
        reply = service.post("/runs", json={"graph": "gated"})
        assert (reply.status_code, reply.headers["Retry-After"]) == (429, "5")
        service.until(first, "emitted")
        assert service.get(f"/runs/{last}").json()["status"] == "pending"
        service.post(f"/runs/{dropped}/cancel").raise_for_status()
        (tmp_path / "open").touch()
        ends = [service.result(id)["status"] for id in (first, dropped, last)]
        assert ends == ["succeeded", "cancelled", "succeeded"]


@pytest.mark.long
def test_200_runs_survive_a_kill(tmp_path):
    with serving(tmp_path, *GRAPHS) as service:
        ids = [service.submit(graph="gated", input={"number": n}) for n in range(200)]
        for id in ids:
            service.until(id, "emitted")
        assert {run["status"] for run in service.get("/runs?limit=200").json()} == {"running"}
        queued = service.submit(graph="gated", input={"number": 200})
        service.process.kill()
    (tmp_path / "open").touch()
    with serving(tmp_path, *GRAPHS) as service:
        assert [service.result(id)["value"] for id in [*ids, queued]] == list(range(201))
    assert sorted(map(int, (tmp_path / "calls").read_text().split())) == list(range(201))
    assert TOKEN.encode() not in (tmp_path / ".dagflow/runs.db").read_bytes()


@pytest.mark.long
def test_a_signed_callback_is_retried_and_survives_a_restart(tmp_path):
    received, statuses = queue.Queue(), iter([503])

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(next(statuses, 204))
            self.end_headers()
            received.put((self.headers, body))

    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{hook.server_port}"
        with serving(tmp_path, *GRAPHS, "--callback-host", host) as service:
            for url in ("http://127.0.0.1:9/", f"http://{host}@localhost/"):
                assert (
                    service.post("/runs", json={"graph": "gated", "callback": url}).status_code
                    == 422
                )
            id = service.submit(graph="gated", input={"gate": "."}, callback=f"http://{host}/done")
            received.get(timeout=60)
            service.process.kill()
        statuses = iter([503])
        with serving(tmp_path, *GRAPHS, "--callback-host", host):
            received.get(timeout=60)
            headers, body = received.get(timeout=60)
        hook.shutdown()
    Webhook(TOKEN.encode()).verify(body, dict(headers))
    assert (json.loads(body)["id"], json.loads(body)["status"]) == (id, "succeeded")


def test_a_whsec_token_signs_as_the_standards_own_library_expects():
    token, received = "whsec_c2l4dGVlbiBieXRlcyBvaw", queue.Queue()

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            received.put((self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers)))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{hook.server_port}/"
        assert anyio.run(Callbacks(["127.0.0.1"], token).send, url, "r", {"id": "r"})
    assert Webhook(token).verify(*received.get()) == {"id": "r"}


@pytest.mark.long
def test_a_browser_watches_a_run_and_approves_it(service, folder, program):
    goal = "<script>alert(1)</script> 潮汐"
    id = service.submit(graph="asking", goal=goal, input={"gate": "browser"})
    service.submit(graph="parrot", goal="a newer run")
    with open_page(
        program("chromium"), http_credentials={"username": "", "password": TOKEN}
    ) as page:
        page.goto(str(service.base_url))
        page.get_by_role("link", name=goal).click()
        page.wait_for_selector('.df-box[data-node="held"][data-status="running"]')
        (folder / "browser").touch()
        page.locator('.df-box[data-node="held"][data-status="succeeded"]').click()
        page.locator(".df-panel").get_by_text(goal).wait_for()
        page.get_by_role("button", name="Approve").first.click()
        page.wait_for_selector('.df-box[data-node="upper"][data-status="succeeded"]')
        assert page.faults == page.refused == []
    assert service.result(id)["answer"] == goal.upper()


def test_a_click_on_a_run_counts_though_the_list_changes_during_it(service, program):
    id = service.submit(graph="parrot", goal="the one to open")
    service.submit(graph="parrot", goal="the one shown first")
    with open_page(
        program("chromium"), http_credentials={"username": "", "password": TOKEN}
    ) as page:
        page.goto(str(service.base_url))
        page.locator('#runs [aria-current="true"]').wait_for()
        page.get_by_role("link", name="the one to open").hover()
        page.mouse.down()
        service.submit(graph="parrot", goal="a newer run")
        for _ in range(3):  # One look may be under way, and the third shows that the second ended.
            page.wait_for_event("response", lambda reply: "/view/runs" in reply.url)
        page.mouse.up()
        page.wait_for_url(f"**/#{id}")


def away(service, graph, **options):
    return remote(str(service.base_url), **{"token": TOKEN, "graph": graph, **options})


@pytest.mark.anyio
async def test_a_remote_worker_gets_the_prompt_and_its_inputs(service):
    answer = await Run(away(service, "parrot", name="far")("ask", {"a": "given"})).aresult()
    assert ("given" in answer.content, answer.content[-3:], answer.name) == (True, "ask", "far")


def test_a_remote_worker_gets_the_files_too(service):
    scan = File(png())
    assert run(away(service, "parrot")("ask", {"scan": scan})).content.startswith(scan.base64)


def test_a_remote_failure_and_a_wrong_token_are_named_and_not_retried(service):
    for worker, message in (
        (away(service, "broken"), "no good"),
        (away(service, "parrot", token="x"), "401"),
    ):
        with pytest.raises(RunError, match=message) as caught:
            run(worker("ask"))
        assert caught.value.run.nodes["remote"].attempts == 1


def test_a_timeout_cancels_the_remote_run_and_a_retry_starts_another(service):
    with pytest.raises(RunError, match="timeout"):
        run(away(service, "stuck", timeout=1, retry=Retry(1, backoff=0))("never ends"))
    theirs = [run["id"] for run in service.get("/runs").json() if run["title"] == "never ends"]
    assert {service.stopped(id)["status"] for id in theirs} == {"cancelled"}


def test_a_retry_does_not_join_the_run_that_is_being_cancelled():
    runs, joined = {}, threading.Event()

    class SlowToCancel(BaseHTTPRequestHandler):
        """Its first run never ends, and any other succeeds."""

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            if self.path.endswith("/cancel"):
                joined.wait(0.3)  # Leaves room for a retry that comes too soon.
                runs[self.path.split("/")[2]] = "cancelled"
                return self.answer({})
            id = self.headers["Idempotency-Key"]
            is_new = id not in runs
            runs.setdefault(id, "succeeded" if runs else "running")
            self.answer({"id": id}, 202 if is_new else 200)

        def do_GET(self):
            id = self.path.partition("?")[0].split("/")[2]
            if self.path.endswith("wait=0") and runs[id] == "running":
                joined.set()
            result = {"answer": "done", "partial": False, "missing": [], "error": None}
            self.answer({"id": id, "status": runs[id], **result})

        def answer(self, data, status=200):
            self.send_response(status)
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(json.dumps(data).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), SlowToCancel) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        answer = run(remote(url, token=TOKEN, timeout=0.5, retry=Retry(100, backoff=0))("ask"))
        server.shutdown()
    assert (str(answer), joined.is_set()) == ("done", False)


@pytest.mark.long
def test_a_step_switches_worker_when_the_service_is_down():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        far = remote(url, token=TOKEN, skills=["write"], retry=0)
        near = Agent("near", model=FakeModel(["written here"]), skills=["write"])
        r = Run(Team([far, near], model=FakeModel([{"steps": STEPS[:1]}]))("goal"))
        assert str(r.result()) == "written here"
    assert [e.data["worker"] for e in r.events() if e.kind == "assigned"] == ["remote", "near"]
