import threading

import anyio
import pytest
import trio
import trio.testing

from dagflow.models import _limits
from dagflow.models._limits import Limiter


@pytest.fixture
def admitted(monkeypatch):
    """The virtual times at which calls of these sizes get in."""
    monkeypatch.setattr(_limits, "monotonic", trio.current_time)

    def play(sizes, *, limits=(None, None, None), used=None):
        async def main():
            limiter, times = Limiter(), []
            limiter.tighten(*limits)

            async def call(size):
                admission = await limiter.acquire(size)
                times.append(round(trio.current_time()))
                await trio.sleep(1)
                limiter.release(admission, used or size)

            async with trio.open_nursery() as nursery:
                for size in sizes:
                    nursery.start_soon(call, size)
            return times

        return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))

    return play


def test_concurrency_is_capped(admitted):
    assert admitted([1] * 5, limits=(2, None, None)) == [0, 0, 1, 1, 2]


def test_requests_a_minute_are_capped(admitted):
    assert admitted([1] * 5, limits=(None, 2, None)) == [0, 0, 60, 60, 120]


def test_tokens_a_minute_are_capped_and_a_huge_call_goes_alone(admitted):
    assert admitted([400] * 3, limits=(None, None, 1000)) == [0, 0, 60]
    assert admitted([5000] * 2, limits=(None, None, 1000)) == [0, 60]


def test_tokens_that_were_not_used_are_given_back(admitted):
    assert admitted([600] * 3, limits=(None, None, 1000), used=10) == [0, 1, 2]


@pytest.mark.anyio
async def test_a_cancelled_caller_leaves_the_line():
    limiter = Limiter()
    limiter.tighten(1, None, None)
    first = await limiter.acquire(1)
    with anyio.move_on_after(0.01) as scope:
        await limiter.acquire(1)
    limiter.release(first, 1)
    assert scope.cancelled_caught
    with anyio.fail_after(5):
        await limiter.acquire(1)


def test_one_limit_holds_across_threads_and_kinds_of_loop():
    limiter, inside, seen = Limiter(), [], []
    limiter.tighten(1, None, None)

    async def calls():
        for _ in range(50):
            admission = await limiter.acquire(1)
            inside.append(1)
            await anyio.sleep(0.0001)
            seen.append(len(inside))
            inside.pop()
            limiter.release(admission, 1)

    threads = [
        threading.Thread(target=anyio.run, args=(calls,), kwargs={"backend": backend})
        for backend in ("asyncio", "trio", "asyncio")
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == [1] * 150
