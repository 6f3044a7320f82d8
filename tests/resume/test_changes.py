"""Going on with a run whose graph has changed."""

import pytest

from dagflow import (
    GraphError,
    JournalError,
    Paused,
    Run,
    RunError,
    approval,
    current,
    flow,
    run,
    settle,
    task,
)
from tests.support.world import world


class Work:
    """Makes tasks that list their calls, and the key that each call had."""

    def __init__(self):
        self.calls, self.keys, self.broken = [], {}, set()
        self._tasks = {}

    def __call__(self, name, *inputs, **options):
        outside = world(work=self)

        def work(*values):
            call = f"{name}({','.join(map(str, values))})"
            outside.work.calls.append(call)
            outside.work.keys.setdefault(call, []).append(current().key)
            if call in outside.work.broken:
                raise ValueError(call)
            return call

        return self._tasks.setdefault(name, task(work, name=name)).options(**options)(*inputs)

    def take(self):
        calls, self.calls = sorted(self.calls), []
        return calls


@pytest.fixture
def work():
    return Work()


@pytest.fixture
def go(journal):
    """Runs a graph as far as it goes, always under one id."""

    def go(graph, **options):
        r = Run(graph, **{"journal": journal, "id": "r"} | options)
        try:
            r.result()
        except (Paused, RunError):
            assert r.status in ("paused", "failed")
        return r

    return go


def finish(r):
    while r.waiting:
        r.approve(r.waiting[0].id)
        try:
            return r.result()
        except Paused:
            continue


def gated(*nodes):
    return [*nodes, approval("gate", name="gate")]


def test_a_node_added_in_front_runs_and_its_namesakes_keep_their_results(work, go):
    def graph(documents):
        return gated(*(work("post", work("read", each)) for each in documents))

    go(graph([1, 2]))
    work.take()
    with pytest.raises(JournalError, match=r"'read#3' is new.*on_change=\"continue\"") as refusal:
        go(graph([0, 1, 2]))
    assert "reuse" not in str(refusal.value)
    r = go(graph([0, 1, 2]), on_change="continue")
    assert work.take() == ["post(read(0))", "read(0)"]
    assert (r.nodes["read"].value, r.nodes["read#3"].value) == ("read(1)", "read(0)")
    # The record now holds the new graph, so that one resumes unasked and the old one does not.
    with pytest.raises(JournalError, match="'read#3' is gone"):
        go(graph([1, 2]))
    assert finish(go(graph([0, 1, 2]))) == [*(f"post(read({n}))" for n in range(3)), "gate"]
    assert work.take() == []


def test_equal_calls_stay_with_their_own_consumers(go):
    tickets, sent = iter(range(9)), []
    ticket = task(lambda: next(tickets), name="ticket")
    send = task(lambda number, user: sent.append((user, number)) or number, name="send")

    def graph(users):
        return gated(*(send(ticket(), user) for user in users))

    go(graph("ab"), limit=1)
    assert finish(go(graph("cab"), on_change="continue")) == [2, 0, 1, "gate"]
    assert sorted(sent) == [("a", 0), ("b", 1), ("c", 2)]


class Order:
    def __init__(self, number):
        self.number = number


def test_calls_that_only_look_equal_are_not_guessed_at(go):
    pay = task(lambda order: order.number, name="pay")
    go(gated(pay(Order(1)), pay(Order(2))))
    with pytest.raises(JournalError, match="'pay' has finished"):
        go(gated(pay(Order(0)), pay(Order(1)), pay(Order(2))), on_change="continue")


def test_an_unfinished_node_is_replaced_and_a_finished_one_stays_in_the_record(work, go, journal):
    go([work("old"), work("send", approval("draft"), "by post")])
    r = go(work("send", approval("draft"), "by mail"), on_change="continue")
    assert finish(r) == "send(draft,by mail)"
    for each in (r, Run.load(journal, "r")):
        assert (each.nodes["send"].status, each.nodes["send"].reason) == ("skipped", "removed")
        assert (each.nodes["old"].value, each.progress.done) == ("old()", each.progress.total)
        assert "old" in each.to_dot(depth=9) and each.critical_path()
    assert work.take() == ["old()", "send(draft,by mail)"]


def test_a_finished_task_with_other_arguments_is_refused_unless_may_repeat_names_it(work, go):
    def graph(amount):
        return gated(work("mail", work("refund", amount)), work("log"))

    before = list(go(graph(5)).events())
    work.take()
    for redo, named in (([], "'refund' has finished.*'mail' has finished"), (["refund"], "'mail'")):
        with pytest.raises(JournalError, match=named):
            go(graph(6), on_change="continue", may_repeat=redo)
    assert list(go(graph(5)).events())[: len(before)] == before
    with pytest.raises(GraphError, match="did you mean 'mail'"):
        go(graph(6), on_change="continue", may_repeat=["mial"])
    assert work.take() == []
    for _ in range(2):  # It only allows: the same command again repeats nothing.
        r = go(graph(6), on_change="continue", may_repeat=["refund", "mail", "log"])
    assert work.take() == ["mail(refund(6))", "refund(6)"]
    assert finish(r) == ["mail(refund(6))", "log()", "gate"]


def test_a_flow_that_returns_another_value_does_not_leave_a_stale_result(work, go):
    def graph(rate):
        return gated(work("charge", flow(lambda: rate, name="rate")()))

    go(graph(1))
    with pytest.raises(JournalError, match="'charge' has finished"):
        go(graph(2), on_change="continue")
    assert finish(go(graph(2), on_change="continue", may_repeat=["charge"]))[0] == "charge(2)"


@pytest.mark.parametrize("through_a_flow", [False, True])
def test_an_approval_of_another_value_is_asked_again(through_a_flow, work, go, journal):
    def graph(amount):
        value = flow(lambda: amount, name="amount")() if through_a_flow else amount
        return work("pay", approval(value))

    go(graph(5))
    Run.load(journal, "r").approve("approval")
    r = go(graph(500), on_change="continue")
    assert ([record.value for record in r.waiting], work.take()) == ([500], [])
    with pytest.raises(GraphError, match="not waiting"):
        r.approve("approval")
    assert finish(r) == "pay(500)"


def test_an_answer_to_an_unchanged_approval_still_applies(work, go, journal):
    go([approval(5, "Refund?")])
    Run.load(journal, "r").approve("approval")
    r = go([approval(5, "Delete?"), approval(5, "Refund?")], on_change="continue")
    assert [record.metadata["question"] for record in r.waiting] == ["Delete?"]


def test_work_that_moves_into_a_flow_is_not_done_again(work, go):
    def moved():
        pay = flow(lambda total, _: work("pay", total), name="later")
        return pay(work("sum"), approval("gate", name="gate"))

    go(gated(work("pay", work("sum"))))
    work.take()
    go(moved(), on_change="continue")
    r = go(moved())
    assert (finish(r), r.nodes["later/pay"].reason, work.take()) == ("pay(sum())", "reused", [])


def test_a_new_node_to_wait_for_runs_beside_one_that_has_finished(work, go):
    go(gated(work("pay")))
    for on_change in ("continue", "refuse"):
        r = go(gated(work("pay", after=[work("audit")])), on_change=on_change)
    assert (finish(r), work.take()) == (["pay()", "gate"], ["audit()", "pay()"])


def test_a_flow_that_now_raises_is_refused_and_the_run_is_not_lost(work, go):
    def graph(divisor):
        return gated(flow(lambda: work("share", 6 // divisor), name="split")())

    go(graph(2))
    with pytest.raises(JournalError, match="'split' now raises ZeroDivisionError"):
        go(graph(0), on_change="continue")
    assert finish(go(graph(2))) == ["share(3)", "gate"]


def test_a_key_follows_the_work(work, go):
    def graph(numbers):
        return [work("pay", number) for number in numbers]

    work.broken = {"pay(2)"}
    go(graph([1, 2]))
    go(graph([0, 1, 2]), on_change="continue", retry_failed=True)
    go(graph([3, 2, 1]), id="second", reuse="r")
    work.broken.clear()
    go(graph([3, 2, 1]), id="second", retry_failed=True)
    go(graph([2]), id="third", reuse="second", redo=["pay#2"])
    *tries, redone = work.keys.pop("pay(2)")
    assert (len(tries), len(set(tries))) == (4, 1)
    assert len({redone, tries[0], *(key for (key,) in work.keys.values())}) == 5


def test_a_finished_run_takes_on_a_new_node(work, go):
    go([work("a")])
    assert go([work("a"), work("b")], on_change="continue").result() == ["a()", "b()"]
    assert work.take() == ["a()", "b()"]


def test_reuse_finds_work_wherever_it_now_stands(work, go):
    @flow
    def post_all(documents):
        return [work("post", work("read", each)) for each in documents]

    listing = task(lambda text: [*text], name="list")
    go([work("post", work("read", each)) for each in "ab"])
    work.take()
    go(post_all(listing("cba")), id="second", reuse="r")
    assert work.take() == ["post(read(c))", "read(c)"]
    go(post_all(listing("dabc")), id="third", reuse="second")
    assert work.take() == ["post(read(d))", "read(d)"]


def test_reuse_goes_on_after_a_pause(work, go, journal):
    def graph(question):
        return flow(lambda _: work("pay"), name="then")(approval(1, question))

    finish(go(graph("Pay?")))
    go(graph("Really pay?"), id="second", reuse="r")
    Run.load(journal, "second").approve("approval")
    assert (go(graph("Really pay?"), id="second").result(), work.take()) == ("pay()", ["pay()"])


def test_with_reuse_a_descendant_of_new_work_is_kept_if_that_came_out_equal(go):
    fetch = task(lambda: "same", name="fetch")
    plain = task(lambda text: text, name="plain")
    cached = task(lambda text: text, name="cached", cache=True)
    source = fetch()
    go([plain(source), cached(source)], limit=1)
    r = go([plain(source), cached(source)], id="second", reuse="r", redo=["fetch"], limit=1)
    assert (r.nodes["plain"].reason, r.nodes["cached"].reason) == ("reused", "reused")


def test_every_value_has_its_type_after_a_resume(go):
    @task
    def pair() -> tuple[int, str]:
        return 1, "a"

    def graph(fails):
        made = flow(lambda value: {value}, name="made")(pair())
        last = task(lambda _: 1 / 0)(made) if fails else "x"
        return [made, settle([pair()]), approval((made, 2)), last]

    for id, fails in (("paused", False), ("failed", True)):
        first, again = (go(graph(fails), id=id, fail_fast=True, limit=1) for _ in range(2))
        values = [{id: node.value for id, node in r.nodes.items()} for r in (first, again)]
        assert values[0] == values[1] and values[1]["made"] == {(1, "a")}
    result = finish(go(graph(False), id="paused"))
    assert go(graph(False), id="paused").nodes["gather"].value == result


def test_metadata_changes_no_id():
    def ids(**options):
        @flow(**options)
        def count(left):
            return count(left - 1) if left else 0

        r = Run(count(3))
        r.result()
        return {id: record.worker for id, record in r.nodes.items()}

    assert ids(metadata={"role": "agent"}) == ids()


def test_on_change_takes_only_its_two_values(work):
    with pytest.raises(GraphError, match='"refuse" or "continue"'):
        run(work("a"), on_change="go")
