"""The service's console, in a real browser."""

import json
import re

import pytest

from dagflow import run
from tests.console import offered
from tests.support.browser import barriers
from tests.support.files import png

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=20_000)
on_both = pytest.mark.parametrize("service", ["sqlite", "postgres"], indirect=True)
BIG = 2**63 + 1  # JavaScript would round it.


def visit(page, service, place=""):
    page.goto(f"{service.base_url}#{place}")


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def begin(page, service, graph):
    visit(page, service, "/new")
    page.get_by_label("What to run").select_option(graph)


def answer(page):
    return page.locator(".df-outcome .df-markdown")


def ask_in_inbox(page, id):
    return page.locator("[data-ask]", has=page.locator(f'a[href="#{id}"]'))


def test_a_goal_with_files_starts_a_team_whose_plan_is_edited_and_approved(page, service):
    begin(page, service, "A goal")
    press(page, "Start run")
    expect(page.get_by_label("Goal")).to_have_accessible_description("Say what you want done.")
    page.get_by_label("Goal").fill("Explain tides")
    too_large = {"name": "big.txt", "mimeType": "text/plain", "buffer": b"x" * 80_000}
    page.get_by_label("Files").set_input_files(too_large)
    expect(page.get_by_text("These are over 67 kB")).to_be_visible()
    page.get_by_label("Files").set_input_files({**too_large, "buffer": b"high at noon"})
    page.get_by_label("Let me approve the plan first").check()
    press(page, "Start run")

    editor = page.get_by_label("Value to approve")
    plan = json.loads(editor.input_value())
    for text, problem in (
        ("{", "not valid JSON"),
        (json.dumps(plan | {"steps": [{"id": "a", "prompt": "x", "needs": ["a"]}]}), "cycle"),
    ):
        editor.fill(text)
        press(page, "Approve")
        expect(page.locator("[data-ask] .df-problem")).to_contain_text(problem)
    plan["steps"][1]["prompt"] = "Describe the wind."
    editor.fill(json.dumps(plan))
    press(page, "Approve")
    expect(answer(page)).to_contain_text("Describe the wind.")
    expect(answer(page)).to_contain_text("high at noon")
    page.locator('.df-box[data-node$="moon"]').click()
    expect(page.locator(".df-panel")).to_contain_text("Describe the moon.")
    assert "'content'" not in (shown := page.locator(".df-panel").inner_text())
    assert '"content"' not in shown


def test_a_graphs_parameters_are_a_form_with_errors_in_place(page, service):
    begin(page, service, "quote")
    expect(page.get_by_text("Price a print job.")).to_be_visible()
    assert "a-secret-default" not in service.get("/view/offer").text
    page.get_by_label("copies").fill("1.5")
    page.get_by_label("pages").fill("[1,")
    press(page, "Start run")
    expect(page.get_by_label("copies")).to_be_focused()
    expect(page.get_by_label("copies")).to_have_accessible_description(re.compile("such as 12"))
    expect(page.get_by_label("pages")).to_have_accessible_description(re.compile("not valid JSON"))
    assert barriers(page) == []
    page.get_by_label("copies").fill(str(BIG))
    page.get_by_label("pages").fill(f"[{BIG}]")
    page.get_by_label("paper").select_option("A3")
    page.get_by_label("urgent").select_option("true")
    press(page, "Start run")
    expect(answer(page)).to_have_text(f"{BIG} A3 True [{BIG}]")


@on_both
def test_tokens_show_as_they_come_and_the_answer_is_markdown(page, service):
    offered.may_finish.clear()
    visit(page, service, service.submit(graph="dictating", goal="Write"))
    expect(page.locator(".writing")).to_contain_text("author is writing# Tides **Two** a day")
    offered.may_finish.set()
    expect(answer(page).get_by_role("heading")).to_have_text("Tides")
    expect(answer(page).locator("strong")).to_have_text("Two")
    expect(answer(page)).to_contain_text("<img src=x onerror=alert(1)>")
    expect(page.locator(".writing")).to_be_hidden()


def test_a_thread_goes_on_with_its_history_and_its_tags(page, service):
    name = "a/b <i>%"
    begin(page, service, "parrot")
    page.get_by_label("Goal").fill("first words")
    scan = {"name": "scan.png", "mimeType": "image/png", "buffer": png()}
    page.get_by_label("Files").set_input_files(scan)
    page.get_by_label("Thread").fill(name)
    page.get_by_label("Tags").fill("customer=42")
    press(page, "Start run")
    expect(answer(page)).to_contain_text("scan.png")
    page.get_by_label("Go on in this thread").fill("second words")
    page.keyboard.press("Control+Enter")
    expect(answer(page)).to_contain_text(re.compile("first words.*second words", re.S))
    page.get_by_role("link", name="Threads").click()
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.locator(".message h2")).to_have_text(["user", "parrot", "user", "parrot"])
    page.get_by_label("Go on in this thread").fill("third words")
    press(page, "Send")
    expect(answer(page)).to_contain_text(re.compile("second words.*third words", re.S))
    assert [run["tags"] for run in service.get("/runs?limit=3").json()] == [{"customer": "42"}] * 3


def test_a_reply_typed_for_the_support_desk_is_the_answer(page, service):
    visit(page, service, id := service.submit(graph="support_desk"))
    page.get_by_label("Text to approve").fill("We have mended it.")
    press(page, "Approve")
    expect(answer(page)).to_have_text("We have mended it.")
    assert service.result(id)["answer"] == "We have mended it."


def test_a_second_click_does_not_approve_the_next_question_unread(page, service):
    visit(page, service, id := service.submit(graph="twice"))
    page.get_by_role("button", name="Approve").hover()
    second = page.locator('[data-ask="two"]').get_by_role("button", name="Approve")
    page.clock.install()
    try:
        page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 5)
        page.mouse.down(), page.mouse.up()
        while not second.is_visible():
            with page.expect_response("**/view/state?*") as reply:
                page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
            reply.value.finished()
        page.clock.run_for(500)
        assert second.is_disabled()
        second.click(force=True)
    finally:
        page.clock.resume()  # The file's other tests share this page.
    expect(second).to_be_enabled()
    assert [asked["node"] for asked in service.stopped(id)["waiting"]] == ["two"]


@on_both
def test_the_inbox_has_deadlines_first_and_edits_a_tools_arguments(page, service):
    tool = service.submit(graph="clerk", goal="Refund it")
    urgent = service.submit(graph="asking", input={"timeout": 3600})
    order = service.submit(graph="ordering")
    for id in (tool, urgent, order):
        service.stopped(id)
    visit(page, service, "/inbox")
    expect(page.locator("[data-ask]").first).to_contain_text(re.compile("Publish.*Answer by"))
    expect(page.locator("#badge")).to_have_text(str(page.locator("[data-ask]").count()))

    call = ask_in_inbox(page, tool)
    call.get_by_role("textbox").fill('{"order": 1, "euros": "lots"}')
    press(call, "Approve")
    expect(call.get_by_role("alert")).to_contain_text("euros")
    call.get_by_role("textbox").fill(f'{{"order": {BIG}, "euros": 5}}')
    press(call, "Approve")
    expect(call).to_have_count(0)
    assert f"paid 5 for {BIG}" in service.result(tool)["answer"]

    page.get_by_label("Value of paid").fill("much")
    press(page, "Send signal")
    expect(page.locator(".signal").get_by_role("alert")).to_contain_text("does not fit")
    page.get_by_label("Value of paid").fill(str(BIG))
    press(page, "Send signal")
    expect(page.locator(".said")).to_have_text("Sent: ordering")
    assert service.result(order)["value"] == BIG

    press(other := ask_in_inbox(page, urgent), "Reject…")
    other.get_by_label("Reason").fill("too long")
    press(other, "Reject")
    expect(other).to_have_count(0)
    assert service.result(urgent)["error"]["message"] == "too long"


def test_a_paused_run_is_found_behind_101_others(page, service):
    old = service.submit(graph="asking", goal="Ünusual 潮汐", tags={"team": "blue"})
    for number in range(101):
        last = service.submit(graph="quote", input={"copies": number})
    service.stopped(last)
    visit(page, service, last)
    rows, link = page.locator("#runs .rows a"), page.locator(f'#runs a[href="#{old}"]')
    seen = []
    for _ in range(4):
        expect(rows).to_have_count(25)
        seen += rows.evaluate_all("rows => rows.map(row => row.dataset.run)")
        press(page, "Older ›")
        expect(rows.first).not_to_have_attribute("data-run", seen[-25])
    expect(link).to_be_visible()
    assert seen == [run["id"] for run in service.get("/runs").json()]
    for words in ("潮汐 üNUSUAL", "team=blue", old):
        page.get_by_label("Search runs").fill("no such words")
        expect(page.get_by_text("No run matches.")).to_be_visible()
        page.get_by_label("Search runs").fill(words)
        expect(rows).to_have_text([re.compile("Ünusual")])
    page.get_by_label("Search runs").fill("")
    page.get_by_label("Status").select_option("paused")
    expect(rows.filter(has_text="succeeded")).to_have_count(0)
    expect(link).to_be_visible()
    page.get_by_role("link", name="Inbox").click()
    press(ask_in_inbox(page, old), "Approve")
    expect(page.locator(".said")).to_contain_text("Approved")


def test_a_search_reads_on_past_its_first_stretch(page, service, monkeypatch):
    monkeypatch.setattr("dagflow._service.console.lists._MOST_SEARCHED", 2)
    for goal in ("a needle", *["hay"] * 5):
        service.submit(graph="parrot", goal=goal)
    visit(page, service)
    page.get_by_label("Search runs").fill("needle")
    expect(page.locator("#runs .rows b")).to_have_text(["a needle"])


def test_each_run_shows_what_it_cost(page, service):
    usage = service.result(id := service.submit(graph="parrot", goal="Count this"))["usage"]
    visit(page, service, id)
    spent = f"{usage['tokens']} tokens · ${usage['cost']:.4f}"
    expect(page.locator(f'[data-run="{id}"]')).to_contain_text(spent)
    expect(page.locator(".df-heading")).to_contain_text(spent)


@on_both
def test_a_failed_run_is_retried_and_keeps_its_finished_work(page, service):
    offered.mended.clear()
    offered.calls.clear()
    visit(page, service, service.submit(graph="fragile", goal="once"))
    expect(page.locator(".df-error")).to_contain_text("the line is down")
    press(page, "Show where")
    offered.mended.set()
    press(page, "Retry")
    expect(answer(page)).to_have_text("once")
    expect(page.locator(".df-panel h3")).to_contain_text("succeeded")
    assert offered.calls == ["once"]


def test_cancel_asks_first(page, service):
    visit(page, service, id := service.submit(graph="asking"))
    press(page, "Cancel run")
    press(page, "No, keep it")
    assert service.stopped(id)["status"] == "paused"
    press(page, "Cancel run")
    press(page, "Yes, cancel it")
    expect(page.locator('[data-run="cancelled"]')).to_be_visible()


def test_a_wrong_address_a_lost_login_and_a_stopped_service_each_get_a_notice(page, tmp_path):
    notice = page.locator("#connection")
    with offered.hosting(journal := tmp_path / "runs.db") as service:
        visit(page, service)
        expect(page.get_by_text("Nothing has run yet")).to_be_visible()
        for place, says in (("nosuch", "“nosuch”"), ("50%", "“50%”"), ("/x", "no such page")):
            visit(page, service, place)
            expect(page.locator(".blank")).to_contain_text(says)
        run(offered.mirror("a program's own"), journal=journal, id="../50% a")
        visit(page, service)
        expect(answer(page)).to_have_text("a program's own")
        visit(page, service, service.submit(graph="asking"))
        page.get_by_label("Text to approve").fill("half typed")
        page.context.clear_cookies()
        expect(notice).to_contain_text("no longer logged in")
        page.context.add_cookies([{"name": "role", "value": "staff", "url": "http://127.0.0.1/"}])
    expect(notice).to_contain_text("does not answer")
    with offered.hosting(journal, service.base_url.port):
        expect(notice).to_be_hidden()
        press(page, "Approve")
        expect(answer(page)).to_have_text("half typed")


def test_on_a_phone_the_chosen_run_fills_the_screen(page, service):
    service.stopped(id := service.submit(graph="parrot", goal="long" * 100, thread="x" * 200))
    page.set_viewport_size({"width": 360, "height": 700})
    visit(page, service)
    page.locator(f'[data-run="{id}"]').click()
    expect(answer(page)).to_be_in_viewport()
    expect(page.locator("#runs")).to_be_hidden()
    page.get_by_text("The whole goal").click()
    expect(page.locator(".about p")).to_have_text("long" * 100)
    for place, drawn in (
        (id, ".df-box"),
        ("/runs", ".rows a"),
        ("/new", "form"),
        (f"/threads/{'x' * 200}", ".message"),
    ):
        visit(page, service, place)
        page.wait_for_selector(drawn)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, place


def test_the_keyboard_alone_finds_a_run_opens_a_node_and_approves(page, service):
    def tab_to(wanted):
        wanted.wait_for()
        for _ in range(20):
            page.keyboard.press("Tab")
            if wanted.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {wanted}")

    id = service.submit(graph="asking", goal="by keyboard")
    service.stopped(service.submit(graph="parrot", goal="newer"))
    visit(page, service)
    answer(page).wait_for()
    page.keyboard.type("/by keyboard")
    expect(page.locator("#runs .rows a")).to_have_count(1)
    tab_to(page.locator(f'[data-run="{id}"]'))
    page.keyboard.press("Enter")
    tab_to(page.get_by_role("button", name="Approve", exact=True))
    page.keyboard.press("Space")
    expect(answer(page)).to_have_text("by keyboard")
    tab_to(page.locator(".df-box"))
    page.keyboard.press("Space")
    expect(page.locator(".df-panel")).to_contain_text("by keyboard")


def test_axe_finds_nothing_serious_on_any_screen(page, service):
    offered.mended.clear()
    service.submit(graph="ordering")
    failed = service.submit(graph="fragile", goal="fails")
    asking = service.submit(graph="asking", input={"timeout": 3600}, tags={"a": "b"})
    service.stopped(turn := service.submit(graph="parrot", goal="Hello", thread="audited"))
    for place, drawn in (
        (turn, ".reply form"),
        (asking, "[data-ask]"),
        (failed, ".df-error"),
        ("/inbox", ".signal"),
        ("/new", "form"),
        ("/threads", "#screen .rows a"),
        ("/threads/audited", ".message"),
    ):
        visit(page, service, place)
        page.wait_for_selector(drawn)
        assert barriers(page) == [], place


def test_a_team_is_steered_and_its_picture_shows_how_the_plan_changed(page, service):
    visit(page, service, id := service.submit(graph="exploring", goal="Batteries"))
    page.get_by_label("Instruction").fill("看看钠")
    assert barriers(page) == []
    press(page, "Steer")
    expect(answer(page)).to_contain_text("看看钠")
    expect(page.get_by_label("Instruction")).to_be_hidden()
    expect(page.locator('.df-box[data-node$="/a"]')).to_contain_text("dropped")
    page.locator('.df-box[data-node$="/b"]').click()
    expect(page.locator(".df-panel")).to_contain_text("看看钠")
    assert service.post(f"/runs/{id}/steer", json={"instruction": "More"}).status_code == 409


def test_a_batch_is_one_box_whose_items_are_answered_and_retried(page, service):
    visit(page, service, id := service.submit(graph="batch"))
    expect(page.locator(".df-box")).to_have_text(re.compile("3/4 items.*1 failed.*1 waiting"))
    press(page, "Approve")
    expect(answer(page)).to_contain_text("0: ZeroDivisionError")
    assert "Traceback" not in str(result := service.result(id))
    assert [outcome["value"] for outcome in result["value"]] == [None, 6, 2, 2], result
    service.post(f"/runs/{id}/retry").raise_for_status()
    assert service.result(id)["status"] == "succeeded"
