import re

import networkx as nx
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dagflow import DagflowError, Plan, Run, Step, approval, flow, from_networkx, settle, task
from dagflow._history.records import NodeRecord, Snapshot
from dagflow._views import to_dot
from dagflow._views.text import printable, width
from tests.views.runs import finish, login_team
from tests.views.snapshots import NASTY, nasty_run, team_run, troubled_run


@task
async def work(*inputs):
    return 1


def named(name, *inputs):
    return work.options(name=name)(*inputs)


def titles(drawing):
    """The edges, by the names that their boxes show."""
    name = {node: lines[0].split()[-1] for node, lines in drawing.labels.items()}
    return {(name[tail], name[head]) for tail, head in drawing.edges}


def test_a_graph_that_has_not_run_shows_its_flows_as_boxes(read):
    @flow
    def later(value):
        return named("inner", value)

    drawing = read(later(named("first")).to_dot())
    assert drawing.labels == {"first": ["first"], "later": ["later"]}
    assert set(drawing.edges) == {("first", "later")}


def test_a_plan_shows_prompts_skills_and_the_aggregation_node(read):
    api = Step(id="api", prompt="写后端", skills=["code"])
    plan = Plan(goal="登录", steps=[api, Step(id="test", prompt="Test it.", needs=["api"])])
    drawing = read(plan.to_dot())
    assert drawing.labels["api"] == ["api", "写后端", "code"]
    assert set(drawing.edges) == {("api", "test"), ("test", "aggregate")}
    assert "登录" in drawing.text


def test_a_team_run_shows_the_plan_that_ran(read):
    drawing = read(finish(login_team()("Build a login")).to_dot())
    assert titles(drawing) == {
        *[("plan", "page"), ("plan", "api"), ("page", "test"), ("api", "test")],
        ("test", "aggregate"),
    }
    assert list(drawing.clusters.values()) == [set(drawing.nodes)]
    (test,) = (drawing.says(node) for node in drawing.nodes if node.endswith("/test"))
    assert re.fullmatch(r"✓ test Test both\. reviewer · .*s( ·)? \d+ tokens.*", test)


def test_depth_opens_exactly_that_many_levels(read):
    run = finish(login_team()("Build a login"))
    assert list(read(run.to_dot(depth=0)).nodes) == ["team"]
    assert run.to_dot(depth=1) == run.to_dot()
    unfolded = read(run.to_dot(depth=2))
    assert {("model", "lint"), ("lint", "model")} <= titles(unfolded)
    assert len(unfolded.clusters) == 6
    with pytest.raises(DagflowError, match="depth"):
        run.to_dot(depth=-1)


def test_a_folded_step_sums_what_is_inside_it(read):
    says = read(to_dot(team_run())).says("team/api")
    assert says == "✓ api Write the login API. coder · 3.0 s · 1,000 tokens queued 2.0 s"


def test_the_critical_path_is_bold(read):
    edges = read(to_dot(team_run())).edges
    bold = [f"{tail}>{head}" for (tail, head), e in edges.items() if float(e["penwidth"]) >= 2]
    assert sorted(bold) == ["team/api>team/test", "team/planner>team/api", "team/test>team/answer"]


def test_failures_show_marks_attempts_causes_dashed_fallbacks_and_a_legend(read):
    drawing = read(to_dot(troubled_run()))
    assert drawing.says("news") == "✓ news 3.0 s · 2 attempts"
    assert drawing.says("live") == "✗ live 1.5 s KeyError: 'tides'"
    assert drawing.says("parse") == "» parse skipped: archive failed"
    assert len({drawing.nodes[node]["fillcolor"] for node in ("news", "live", "parse")}) == 3
    dashed = {pair for pair, edge in drawing.edges.items() if edge.get("style") == "dashed"}
    assert dashed == {("live", "cached"), ("cached", "settle")}
    assert {"✓ succeeded", "✗ failed", "» skipped", "━━ critical path"} <= set(drawing.text)


def test_the_critical_path_of_a_paused_run_ends_where_it_waits(read):
    drawing = read(finish(named("publish", approval(named("draft"), "Go?"))).to_dot())
    assert {node for node, box in drawing.nodes.items() if "penwidth" in box} == {
        "draft",
        "approval",
    }


def test_the_rounds_of_a_loop_form_one_chain_in_one_cluster(read):
    @flow
    def polish(draft, left):
        return polish(named("rewrite", draft), left - 1) if left else draft

    drawing = read(finish(named("publish", polish(named("draft"), 3))).to_dot())
    path = nx.shortest_path(nx.DiGraph(list(drawing.edges)), "draft", "publish")
    assert len(path) == len(drawing.nodes) == len(drawing.edges) + 1 == 5
    assert drawing.clusters == {"polish": set(path[1:-1])}


def test_a_fan_of_a_thousand_chains_folds_stage_by_stage_with_counts(read):
    @task
    async def fetch(number):
        if number < 3:
            raise ValueError("gone")

    drawing = read(finish(settle([named("parse", fetch(n)) for n in range(1000)])).to_dot())
    assert set(drawing.edges) == {("fetch", "parse"), ("parse", "settle")}
    assert drawing.labels["fetch"][:2] == ["✗ fetch × 1,000", "3 failed · 997 succeeded"]
    assert "997 succeeded · 3 skipped" in drawing.says("parse")


def test_a_fan_of_flows_folds_too(read):
    @flow
    def visit(number):
        return named("parse", named("fetch", number))

    drawing = read(finish(settle([visit(n) for n in range(100)])).to_dot())
    assert drawing.labels["visit"][0] == "✓ visit × 100"
    assert len(drawing.nodes) == 2


def test_a_chain_of_like_nodes_is_not_a_fan_and_needs_no_recursion():
    node = work()
    for _ in range(2999):
        node = work(node)
    assert node.to_dot().count(" -> ") == 2999


def test_flows_nested_two_thousand_deep_can_be_drawn():
    @flow
    def nest(left):
        return work(nest.options(name=f"level{left}")(left - 1)) if left else work()

    assert finish(nest(2000)).to_dot().count("subgraph") <= 12


def test_many_to_many_through_glue_adds_edges_not_their_product():
    @flow
    def sources():
        return [named(f"in{n}") for n in range(50)]

    many = sources()
    run = finish(named("end", [named(f"out{n}", many) for n in range(50)]))
    assert run.to_dot().count(" -> ") == 150


def test_the_same_graph_gives_the_same_text():
    def build():
        return from_networkx(nx.gn_graph(40, seed=1), work)

    assert build().to_dot() == build().to_dot()
    assert Run(build()).to_dot() == Run(build()).to_dot()


@pytest.mark.parametrize(
    "label", ["很长的中文标签，" * 3000, "x" * 20_000, "two words " * 2000], ids=len
)
def test_long_labels_are_wrapped_and_cut(read, label):
    graph = work.options(name=label, metadata={"prompt": label})()
    (lines,) = read(graph.to_dot()).labels.values()
    assert len(lines) == 6
    assert max(map(width, lines)) <= 31
    assert lines[-1].endswith("…")
    assert label.startswith(lines[0])


def test_hostile_text_stays_text(read):
    assert printable(NASTY) in " ".join(read(to_dot(nasty_run())).text)


PIECES = ['"', "\\", "\\N", "\\l", "<b>", "&amp;", "&", "%1", "\n", ":", "}", "]]>", "中", "\ud800"]
TEXT = st.lists(st.sampled_from(PIECES) | st.characters(), max_size=4).map("".join)


@given(st.dictionaries(TEXT, TEXT, min_size=1, max_size=5), st.randoms(use_true_random=False))
@example({"a" * 20_000: "x", "a" * 20_001: "y", "node": "", "": "\\"}, None)
@pytest.mark.long
def test_any_id_and_label_comes_back_from_dot_as_the_same_nodes_and_edges(read, labels, random):
    ids = list(labels)
    needs = [[n for n in range(i) if not random or random.random() < 0.5] for i in range(len(ids))]
    records = [
        NodeRecord(id, f"{i}:{labels[id][:4]}", "task", tuple(ids[n] for n in needs[i]))
        for i, id in enumerate(ids)
    ]
    drawing = read(to_dot(Snapshot.of(records)))
    index = {node: int(lines[0][0]) for node, lines in drawing.labels.items()}
    assert sorted(index.values()) == list(range(len(ids)))
    edges = sorted((index[head], index[tail]) for tail, head in drawing.edges)
    assert edges == [(i, n) for i in range(len(ids)) for n in needs[i]]
    for node, i in index.items():
        name = printable(records[i].name.strip())
        assert "".join(drawing.says(node).split()) == "".join(name.split())
        if len(ids[i]) < 1000:
            spelled = re.sub(r"\\x(..)|\\u(....)", lambda m: chr(int(m[1] or m[2], 16)), node)
            assert spelled == ids[i]


def test_the_picture_does_not_depend_on_which_branch_expanded_first():
    leaf = task(lambda: 1, name="leaf")

    def drawn(*priorities):
        gates = [leaf.options(priority=priority)() for priority in priorities]
        job = Run([flow(lambda _: leaf(), name="branch")(gate) for gate in gates], limit=1)
        job.result()
        return re.findall(r'^ *(?:subgraph )?("[^"]+"(?: -> "[^"]+")?)', job.to_dot(), re.M)

    assert drawn(0, 9) == drawn(9, 0) != []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("\x1b[32mdigraph { a }\x1b[0m", "colour codes"),
        ("digraph { a\0 }", "not text"),
    ],
)
def test_a_dot_file_that_was_saved_wrongly_is_refused_with_the_cause(text, cause, tmp_path):
    (path := tmp_path / "plan.dot").write_text(text)
    with pytest.raises(DagflowError, match=cause):
        Plan.load(path)
