"""The same behaviour in one process and on a Temporal cluster."""

import datetime
import decimal
import functools
import itertools
import pathlib
import threading
import uuid

import pytest

from dagflow import Budget, File, GraphError, Paused, Retry, Run, RunError, approval, settle
from tests.support.files import png
from tests.temporal import jobs
from tests.temporal.jobs import add, echo, fail, flaky, forever


@pytest.fixture(params=["journal", "cluster"])
def place(request, tmp_path):
    if request.param == "journal":
        return {"journal": tmp_path / "runs.db"}
    return {"cluster": request.getfixturevalue("cluster")}


@pytest.fixture
def start(place):
    return functools.partial(Run, id=uuid.uuid4().hex, **place)


def states(run):
    return {id: (record.status, record.reason) for id, record in run.nodes.items()}


def until(run, kind):
    return next(event for event in run.events() if event.kind == kind)


def test_a_failure_cascades_and_other_branches_finish(start):
    r = start([echo(echo(fail())), add(1, 2)])
    with pytest.raises(RunError, match=r"node 'fail' failed: ValueError: down\nskipped: 'echo'"):
        r.result()
    assert states(r)["echo#2"] == ("skipped", "upstream")
    assert r.nodes["add"].value == 3
    assert "raise ValueError(message)" in r.nodes["fail"].error.traceback


def test_files_travel_as_inputs_values_and_tool_results(start):
    scan = File(png(1000), name="scan.png")  # More than Temporal takes in one payload.
    r = start([jobs.measurer("Sizes?", jobs.first_of([scan])), jobs.first_of([scan])])
    assert (str(r.result()[0]), r.result()[1]) == (f"[{len(scan.data)}, 5]", scan)
    assert r.nodes["measurer/model"].metadata["files"][0][0] == str(scan)


def test_a_wrapped_model_counts_once_under_a_budget(start):
    r = start(jobs.wrapped("Go."), budget=Budget(calls=1))
    assert (str(r.result()), r.usage.calls) == ("wrapped", 1)


def test_a_fallback_runs_only_if_it_is_needed(start):
    r = start([fail().otherwise(add(1)), echo("fine").otherwise(add(2))])
    assert r.result() == [1, "fine"]
    assert states(r)["add#2"] == ("skipped", "unused")


def test_a_retry_follows_its_predicate_and_keeps_its_key(start):
    r = start(settle([flaky([429, 429]), flaky([429, 500])]))
    assert [(o.value, str(o.error or "")) for o in r.result()] == [
        (3, ""),
        (None, "Busy: status 500"),
    ]
    keys = [(e.node, e.data["data"]) for e in r.events() if e.kind == "emitted"]
    assert (len(keys), len(set(keys)), len({key for _, key in keys})) == (5, 2, 2)


def test_a_calls_own_options_apply(start):
    once_more = Retry(1, backoff=0, on=TimeoutError)
    slow = [task.options(timeout=0.05, retry=once_more)() for task in (forever, jobs.blocked)]
    r = start(settle([*slow, fail.options(retry=once_more, name="own name")()]))
    assert [outcome.error.type for outcome in r.result()] == [*["TimeoutError"] * 2, "ValueError"]
    assert [r.nodes[id].attempts for id in ("forever", "blocked", "own name")] == [2, 2, 1]


def test_an_exit_or_an_error_in_a_subtask_fails_that_task_alone(start):
    failing = [jobs.in_subtask("LookupError"), jobs.in_subtask("SystemExit"), jobs.exits()]
    r = start(add(1, jobs.length(settle(failing))))
    assert r.result() == 4
    for id in ("in_subtask", "in_subtask#2", "exits"):
        assert "no warehouse in Lyon" in str(r.nodes[id].error)
        assert r.nodes[id].attempts == 1


def test_a_thread_that_outlives_its_timeout_is_reported(start):
    r = start(settle([task.options(timeout=0.05)() for task in (forever, jobs.blocked)]))
    r.result()
    assert [event.node for event in r.events() if event.kind == "lingering"] == ["blocked"]


def test_an_early_quorum_cancels_the_rest(start):
    r = start(settle([echo(1), forever(), echo(3)], need=2, early=True))
    assert [outcome.status for outcome in r.result()] == ["succeeded", "cancelled", "succeeded"]


def test_a_quorum_fails_once_it_is_out_of_reach(start):
    with pytest.raises(RunError, match="down"):
        start(settle([fail(), forever()], need=2)).result()


def test_loops_and_tasks_as_arguments_at_limit_1(start):
    r = start([jobs.count_up(0, 5), jobs.each(add.options(name="sum"), [1, 2])], limit=1)
    assert r.result() == [5, [1, 2]]
    spans = sorted((n.started, n.ended) for n in r.nodes.values() if n.kind == "task")
    assert all(one[1] <= next[0] for one, next in itertools.pairwise(spans))
    assert {"count_up/add@5", "each/sum#2"} <= set(r.nodes)


def test_approvals_pause_a_branch_and_take_checked_edits(start, place):
    def graph():
        return [approval(add(1), name="first"), approval(add(2), name="second"), echo("beside")]

    r = start(graph())
    with pytest.raises(Paused):
        r.result()
    assert ({n.id for n in r.waiting}, r.nodes["echo"].value) == ({"first", "second"}, "beside")
    with pytest.raises(GraphError, match="still waiting"):
        r.approve("second", value="many")
    r.approve("second", value=20)
    Run.load(*place.values(), r.id).approve("first")
    assert start(graph()).result() == [1, 20, "beside"]


def test_a_started_run_goes_on_when_answered_from_elsewhere(start, place):
    done, kinds = threading.Event(), []
    r = start(jobs.graph(), on_done=lambda _: done.set(), on_event=lambda e: kinds.append(e.kind))
    until(r.start(), "run_paused")
    Run.load(*place.values(), r.id).approve("approval")
    assert done.wait(60)
    assert (r.result(), kinds[-1]) == ("draft", "run_succeeded")


def test_a_rejection_skips_the_fallback(start):
    r = start(approval("text").otherwise("fallback"))
    until(r, "waiting")
    r.reject("approval", "no")
    with pytest.raises(RunError, match="Rejected: no"):
        r.result()


def test_cancel_keeps_finished_values(start):
    r = start(echo(forever.options(after=[add(1)])()))
    until(r, "emitted")
    r.cancel()
    with pytest.raises(RunError, match="cancelled"):
        r.result()
    assert [n.status for n in r.nodes.values()] == ["succeeded", "cancelled", "cancelled"]


def test_a_run_times_out(start):
    assert start(add(1), timeout=float("inf"), id=uuid.uuid4().hex).result() == 1
    with pytest.raises(RunError, match="the run took more than"):
        start(forever(), timeout=0.3).result()


def test_a_failed_run_reopens_without_repeating_work(start, tmp_path):
    def graph():
        first = jobs.logged(str(tmp_path), "first")
        return [first, jobs.needs_file.options(after=[first])(str(tmp_path / "late"))]

    for _ in range(2):
        with pytest.raises(RunError, match="FileNotFoundError"):
            start(graph()).result()
        (tmp_path / "late").write_text("here")
    assert start(graph(), retry_failed=True).result() == ["first", "here"]
    assert (tmp_path / "calls").read_text() == "first\n"


def test_a_changed_graph_is_refused(start):
    start(add(1)).result()
    with pytest.raises(Exception, match="graph has changed"):
        start(add(2)).result()


def test_a_budget_is_reserved_and_a_larger_one_goes_on(start):
    def graph():
        return [jobs.yes(f"question {n}") for n in range(6)]

    r = start(graph(), budget=Budget(calls=2))
    with pytest.raises(RunError, match="the budget is 2 calls"):
        r.result()
    assert r.usage.calls == 2
    r = start(graph(), budget=Budget(calls=6))
    assert [str(answer) for answer in r.result()] == ["Yes"] * 6
    assert r.usage.calls == r.usage.by_worker["a"].calls == 6


@pytest.mark.parametrize("name", jobs.PATTERNS)
def test_a_pattern_answers_and_draws_as_it_does_with_no_record(name, start):
    plain, r = Run(jobs.PATTERNS[name]("Q")), start(jobs.PATTERNS[name]("Q"))
    assert r.result() == plain.result()
    assert r.usage == plain.usage
    assert set(r.to_networkx().edges) == set(plain.to_networkx().edges)
    said = [sorted((m.sender, m.recipient, m.type) for m in run.messages) for run in (r, plain)]
    assert said[0] == said[1] != []


@pytest.mark.anyio
async def test_async_callers_on_either_loop(start):
    async with start(add(add(1), 2)) as r:
        kinds = [event.kind async for event in r.aevents()]
    assert (await r.aresult(), kinds[0], kinds[-1]) == (3, "run_started", "run_succeeded")


def test_values_keep_their_types_on_a_cluster(cluster):
    page = jobs.Page(hits=[jobs.Hit("潮汐", jobs.Point(1, 2))])
    values = [
        *(page, (1, "a"), {1: {2.5}}, {"$": "node", "v": 0}, b"\xff", float("inf"), "\ud800"),
        *(datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC), decimal.Decimal("1.10")),
        *(uuid.UUID(int=1), pathlib.Path("a/b"), frozenset(), jobs.Colour.RED),
    ]
    r = Run(echo(echo(values)), cluster=cluster)
    assert r.result() == values
    assert [*map(type, r.result())] == [*map(type, values)]
    assert r.result()[0].model_fields_set == {"hits"}
    plain = {"hits": [{"url": "潮汐", "at": [1, 2]}], "colour": "red"}
    assert Run.load(cluster, r.id).result()[0] == plain


def test_a_tool_with_bound_arguments_waits_for_approval_and_takes_an_edit(start):
    r = start(jobs.cashier("Pay."))
    with pytest.raises(Paused):
        r.result()
    (asked,) = r.waiting
    with pytest.raises(GraphError, match="still waiting: euros"):
        r.approve(asked.id, value={"euros": "some"})
    r.approve(asked.id, value={"euros": 40})
    assert str(r.result()).endswith('{"euros": 40}\n\npaid 40')
