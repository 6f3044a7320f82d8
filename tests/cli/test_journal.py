import json
import subprocess

import pytest

from dagflow import Run, flow, run
from tests.support.cli import COMMAND, ROOT, environment
from tests.support.tasks import inc

GRAPH = """
from dagflow import approval, task

@task(cache=True)
def count() -> list[int]:
    return [1, 2]

graph = task(sum)(approval(count(), "Add these?"))
"""


@pytest.fixture
def paused(cli, tmp_path):
    (tmp_path / "my graph.py").write_text(GRAPH)
    cli("run", "--graph", "my graph.py", "--id", "r", expect=3)


@pytest.mark.long
def test_a_paused_run_is_listed_shown_edited_and_resumed(paused, cli, tmp_path):
    assert "paused" in cli("runs").stdout
    assert "Add these?" in cli("show", "r").stdout
    unfinished = cli("show", "r", "sum")
    assert (unfinished.stdout, unfinished.stderr) == ("", "sum has no value: it is pending.\n")
    assert "must be JSON" in cli("approve", "r", "--value", "[1,", expect=2).stderr
    assert "still waiting" in cli("approve", "r", "--value", '["x"]', expect=2).stderr
    assert "dagflow resume r" in cli("approve", "r", "--value", "[3, 4]").stderr
    assert cli("resume", "r", "--journal", tmp_path / ".dagflow/runs.db", cwd="/").stdout == "7\n"
    assert cli("show", "r", "count").stdout == "[1, 2]\n"
    lines = [json.loads(line) for line in cli("export", "r").stdout.splitlines()]
    assert (lines[0]["version"], lines[-1]["kind"]) == (1, "run_succeeded")
    assert [line["value"] for line in lines if line["type"] == "node"] == [[1, 2], [3, 4], 7]
    cli("draw", "r", "-o", "report.html")
    assert "Add these?" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.long
def test_reject_fails_the_run_with_the_reason(paused, cli):
    cli("reject", "r", "--reason", "too few")
    assert "too few" in cli("resume", "r", expect=1).stderr


@pytest.mark.long
def test_delete_by_age_spares_unfinished_runs(paused, cli):
    assert "Deleted 0 runs" in cli("delete", "--older-than", 0).stderr
    cli("cancel", "r")
    assert "Deleted 0 runs" in cli("delete", "--older-than", 1).stderr
    assert "1 run and 1 cached result" in cli("delete", "--older-than", 0, "--cache").stderr
    assert cli("runs", "--json").stdout == "[]\n"


@pytest.mark.long
def test_a_run_from_python_is_shown_and_deleted_but_not_resumed(cli, tmp_path):
    run(inc(1), journal=tmp_path / ".dagflow/runs.db", id="r")
    assert json.loads(cli("show", "r", "--json").stdout)["value"] == 2
    assert "not started from the command line" in cli("resume", "r", expect=2).stderr
    cli("delete", "r")
    assert "no run 'r'" in cli("show", "r", expect=2).stderr


def test_a_node_is_found_by_what_the_progress_lines_call_it(cli, tmp_path):
    run(flow(name="both")(lambda: inc(inc(1)))(), journal=tmp_path / "j.db", id="r")
    assert cli("show", "r", "inc#2", "--journal", "j.db").stdout == "3\n"


@pytest.mark.long
def test_the_polish_example_survives_a_kill(cli, tmp_path):
    command = [*COMMAND, "run", "--graph", ROOT / "graphs/polish.py", "--id", "post"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment(), stderr=subprocess.PIPE
    ) as process:
        next(line for line in process.stderr if line.startswith(b"succeeded judge"))
        process.kill()
    cli("resume", "post", expect=3)
    cli("approve", "post")
    assert cli("resume", "post").stdout == "Published: (scripted) The third draft on tides.\n"
    assert Run.load(tmp_path / ".dagflow/runs.db", "post").usage.calls == 6


def test_a_run_of_the_service_is_left_to_the_service(cli, tmp_path):
    from fastapi.testclient import TestClient

    from dagflow.cluster import app

    flows = app(graphs={"one": inc(1)}, journal=tmp_path / ".dagflow/runs.db", token="t" * 16)
    with TestClient(flows, headers={"Authorization": f"Bearer {'t' * 16}"}) as client:
        id = client.post("/runs", json={"graph": "one"}).json()["id"]
    assert f"POST /runs/{id}/retry" in cli("resume", id, expect=2).stderr
