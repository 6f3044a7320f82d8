import json
import signal
import subprocess
import sys
import threading

import pytest
from typer.testing import CliRunner

from dagflow import DagflowError
from dagflow._cli import app
from tests.support.cli import COMMAND, environment
from tests.support.model_server import ModelServer, prompt_of, wants_plan

GRAPHS = """
from dagflow import task

@task
def right(goal):
    return 2 * int(goal)

def half(goal):
    return right(goal if goal == "1" else 0)

def deaf():
    return right(1)

@task
def broken(goal):
    raise ValueError("no")

cases = [{"input": "1", "expected": 2}, {"input": "2", "expected": 4}]

def score(answer, expected):
    return answer / expected
"""


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "cases.csv").write_text("input,expected\n1,2\n2,4\n")
    (tmp_path / "sums.py").write_text(GRAPHS)


@pytest.mark.long
def test_graphs_are_compared_saved_and_held_to_a_mark(cli, tmp_path):
    words = ["eval", "sums.py", "--graph", "sums.py:right", "--graph", "sums.py:half", "--id", "e"]
    done = cli(*words, "--score", "sums.py", "--fail-under", "0.5", "-o", "a.html", "-o", "a.csv")
    assert "right does better than half on 1 case" in done.stdout
    assert "half" in (tmp_path / "a.html").read_text(encoding="utf-8")
    assert len((tmp_path / "a.csv").read_bytes().splitlines()) == 5
    done = cli(*words, "--fail-under", "0.6", "--json", expect=1)
    assert "half scores 0.5, which is under 0.6" in done.stderr
    last = json.loads(done.stdout)["rows"][-1]
    assert last["answer"] == 0
    assert json.loads(cli("show", "e", last["node"], "--json").stdout)["value"] == 0


@pytest.mark.long
def test_teams_run_on_each_model_beside_it_alone_under_a_judge_and_a_budget(cli, tmp_path):
    def reply(body):
        if body["model"] == "judge":
            return {"reason": "Seen.", "passes": "from big" in prompt_of(body)}
        if wants_plan(body):
            return {"steps": [{"id": "do", "prompt": "Double it.", "worker": "sums"}]}
        return f"from {body['model']}"

    (tmp_path / "pair.yaml").write_text(
        "version: 2\nworkers:\n  - {name: sums, instructions: Do sums.}\n"
    )
    with ModelServer(reply) as server:
        words = ["eval", "cases.csv", "--team", "pair.yaml", "--solo", "--judge", "judge"]
        words += ["--model", "big", "--model", "tiny", "--base-url", server.url, "--id", "e"]
        stopped = cli(*words, "--at-once", "1", "--budget-calls", "1", expect=4)
        assert "Unfinished: 4 variants on 0 of 2 cases" in stopped.stdout
        done = cli(*words, "--at-once", "1", "--budget-calls", "99", "--json")
    scores = {name: each["score"] for name, each in json.loads(done.stdout)["summary"].items()}
    assert scores == {"pair (big)": 1, "big": 1, "pair (tiny)": 0, "tiny": 0}


@pytest.mark.long
def test_ctrl_c_shows_what_is_known_and_the_same_id_goes_on(cli, tmp_path):
    asked, released = threading.Event(), threading.Event()

    def reply(body):
        if prompt_of(body) == "2":
            asked.set()
            released.wait()
        return str(2 * int(prompt_of(body)))

    with ModelServer(reply) as server:
        words = ["eval", "cases.csv", "--model", "m", "--base-url", server.url, "--id", "e"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [*COMMAND, *words, "--at-once", "1"]
        with subprocess.Popen(command, cwd=tmp_path, env=environment(), **pipes) as process:
            try:
                assert asked.wait(60)
                process.send_signal(signal.SIGINT)
                out, err = process.communicate()
            finally:
                released.set()
        assert process.returncode == 130 and "--id e" in err
        assert "Unfinished: 1 variant on 1 of 2 cases" in out
        assert "100%" in cli(*words, "--fail-under", "1").stdout
        assert [*map(prompt_of, server.requests)] == ["1", "2", "2"]


def test_it_fails_if_every_row_does(cli):
    done = cli("eval", "cases.csv", "--graph", "sums.py:broken", expect=1)
    assert "broken failed 2 cases: ValueError: no" in done.stdout


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("--score judge", "use --judge MODEL"),
        ("--score exact --judge m", "leave out --score"),
        ("--criteria Short", "add --judge"),
        ("-o report.png", "cannot tell a format"),
        ("-o cases.csv", "would overwrite the cases"),
        ("--retry-failed", "needs the --id"),
        ("--graph sums.py:deaf", "cannot take a case as its goal"),
        ("--graph sums.py:right --graph sums.py:right", "given twice"),
    ],
)
def test_bad_flags_are_refused_before_anything_runs(tmp_path, monkeypatch, words, told):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    try:
        with pytest.raises(DagflowError, match=told):
            CliRunner().invoke(app, ["eval", "cases.csv", *words.split()], catch_exceptions=False)
    finally:
        sys.modules.pop("sums", None)
    assert not (tmp_path / ".dagflow").exists()


@pytest.mark.long
def test_other_commands_say_how_to_go_on_with_an_evaluation(cli):
    words = ["eval", "cases.csv", "--graph", "sums.py:right", "--id", "e"]
    cli(*words)
    advice = "is an evaluation; to go on with it, give the same `dagflow eval` command with --id e"
    assert advice in cli("resume", "e", expect=2).stderr
    assert advice in cli("run", "1", "--graph", "sums.py:right", "--id", "e", expect=2).stderr
    assert advice in cli("check", "--run", "e", expect=1).stdout
    cli(*words)
