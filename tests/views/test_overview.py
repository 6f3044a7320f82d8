import io
import re

import pytest
from rich.console import Console

from dagflow._views import summary
from tests.views.snapshots import nasty_run, team_run, troubled_run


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
