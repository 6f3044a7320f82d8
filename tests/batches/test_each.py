import functools
import gc
import importlib
import sys
import threading
import types
import weakref
from dataclasses import dataclass
from pathlib import Path

import anyio
import pandas
import pytest
from fastapi.testclient import TestClient
from pydantic import BaseModel

from dagflow import (
    Agent,
    Budget,
    GraphError,
    JournalError,
    Paused,
    Retry,
    Run,
    RunError,
    Team,
    approval,
    current,
    delay,
    each,
    flow,
    run,
    signal,
    task,
)
from dagflow.cluster import app
from dagflow.models import FakeModel, Message, ToolCall, Usage
from dagflow.models._errors import SafetyStop
from tests.support.cli import dagflow
from tests.support.postgres import sql
from tests.support.teams import plan, step
from tests.support.world import world

outside = world(calls=[], down=set())
calls = []


@pytest.fixture(autouse=True)
def _fresh():
    calls.clear()
    outside.down.clear()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def anywhere(request, new_journal):
    return {"journal": new_journal(request.param)}


@task
async def double(n):
    calls.append(("double", n))
    return 2 * n


@task
def check(n):
    calls.append(("check", n))
    if n in outside.down:
        raise ValueError(f"bad {n}")
    return n + 1


def pipeline(n):
    return check(double(n))


def values(outcomes):
    return [outcome.value if outcome.ok else outcome.error.message for outcome in outcomes]


def test_outcomes_keep_the_order_and_a_failure_stops_no_other(anywhere):
    outside.down.add(4)
    job = Run(each(pipeline, iter([3, 2, 1, 3]), window=2), **anywhere)
    assert sorted(outcome.key for outcome in job.items()) == [1, 2, 3, 3]
    outcomes = job.result()
    assert values(outcomes) == [7, "bad 4", 3, 7]
    assert (outcomes[1].key, outcomes[1].error.node) == (2, "pipeline/2/check")
    assert [*job.nodes] == ["pipeline"]
    assert job.nodes["pipeline/2/double"].value == job.item(2)["pipeline/2/double"] == 4
    assert "4 items" in job.to_dot() and "1 failed" in job.to_dot()


@pytest.mark.anyio
async def test_items_come_as_they_end_in_async_code(anywhere):
    gate = anyio.Event()

    @task
    async def slow_first(n):
        if n == 0:
            await gate.wait()
        return n

    keys = []
    async with Run(each(slow_first, range(3)), **anywhere) as job:
        async for outcome in job.aitems():
            keys.append(outcome.key)
            if len(keys) == 2:
                gate.set()
    assert keys in ([1, 2, 0], [2, 1, 0])


def test_only_a_window_of_items_is_read_or_held(new_journal):
    class Page:
        def __init__(self, n):
            self.n = n

    alive, most = weakref.WeakSet(), []

    def pages():
        for n in range(120):
            most.append(n - len(calls))
            alive.add(page := Page(n))
            yield page

    @task
    async def read(page):
        calls.append(page.n)
        if page.n == 119:
            gc.collect()
            return len(alive)

    graph = each(read, pages(), key=lambda page: page.n, window=5)
    assert run(graph, journal=new_journal("sqlite"))[-1].value <= 15
    assert max(most) < 5


def test_limits_hold_across_items_and_earlier_items_go_first():
    running, peak = [], []

    @task(limit=2)
    async def scarce(n):
        running.append(n)
        peak.append(len(running))
        await anyio.sleep(0)
        running.remove(n)

    run([each(scarce, range(20)), scarce(99)])
    assert max(peak) == 2
    run(each(pipeline, range(3)), limit=1)
    assert [name for name, _ in calls] == ["double", "check"] * 3


def test_items_retry_time_out_and_fall_back():
    @task(retry=Retry(1, backoff=0), timeout=0.05)
    async def shaky(n):
        if n == 1 and current().attempt == 1:
            raise ConnectionError
        if n == 2:
            await anyio.sleep_forever()
        return n

    outcomes = run(each(shaky.options(timeout=None), [0, 1]))
    assert values(outcomes) == [0, 1]
    assert run(each(shaky, [2]))[0].error.code == "timeout"
    assert values(run(each(lambda n: shaky(n).otherwise("late"), [2]))) == ["late"]


@task
async def numbers():
    calls.append("numbers")
    return [1, 2]


@task
def total(outcomes):
    calls.append("total")
    return sum(outcome.value for outcome in outcomes if outcome.ok)


@task
def add(a, b):
    return a + b


def test_it_takes_a_nodes_list_and_feeds_other_nodes(anywhere):
    assert run(total(each(pipeline, numbers())), **anywhere) == 8
    assert values(run(each(double, [double(1), 5]), **anywhere)) == [4, 10]
    assert run(each(double, []), **anywhere) == []


def test_a_node_that_items_share_runs_once(anywhere):
    shared = double(50)
    bound = functools.partial(lambda n, by: add(n, by), by=shared)
    graph = [each(lambda n: add(n, shared), [1, 2]), each(bound, [3], name="bound")]
    assert [*map(values, run(graph, **anywhere))] == [[101, 102], [103]]
    assert calls == [("double", 50)]
    hidden = [shared]
    (outcome,) = run(each(lambda n: add(n, hidden[0]), [1]), **anywhere)
    assert "made outside the function" in outcome.error.message


def test_a_batch_inside_an_item(anywhere):
    outcomes = run(each(lambda n: each(double, range(n)), [1, 3]), **anywhere)
    assert [values(outcome.value) for outcome in outcomes] == [[0], [0, 2, 4]]


@dataclass
class Invoice:
    number: str
    status: tuple[int, int]


class Total(BaseModel):
    euros: float


@task
def invoice(n) -> Invoice:
    return Invoice(f"发票{n}", (n, n))


def test_values_keep_their_types_and_become_a_table(anywhere):
    outcomes = run(each(invoice, [1]), **anywhere, id="r")
    assert outcomes[0].value == Invoice("发票1", (1, 1))
    table = pandas.DataFrame(outcomes.to_rows())
    assert [*table] == ["key", "status", "error", "number", "value.status"]
    (row,) = run(each(lambda n: Total(euros=n), [(1)]), **anywhere).to_rows()
    assert row == {"key": 1, "status": "succeeded", "error": None, "euros": 1.0}
    if anywhere["journal"]:
        assert Run.load(anywhere["journal"], "r").result()[0].value["number"] == "发票1"
        assert run(each(invoice, [1]), **anywhere, id="r") == outcomes


@pytest.mark.parametrize(
    ("wire", "told"),
    [
        (lambda: each(double, "abc"), "not a str"),
        (lambda: each(double, 3), "not a int"),
        (lambda: each(double, [1], window=0), "window"),
        (lambda: each(add, [1]), "bad call"),
        (lambda: each(anyio.sleep, [1]), "decorate it with @task"),
        (lambda: each(double, [1], key="id"), "plain function"),
    ],
)
def test_bad_wiring_is_refused(wire, told):
    with pytest.raises(GraphError, match=told):
        wire()


def test_items_that_cannot_be_told_apart_need_a_key():
    with pytest.raises(RunError, match="pass key="):
        run(each(double, [iter(())]))
    with pytest.raises(RunError, match="not this list"):
        run(each(double, [1], key=lambda n: [n]))


def test_a_used_iterator_is_not_taken_for_an_empty_one():
    graph = each(double, iter([1]))
    run(graph)
    with pytest.raises(GraphError, match="iterator that has been used"):
        run(graph)


def test_a_source_that_raises_fails_the_batch_and_keeps_what_it_gave(journal):
    def source():
        yield 1
        if outside.down:
            raise OSError("gone")
        yield 2

    outside.down.add("source")
    with pytest.raises(RunError, match="gone"):
        [*Run(each(double, source(), window=1), journal=journal, id="r").items()]
    outside.down.clear()
    assert values(run(each(double, source()), journal=journal, id="r", retry_failed=True)) == [2, 4]
    assert calls == [("double", 1), ("double", 2)]


def test_a_secret_in_a_key_is_in_no_id():
    (outcome,) = run(each(double, ["https://lin:hunter2@example.org/a?token=abc"]))
    assert "hunter2" not in outcome.id and "abc" not in outcome.id.partition("~")[0]


# Going on


def test_retry_failed_repeats_only_the_failed_step_of_failed_items(journal):
    outside.down.add(4)
    kept = {"journal": journal, "id": "r"}
    assert values(run(each(pipeline, [1, 2]), **kept)) == [3, "bad 4"]
    outside.down.clear()
    calls.clear()
    assert values(run(each(pipeline, [1, 2]), **kept)) == [3, "bad 4"]
    job = Run(each(pipeline, [1, 2]), **kept, retry_failed=True)
    assert (values(job.items()), values(job.result()), calls) == ([3, 5], [3, 5], [("check", 4)])
    assert values(Run.load(journal, "r").items()) == [3, 5]


def test_outcomes_that_were_built_on_are_retried_by_reuse(journal):
    outside.down.add(4)
    assert run(total(each(pipeline, [1, 2])), journal=journal, id="r") == 3
    outside.down.clear()
    with pytest.raises(JournalError, match="reuse='r'"):
        run(total(each(pipeline, [1, 2])), journal=journal, id="r", retry_failed=True)
    calls.clear()
    assert run(total(each(pipeline, [1, 2])), journal=journal, reuse="r", id="s") == 8
    assert run(total(each(pipeline, [1, 2])), journal=journal, reuse="s") == 8
    assert calls == [("check", 4), "total"]


def test_a_finished_run_is_refused_other_items(journal):
    run(each(double, [1]), journal=journal, id="r")
    with pytest.raises(JournalError, match=r"its items changed.*reuse="):
        run(each(double, [1, 2]), journal=journal, id="r")


@task
def size(path: Path):
    calls.append(path.name)
    return len(path.read_text())


def wired(path):
    calls.append(f"wired {path.name}")
    return size(path)


def test_reuse_builds_only_new_and_edited_items_and_outlasts_the_first_run(journal, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()

    def day(id, reuse=None):
        calls.clear()
        graph = each(wired, sorted(folder.iterdir()))
        return values(run(graph, journal=journal, id=id, reuse=reuse))

    for name in "bcd":
        (folder / name).write_text("x")
    day("monday")
    (folder / "a").write_text("new")
    (folder / "c").write_text("edited")
    (folder / "d").unlink()
    assert day("tuesday", "monday") == [3, 1, 6]
    assert sorted(calls) == ["a", "c", "wired a", "wired c"]
    dagflow("delete", "monday", "--journal", journal, cwd=tmp_path)
    assert sql(journal, "SELECT count(*) FROM item_ends")[0][0] == 3
    assert (day("wednesday", "tuesday"), calls) == ([3, 1, 6], [])


def test_deleting_the_last_run_deletes_its_items(journal, tmp_path):
    run(each(double, ["long " * 400]), journal=journal, id="r")
    dagflow("delete", "r", "--journal", journal, cwd=tmp_path)
    for table in ("items", "item_ends", "item_events", "holders", "contents"):
        assert sql(journal, f"SELECT count(*) FROM {table}")[0][0] == 0


def test_an_edited_step_runs_again_and_those_before_it_do_not(journal):
    def graph(more):
        last = task(lambda n: calls.append("last") or n + more, name="last")
        return each(lambda n: last(double(n)), [1, 2])

    run(graph(1), journal=journal, id="r")
    calls.clear()
    assert values(run(graph(5), journal=journal, reuse="r", id="s")) == [7, 9]
    assert calls == ["last", "last"]
    assert values(run(graph(5), journal=journal, reuse="s", redo=["double"])) == [7, 9]
    assert sorted(calls[2:]) == [("double", 1), ("double", 2)]


def test_a_file_that_an_item_found_counts_for_reuse(journal, tmp_path):
    @task
    def locate(name) -> Path:
        return Path(name)

    (file := tmp_path / "a").write_text("x")
    graph = each(lambda name: size(locate(name)), [str(file)])
    run(graph, journal=journal, id="r")
    file.write_text("longer")
    assert values(run(graph, journal=journal, reuse="r")) == [6]


def test_a_changed_shared_value_reaches_every_item(journal):
    def graph(n):
        shared = double(n)
        return each(lambda item: add(item, shared), [1])

    run(graph(1), journal=journal, id="r")
    assert values(run(graph(2), journal=journal, reuse="r")) == [5]


# Waiting


def asked(n):
    return check(approval(double(n)) if n < 3 else double(n))


def test_an_item_that_waits_for_a_person_holds_up_no_other(anywhere):
    job = Run(each(asked, range(6), window=1), **anywhere)
    with pytest.raises(Paused):
        job.result()
    assert [record.value for record in job.waiting] == [0, 2, 4]
    assert len([call for call in calls if call[0] == "check"]) == 3
    job.approve("asked/0/approval")
    job.approve("asked/1/approval", value=10)
    job.reject("asked/2/approval", "no")
    assert values(job.result()) == [1, 11, "no", 7, 9, 11]


def test_items_are_answered_from_other_processes_whatever_the_order_then(journal):
    def job(items):
        return Run(each(asked, iter(items), window=1), journal=journal, id="r")

    with pytest.raises(Paused):
        job(range(5)).result()
    Run.load(journal, "r").approve("asked/0/approval", value=20)
    again = job([4, 3, 2, 0])
    again.approve("asked/2/approval")
    assert values(again.result()) == [9, 7, 5, 21]
    assert again.nodes["asked/1/approval"].status == "cancelled"
    assert len(calls) == len({*calls})


def test_items_take_signals_and_sleep(anywhere):
    graph = each(lambda n: add(signal("go", int), delay(n, seconds=3600)), [1, 2])
    job = Run(graph, **anywhere, id="r")
    job.fast_forward(0)
    if anywhere["journal"]:
        job = Run(graph, **anywhere, id="r")
    with pytest.raises(GraphError, match="several nodes wait"):
        job.send("go", 5)
    for n in (1, 2):
        job.send("go", 10 * n, node=f"lambda/{n}/go")
    job.fast_forward(3600)
    assert values(job.result()) == [11, 22]


# Undoing


@task
def release(booking):
    if ("release", booking) in outside.down:
        raise ConnectionError("down")
    calls.append(("release", booking))


@task(undo=release)
def book(n):
    calls.append(("book", n))
    return n


def effects(name):
    return sorted(call[1] for call in calls if call[0] == name)


@task
def refuse(*_):
    if "refuse" in outside.down:
        raise ValueError("no")
    return "done"


def test_a_failed_item_undoes_its_own_work(anywhere):
    outside.down.add(2)
    assert values(run(each(lambda n: check(book(n)), [1, 2]), **anywhere)) == [2, "bad 2"]
    assert effects("release") == [2]


def test_a_run_that_fails_later_undoes_every_item_before_what_they_built_on(anywhere):
    outside.down.add("refuse")
    first = book(0)
    with pytest.raises(RunError, match=r"undone: .*'book#2'"):
        run(refuse(each(book.options(after=[first]), [1, 2])), **anywhere)
    assert effects("release") == [0, 1, 2] and calls[-1] == ("release", 0)


def test_a_fallback_undoes_the_batch_that_it_replaces(anywhere):
    outside.down.add("refuse")
    assert run(refuse(each(book, [1, 2])).otherwise("plan b"), **anywhere) == "plan b"
    assert effects("release") == [1, 2]


@pytest.mark.parametrize("waits", ["inside", "after"])
def test_a_later_process_undoes_items_and_a_retry_does_them_again(journal, waits):
    def job(**options):
        if waits == "inside":
            graph = each(lambda n: approval(book(n)) if n == 2 else book(n), iter([1, 2, 3]))
        else:
            graph = refuse(approval(total(each(book, iter([1, 2, 3])))))
        return Run(graph, journal=journal, id="r", **options)

    with pytest.raises(Paused):
        job().result()
    Run.load(journal, "r").cancel()
    outside.down.add(("release", 3))
    with pytest.raises(RunError, match=r"still done.*not undone: 3"):
        job().result()
    outside.down.clear()
    with pytest.raises(RunError, match="cancelled"):
        job(retry_failed=True).result()
    assert effects("release") == [1, 2, 3]
    with pytest.raises(Paused):
        job(retry_failed=True).result()
    assert effects("book") == [1, 1, 2, 2, 3, 3]


def test_a_cancel_stops_the_items_and_reads_no_more():
    started, read = threading.Event(), []

    @task
    async def stuck(n):
        started.set()
        await anyio.sleep_forever()

    job = Run(each(stuck, (read.append(n) or n for n in range(10**9)), window=2)).start()
    started.wait()
    job.cancel()
    with pytest.raises(RunError, match="cancelled"):
        job.result()
    assert len(read) <= 2


# Agents


def echo():
    def reply(request):
        calls.append(request.prompt)
        usage = Usage(input_tokens=10, output_tokens=5, cost=0.5)
        return Message(content=request.prompt.upper(), usage=usage)

    return Agent("echo", description="Shouts.", model=FakeModel(reply), limit=1)


def test_agents_are_counted_and_their_requests_kept(anywhere):
    events = []
    job = Run(each(echo(), ["a", "b"]), **anywhere, on_event=events.append)
    assert [str(value) for value in values(job.result())] == ["A", "B"]
    assert (job.usage.tokens, job.usage.cost, job.usage.by_worker["echo"].calls) == (30, 1, 2)
    assert [call.reply.content for call in job.calls()] == ["A", "B"]
    assert [call.reply.content for call in job.calls("echo/b/echo")] == ["B"]
    assert ("succeeded", "echo/a/echo/model") in [(e.kind, e.node) for e in events]


def test_a_spent_budget_stops_the_batch_and_a_larger_one_goes_on(journal):
    def job(most):
        graph = each(echo(), ["a", "b", "c", "d", "e"], window=2)
        return Run(graph, journal=journal, id="r", budget=Budget(calls=most))

    with pytest.raises(RunError, match="the budget is 3 calls"):
        job(3).result()
    again = job(5)
    assert all(outcome.ok for outcome in again.result())
    assert (sorted(calls), again.usage.calls) == ([*"abcde"], 5)


def test_teams_in_items_share_their_workers_seats(anywhere):
    planner = FakeModel(lambda _: plan(step("x"), step("y")))
    team = Team([echo()], planner=planner, model=FakeModel(lambda _: "Merged."))
    assert [*map(str, values(run(each(team, ["a", "b", "c"]), **anywhere)))] == ["Merged."] * 3


def test_a_flow_that_is_a_tool_may_hold_a_batch(anywhere):
    @flow
    def doubles(items: list[int]):
        """Doubles numbers."""
        return each(double, items)

    model = FakeModel([ToolCall(name="doubles", arguments='{"items": [21]}'), "Done."])
    run(Agent("a", model=model, tools=[doubles])("Go."), **anywhere)
    assert "42" in model.requests[-1].messages[-1].content


def test_a_long_container_that_calls_share_is_searched_once():
    class Counted(list):
        def __iter__(self):
            calls.append("read")
            return super().__iter__()

    shared = Counted(range(1000))
    nodes = [add([n], shared) for n in range(50)]
    assert calls == ["read"]
    shared[0] = double(1)
    with pytest.raises(GraphError, match="had a node put into it"):
        run(nodes)


def test_an_item_is_not_reused_past_an_edit_to_a_task_that_it_finds_by_name(journal, monkeypatch):
    plugin = types.ModuleType("plugin")
    monkeypatch.setitem(sys.modules, "plugin", plugin)
    work = flow(lambda n: importlib.import_module("plugin").step(n))

    def values(step, **options):
        plugin.step = task(step, name="step")
        return [outcome.value for outcome in run(each(work, [1, 2]), journal=journal, **options)]

    assert values(lambda n: n + 1, id="a") == [2, 3]
    assert values(lambda n: n * 10, id="b", reuse="a") == [10, 20]


def test_a_safety_stop_ends_its_item_with_no_fallback_and_no_other_item():
    def reply(request):
        return SafetyStop("Blocked.") if request.prompt == "bad" else "Fine."

    agent = Agent("a", model=FakeModel(reply))
    outcomes = run(each(lambda text: agent(text).otherwise("spare"), ["bad", "good"]))
    assert [outcome.error and outcome.error.code for outcome in outcomes] == ["safety_stop", None]


@pytest.mark.parametrize(
    "passing",
    [
        approval,
        lambda node: node.otherwise(None),
        flow(lambda got: got),
        lambda n: delay(n, seconds=0),
    ],
)
def test_outcomes_that_are_passed_on_reach_a_service_and_a_loaded_run_whole(passing, tmp_path):
    graphs = {"g": lambda: passing(each(double, [1, 2]))}
    with TestClient(app(graphs=graphs, journal=tmp_path / "db", token="t")) as client:
        client.headers["Authorization"] = "Bearer t"
        id = client.post("/runs", json={"graph": "g"}).json()["id"]
        while (status := client.get(f"/runs/{id}?wait=60").json())["status"] != "succeeded":
            assert status["status"] != "failed", status
            client.post(f"/runs/{id}/approve")
        assert [o["value"] for o in client.get(f"/runs/{id}/result").json()["value"]] == [2, 4]
    assert values(Run.load(tmp_path / "db", id).result()) == [2, 4]
