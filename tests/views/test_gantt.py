from itertools import pairwise
from xml.etree import ElementTree

import pytest

from dagflow import DagflowError
from dagflow._views import timeline
from dagflow._views.boxes import PHASES
from dagflow._views.page import state
from tests.views.reading import texts
from tests.views.snapshots import finished, nasty_run, node, team_run, troubled_run, wide_run


def bars(snapshot):
    return {
        name: [[(bar.label, bar.phase, bar.start, bar.end) for bar in row] for row in rows]
        for name, rows in state(snapshot)["lanes"]
    }


def test_each_worker_has_a_lane_with_its_steps_and_their_waits():
    lanes = bars(team_run())
    assert list(lanes) == ["planner", "coder", "reviewer", "answer"]
    assert lanes["coder"][1] == [
        ("api", "queued", 1, 3),
        ("api", "running", 3, 4.5),
        ("api", "running", 4.5, 6),
    ]


def test_failed_attempts_backoff_and_approval_are_told_apart():
    lanes = bars(troubled_run())
    assert [bar[1:] for bar in lanes["news"][0]] == [
        ("failed", 0, 1),
        ("backoff", 1, 2),
        ("running", 2, 3),
    ]
    assert lanes["ok"] == [[("ok", "waiting", 4, 6)]]


def test_bars_in_a_row_never_overlap_and_use_no_more_rows_than_ran_at_once():
    rows = bars(troubled_run())["page"]
    assert len(rows) == 20
    assert all(first[3] <= second[2] for row in rows for first, second in pairwise(row))


def test_the_svg_needs_no_dot_and_draws_bars_to_scale(no_dot, tmp_path):
    run = finished(node("short", ran=(0, 1)), node("long", "short", ran=(1, 4)))
    root = ElementTree.parse(timeline(run).render(tmp_path / "t.svg")).getroot()
    short, long, *_ = (r for r in root if r.get("fill") == PHASES["running"].fill)
    assert float(long.get("width")) == pytest.approx(3 * float(short.get("width")), abs=0.3)
    assert {"short", "long", "queued", "backoff", "waiting"} <= set(texts(root))


def test_bars_stay_visible_in_500_rows(tmp_path):
    root = ElementTree.parse(timeline(wide_run()).render(tmp_path / "t.svg")).getroot()
    heights = [float(r.get("height")) for r in root if r.get("fill") == PHASES["running"].line]
    assert (len(heights), min(heights) >= 1) == (500, True)


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_graphviz_paints_the_other_formats(program, tmp_path, suffix, start):
    program("dot")
    assert timeline(nasty_run()).render(tmp_path / f"t.{suffix}").read_bytes().startswith(start)


def test_hostile_text_stays_text():
    shown = texts(timeline(nasty_run())._repr_mimebundle_()["image/svg+xml"])
    assert shown[0].startswith('<script>alert("x")</script> <b>&amp; \\N \\ \\x1b[2J')


def test_an_unknown_suffix_lists_the_known_ones(tmp_path):
    with pytest.raises(DagflowError, match=r"'t\.gif'.*\.svg"):
        timeline(team_run()).render(tmp_path / "t.gif")
