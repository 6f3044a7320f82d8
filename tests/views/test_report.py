"""The report file, in a real browser with no network."""

import re
import runpy
import time
from contextlib import suppress

import pandas as pd
import pytest
from playwright.sync_api import expect

from dagflow import Agent, File, Message, Run, RunError, flow, run, settle, task
from dagflow._cli.files import read
from dagflow._history.records import Snapshot
from dagflow._views import render
from dagflow.models import FakeModel, ToolCall
from dagflow.workers import reviewer
from tests.support.browser import barriers, open_page
from tests.support.cli import ROOT, dagflow
from tests.support.files import png
from tests.support.teams import plan, step, team, worker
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


def test_a_teams_turn_in_a_thread_shows_its_steps(page, show, tmp_path):
    steps = [{"id": id, "prompt": id} for id in ("thread", "other")]
    crew = team(worker(), plans=[{"steps": steps}])
    (turn := Run(crew("goal", thread="t"), journal=tmp_path / "runs.db")).result()
    show(turn._snapshot())
    names = {id.rpartition("/")[2] for id in statuses(page)}
    assert names == {"load", "plan", "thread", "other", "aggregate", "save"}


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


def test_the_report_leads_with_the_answer_and_says_what_failed(page, show, tmp_path):
    graph = runpy.run_path(ROOT / "graphs/sources.py")["graph"]
    run(graph, journal=tmp_path / "j.db", id="r")
    show(Run.load(tmp_path / "j.db", "r")._snapshot())
    assert "succeeded · partial answer · 2 failures" in page.inner_text(".df-heading")
    outcome = page.locator(".df-outcome")
    assert outcome.inner_text().split("\n")[0] == "Partial answer"
    assert all(part in outcome.inner_text() for part in ("Missing: read_image", "a spring tide"))
    assert outcome.bounding_box()["y"] < page.locator(".df-graph").bounding_box()["y"]
    page.get_by_role("button", name="Next failure").click()
    assert "the gauge does not answer" in page.inner_text(".df-panel")


def test_an_answer_is_markdown_that_loads_and_runs_nothing(page, show):
    text = "# Hi\n**b** <img src=x onerror=alert(1)> [a](javascript:alert(1)) [c](https://e.test/)"
    text += " ![p](https://e.test/p.png)\n\n| x |\n|-|\n| 潮 |\n\n3. three\n\n```\n<i>\n```"
    show(ended(task(lambda: Message(content=text))())._snapshot())
    script = "all => all.map(e => e.localName)"
    tags = set(page.eval_on_selector_all(".df-markdown *", script))
    assert {"h3", "strong", "td", "ol", "pre"} <= tags
    assert not tags & {"img", "i", "script"}
    links = page.eval_on_selector_all(".df-markdown a", "all => all.map(e => e.href)")
    assert links == ["https://e.test/", "https://e.test/p.png"]


def ended(graph, **options):
    done = Run(graph, **options)
    with suppress(RunError):
        done.result()
    return done


def test_a_stored_step_shows_its_text_and_each_worker_that_tried_it(page, show, tmp_path):
    verdict = {"issues": [], "suggestions": ["Ship it."], "score": 9, "approved": True}
    first = worker("first", fails=["a"], skills=["review"], keywords=["a"])
    crew = team(first, reviewer(FakeModel([verdict])))
    live = ended(
        crew.execute(plan(step("a", skills=["review"]))), journal=tmp_path / "j.db", id="r"
    )
    show(Run.load(tmp_path / "j.db", "r")._snapshot())
    page.click('.df-box[data-node="team/a"]')
    text = str(live.nodes["team/a"].value)
    assert page.locator(".df-panel pre").all_inner_texts() == ["a", text]
    one, two = page.locator(".df-panel li").all_inner_texts()
    assert re.fullmatch(r"attempt 1, first, .*: RuntimeError: first broke on a", one)
    assert re.fullmatch(r"attempt 2, reviewer, .*, succeeded", two)
    shown = dagflow("show", "r", "team/a", "--journal", "j.db", cwd=tmp_path).stdout
    assert shown == f"{text}\n"


def test_a_model_call_shows_its_whole_request(page, show):
    asked = "Weigh the report with care. " * 30 + "Then answer."
    show(ended(Agent("a", "Be brief.", model=FakeModel(["ok"]))(asked, "x" * 50_000))._snapshot())
    page.click('.df-box[data-node="a/model"]')
    _, instructions, prompt, reply = page.locator(".df-panel pre").all_inner_texts()
    assert (instructions, reply) == ("Be brief.", "ok")
    assert prompt.endswith(asked) and "x" * 50_000 in prompt


def test_no_edge_of_a_large_graph_passes_behind_a_box_and_chains_keep_their_rows(page, show):
    async def work(*_):
        return 1

    def chain(row):
        node = first = task(work, name=f"c{row} s0")()
        for stage in range(1, 20):
            node = task(work, name=f"c{row} s{stage}")(node, *[first] * (stage == 9))
        return node

    show(ended([*map(chain, range(50))])._snapshot())
    rows, hidden = page.evaluate("""() => {
      const boxes = [...document.querySelectorAll(".df-box")].map((box) => {
        const { e, f } = box.transform.baseVal[0].matrix;
        const { width, height } = box.firstChild.getBBox();
        return { chain: box.dataset.node.split(" ")[0], x: e, y: f, width, height };
      });
      const isBehind = ({ x, y }) =>
        boxes.some((b) => x > b.x + 1 && x < b.x + b.width - 1 && y > b.y && y < b.y + b.height);
      const points = [...document.querySelectorAll(".df-edge path")].flatMap((path) =>
        [0.1, 0.3, 0.5, 0.7, 0.9].map((at) => path.getPointAtLength(at * path.getTotalLength())));
      const rows = new Set(boxes.map((b) => `${b.chain} ${b.y + b.height / 2}`));
      return [rows.size, points.filter(isBehind).length];
    }""")
    assert (rows, hidden) == (50, 0)


def test_a_search_finds_a_stacks_member_by_its_error_id_or_argument_and_a_wrapped_label(
    page, show, tmp_path
):
    @task
    async def fetch(city):
        if city == "town 700":
            raise ConnectionError("the line is down")

    label = "汇总华东地区所有门店第三季度的销售额并比较"
    total = task(lambda _: 1, name=label)(settle([fetch(f"town {n}") for n in range(1000)]))
    (done := Run(total, journal=tmp_path / "runs.db")).result()
    show(done._snapshot())
    wanted = {"line is down": "fetch#701", "fetch#7": "fetch#7", "town 999": "fetch#1000"}
    for words, id in (wanted | {label[8:16]: label}).items():
        page.get_by_label("Find a node").fill(words)
        page.keyboard.press("Enter")
        expect(page.locator(".df-panel code")).to_have_text(id)


def test_tables_look_like_tables_and_plain_text_is_not_markdown(page, show):
    table = task(lambda: {"train": pd.DataFrame({"城市": ["北京"] * 1200})}, name="load")()
    show(ended(task(lambda _: "# 1 *a*\n- b", name="say")(table))._snapshot())
    assert page.inner_text(".df-markdown").strip() == "# 1 *a*\n- b"
    page.click('.df-box[data-node="load"]')
    expect(page.locator(".df-panel pre")).to_contain_text("[train] pandas.DataFrame, 1,200 × 1")


def test_the_report_of_a_dot_file_has_the_runs_own_bars_errors_and_gaps(page, show, tmp_path):
    def rounded(parts):
        return re.sub(
            r"\d+\.\d+(e-\d+)?", lambda n: f"{round(float(n[0]) + 0.013, 1):.0f}", "".join(parts)
        )

    for snapshot in (team_run(), troubled_run()):
        seen = []
        for each in (snapshot, read(str(render(snapshot, tmp_path / "r.dot")))._snapshot()):
            show(each)
            seen.append(
                [page.inner_html(f".df-{part}") for part in ("heading", "graph", "timeline")]
            )
        assert rounded(seen[0]) == rounded(seen[1])
        assert page.inner_text(".df-clock") == f"{snapshot.time - snapshot.started:.2f} s".replace(
            "10.00", "10.0"
        )


def test_the_timeline_accounts_for_the_time_between_tasks(page, show):
    wiring = flow(lambda: time.sleep(0.2) or task(lambda: 1)(), name="slow")
    show(ended(wiring())._snapshot())
    assert page.locator('.df-bar[data-phase="between"] rect').first.bounding_box()["width"] > 400


def test_a_red_fan_opens_the_member_that_failed_and_lists_them_all(page, show):
    @task
    async def piece(number):
        return 1 / (number - 777)

    show(ended(settle([*map(piece, range(1000))]))._snapshot())
    page.click('.df-box[data-node="piece"]')
    assert "piece#778" in page.inner_text(".df-panel code")
    assert "200 of 1000" in page.inner_text(".df-panel")
    for _ in range(4):
        page.get_by_role("button", name="Show more").click()
    assert page.locator(".df-links button").count() == 1000


def test_a_thousand_boxes_can_be_read_fitted_searched_and_zoomed(page, show):
    show(finished(*(node(f"n{n}", *[f"n{n - 1}"] * (n > 0), ran=(n, n + 1)) for n in range(1000))))

    def place(id):
        return page.locator(f'.df-box[data-node="{id}"]').bounding_box()

    def middle(box):
        return (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    frame = page.locator(".df-graph")
    assert place("n0")["height"] > 40
    page.get_by_role("button", name="Fit").click()
    assert frame.evaluate("e => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight")
    page.get_by_label("Find a node").fill("n480")
    assert page.inner_text(".df-tools [role=status]") == "1 found"
    assert place("n480")["height"] > 40
    for _ in range(3):
        assert middle(place("n480")) == pytest.approx(middle(frame.bounding_box()), abs=25)
        page.get_by_label("Zoom in").click()


def test_space_and_the_arrows_work_and_a_swipe_selects_nothing(page, show):
    show(team_run())
    box = page.locator(".df-box").first.bounding_box()
    page.mouse.move(box["x"] + 9, box["y"] + 9)
    page.mouse.down()
    page.mouse.move(box["x"] + 40, box["y"] + 9)
    page.mouse.up()
    assert page.inner_text(".df-panel") == ""
    page.get_by_label("Zoom in").focus()
    for key in ("Tab", "ArrowRight", "Space"):
        page.keyboard.press(key)
    assert page.inner_text(".df-panel code") == [*statuses(page)][1]
    page.keyboard.press("Escape")
    assert page.inner_text(".df-panel") == ""


def test_axe_finds_nothing_serious(page, show):
    for snapshot in (team_run(), troubled_run()):
        show(snapshot)
        page.locator(".df-box").last.click()
        page.wait_for_selector(".df-panel h3")
        assert barriers(page) == []


def test_a_runs_dot_file_gives_a_report_with_its_timeline(page, show, tmp_path):
    render(troubled_run(), tmp_path / "run.dot")
    show(troubled_run())
    expected = statuses(page)
    dagflow("draw", "run.dot", "-o", "run.html", cwd=tmp_path)
    page.goto((tmp_path / "run.html").as_uri())
    assert statuses(page) == expected
    assert page.locator(".df-bar").count() > 2


def test_a_dot_file_adds_no_cause_to_a_node_that_a_failure_skipped(tmp_path):
    done = Run(task(str, name="after")(task(lambda: 1 / 0, name="broken")()))
    with pytest.raises(RunError):
        done.result()
    done.render(tmp_path / "run.dot")
    for name in ("run.mmd", "run.html"):
        dagflow("draw", "run.dot", "-o", name, cwd=tmp_path)
        text = (tmp_path / name).read_text(encoding="utf-8")
        assert "broken failed" in text and "not needed" not in text
