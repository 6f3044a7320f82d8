"""DOT and networkx, in both directions."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagflow import (
    GraphError,
    Plan,
    PlanError,
    Run,
    RunError,
    Step,
    from_dot,
    from_networkx,
    run,
    task,
)
from dagflow._cli.files import read
from tests.support.cli import ROOT, dagflow
from tests.support.teams import plan, step, team, worker

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz's dot is not on PATH")
AS_WRITTEN = """\
/* A trip. */ strict DiGraph "行程" {
  label = "Go " + "north"; rankdir=LR  // how it looks
# a line from a preprocessor
  early; node [worker=scout; shape=record]
  订票 -> "book: hotel":p:n -> {pack 2nd} -> go:w [color=red]
  subgraph cluster_home { node [worker=clerk, optional=true] label=Home; early; lock; lock -> go }
  late -> subgraph cluster_home {}
  pack [label="Pack\\l\\N", skills="fold, lift"][priority=3]
  go [label=<Leave <b>now</b><br/>&amp; wave>, size=small]
  lock [prompt="Say \\"bye\\"\\nC:\\dir", label=ignored, name=x]
}
"""


@task
def parents(name: str, inputs: dict) -> list:
    return sorted(inputs)


def edges_of(made):
    return {s.id for s in made.steps}, {(need, s.id) for s in made.steps for need in s.needs}


def as_dot_sees(text):
    done = subprocess.run(["dot", "-Tjson0"], input=text.encode(), capture_output=True, check=True)
    data = json.loads(done.stdout)
    names = {o["_gvid"]: o["name"] for o in data["objects"][data["_subgraph_cnt"] :]}
    return {*names.values()}, {(names[e["tail"]], names[e["head"]]) for e in data.get("edges", ())}


def test_a_plan_is_read_from_dot_as_people_write_it():
    made = Plan.parse(AS_WRITTEN)
    steps = {s.id: s for s in made.steps}
    assert made.goal == "Go north"
    assert [steps[id].worker for id in ("early", "订票", "lock")] == [None, "scout", "clerk"]
    assert (steps["pack"].prompt, steps["pack"].skills) == ("Pack\npack", ["fold", "lift"])
    assert (steps["go"].prompt, steps["go"].estimate) == ("Leave now\n& wave", 5)
    assert (steps["lock"].prompt, steps["lock"].optional) == ('Say "bye"\nC:\\dir', True)
    assert (steps["2nd"].prompt, steps["2nd"].needs) == ("2nd", ["book: hotel"])


@needs_dot
def test_it_has_the_nodes_and_edges_that_graphviz_sees():
    text = AS_WRITTEN.replace("2nd", "second").replace(", name=x", "")
    assert edges_of(Plan.parse(text)) == as_dot_sees(text)


@needs_dot
@pytest.mark.long
def test_so_do_the_examples_of_graphviz():
    paths = sorted(Path(os.environ.get("DAGFLOW_TEST_DATA", "-"), "dot").glob("*.dot"))
    if not paths:
        pytest.skip("DAGFLOW_TEST_DATA names no folder with dot/*.dot")
    for path in paths:
        if path.stem == "fsm":
            with pytest.raises(GraphError, match="cycle"):
                from_dot(path, parents)
            continue
        nodes, edges = as_dot_sees(path.read_text(encoding="utf-8"))
        assert edges_of(Plan.load(path)) == (nodes, edges), path.name
        sinks = nodes - {tail for tail, _ in edges}
        expected = {sink: sorted(t for t, head in edges if head == sink) for sink in sinks}
        assert run(from_dot(path, parents)) == expected


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("digraph { a -> b -> a }", "cycle: 'a' -> 'b' -> 'a'"),
        ("graph { a }", "undirected"),
        ("digraph { a -- b }", "undirected"),
        ("digraph {\n my-step }", "line 2 .* in double quotes"),
        ("digraph { a, b -> c }", r"as \{a b\}"),
        ("digraph { a -> b； }", "； outside quotes"),
        ("digraph { a } digraph { b }", "keep one"),
        ("digraph { a -> b", "not valid DOT"),
        ("digraph {" + "{" * 5000 + "}" * 5001, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_dot_is_refused_with_its_cause(text, says):
    with pytest.raises(PlanError, match=says):
        Plan.parse(text)
    with pytest.raises(GraphError, match=says):
        from_dot(text, parents)


def test_a_misspelt_field_is_not_taken_for_a_look():
    with pytest.raises(PlanError, match="did you mean 'worker'"):
        Plan.parse("digraph { a [wroker=w, color=red] }")


TEXTS = st.text(st.sampled_from('a 中"\\n\n\r\t\0{[%&:<-,；'), min_size=1, max_size=8)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(TEXTS.map(lambda t: f"x{t}x"), min_size=3, max_size=3, unique=True), TEXTS)
@pytest.mark.long
def test_a_plan_saved_or_drawn_as_dot_loads_as_the_same_plan(tmp_path_factory, ids, text):
    a, b, c = ids
    arguments = {"v": [text, 1.5, "1", {"$from": a, "path": text}]}
    made = Plan(
        goal=text,
        steps=[
            Step(id=a, prompt=f"{text}!" * 300, skills=[f"x{text}x"], votes=3, inputs=[]),
            Step(id=b, tool="t", arguments=arguments, each=a, optional=True, estimate=1e-7),
            Step(id=c, tool="t", arguments=arguments, needs=[b, a], priority=0),
        ],
    )
    made.save(path := tmp_path_factory.getbasetemp() / "plan.dot")
    assert Plan.load(path) == made
    assert Plan.parse(made.to_dot()) == made


def test_attributes_that_are_a_tasks_options_apply():
    tries = []

    @task
    def flaky(name: str, inputs: dict) -> str:
        tries.append(name)
        if name == "b":
            raise ConnectionError
        return name

    with pytest.raises(RunError):
        run(from_dot('digraph { a [label="First"]; b [retry=1, task=x]; a -> b }', flaky))
    assert tries == ["a", "b", "b"]
    with pytest.raises(GraphError, match="node 'a': timeout must be a number"):
        from_dot("digraph { a [timeout=soon] }", flaky)
    graph = nx.DiGraph()
    graph.add_node("b", fallback=parents, estimate=7, name="Bea", priority="high")
    with pytest.warns(UserWarning, match="priority .* ignored"):
        done = Run(from_networkx(graph, flaky))
    assert (done.result(), done.nodes["b"].estimate) == ({"b": []}, 7)


def finished():
    steps = plan(step("a 潮"), step("b", "a 潮", prompt="b\x07"))
    done = Run(team(worker(fails=["b\x07"])).execute(steps))
    done.result()
    return done


@pytest.mark.parametrize("kind", ["graphml", "gexf", "gml", "json", "dot"])
def test_the_writers_of_networkx_accept_our_graphs(kind, tmp_path):
    path = tmp_path / "graph"
    for graph in (finished().to_networkx(), plan(step("a")).to_networkx()):
        if kind == "json":
            back = nx.node_link_graph(json.loads(json.dumps(nx.node_link_data(graph))))
        elif kind == "dot":
            nx.nx_pydot.write_dot(graph, path)
            back = nx.nx_pydot.read_dot(path)
        else:
            getattr(nx, f"write_{kind}")(graph, path)
            back = getattr(nx, f"read_{kind}")(path)
        assert (len(back), back.size()) == (len(graph), graph.size())
        assert [s for _, s in back.nodes(data="status")] == [
            s for _, s in graph.nodes(data="status")
        ]


def test_every_attribute_is_one_that_a_graph_file_can_hold():
    graph = finished().to_networkx()
    assert graph.edges["team/a 潮", "team/b"]["kind"] == "needs"
    kinds = {type(value) for _, node in graph.nodes(data=True) for value in node.values()}
    assert str in kinds <= {str, int, float, bool}


@pytest.mark.long
def test_a_dot_plan_is_checked_drawn_and_run(tmp_path):
    (tmp_path / "p.DOT").write_bytes("\ufeffdigraph {\r\n a -> b [weight=2]\r\n}".encode())
    assert "Valid: 2 steps" in dagflow("check", "p.DOT", cwd=tmp_path).stdout
    assert '"a" -> "b"' in dagflow("draw", "p.DOT", cwd=tmp_path).stdout
    assert run(team(worker()).execute(Plan.load(tmp_path / "p.DOT"))).missing == []


def test_the_dot_file_of_a_run_opens_with_its_statuses_and_times(tmp_path):
    done = finished()
    graph = read(str(done.render(tmp_path / "r.dot"))).to_networkx()
    for row in done.to_rows():
        if row["kind"] == "step":
            drawn = graph.nodes[row["id"]]
            assert drawn["status"] == row["status"]
            assert (drawn["start"], drawn["end"]) == pytest.approx(
                (row["start"], row["end"]), abs=2e-3
            )
    with pytest.raises(PlanError, match="is a picture"):
        Plan.load(tmp_path / "r.dot")
    dagflow("draw", ROOT / "tests/samples/run-v1.dot", "-o", "old.html", cwd=tmp_path)
    report = (tmp_path / "old.html").read_text(encoding="utf-8")
    assert all(f'"status":"{status}"' in report for status in ("failed", "succeeded"))


@pytest.mark.parametrize("damage", [('\\"nodes', '\\"nods'), ('needs\\":[\\"', 'needs\\":[\\"x')])
@pytest.mark.long
def test_a_damaged_record_in_a_runs_dot_file_is_refused_with_the_way_out(tmp_path, damage):
    (tmp_path / "r.dot").write_text(finished().to_dot().replace(*damage), encoding="utf-8")
    assert "delete it" in dagflow("draw", "r.dot", cwd=tmp_path, expect=2).stderr


def test_the_frozen_dot_file_with_records_opens():
    graph = read(str(ROOT / "tests/samples/run-v3.dot")).to_networkx()
    assert (graph.graph["status"], graph.nodes["read_image"]["status"]) == ("succeeded", "skipped")
    assert any(error for _, error in graph.nodes(data="error"))
