"""OpenAI's chat API on the service, through the official client."""

import base64
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import openai
import pytest
import uvicorn
from fastapi import FastAPI

from dagflow import Budget, Run, task
from dagflow._service import chat
from dagflow._teams.coverage import answer_in
from dagflow.cluster import app
from tests.support.service import TOKEN, Service, eventually, serving
from tests.support.temporal import workers

CALLED = Path(__file__).with_name("called.py")
MODELS = ["parrot", "writer", "looker", "checked", "broken", "team", "desk"]
GRAPHS = [word for name in [*MODELS, "price"] for word in ("--graph", f"{CALLED}:{name}")]
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\nsome pixels").decode()
TOOL = {"type": "function", "function": {"name": "f"}}


def client_of(service, **options):
    return openai.OpenAI(
        base_url=f"{service.base_url}".rstrip("/") + "/v1", api_key=TOKEN, **options
    )


def ask(service, model, messages, **options):
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    return client_of(service).chat.completions.create(model=model, messages=messages, **options)


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def texts(stream):
    return (c.choices[0].delta.content for c in stream if c.choices and c.choices[0].delta.content)


def runs_called(service, title):
    return [run for run in service.get("/runs").json() if run["title"] == title]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("chat")


@pytest.fixture(scope="module")
def service(folder):
    with serving(folder, *GRAPHS, "--max-body", 20_000) as service:
        yield service


def test_agents_teams_and_patterns_are_the_models(service):
    models = client_of(service).models
    assert [model.id for model in models.list()] == MODELS
    assert models.retrieve("parrot").description == "Repeat."
    with pytest.raises(openai.NotFoundError, match="the models are: parrot") as raised:
        models.retrieve("price")
    assert raised.value.code == "model_not_found"


def test_a_chat_is_a_run_with_its_history_and_images(service):
    url = f"data:image/png;base64,{PNG}"
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [image(url), {"type": "text", "text": "First?"}]},
        {"role": "assistant", "content": "Yes."},
        {"role": "user", "content": [image(url), {"type": "text", "text": "Second?"}]},
    ]
    front_end = {"temperature": 0.2, "max_tokens": 5, "tools": [], "n": 1, "user": "u", "seed": 1}
    reply = ask(service, "parrot", messages, metadata={"customer": "42"}, **front_end)
    said = reply.choices[0].message.content
    assert f"system: Be brief. | user: First?{PNG} | assistant: Yes. | user: " in said
    assert said.endswith(f"Second?{PNG}")
    run = service.result(reply.id)
    assert (run["answer"], run["tags"]) == (said, {"customer": "42"})
    assert reply.usage.total_tokens == run["usage"]["tokens"] > 0
    assert (reply.model, reply.choices[0].finish_reason) == ("parrot", "stop")
    alone = ask(service, "parrot", [{"role": "user", "content": [image(url)]}])
    assert alone.choices[0].message.content.endswith(PNG)


@pytest.mark.parametrize("model", ["writer", "team"])
def test_only_the_answer_streams_and_while_it_is_written(service, folder, model):
    stream = ask(service, model, model, stream=True, stream_options={"include_usage": True})
    assert next(texts(stream)) == "One "
    (folder / model).touch()
    *chunks, last, usage = stream
    assert [*texts(chunks)] == ["two."]
    assert last.choices[0].finish_reason == "stop"
    run = service.result(last.id)
    assert (run["answer"], usage.choices) == ("One two.", [])
    assert usage.usage.prompt_tokens == run["usage"]["input_tokens"] >= 7


@pytest.mark.parametrize(("model", "answer"), [("looker", "Found."), ("checked", "Done.")])
def test_a_reply_that_may_not_be_the_answer_is_not_streamed(service, model, answer):
    assert [*texts(ask(service, model, "Go.", stream=True))] == [answer]


def test_a_stream_is_framed_as_openais(service):
    body = {"model": "parrot", "messages": [{"role": "user", "content": "Hi."}], "stream": True}
    reply = service.post("/v1/chat/completions", json=body)
    assert reply.headers["content-type"].startswith("text/event-stream")
    assert reply.text.endswith("\n\ndata: [DONE]\n\n")
    assert '"usage"' not in reply.text
    with client_of(service).chat.completions.stream(model="parrot", messages=body["messages"]) as s:
        assert s.get_final_completion().choices[0].message.content.endswith("user: Hi.")


def test_a_retry_repeats_no_text(service, folder):
    stream = texts(ask(service, "writer", "break alike", stream=True))
    assert next(stream) == "One "
    (folder / "alike").touch()
    assert [*stream] == ["two."]


def test_a_retry_that_contradicts_what_was_sent_ends_the_stream_with_an_error(service, folder):
    stream = texts(ask(service, "writer", "break differently", stream=True))
    assert next(stream) == "One "
    (folder / "differently").touch()
    with pytest.raises(openai.APIError, match="not the answer") as raised:
        next(stream)
    [run] = runs_called(service, "break differently")
    assert f"/runs/{run['id']}/result" in raised.value.message
    assert service.result(run["id"])["answer"] == "Other words."


def test_a_failed_run_is_an_error_and_is_not_run_again(service):
    with pytest.raises(openai.APIStatusError, match="no good") as raised:
        ask(service, "broken", "Once.")
    [run] = runs_called(service, "Once.")
    assert (raised.value.code, run["status"]) == ("run_failed", "failed")
    assert run["id"] in raised.value.message
    with pytest.raises(openai.APIError, match="no good"):
        [*ask(service, "broken", "Streamed.", stream=True)]


def test_a_pause_is_told_with_the_way_on(service):
    reply = ask(service, "desk", "Refund me.")
    assert reply.dagflow["status"] == "paused"
    assert f"POST /runs/{reply.id}/approve" in reply.choices[0].message.content
    chunks = [*ask(service, "desk", "Refund me.", stream=True)]
    assert f"Run {chunks[0].id} is paused" in "".join(texts(chunks))
    service.post(f"/runs/{reply.id}/approve", json={"value": "Refunded."}).raise_for_status()
    assert service.result(reply.id)["answer"] == "Refunded."


def test_a_client_that_leaves_cancels_its_run(service):
    with ask(service, "writer", "never", stream=True) as stream:
        id = next(stream).id
    assert service.stopped(id)["status"] == "cancelled"
    body = b'{"model": "writer", "messages": [{"role": "user", "content": "not ever"}]}'
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.create_connection((service.base_url.host, service.base_url.port)) as connection:
        connection.sendall(head.encode() + body)
        [run] = eventually(lambda: runs_called(service, "not ever"))
    assert service.stopped(run["id"])["status"] == "cancelled"


def test_what_cannot_be_honoured_is_refused_before_any_run(service, folder):
    def user(*parts):
        return {"messages": [{"role": "user", "content": [*parts]}]}

    (picture := folder / "private.png").write_bytes(base64.b64decode(PNG))
    own = f"{service.base_url}/health"
    attached = {"role": "user", "content": "x", "files": [{"media_type": "image/png", "url": own}]}
    before = service.get("/runs").json()
    for param, options in [
        ("n", {"n": 2}),
        ("tool_choice", {"tools": [TOOL], "tool_choice": "required"}),
        ("tool_choice", {"tools": [TOOL], "tool_choice": TOOL}),
        ("function_call", {"functions": [{"name": "f"}], "function_call": {"name": "f"}}),
        ("response_format", {"response_format": {"type": "json_object"}}),
        ("logprobs", {"logprobs": True}),
        ("messages", {"messages": []}),
        ("messages", {"messages": [{"role": "assistant", "content": "Go on"}]}),
        ("messages", user(" ")),
        ("messages", user(image(own))),
        ("messages", {"messages": [attached]}),
        ("messages.0", user(image(str(picture)))),
        ("messages.0", user(image(picture.as_uri()))),
    ]:
        with pytest.raises(openai.BadRequestError) as raised:
            ask(service, "parrot", **{"messages": "Hi."} | options)
        assert (raised.value.param, raised.value.type) == (param, "invalid_request_error")
    assert service.get("/runs").json() == before


def test_the_guards_refusals_have_openais_shape(service):
    with pytest.raises(openai.AuthenticationError) as raised:
        client_of(service).with_options(api_key="wrong").models.list()
    assert raised.value.code == "invalid_api_key"
    with pytest.raises(openai.APIStatusError, match="20,000 bytes") as raised:
        ask(service, "parrot", "x" * 20_000)
    assert (raised.value.status_code, raised.value.code) == (413, "request_too_large")
    with pytest.raises(openai.NotFoundError, match="has only POST"):
        client_of(service).embeddings.create(model="parrot", input="x")
    reply = service.post("/v1/chat/completions", content="{")
    assert (reply.status_code, reply.json()["error"]["type"]) == (400, "invalid_request_error")


@contextmanager
def mounted(flows):
    host = FastAPI(lifespan=flows.lifespan)
    host.mount("/flows", flows)
    server = uvicorn.Server(uvicorn.Config(host, port=0, log_level="warning", ws="none"))
    (thread := threading.Thread(target=server.run)).start()
    try:
        eventually(lambda: server.started)
        url = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/flows"
        with Service(base_url=url, headers={"Authorization": f"Bearer {TOKEN}"}) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


def test_mounted_it_obeys_the_limits_and_the_budget(tmp_path):
    from tests.service import called

    @task
    def count(prompt, context):
        return len(context["history"])

    graphs = {"writer": called.writer, "looker": called.looker, "desk": called.desk}
    limits = {"max_active": 1, "max_queued": 0, "budget": Budget(calls=1)}
    flows = app(count, graphs=graphs, token=TOKEN, journal=tmp_path / "runs.db", **limits)
    with mounted(flows) as service:
        turns = [{"role": role, "content": "x"} for role in ("user", "assistant", "user", "system")]
        assert ask(service, "count", turns).choices[0].message.content == "3"
        assert "POST /flows/runs/" in ask(service, "desk", "Hi.").choices[0].message.content
        with pytest.raises(openai.APIStatusError, match="OverBudget"):
            ask(service, "looker", "Go.")
        with pytest.raises(openai.AuthenticationError) as raised:
            client_of(service).with_options(api_key="wrong").models.list()
        assert raised.value.code == "invalid_api_key"
        with ask(service, "writer", "never", stream=True):
            impatient = client_of(service, max_retries=0).chat.completions
            with pytest.raises(openai.RateLimitError) as raised:
                impatient.create(model="count", messages=turns)
        assert raised.value.code == "rate_limit_exceeded"


@pytest.mark.parametrize("choice", [{}, {"tool_choice": "auto"}, {"tool_choice": "none"}])
def test_a_front_ends_own_tools_go_unused(service, choice):
    reply = ask(service, "parrot", "Hi.", tools=[TOOL], **choice).choices[0]
    assert reply.message.content.endswith("user: Hi.") and reply.finish_reason == "stop"


def test_a_silent_run_keeps_its_stream_alive_with_chunks(tmp_path, monkeypatch):
    from tests.service import called

    monkeypatch.setattr(chat, "_PING_SECONDS", 0.01)
    flows = app(graphs={"writer": called.writer}, token=TOKEN, journal=tmp_path / "runs.db")
    with mounted(flows) as service:
        stream = ask(service, "writer", str(tmp_path / "gate"), stream=True)
        assert next(texts(stream)) == "One "
        assert [next(stream).choices[0].delta.content for _ in range(3)] == [""] * 3
        (tmp_path / "gate").touch()
        assert [*texts(stream)] == ["two."]


@pytest.mark.parametrize("opening", ["Needs: a, b\n", "Needs: a (missing)\n", "<think>"])
def test_only_the_opening_of_a_long_answer_is_read_more_than_once(opening, monkeypatch):
    read = []
    monkeypatch.setattr(chat, "answer_in", lambda text: read.append(len(text)) or answer_in(text))
    draft = chat._Draft(is_team=True)
    shown = "".join(map(draft.grow, [*opening, *["word "] * 60_000]))
    assert shown == ("word " * 60_000 if opening == "Needs: a, b\n" else "")
    assert max(read) < 6000 and len(read) < 1100


@pytest.mark.long
def test_a_chat_follows_its_run_to_another_replica(tmp_path, postgres):
    flags = [*GRAPHS, "--journal", postgres.journal(), "--max-active", 1]
    with serving(tmp_path, *flags) as one, ask(one, "writer", "never", stream=True) as busy:
        assert next(texts(busy)) == "One "
        stream = texts(ask(one, "team", "gate", stream=True))
        with serving(tmp_path, *flags):
            assert next(stream) == "One "
            (tmp_path / "gate").touch()
            assert [*stream] == ["two."]


def test_a_service_that_stops_says_so_and_keeps_the_run(tmp_path):
    with ThreadPoolExecutor() as pool, serving(tmp_path, *GRAPHS, "--grace", 0) as service:
        reply = pool.submit(ask, service, "writer", "gate")
        [run] = eventually(lambda: runs_called(service, "gate"))
        service.process.terminate()
        with pytest.raises(openai.InternalServerError, match=f"{run['id']} was interrupted"):
            reply.result()
        service.process.wait()
    assert Run.load(tmp_path / ".dagflow/runs.db", run["id"]).status == "pending"


@pytest.mark.long
def test_on_a_cluster_the_answer_comes_whole(tmp_path, server):
    with (
        workers(server.address, tmp_path, *GRAPHS, queue="chats"),
        serving(
            tmp_path, *GRAPHS, "--cluster", server.address, env={"DAGFLOW_QUEUE": "chats"}
        ) as service,
    ):
        content = [image(f"data:image/png;base64,{PNG}")]
        seen = ask(service, "parrot", [{"role": "user", "content": content}])
        assert seen.choices[0].message.content.endswith(PNG)
        assert [*texts(ask(service, "team", ".", stream=True))] == ["One two."]
        assert ask(service, "desk", "Hi.").dagflow["status"] == "paused"
        with ask(service, "writer", "never", stream=True) as stream:
            id = next(stream).id
        assert service.stopped(id)["status"] == "cancelled"
