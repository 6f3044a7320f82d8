import datetime
import json
import sqlite3
import threading
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, Field

from dagflow import Agent, GraphError, Message, Paused, Run, RunError, approval, flow, run, task
from dagflow._agents.conversation import Setup
from dagflow._graph import Task
from dagflow._tools.tool import Tool, schema_tool
from dagflow.models import FakeModel, OpenAIModel, ToolCall
from dagflow.models._errors import TransientModelError
from tests.support.model_server import ModelServer, Reply, error, prompt_of, tokens_in


class Verdict(BaseModel):
    ok: bool
    score: int


@dataclass
class Span:
    start: datetime.date
    days: int


def call(name, **arguments):
    return ToolCall(name=name, arguments=arguments)


def counter():
    added = []

    def add(amount: int) -> int:
        """Add to the total."""
        added.append(amount)
        return sum(added)

    return add, added


def test_the_prompt_comes_after_what_calls_share():
    model = FakeModel(["Hello"])
    history = [{"role": "user", "content": "Hi"}, Message(content="Yes?")]
    agent = Agent("小王", "Be kind.", model=model)
    answer = run(agent("Greet {me}.", {"facts": Verdict(ok=True, score=3)}, history=history))
    assert (str(answer), answer.name) == ("Hello", "小王")
    assert [message.content for message in model.requests[0].messages] == [
        "Be kind.",
        "Hi",
        "Yes?",
        '<input from="facts">\n{"ok": true, "score": 3}\n</input>\n\nGreet {me}.',
    ]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("plays", ["openai", "azure", "deepseek", "gemini"])
def test_tools_run_in_parallel_under_any_name_on_each_service(plays, stream):
    both = threading.Barrier(2, timeout=10)

    def 查天气(city: str) -> str:
        both.wait()
        return f"sun in {city}"

    def respond(body):
        if body["messages"][-1]["role"] == "tool":
            return " and ".join(message["content"] for message in body["messages"][-2:])
        name = body["tools"][0]["function"]["name"]
        return Reply(calls=[(name, {"city": "Oslo"}), (name, {"city": "北京"})])

    with ModelServer(respond, plays=plays) as server:
        model = OpenAIModel("m", base_url=server.url, stream=stream)
        answer = run(Agent("a b/c", model=model, tools=[查天气])("Weather?"))
    assert str(answer) == "sun in Oslo and sun in 北京"


def test_bad_calls_go_back_to_the_model_and_the_tool_runs_once():
    add, added = counter()
    calls = [
        ("made up!", {}),
        ("add", '{"amount": 1'),
        ("add", {"amount": "x"}),
        ("add", {"amount": 1}),
    ]
    with ModelServer([*(Reply(calls=[c]) for c in calls), "done"], plays="openai") as server:
        run(Agent("a", model=OpenAIModel("m", base_url=server.url), tools=[add])("Add."))
    unknown, broken, mistyped, good = map(prompt_of, server.requests[1:])
    assert "no tool 'made up!'. The tools are: add" in unknown
    assert "not valid JSON" in broken
    assert "amount: Input should be a valid integer" in mistyped
    assert (good, added) == ("1", [1])


def test_a_tool_gets_typed_arguments_and_any_result_is_journaled(tmp_path):
    async def end(schema: Span, /, _extra: int = 1):
        return {1: (schema.start + datetime.timedelta(schema.days + _extra), float("inf"))}

    model = FakeModel([call("end", schema={"start": "2026-01-01", "days": 2}), "ok"])
    run(Agent("a", model=model, tools=[end])("When?"), journal=tmp_path / "j.db")
    assert model.requests[0].tools[0].parameters["required"] == ["schema"]
    assert model.requests[1].prompt == '{"1": ["2026-01-04", Infinity]}'


def test_a_tools_error_goes_back_to_the_model():
    def divide(by: int) -> float:
        return 1 / by

    model = FakeModel([call("divide", by=0), "cannot"])
    assert str(run(Agent("a", model=model, tools=[divide])("Go."))) == "cannot"
    assert model.requests[1].prompt == "Error: ZeroDivisionError: division by zero"


def test_a_failed_model_call_does_not_repeat_the_tool_before_it():
    add, added = counter()
    model = FakeModel([call("add", amount=1), TransientModelError("busy"), "done"])
    assert str(run(Agent("a", model=model, tools=[add])("Add."))) == "done"
    assert added == [1]


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ('<tool_call>\n{"name": "add", "arguments": {"amount": 1}}\n</tool_call>', True),
        ('```json\n{"name": "add", "parameters": {"amount": 1}}\n```', True),
        ('<tool_call>{"name": "add", "arguments": {"amount": 1', False),
        ('I will use {"name": "add", "arguments": {"amount": 1}} now.', False),
        ('<function=add>{"amount": 1}</function>', False),
    ],
)
def test_text_shaped_like_a_tool_call_is_not_the_answer(text, runs):
    add, added = counter()
    assert str(run(Agent("a", model=FakeModel([text, "done"]), tools=[add])("Add."))) == "done"
    assert added == [1] * runs


@pytest.mark.parametrize("plays", ["ollama", "llama.cpp"])
def test_tools_work_through_json_where_the_server_has_none(plays):
    add, added = counter()

    def respond(body):
        if "tools" in body:
            return "I never saw any tools."
        if "returned" in prompt_of(body):
            return {"answer": {"ok": True, "score": 5}}
        return {"tool": "add", "arguments": {"amount": 5}}

    with ModelServer(respond, plays=plays) as server:
        agent = Agent("a", model=OpenAIModel("m", base_url=server.url), tools=[add], output=Verdict)
        assert run(agent("Add.")) == Verdict(ok=True, score=5)
    assert added == [5]
    assert [m["role"] for m in server.requests[-1]["messages"]][1:] == ["user", "assistant", "user"]


def test_a_call_that_was_cut_off_does_not_run():
    add, added = counter()
    model = FakeModel([Message(tool_calls=[call("add", amount=1)], partial=True), "ok"])
    run(Agent("a", model=model, tools=[add])("Add."))
    assert added == []


def test_an_agent_that_never_answers_is_stopped():
    add, added = counter()
    model = FakeModel(lambda request: call("add", amount=1))
    with pytest.raises(RunError, match="no answer in 3 turns"):
        run(Agent("a", model=model, tools=[add], max_turns=3)("Add."))
    assert [len(request.tools) for request in model.requests] == [1, 1, 0]
    assert added == [1, 1]


def test_typed_output_is_validated_and_repaired():
    model = FakeModel(['{"ok": true}', 'Sure:\n```json\n{"ok": true, "score": 4,}\n```'])
    assert run(Agent("a", model=model, output=Verdict)("Judge.")) == Verdict(ok=True, score=4)
    assert "score: Field required" in model.requests[1].prompt
    model = FakeModel(lambda request: "no")
    with pytest.raises(RunError, match="no valid Verdict"):
        run(Agent("a", model=model, output=Verdict)("Judge."))
    assert len(model.requests) == 3


@pytest.mark.parametrize(
    "reply", ['{"value": [{"ok": true, "score": 1}]}', '[{"ok": true, "score": 1}]']
)
def test_output_may_be_any_json_type(reply):
    agent = Agent("a", model=FakeModel([reply]), output=list[Verdict])
    assert run(agent("Judge.")) == [Verdict(ok=True, score=1)]


def test_text_output_is_not_asked_for_as_json():
    model = FakeModel(["plain"])
    assert run(Agent("a", model=model, output=str)("Say it.")) == "plain"
    assert model.requests[0].output is None


def test_the_next_model_answers_once_retries_are_spent():
    with ModelServer(lambda body: error(503)) as server:
        down = OpenAIModel("down", base_url=server.url)
        spare = FakeModel(["from the spare"])
        assert str(run(Agent("a", model=[down, spare], retry=1)("Hi."))) == "from the spare"
    assert len(server.requests) == 2


def test_an_agent_is_a_tool_even_at_limit_one():
    expert = Agent("expert", "Knows.", model=FakeModel(lambda r: r.prompt.upper()), limit=1)
    model = FakeModel([call("expert", prompt="why"), "ok"])
    run(Agent("a", model=model, tools=[expert])("Ask."), limit=1)
    assert model.requests[1].prompt == "WHY"


def paying_agent(replies, paid):
    @task
    def transfer(amount: int) -> str:
        paid.append(amount)
        return "paid"

    @flow
    def pay(amount: int):
        return transfer(approval(amount, "Pay?"))

    return Agent("a", model=FakeModel(replies), tools=[pay])("Pay.")


def test_an_agent_goes_on_from_its_last_turn_after_an_approval(tmp_path):
    paid, options = [], {"journal": tmp_path / "j.db", "id": "r"}
    with pytest.raises(Paused):
        run(paying_agent([call("pay", amount=5)], paid), **options)
    later = Run(paying_agent(["done"], paid), **options)
    later.approve(later.waiting[0].id)
    assert (str(later.result()), paid) == ("done", [5])


def test_a_rejection_is_not_handed_to_the_model_to_work_around():
    paid = []
    with pytest.raises(Paused) as paused:
        run(paying_agent([call("pay", amount=5), "done"], paid))
    waiting = paused.value.run
    waiting.reject(waiting.waiting[0].id, "too much")
    with pytest.raises(RunError, match="too much"):
        waiting.result()
    assert paid == []


def test_a_long_conversation_keeps_the_journal_linear(tmp_path):
    def page(number: int) -> str:
        return f"{number:04}" * 500

    model = FakeModel([*(call("page", number=n) for n in range(100)), "done"])
    long = Run(
        Agent("a", model=model, tools=[page], max_turns=101)("Read."), journal=tmp_path / "j"
    )
    long.result()

    with sqlite3.connect(tmp_path / "j") as db:
        size = db.execute("SELECT * FROM pragma_page_count, pragma_page_size").fetchone()
    assert size[0] * size[1] <= 2 * 100 * 2000 + 1000 * len(long.nodes)
    assert max(map(len, long.nodes)) < 60


def test_a_cached_call_misses_when_its_prompt_or_model_changes(tmp_path):
    with ModelServer(lambda body: "ok") as server:

        def calls_after(prompt="Hi.", instructions="Be brief.", name="m", **options):
            model = OpenAIModel(name, base_url=server.url, **options)
            run(Agent("a", instructions, model=model, cache=True)(prompt), journal=tmp_path / "j")
            return len(server.requests)

        assert [calls_after(), calls_after(), calls_after(api_key="rotated")] == [1, 1, 1]
        assert calls_after(prompt="Bye.") == 2
        assert calls_after(instructions="Be long.") == 3
        assert calls_after(name="other") == 4
        assert calls_after(temperature=1) == 5


@pytest.mark.parametrize("source", ["input", "tool"])
def test_an_oversized_text_is_read_whole_and_condensed_with_an_event(source):
    text = " ".join(f"fact{n}" for n in range(3000))
    read = []

    def fetch() -> str:
        return text

    def respond(body):
        if "Condense" in body["messages"][0]["content"]:
            read.extend(word for word in prompt_of(body).split() if word.startswith("fact"))
            return "the gist"
        if source == "tool" and len(body["messages"]) == 1:
            return Reply(calls=[("fetch", {})])
        return f"gists: {prompt_of(body).count('the gist')}"

    def small(body):
        overflow = error(400, "This model's maximum context length is 2000 tokens.")
        return overflow if tokens_in(body) > 2000 else respond(body)

    with ModelServer(small) as server:
        agent = Agent("a", model=OpenAIModel("m", base_url=server.url), tools=[fetch])
        running = Run(agent("Sum up.", {"big": text} if source == "input" else {}))
        notices = [event for event in running.events() if event.kind == "condensed"]
    assert str(running.result()) == f"gists: {len(notices)}"
    assert sorted(read) == sorted(text.split())


def test_a_prompt_that_cannot_fit_fails_and_is_not_cut():
    model = FakeModel(["never"], context=500)
    with pytest.raises(RunError, match="no room"):
        run(Agent("a", model=model)("word " * 1000, {"input": "more " * 200}))
    assert model.requests == []


def test_a_tool_can_end_the_turn_and_every_call_still_has_one_reply():
    add, added = counter()
    leave = Tool("leave", "", {"type": "object"}, lambda given: given["to"], ends_turn=True)
    model = FakeModel([[call("leave", to="b"), call("add", amount=2), call("leave", to="c")]])
    setup = Setup(tools=[leave], finish=lambda finished: finished)
    finished = run(Agent("a", model=model, tools=[add])("Go.", _setup=setup))
    _, asked, *replies = finished.messages
    assert [reply.tool_call_id for reply in replies] == [c.id for c in asked.tool_calls]
    assert len({c.id for c in asked.tool_calls}) == 3
    assert (finished.ended_by.value, added) == ("b", [2])
    assert [(r.call.name, r.value) for r in finished.results] == [("leave", "b"), ("add", 2)]


def test_a_tool_can_be_withdrawn_even_within_a_turn():
    once = Tool("ask", "", {"type": "object"}, lambda _: "asked", offered=lambda calls: not calls)
    model = FakeModel([[call("ask"), call("ask")], "ok"])
    run(Agent("a", model=model)("Go.", _setup=Setup(tools=[once])))
    first, second = model.requests[1].messages[-2:]
    assert (first.content, model.requests[1].tools) == ("asked", ())
    assert "no tool 'ask'" in second.content


def test_a_ready_made_schema_is_sent_and_enforced():
    schema = {"type": "object", "properties": {"q": {"type": "string"}}, "required": ["q"]}
    tool = schema_tool(Task(lambda arguments: json.dumps(arguments), name="find"), schema)
    model = FakeModel([call("find"), call("find", q="x"), "ok"])
    run(Agent("a", model=model, tools=[tool])("Go."))
    assert model.requests[0].tools[0].parameters == schema
    assert "'q' is a required property" in model.requests[1].prompt
    assert model.requests[2].prompt == '{"q": "x"}'


def test_wrong_set_up_is_refused_at_once():
    def needs_a_lock(lock: threading.Event): ...

    with pytest.raises(GraphError, match="needs a model such as"):
        Agent("a", model="gpt-6-luna")
    with pytest.raises(GraphError, match="two tools called 'add'"):
        Agent("a", model=FakeModel([]), tools=[counter()[0], counter()[0]])
    with pytest.raises(GraphError, match="types that JSON can hold"):
        Agent("a", model=FakeModel([]), tools=[needs_a_lock])


def test_typed_output_holds_on_a_server_that_ignores_the_format():
    with ModelServer(["It is fine.", {"ok": True, "score": 4}]) as server:
        agent = Agent("a", model=OpenAIModel("m", base_url=server.url), output=Verdict)
        assert run(agent("Judge.")) == Verdict(ok=True, score=4)
    assert '"score"' in server.requests[0]["messages"][0]["content"]


def test_a_prompt_is_the_same_in_every_process():
    class Tagged(BaseModel):
        tags: set[str] = Field(alias="Tags")

    letters, model = "abcdefghijkl", FakeModel(["ok"])
    context = {"a": [{"b": set(letters)}], "c": Tagged(Tags=set(letters)), "d": [object(), call]}
    run(Agent("a", model=model)("Go.", context))
    prompt = model.requests[0].prompt
    assert prompt.count(json.dumps(list(letters))) == 2
    assert '["<object object>", "<function call>"]' in prompt


@pytest.mark.parametrize(
    ("option", "says"),
    [
        ({"instructions": None}, "instructions of 'a' must be text"),
        ({"tools": call}, "tools of 'a' must be a list"),
        ({"tools": {call}}, "a set's order would change"),
    ],
)
def test_an_option_of_the_wrong_kind_is_refused_at_once(option, says):
    with pytest.raises(GraphError, match=says):
        Agent("a", model=FakeModel([]), **option)


@pytest.mark.parametrize("history", ["Hello", ["Hello"], [{"text": "Hello"}], Message(content="a")])
def test_a_history_of_the_wrong_kind_is_explained(history):
    with pytest.raises(RunError, match=r"history (must be a list|takes Messages)"):
        run(Agent("a", model=FakeModel([]))("Go.", history=history))
