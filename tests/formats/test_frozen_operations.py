"""A version 2 journal with a row in every table, on both stores, goes on in every later release."""

import shutil
from datetime import UTC, datetime

import psycopg
import pytest

from dagflow import Run, Threads, clear_cache, run
from dagflow.workers import Facts
from tests.samples import operations_v2
from tests.support.cli import ROOT, dagflow
from tests.support.postgres import sql
from tests.support.service import eventually, serving
from tests.support.wording import changed_library

SAMPLES = ROOT / "tests/samples"
DESCRIBED = ["潮汐", "image/png", "room-17", 5]


@pytest.fixture(params=["sqlite", "postgres"])
def frozen(request, tmp_path):
    operations_v2.calls.clear()
    if request.param == "sqlite":
        return shutil.copy(SAMPLES / "operations-v2.db", tmp_path)
    url = request.getfixturevalue("postgres").url
    with psycopg.connect(url) as connection:
        connection.execute("DROP SCHEMA IF EXISTS frozen CASCADE")
        connection.execute((SAMPLES / "operations-v2.sql").read_bytes())
    return f"{url}?schema=frozen&application_name={tmp_path.name}"  # A store remembers its version.


@changed_library()
def test_a_paused_turn_ends_and_its_thread_goes_on_from_its_summary(frozen):
    assert [*Facts(frozen, "lin").read().values()] == ["喜欢绿茶, and painted cups"]
    assert len(Threads(frozen).read("t")) == 10
    r = Run(operations_v2.turn("Refund."), journal=frozen, id="refund")
    r.approve(Run.load(frozen, "refund").waiting[0].id)
    assert (str(r.result()).split()[0], operations_v2.calls) == ("Done,", ["refund", "model"])

    later = Run(operations_v2.turn("Hello."), journal=frozen)
    later.result()
    seen = " ".join(message.content for message in later.transcript())
    assert "We spoke of tides." in seen.partition("Refund.")[0]
    assert "Remember." not in seen
    assert len(Threads(frozen).read("t")) == 16


@changed_library()
def test_a_plan_of_tool_and_each_steps_goes_on(frozen):
    r = Run(operations_v2.planned(), journal=frozen, id="plan")
    r.approve(Run.load(frozen, "plan").waiting[0].id)
    assert (str(r.result()), operations_v2.calls) == ("We spoke of tides.", ["refund", "model"])
    assert (r.nodes["team/heights"].value, r.nodes["team/refund"].value) == ([5, 4], "refunded 5")


@changed_library()
def test_an_evaluation_keeps_its_rows(frozen):
    assert [row.score for row in operations_v2.evaluation(frozen).rows] == [1, 0]
    assert operations_v2.calls == []


def test_the_cache_holds_and_undone_work_is_done_again(frozen):
    assert clear_cache(journal=frozen) == 1  # Its key holds bytecode, which differs by Python.
    assert Run.load(frozen, "undone").nodes["book"].reason == "undone"
    graph = operations_v2.pay(operations_v2.book("car"))
    assert run(graph, journal=frozen, id="undone", retry_failed=True) == "paid car-17"
    assert operations_v2.calls == ["book"]


def test_a_job_keeps_its_inputs_its_deadline_and_an_early_signal(frozen, tmp_path):
    job = Run.load(frozen, "job")
    assert job.wakes_at.date() == datetime(2116, 12, 7, tzinfo=UTC).date()
    job.approve("approval")
    shutil.copy(operations_v2.__file__, tmp_path)
    dagflow("resume", "job", "--journal", frozen, cwd=tmp_path)
    assert Run.load(frozen, "job").result() == DESCRIBED


@pytest.mark.long
def test_a_submission_keeps_its_files_its_answers_and_its_callback(frozen, tmp_path):
    with serving(tmp_path, "--graph", operations_v2.__file__, "--journal", frozen) as service:
        (found,) = service.get("/runs", params={"tag": "user=lin"}).json()
        eventually(lambda: service.stopped(found["id"])["status"] == "succeeded")
        assert (found["title"], service.result(found["id"])["value"]) == ("Order 7", DESCRIBED)
        # This service does not allow the callback's host, so it is tried and stays owed.
        eventually(lambda: sql(frozen, "SELECT 1 FROM callbacks WHERE tries > 0"))
