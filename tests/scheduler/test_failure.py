import traceback

import anyio
import pytest

from dagflow import Retry, RunError, current, flow, run, settle, task
from tests.support.tasks import at, echo, finish, job, length_of, start_of, statuses


def starts(r):
    return [at(r, event.time) for event in r.events() if event.kind == "started"]


def test_retries_back_off_exponentially_with_jitter_up_to_a_cap():
    r = finish(job("a", fails=True, retry=Retry(4, backoff=10, max_delay=30)))
    delays = [event.data["delay"] for event in r.events() if event.kind == "retrying"]
    assert all(most / 2 <= d <= most for d, most in zip(delays, [10, 20, 30, 30], strict=True))
    assert length_of(r) == pytest.approx(sum(delays), abs=0.2)
    assert (r.nodes["a"].attempts, r.status) == (5, "failed")


def test_retry_after_is_honoured_and_backoff_holds_no_slot():
    class Busy(Exception):
        retry_after = 60

    @task(retry=1, priority=1)
    async def flaky():
        if current().attempt == 1:
            raise Busy

    r = finish([flaky(), job("other", seconds=5)], limit=1)
    assert (starts(r), r.status) == ([0, 0, 60], "succeeded")


@pytest.mark.parametrize("on", [KeyError, (KeyError, OSError), lambda e: False, lambda e: 1 / 0])
def test_only_matching_errors_are_retried(on):
    record = finish(job("a", fails=True, retry=Retry(3, on=on))).nodes["a"]
    assert (record.attempts, record.error.type) == (1, "ValueError")


def test_a_timeout_is_per_attempt_and_excludes_queueing():
    hangs = job("hangs", seconds=99, timeout=2, retry=Retry(1, backoff=0), priority=1)
    r = finish(settle([hangs, job("queued", seconds=1, timeout=2)]), limit=1)
    failed, queued = r.result()
    assert (failed.error.type, queued.ok, length_of(r)) == ("TimeoutError", True, 5)


def test_a_flows_timeout_applies_to_the_tasks_inside_it():
    r = finish(flow(lambda: job("a", seconds=9), timeout=1)())
    assert r.nodes["lambda/a"].error.type == "TimeoutError"


def test_a_fallback_and_a_sibling_both_finish():
    r = finish([job("a", fails=True).otherwise(job("spare", job("input"))), job("b", seconds=1)])
    assert r.result() == ["spare", "b"]
    assert r.nodes["a"].status == "failed"


def test_an_unused_fallback_and_its_own_inputs_never_start():
    shared = job("shared")
    r = finish([job("a").otherwise(job("spare", job("input"), shared)), shared])
    reasons = {id: record.reason for id, record in r.nodes.items() if record.status == "skipped"}
    assert (r.result(), reasons) == (["a", "shared"], {"spare": "unused", "input": "unused"})


def test_a_later_flow_can_still_use_an_unused_fallback():
    spare = job("spare", job("input"))
    assert run(flow(lambda _: echo(spare))(job("a").otherwise(spare))) == "spare"


def test_a_fallback_covers_a_cascade_and_gets_the_same_arguments():
    assert run(job("b", job("a", fails=True)).otherwise(None)) is None
    assert run(task(lambda x, y: 1 / 0, fallback=task(lambda x, y: x + y))(echo(1), y=2)) == 3


def test_a_cascade_names_the_root_cause_and_spares_independent_branches():
    r = finish([job("c", job("b", job("fail", fails=True))), job("other", seconds=3)])
    assert [(r.nodes[id].reason, r.nodes[id].error.node) for id in "bc"] == [
        ("upstream", "fail")
    ] * 2
    assert (r.nodes["other"].value, r.progress.pending) == ("other", 0)
    with pytest.raises(
        RunError, match=r"'fail' failed: ValueError: fail broke\nskipped: 'b', 'c'"
    ) as e:
        r.result()
    assert traceback.extract_tb(e.value.__cause__.__traceback__)[-1].name == "work"


def test_fail_fast_cancels_only_when_nothing_can_absorb_the_failure():
    r = finish([job("bad", seconds=1, fails=True), job("slow", seconds=9)], fail_fast=True)
    assert (r.nodes["slow"].status, length_of(r)) == ("cancelled", 1)
    r = finish([job("bad", fails=True).otherwise(0), job("slow", seconds=9)], fail_fast=True)
    assert r.result() == [0, "slow"]


def test_settle_gives_outcomes_in_input_order():
    bad, slow = job("bad", fails=True), job("slow", seconds=2)
    outcomes = finish(settle([slow, bad, job("after", bad), slow])).result()
    assert [(o.id, o.status, o.value, o.error and o.error.node) for o in outcomes] == [
        ("slow", "succeeded", "slow", None),
        ("bad", "failed", None, "bad"),
        ("after", "skipped", None, "bad"),
        ("slow", "succeeded", "slow", None),
    ]
    assert run(settle([])) == []


def test_a_quorum_waits_for_all_but_fails_once_out_of_reach():
    assert length_of(finish(settle([job("a"), job("b", seconds=5)], need=1))) == 5
    r = finish(settle([job("a", seconds=1, fails=True), job("b", seconds=5)], need=2))
    assert (r.status, r.nodes["b"].status, length_of(r)) == ("failed", "cancelled", 1)


def test_an_early_quorum_cancels_only_what_nothing_else_needs():
    needed, nested = job("needed", seconds=5), flow(lambda: job("y", job("x", seconds=9)))()
    race = settle([job("quick", seconds=1), needed, nested], need=1, early=True)
    r = finish([job("next", race), needed])
    assert [o.status for o in r.nodes["settle"].value] == ["succeeded", "pending", "cancelled"]
    assert (start_of(r, "next"), length_of(r), r.nodes["lambda/x"].status) == (1, 5, "cancelled")


def test_a_run_that_times_out_fails_and_keeps_finished_values():
    r = finish(job("b", job("a", seconds=1), seconds=9), timeout=3)
    assert (statuses(r), length_of(r)) == ({"a": "succeeded", "b": "cancelled"}, 3)
    with pytest.raises(RunError, match="timeout of 3 s"):
        r.result()


def test_system_exit_in_a_task_fails_only_its_node():
    def leave():
        raise SystemExit(3)

    assert run(task(leave)().otherwise("stayed")) == "stayed"


def hedged(durations, **options):
    """A fan in which call k takes the next of `durations[k]`."""
    calls = []

    @task(**options)
    async def call(k):
        calls.append(k)
        seconds = durations[k][calls.count(k) - 1]
        await anyio.sleep(abs(seconds))
        if seconds < 0:
            raise ValueError
        return seconds

    return [call(k) for k in range(len(durations))], calls


def test_a_hedge_starts_beside_a_slow_attempt_and_the_first_result_wins():
    graph, calls = hedged([[1], [50, 1], [3, -0.5], [-3, 4]], hedge=2)
    r = finish(graph)
    assert (r.result(), length_of(r), len(calls)) == ([1, 1, 3, 4], 6, 7)


def test_hedge_true_learns_what_is_slow_from_finished_siblings():
    graph, calls = hedged([[2]] * 9 + [[50, 2]], hedge=True)
    assert (length_of(finish(graph)), len(calls)) == (5, 11)


def test_hedges_are_capped_and_take_only_spare_slots():
    graph, calls = hedged([[9, 9]] * 20, hedge=1)
    finish(graph)
    assert len(calls) == 25
    graph, calls = hedged([[9, 9]] * 2, hedge=1)
    finish(graph, limit=2)
    assert len(calls) == 2
