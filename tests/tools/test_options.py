"""`tool(...)`: names, schemas, hidden errors, and calls that wait for a person."""

import datetime
import functools

import pytest
from pydantic import BaseModel

from dagflow import Agent, File, GraphError, Paused, Run, RunError, current, flow, run, task, tool
from dagflow.models import FakeModel, ToolCall
from tests.support.files import png
from tests.support.tools import use


class Order(BaseModel):
    id: str
    placed: datetime.date | None = None


def refund(order: Order, euros: int) -> str:
    """Pay money back."""
    current().deps.append(euros)
    return f"paid {euros} for {order.id}"


refund_task = task(refund)


@flow(name="refund")
def refund_flow(order: Order, euros: int):
    return refund_task(order, euros)


def arguments(euros):
    return {"order": {"id": "A1"}, "euros": euros}


def clerk(thing, *calls, **options):
    """Makes the calls in one turn, and answers with what it was told."""

    def reply(request):
        told = [message.content for message in request.messages if message.role == "tool"]
        name = request.tools[0].name
        return "|".join(told) or [ToolCall(name=name, arguments=each) for each in calls]

    return Agent("clerk", model=FakeModel(reply), tools=[thing], **options)("Go.")


def paused(graph, **options):
    with pytest.raises(Paused) as pause:
        run(graph, **options)
    return pause.value.run


@pytest.fixture
def place(tmp_path):
    return {"journal": tmp_path / "runs.db", "id": "r", "deps": []}


def test_a_declared_function_is_still_itself_and_can_be_declared_twice():
    def double(number: int) -> int:
        """Twice as much."""
        return number * 2

    renamed = tool(double, name="twice", description="Doubles.")
    assert (renamed(2), tool(double)(3), tool()(double).__name__) == (4, 6, "double")
    spec, told = use(renamed, number=4)
    assert (spec.name, spec.description, told) == ("twice", "Doubles.", "8")
    assert use(tool(double), number=4)[0].name == "double"
    assert run(tool(task(double), name="twice")(5)) == 10


@pytest.mark.parametrize("kind", [lambda fn: fn, task, flow])
def test_a_schema_stands_in_for_annotations(kind):
    schema = {"type": "object", "properties": {"q": {"type": "string"}}, "required": ["q"]}
    find = tool(kind(lambda **given: given), name="find", schema=schema)
    spec, told = use(find, q="x")
    assert (spec.parameters, told) == (schema, '{"q": "x"}')
    assert "'q' is a required property" in use(find)[1]


def test_a_hidden_error_reaches_the_journal_and_not_the_model(place):
    @tool(hide_errors=True)
    def query():
        raise OSError("password=hunter2")

    assert str(run(clerk(query, {}), **place)) == "Error: the tool failed."
    (failed,) = (n for n in Run.load(place["journal"], "r").nodes.values() if n.name == "query")
    assert "hunter2" in failed.error.message


@pytest.mark.parametrize("thing", [refund, refund_task, refund_flow])
def test_each_call_of_a_turn_is_approved_edited_or_rejected_apart(thing, place):
    def graph():
        calls = map(arguments, [10, 20, 30, "much"])
        return clerk(tool(thing, approve=True), *calls, on_reject="tell")

    first, second, third = paused(graph(), **place).waiting
    assert first.metadata["question"] == 'Call refund with {"order": {"id": "A1"}, "euros": 10}?'
    assert (first.kind, first.value, place["deps"]) == ("approval", arguments(10), [])
    stored = Run.load(place["journal"], "r")
    with pytest.raises(GraphError, match=r"still waiting: order: 'id' is a required"):
        stored.approve(second.id, value={"order": {}, "euros": 5})
    stored.approve(second.id, value=arguments(5))
    paused(graph(), **place)
    assert place["deps"] == [5]
    stored = Run.load(place["journal"], "r")
    stored.approve(first.id)
    stored.reject(third.id, "too much")
    approved, edited, rejected, wrong = str(run(graph(), **place)).split("|")
    assert (approved, place["deps"]) == ("paid 10 for A1", [5, 10])
    assert edited.startswith("A person changed") and '"euros": 5}\n\npaid 5 for A1' in edited
    assert rejected.endswith("too much") and "euros: Input should be a valid integer" in wrong


def test_an_edit_is_checked_by_the_tools_own_types_and_may_be_made_in_place():
    waiting = paused(clerk(tool(refund, approve=True), arguments(10)), deps=[])
    (asked,) = waiting.waiting
    with pytest.raises(GraphError, match=r"still waiting: order\.placed: .*valid date"):
        waiting.approve(asked.id, value={"order": {"id": "A1", "placed": "soon"}, "euros": 1})
    asked.value["order"]["placed"] = datetime.date(2026, 1, 2)
    waiting.approve(asked.id, value=asked.value)
    assert '"placed": "2026-01-02"' in str(waiting.result())


def test_the_model_hears_of_an_edit_when_the_call_fails():
    def divide(by: int) -> float:
        return 1 / by

    waiting = paused(clerk(tool(divide, approve=True, hide_errors=True), {"by": 1}))
    waiting.approve(waiting.waiting[0].id, value={"by": 0})
    assert str(waiting.result()).endswith('{"by": 0}\n\nError: the tool failed.')


def test_an_edited_call_still_hands_over_its_file(place):
    def scan(side: int) -> File:
        return File(png(side))

    model = FakeModel([ToolCall(name="scan", arguments={"side": 2}), "seen"])
    waiting = paused(Agent("a", model=model, tools=[tool(scan, approve=True)])("Go."), **place)
    waiting.approve(waiting.waiting[0].id, value={"side": 3})
    waiting.result()
    assert [len(file.data) for file in model.requests[1].messages[-1].files] == [len(png(3))]


def test_an_agent_as_a_tool_can_need_approval_and_a_rejection_fails_by_default():
    expert = Agent("expert", model=FakeModel(lambda request: request.prompt.upper()))
    graph = clerk(tool(expert, name="ask", approve=True), {"prompt": "why"})
    waiting = paused(graph)
    waiting.approve(waiting.waiting[0].id)
    assert str(waiting.result()) == "WHY"
    waiting = paused(graph)
    waiting.reject(waiting.waiting[0].id, "no")
    with pytest.raises(RunError, match="Rejected"):
        waiting.result()


def logged(fn):
    return functools.wraps(fn)(lambda *args, **kwargs: fn(*args, **kwargs))


@pytest.mark.parametrize("wrap", [task, logged, functools.partial, tool])
def test_no_wrapper_loses_the_need_for_approval(wrap):
    assert paused(clerk(wrap(tool(refund, approve=True)), arguments(1))).waiting


def test_a_run_notices_that_a_tool_no_longer_needs_approval(place):
    paused(clerk(tool(refund, approve=True), arguments(1)), **place)
    with pytest.raises(Exception, match="has changed its tools"):
        run(clerk(refund, arguments(1)), **place)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tool(refund, aprove=True), "no option 'aprove'"),
        (lambda: tool(refund, approve="yes"), "takes a bool"),
        (lambda: tool("refund"), r"tool\(name='refund'\)"),
        (lambda: tool([refund], approve=True), "one tool"),
        (lambda: use(tool(Agent("b", model=FakeModel([])), schema={})), "is for a function"),
    ],
)
def test_wrong_options_are_refused(make, message):
    with pytest.raises(GraphError, match=message):
        make()
