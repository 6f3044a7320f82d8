"""Work whose result nothing will use is undone, in a run that goes on."""

import random
import threading
from contextlib import suppress

import pytest

from dagflow import (
    Agent,
    Paused,
    Retry,
    Run,
    RunError,
    approval,
    current,
    flow,
    run,
    settle,
    task,
    tool,
)
from dagflow.models import FakeModel, ModelError, ToolCall
from tests.support.teams import plan, step, team
from tests.support.world import world

log = []
outside = world(broken=set())


@pytest.fixture(autouse=True)
def _clean():
    log.clear()
    outside.broken.clear()


@task
async def release(name):
    if f"release {name}" in outside.broken:
        raise OSError("no line")
    log.append(f"release {name}")


@task(undo=release)
async def book(name, *inputs):
    log.append(f"book {name}")
    return name


@task
async def pay(name, *inputs):
    if name in outside.broken or name == "bad":
        raise ValueError(name)
    return [name, *inputs]


def test_a_fallback_starts_once_what_the_failed_branch_alone_did_is_undone():
    hotel = book("hotel")
    first = pay("bad", book("car", book("flight", hotel)))
    r = Run([hotel, first.otherwise(book("train"))])
    assert r.result() == ["hotel", "train"]
    assert log[3:] == ["release car", "release flight", "book train"]
    assert [id for id, node in r.nodes.items() if node.reason == "undone"] == ["book#2", "book#3"]
    assert "undone" in r.to_dot()


def test_another_worker_redoes_a_step_only_after_the_firsts_booking_is_undone(journal):
    def booker(name, answer):
        replies = [ToolCall(name="book", arguments={"name": name}), answer]
        return Agent(name, model=FakeModel(replies), tools=[book], skills=["book"])

    crew = team(booker("a", ModelError("no quota")), booker("b", "Booked."))
    answer = run(crew.execute(plan(step("s", worker="a", skills=["book"]))), journal=journal)
    assert (answer.partial, log) == (False, ["book a", "release a", "book b"])


def test_an_undo_that_fails_stops_the_run_before_its_fallback():
    outside.broken.add("release car")
    with pytest.raises(RunError, match=r"(?s)the undo of 'book' failed.*still done: 'book'"):
        run(pay("bad", book("car")).otherwise(book("train")))
    assert log == ["book car"]


def test_retry_failed_books_again_for_a_failure_that_it_tries_again(journal):
    def graph():
        return pay("end", flow(lambda found: found[0].value)(settle([pay("try", book("car"))])))

    outside.broken.update(["try", "end"])
    with pytest.raises(RunError):
        run(graph(), journal=journal, id="r")
    outside.broken.clear()
    assert run(graph(), journal=journal, id="r", retry_failed=True) == ["end", ["try", "car"]]
    assert log == ["book car", "release car", "book car"]


@pytest.mark.parametrize("seed", range(25))
def test_each_effect_stands_once_if_its_result_was_used_and_is_otherwise_undone(seed, tmp_path):
    @task(undo=release)
    async def note(name, *inputs):
        log.append(f"book {name}")
        return name

    def graph():
        chance, nodes, needs = random.Random(seed), [note("0")], [{"0"}]
        for name in map(str, range(1, 12)):
            a, b = chance.randrange(len(nodes)), chance.randrange(len(nodes))
            x, y, sort = needs[a], needs[b], chance.choice("nnfoosa")
            nodes.append(
                {
                    "n": lambda a, b, name: note(name, a, b),
                    "f": lambda a, b, name: pay("bad", note(name, a)),
                    "o": lambda a, b, name: a.otherwise(note(name, b)),
                    "s": lambda a, b, name: flow(len)(settle([a, b])),
                    "a": lambda a, b, name: approval(a),
                }[sort](nodes[a], nodes[b], name)
            )
            rests_on = {"n": x and y and x | y | {name}, "f": None, "o": x or (y and y | {name})}
            needs.append((rests_on | {"s": (x or {"-"}) | (y or {"-"}), "a": x})[sort])
        last = needs[-4:]
        return flow(len)(settle(nodes[-4:])), {name for each in last for name in each or ()} - {"-"}

    while True:  # Each turn builds the run again from its journal.
        with suppress(Paused):
            run(graph()[0], journal=tmp_path / "runs.db", id="r")
            break
        waiting = Run.load(tmp_path / "runs.db", "r")
        waiting.approve(waiting.waiting[0].id)
    assert len(set(log)) == len(log)
    stand = {line[5:] for line in log if line[0] == "b" and f"release {line[5:]}" not in log}
    assert stand == graph()[1]


def slow_booking(**options):
    began = threading.Event()

    @task(undo=release, **options)
    def late():
        began.set()
        while not current().cancelled and current().attempt == 1:
            threading.Event().wait(0.01)
        log.append("book late")
        return "late"

    return late, began


def test_a_result_that_comes_after_a_cancel_is_undone_before_what_it_was_built_on(journal):
    late, began = slow_booking()
    r = Run(late.options(after=[book("first")])(), journal=journal).start()
    began.wait()
    r.cancel()
    with pytest.raises(RunError) as raised:
        r.result()
    assert log == ["book first", "book late", "release late", "release first"]
    assert "cut off" not in str(raised.value)


@pytest.mark.parametrize(
    ("retry", "expected"), [(0, ["book late", "release late"]), (1, ["book late"] * 2)]
)
def test_a_result_after_a_timeout_is_undone_unless_a_retry_gave_the_same(retry, expected):
    late, _ = slow_booking(timeout=2, retry=Retry(retry, backoff=0))
    assert run(late().otherwise("none")) == ("late" if retry else "none")
    assert log == expected


def test_a_payment_that_was_approved_and_undone_is_asked_about_again(journal):
    def reply(request):
        done = sum(message.role == "tool" for message in request.messages)
        return ToolCall(name="book", arguments={"name": str(done)})

    def go(**options):
        agent = Agent("a", model=FakeModel(reply), tools=[tool(book, approve=True)])
        with pytest.raises(Paused) as paused:
            run(agent("Book."), journal=journal, id="r", **options)
        return paused.value.run

    first = go()
    first.approve(asked := first.waiting[0].id)
    go().cancel()
    assert [record.id for record in go(retry_failed=True).waiting] == [asked]
    assert log == ["book 0", "release 0"]
