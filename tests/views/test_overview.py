import io
import re

import pytest
from rich.console import Console

from dagflow._views import summary
from tests.views.snapshots import finished, nasty_run, node, team_run, troubled_run


def shown(snapshot, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    Console(file=file, width=160).print(summary(snapshot))
    return re.sub(" +", " ", file.buffer.getvalue().decode(encoding))


def test_it_names_the_critical_path_the_slot_waits_and_the_spending():
    text = shown(team_run())
    assert "planner -> api -> test -> answer" in text
    assert "waiting for slots 2.0 s (22%)" in text
    assert "total 7 3,100 800 $0.0140" in text
    assert "node api 2 800 200 $0.0040" in text


def test_the_path_tells_namesakes_apart_and_accounts_for_the_time_that_the_run_was_stopped():
    text = shown(finished(node("fetch#445", ran=(0, 1)), node("merge", "fetch#445", ran=(9, 10))))
    assert "fetch#445 -> merge" in text
    assert "before a resume 8.0 s (80%)" in text
    assert "before a resume" not in shown(team_run())


def test_a_fan_counts_only_the_attempts_that_were_made():
    waiting = [node(f"fetch#{n}", status="pending") for n in range(2, 30)]
    assert "· 3 attempts" in shown(finished(node("fetch", ran=(0, 1), attempts=3), *waiting))


def test_an_unknown_cost_is_not_shown_as_zero():
    text = shown(team_run(cost=None))
    assert "total 7 3,100 800 unknown" in text
    assert "$" not in text


def test_each_root_cause_is_listed_once():
    errors = shown(troubled_run()).partition("Errors")[2]
    assert errors.count("the archive is down") == errors.count("KeyError") == 1


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "gbk", "ascii"])
def test_hostile_text_is_harmless_on_any_console(encoding):
    text = shown(nasty_run(), encoding)
    assert "\x1b" not in text
    assert '<script>alert("x")</script>' in text.partition("Waiting for approval")[2]
    assert ("中文" in text) == (encoding in ("utf-8", "gbk"))
