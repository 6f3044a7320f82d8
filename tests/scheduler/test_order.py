from collections import Counter

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagflow import GraphError, Retry, Run, RunError, current, flow, run, settle, simulate, task
from tests.support.tasks import echo, finish, inc, job, length_of, start_of


def test_a_node_starts_when_its_own_inputs_are_ready_not_when_a_round_ends():
    r = finish([job("b", job("a", seconds=1)), job("slow", seconds=10)])
    assert start_of(r, "b") == 1


def test_join_runs_once_when_branches_differ_in_length():
    r = finish(echo([job("a"), job("c", job("b", seconds=1))]))
    assert r.result() == ["a", "c"]
    assert r.nodes["echo"].attempts == 1


def test_a_join_runs_after_a_flow_picks_one_branch():
    pick = flow(lambda number: job("even") if number % 2 == 0 else job("odd"))
    assert run(echo([pick(inc(1)), job("other")])) == ["even", "other"]


def test_after_waits_without_passing_a_value():
    assert start_of(finish(job("b", after=[job("a", seconds=2)])), "b") == 2


def test_nested_flows_finish_at_limit_one():
    @flow
    def tree(depth):
        return inc(0) if depth == 0 else task(sum)([tree(depth - 1), tree(depth - 1)])

    assert run(tree(4), limit=1) == 16


def test_order_is_priority_then_longest_path_then_wiring():
    first, second = job("first", seconds=1), job("second", seconds=1)
    long = job("long", seconds=1)
    urgent = job("urgent", seconds=1, priority=5, estimate=0)
    r = finish([first, second, job("tail", long, estimate=0.5), urgent], limit=1)
    assert [start_of(r, id) for id in ("urgent", "long", "first", "second")] == [0, 1, 2, 3]


def test_nodes_inside_a_flow_take_its_priority_and_its_place_on_the_path():
    inner = flow(lambda name: job(name, seconds=1))
    graph = [job("lone", seconds=1), job("tail", inner("deep")), inner.options(priority=1)("top")]
    r = finish(graph, limit=1)
    assert [start_of(r, id) for id in ("lambda#2/top", "lambda/deep", "lone")] == [0, 1, 2]


def test_a_task_at_its_limit_does_not_hold_up_others():
    limited = task(anyio.sleep, limit=1, priority=9)
    r = finish([limited(5), limited(5), limited(5), job("free")], limit=2)
    assert (start_of(r, "free"), length_of(r)) == (0, 15)
    assert [span.phase for span in r.nodes["sleep#2"].times] == ["queued", "running"]


def test_a_second_run_orders_by_the_durations_that_the_journal_saw(tmp_path):
    order = []

    @task
    async def step(name):
        order.append(name)
        if name == "slow":
            await anyio.sleep(0.1)

    for _ in range(2):
        graph = [step.options(name=name)(name) for name in ("quick", "slow")]
        run(graph, journal=tmp_path / "runs.db", limit=1)
    assert order == ["quick", "slow", "slow", "quick"]


@pytest.mark.long
def test_a_chain_and_a_fan_of_100_000_nodes_run():
    node = 0
    for _ in range(100_000):
        node = inc(node)
    assert run(node) == 100_000
    assert run(task(sum)([inc(0) for _ in range(100_000)])) == 100_000


def test_a_failure_cascades_down_20_000_nodes():
    node = job("root", fails=True)
    for _ in range(20_000):
        node = inc(node)
    with pytest.raises(RunError, match="and 19,990 more"):
        run(node)


@pytest.mark.parametrize("shape", ["self", "mutual", "nested"])
def test_a_flow_loops_1000_rounds_with_short_ids(shape):
    @flow
    def loop(number):
        if number == 1000:
            return number
        if shape == "mutual":
            return other(inc(number))
        return loop(inc(number)) if shape == "self" else echo(loop(inc(number)))

    other = flow(lambda number: loop(number))
    r = Run(loop(0))
    assert r.result() == 1000
    assert max(map(len, r.nodes)) < (110 if shape == "nested" else 30)


def test_a_run_past_max_nodes_is_refused():
    with pytest.raises(GraphError, match="max_nodes"):
        run([inc(n) for n in range(11)], max_nodes=10)
    endless = flow(lambda n: endless(inc(n)))
    with pytest.raises(RunError, match="over 50 nodes"):
        run(endless(0).otherwise("absorbed"), max_nodes=50)


@st.composite
def dags(draw):
    size = draw(st.integers(1, 14))
    return [
        {
            "needs": draw(st.lists(st.integers(0, k - 1), max_size=3, unique=True)) if k else [],
            "seconds": draw(st.integers(1, 4)),
            "failures": draw(st.sampled_from([0, 0, 0, 1, 2])),
            "kind": draw(st.integers(0, 2)),
            "priority": draw(st.integers(0, 2)),
        }
        for k in range(size)
    ]


@given(dags(), st.sampled_from([None, 1, 2, 3]))
def test_random_dags_keep_order_and_limits_and_waste_no_slot(dag, limit):
    limits, spans = [None, 1, 2], {}

    async def body(k, *_):
        key, start = (k, current().attempt), anyio.current_time()
        assert key not in spans
        spans[key] = (start, start + dag[k]["seconds"])
        await anyio.sleep(dag[k]["seconds"])
        if current().attempt <= dag[k]["failures"]:
            raise ValueError

    kinds = [task(body, limit=own, retry=Retry(1, backoff=0)) for own in limits]
    nodes = []
    for k, spec in enumerate(dag):
        call = kinds[spec["kind"]].options(name=str(k), priority=spec["priority"])
        nodes.append(call(k, *[nodes[need] for need in spec["needs"]]))
    outcomes = finish(settle(nodes), limit=limit).result()

    ready, ended = {}, {}
    for k, spec in enumerate(dag):
        if not all(need in ended for need in spec["needs"]):
            assert outcomes[k].status == "skipped"
            assert (k, 1) not in spans
            continue
        ready[k, 1] = max((ended[need] for need in spec["needs"]), default=0)
        if spec["failures"]:
            ready[k, 2] = spans[k, 1][1]
        if spec["failures"] < 2:
            ended[k] = spans[k, spec["failures"] + 1][1]
        assert outcomes[k].status == ("succeeded" if k in ended else "failed")
    assert ready.keys() == spans.keys()
    assert all(spans[key][0] >= ready[key] for key in spans)
    for now in range(int(max(end for _, end in spans.values()))):
        busy = Counter(dag[k]["kind"] for (k, _), (a, b) in spans.items() if a <= now < b)
        assert busy.total() <= (limit or 99)
        assert all(busy[kind] <= (own or 99) for kind, own in enumerate(limits))
        for key in spans:
            if ready[key] <= now < spans[key][0]:
                kind = dag[key[0]]["kind"]
                assert busy.total() == limit or busy[kind] == limits[kind]


@given(dags(), st.sampled_from([None, 1, 2, 3]))
def test_simulate_predicts_a_graph_and_its_run(dag, limit):
    nodes = []
    for k, spec in enumerate(dag):
        seconds = spec["seconds"] + 2.0**-k  # No ties, whose order is the event loop's choice.
        inputs = [nodes[need] for need in spec["needs"]]
        nodes.append(job(str(k), *inputs, seconds=seconds, estimate=seconds))
    r = finish(nodes, limit=limit)
    assert simulate(nodes, limit=limit).length == pytest.approx(length_of(r), abs=0.11)
    assert simulate(r).length == pytest.approx(simulate(nodes).length, abs=0.1)


def test_simulate_names_the_critical_path_and_the_useful_limit():
    sides = [job(f"side{k}", estimate=2) for k in range(4)]
    graph = job("end", job("long", estimate=4), *sides, job("unknown", estimate=0), estimate=None)
    found = simulate(graph, limit=1)
    assert (found.length, found.work, found.critical_length) == (13, 13, 5)
    assert (found.critical_path, found.useful_limit, found.guessed) == (("long", "end"), 3, 1)


def test_simulate_replays_the_flows_of_a_run_under_another_limit():
    fan = flow(lambda _: [job(f"part{k}", seconds=3) for k in range(4)])
    r = finish(job("end", fan(job("start", seconds=1)), seconds=1))
    assert [round(simulate(r, limit=n).length) for n in (1, 2, None)] == [14, 8, 5]
