"""`send`, `resume --due`, and cancelling a run that has work to undo."""

import json
import subprocess
import sys
from datetime import date
from typing import Literal

import pytest

from dagflow import Paused, Run, delay, run, signal
from tests.service.test_service import SERVED
from tests.support.cli import dagflow, environment

NAPS = """
from dagflow import delay, signal
short = delay(delay("rested", seconds=0.1), seconds=0.1)
long = delay("rested", seconds=86_400)
late = signal("reply", str, timeout=3600).otherwise("no reply")
text = signal("reply", str)
"""
TWO_HOURS_LATER = """
import runpy, time
now = time.time
time.time = lambda: now() + 7200
runpy.run_module("dagflow", run_name="__main__")
"""


@pytest.mark.long
def test_resume_due_goes_on_with_the_runs_whose_time_or_signal_has_come(tmp_path):
    (tmp_path / "naps.py").write_text(NAPS)
    journal = tmp_path / ".dagflow/runs.db"
    assert dagflow("run", "--graph", "naps.py:short", cwd=tmp_path).stdout == "rested\n"
    for name, hint in (("long", "resume --due"), ("late", "--due"), ("text", "send text reply")):
        told = dagflow("run", "--graph", f"naps.py:{name}", "--id", name, cwd=tmp_path, expect=3)
        assert hint in told.stderr
    Run(delay(1, seconds=3600), journal=journal, id="own").fast_forward(0)
    dagflow("send", "text", "reply", "42", cwd=tmp_path)
    later = [sys.executable, "-c", TWO_HOURS_LATER, "resume", "--due"]
    done = subprocess.run(later, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert done.stdout == "no reply\n42\n"
    assert "Run own is due, and is left to the program" in done.stderr
    assert Run.load(journal, "text").result() == "42"
    assert "delay  delay  until 20" in dagflow("show", "long", cwd=tmp_path).stdout
    assert "or else give --due" in dagflow("resume", cwd=tmp_path, expect=2).stderr


@pytest.mark.parametrize(
    ("hint", "typed", "expected"),
    [
        (str | None, "123", "123"),
        (str | None, "null", None),
        (Literal["1", "2"], "1", "1"),
        (str | int, "123", 123),
    ],
)
@pytest.mark.long
def test_send_gives_text_where_only_text_fits(tmp_path, hint, typed, expected):
    journal = tmp_path / "runs.db"
    with pytest.raises(Paused):
        run(signal("code", hint), journal=journal, id="r")
    dagflow("send", "r", "code", typed, "--journal", "runs.db", cwd=tmp_path)
    assert run(signal("code", hint), journal=journal, id="r") == expected


def test_send_refuses_a_number_for_a_date_at_once(tmp_path):
    with pytest.raises(Paused):
        run(signal("day", date), journal=tmp_path / "runs.db", id="r")
    told = dagflow("send", "r", "day", "2030", "--journal", "runs.db", cwd=tmp_path, expect=2)
    assert "does not fit" in told.stderr


@pytest.mark.long
def test_a_cancel_is_finished_by_the_next_resume(tmp_path):
    dagflow("run", "--graph", f"{SERVED}:ordering", "--id", "r", cwd=tmp_path, expect=3)
    assert "does not fit" in dagflow("send", "r", "paid", "much", cwd=tmp_path, expect=2).stderr
    assert "dagflow resume r" in dagflow("cancel", "r", cwd=tmp_path).stderr
    done = dagflow("resume", "--due", "--json", cwd=tmp_path, expect=1)
    assert json.loads(done.stdout)["effects"] == {
        "undone": ["note"],
        "still_done": [],
        "cut_off": [],
    }
    assert (tmp_path / "calls").read_text().split() == ["1", "-1"]
