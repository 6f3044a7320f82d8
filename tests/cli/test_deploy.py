"""Checking recorded runs before a deploy, and going on with them after it."""

import json
import subprocess
import sys

import pytest

from tests.support.cli import dagflow
from tests.support.service import serving

CODE = """
from dagflow import Paused, approval, run, task

@task
def step(text):
    with open("calls", "a") as calls:
        print(text, file=calls)
    return text

def graph():
    return [{added}step(approval(step({paid!r})))]

if __name__ == "__main__":
    try:
        run(graph(), journal=".dagflow/runs.db", id="own")
    except Paused:
        pass
"""


@pytest.fixture
def deploy(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Two versions may share a size and time.

    def deploy(added="", paid="refund"):
        (tmp_path / "shop.py").write_text(CODE.format(added=added, paid=paid))

    deploy()
    return deploy


def calls(folder):
    return (folder / "calls").read_text().split()


@pytest.mark.long
def test_check_says_what_a_resume_would_do_and_changes_nothing(deploy, tmp_path):
    def check(*words, expect=0):
        before = (tmp_path / ".dagflow/runs.db").read_bytes()
        said = dagflow("check", "--run", "r", *words, cwd=tmp_path, expect=expect).stdout
        assert (tmp_path / ".dagflow/runs.db").read_bytes() == before
        return said

    dagflow("run", "--graph", "shop.py", "--id", "r", cwd=tmp_path, expect=3)
    assert check().startswith("r (paused): goes on\n  keeps: 1 finished task\n")
    deploy(paid="other")
    assert "refused: 'step' has finished" in check("--on-change", "continue", expect=1)
    assert "goes on" in check("--on-change", "continue", "--may-repeat", "step")
    deploy(added="step('audit'), ")
    assert "refused: 'step#3' is new" in check(expect=1)
    (found,) = json.loads(check("--on-change", "continue", "--json"))
    assert (found["keeps"], found["runs"]) == (["step"], ["step#3", "step#2"])
    assert (found["ok"], found["asks"], found["changes"][0]["how"]) == (
        True,
        ["approval"],
        "is new",
    )
    assert calls(tmp_path) == ["refund"]

    dagflow("approve", "r", cwd=tmp_path)
    assert "--on-change continue" in dagflow("resume", "r", cwd=tmp_path, expect=2).stderr
    dagflow("resume", "r", "--on-change", "continue", cwd=tmp_path)
    assert sorted(calls(tmp_path)) == ["audit", "refund", "refund"]


@pytest.mark.long
def test_a_service_is_checked_and_goes_on_under_new_code(deploy, tmp_path):
    with serving(tmp_path, "--graph", "shop.py") as service:
        id = service.post("/runs", json={"graph": "shop"}).json()["id"]
        assert service.get(f"/runs/{id}?wait=30").json()["status"] == "paused"
    subprocess.check_call([sys.executable, "shop.py"], cwd=tmp_path)
    deploy(added="step('audit'), ")

    words = ("check", "--unfinished", "--graph", "shop.py", "--on-change", "continue")
    said = dagflow(*words, cwd=tmp_path, expect=1).stdout
    assert f"{id} (paused): goes on" in said and "own (paused): cannot go on: a program" in said
    assert dagflow(*words, "shop.py", cwd=tmp_path).stdout.count("goes on") == 2

    with serving(tmp_path, "--graph", "shop.py") as service:
        refusal = service.post(f"/runs/{id}/approve")
        assert (refusal.status_code, "'step#3' is new" in refusal.text) == (409, True)
    with serving(tmp_path, "--graph", "shop.py", "--on-change", "continue") as service:
        service.post(f"/runs/{id}/approve").raise_for_status()
        assert service.result(id)["value"] == ["audit", "refund"]
