import json

import pytest

from dagflow import Agent, Envelope, GraphError, Run, RunError, run
from dagflow.models import FakeModel, ToolCall
from dagflow.patterns import mesh
from tests.support.teams import worker


def call(name, **arguments):
    return ToolCall(name=name, arguments=arguments)


def nosy(name, other):
    """Asks the other whenever it may."""

    def script(request):
        may = any(tool.name == "ask_peer" for tool in request.tools)
        return call("ask_peer", peer=other, question=f"from {name}") if may else f"{name} says"

    return Agent(name, model=FakeModel(script), limit=1)


def asks(job):
    return [(m.sender, m.recipient) for m in job.messages if m.type != "response"]


def test_a_asks_b_who_asks_a_and_all_finish_at_limit_one():
    job = Run(mesh([nosy("a", "b"), nosy("b", "a")], max_asks=1)("Q"), limit=1)
    assert str(job.result()) == "a says"
    assert asks(job) == [("mesh", "a"), ("a", "b"), ("b", "a")]


@pytest.mark.parametrize(("most", "depth", "total"), [(0, 2, 0), (2, 0, 0), (2, 2, 6), (3, 1, 3)])
def test_asks_and_depth_are_bounded(most, depth, total):
    job = Run(mesh([nosy("a", "b"), nosy("b", "a")], max_asks=most, max_depth=depth)("Q"))
    job.result()
    assert len(asks(job)) == 1 + total


def test_the_bound_also_holds_within_one_turn():
    seen = []
    greedy = FakeModel([[call("ask_peer", peer="w", question="?")] * 5, "done"])
    run(mesh([Agent("a", model=greedy), worker(seen=seen)], max_asks=2)("Q"))
    assert len(seen) == 2


def test_knowledge_goes_out_with_questions_and_comes_back_with_answers():
    a = FakeModel(
        [
            [
                call("share", topic="team", text="5 devs"),
                call("ask_peer", peer=" B", question="Q1"),
            ],
            call("ask_peer", peer="c", question="Q2"),
            "done",
        ]
    )
    b, c = FakeModel([call("share", topic="cash", text="9 months"), "tight"]), FakeModel(["ok"])
    peers = [Agent(name, model=model) for name, model in {"a": a, "b": b, "c": c}.items()]
    answer = run(mesh(peers)("Q"))
    assert "[a] team: 5 devs" in b.requests[0].prompt
    assert "[b] cash: 9 months" in a.requests[1].prompt
    assert all(text in c.requests[0].prompt for text in ("5 devs", "9 months", "[b] Q1: tight"))
    assert [e["text"] for e in answer.details["knowledge"]] == ["5 devs", "9 months", "tight", "ok"]


def test_a_broadcast_reaches_every_other_peer_and_survives_one_that_fails():
    a = FakeModel([call("broadcast", question="all?"), "done"])
    job = Run(mesh([Agent("a", model=a), worker("b"), worker("c", fails=["all?"])])("Q"))
    assert job.result().details["knowledge"] == [{"author": "b", "topic": "all?", "text": "b:all?"}]
    assert "[b] b:all?" in a.requests[1].prompt
    assert "c broke" in a.requests[1].prompt
    assert {m.recipient for m in job.messages if m.type == "broadcast"} == {"b", "c"}


@pytest.mark.parametrize("peer", ["a", "nobody", 3])
def test_asking_oneself_or_a_stranger_goes_back_to_the_model(peer):
    a = FakeModel([call("ask_peer", peer=peer, question="?"), "done"])
    assert str(run(mesh([Agent("a", model=a), worker("b")])("Q"))) == "done"
    assert "arguments are wrong: peer" in a.requests[1].prompt


def test_the_next_peer_leads_when_the_first_fails():
    answer = run(mesh([worker("a", fails=["Q"]), worker("b")])("Q"))
    assert (str(answer), answer.details["by"], answer.details["failed"]) == ("b:Q", "b", ["a"])
    with pytest.raises(RunError, match="b broke"):
        run(mesh([worker("a", fails=["Q"]), worker("b", fails=["Q"])])("Q"))


def test_a_peers_own_tool_may_not_take_the_name_of_the_meshs():
    def share(text: str) -> None: ...

    with pytest.raises(GraphError, match="own tool 'share'"):
        mesh([Agent("a", model=FakeModel([]), tools=[share]), worker()])


def test_the_picture_shows_who_asked_whom_and_what():
    job = Run(mesh([nosy("a", "b"), nosy("b", "a")], max_asks=1)("Q"))
    job.result()
    assert all(text in job.to_dot() for text in ("a · agent", "b · from a", ">from b<"))


def test_envelopes_pair_up_and_survive_json_but_not_another_version():
    job = Run(mesh([nosy("a", "b"), worker("b")], max_asks=1)("Q"))
    job.result()
    asked, answered = job.messages[1:3]
    assert (asked.content, answered.content) == ("from a", "b:from a")
    assert (answered.task_id, answered.recipient) == (asked.task_id, "a")
    assert Envelope.model_validate_json(asked.model_dump_json()) == asked
    for wrong in [{"version": 2}, {"type": "gossip"}, {"sender": None}]:
        with pytest.raises(ValueError, match=next(iter(wrong))):
            Envelope.model_validate(asked.model_dump() | wrong)


def test_calls_whose_arguments_were_mended_reach_the_knowledge_base():
    def encoded_twice(name, **arguments):
        return ToolCall(name=name, arguments=json.dumps(json.dumps(arguments)))

    calls = [
        encoded_twice("share", topic="team", text="5 devs"),
        encoded_twice("ask_peer", peer="b", question="Cash?"),
    ]
    peers = [Agent("a", model=FakeModel([calls, "done"])), Agent("b", model=FakeModel(["tight"]))]
    assert run(mesh(peers)("Q")).details["knowledge"] == [
        {"author": "a", "topic": "team", "text": "5 devs"},
        {"author": "b", "topic": "Cash?", "text": "tight"},
    ]
