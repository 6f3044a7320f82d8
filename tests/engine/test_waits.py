"""Delays, signals and deadlines in one process. For both drivers, see `tests/temporal`."""

import threading
from datetime import UTC, date, datetime, timedelta

import anyio
import pytest
from pydantic import BaseModel

from dagflow import (
    GraphError,
    Paused,
    Run,
    RunError,
    approval,
    arun,
    delay,
    flow,
    run,
    signal,
    simulate,
    task,
)
from dagflow._journal.recorder import Recorder
from dagflow._runs.session import Session
from tests.support.tasks import echo, finish, job, start_of

DAY = 86_400


class Reply(BaseModel):
    text: str
    day: date | None = None


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def place(request, new_journal):
    return {} if request.param == "memory" else {"journal": new_journal(request.param)}


@pytest.fixture
def later(monkeypatch):
    """Puts ahead the clock of every run that is opened or loaded, as in a later process."""
    return lambda seconds: monkeypatch.setattr(Session, "skipped", seconds)


def paused(graph, **options):
    r = Run(graph, **options)
    r.fast_forward(0)
    assert r.status == "paused"
    return r


@flow
def collect(got, left, timeout=None):
    return collect([*got, signal("item", int, timeout=timeout)], left - 1) if left else got


def test_result_sleeps_through_a_delay(place):
    r = Run(echo(delay(echo(1), seconds=0.05)), **place)
    assert r.result() == 1
    assert r.nodes["echo#2"].started >= r.nodes["echo"].ended + 0.05


@pytest.mark.anyio
async def test_async_callers_sleep_through_a_delay(place):
    assert await arun(delay(delay(1, seconds=0.02), seconds=0), **place) == 1


def test_a_delay_holds_no_slot_and_ends_while_tasks_run():
    graph = [job("late", delay(0, seconds=60)), job("slow", seconds=100)]
    assert start_of(finish(graph, limit=2), "late") == 60
    assert start_of(finish([delay(0, seconds=60), job("slow", seconds=100)], limit=1), "slow") == 0


def test_a_started_run_wakes_by_itself_though_nobody_holds_it(place):
    done = threading.Event()
    Run(approval(1, timeout=0.05).otherwise(2), on_done=lambda _: done.set(), **place).start()
    assert done.wait(30)


def test_a_caller_and_the_runs_own_watch_may_both_wake_it(place):
    @flow
    def tick(left):
        return tick(delay(left - 1, seconds=0.002)) if left else "done"

    assert Run(tick(30), **place).start().result() == "done"


def test_a_caller_that_sleeps_gets_the_result_if_another_wakes_the_run(journal):
    def graph():
        return echo(delay("rested", seconds=DAY))

    def wake_elsewhere(event):
        if event.kind == "run_paused":
            other = Run(graph(), journal=journal, id="r")
            threading.Thread(target=other.fast_forward, args=[DAY]).start()

    assert run(graph(), journal=journal, id="r", on_event=wake_elsewhere) == "rested"


def test_a_cancel_wakes_a_caller_that_sleeps(place):
    def cancel_once_asleep(event):
        if event.kind == "run_paused":
            threading.Thread(target=r.cancel).start()

    r = Run(delay(1, seconds=DAY), on_event=cancel_once_asleep, **place)
    with pytest.raises(RunError, match="cancelled"):
        r.result()


def test_days_pass_in_a_test_with_fast_forward(place):
    r = Run(approval(delay("draft", seconds=DAY), timeout=2 * DAY).otherwise("escalated"), **place)
    r.fast_forward(3 * DAY - 60)
    assert [record.id for record in r.waiting] == ["approval"]
    assert abs(r.wakes_at - datetime.now(UTC) - timedelta(days=3)) < timedelta(seconds=60)
    with pytest.raises(Paused, match=r"approval of 'approval'.*next deadline"):
        r.result()
    r.fast_forward(60)
    assert (r.result(), r.wakes_at) == ("escalated", None)
    assert "got no approval within its timeout of 172,800 s" in str(r.nodes["approval"].error)
    assert r.critical_path().waiting == pytest.approx(3 * DAY, abs=60)


def test_a_delay_until_a_time():
    when = datetime.now(UTC) + timedelta(days=2)
    assert abs(paused(delay(1, until=when)).wakes_at - when) < timedelta(milliseconds=1)
    assert run(delay(1, until=datetime(1960, 1, 1, tzinfo=UTC))) == 1


def test_a_deadline_is_recorded_once(journal, later):
    deadline = paused(delay(1, seconds=DAY), journal=journal, id="r").wakes_at
    later(DAY / 2)
    assert paused(delay(1, seconds=9 * DAY), journal=journal, id="r").wakes_at == deadline
    later(DAY)
    assert run(delay(1, seconds=DAY), journal=journal, id="r") == 1


def test_what_counts_is_when_it_was_sent_and_not_when_the_run_woke(journal, later):
    def graph():
        asks = [approval(name, name=name, timeout=DAY) for name in "ab"]
        return [each.otherwise(None) for each in (*asks, *(signal(n, timeout=DAY) for n in "cd"))]

    paused(graph(), journal=journal, id="r")
    Run.load(journal, "r").approve("a")
    Run.load(journal, "r").send("c", "c")
    later(DAY + 1)
    for handle in (Run.load(journal, "r"), Run(graph(), journal=journal, id="r")):
        with pytest.raises(GraphError, match="deadline of 'b' has passed"):
            handle.approve("b")
        with pytest.raises(GraphError, match="deadline of 'd' has passed"):
            handle.send("d", "d")
    assert run(graph(), journal=journal, id="r") == ["a", None, "c", None]


def test_an_owner_looks_for_answers_before_it_lets_a_deadline_pass(journal, monkeypatch):
    monkeypatch.setattr(Recorder, "listen", lambda *_: None)  # It hears of none in any other way.
    over = threading.Event()
    graph = [task(over.wait)(30), task(lambda _: over.set())(approval(1, timeout=1).otherwise(2))]
    r = Run(graph, journal=journal, id="r").start()
    next(event for event in r.events() if event.kind == "started")
    Run.load(journal, "r").approve("approval")
    assert (r.result(), r.nodes["otherwise"].value) == ([True, None], 1)


def test_a_wait_that_timed_out_starts_over_with_retry_failed(journal, later):
    paused(signal("go", timeout=DAY), journal=journal, id="r")
    later(2 * DAY)
    with pytest.raises(RunError, match="TimeoutError: 'go' got no signal"):
        run(signal("go", timeout=DAY), journal=journal, id="r")
    paused(signal("go", timeout=DAY), journal=journal, id="r", retry_failed=True)
    r = paused(signal("go", timeout=DAY), journal=journal, id="r")
    assert r.wakes_at > datetime.now(UTC) + timedelta(days=2.9)
    r.send("go", 1)
    assert r.result() == 1


def test_a_flows_timeout_is_no_deadline_for_its_waits():
    asking = flow(lambda: approval(1), timeout=5)
    assert paused(asking()).wakes_at is None


def test_signals_are_kept_and_taken_in_order_each_once(place):
    r = Run(collect([], 4), **place)
    for number in (1, 1, 2):
        r.send("item", number, key=str(number))
    with pytest.raises(Paused, match="the signal 'item'"):
        r.result()
    assert r.waiting == []
    r.send("item", 1, key="1")
    r.send("item", 3)
    r.send("item", 3)
    assert r.result() == [1, 2, 3, 3]
    r.send("item", 2, key="2")
    with pytest.raises(GraphError, match="has ended"):
        r.send("item", 5)


def test_a_signal_begins_to_wait_after_the_nodes_that_it_names():
    graph = signal("reply", timeout=10, after=[job("ask", seconds=60)]).otherwise(job("late"))
    assert start_of(finish([graph, job("long", seconds=100)]), "late") == 70


def test_a_signals_value_has_its_type_also_after_a_resume(journal):
    def graph():
        return [signal("reply", Reply), approval(0)]

    r = paused(graph(), journal=journal, id="r")
    for handle in (r, Run.load(journal, "r")):
        with pytest.raises(GraphError, match="does not fit the signal 'reply': text"):
            handle.send("reply", {"text": 5})
    Run.load(journal, "r").send("reply", Reply(text="好", day=date(2030, 1, 2)))
    r.approve("approval")
    assert r.result() == run(graph(), journal=journal, id="r")
    assert r.result()[0] == Reply(text="好", day=date(2030, 1, 2))


def test_a_wrong_value_that_came_before_its_node_is_dropped_with_an_event():
    r = Run(collect(approval([]), 1))
    r.send("item", "many")
    r.send("item", 7)
    r.approve("approval")
    assert r.result() == [7]
    (refused,) = (event for event in r.events() if event.kind == "refused")
    assert "valid integer" in refused.data["problem"]


def test_untaken_signals_have_a_limit(journal, monkeypatch):
    monkeypatch.setattr("dagflow._engine.answers.MOST_UNTAKEN", 2)
    r = paused(approval(1), journal=journal, id="r")
    with pytest.raises(GraphError, match="at most 1 MB"):
        r.send("big", "x" * 1_000_000)
    r.send("typo")
    Run.load(journal, "r").send("typo")
    for handle in (Run.load(journal, "r"), r):
        with pytest.raises(GraphError, match=r"at most 2 signals.*named 'typo'"):
            handle.send("typo")


def test_a_signal_from_elsewhere_reaches_a_run_that_is_busy(journal):
    opened = threading.Event()
    graph = [task(opened.wait)(30), task(lambda _: opened.set())(signal("go"))]
    r = Run(graph, journal=journal, id="r").start()
    next(event for event in r.events() if event.kind == "started")
    Run.load(journal, "r").send("go")
    assert r.result() == [True, None]


def test_a_taken_signal_is_not_taken_again_under_changed_code(journal):
    r = paused([signal("s"), approval(1)], journal=journal, id="r")
    r.send("s", 1)
    r = paused([signal("s"), signal("s")], journal=journal, id="r", on_change="continue")
    r.send("s", 2)
    assert r.result() == [1, 2]


def test_a_task_can_signal_its_own_run(place):
    @task
    async def ping():
        await anyio.to_thread.run_sync(r.send, "pong", 1)

    r = Run([ping(), signal("pong")], **place)
    assert r.result() == [None, 1]


def test_simulate_counts_a_delay_as_time_and_not_as_work():
    first, beside = job("a", estimate=2), job("c", estimate=50)
    found = simulate([job("b", delay(first, seconds=100), estimate=3), beside], limit=1)
    assert (found.critical_path, found.critical_length) == (("a", "delay", "b"), 105)
    assert (found.work, found.guessed) == (55, 0)
    r = Run(echo(approval(1, timeout=DAY).otherwise(2)))
    r.fast_forward(DAY)
    assert "shape=octagon" in signal("s").to_dot()
    assert "~1 min 40 s" in delay(first, seconds=100).to_dot()
    assert simulate(r).length == pytest.approx(DAY, abs=5)


@pytest.mark.parametrize(
    ("wire", "problem"),
    [
        (lambda: delay(1), "either seconds= or until="),
        (lambda: delay(1, seconds=-1), "0 or more"),
        (lambda: delay(1, seconds=float("nan")), "0 or more"),
        (lambda: delay(1, seconds=1e12), "at most 100 years"),
        (lambda: delay(1, seconds=echo(1)), "use a flow"),
        (lambda: delay(1, until=datetime(2030, 1, 1)), "with a time zone"),
        (lambda: approval(1, timeout=timedelta(days=1)), "number of seconds"),
        (lambda: signal(""), "printable"),
        (lambda: signal("s", 600), "its value's type"),
        (lambda: Run(signal("s")).send("s", object()), "JSON data"),
        (lambda: Run(signal("s")).send("s", key=5), "key is a text"),
    ],
)
def test_bad_input_is_explained(wire, problem):
    with pytest.raises(GraphError, match=problem):
        wire()
