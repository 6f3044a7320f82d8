import networkx as nx
import pandas as pd

from dagflow import current, flow, task
from tests.views.runs import finish, login_team


def test_pandas_takes_the_rows_and_they_add_up_to_the_run():
    run = finish(login_team()("Build a login"))
    table = pd.DataFrame(run.to_rows())
    assert list(table["id"]) == list(run.nodes)
    assert table["input_tokens"].sum() == run.usage.input_tokens > 0
    assert table.groupby("worker")["calls"].sum()[["coder", "reviewer"]].tolist() == [2, 2]
    assert set(table[table["critical"]]["id"]) == set(run.critical_path().nodes)


def test_networkx_gets_every_node_and_paths_that_lead_through_flows():
    @task
    def first():
        return 1

    @task
    def inner(value):
        return value

    @flow
    def outer(value):
        return inner(value)

    graph = finish(outer(first())).to_networkx()
    assert nx.dag_longest_path(graph) == ["first", "outer/inner", "outer"]
    assert graph.nodes["outer/inner"]["status"] == "succeeded"


def test_a_team_run_is_a_dag_that_its_sink_closes():
    graph = finish(login_team()("Build a login")).to_networkx()
    assert nx.is_directed_acyclic_graph(graph)
    assert [node for node in graph if not graph.out_degree(node)] == [graph.graph["sink"]]


def test_each_attribute_has_one_type_so_that_gexf_takes_the_graph(tmp_path):
    @task(estimate=1)
    def paid():
        current().report_usage("m", cost=2)

    quick = task(int, estimate=0.5)
    graph = finish([paid(), flow(lambda: quick())()]).to_networkx()
    kinds = {(name, type(v)) for _, data in graph.nodes(data=True) for name, v in data.items()}
    assert len(kinds) == len({name for name, _ in kinds})
    nx.write_gexf(graph, tmp_path / "run.gexf")
    assert nx.read_gexf(tmp_path / "run.gexf").nodes["paid"]["cost"] == 2
