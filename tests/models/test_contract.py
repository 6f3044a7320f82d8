"""What every transport must do, through its vendor's real SDK on loopback."""

import asyncio
import gzip
import json
import logging
import subprocess
import sys
import threading
import tracemalloc
from base64 import b64encode
from functools import cache
from itertools import permutations
from typing import Any, Literal

import pytest
from anthropic.types.message_create_params import MessageCreateParamsBase
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from pydantic import BaseModel, Field, TypeAdapter

from dagflow import Agent, Budget, Message, Retry, Run, RunError, Team, arun, run, tool
from dagflow.models import FakeModel, ModelError, Request, ToolCall
from dagflow.models._meter import listening, text_listener
from tests.support.cli import ROOT, environment
from tests.support.model_apis import APIS, ApiServer, bad_tool, model_at, results, turns
from tests.support.model_server import DROP, TRICKLE, Raw, Reply, error
from tests.support.teams import worker

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
HI = Request(messages=[Message(role="user", content="Hi.")])
PARAMETERS = {
    "chat": CompletionCreateParamsBase,
    "responses": ResponseCreateParamsBase,
    "messages": MessageCreateParamsBase,
}


@pytest.fixture(params=APIS)
def api(request):
    return request.param


def finished(graph, **options):
    job = Run(graph, **options)
    job.result()
    return job


def double(number: int) -> int:
    """Double a number."""
    return 2 * number


def doubling(body):
    """Doubles 1 and 2 at once, then 3, and then lists the results."""
    calls = {0: [1, 2], 2: [3]}.get(len(results(body)))
    if calls is None:
        return " ".join(results(body))
    return Reply("On it.", calls=[("double", {"number": number}) for number in calls])


@cache
def adapter(api):
    return TypeAdapter(PARAMETERS[api])


def follows_the_sdks_types(api, body):
    """The SDKs' lists are lazy, and are checked only as they are read."""

    def read(value):
        if isinstance(value, dict):
            return {key: read(item) for key, item in value.items()}
        return value if isinstance(value, str | int | float | None) else [*map(read, value)]

    known = read(adapter(api).validate_python(body))
    return known.keys() == body.keys() - {"stream"}


@both_ways
def test_tools_run_in_parallel_and_reasoning_is_carried_along(api, stream, tmp_path):
    together = threading.Barrier(2, timeout=30)

    def double(number: int) -> int:
        """Double a number."""
        if number < 3:
            together.wait()
        return 2 * number

    with ApiServer(doubling, key="sk-secret", plays="deepseek") as server:
        model = server.model(api, stream=stream, api_key="sk-secret", reasoning="low")
        agent = Agent("a", "Be brief.", model=model, tools=[double])
        assert str(run(agent("Go."), journal=tmp_path / "j.db")) == "2 4 6"
    assert len(server.requests) == 3
    mark = {"chat": '"hmm"', "responses": '"c2Vj"', "messages": '"c2lnbmVk"'}[api]
    assert json.dumps(server.requests[-1]).count(mark) == 2
    assert follows_the_sdks_types(api, server.requests[-1])


def test_the_last_turn_offers_no_tools_and_is_still_taken(api):
    with ApiServer(doubling) as server:
        agent = Agent("a", model=server.model(api), tools=[double], max_turns=3)
        assert str(run(agent("Go."))) == "2 4 6"


class Place(BaseModel):
    name: str
    kind: Literal["town"] = "town"
    people: int = Field(ge=0)
    tags: set[str] = set()
    parts: list["Place"] = []


@both_ways
def test_a_typed_answer_is_asked_for_strictly_and_repaired(api, stream):
    good = {"name": "Ely", "people": 2, "parts": [{"name": "Quay", "people": 1}]}
    with ApiServer([{"name": "Ely"}, good], plays="openai") as server:
        agent = Agent("a", model=server.model(api, stream=stream), output=Place)
        assert run(agent("Go.")) == Place(**good)
    assert len(server.requests) == 2
    sent = json.dumps(server.requests[0])
    assert '"type": "json_schema"' in sent and '"strict": false' not in sent
    assert follows_the_sdks_types(api, server.requests[0])


@pytest.mark.parametrize("kind", [dict[str, int], list[Any]])
def test_a_type_with_no_strict_form_is_not_narrowed(api, kind):
    value = {"a": 1} if kind == dict[str, int] else [1, "b"]
    with ApiServer([value], plays="openai") as server:
        assert run(Agent("a", model=server.model(api), output=kind)("Go.")) == value
    sent = json.dumps(server.requests[0])
    assert '"strict": true' not in sent and "output_config" not in sent


def test_text_arrives_as_tokens_before_the_reply_ends(api):
    heard = threading.Event()
    with ApiServer([Reply(pieces=["one", lambda: heard.wait(30), " 二"])]) as server:
        job, tokens = Run(Agent("a", model=server.model(api, stream=True))("Count.")), []
        for event in job.events():
            if event.kind == "token":
                tokens.append((event.data["text"], heard.is_set()))
                heard.set()
    assert (tokens, str(job.result())) == ([("one", False), (" 二", True)], "one 二")


def test_a_team_plans_and_streams(api):
    plan = {"steps": [{"id": "a", "prompt": "Say a."}]}
    with ApiServer([plan, "Merged."], plays="openai") as server:
        assert not run(Team([worker()], model=server.model(api), stream=True)("Go.")).partial


@both_ways
def test_a_reply_that_is_cut_off_is_partial_and_its_tool_call_is_not_run(api, stream):
    cut_call = Reply(calls=[("double", '{"number": 1')], finish="length")
    with ApiServer([Reply("So far", finish="length"), cut_call, "No."]) as server:
        model = server.model(api, stream=stream, max_tokens=5)
        agent = Agent("a", model=model, tools=[double], max_turns=2)
        job = finished(agent("Go."))
        assert (job.result().content, job.result().partial) == ("So far", True)
        assert "truncated" in {event.kind for event in job.events()}
        assert "double" not in {node.name for node in finished(agent("Go.")).nodes.values()}


def test_inputs_that_overflow_are_condensed(api):
    too_long = {
        "chat": error(400, "This model's maximum context length is 1000 tokens."),
        "responses": error(400, "Your input exceeds the context window of this model."),
        "messages": error(400, "prompt is too long: 2600 tokens > 1000 maximum"),
    }

    def respond(body):
        return too_long[api] if sum(len(turn.text) for turn in turns(body)) > 4000 else "Short."

    with ApiServer(respond) as server:
        job = finished(Agent("a", model=server.model(api))("Sum up.", {"notes": "word " * 2000}))
    assert "condensed" in {event.kind for event in job.events()}


@both_ways
@pytest.mark.parametrize(
    ("name", "prices", "cost"),
    [
        ("gpt-6-sol", None, 0.1 * 2 + 0.06 * 0.2 + 0.04 * 2.5 + 0.01 * 10),
        ("claude-sonnet-5-5", None, 0.1 * 2 + 0.06 * 0.1 + 0.04 * 2.5 + 0.01 * 10),
        ("m", (1, 10, 0.5, 2), 0.1 + 0.03 + 0.08 + 0.1),
        ("m", (1, 10), 0.3),
    ],
)
def test_usage_is_the_servers_and_the_cache_has_its_prices(api, stream, name, prices, cost):
    with ApiServer([Reply("ok", usage=(200_000, 10_000), cached=(60_000, 40_000))]) as server:
        model = server.model(api, name, stream=stream, prices=prices)
        usage = finished(Agent("a", model=model)("Hi.")).usage
    assert (usage.calls, usage.input_tokens, usage.output_tokens) == (1, 200_000, 10_000)
    assert usage.cost == pytest.approx(cost)


@both_ways
def test_a_refusal_is_final_and_its_tokens_count(api, stream):
    with ApiServer([Reply("No.", finish="content_filter", usage=(7, 3))]) as server:
        job = Run(Agent("a", model=server.model(api, stream=stream))("Hi."))
        with pytest.raises(RunError, match="declined to answer"):
            job.result()
    assert (job.usage.calls, job.usage.tokens) == (1, 10)


@pytest.mark.anyio
@pytest.mark.parametrize(
    "fault",
    [
        error(529, "Overloaded"),
        Raw(200, "<html>", content_type="text/html"),
        Raw(200, "{}"),
        DROP,
        TRICKLE,
        Reply(""),
        *(Reply("half a reply", breaks=how) for how in ("early", "drop", "error")),
    ],
)
@pytest.mark.long
async def test_a_passing_fault_is_transient_and_the_sdk_does_not_retry(api, fault):
    with ApiServer([fault]) as server, pytest.raises(ModelError) as caught:
        await server.model(api, stream=True, timeout=0.3 if fault is TRICKLE else 30)(HI)
    assert caught.value.transient
    assert len(server.requests) <= 1


@pytest.mark.anyio
async def test_a_429_is_waited_out_with_no_retry_and_no_call_spent(api):
    with ApiServer([error(429, retry_after=0)] * 4 + ["ok"]) as server:
        agent = Agent("a", model=server.model(api), retry=0)
        assert str(await arun(agent("Hi."), budget=Budget(calls=1))) == "ok"


@pytest.mark.parametrize(("first", "second"), [*permutations(APIS, 2), ("chat", "chat")])
def test_another_provider_takes_over_in_mid_conversation_and_hands_back(first, second):
    def failing_once(body):
        return error(402) if len(results(body)) == 2 else doubling(body)

    with ApiServer(failing_once, plays="deepseek") as a, ApiServer(doubling, plays="groq") as b:
        agent = Agent("a", model=[a.model(first), b.model(second)], tools=[double])
        assert str(run(agent("Go."))) == "2 4 6"
    (taken_over,) = map(json.dumps, b.requests)
    assert not any(mark in taken_over for mark in ("hmm", "c2Vj", "c2lnbmVk", "dagflow"))


@pytest.mark.long
def test_a_killed_run_resumes_with_its_reasoning_and_repeats_no_call(api, tmp_path):
    def respond(body):
        done = results(body)
        return (
            " and ".join(done) if done[1:] else Reply(calls=[("step", {"number": len(done) + 1})])
        )

    with ApiServer(respond, plays="deepseek") as server:
        command = [sys.executable, "-m", "tests.models.killed", server.url, api, tmp_path / "j.db"]
        said = [
            subprocess.run(
                [*command, fate], cwd=ROOT, env=environment(), capture_output=True
            ).stdout
            for fate in ("die", "live")
        ]
    assert said == [b"ran 1\n", b"ran 2\ndid 1 and did 2\n"]
    assert len(server.requests) == 3
    mark = {"chat": '"hmm"', "responses": '"c2Vj"', "messages": '"c2lnbmVk"'}[api]
    assert json.dumps(server.requests[-1]).count(mark) == 2


def test_settings_and_extra_fields_reach_the_server(api):
    wanted = {
        "chat": {"max_tokens": 99, "reasoning_effort": "high"},
        "responses": {"max_output_tokens": 99, "reasoning": {"effort": "high", "more": 1}},
        "messages": {
            "max_tokens": 99,
            "thinking": {"type": "adaptive"},
            "output_config": {"effort": "high", "more": 1},
        },
    }[api] | {"temperature": 0.5, "seed": 7}
    extra = {key: {"more": 1} for key in ("reasoning", "output_config") if key in wanted}
    with ApiServer(["ok"]) as server:
        settings = {"max_tokens": 99, "temperature": 0.5, "reasoning": "high"}
        run(Agent("a", model=server.model(api, extra_body=extra | {"seed": 7}, **settings))("Hi."))
    assert {key: server.requests[0][key] for key in wanted} == wanted


@pytest.mark.parametrize("fault", [404, 429, 500])
def test_no_secret_of_the_base_url_is_kept_or_logged(api, fault, tmp_path, caplog):
    login = b64encode(b"token-as-user:pass/word").decode()
    secrets = ["token-as-user", "pass%2Fword", "pass/word", login, "QUERY%2BKEY", "QUERY+KEY"]
    caplog.set_level(logging.INFO)
    with ApiServer(lambda _: error(fault, " ".join(secrets), retry_after=0)) as server:
        url = server.url.replace("//", "//token-as-user:pass%2Fword@") + "/?v=1&key=QUERY%2BKEY"
        model = model_at(url, api, max_wait=0)
        job = Run(Agent("a", model=model, retry=0)("Hi."), journal=tmp_path / "j.db")
        with pytest.raises(RunError, match=r"\[key\]") as caught:
            job.result()
    job.render(tmp_path / "report.html")
    assert server.paths[0].startswith("/v1/") and server.paths[0].endswith("s?v=1&key=QUERY%2BKEY")
    assert "HTTP Request" in caplog.text
    files = [path.read_bytes().decode("latin-1") for path in tmp_path.iterdir() if path.is_file()]
    written = " ".join([*files, caplog.text, str(caught.value), repr(model)])
    assert [secret for secret in secrets if secret in written] == []


def test_a_login_in_the_base_url_is_sent():
    with ApiServer(["ok"], key=f"Basic {b64encode(b'me:a/b').decode()}") as server:
        model = model_at(server.url.replace("//", "//me:a%2Fb@"), "chat")
        assert str(run(Agent("a", model=model)("Hi."))) == "ok"


@pytest.mark.parametrize(
    ("status", "kind"),
    [(200, "application/json"), (200, "text/event-stream"), (500, "application/json")],
)
@pytest.mark.long
def test_a_reply_past_the_limit_is_refused_before_it_fills_memory(api, status, kind):
    bomb = gzip.compress(b"a" * 10**7) * 40
    with ApiServer(["ok", Raw(status, bomb, {"Content-Encoding": "gzip"}, kind)]) as server:
        agent = Agent("a", model=server.model(api, stream=True))
        run(agent("Load the SDK."))
        tracemalloc.start()
        try:
            with pytest.raises(RunError, match="reply of more than 50 MB"):
                run(agent("Hi."))
            assert tracemalloc.get_traced_memory()[1] < 200 * 10**6
        finally:
            tracemalloc.stop()


def shown(job):
    """What a front end is left with, if it follows tokens and their withdrawals."""
    texts = {}
    for event in job.events():
        if event.kind == "token":
            texts[event.node] = texts.get(event.node, "") + event.data["text"]
        elif event.kind == "withdrawn":
            texts.pop(event.data["tokens_of"], None)
    return [*texts.values()]


@pytest.mark.parametrize("how", ["early", "drop", "error"])
@pytest.mark.parametrize("models", [1, 2], ids=["retry", "fallback"])
def test_the_tokens_of_a_reply_that_broke_off_are_withdrawn(api, how, models):
    with ApiServer([Reply("Half of it", breaks=how), "All of it."]) as server:
        model = [server.model(api, stream=True)] * models
        job = Run(Agent("a", model=model, retry=Retry(2 - models, backoff=0))("Go."))
        assert shown(job) == [str(job.result())] == ["All of it."]


@pytest.mark.parametrize("models", [1, 2])
def test_the_tokens_of_a_reply_that_needs_repair_are_withdrawn(api, models):
    with ApiServer(["Seven", '{"value": 7}']) as server:
        job = Run(Agent("a", model=[server.model(api, stream=True)] * models, output=int)("Go."))
        assert (shown(job), job.result()) == (['{"value": 7}'], 7)


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_reply_may_take_longer_than_the_timeout_while_it_keeps_coming(api, monkeypatch):
    loop, skipped, heard = asyncio.get_running_loop(), [], threading.Semaphore(0)
    monkeypatch.setattr(loop, "time", lambda now=loop.time: now() + sum(skipped))

    def later(_):
        skipped.append(200)
        heard.release()

    pieces = ["word ", lambda: heard.acquire(timeout=30)] * 5
    with ApiServer([Reply(pieces=pieces)]) as server, listening(text_listener, later):
        assert (await server.model(api, timeout=300)(HI)).content == "word " * 5
    assert (sum(skipped), len(server.requests)) == (1000, 1)


def test_a_long_request_to_anthropic_is_streamed_with_no_token_events():
    with ApiServer(["ok"]) as server:
        assert shown(Run(Agent("a", model=server.model("messages"))("Hi."))) == []
    assert server.requests[0]["stream"]


@pytest.mark.parametrize("fault", [TRICKLE, Reply("Half", breaks="drop")], ids=["silent", "lost"])
def test_a_reply_that_is_lost_uses_up_its_reservation(api, fault):
    with ApiServer(lambda _: fault) as server:
        timeout = 0.3 if fault is TRICKLE else 60
        model = server.model(api, stream=True, timeout=timeout, max_tokens=1000, prices=(0, 1000))
        job = Run(Agent("a", model=model)("Hi."), budget=Budget(cost=1.5))
        with pytest.raises(RunError, match=r"the budget is 1\.5 dollars: 1 are spent"):
            job.result()
    assert (job.usage.calls, job.usage.cost) == (1, 1)


def failure_in_a_stream(api, code):
    said = {"code": code, "message": "It was stopped."}
    event = {
        "chat": {"error": said},
        "responses": {"type": "response.failed", "response": {"status": "failed", "error": said}},
        "messages": {"type": "error", "error": said},
    }[api]
    text = f"event: {event.get('type', 'error')}\ndata: {json.dumps(event)}\n\n"
    return Raw(200, text, content_type="text/event-stream")


@pytest.mark.parametrize("streamed", [False, True])
def test_after_a_safety_stop_no_retry_model_worker_or_calling_agent_goes_on(api, streamed):
    code = "misalignment_policy_violation"
    stop = failure_in_a_stream(api, code) if streamed else error(403, "Blocked.", code=code)
    spare = FakeModel(lambda _: "Done.")
    with ApiServer(lambda _: stop) as server:
        agent = Agent("a", model=[server.model(api, stream=True), spare])
        steps = {"steps": [{"id": "x", "prompt": "Tidy up."}]}
        team = Team([agent, Agent("b", model=spare)], model=FakeModel([steps]), replans=1)
        boss = Agent(
            "boss",
            model=FakeModel([ToolCall(name="a", arguments={"prompt": "Go."})]),
            tools=[agent],
        )
        for graph in (agent("Go.").otherwise("Fine."), team("Go."), boss("Go.")):
            with pytest.raises(RunError, match="safety check") as caught:
                run(graph)
            assert "API key" not in str(caught.value)
    assert (len(server.requests), spare.requests) == (3, [])


@pytest.mark.parametrize(
    "code", ["bio_policy", "image_too_large", "invalid_image", "data_residency_mismatch", None]
)
def test_a_spend_limit_or_a_policy_is_final_and_the_next_model_is_tried(api, code):
    spent = error(429, "Over.", details={"error_code": "enforced_spend_limit_reached"})
    with ApiServer(lambda _: failure_in_a_stream(api, code) if code else spent) as server:
        models = [server.model(api, stream=True, max_wait=0), FakeModel(["Spare."])]
        assert str(run(Agent("a", model=models)("Hi."))) == "Spare."
    assert len(server.requests) == 1


@both_ways
@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_reply_that_ends_for_an_unknown_reason_is_not_whole(api, stream):
    with ApiServer([Reply("So far", finish="OTHER")]) as server:
        assert run(Agent("a", model=server.model(api, stream=stream))("Hi.")).partial


def test_tools_with_schemas_that_providers_refuse_are_offered_and_run(api):
    def weather(point: tuple[float, float], days: list) -> str:
        return f"sun at {point}"

    def 查天气(城市: str) -> str:
        return f"{城市}晴"

    def echo(**arguments) -> str:
        return json.dumps(arguments)

    either = {
        "oneOf": [{"properties": {key: {"type": "integer"}}, "required": [key]} for key in "ab"]
    }
    tools = [weather, 查天气, tool(echo, schema={"type": "object"})]
    tools.append(tool(echo, name="either", schema={"type": "object", **either}))

    def respond(body):
        specs = [each.get("function", each) for each in body["tools"]]
        schemas = [spec.get("parameters") or spec["input_schema"] for spec in specs]
        if problem := bad_tool(schemas, is_anthropic=api == "messages"):
            return error(400, problem)
        if results(body):
            return " | ".join(results(body))
        assert [*schemas[3]["properties"]] == ["a", "b"]
        [city] = schemas[1]["properties"]
        given = [{"point": [1, 2], "days": []}, {city: "北京"}, {}, {"a": 1, "b": 2}]
        return Reply(calls=[*zip((spec["name"] for spec in specs), given, strict=True)])

    with ApiServer(respond) as server:
        said = str(run(Agent("a", model=server.model(api), tools=tools, retry=0)("Go.")))
    *ran, refused = said.split(" | ")
    assert ran == ["sun at (1.0, 2.0)", "北京晴", "{}"] and "valid under each" in refused
    assert len(server.requests) == 2 + (api == "messages")
    assert ('"城市":' in json.dumps(server.requests[-1], ensure_ascii=False)) == (api != "messages")


@pytest.mark.parametrize(("asked", "sent"), [("max", "high"), ("none", "low")])
def test_an_effort_that_a_model_lacks_gives_way_to_the_nearest(api, asked, sent, caplog):
    def effort(body):
        settings = body.get("reasoning") or body.get("output_config") or {}
        return body.get("reasoning_effort") or settings.get("effort")

    def respond(body):
        if effort(body) in ("low", "medium", "high"):
            return "ok"
        if effort(body) is None:
            return error(400, f'"thinking.type.{body["thinking"]["type"]}" is not supported.')
        if api == "messages":
            return error(400, f"This model does not support effort level '{effort(body)}'.")
        return error(400, f"Unsupported value: 'effort' does not support '{effort(body)}' here.")

    with ApiServer(respond) as server:
        agent = Agent("a", model=server.model(api, reasoning=asked), retry=0)
        assert [str(run(agent("Hi."))) for _ in range(2)] == ["ok"] * 2
    assert [effort(body) for body in server.requests[2:]] == [sent] * 2
    assert [record.levelname for record in caplog.records] == ["WARNING"]


def test_a_server_that_will_not_stream_is_asked_for_whole_replies(api):
    refusal = error(400, "Your organization must be verified to stream this model.", param="stream")
    with ApiServer(lambda body: refusal if body.get("stream") else "Tea.") as server:
        agent = Agent("a", model=server.model(api, stream=True), retry=0)
        assert [shown(Run(agent("Hi."))) for _ in range(2)] == [["Tea."]] * 2
    assert len(server.requests) == 3
