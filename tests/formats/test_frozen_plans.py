"""Runs and recordings from when planners wrote JSON go on working. Samples are never edited."""

import shutil

import pytest

from dagflow import Run, RunError, Team, run, tool
from dagflow.models import Recorded
from tests.formats.test_frozen_agents import EXPECTED as EXPECTED_OF_AGENTS
from tests.formats.test_frozen_agents import Replaying
from tests.samples import plans_v2
from tests.samples.agents_v1 import Stage
from tests.support.cli import ROOT
from tests.support.wording import changed_library

JOURNAL = ROOT / "tests/samples/plans-v2.db"
RECORDING = ROOT / "tests/samples/plans-recording-v2.jsonl"
REST = ["planner 2", "berth Brest", "log 1", "merger 1"]
DEPTHS = ["depth Cork", "depth Brest"]

# What each answer holds, and the calls that were left when its process died.
EXPECTED = EXPECTED_OF_AGENTS | {
    "nested calls in a repair": (
        "Deep enough.",
        ["planner 2", "ports West", *DEPTHS, "depth Cork", "ports E", "merger 1"],
    ),
    "nested calls": ("Deep enough.", [*DEPTHS[1:], "depth Cork", "ports E", "merger 1"]),
    "before a plan": ("Moored.", ["planner 1", "ports West", *DEPTHS, "depth Atlantis", *REST]),
    "tool steps": ("Moored.", ["depth Brest", "depth Atlantis", *REST]),
    "tool steps in a replan": ("Moored.", REST),
    "tool steps in their merge": ("Moored.", ["merger 1"]),
    "streamed tool steps": ("Moored.", ["depth Brest", "depth Atlantis", *REST]),
    "typed answer": ("number=7", ["merger 1"]),
    "wrongly streamed plan": ("Delivered.", ["sail 1", "merger 1"]),
}


@pytest.mark.parametrize("name", plans_v2.PROGRAMS)
@changed_library()
def test_a_version_2_run_resumes_and_repeats_no_recorded_call(name, tmp_path):
    journal, stage = shutil.copy(JOURNAL, tmp_path), Stage()
    answer, left = EXPECTED[name]
    assert answer in str(run(plans_v2.PROGRAMS[name](stage), journal=journal, id=name))
    assert sorted(stage.calls) == sorted(left)


@pytest.mark.parametrize("name", plans_v2.RECORDED)
def test_a_version_2_recording_replays(name):
    live = Run(plans_v2.PROGRAMS[name](Stage()))
    replayed = Run(plans_v2.PROGRAMS[name](Replaying(RECORDING)))
    assert replayed.result() == live.result()
    assert replayed.usage.calls == live.usage.calls


@pytest.mark.parametrize(
    "edit",
    [
        lambda ports, depth: [ports],
        lambda ports, depth: [ports, depth, tool(depth, name="height")],
        lambda ports, depth: [ports, tool(depth, description="How deep a port is.")],
        lambda ports, depth: [ports, tool(depth, description="How deep a port is: in feet.")],
    ],
)
def test_other_tools_are_a_miss_in_a_version_2_recording(edit):
    def plan(tools):
        return run(Team(tools=tools, model=Recorded(RECORDING)).plan("How deep?"))

    tools = plans_v2.tools(Stage())[:2]
    assert len(plan(tools).steps) == 4
    with pytest.raises(RunError, match="has no reply"):
        plan(edit(*tools))


@changed_library()
def test_a_version_3_recording_replays():
    recorded = Recorded(ROOT / "tests/samples/recording-v3.jsonl")
    team = Team(tools=plans_v2.tools(Stage())[:2], model=recorded)
    assert str(run(team("How deep is Cork?"))) == "Four metres."
