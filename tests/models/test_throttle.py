"""Calls against providers' rate limits, on a virtual clock."""

import math
from collections import deque

import pytest
import trio
import trio.testing

from dagflow.models import Message, Model, ModelError, Request, _limits

HI = Request(messages=[Message(role="user", content="Hi.")])


def fixed_window(most, seconds):
    counts = {}

    def wait(now):
        window = now // seconds
        counts[window] = counts.get(window, 0) + 1
        return 0 if counts[window] <= most else (window + 1) * seconds - now

    return wait


def sliding_window(most, seconds):
    recent = deque(maxlen=most)

    def wait(now):
        if len(recent) == most and recent[0] + seconds > now:
            return recent[0] + seconds - now
        recent.append(now)
        return 0

    return wait


def bucket(most, seconds):
    full_at = [0.0]

    def wait(now):
        after = max(full_at[0], now) + seconds / most
        if after - now > seconds + 1e-9:
            return after - now - seconds
        full_at[0] = after
        return 0

    return wait


class Limited(Model):
    def __init__(self, quota, tells=True, latency=0.05, **options):
        super().__init__("limited", **options)
        self.quota, self.tells, self.latency, self.sent = quota, tells, latency, 0

    async def complete(self, request):
        self.sent += 1
        wait = self.quota(trio.current_time())
        await trio.sleep(self.latency)
        if wait:
            told = math.ceil(wait) if self.tells else None
            raise ModelError("slow down", rate_limited=True, retry_after=told)
        return Message(content="ok")


@pytest.fixture
def play(monkeypatch):
    """Makes the calls at once, and gives the virtual seconds that they took, and their failures."""
    for module in (_limits,):
        monkeypatch.setattr(module, "monotonic", trio.current_time)

    def play(model, *waves, apart=0):
        failures = []

        async def call():
            try:
                await model(HI)
            except ModelError as error:
                failures.append(error)

        async def main():
            for calls in waves:
                await trio.sleep(apart)
                began = trio.current_time()
                async with trio.open_nursery() as nursery:
                    for _ in range(calls):
                        nursery.start_soon(call)
            return trio.current_time() - began, failures

        return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))

    return play


@pytest.mark.parametrize("latency", [0.003, 0.2])
@pytest.mark.parametrize("quota", [fixed_window, sliding_window, bucket])
@pytest.mark.parametrize(
    ("calls", "most", "seconds", "tells"),
    [
        (200, 20, 1, True),
        (200, 20, 1, False),
        (600, 60, 1, True),
        (200, 20, 60, True),
        (30, 3, 60, True),
    ],
)
@pytest.mark.long
def test_every_call_gets_through_near_the_quotas_pace(
    play, latency, quota, calls, most, seconds, tells
):
    model = Limited(quota(most, seconds), tells, latency)
    took, failures = play(model, calls)
    assert failures == []
    assert took <= 1.3 * (calls / most - 1) * seconds
    assert model.sent <= (2.6 if seconds == 1 else 6) * calls


@pytest.mark.parametrize(("wait", "tells"), [(1, False), (30, True), (600, True)])
def test_a_quota_that_never_opens_fails_every_call_within_max_wait(play, wait, tells):
    took, failures = play(Limited(lambda now: wait, tells), 300)
    assert took <= 121
    assert [error.transient for error in failures] == [True] * 300


def test_a_call_that_can_never_pass_gives_up_although_others_are_answered(play):
    class Picky(Limited):
        doomed, refused_at = None, 0

        async def complete(self, request):
            self.doomed = self.doomed or trio.lowlevel.current_task()
            if self.doomed is trio.lowlevel.current_task():
                self.refused_at = trio.current_time()
                raise ModelError("too big", rate_limited=True, retry_after=1)
            self.sent += 1
            await trio.sleep(10 * self.sent)
            return Message(content="ok")

    model = Picky(None)
    assert [str(error) for error in play(model, 100)[1]] == ["too big"]
    assert model.refused_at < 121


def test_a_pause_holds_calls_that_come_later(play):
    model = Limited(lambda now: max(0, 100 - now), max_wait=50)
    assert len(play(model, 1, 5)[1]) == 6
    assert model.sent == 1


def test_pacing_ends_once_the_provider_has_been_calm(play):
    took, _ = play(Limited(lambda now: 1 if now < 100.01 else 0), 5, 500, apart=100)
    assert took == pytest.approx(0.05)
