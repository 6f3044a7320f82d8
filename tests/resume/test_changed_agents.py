"""An agent's past stands when its instructions, tools or models change while its run waits."""

import pytest
from pydantic import BaseModel

from dagflow import (
    Agent,
    JournalError,
    Paused,
    Plan,
    Run,
    Step,
    Team,
    approval,
    evaluate,
    flow,
    run,
    task,
    tool,
)
from dagflow.models import FakeModel, ToolCall
from dagflow.scorers import judge
from dagflow.workers import memory_tools
from tests.samples.agents_v1 import PROGRAMS, Stage
from tests.support.wording import changed_library


class Shop:
    """An agent refunds an order, then sends a mail that a person must approve."""

    def __init__(self, journal):
        self.journal, self.effects, self.models = journal, [], []
        send = task(lambda text: self.effects.append(f"mail {text}") or "sent", name="send")

        def refund(order: int) -> str:
            """Pay an order back."""
            self.effects.append(f"refund {order}")
            return "receipt 77"

        @flow
        def mail(text: str):
            return send(approval(text))

        self.refund, self.mail = refund, mail

    def model(self, name="small"):
        def script(request):
            turn = sum(message.role == "assistant" for message in request.messages)
            calls = [("refund", {"order": 42}), ("mail", {"text": "sorry"})]
            if turn < len(calls):
                return ToolCall(name=calls[turn][0], arguments=calls[turn][1])
            return f"{name} is done"

        self.models.append(FakeModel(script, name=name))
        return self.models[-1]

    def run(self, instructions="Be kind.", prompt="Refund 42.", agent=None, **options):
        given = {"tools": [self.refund, self.mail], "model": self.model()} | (agent or {})
        graph = Agent("clerk", instructions, **given)(prompt)
        return Run(graph, **{"journal": self.journal, "id": "r"} | options)

    def finish(self, r):
        with pytest.raises(Paused):
            r.result()
        r.approve(r.waiting[0].id)
        return str(r.result())


@pytest.fixture
def shop(journal):
    shop = Shop(journal)
    with pytest.raises(Paused):
        shop.run().result()
    shop.models.clear()
    return shop


def renamed(shop):
    def pay_back(order: int) -> str: ...

    return {"tools": [pay_back, shop.mail]}


def stricter(shop):
    def refund(order: int, reason: str) -> str: ...

    return {"tools": [refund, shop.mail]}


def guarded(shop):
    @flow
    def refund(order: int):
        return task(shop.refund, name="pay")(approval(order))

    return {"tools": [refund, shop.mail]}


CHANGES = {
    "removed": lambda shop: {"tools": [shop.mail]},
    "renamed": renamed,
    "stricter": stricter,
    "guarded": guarded,
    "added": lambda shop: {"tools": [shop.refund, shop.mail, task(lambda: 1, name="look")]},
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_recorded_tool_result_stands_whatever_becomes_of_the_tool(change, shop):
    with pytest.raises(JournalError, match="'clerk' has changed its tools"):
        shop.run(agent=CHANGES[change](shop)).result()
    with pytest.raises(Paused):
        shop.run(agent=CHANGES[change](shop), on_change="continue").result()
    assert shop.finish(shop.run(agent=CHANGES[change](shop))) == "small is done"
    assert shop.effects == ["refund 42", "mail sorry"]
    (request,) = [request for model in shop.models for request in model.requests]
    assert [m.content for m in request.messages if m.role == "tool"] == ["receipt 77", "sent"]


def test_new_instructions_apply_from_the_next_call(shop):
    with pytest.raises(JournalError, match="'clerk' has changed its instructions"):
        shop.run("Be brief.").result()
    assert shop.finish(shop.run("Be brief.", on_change="continue")) == "small is done"
    assert [r.messages[0].content for m in shop.models for r in m.requests] == ["Be brief."]
    assert shop.effects == ["refund 42", "mail sorry"]


@pytest.mark.parametrize("names", [["big"], ["big", "spare"]])
def test_another_model_takes_over_unasked(names, shop):
    models = [*map(shop.model, names)]
    assert shop.finish(shop.run(agent={"model": models, "max_turns": 20})) == "big is done"
    assert (len(models[0].requests), shop.effects) == (1, ["refund 42", "mail sorry"])


def test_another_prompt_is_refused_since_the_replies_were_for_the_old_one(shop):
    with pytest.raises(JournalError, match=r"refund' has finished, and would run again .* 'clerk'"):
        shop.run(prompt="Refund 43.", on_change="continue").result()
    assert shop.effects == ["refund 42"]


def test_a_tool_that_did_not_exist_is_not_run_for_a_past_turn(journal):
    shop = Shop(journal)
    with pytest.raises(Paused):
        shop.run(agent={"tools": [shop.mail]}).result()
    assert shop.finish(shop.run(on_change="continue")) == "small is done"
    assert shop.effects == ["mail sorry"]


def test_a_finished_tool_flow_stands_when_its_body_changes(journal):
    shop = Shop(journal)
    pay = task(shop.refund, name="pay")

    def tools(wire):
        def refund(order: int):
            return wire(order)

        return {"tools": [flow(refund), shop.mail]}

    with pytest.raises(Paused):
        shop.run(agent=tools(pay)).result()
    careful = tools(lambda order: pay(approval(order)))
    with pytest.raises(Paused):
        shop.run(agent=careful, on_change="continue").result()
    assert shop.finish(shop.run(agent=careful)) == "small is done"
    assert shop.effects == ["refund 42", "mail sorry"]


@pytest.mark.parametrize("change", ["instructions", "model"])
def test_reuse_asks_a_changed_agent_again_and_pays_no_refund_twice(change, shop):
    shop.finish(shop.run())
    shop.models.clear()
    changed = (
        {"agent": {"model": shop.model("big")}} if change == "model" else {"instructions": "."}
    )
    answer = shop.run(id="second", reuse="r", **changed).result()
    assert str(answer) == ("big is done" if change == "model" else "small is done")
    assert sum(len(model.requests) for model in shop.models) == 3
    assert shop.effects == ["refund 42", "mail sorry"]


def test_another_output_type_does_not_leave_a_stale_result(journal):
    class Number(BaseModel):
        value: int

    class Ratio(BaseModel):
        value: float

    def graph(output):
        agent = Agent("a", model=FakeModel([{"value": 1}]), output=output)
        return approval(task(repr)(agent("Count.")))

    options = {"journal": journal, "id": "r"}
    with pytest.raises(Paused):
        run(graph(Number), **options)
    with pytest.raises(JournalError, match="'repr' has finished"):
        run(graph(Ratio), on_change="continue", **options)


def test_a_team_goes_on_with_a_changed_worker_and_a_longer_plan(journal):
    asked = []

    def graph(instructions, *ids):
        model = FakeModel(lambda request: asked.append(request.prompt[-5:]) or "done")
        team = Team([Agent("w", instructions, model=model)], model=model)
        steps = [Step(id=id, prompt=f"do {id}.", needs=["a"] * (id != "a")) for id in ids]
        return approval(team.execute(Plan(goal="goal.", steps=steps)))

    def go(graph, **options):
        asked.clear()
        with pytest.raises(Paused):
            run(graph, journal=journal, id="r", **options)
        return asked

    assert go(graph("Old.", "a", "b")) == ["do a.", "do b.", "goal."]
    assert go(graph("New.", "a", "b"), on_change="continue") == []
    with pytest.raises(JournalError, match="aggregator/model' has finished"):
        go(graph("New.", "a", "c", "b"), on_change="continue")
    longer = graph("New.", "a", "c", "b")
    assert go(longer, on_change="continue", may_repeat=["aggregate"]) == ["do c.", "goal."]


@pytest.mark.parametrize("name", sorted(PROGRAMS.keys() - {"paused", "half-streamed plan"}))
@pytest.mark.long
def test_a_run_outlives_the_librarys_own_names_and_prompts(name, journal):
    options = {"journal": journal, "id": "r"}
    look = task(str)
    with pytest.raises(Paused):
        run(approval(look(PROGRAMS[name](Stage()))), **options)
    later = Stage()
    with changed_library():
        r = Run(approval(look(PROGRAMS[name](later))), **options)
        r.approve("approval")
        reused = run(look(PROGRAMS[name](later)), journal=options["journal"], reuse="r")
        assert (reused, later.calls) == (r.result(), [])


def remembering(model):
    return Agent("a", model=model, tools=memory_tools("lin"), check=str)("Hello.", thread="t")


def planning(model):
    steps = [Step(id="kept", tool="recall"), Step(id="say", prompt="Go.", needs=["kept"])]
    team = Team([Agent("a", model=model)], tools=memory_tools("lin"), model=model)
    return team.execute(Plan(steps=steps))


@pytest.mark.parametrize("wire", [remembering, planning])
def test_a_run_outlives_the_wording_of_the_librarys_own_tools(wire, journal):
    options, look = {"journal": journal, "id": "r"}, task(str)
    with pytest.raises(Paused):
        run(approval(look(wire(FakeModel(lambda _: "Yes.")))), **options)
    with changed_library():
        r = Run(approval(look(wire(FakeModel([])))), **options)
        r.approve("approval")
        assert r.result() == "Yes."


def test_what_a_user_says_of_a_librarys_tool_still_counts(journal):
    def graph(description):
        tools = [tool(memory_tools("lin")[0], description=description)]
        return approval(Agent("a", model=FakeModel(["Yes."]), tools=tools)("Hello."))

    with pytest.raises(Paused):
        run(graph("Old."), journal=journal, id="r")
    with pytest.raises(JournalError, match="has changed its tools"):
        run(graph("New."), journal=journal, id="r")


def test_an_evaluation_outlives_the_judges_wording(journal):
    def scores():
        models = FakeModel(["Hello."]), FakeModel([{"reason": "Polite.", "passes": True}])
        variants, score = {"a": Agent("a", model=models[0])}, judge(models[1])
        options = {"journal": journal, "id": "r", "progress": False}
        found = evaluate(variants, [{"input": "Hi."}], score=score, **options)
        return found.summary["a"].score, [len(model.requests) for model in models]

    assert scores() == (1, [1, 1])
    with changed_library():
        assert scores() == (1, [0, 0])
