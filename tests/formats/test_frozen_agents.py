"""Agents' runs and recordings from an earlier release go on working. Samples are never edited."""

import shutil

import pytest

from dagflow import Run, approval, run
from dagflow.models import Recorded
from tests.samples import tools_v1
from tests.samples.agents_v1 import MENDED, PROGRAMS, RECORDED, Stage
from tests.support.cli import ROOT
from tests.support.wording import changed_library

SAMPLES = ROOT / "tests/samples"

CHART = ["chart 1", "height Cork", "chart 2", "merger 1"]
SURVEY = ["survey 1", "height Brest", "survey 2"]
PORTS = ["height Cork", "height Atlantis", "height Santander"]

# What each answer holds, and the calls that were left when its process died.
EXPECTED = {
    "agent in a turn": ("Santander.", ["pilot 2", *PORTS, "pilot 3"]),
    "agent in a tool": ("Santander.", ["height Santander", "pilot 3"]),
    "clumsy agent": ("Four metres.", ["height Cork", "novice 4"]),
    "typed agent": ("port='Brest' metres=5", ["gauge 3"]),
    "condensed input": ("It ebbs.", ["reader 2", "reader 3"]),
    "messages team": ("Sail to Cork.", ["chart 2", "merger 1"]),
    "blackboard team": ("Sail to Cork.", ["height Cork", "chart 2", "merger 1"]),
    "conversation team": ("Sail to Cork.", ["poll 1", "poll 1", *CHART]),
    "team in a repair": ("Sail to Cork.", ["planner 2", *SURVEY, *["poll 1"] * 3, *CHART]),
    "team in its merge": ("Sail to Cork.", ["merger 1"]),
    "streamed plan": ("Delivered.", ["sail 1", "merger 1"]),
    "half-streamed plan": ("Delivered.", ["sail 1", "planner 2", "moor 1", "merger 1"]),
    "in a replan": ("Delivered.", ["planner 2", "sail 1", "merger 1"]),
    "after a replan": ("Delivered.", ["sail 1", "merger 1"]),
    "researcher": ("Twice a day. [tides.md]", ["researcher 3"]),
    "coder": (MENDED, ["coder 3"]),
    "reviewer": ("It rounds down.", ["reviewer 2"]),
    "specialists": ("Averaged.", ["reviewer 1", "merger 1"]),
    "panel": ("Go soon.", ["pessimist 1", "chair 1"]),
    "contest": ("The green sea.", ["judge 2"]),
    "mesh": ("At dawn.", ["cook 1", "captain 4"]),
    "handoffs": ("Berth four.", ["tides 2"]),
    "paused": ("A draft. 1 [True, False] Filed. A draft.", ["clerk 1", "post"]),
    "finished": ("Sail to Cork.", []),
}


class Replaying(Stage):
    def __init__(self, path):
        super().__init__()
        self.recorded = Recorded(path)

    def model(self, *script, **options):
        return self.recorded


@pytest.mark.parametrize("name", PROGRAMS)
@changed_library()
def test_a_version_1_run_resumes_and_repeats_no_recorded_call(name, tmp_path):
    journal = shutil.copy(SAMPLES / "agents-v1.db", tmp_path)
    answer, left = EXPECTED[name]
    stage = Stage()
    resumed = Run(PROGRAMS[name](stage), journal=journal, id=name)
    if name == "paused":
        resumed.approve(resumed.waiting[0].id)
    assert answer in str(resumed.result())
    assert sorted(stage.calls) == sorted(left)

    # The journal now has events from both releases.
    again = Stage()
    assert run(PROGRAMS[name](again), journal=journal, id=name) == resumed.result()
    assert again.calls == []


@pytest.mark.parametrize("name", RECORDED)
@pytest.mark.long
def test_a_version_1_recording_replays(name):
    live = Run(PROGRAMS[name](Stage()))
    replayed = Run(PROGRAMS[name](Replaying(SAMPLES / "agents-recording-v1.jsonl")))
    assert str(replayed.result()) == str(live.result())
    assert replayed.usage.calls == live.usage.calls


def test_a_recording_replays_though_its_tools_are_now_described_and_read_better():
    tools_v1.ran.clear()
    assert str(run(tools_v1.graph(Recorded(SAMPLES / "tools-recording-v1.jsonl")))) == "Booked."
    assert tools_v1.ran == [["Gull", "Auk"]]


def test_a_call_that_was_once_refused_for_a_slip_does_not_run_on_a_resume(tmp_path):
    tools_v1.ran.clear()
    journal = shutil.copy(SAMPLES / "tools-v1.db", tmp_path)
    Run.load(journal, "r").approve("approval")
    graph = approval(tools_v1.graph(tools_v1.script()))
    assert (str(run(graph, journal=journal, id="r")), tools_v1.ran) == ("Booked.", [])
