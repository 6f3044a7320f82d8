"""The report file, in a real browser with no network."""

import pytest

from dagflow import Agent, File, Run, run
from dagflow._history.records import Snapshot
from dagflow._views import render
from dagflow.models import FakeModel, ToolCall
from tests.support.browser import open_page
from tests.support.files import png
from tests.views.snapshots import finished, nasty_run, node, team_run, troubled_run, wide_run


@pytest.fixture(scope="module")
def page(program):
    with open_page(program("chromium")) as page:
        yield page


@pytest.fixture
def show(page, tmp_path):
    def show(snapshot):
        page.goto(render(snapshot, tmp_path / "report.html").as_uri())
        page.wait_for_selector(".df-box")

    yield show
    assert (page.faults, page.refused) == ([], [])


def statuses(page):
    script = "boxes => boxes.map(box => [box.dataset.node, box.dataset.status])"
    return dict(page.eval_on_selector_all(".df-box", script))


def test_the_slider_replays_a_node_from_pending_through_running_to_done(page, show):
    show(team_run())
    seen = []
    for position in (200, 500, 800):
        page.get_by_label("Time").fill(str(position))
        seen.append(statuses(page)["team/api"])
    assert seen == ["pending", "running", "succeeded"]


def test_the_replay_shows_backoff_cascade_and_approval_when_they_happened(page, show):
    show(troubled_run())
    page.get_by_label("Time").fill("100")
    assert statuses(page)["parse"] == "pending"
    page.get_by_label("Time").fill("300")
    assert (statuses(page)["news"], statuses(page)["parse"]) == ("pending", "skipped")
    page.get_by_label("Time").fill("900")
    assert statuses(page)["ok"] == "waiting"


def test_a_click_opens_prompt_output_and_the_calls_inside(page, show):
    show(team_run())
    page.click('.df-box[data-node="team/api"]')
    texts = page.locator(".df-panel pre").all_inner_texts()
    assert texts == ["Write the login API.", "Done: Write the login API."]
    page.get_by_role("button", name="model#2").click()
    assert "team/api/coder/model#2" in page.inner_text(".df-panel")


def test_the_keyboard_opens_a_node_with_its_attempts(page, show):
    show(troubled_run())
    page.press('.df-box[data-node="news"]', "Enter")
    assert page.locator(".df-panel li").all_inner_texts() == [
        "attempt 1, 1.0 s: TimeoutError: no answer",
        "backoff, 1.0 s",
        "attempt 2, 1.0 s",
    ]


def test_depth_unfolds_the_agents(page, show):
    show(team_run())
    assert "team/api/coder/model" not in statuses(page)
    page.get_by_label("Depth").select_option("2")
    assert "team/api/coder/model" in statuses(page)


def test_hostile_text_stays_text(page, show):
    show(nasty_run())
    for id in "abc":
        page.click(f'.df-box[data-node="{id}"]')
        text = page.locator(".df-panel pre").first.inner_text()
        assert text.startswith('<script>alert("x")</script> <b>&amp; \\N \\ \\x1b[2J')
    assert page.locator(".dagflow script, .dagflow b").count() == 0
    assert page.get_by_role("button", name="Approve").count() == 0


def test_ids_that_mean_something_to_javascript_are_ordinary(page, show):
    ids = ["__proto__", "constructor", "\x00", "a\x01b", '"]']
    show(Snapshot.of(node(id, *ids[:index]) for index, id in enumerate(ids)))
    assert list(statuses(page)) == ids


def test_a_graph_too_large_to_lay_out_is_still_drawn(page, show):
    chain = [node(f"n{n}", *[f"n{n - 1}"] * (n > 0), ran=(n, n + 1)) for n in range(1500)]
    show(finished(*chain))
    assert page.locator(".df-box").count() == 1500


def test_bars_stay_visible_in_500_rows(page, show):
    script = "bars => bars.map(bar => [bar.getBBox().height, getComputedStyle(bar).fill])"
    running = '.df-bar[data-phase="running"]:not([data-critical]) rect'
    show(troubled_run())
    _, pale = page.eval_on_selector_all(running, script)[0]
    show(wide_run())
    bars = page.eval_on_selector_all(running, script)
    assert len(bars) == 499
    assert all(height >= 1 and fill != pale for height, fill in bars)


def test_a_flows_details_add_up_what_is_inside_it(page, show):
    show(team_run())
    page.click('.df-box[data-node="team/api"]')
    assert "3.0 s · 2 model calls · 1,000 tokens" in page.inner_text(".df-panel")


def test_a_run_with_no_nodes_yet_shows_its_heading(page, tmp_path):
    page.goto(render(Snapshot({}, title="Soon", status="running"), tmp_path / "r.html").as_uri())
    assert page.inner_text(".df-heading").split() == ["Soon", "running"]
    assert page.faults == []


def test_it_follows_the_light_or_dark_theme(page, show):
    show(team_run())
    paper = {}
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        paper[theme] = page.eval_on_selector(".dagflow", "e => getComputedStyle(e).backgroundColor")
    assert paper == {"dark": "rgb(20, 26, 37)", "light": "rgb(255, 255, 255)"}


def test_files_show_as_thumbnails_and_their_content_stays_out(page, tmp_path):
    scan, broken = File(png(900), name="<b>scan</b>.png"), File(png()[:40])

    def fetch() -> list[File]:
        return [scan, broken]

    model = FakeModel([ToolCall(name="fetch"), "ok"])
    run(Agent("a", model=model, tools=[fetch])("Total?", scan), journal=tmp_path / "j.db", id="r")
    loaded = Run.load(tmp_path / "j.db", "r")
    report = loaded.render(tmp_path / "report.html", depth=4)
    assert report.stat().st_size < 400_000 < len(scan.base64)
    page.goto(report.as_uri())
    for node_id, captions in (("a/model", [scan]), ("a/turn/fetch", [scan, broken])):
        page.locator(f'.df-box[data-node="{node_id}"]').click()
        page.locator(".df-panel").get_by_text(node_id, exact=True).wait_for()
        assert page.locator("figcaption").all_inner_texts() == [*map(str, captions)]
        page.wait_for_function("() => document.querySelector('figure img').naturalWidth === 240")
    assert (page.faults, page.refused) == ([], [])
