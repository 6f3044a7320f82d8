"""The real client against a loopback server that plays each service's habits."""

import json
import socket
import subprocess
import sys
import time
from email.utils import formatdate

import pytest

from dagflow.models import LocalModel, Message, ModelError, OpenAIModel, Request
from dagflow.models._errors import ContextOverflow, TransientModelError
from dagflow.models._spec import from_spec
from tests.support.model_server import DROP, TRICKLE, ModelServer, Raw, Reply, error

pytestmark = pytest.mark.anyio
both_ways = pytest.mark.parametrize("stream", [False, True])
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}


def ask(text="hi", **fields):
    return Request(messages=[Message(role="user", content=text)], **fields)


def model_at(server, name="m", **options):
    return OpenAIModel(name, base_url=server.url, **options)


@both_ways
@pytest.mark.parametrize("plays", [None, "azure", "deepseek", "gemini", "ollama", "llama.cpp"])
async def test_a_reply_arrives_whole(stream, plays):
    with ModelServer(["你好, world"], plays=plays, key="sk-secret") as server:
        reply = await model_at(server, stream=stream, api_key="sk-secret\n")(ask())
    assert reply.model_copy(update={"extra": {}}) == Message(content="你好, world")


@both_ways
@pytest.mark.parametrize(
    "fault",
    [
        error(500),
        error(200, "upstream", code=502),
        Raw(502, "<html>Bad gateway</html>", content_type="text/html"),
        Raw(200, "<html>Welcome</html>", content_type="text/html"),
        Raw(200, ""),
        Raw(200, "[]"),
        Raw(200, '{"choices": null}'),
        DROP,
        Reply(""),
        Reply("half", breaks="early"),
        Reply("half", breaks="drop"),
        Reply("half", breaks="error"),
    ],
)
@pytest.mark.long
async def test_a_passing_fault_is_transient_and_the_client_does_not_retry(fault, stream):
    with ModelServer([fault]) as server, pytest.raises(TransientModelError):
        await model_at(server, stream=stream)(ask())
    assert len(server.requests) == 1


@both_ways
@pytest.mark.parametrize(
    ("fault", "says"),
    [
        (error(401), "OPENAI_API_KEY"),
        (error(402, "Insufficient Balance"), "quota or credit"),
        (error(429, type="insufficient_quota"), "quota or credit"),
        (error(200, "no credit", code=402), "quota or credit"),
        (error(404, "no such model"), "check the model's name"),
        (error(400, "odd field"), "odd field"),
        (Raw(400, '[{"error": {"message": "in a list"}}]'), "400: in a list"),
        (Reply(fields={"refusal": "I cannot"}), "declined to answer: I cannot"),
        (Reply("so", finish="content_filter"), "content filter"),
    ],
)
async def test_a_lasting_fault_is_final_and_says_what_to_do(fault, says, stream):
    with ModelServer([fault]) as server, pytest.raises(ModelError, match=says) as caught:
        await model_at(server, stream=stream)(ask())
    assert not isinstance(caught.value, TransientModelError)


async def test_a_key_that_the_server_echoes_is_not_in_the_error():
    with ModelServer([], key="right") as server, pytest.raises(ModelError) as caught:
        await model_at(server, api_key="sk-wrong-key")(ask())
    assert "provided: [key]" in str(caught.value)
    assert caught.value.__cause__ is None


async def test_an_unreachable_server_is_named_without_its_password():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unused.getsockname()[1]}/v1"
        with pytest.raises(ModelError, match=f"cannot reach model 'm' at http://{place}"):
            await OpenAIModel("m", base_url=f"http://me:hunter2@{place}")(ask())


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        (lambda: {"Retry-After": "150"}, 150),
        (lambda: {"retry-after-ms": "7000", "Retry-After": "99"}, 7),
        (lambda: {"Retry-After": formatdate(time.time() + 500, usegmt=True)}, 500),
        (lambda: {"Retry-After": "soon"}, None),
    ],
)
async def test_retry_after_is_read_in_each_form(headers, seconds):
    with ModelServer([Raw(503, "{}", headers())]) as server, pytest.raises(ModelError) as caught:
        await model_at(server)(ask())
    assert caught.value.retry_after == (seconds and pytest.approx(seconds, rel=0.05))


@both_ways
async def test_keep_alives_do_not_defeat_the_deadline(stream):
    with ModelServer([TRICKLE]) as server, pytest.raises(TransientModelError, match=r"for 0\.2 s"):
        await model_at(server, timeout=0.2, stream=stream)(ask())


@pytest.mark.parametrize(
    ("plays", "formats"),
    [
        ("openai", ["json_schema", "json_schema"]),
        ("deepseek", ["json_schema", "json_object", "json_object"]),
        ("no-formats", ["json_schema", "json_object", None, None]),
    ],
)
async def test_structured_output_steps_down_and_the_endpoint_remembers(plays, formats):
    with ModelServer(lambda body: {"n": 1}, plays=plays) as server:
        for model in [model_at(server), model_at(server)]:
            assert (await model(ask(output=SCHEMA))).content == '{"n": 1}'
    assert [body.get("response_format", {}).get("type") for body in server.requests] == formats
    assert json.dumps(SCHEMA) in server.requests[-1]["messages"][0]["content"]


async def test_a_reasoning_model_gets_the_parameters_that_it_takes():
    with ModelServer(["ok"], plays="openai-reasoning") as server:
        await model_at(server, max_tokens=50, temperature=0)(ask())
    assert server.requests[-1].keys() == {"model", "messages", "max_completion_tokens"}


async def test_a_server_that_refuses_stream_options_still_streams():
    with ModelServer([error(422, "extra field stream_options"), "ok"]) as server:
        assert (await model_at(server, stream=True)(ask())).content == "ok"
    assert "stream_options" not in server.requests[1]


@both_ways
async def test_a_reply_cut_by_length_is_marked_and_reasoning_is_dropped(stream):
    with ModelServer([Reply("<think>\nhm\n</think>\nSo", finish="length")]) as server:
        assert await model_at(server, stream=stream)(ask()) == Message(content="So", partial=True)


@pytest.mark.parametrize(("plays", "context"), [("llama.cpp", 2000), ("ollama", 2048)])
async def test_a_long_prompt_is_an_overflow_even_where_the_server_cuts_it(plays, context):
    with ModelServer(["ok"], plays=plays) as server, pytest.raises(ContextOverflow) as caught:
        await model_at(server)(ask("many words " * 3000))
    assert caught.value.context == context


async def test_openai_itself_is_not_called_with_no_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setattr(OpenAIModel, "_post", None)  # So that a broken guard reaches nothing.
    with pytest.raises(ModelError, match="needs a key: set OPENAI_API_KEY"):
        await OpenAIModel("m")(ask())


@pytest.mark.parametrize("url", ["localhost:11434", "ftp://host", "http://host:port"])
def test_a_malformed_base_url_is_refused(url):
    with pytest.raises(ModelError, match="must look like"):
        OpenAIModel("m", base_url=url)


def test_a_typed_name_gives_the_right_model(monkeypatch):
    monkeypatch.delenv("DAGFLOW_MODEL", raising=False)
    with pytest.raises(ModelError, match="local:REPO_OR_PATH"):
        from_spec(None)
    monkeypatch.setenv("DAGFLOW_MODEL", "qwen3:4b")
    assert repr(from_spec(None)) == "OpenAIModel('qwen3:4b')"
    assert repr(from_spec("local:a/b:Q8_0")) == "LocalModel('a/b:Q8_0')"
    assert repr(from_spec("local")) == repr(LocalModel())
    with pytest.raises(ModelError, match="no base URL"):
        from_spec("local:a/b", "http://127.0.0.1/v1")


def test_heavy_packages_load_only_when_used():
    code = """
import sys, dagflow._teams, dagflow.models
dagflow.models.OpenAIModel("m")
print({"openai", "networkx", "genai_prices", "numpy", "yaml"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(("plays", "bounded"), [("llama.cpp", True), ("ollama", False)])
@pytest.mark.parametrize("tools", [[], [{"name": "t", "description": "", "parameters": {}}]])
async def test_only_llama_cpp_gets_the_grammar_and_from_the_first_call(plays, bounded, tools):
    request = ask(output=SCHEMA, grammar=SCHEMA | {"maxProperties": 1}, tools=tools)
    with ModelServer(lambda body: {"n": 1}, plays=plays) as server:
        await model_at(server)(request)
    assert ("maxProperties" in json.dumps(server.requests[0])) == bounded


async def test_half_a_character_in_a_prompt_is_replaced_and_not_blamed_on_the_server():
    with ModelServer(["ok"]) as server:
        await model_at(server)(ask("caf\udce9.txt"))
    assert server.requests[0]["messages"][0]["content"] == "caf\ufffd.txt"


async def test_a_refusal_does_not_repeat_the_key():
    refusal = Raw(200, json.dumps({"choices": [{"message": {"refusal": "not for sk-secret"}}]}))
    with ModelServer([refusal]) as server, pytest.raises(ModelError, match=r"not for \[key\]"):
        await model_at(server, api_key="sk-secret")(ask())
