import json

import jsonschema
import pytest

from dagflow import Agent, run
from dagflow.models import OpenAIModel
from tests.support.model_apis import ApiServer
from tests.support.model_server import ModelServer


def double(number: int) -> int:
    return 2 * number


def call(number):
    return {"name": "double", "arguments": {"number": number}}


def converse(script, prompt="Double twice.", **options):
    with ApiServer(script) as server:
        model = server.model("chat", native_tools=False)
        answer = run(Agent("a", model=model, tools=[double], **options)(prompt))
    return str(answer), server.requests


def allows(body, reply):
    schema = body["response_format"]["json_schema"]["schema"]
    wrapped = "value" in schema.get("properties", ())
    return jsonschema.Draft202012Validator(schema).is_valid({"value": reply} if wrapped else reply)


def test_a_model_makes_several_calls_in_a_turn_and_more_in_the_next():
    script = [{"tool_calls": [call(1), call(2)]}, {"tool_calls": [call(4)]}, {"answer": "8"}]
    answer, requests = converse(script)
    assert answer == "8" and all(map(allows, requests, script))
    assert not allows(requests[0], {"tool_calls": []})
    *_, said, told = (message["content"] for message in requests[1]["messages"])
    assert json.loads(said) == script[0]
    assert '{"number": 1} returned:\n2' in told and '{"number": 2} returned:\n4' in told
    assert "Double twice." in told and "tool_calls" in told


@pytest.mark.parametrize(
    "reply",
    [
        {"tool": "double", "arguments": {"number": 4}},
        {"tool_calls": [{"tool": "double", "arguments": {"number": 4}}]},
        {"tool_calls": [{"function": {"name": "double", "arguments": '{"number": 4}'}}]},
        {"tool_calls": call(4)},
    ],
)
def test_other_shapes_of_a_call_are_read(reply):
    answer, requests = converse([reply, {"tool_calls": [], "answer": "Eight."}])
    assert answer == "Eight." and "returned:\n8" in requests[1]["messages"][-1]["content"]


def test_a_long_request_is_not_repeated_and_the_last_turn_can_only_answer():
    script = [{"tool_calls": [call(1)]}, {"tool_calls": [call(2)]}, {"answer": "4"}]
    _, requests = converse(script, "Double. " * 100, max_turns=3)
    assert "Double." not in requests[1]["messages"][-1]["content"]
    assert allows(requests[2], script[2]) and not allows(requests[2], script[1])


def test_on_llama_cpp_a_call_waits_for_the_result_of_the_one_before():
    script = [{"tool_calls": [call(1)]}, {"answer": "2"}]
    with ModelServer(script, plays="llama.cpp") as server:
        run(Agent("a", model=OpenAIModel("m", base_url=server.url), tools=[double])("Double."))
    assert allows(server.requests[0], script[0])
    assert not allows(server.requests[0], {"tool_calls": [call(1), call(2)]})


def test_a_template_that_leaves_past_calls_out_gets_its_tools_as_json():
    with ModelServer([{"tool_calls": [call(1)]}, {"answer": "2"}], plays="llama.cpp") as server:
        server.template = {"supports_tools": True, "supports_tool_calls": False}
        agent = Agent("a", model=OpenAIModel("m", base_url=server.url), tools=[double])
        assert str(run(agent("Double."))) == "2"
    assert "tools" not in server.requests[-1]
