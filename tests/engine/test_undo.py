"""Undoing finished work. `tests/temporal/test_waiting.py` has random graphs, on both drivers."""

import json
from contextlib import suppress
from dataclasses import dataclass

import anyio
import pytest

from dagflow import (
    Agent,
    Budget,
    GraphError,
    Paused,
    Retry,
    Run,
    RunError,
    Team,
    approval,
    current,
    flow,
    run,
    simulate,
    task,
    tool,
)
from dagflow.models import FakeModel, ToolCall
from tests.support import programs
from tests.support.tasks import echo, finish, job, start_of
from tests.support.world import world

log, keys, broken = [], [], set()
outside = world(broken=broken)


@dataclass
class Booking:
    name: str


def note(what):
    log.append(what)
    keys.append(current().key)
    if what in outside.broken:
        raise OSError(f"cannot {what}")


@task(retry=Retry(1, backoff=0))
async def release(booking):
    note(f"release {booking.name}")


forget = task(lambda _: None, name="forget")


@task(undo=release)
async def book(name, *_) -> Booking:
    note(f"book {name}")
    return Booking(name)


@task
async def do(what, *_):
    note(what)
    return what


@pytest.fixture(autouse=True)
def fresh():
    log.clear()
    keys.clear()
    broken.clear()
    broken.add("pay")


@pytest.fixture
def kept(journal):
    return {"journal": journal, "id": "r"}


def failure(graph, **options):
    log.clear()
    with pytest.raises(RunError) as raised:
        run(graph, **options)
    return raised.value


def trip():
    return do("pay", book("car", do("mail", book("flight"))), book("hotel"), do("price"))


@pytest.mark.parametrize("options", [{}, {"keep_values": False}, {"fail_fast": True}, {"limit": 1}])
def test_finished_work_is_undone_last_first(options):
    error = failure(trip(), **options)
    undone = log[log.index("pay") + 1 :]
    assert sorted(undone) == ["release car", "release flight", "release hotel"]
    assert undone.index("release car") < undone.index("release flight")
    assert str(error).endswith("OSError: cannot pay\nundone: 'book', 'book#2', 'book#3'")
    assert isinstance(error.__cause__, OSError)
    assert (error.run.nodes["book"].reason, error.run.nodes["do"].reason) == ("undone", None)


def test_independent_undos_run_side_by_side_and_hold_slots():
    @task
    async def slowly(_):
        await anyio.sleep(10)

    def starts(**options):
        r = finish(job("pay", *(job(n, undo=slowly) for n in "ab"), fails=True), **options)
        return sorted(start_of(r, id) for id in ("undo/slowly", "undo/slowly#2"))

    assert (starts(), starts(limit=1)) == ([0, 0], [0, 10])


def test_order_follows_values_through_flows_and_loops():
    @flow
    def chain(last, left):
        return chain(book(str(left)), left - 1) if left else "plain"

    failure(do("pay", book("after", chain(book("before"), 2))))
    assert log[5:] == [f"release {name}" for name in ("after", "1", "2", "before")]


def test_two_wide_layers_need_few_edges():
    middle = echo([book(f"a{n}") for n in range(100)])
    r = failure(do("pay", [book(f"b{n}", middle) for n in range(100)]), max_nodes=202).run
    assert [name[8] for name in log[201:]] == ["b"] * 100 + ["a"] * 100
    assert sum(len(record.needs) for record in r.nodes.values()) < 1000


def test_a_pause_and_a_spent_budget_undo_nothing():
    with pytest.raises(Paused):
        run(approval(book("a")))
    talker = Agent("talker", model=FakeModel(lambda _: "hi"))
    with pytest.raises(RunError, match="the budget is 0 calls"):
        run(talker("Hi.", {"trip": book("c")}), budget=Budget(calls=0))
    assert log == ["book a", "book c"]


def test_a_rejection_and_a_cancel_undo():
    for stop in (lambda r: r.reject("approval"), Run.cancel):
        log.clear()
        r = Run(approval(book("a")))
        r.fast_forward(0)
        stop(r)
        with pytest.raises(RunError, match="undone: 'book'"):
            r.result()
        assert log == ["book a", "release a"]


def test_cancel_undoes_at_once_if_it_has_the_code_and_else_at_the_next_resume(kept):
    for id in "ab":
        Run(approval(book(id)), **kept | {"id": id}).fast_forward(0)
    Run(approval(book("a")), **kept | {"id": "a"}).cancel()
    Run.load(kept["journal"], "b").cancel()
    assert [Run.load(kept["journal"], id).status for id in "ab"] == ["cancelled", "paused"]
    assert "was cancelled" in str(failure(approval(book("b")), **kept | {"id": "b"}))
    assert log == ["release b"]


def test_a_cancel_is_kept_while_the_callbacks_of_a_pause_still_run(kept):
    async def cancel_when_paused(event):
        if event.kind == "run_paused":
            with suppress(Paused):
                await r.aresult()  # By then this process has given up the run.
            r.cancel()

    r = Run(approval(book("a")), on_event=cancel_when_paused, **kept)
    with pytest.raises(RunError, match="cancelled\nundone: 'book'"):
        r.start().result()
    assert log == ["book a", "release a"]
    assert [event.kind for event in r.events()].count("run_paused") == 1


def test_a_task_that_was_cut_off_is_named_and_not_undone():
    r = finish([book("a"), job("slow", seconds=100, undo=release)], timeout=5)
    with pytest.raises(RunError, match=r"undone: 'book'\ncut off, so perhaps done.*: 'slow'$"):
        r.result()
    assert log == ["book a", "release a"]


def test_a_failed_undo_is_listed_and_tried_again_before_the_run_goes_on(kept):
    broken.add("release car")
    message = str(failure(trip(), **kept))
    assert (log.count("release car"), "release flight" in log) == (2, False)
    assert "undone: 'book#3'\nstill done: 'book#2' (its undo failed: OSError: cannot re" in message
    assert message.endswith("'book'\nTo try those undos again, resume the run with " + RETRY)
    assert (str(failure(trip(), **kept)), log) == (message, [])

    key = keys[-1]
    broken.clear()
    assert "still done" not in str(failure(trip(), **kept, retry_failed=True))
    assert (log, keys[-2]) == (["release car", "release flight"], key)
    assert run(trip(), **kept, retry_failed=True) == "pay"


RETRY = "retry_failed=True (--retry-failed)"


def test_retry_failed_does_undone_work_again_under_new_keys(kept):
    failure(trip(), **kept)
    failure(trip(), **kept, retry_failed=True)
    assert sorted(log)[:5] == ["book car", "book flight", "book hotel", "mail", "pay"]
    assert len(log) == 8  # And three undos, but not the price, which rests on nothing undone.
    broken.clear()
    r = Run(trip(), **kept, retry_failed=True)
    assert r.result() == run(trip(), **kept) == "pay"
    assert len(set(keys)) == len(keys) == 9 + 8 + 5
    assert {record.reason for record in Run.load(*kept.values()).nodes.values()} == {None}


@pytest.mark.parametrize("seed", range(4))
def test_a_random_program_is_undone_and_done_again(seed, kept):
    calls = []

    def finish_with(**options):
        calls.clear()
        graph = do("pay", programs.build(seed, calls.append, undo=forget))
        return programs.complete(Run(graph, **kept, **options))

    with pytest.raises(RunError) as raised:
        finish_with()
    nodes, first = raised.value.run.nodes.values(), sorted(calls)
    assert {n.reason for n in nodes if n.name == "mix" and n.status == "succeeded"} == {"undone"}
    broken.clear()
    assert finish_with(retry_failed=True, on_change=("refuse", "continue")[seed % 2]) == "pay"
    assert sorted(calls) == first  # All of it rests on the first task.
    assert (finish_with(), calls) == ("pay", [])


@pytest.mark.parametrize("stream", [False, True])
def test_a_teams_steps_are_undone_in_order_and_done_again(kept, stream):
    def script(request):
        if request.output:
            steps = [{"id": id, "prompt": id, "needs": ["a"] * (id == "b")} for id in "ab"]
            return json.dumps({"steps": steps})
        if request.tools and request.messages[-1].role != "tool":
            return ToolCall(name="book", arguments={"name": "b" if "<" in request.prompt else "a"})
        return "done"

    model = FakeModel(script)
    team = Team([Agent("clerk", model=model, tools=[book])], model=model, stream=stream)
    for retry_failed in (False, True):
        failure(do("pay", team("Travel.")), **kept, retry_failed=retry_failed)
        assert log == ["book a", "book b", "pay", "release b", "release a"]


def test_a_mended_graph_may_give_undone_work_other_arguments(kept):
    failure(do("pay", book("wrong")), **kept)
    broken.clear()
    log.clear()
    assert run(do("pay", book("right")), **kept, retry_failed=True, on_change="continue") == "pay"
    assert log == ["book right", "pay"]


def test_an_undo_that_cannot_succeed_can_be_taken_out(kept):
    def graph(undo):
        return do("pay", book.options(undo=undo, name="stuck")("a"), book("b"))

    broken.add("release a")
    failure(graph(release), **kept)
    failure(graph(None), **kept, retry_failed=True, on_change="continue")
    assert log == []
    broken.clear()
    assert run(graph(None), **kept, retry_failed=True) == "pay"
    assert log == ["book b", "pay"]


def test_undone_work_is_not_reused_and_reused_work_is_not_undone(kept):
    failure(trip(), **kept)
    broken.clear()
    log.clear()
    run(trip(), **kept | {"id": "second", "reuse": "r"})
    assert sorted(log) == ["book car", "book flight", "book hotel", "mail", "pay"]
    broken.add("check")
    error = failure(do("check", trip()), **kept | {"id": "third", "reuse": "second"})
    assert (log, "still done" in str(error)) == (["check"], False)


def test_work_that_moved_in_a_deploy_is_undone_once(kept):
    inside = flow(lambda: book("a"), name="inside")
    Run(approval(book("a")), **kept).fast_forward(0)
    error = failure(do("pay", inside()), **kept, on_change="continue")
    assert (log, "still done" in str(error)) == (["pay", "release a"], False)
    failure(do("pay", inside()), **kept, retry_failed=True)
    assert log == ["book a", "pay", "release a"]


class Desk:
    @task
    def give_back(self, key):
        log.append((self, key))

    @task(undo=give_back)
    def lend(self, key: str):
        """Lend a key."""
        return key


def reserve(name: str) -> Booking:
    """Reserve a room."""
    return Booking(name)


@pytest.mark.parametrize("approve", [False, True])
def test_an_agents_tools_are_undone_and_called_again(kept, approve):
    def script(request):
        if request.messages[-1].role == "tool":
            return "done"
        calls = {"reserve": {"name": "a"}, "book": {"name": "b"}, "lend": {"key": "c"}}
        return [ToolCall(name=name, arguments=given) for name, given in calls.items()]

    desk = Desk()
    tools = [tool(reserve, undo=lambda b: log.append(b.name), approve=approve), book, desk.lend]
    clerk = Agent("clerk", model=FakeModel(script), tools=tools)
    for retry_failed in (False, True):
        log.clear()
        r = Run(do("pay", clerk("Go.")), **kept, retry_failed=retry_failed)
        with suppress(RunError):
            r.fast_forward(0)
        for asked in r.waiting:
            r.approve(asked.id)
        with pytest.raises(RunError, match="cannot pay"):
            r.result()
        assert (log[:2], {*log[2:]}, len(log)) == (
            ["book b", "pay"],
            {"a", "release b", (desk, "c")},
            5,
        )


def test_a_methods_undo_gets_the_instance():
    desk = Desk()
    failure(do("pay", desk.lend("a"), echo.options(undo=desk.give_back)("b")))
    assert {*log[1:]} == {(desk, "a"), (desk, "b")}


def test_pictures_show_undos_and_undone_work():
    r = failure(do("pay", book("a"))).run
    assert ("book", "undo/release") in r.to_networkx().edges
    assert "undone" in r.to_dot()
    assert r.critical_path().nodes == ("book", "do", "undo/release")
    assert simulate(r).critical_path == ("book", "do")


@pytest.mark.parametrize(
    ("wire", "problem"),
    [
        (lambda: echo.options(undo=print), "decorated with @task"),
        (lambda: echo.options(undo=flow(lambda _: 1)), "decorated with @task"),
        (lambda: echo.options(undo=task(lambda a, b: 1)), "gets only the result"),
        (lambda: echo.options(undo=release.options(fallback=echo)), "no fallback"),
        (lambda: book.options(cache=True), "leave out cache="),
        (lambda: flow(lambda: 1, undo=release), "set undo= on the tasks"),
    ],
)
def test_a_bad_undo_is_explained(wire, problem):
    with pytest.raises(GraphError, match=problem):
        wire()


@pytest.mark.parametrize("name", ["OverBudget", "Rejected", "TimeoutError", "ProcessDied"])
def test_an_error_that_only_has_the_name_of_one_of_ours_is_an_ordinary_one(name, journal):
    @task(undo=release)
    def pay(_):
        raise type(name, (Exception,), {})("too dear")

    r = Run(pay(book("flight")), journal=journal)
    with pytest.raises(RunError, match="too dear"):
        r.result()
    assert log == ["book flight", "release flight"]
    assert (r.nodes["pay"].error.code, "cut_off" in [*r.events()][-1].data) == ("", False)
