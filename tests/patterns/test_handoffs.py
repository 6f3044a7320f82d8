import pytest

from dagflow import Agent, GraphError, Message, Paused, Run, RunError, run
from dagflow.models import FakeModel, OpenAIModel, ToolCall
from dagflow.patterns import handoffs, person
from tests.support.model_server import ModelServer, Reply
from tests.support.teams import worker


def to(name):
    return ToolCall(name=f"transfer_to_{name}", arguments={"reason": "theirs"})


def agent(name, replies, **options):
    return Agent(name, f"You are {name}.", model=FakeModel(replies), **options)


def test_the_instructions_change_and_the_history_stays():
    model = FakeModel([to("tech"), "fixed"])
    front, tech = (Agent(name, f"You are {name}.", model=model) for name in ("front", "tech"))
    history = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    job = Run(handoffs({front: [tech]})("It broke", history=history))
    answer = job.result()
    before, after = (request.messages for request in model.requests)
    assert (before[0].content, after[0].content) == ("You are front.", "You are tech.")
    assert after[1:4] == before[1:]
    assert model.requests[1].tools == ()
    assert (str(answer), answer.name) == ("fixed", "tech")
    assert answer.details == {
        "path": ["front", "tech"],
        "hops": [{"from": "front", "to": "tech", "trigger": "model", "reason": "theirs"}],
    }
    assert ("front", "tech") in [(m.sender, m.recipient) for m in job.messages]


def test_a_tool_call_and_two_handoffs_in_one_turn_each_get_one_reply():
    def order(id: int) -> str:
        return "shipped"

    calls = [("transfer_to_tech", {}), ("order", {"id": 1}), ("transfer_to_other", {})]
    # This server refuses a conversation in which a call has no reply, or two.
    with ModelServer([Reply(calls=calls), "done"], plays="openai") as server:
        model = OpenAIModel("m", base_url=server.url)
        front = Agent("front", model=model, tools=[order])
        desk = handoffs({front: [Agent("tech", model=model), Agent("other", model=model)]})
        assert run(desk("Where is it?")).name == "tech"
    replies = [m["content"] for m in server.requests[1]["messages"] if m["role"] == "tool"]
    assert (len(replies), replies[1]) == (3, "shipped")


@pytest.mark.parametrize("prompt", ["I got ERR_DEPLOY_123", "部署时报错了"])
def test_a_keyword_hands_off_with_no_model_call(prompt):
    tech = agent("tech", ["fixed"], keywords=["err_", "报错"])
    job = Run(handoffs({agent("front", []): [tech]})(prompt))
    answer = job.result()
    assert "from front, by keyword" in job.to_dot()
    assert (answer.name, answer.details["hops"][0]["trigger"]) == ("tech", "keyword")


def ping_pong(script, **options):
    a, b = agent("a", lambda r: script(r, "b")), agent("b", lambda r: script(r, "a"))
    return handoffs({a: [b], b: [a]}, **options)("Q")


def test_at_the_hop_limit_the_agent_must_answer():
    answer = run(ping_pong(lambda request, other: to(other) if request.tools else "mine"))
    assert (str(answer), answer.details["path"]) == ("mine", ["a", "b", "a"])


def test_agents_that_insist_are_stopped_and_the_path_is_reported():
    answer = run(ping_pong(lambda request, other: to(other), max_hops=3))
    assert answer.partial
    assert str(answer).endswith("3 handoffs: a -> b -> a -> b")


def test_past_the_limit_a_person_answers_through_an_approval():
    job = Run(ping_pong(lambda request, other: to(other), last=person()))
    with pytest.raises(Paused):
        job.result()
    job.approve(job.waiting[0].id, value="Refunded.")
    answer = job.result()
    assert (str(answer), answer.name) == ("Refunded.", "person")
    assert [hop["trigger"] for hop in answer.details["hops"]] == ["model", "model", "limit"]


def test_a_rejection_is_not_handed_on():
    job = Run(handoffs({agent("a", [to("person")]): [person()]}, last=worker())("Q"))
    with pytest.raises(Paused):
        job.result()
    job.reject(job.waiting[0].id, "spam")
    with pytest.raises(RunError, match="spam"):
        job.result()


def test_the_last_resort_takes_over_from_an_agent_that_fails():
    answer = run(handoffs({agent("a", [OSError("down")]): []}, last=worker())("Q"))
    assert (str(answer), answer.details["hops"][0]["trigger"]) == ("w:Q", "failure")
    with pytest.raises(RunError, match="down"):
        run(handoffs({agent("a", [OSError("down")]): []})("Q"))


def test_the_next_turn_goes_on_with_whoever_last_answered():
    desk = handoffs({agent("front", [to("tech")]): [agent("tech", ["first", "second"])]})
    history = [Message(role="user", content="one"), run(desk("one"))]
    answer = run(desk("two", history=history))
    assert (str(answer), answer.details["path"]) == ("second", ["tech"])


def test_a_plain_task_gets_the_history_among_its_inputs():
    seen = []
    desk = handoffs({agent("front", [to("w")]): [worker(seen=seen)]})
    run(desk("two", history=[Message(role="user", content="one")]))
    assert str(seen[0][1]["history"][0]) == "one"


def test_bad_routes_are_refused():
    a = worker()
    for routes, says in [({}, "at least one"), ({a: [a]}, "to itself"), ([a], "dict of lists")]:
        with pytest.raises(GraphError, match=says):
            handoffs(routes)
