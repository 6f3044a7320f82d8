import itertools

import networkx as nx
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from dagflow import Agent, GraphError, Run, Team, task
from dagflow.models import FakeModel
from dagflow.patterns import choose_architecture, handoffs, mesh, parallel, review, vote
from tests.support.teams import plan, proposal, step, team, worker

MODEL = FakeModel(lambda request: "text")


def test_every_set_of_answers_follows_the_rule():
    for hierarchy, diverse, independent, dynamic in itertools.product([False, True], repeat=4):
        rules = [
            (hierarchy and not dynamic, "hierarchical"),
            (diverse or (independent and not hierarchy), "parallel"),
            (dynamic, "mesh"),
            (True, "hierarchical"),
        ]
        advice = choose_architecture(
            has_clear_hierarchy=hierarchy,
            needs_diverse_perspectives=diverse,
            tasks_are_independent=independent,
            workflow_is_dynamic=dynamic,
        )
        assert advice.name == next(name for holds, name in rules if holds)
        assert advice.reasons[0] in str(advice)
        assert advice.tradeoffs[0] in str(advice)


def test_consensus_and_priority_shape_the_aggregator_and_models():
    cheap, good = (
        choose_architecture(needs_diverse_perspectives=True, needs_consensus=True, priority=p)
        for p in ("cost", "quality")
    )
    assert (cheap.aggregator[:4], good.aggregator[:10]) == ("vote", "synthesize")
    assert "cheap" in cheap.models
    with pytest.raises(GraphError, match="speed, quality or cost"):
        choose_architecture(priority="fun")
    for half in [{"description": "a job"}, {"model": MODEL}, {"description": "", "model": MODEL}]:
        with pytest.raises(GraphError, match="both a description"):
            choose_architecture(**half)


def test_a_model_answers_the_questions_unless_the_caller_has_and_proposes_roles():
    roles = [
        {"name": "风险", "instructions": "no: {x} # y"},
        {"name": "no", "instructions": "1.10"},
    ]
    model = FakeModel(lambda request: proposal(roles, workflow_is_dynamic=True))
    advice = choose_architecture(description="Plan a launch", model=model)
    assert model.requests[0].prompt == "Plan a launch"
    assert yaml.safe_load(advice.team_file) == {"version": 2, "pattern": "mesh", "workers": roles}
    overruled = choose_architecture(description="Plan", model=model, workflow_is_dynamic=False)
    assert overruled.name == "hierarchical"


def found(kind, subject, **options):
    return [f.subjects for f in review(subject, **options).findings if f.kind == kind]


def weak(subject, **options):
    return [
        name for names in found("single_point_of_failure", subject, **options) for name in names
    ]


def test_a_teams_single_points_are_those_with_no_second_worker_or_model():
    workers = [worker(n, skills=s) for n, s in [("a", ["x"]), ("b", ["x"]), ("c", ["y"])]]
    assert weak(Team(workers, model=MODEL)) == ["team planner", "team aggregator", "c"]
    assert weak(Team(workers[:2], model=[MODEL, MODEL])) == []


def test_a_panel_that_needs_everyone_depends_on_each_even_when_nested():
    members = [worker("a"), worker("b")]
    assert weak(parallel(members, aggregate=vote())) == []
    assert weak(mesh([worker(), parallel(members, need=2)])) == ["a", "b"]


DIAMOND = plan(step("top"), step("l", "top"), step("r", "top"), step("end", "l", "r"))


def test_a_plans_single_points_are_its_dominators():
    assert weak(DIAMOND) == ["top", "end"]
    assert weak(DIAMOND, team=team(worker("a"), worker("b"))) == ["aggregate"]
    assert found("simpler_alternative", DIAMOND) == []


def test_a_run_is_reviewed_from_its_records(tmp_path):
    Run(team(worker()).execute(DIAMOND), journal=tmp_path / "j.db", id="r").result()
    assert weak(Run.load(tmp_path / "j.db", "r")) == ["team/top", "team/end", "team/aggregate"]


def test_a_dependency_that_another_implies_hides_no_single_point():
    assert weak(plan(step("a"), step("b", "a"), step("c", "a", "b"))) == ["a", "b", "c"]


@given(st.sets(st.tuples(st.integers(0, 6), st.integers(0, 6)).filter(lambda e: e[0] < e[1])))
def test_single_points_agree_with_networkx(edges):
    steps = [step(f"s{n}", *(f"s{a}" for a, b in edges if b == n)) for n in range(7)]
    graph = nx.DiGraph(edges)
    graph.add_edges_from(e for n in range(7) for e in [("in", n), (n, "out")])
    above, node, expected = nx.immediate_dominators(nx.transitive_reduction(graph), "in"), "out", []
    while (node := above[node]) != "in":
        expected.insert(0, f"s{node}")
    assert [id for id in weak(plan(*steps)) if id != "aggregate"] == expected


def test_in_a_run_work_that_another_could_take_over_is_no_single_point():
    a, b = (Agent(name, model=MODEL) for name in "ab")
    graphs = [team(a, b).execute(DIAMOND), mesh([a, b])("Q"), handoffs({a: []}, last=b)("Q")]
    runs = [Run(graph) for graph in [*graphs, handoffs({a: [b]})("Q")]]
    for job in runs:
        job.result()
    assert [weak(job) for job in runs] == [["team/aggregate"], [], [], ["handoffs/a"]]


def test_a_node_with_a_fallback_is_no_single_point():
    a, b = worker("a"), worker("b")
    assert weak(b("p", {"in": a("p", {})})) == ["a", "b"]
    assert weak(b("p", {"in": a("p", {}).otherwise("none")})) == ["b"]


def test_a_graph_that_has_not_run_is_reviewed_with_the_teams_in_it():
    crew = team(worker("a"), worker("b"))
    assert weak(crew.execute(DIAMOND)) == ["team planner", "team aggregator"]
    assert weak(worker()("p", {"in": parallel([worker("a")])("Q")})) == ["w", "a"]


def test_one_step_or_a_chain_has_a_simpler_alternative():
    chain = plan(step("c", "a", "b"), step("a"), step("b", "a"))
    assert found("simpler_alternative", chain) == [("a", "b", "c")]
    assert found("simpler_alternative", plan(step("a"))) == [("a",)]
    assert found("simpler_alternative", team(worker())) == [("team",)]


def test_cycles_dead_ends_and_strays_among_handoffs():
    a, b, c = map(worker, "abc")
    loop = handoffs({a: [b], b: [a], c: []})
    assert found("handoff_cycle", loop) == [("a", "b")]
    assert found("no_terminal_agent", loop) == [("handoffs",)]
    assert found("unreachable_agent", loop) == [("c",)]
    assert review(handoffs({a: [b]}, last=c)).findings == ()


def test_the_bottleneck_is_the_limit_whose_lifting_gains_most():
    crew = team(worker("tight", limit=1), worker("slow", limit=2))
    steps = plan(step("a", worker="tight", estimate=1), step("b", worker="slow", estimate=10))
    [finding] = [f for f in review(steps, team=crew).findings if f.kind == "bottleneck"]
    assert finding.subjects == ("slow",)
    assert finding.message.startswith("10 jobs at once take 51 s, against 11 s for one")
    assert found("bottleneck", steps) == []
    assert found("bottleneck", steps, limit=2) == [("the run",)]
    assert found("bottleneck", crew) == [("tight",)]


@pytest.mark.parametrize(("count", "expected"), [(15, []), (16, [("a",)])])
def test_more_than_fifteen_tools_are_too_many(count, expected):
    tools = [task(lambda: 1, name=f"t{n}") for n in range(count)]
    assert found("too_many_tools", Agent("a", model=MODEL, tools=tools)) == expected


@pytest.mark.parametrize(
    "briefs",
    [
        ["Search the web for facts.", "Search the web for new facts.", "Write clear prose."],
        ["搜索网络并整理资料", "搜索网络并整理最新资料", "撰写清晰的报告"],
    ],
)
def test_workers_whose_instructions_overlap_are_named(briefs):
    agents = [Agent(name, brief, model=MODEL) for name, brief in zip("abc", briefs, strict=True)]
    assert found("overlapping_workers", parallel(agents)) == [("a", "b")]


def test_many_like_workers_are_one_finding():
    agents = [Agent(name, "Search the web.", model=MODEL) for name in "cab"]
    assert found("overlapping_workers", parallel(agents)) == [("c", "a", "b")]


def test_a_model_comments_on_the_findings_and_adds_none():
    model = FakeModel(["Fix top first."])
    reviewed = review(DIAMOND, model=model)
    assert (reviewed.findings, reviewed.written) == (review(DIAMOND).findings, "Fix top first.")
    assert reviewed.findings[0].message in model.requests[0].prompt
