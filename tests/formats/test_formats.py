"""What a release stored must open in every later one. The samples are never edited."""

import json
import shutil
import zlib

import pytest

from dagflow import Run
from dagflow._history.log import Log
from dagflow._temporal.transcript import Transcript
from tests.cli.test_running import on, script
from tests.samples import journal_v1, journal_v2, journal_v3
from tests.support.cli import ROOT, dagflow
from tests.support.model_server import ModelServer
from tests.support.service import serving
from tests.support.wording import changed_library

SAMPLES = ROOT / "tests/samples"
NOTE = {"text": "moon 潮汐", "day": "2020-01-02"}


@pytest.fixture
def journal(tmp_path):
    (tmp_path / ".dagflow").mkdir()
    return shutil.copy(SAMPLES / "journal-v1.db", tmp_path / ".dagflow/runs.db")


def test_a_version_1_journal_opens_and_resumes(journal):
    old = Run.load(journal, "paused")
    assert (old.status, old.nodes["read#2"].value, old.nodes["read"].attempts) == (
        "paused",
        NOTE,
        2,
    )
    assert "lengthen" in old.to_dot()
    journal_v1.calls.clear()
    r = Run(journal_v1.graph(), journal=journal, id="paused")
    r.approve("approval")
    assert (r.result(), journal_v1.calls) == ((2020, 607), ["publish"])


@changed_library()
def test_a_version_2_journal_opens_and_resumes(tmp_path):
    journal = shutil.copy(SAMPLES / "journal-v2.db", tmp_path)
    old = Run.load(journal, "r")
    assert (old.nodes["note"].value, old.nodes["approval"].reason) == (journal_v2.LONG, "removed")
    assert len(old.nodes["team/s17"].needs) == 17
    journal_v2.calls.clear()
    r = Run(journal_v2.graph(), journal=journal, id="r")
    r.approve("approval#2")
    assert (r.result()[-1], journal_v2.calls) == ("Brest 2020-01-02 1.5 (1, 'x') Go.", [])


def test_a_finished_team_run_of_version_1_opens_whole(journal):
    old = Run.load(journal, "team")
    assert old.result()["content"].startswith("潮汐")
    assert old.usage.calls == 5
    assert {message.type for message in old.messages} == {"request", "response"}


@pytest.mark.long
def test_a_version_1_job_resumes_from_its_id_alone(journal, tmp_path):
    dagflow("approve", "job", cwd=tmp_path)
    with ModelServer(script) as server:
        assert dagflow("resume", "job", cwd=tmp_path, env=on(server)).stdout.startswith("潮汐")


def test_a_version_1_submission_goes_on_in_the_service(journal, tmp_path):
    with serving(tmp_path, "--graph", journal_v1.__file__) as service:
        (id,) = [run["id"] for run in service.get("/runs").json() if run["title"] == "journal_v1"]
        service.post(f"/runs/{id}/approve").raise_for_status()
        assert service.result(id)["value"] == [2020, 607]


def test_an_export_keeps_every_version_1_field(journal, tmp_path):
    frozen = (SAMPLES / "export-v1.jsonl").read_text(encoding="utf-8").splitlines()
    now = dagflow("export", "paused", cwd=tmp_path).stdout.splitlines()
    for before, after in zip(map(json.loads, frozen), map(json.loads, now), strict=True):
        assert as_far_as(before, after) == before


def as_far_as(before, after):
    """`after`, less the keys that were added since."""
    if not isinstance(before, dict):
        return after
    return {key: as_far_as(value, after[key]) for key, value in before.items()}


def test_a_clusters_version_1_events_are_read():
    log, page = Log(), zlib.compress((SAMPLES / "cluster-events-v1.jsonl").read_bytes())
    log.extend(Transcript().read(page, typed=False))
    assert (log.status(), log.records["read#2"].value) == ("succeeded", NOTE)
    assert log.records["publish"].value == [2020, 607]


STATUS = "id title status progress usage waiting error answer value partial missing"
STATUS += " signals wakes_at effects stage refused"
ROW = (
    "id name kind role parent needs status reason worker attempts estimate error critical start "
    "end queued running backoff waiting calls input_tokens output_tokens cost added_by"
)


@pytest.mark.parametrize(
    ("words", "keys"),
    [
        (["run", "--graph", ROOT / "graphs/login.py"], STATUS),
        (["show", "team"], f"{STATUS} critical_path nodes"),
        (["show", "paused", "read#2"], f"{ROW} metadata value requests"),
        (["runs"], "id title status created updated tags"),
        (
            ["check", SAMPLES / "plan-v1.json"],
            "nodes limit length work critical_path critical_length useful_limit guessed",
        ),
        (["advise"], "name reasons tradeoffs aggregator models answers roles team_file"),
        (["advise", "--review", "team"], "findings written"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_json_output_keeps_its_keys(words, keys, journal, tmp_path):
    data = json.loads(dagflow(*words, "--json", cwd=tmp_path).stdout)
    assert set(data[0] if isinstance(data, list) else data) == set(keys.split())
    if "usage" in data:
        counts = "pending running waiting succeeded failed skipped cancelled done total"
        used = "calls input_tokens output_tokens tokens cost by_model by_worker"
        assert (set(data["progress"]), set(data["usage"])) == ({*counts.split()}, {*used.split()})


def test_a_version_3_journal_opens_and_its_run_and_its_submission_go_on(tmp_path):
    journal = shutil.copy(SAMPLES / "journal-v3.db", tmp_path)
    old = Run.load(journal, "r")
    assert (old.nodes["book"].reason, [*old.nodes["sales"].value.index]) == (
        "undone",
        ["北", "south"],
    )
    journal_v3.calls.clear()
    r = Run(journal_v3.graph(), journal=journal, id="r")
    r.approve("approval")
    assert (r.result(), journal_v3.calls) == (3, [])
    batch = Run(journal_v3.batch(), journal=journal, id="batch")
    batch.approve("lambda/ask/approval")
    assert [outcome.value for outcome in batch.result()] == [("a" * 300, 6), None, ("ask" * 300, 2)]
    steered = Run(journal_v3.steered(), journal=journal, id="steered")
    steered.approve(steered.waiting[0].id)
    assert "sodium" in steered.result().content and "Sodium instead." in steered.result().content
    assert [node.name for node in steered.nodes.values() if node.reason == "dropped"]
    assert journal_v3.calls == []
    with serving(tmp_path, "--graph", journal_v3.__file__, "--journal", journal) as service:
        (id,) = [run["id"] for run in service.get("/runs?status=paused").json()]
        service.post(f"/runs/{id}/approve").raise_for_status()
        assert service.result(id)["value"] == 3
