"""What a user can put around an agent: `prepare`, `check`, `on_reject`, and a team's rules."""

import pytest
from pydantic import BaseModel

from dagflow import (
    Agent,
    Budget,
    GraphError,
    Message,
    Paused,
    Run,
    RunError,
    Team,
    approval,
    current,
    flow,
    run,
    task,
)
from dagflow.models import FakeModel, OpenAIModel, ToolCall
from dagflow.workers import researcher
from tests.support.model_server import ModelServer, Reply


def redact(request):
    secret = current().deps
    clean = [
        m.model_copy(update={"content": m.content.replace(secret, "***")}) for m in request.messages
    ]
    return request.model_copy(update={"messages": tuple(clean)})


async def redact_async(request):
    return redact(request)


@pytest.mark.parametrize("prepare", [redact, redact_async, lambda request: redact_async(request)])
def test_prepare_changes_every_call_even_one_that_condenses(prepare):
    model = FakeModel(lambda request: "Fine.", context=1000)
    agent = Agent("a", model=model, prepare=prepare)
    run(agent("Is 4471 safe?", {"log": "code 4471. " * 500}), deps="4471")
    assert len(model.requests) > 1 and "Is *** safe?" in model.requests[-1].prompt
    assert "4471" not in str(model.requests)


def test_a_prepare_that_returns_no_request_is_named():
    with pytest.raises(RunError, match="prepare must return a Request"):
        run(Agent("a", model=FakeModel(["Hi."]), prepare=lambda request: None)("Go."))


def no_promises(answer):
    if "promise" in str(answer):
        raise ValueError("promise nothing")


def test_check_sends_an_answer_back_and_withdraws_its_tokens():
    model = FakeModel(["I promise.", "I will try."])
    r = Run(Agent("a", model=model, check=no_promises)("Go."))
    shown = {}
    for event in r.events():
        if event.kind == "token":
            shown[event.node] = event.data["text"]
        elif event.kind == "withdrawn":
            del shown[event.data["tokens_of"]]
    assert [*shown.values()] == [str(r.result())] == ["I will try."]
    assert "promise nothing" in model.requests[1].prompt
    assert [message.content for message in r.transcript()] == ["Go.", "I will try."]


def test_an_answer_that_never_passes_is_never_given():
    with pytest.raises(RunError, match="no answer that passes its check: promise nothing"):
        run(Agent("a", model=FakeModel(["I promise."] * 3), check=no_promises)("Go."))
    for broken in (lambda answer: False, lambda answer: 1 / 0):
        with pytest.raises(RunError, match=r"raise ValueError|ZeroDivisionError"):
            run(Agent("a", model=FakeModel(["Hi."]), check=broken)("Go."))


class Report(BaseModel):
    total: int
    partial: bool = False


def test_check_gets_a_typed_answer_and_a_specialists_result():
    seen = []
    run(Agent("a", model=FakeModel([{"total": 2}]), output=Report, check=seen.append)("Go."))
    run(researcher(FakeModel(["The moon."]), check=seen.append)("Why?"))
    assert (seen[0], seen[1].findings[0].summary) == (Report(total=2), "The moon.")


@pytest.mark.parametrize("before", [None, no_promises])
def test_a_check_that_is_added_or_removed_leaves_a_finished_answer(before, tmp_path):
    def go(check):
        model = FakeModel(["I promise.", "I will try."])
        graph = approval(Agent("a", model=model, check=check)("Go."))
        with pytest.raises(Paused) as paused:
            run(graph, journal=tmp_path / "runs.db", id="r")
        return str(paused.value.run.waiting[0].value), len(model.requests)

    answer, _ = go(before)
    assert go(None if before else no_promises) == (answer, 0)


@flow
def refund(amount: int):
    """Pay money back."""
    return approval(amount)


@pytest.mark.parametrize("on_reject", ["fail", "tell"])
def test_a_rejected_tool_is_told_to_the_model_or_fails_the_agent(on_reject):
    model = FakeModel([ToolCall(name="refund", arguments={"amount": 900}), "Sorry, no."])
    r = Run(Agent("a", model=model, tools=[refund], on_reject=on_reject)("Refund me."))
    with pytest.raises(Paused):
        r.result()
    r.reject(r.waiting[0].id, "too much")
    if on_reject == "tell":
        assert (str(r.result()), "too much" in model.requests[1].prompt) == ("Sorry, no.", True)
    else:
        with pytest.raises(RunError, match="too much"):
            r.result()


def test_a_spent_budget_inside_a_tool_is_not_told():
    helper = Agent("helper", model=FakeModel(["Hi."]))
    model = FakeModel([ToolCall(name="helper", arguments={"prompt": "Help."})])
    with pytest.raises(RunError, match="helper/model' failed: OverBudget"):
        run(
            Agent("a", model=model, tools=[helper], on_reject="tell")("Go."), budget=Budget(calls=1)
        )


def test_options_of_the_wrong_kind_are_refused():
    for options in ({"on_reject": "ignore"}, {"check": "no"}, {"prepare": task(redact)}):
        with pytest.raises(GraphError, match=next(iter(options))):
            Agent("a", model=FakeModel([]), **options)


@pytest.mark.parametrize("failing", [False, True])
def test_a_team_plans_by_house_rules_and_answers_in_a_type(failing):
    worker = task(lambda prompt, context: 1 / int(prompt), name="w")
    steps = [{"prompt": "1"}] + [{"prompt": "0"}] * failing
    model = FakeModel([{"steps": steps}, {"total": "many"}, {"total": 1}])
    team = Team([worker], model=model, instructions="Never plan on Sundays.", output=Report)
    assert run(team("Count.")) == Report(total=1, partial=failing)
    assert model.requests[0].messages[0].content.endswith("Never plan on Sundays.")
    with pytest.raises(GraphError, match="leave out aggregate="):
        Team([worker], model=model, aggregate=worker, output=Report)


def send() -> str:
    """Send the mail."""
    return "sent"


@pytest.mark.parametrize("output", [None, Report])
def test_a_server_that_stays_silent_after_a_tool_is_asked_in_words(output):
    def script(body):
        said = [message["role"] for message in body["messages"]]
        if "tool" not in said:
            return Reply(calls=[("send", {})])
        return "" if said[-1] == "tool" else {"total": 1}

    with ModelServer(script) as server:
        model = OpenAIModel("m", base_url=server.url, api_key="none")
        answer = run(Agent("a", model=model, tools=[send], output=output)("Go."))
    assert answer == Report(total=1) if output else answer.content == '{"total": 1}'
    assert len(server.requests) == 3
    assert all(m["content"] or m["tool_calls"] for m in server.requests[-1]["messages"])


@pytest.mark.parametrize("blank", ["", "\n\n", "<think>It is out.</think>"])
def test_a_blank_reply_after_a_tool_is_no_answer(blank):
    model = FakeModel([ToolCall(name="send"), blank, "It was sent."])
    assert run(Agent("a", model=model, tools=[send])("Go.")) == Message(
        content="It was sent.", name="a"
    )
    assert all(m.content.strip() or m.tool_calls for m in model.requests[-1].messages)
    with pytest.raises(RunError, match="only empty replies"):
        run(Agent("a", model=FakeModel([ToolCall(name="send"), *[blank] * 3]), tools=[send])("Go."))


@pytest.mark.parametrize(("max_turns", "partial"), [(2, True), (3, False)])
def test_an_answer_that_max_turns_forces_is_partial(max_turns, partial):
    model = FakeModel([ToolCall(name="send"), "Sent."])
    assert run(Agent("a", model=model, tools=[send], max_turns=max_turns)("Go.")).partial is partial
    assert not run(Agent("a", model=FakeModel(["Hi."]), max_turns=1)("Go.")).partial


def test_a_tool_that_prepare_took_out_does_not_run():
    ran = []

    def delete() -> None:
        ran.append("delete")

    model = FakeModel([ToolCall(name="delete"), "ok"])
    agent = Agent(
        "a", model=model, tools=[delete], prepare=lambda r: r.model_copy(update={"tools": ()})
    )
    assert (run(agent("Go.")).details, ran) == ({}, [])
    assert "delete" in model.requests[1].messages[-1].content


def test_a_valid_typed_answer_is_not_taken_for_a_tool_call():
    class Card(BaseModel):
        name: str
        parameters: int

    def search(query: str) -> str: ...

    model = FakeModel([{"name": "search", "parameters": 3}])
    assert run(Agent("a", model=model, tools=[search], output=Card)("Go.")).parameters == 3
