from dataclasses import dataclass

import anyio
import numpy
import pytest

from dagflow import GraphError, Retry, Run, RunError, current, each, flow, run, settle, task

sizes = []


@pytest.fixture(autouse=True)
def _fresh():
    sizes.clear()


@dataclass
class Vector:
    parts: tuple[int, int]


@task(batch=4)
async def embed(texts: list[str], by: int = 1) -> list[Vector]:
    sizes.append(len(texts))
    if "bad" in texts:
        raise ValueError("bad text")
    return [Vector((len(text), by)) for text in texts]


@pytest.mark.anyio
async def test_calls_of_one_item_run_as_lists_that_take_one_slot(journal):
    texts = ["x" * n for n in range(10)]
    outcomes = await Run(each(embed, texts), limit=1, journal=journal).aresult()
    assert [outcome.value for outcome in outcomes] == [Vector((n, 1)) for n in range(10)]
    assert sizes == [4, 4, 2]


def test_only_calls_with_the_same_other_arguments_share_a_list():
    assert [v.parts for v in run([embed("a"), embed("b", 2), embed(texts="c")])] == [
        (1, 1),
        (1, 2),
        (1, 1),
    ]
    assert sorted(sizes) == [1, 2]


def test_a_failed_list_is_halved_until_the_bad_item_is_alone():
    outcomes = run(settle([embed(text) for text in ("a", "b", "bad", "c")]))
    assert [outcome.ok for outcome in outcomes] == [True, True, False, True]
    assert sizes == [4, 2, 2, 1, 1]


def test_a_part_filled_list_does_not_wait_for_other_work():
    done = anyio.Event
    gate = []

    @task
    async def other():
        gate.append(done())
        await gate[0].wait()

    @task
    async def finish(_):
        gate[0].set()

    run([other(), finish(embed("a"))])
    assert sizes == [1]


def test_items_are_cached_and_reused_one_by_one(journal):
    run([embed("a"), embed("bb")], journal=journal, id="r")
    run([embed("new"), embed("bb"), embed("a")], journal=journal, reuse="r")
    cached = embed.options(cache=True)
    run([cached("a"), cached("b")], journal=journal)
    assert run([cached("b"), cached("cc")], journal=journal)[1] == Vector((2, 1))
    assert sizes == [2, 1, 2, 1]


def test_an_item_that_hangs_times_out_alone():
    @task(batch=2, timeout=1)
    async def stuck(items):
        if 1 in items:
            await anyio.sleep_forever()
        return items

    import trio.testing

    job = Run(each(stuck, [0, 1]))
    clock = trio.testing.MockClock(autojump_threshold=0)
    good, bad = trio.run(job.aresult, clock=clock)
    assert (good.value, bad.error.code) == (0, "timeout")


def test_a_limit_error_is_waited_out_with_no_halving():
    class Busy(Exception):
        retry_after = 0.001

    @task(batch=8, retry=Retry(1, backoff=0))
    async def limited(items):
        sizes.append(len(items))
        if current().attempt == 1:
            raise Busy
        return items

    assert run([limited(n) for n in range(4)]) == [0, 1, 2, 3]
    assert sizes[0] == sum(sizes[1:]) == 4


def test_plain_functions_methods_arrays_and_none():
    class Index:
        @task(batch=8)
        def add(self, rows):
            sizes.append(len(rows))

    squares = task(lambda items: numpy.square(items), batch=8)
    index = Index()
    assert run([squares(2), squares(3), index.add(1), index.add(2)]) == [4, 9, None, None]
    assert sizes == [2]


def test_the_wrong_number_of_results_is_never_matched_up():
    short = task(lambda items: [n for n in items if n], batch=8)
    assert [o.value for o in run(settle([short(n) for n in (0, 1, 2)]))] == [None, 1, 2]
    with pytest.raises(RunError, match="got 1 and gave 0"):
        run(short(0))


@pytest.mark.parametrize(
    ("make", "told"),
    [
        (lambda: flow(lambda items: items, batch=2), "is a flow"),
        (lambda: task(lambda *, items: items, batch=2), "first parameter"),
        (lambda: task(lambda items: items, batch=0), "batch must be"),
        (lambda: embed.options(hedge=True), "drop hedge"),
    ],
)
def test_bad_options_are_refused(make, told):
    with pytest.raises(GraphError, match=told):
        make()
