"""Steps get the goal and named inputs by reference, so that no planner retypes them."""

import shutil

import pytest

from dagflow import Agent, File, Run, RunError, Team, run
from dagflow.models import FakeModel, OpenAIModel, Recorded
from tests.samples import plans_v1
from tests.support.cli import ROOT
from tests.support.model_server import ModelServer, Reply
from tests.support.teams import plan, step, team, worker
from tests.teams.test_streaming import pieces

GIVEN = {"report": "R", "notes": "N"}


@pytest.mark.parametrize("memory", ["messages", "blackboard"])
def test_a_step_gets_the_inputs_that_it_names_and_no_other(memory):
    seen = []
    steps = [step("a", inputs=["report"]), step("b", "a", inputs=["goal"]), step("c", inputs=[])]
    run(team(worker(seen=seen), plans=[plan(*steps, step("d"))], memory=memory)("Go.", GIVEN))
    assert dict(seen) == {
        "a": {"report": "R"},
        "b": {"goal": "Go.", "a": "w:a"},
        "c": {},
        "d": GIVEN,
    }


def test_an_id_among_the_inputs_and_an_input_among_the_needs_are_put_right():
    steps = [step("a", "goal"), step("b", inputs=["a", "notes"])]
    made = run(team(worker(), plans=[plan(*steps)]).plan("Go.", GIVEN))
    assert [(s.needs, s.inputs) for s in made.steps] == [([], ["goal"]), (["a"], ["notes"])]


def test_an_unknown_input_is_refused_before_anything_runs():
    seen = []
    with pytest.raises(RunError, match="'reprot'; the inputs are goal, report, notes"):
        run(team(worker(seen=seen)).execute(plan(step("a"), step("b", inputs=["reprot"])), GIVEN))
    assert seen == []


@pytest.mark.parametrize("stream", [False, True])
def test_an_only_step_gets_the_goal_and_every_input(stream):
    seen = []
    replies = [Reply(pieces=list(pieces('w("a")'))), "w(goal)"]
    with ModelServer(replies) as server:
        crew = team(worker(seen=seen), planner=OpenAIModel("m", base_url=server.url), stream=stream)
        run(crew("2 + 3?", GIVEN))
        run(crew("4 + 5?", GIVEN))
    assert seen == [("a", {"goal": "2 + 3?", **GIVEN}), ("4 + 5?", GIVEN)]


def test_a_worker_that_is_given_the_goal_itself_is_asked_what_it_would_be_asked_alone():
    solver = Agent("solver", "Solve.", model=(model := FakeModel(["5", "5"])))
    run(solver("2 + 3?"))
    run(Team([solver], model=FakeModel([{"steps": [{"prompt": ""}]}]))("2 + 3?"))
    assert model.requests[0] == model.requests[1]


def test_the_planner_sees_an_outline_and_the_worker_the_whole():
    report = "Tides. " * 20_000 + "\n## Neaps\n" + "Weak. " * 20_000
    scan = File(b"\x89PNG\r\n\x1a\n", name="scan.png")
    planner, reader = FakeModel([plan(step("a"))]), FakeModel(["Read."])
    given = {"report": report, "scan": scan, "note": "Short."}
    run(Team([Agent("reader", model=reader)], model=planner)("Go.", given))
    asked = planner.requests[0].messages[-1]
    assert (len(asked.content) < 1200, asked.files) == (True, ())
    assert all(part in asked.content for part in ("## Neaps", "260,010", "scan.png", "Short."))
    assert report in reader.requests[0].prompt
    assert reader.requests[0].messages[-1].files == (scan,)


def test_an_inner_team_keeps_its_own_goal_apart_from_the_outer_one():
    seen = []
    inner = team(worker(seen=seen), plans=[plan(step("leaf"))], name="inner")
    run(team(inner, plans=[plan(step("part"))])("The whole."))
    assert seen == [("leaf", {"goal": "part", "goal (given)": "The whole."})]


def test_a_version_1_recording_of_a_lone_step_with_a_long_input_replays():
    model = Recorded(ROOT / "tests/samples/plans-recording-v1.jsonl")
    both, last = run(plans_v1.graph(model, lambda value: value))
    assert [*map(str, [*both, last])] == ["At noon."] * 3


def test_a_version_1_run_of_a_lone_step_resumes(tmp_path):
    journal = shutil.copy(ROOT / "tests/samples/plans-v1.db", tmp_path)
    model = plans_v1.script()
    resumed = Run(plans_v1.graph(model), journal=journal, id="r")
    for record in resumed.waiting:
        resumed.approve(record.id)
    assert (str(resumed.result()[1]), len(model.requests)) == ("At noon.", 1)
