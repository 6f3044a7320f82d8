"""The habits of particular services, each in the words that the service uses."""

import json
import re

import pytest
from openai.types.chat import completion_create_params
from pydantic import BaseModel

from dagflow import Agent, Budget, File, Message, Run, RunError, run, tool
from dagflow.models import ModelError, OpenAIModel, Request, ToolCall, _providers
from tests.models.test_contract import HI, double, doubling, finished
from tests.support.cli import ROOT
from tests.support.model_apis import THINKING, ApiServer, results
from tests.support.model_server import Raw, Reply, error

NO_CHAT_TOOLS = error(
    400,
    "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
)
NO_CHAT = error(404, "This model is only supported in v1/responses and not in v1/chat/completions.")


def sse(*deltas, finish="stop"):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"delta": {}, "finish_reason": finish}]})
    text = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    return Raw(200, text, content_type="text/event-stream")


@pytest.mark.parametrize("refusal", [NO_CHAT_TOOLS, NO_CHAT])
def test_openai_is_followed_to_responses_and_that_is_remembered(refusal):
    with ApiServer(lambda body: refusal if "messages" in body else doubling(body)) as server:
        model = OpenAIModel("m", base_url=server.url, extra_body={"reasoning_effort": "low"})
        job = finished(Agent("a", model=model, tools=[double], retry=0)("Go."))
        assert (str(job.result()), job.usage.calls) == ("2 4 6", 3)
        assert server.paths == ["/v1/chat/completions", *["/v1/responses"] * 3]
        assert server.requests[-1]["reasoning"] == {"effort": "low"}
        assert "reasoning_effort" not in server.requests[-1]
        with pytest.raises(RunError, match="v1/responses"):
            run(Agent("a", model=server.model("chat"), tools=[double])("Go."))


def test_calls_that_are_refused_together_all_move_to_responses():
    with ApiServer(lambda body: NO_CHAT if "messages" in body else "ok") as server:
        agent = Agent("a", model=OpenAIModel("m", base_url=server.url), retry=0)
        assert {str(answer) for answer in run([agent(str(n)) for n in range(20)])} == {"ok"}


def test_a_model_that_does_not_reason_is_not_asked_for_its_reasoning():
    refusal = error(400, "Encrypted content is not supported with this model.", param="include")
    with ApiServer(lambda body: refusal if "include" in body else "ok") as server:
        assert str(run(Agent("a", model=server.model("responses"))("Hi."))) == "ok"


def test_docs_name_only_the_suggested_models_and_openai_is_not_retiring_them():
    pages = [*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")]
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    suggested = {_providers.SUGGESTED, _providers.SUGGESTED_STRONG, _providers.SUGGESTED_ANTHROPIC}
    assert set(re.findall(r"\b(?:gpt|claude)-[\w.-]*\w", text)) == suggested
    with open(completion_create_params.__file__, encoding="utf-8") as source:
        retiring = set(re.findall(r'"(gpt-[\w.-]+)"', source.read()))
    assert "gpt-4o-mini" in retiring and not retiring & suggested


def test_json_tools_go_under_an_object_and_come_back_unwrapped():
    call = {"name": "double", "arguments": {"number": 4}}
    script = [{"value": {"tool_calls": [call]}}, {"value": {"answer": "8"}}]
    with ApiServer(script, plays="openai") as server:
        agent = Agent("a", model=server.model("chat", native_tools=False), tools=[double])
        assert str(run(agent("Go."))) == "8"
    assert [body["response_format"]["json_schema"]["strict"] for body in server.requests] == [
        True
    ] * 2


class Count(BaseModel):
    n: int


def test_one_refused_schema_does_not_demote_another():
    def respond(body):
        spec = body.get("response_format", {})
        if spec and not spec.get("json_schema", {}).get("strict"):
            return error(400, "response_format.json_schema.strict: Input should be True")
        return {"n": 1}

    with ApiServer(respond) as server:
        model = server.model("chat")
        for kind in (dict[str, int], Count, dict[str, int]):
            run(Agent("a", model=model, output=kind)("Go."))
    formats = [body.get("response_format", {}).get("type") for body in server.requests]
    assert formats == ["json_schema", "json_object", None, "json_schema", None]


def test_a_budget_leaves_a_reply_room_to_reason():
    def respond(body):
        return "ok" if body["max_tokens"] > 20_000 else Reply(finish="length")

    with ApiServer(respond) as server:
        agent = Agent("a", model=server.model("chat"))
        assert str(run(agent("Think."), budget=Budget(tokens=10**6))) == "ok"


@pytest.mark.parametrize(
    ("api", "words"),
    [
        ("chat", "max_tokens is too large: {cap}. This model supports at most 8192 tokens."),
        ("chat", "'max_tokens' or 'max_completion_tokens' is too large: {cap}."),
        ("chat", "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
        ("messages", "max_tokens: {cap} > 8192, which is the maximum allowed number of tokens"),
    ],
)
def test_a_cap_that_is_refused_is_lowered_and_remembered(api, words):
    def respond(body):
        return (
            "ok" if body["max_tokens"] <= 8192 else error(400, words.format(cap=body["max_tokens"]))
        )

    with ApiServer(respond) as server:
        agent = Agent("a", model=server.model(api), retry=0)
        for _ in range(2):
            run(agent("Hi."), budget=Budget(tokens=10**6))
    assert [body["max_tokens"] for body in server.requests] == [32768, 16384, 8192, 8192]


def test_a_long_prompt_on_vllm_lowers_its_own_cap_but_not_that_of_later_calls():
    def respond(body):
        prompt, cap = len(body["messages"][0]["content"]) // 4, body["max_tokens"]
        words = (
            f"This model's maximum context length is 32768 tokens. However, you requested {cap} "
            f"output tokens and your prompt contains at least {prompt} input tokens."
        )
        return "ok" if prompt + cap <= 32768 else error(400, words)

    with ApiServer(respond) as server:
        agent, budget = Agent("a", model=server.model("chat")), Budget(tokens=10**6)
        run(agent("a" * 4 * 30_000), budget=budget)
        run(agent("Hi."), budget=budget)
        assert [body["max_tokens"] for body in server.requests[-2:]] == [2048, 16384]
        with pytest.raises(RunError, match="the prompt is too long"):
            run(agent("a" * 4 * 40_000), budget=budget)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("fault", "seconds"),
    [
        (Raw(429, json.dumps([{"error": {"details": [{"retryDelay": "7.5s"}]}}])), 7.5),
        (error(429, "See error-code#token-limit", code="insufficient_quota"), None),
    ],
    ids=["gemini", "dashscope"],
)
async def test_a_rate_limit_is_recognised_in_a_providers_own_words(fault, seconds):
    with ApiServer([fault]) as server, pytest.raises(ModelError) as caught:
        await server.model("chat", max_wait=0)(HI)
    assert (caught.value.rate_limited, caught.value.retry_after) == (True, seconds)


def test_a_request_larger_than_a_minutes_quota_is_too_long_and_is_not_waited_for():
    fault = error(429, "Request too large for m on tokens per min (TPM): Limit 30000.")
    with ApiServer([fault]) as server, pytest.raises(RunError, match="too long"):
        run(Agent("a", model=server.model("chat"))("Hi."))


def test_a_model_that_only_streams_is_streamed_with_no_token_events():
    refusal = error(400, "parameter.enable_thinking must be set to false for non-streaming calls")
    with ApiServer(lambda body: "ok" if body.get("stream") else refusal) as server:
        job = Run(Agent("a", model=server.model("chat"), retry=0)("Hi."))
        assert "token" not in {event.kind for event in job.events()}
        assert str(job.result()) == "ok"


def test_openrouters_reasoning_goes_back_in_whole_blocks():
    pieces = [
        {"type": "reasoning.text", "index": 0, "text": "Let"},
        {"type": "reasoning.text", "index": 0, "text": " me."},
        {"type": "reasoning.text", "index": 0, "signature": "c2ln"},
        {"type": "reasoning.encrypted", "index": 0, "data": "AA"},
    ]
    call = {"index": 0, "id": "c", "function": {"name": "double", "arguments": '{"number": 1}'}}
    first = sse(*({"reasoning_details": [piece]} for piece in pieces), {"tool_calls": [call]})
    with ApiServer([first, "2"]) as server:
        run(Agent("a", model=server.model("chat", stream=True), tools=[double])("Go."))
    whole = pieces[0] | {"text": "Let me.", "signature": "c2ln"}
    assert server.requests[1]["messages"][1]["reasoning_details"] == [whole, pieces[3]]


def test_openrouter_with_no_endpoint_for_tools_gets_them_as_json():
    script = [{"tool": "double", "arguments": {"number": 1}}, {"answer": "2"}]
    with ApiServer([error(404, "No endpoints found that support tool use."), *script]) as server:
        assert str(run(Agent("a", model=server.model("chat"), tools=[double])("Go."))) == "2"


def test_openrouters_real_cause_is_shown():
    fault = error(400, "Provider returned error", metadata={"raw": "the seed is odd"})
    with ApiServer([fault]) as server, pytest.raises(RunError, match="the seed is odd"):
        run(Agent("a", model=server.model("chat"))("Hi."))


def test_reasoning_of_unknown_origin_is_taken_out_when_it_is_refused():
    earlier = [HI.messages[0], Message(content="Hello.", extra={"reasoning_content": "hmm"})]
    with ApiServer(["ok"], plays="groq") as server:
        assert str(run(Agent("a", model=server.model("chat"))("Go.", history=earlier))) == "ok"
    assert server.requests[0]["messages"][1]["reasoning_content"] == "hmm"


def test_groqs_bad_sample_is_retried_and_mistrals_full_context_is_partial():
    bad = error(400, "Failed to call a function. Check the schema.", code="tool_use_failed")
    with ApiServer([bad, Reply("So", finish="model_length")]) as server:
        assert run(Agent("a", model=server.model("chat"), tools=[double])("Go.")).partial


def test_deepseek_gets_reasoning_back_on_plain_turns_and_an_empty_one_on_others():
    with ApiServer(lambda body: "ok", plays="deepseek") as server:
        agent = Agent("a", model=server.model("chat"), tools=[double], retry=0)
        history = [*HI.messages, run(agent("Hi.")), *HI.messages, Message(content="Typed.")]
        run(agent("Go.", history=history))
    assert [m.get("reasoning_content") for m in server.requests[-1]["messages"][1::2]] == [
        "hmm",
        "",
    ]


def marked(body):
    places = {"tools": body.get("tools", []), "system": body.get("system", [])}
    places |= {at: turn["content"] for at, turn in enumerate(body["messages"])}
    return [place for place, blocks in places.items() if blocks and "cache_control" in blocks[-1]]


def test_anthropic_caches_the_tools_the_instructions_and_the_history():
    with ApiServer(lambda body: doubling(body) if "tools" in body else "ok") as server:
        for options in ({}, {"prompt_cache": False}):
            run(
                Agent("a", "Work.", model=server.model("messages", **options), tools=[double])("Go")
            )
        run(Agent("a", "Work.", model=server.model("messages"))("Once."))
    assert [*map(marked, server.requests)] == [
        ["tools", "system", 0],
        ["tools", "system", 0, 2],
        ["tools", "system", 2, 4],
        *[[]] * 3,
        ["system"],
    ]


def test_thinking_that_no_longer_fits_the_conversation_is_left_out():
    def respond(body):
        if "tool_choice" in body and THINKING in body["messages"][1]["content"]:
            return error(400, "messages.1.content.0: Invalid `signature` in `thinking` block.")
        return doubling(body)

    with ApiServer(respond) as server:
        agent = Agent("a", model=server.model("messages"), tools=[double], max_turns=3, retry=0)
        assert str(run(agent("Go."))) == "2 4 6"


@pytest.mark.anyio
async def test_an_edited_reply_goes_back_as_edited_and_a_foreign_id_is_made_acceptable():
    call = ToolCall(name="double", id="functions.double:0", arguments="{bad")
    result = Message(role="tool", tool_call_id=call.id)
    for api in ("responses", "messages"):
        with ApiServer(["A secret.", "ok"]) as server:
            model = server.model(api)
            edited = (await model(HI)).model_copy(update={"content": "[x]", "tool_calls": (call,)})
            await model(Request(messages=[*HI.messages, edited, result]))
        assert "secret" not in json.dumps(server.requests[1])
        assert results(server.requests[1]) in ([], [""])


@pytest.fixture(params=["declared", "behind a proxy"])
def hosted(request, monkeypatch):
    """Has loopback stand for a provider's host, and gives how many refusals that leaves."""

    def stand_for(host, refusals=1):
        if request.param != "declared":
            return refusals
        monkeypatch.setitem(_providers.PROVIDERS, "127.0.0.1", _providers.provider_at(host))
        return 0

    return stand_for


def foreign_call(id):
    call = ToolCall(name="double", id=id, arguments={"number": 1})
    result = Message(role="tool", tool_call_id=id, content="2")
    return Request(messages=[*HI.messages, Message(tool_calls=(call,)), result])


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("host", "pattern", "words"),
    [
        ("api.mistral.ai", "[a-zA-Z0-9]{9}", "Tool call id was x but must be a-z, A-Z, 0-9"),
        ("api.openai.com", ".{1,40}", "Invalid 'messages[1].tool_calls[0].id': string too long."),
    ],
)
async def test_another_providers_call_gets_an_id_that_this_one_takes(hosted, host, pattern, words):
    def respond(body):
        _, call, result = body["messages"]
        fits = re.fullmatch(pattern, result["tool_call_id"])
        return "ok" if fits and call["tool_calls"][0]["id"] == fits[0] else error(400, words)

    refusals = hosted(host)
    with ApiServer(respond) as server:
        model = server.model("chat")
        for id in ("chatcmpl-tool-" + "a" * 32, "call_" + "b" * 70):
            assert (await model(foreign_call(id))).content == "ok"
    assert len(server.requests) == 2 + refusals


@pytest.mark.anyio
async def test_responses_gets_no_id_longer_than_it_takes():
    with ApiServer(["ok"]) as server:
        await server.model("responses")(foreign_call("c" * 65))
    assert [len(item["call_id"]) for item in server.requests[0]["input"][1:]] == [9, 9]


@pytest.mark.anyio
async def test_gemini_takes_over_a_call_that_it_did_not_sign(hosted):
    refusals = hosted("generativelanguage.googleapis.com")
    with ApiServer(["ok"], plays="gemini") as server:
        assert (await server.model("chat")(foreign_call("call_1"))).content == "ok"
    assert len(server.requests) == 1 + refusals


def test_gemini_gets_a_pdf_as_an_image(hosted):
    def respond(body):
        part = body["messages"][0]["content"][0]
        if part["type"] == "file":
            return error(400, "Invalid content part type: file")
        return part["image_url"]["url"].partition(";")[0]

    refusals = hosted("generativelanguage.googleapis.com")
    with ApiServer(respond) as server:
        said = run(Agent("a", model=server.model("chat"))("Total?", {"a": File(b"%PDF-1.4 ")}))
    assert (str(said), len(server.requests)) == ("data:application/pdf", 1 + refusals)


def test_text_that_geminis_filter_cut_off_is_no_answer():
    cut = Reply("The three clauses are", finish="content_filter: RECITATION")
    with ApiServer([cut]) as server, pytest.raises(RunError, match="content filter"):
        run(Agent("a", model=server.model("chat", stream=True))("Quote it."))


@pytest.mark.parametrize(
    ("host", "plays"), [("openai.com", "openai-reasoning"), ("deepseek.com", "deepseek")]
)
def test_a_known_provider_is_asked_rightly_the_first_time(hosted, host, plays):
    refusals = hosted(host)
    with ApiServer([{"n": 1}], plays=plays) as server:
        run(Agent("a", model=server.model("chat", max_tokens=99), output=Count)("Go."))
    assert (len(server.requests), "stream" in server.requests[-1]) == (1 + refusals, not refusals)


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("claude-sonnet-5-5", ["between_tools"]),
        ("claude-opus-5-5", ["adaptive"]),
        ("our-sonnet", ["disabled", "between_tools"]),
    ],
)
def test_claude_thinks_as_little_as_it_can_when_asked_not_to(name, sent):
    refusal = error(400, 'Send "thinking": {"type": "between_tools"} instead.')
    with ApiServer(lambda b: "ok" if b["thinking"]["type"] == sent[-1] else refusal) as server:
        run(Agent("a", model=server.model("messages", name, reasoning="none"))("Hi."))
    assert [body["thinking"]["type"] for body in server.requests] == sent


@pytest.mark.parametrize("name", ["set_temperature", "temperature"])
def test_a_change_that_did_not_help_is_not_remembered(name, caplog):
    refusal = error(400, f"The function '{name}' is not allowed.")
    with ApiServer(lambda body: refusal if "tools" in body else "ok") as server:
        model = server.model("chat", temperature=0)
        with pytest.raises(RunError, match=name):
            run(Agent("a", model=model, tools=[tool(double, name=name)])("Go."))
        run(Agent("b", model=model)("Hi."))
    assert (server.requests[-1]["temperature"], caplog.text) == (0, "")


def test_only_the_change_that_helped_is_remembered_and_it_is_logged(caplog):
    refusal = error(400, "Invalid schema for response_format: 'temperature' has no type.")
    caplog.set_level("INFO", "dagflow")
    with ApiServer(lambda body: refusal if "response_format" in body else {"n": 1}) as server:
        agent = Agent("a", model=server.model("chat", temperature=0), output=Count)
        run(agent("Go."))
        before = len(server.requests)
        run(agent("Go."))
    assert [body["temperature"] for body in server.requests[before - 1 :]] == [0, 0]
    [told] = [message for message in caplog.messages if "from now on" in message]
    assert "'prompt'" in told and "temperature" not in told
