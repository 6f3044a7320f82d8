"""`deps`, and usage that a task reports or a node holds inside it."""

import threading
from dataclasses import dataclass, field

import pytest

from dagflow import Agent, Budget, GraphError, Paused, Run, RunError, approval, current, run, task
from dagflow.models import FakeModel, ToolCall


@dataclass
class Deps:
    user: str
    password: str = "hunter2"
    connection: object = field(default_factory=threading.Lock)


def whoami() -> str:
    """Who is asking."""
    return current().deps.user


def test_deps_reach_tools_and_never_a_model_journal_or_picture(tmp_path):
    model = FakeModel([ToolCall(name="whoami"), "Hello."])
    graph = Agent("a", model=model, tools=[whoami])("Who am I?")
    r = Run(graph, deps=Deps("ann"), journal=tmp_path / "runs.db")
    r.result()
    assert model.requests[1].prompt == "ann"
    r.render(tmp_path / "run.html")
    seen = repr([model.requests, r, [*r.events()]]).encode()
    assert not any(b"hunter2" in each for each in (seen, *_files(tmp_path)))
    assert run(task(lambda: current().deps)()) is None


def _files(folder):
    return [path.read_bytes() for path in folder.iterdir() if path.is_file()]


def test_work_after_an_approval_runs_with_the_runs_deps_or_not_at_all(tmp_path):
    options = {"journal": tmp_path / "runs.db", "id": "r"}

    def graph():
        return task(lambda _: whoami(), name="refund")(approval(5))

    with pytest.raises(Paused):
        run(graph(), deps=Deps("ann"), **options)
    approver = Run(graph(), **options)
    approver.approve("approval")
    with pytest.raises(GraphError, match="was started with deps"):
        approver.result()
    assert run(graph(), deps=Deps("ann"), **options) == "ann"
    assert run(graph(), **options) == "ann"  # Nothing is left that needs them.


def test_a_larger_budget_does_not_reopen_a_run_without_its_deps(tmp_path):
    options = {"journal": tmp_path / "runs.db", "id": "r"}
    graph = Agent("a", model=FakeModel(["Hi."]))("Go.")
    with pytest.raises(RunError, match="OverBudget"):
        run(graph, deps=Deps("ann"), budget=Budget(calls=0), **options)
    with pytest.raises(GraphError, match="was started with deps"):
        run(graph, budget=Budget(calls=1), **options)
    assert Run.load(options["journal"], "r").status == "failed"
    assert str(run(graph, deps=Deps("ann"), budget=Budget(calls=1), **options)) == "Hi."


def test_a_run_is_neither_resumed_nor_reused_for_another_user(tmp_path):
    journal, who = tmp_path / "runs.db", task(whoami)
    run(who(), journal=journal, id="r", deps=Deps("ann"), tags={"user": "ann"})
    tags = Run.load(journal, "r").tags
    assert run(who(), journal=journal, reuse="r", deps=Deps("ann"), tags=tags) == tags["user"]
    for option in ("id", "reuse"):
        with pytest.raises(GraphError, match="other tags"):
            run(who(), journal=journal, deps=Deps("bob"), tags={"user": "bob"}, **{option: "r"})


@pytest.mark.parametrize("journal", [None, "runs.db"])
def test_a_cached_task_shares_an_entry_only_if_it_does_not_read_deps(journal, tmp_path):
    private = task(lambda: getattr(current().deps, "user", None), name="private", cache=True)
    public = task(lambda: "rates", name="public", cache=True)
    ann, found = Deps("ann"), []
    for deps in (None, ann, Deps("bob"), ann):
        r = Run([private(), public()], deps=deps, journal=journal and tmp_path / journal)
        found.append((r.result()[0], r.nodes["private"].reason, r.nodes["public"].reason))
    assert found[1:] == [
        ("ann", None, "cached"),
        ("bob", None, "cached"),
        ("ann", "cached", "cached"),
    ]


@pytest.mark.parametrize("tags", [["a"], {"a": 1}, {"a": "x" * 201}])
def test_tags_are_short_texts(tags):
    with pytest.raises(GraphError, match="tags are a dict"):
        Run(task(whoami)(), tags=tags)


@task
def foreign(prompt: str, tokens=30) -> str:
    """Another library's agent."""
    current().report_usage("theirs", input_tokens=tokens, output_tokens=12, cost=0.5, calls=3)
    return "found"


def test_a_node_counts_all_inside_it_with_what_a_task_reports(tmp_path):
    model = FakeModel([ToolCall(name="foreign", arguments={"prompt": "x"}), "Done."])
    r = Run([Agent("a", model=model, tools=[foreign])("Go."), foreign("y")], journal=tmp_path / "j")
    r.result()
    for each in (r, Run.load(tmp_path / "j", r.id)):
        agent = each.nodes["a"]
        assert (agent.usage.calls, agent.total_usage.calls, agent.total_usage.cost) == (0, 5, 0.5)
        assert (each.usage.calls, each.usage.by_model["theirs"].tokens) == (8, 84)


def test_reported_usage_is_checked_and_counts_against_the_budget():
    with pytest.raises(RunError, match="whole numbers"):
        run(foreign("x", tokens="many"))
    with pytest.raises(RunError, match="the budget is 3 calls"):
        run(Agent("a", model=FakeModel(["Hi."]))(foreign("x")), budget=Budget(calls=3))
