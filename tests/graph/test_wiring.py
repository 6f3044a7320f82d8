import dataclasses
import json
from collections import defaultdict, namedtuple

import networkx as nx
import pytest

from dagflow import GraphError, Retry, Run, RunError, flow, from_networkx, run, settle, task
from tests.support.tasks import echo, inc


def test_calling_a_task_runs_nothing():
    calls = []
    node = task(calls.append)(1)
    assert calls == []
    run(node)
    assert calls == [1]


@pytest.mark.parametrize("use", [bool, iter, lambda node: f"{node}"])
def test_a_node_cannot_be_used_as_its_value(use):
    with pytest.raises(GraphError, match=r"'inc'.*has not run"):
        use(inc(1))


def test_nodes_in_containers_are_edges_and_the_containers_keep_their_types():
    Pair = namedtuple("Pair", "a b")
    value = run(echo({"k": [inc(1), (inc(2), Pair(inc(3), 0))], 5: defaultdict(list, x=inc(4))}))
    assert value == {"k": [2, (3, (4, 0))], 5: {"x": 5}}
    assert type(value["k"][1][1]) is Pair
    assert value[5]["missing"] == []


def test_a_list_that_changes_after_wiring_does_not_change_the_edges():
    inputs = [inc(1)]
    node = echo(inputs)
    inputs.append(inc(2))
    assert run(node) == [2]


def test_with_no_journal_objects_pass_untouched():
    things = [object()]
    assert run(echo(echo(things))) is things


def test_a_container_of_nodes_is_a_graph():
    assert run({"a": inc(1), "b": [inc(2)]}) == {"a": 2, "b": [3]}


def test_a_method_can_be_a_task():
    class Counter:
        step = 5

        @task
        def add(self, number):
            return number + self.step

    assert run(Counter().add(1)) == 6


def test_a_plain_function_that_returns_a_coroutine_is_awaited():
    async def double(number):
        return number * 2

    assert run(task(lambda number: double(number))(4)) == 8


def circular():
    items = []
    items.append(items)
    return items


async def coroutine(): ...


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: inc(), r"inc\(number\): missing"),
        (lambda: inc(1, nope=2), "nope"),
        (lambda: echo({inc(1)}), "use a list"),
        (lambda: echo(circular()), "contains itself"),
        (lambda: flow(coroutine), "IO needs a task"),
        (lambda: flow(len, retry=2), "on the tasks"),
        (lambda: task(inc), "already a task"),
        (lambda: task(len, retries=2), "no option 'retries'"),
        (lambda: task(len, limit=0), "1 or more"),
        (lambda: inc.options(priority=11), "0 to 10"),
        (lambda: inc.options(timeout=float("nan")), "above 0"),
        (lambda: inc.options(metadata={"x": object()}), "JSON"),
        (lambda: inc.options(fallback=3), "otherwise"),
        (lambda: inc.options(after=[3]), "list of nodes"),
        (lambda: Retry(-1), "0 or more"),
        (lambda: settle([inc(1)], need=2), "only 1"),
        (lambda: settle([inc(1)], early=True), "need="),
        (lambda: settle([3]), "takes nodes"),
        (lambda: run(inc), "until it is called"),
        (lambda: run(3), "not a int"),
        (lambda: run(inc(1), limits=2), "no option 'limits'"),
        (lambda: run(inc(1), redo=["inc"]), "reuse="),
        (lambda: run(inc(1), id=""), "printable"),
    ],
)
def test_a_mistake_is_named_at_wiring(mistake, advice):
    with pytest.raises(GraphError, match=advice):
        mistake()


def test_a_node_that_a_flow_builds_and_drops_is_an_error():
    @flow
    def forgetful():
        inc(1)
        return echo(2)

    with pytest.raises(RunError, match="'forgetful' calls 'inc'"):
        run(forgetful())


def test_a_task_cannot_add_nodes():
    with pytest.raises(RunError, match="only a @flow"):
        run(task(lambda: inc(1))())


def test_ids_come_from_scope_name_and_wiring_order():
    @flow
    def both():
        return [inc(1), inc(2), inc.options(name="inc#2")(3)]

    r = Run([both(), both()])
    assert r.result() == [[2, 3, 4]] * 2
    inside = [id for id in r.nodes if id.startswith("both#2/")]
    assert inside == ["both#2/inc", "both#2/inc#2", "both#2/inc%232", "both#2/gather"]


def test_from_networkx_passes_ids_and_parent_values_and_gives_the_sinks():
    @task
    def total(node, inputs):
        return node + sum(inputs.values())

    graph = nx.DiGraph([(1, 3), (2, 3), (2, 4)])
    graph.nodes[4]["task"] = task(lambda node, inputs: inputs)
    assert run(from_networkx(graph, total)) == {3: 6, 4: {2: 2}}
    assert run(from_networkx(nx.DiGraph(), total)) == {}


def test_from_networkx_shows_a_cycle():
    with pytest.raises(GraphError, match="'a' -> 'b' -> 'a'"):
        from_networkx(nx.DiGraph([("a", "b"), ("b", "a")]), echo)


def test_real_workflows_run_in_order(shared_data):
    files = sorted((shared_data / "workflows").glob("*.json"))
    assert len(files) == 12
    for file in files:
        deps, done = json.loads(file.read_text())["deps"], []

        @task
        async def step(node, inputs, deps=deps, done=done):
            assert sorted(inputs.values()) == sorted(deps[node])
            done.append(node)
            return node

        run(from_networkx(nx.DiGraph(deps).reverse(), step), limit=4)
        position = {node: index for index, node in enumerate(done)}
        assert sorted(done) == sorted(deps)
        assert all(position[need] < position[node] for node in deps for need in deps[node])


def test_skills_given_as_a_set_have_one_order_in_every_process():
    skills = [f"skill {number}" for number in range(10)]
    assert task(len, skills=set(skills)).skills == tuple(skills)


def test_a_built_in_method_can_be_a_task():
    assert run(task(str.upper)("tides")) == "TIDES"


@pytest.mark.parametrize(
    "hide",
    [
        lambda: (inc(n) for n in range(2)),
        lambda: map(inc, range(2)),
        lambda: zip("a", [inc(1)], strict=True),
        lambda: {"a": inc(1)}.values(),
        lambda: [dataclasses.make_dataclass("Brief", ["notes"])([inc(1)])],
    ],
)
def test_nodes_that_would_never_run_are_refused_when_wired(hide):
    with pytest.raises(GraphError, match="would never run"):
        echo(hide())


def test_an_iterator_of_data_is_passed_whole():
    assert run(task(sum)(n * 2 for n in range(3))) == 6
