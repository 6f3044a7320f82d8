import pytest

from dagflow import Budget, GraphError, Paused, Run, RunError, each, run
from tests.temporal.jobs import add, counted, echo, halved, lengths


def test_a_short_batch_is_ordinary_nodes_that_can_wait(cluster):
    job = Run(each(halved, iter(range(5)), key=lambda n: f"n{n}"), cluster=cluster)
    with pytest.raises(Paused):
        job.result()
    job.approve(job.waiting[0].id)
    assert [(o.key, o.value) for o in job.result()] == [
        ("n0", 1),
        ("n1", 2),
        ("n2", 3),
        ("n3", 3),
        ("n4", None),
    ]
    assert [o.value for o in run(each(lengths, echo(["a", "bb"])), cluster=cluster)] == [1, 2]
    assert [o.value for o in Run(each(add, [7]), cluster=cluster).items()] == [7]


def test_a_long_batch_runs_in_child_workflows(cluster):
    job = Run(each(halved, range(1200)), cluster=cluster, max_nodes=400)
    outcomes = job.result()
    assert [o.key for o in outcomes] == [*range(1200)]
    assert [o.key for o in outcomes if not o.ok] == [3, 4]
    assert "waits or has an undo" in outcomes[3].error.message
    assert (outcomes[2].value, outcomes[-1].value) == (3, 1 / 1195)


def test_its_parts_share_the_budget(cluster):
    graph = each(counted, range(1200))
    job = Run(graph, cluster=cluster, budget=Budget(calls=3), id="parts")
    with pytest.raises(RunError, match="OverBudget"):
        job.result()
    assert job.usage.calls == 3
    job = Run(graph, cluster=cluster, budget=Budget(calls=4), id="parts")
    assert all(outcome.ok for outcome in job.result()) and job.usage.calls == 4


def test_a_function_that_names_a_node_cannot_travel(cluster):
    shared = add(1)
    with pytest.raises(GraphError, match="a function that names"):
        Run(each(lambda n: add(n, shared), [1]), cluster=cluster)
