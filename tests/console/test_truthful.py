"""The console says what happened, and loses nothing that was typed."""

import json
import re
from typing import Annotated

import pytest
from pydantic import AfterValidator

from dagflow import Paused, Run, approval, run, task
from tests.console import offered
from tests.console.test_console import answer, ask_in_inbox, begin, expect, press, visit
from tests.service.served_users import hosted
from tests.support.service import mounted


def test_staff_go_on_in_a_users_thread_as_that_user_and_find_tags_exactly(page, tmp_path):
    page.context.add_cookies([{"name": "user", "value": "boss", "url": "http://127.0.0.1/"}])
    with mounted(hosted(tmp_path / "runs.db"), "/f", headers={"x-user": "boss"}) as service:
        ids = [
            service.submit(graph="chat", goal=who, thread="help", user=who) for who in ("4", "40")
        ]
        [service.stopped(id) for id in ids]
        visit(page, service, ids[0])
        page.get_by_label("Search runs").fill("user=4")
        expect(page.locator("a[data-run]")).to_have_count(1)
        expect(page.locator("a[data-run]")).to_contain_text("user=4")
        page.get_by_role("link", name="Thread: 4/help").click()
        expect(page.locator(".message")).to_have_count(2)
        page.get_by_label("Go on in this thread").fill("more")
        press(page, "Send")
        expect(answer(page)).to_have_text("4+more")
        page.goto("about:blank")


def test_a_rejection_warns_first_and_then_says_what_was_undone(page, service):
    service.stopped(id := service.submit(graph="posting"))
    visit(page, service, id)
    press(page, "Reject…")
    expect(page.get_by_text("its finished steps are undone (1)")).to_be_visible()
    press(page, "Reject")
    expect(page.get_by_text("Undone: 'counted'.")).to_be_visible()
    expect(page.locator('[aria-description="undone"]')).to_have_count(1)


def test_a_thread_shows_the_question_a_files_name_and_a_turn_that_waits(page, service):
    context = {"notes.txt": "tide " * 6000}
    service.stopped(service.submit(graph="clerk", goal="Why?", context=context, thread="filed"))
    visit(page, service, "/threads/filed")
    expect(page.locator(".message.user .df-markdown")).to_have_text("Why? [notes.txt]")
    expect(page.locator(".message.assistant")).to_contain_text("It waits")
    expect(page.get_by_text("The latest turn is paused")).to_be_visible()


def test_typed_text_outlives_back_and_anothers_answer_and_ctrl_enter_sends(page, service):
    first, second = (service.submit(graph="asking") for _ in "12")
    visit(page, service, "/inbox")
    ask_in_inbox(page, first).get_by_role("textbox").first.fill("mine")
    page.get_by_role("link", name="Threads").click()
    page.go_back()
    expect(typed := ask_in_inbox(page, first).locator("textarea")).to_have_value("mine")
    service.post(f"/runs/{first}/approve").raise_for_status()
    expect(ask_in_inbox(page, first)).to_contain_text("Someone else may have answered")
    expect(typed).to_have_value("mine")
    ask_in_inbox(page, second).locator("textarea").fill("edited")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_text("Approved:")).to_be_visible()
    assert service.result(second)["value"] == "edited"


def test_start_after_a_lost_reply_makes_one_run(page, service):
    begin(page, service, "parrot")
    page.get_by_label("Goal").fill("only once")
    page.route("**/runs?", lambda route: route.fetch() and route.abort(), times=1)
    press(page, "Start run")
    expect(page.locator(".form > .df-problem")).to_contain_text("does not answer")
    press(page, "Start run")
    expect(answer(page)).to_have_text("only once")
    assert [run["title"] for run in service.get("/runs").json()].count("only once") == 1
    page.faults[:], page.refused[:] = [], []


def test_an_answer_keeps_its_asterisks_and_underscores_and_has_a_raw_view(page, service):
    text = "2*3*4 in __init__.py, **结论：**华东 *so* `a*b`"
    visit(page, service, service.submit(graph="parrot", goal=text))
    expect(answer(page)).to_have_text("2*3*4 in __init__.py, 结论：华东 so a*b")
    expect(answer(page).locator("strong")).to_have_text("结论：")
    page.get_by_text("As plain text").click()
    press(page, "Copy")
    assert page.evaluate("String(getSelection())") == text


def test_a_pending_cancel_is_told_and_leaves_nothing_to_approve(page, tmp_path):
    booked = task(lambda: 1, name="book", undo=task(lambda _: None))()
    with pytest.raises(Paused):
        run(approval(booked), journal=tmp_path / "runs.db", id="cancelled")
    Run.load(tmp_path / "runs.db", "cancelled").cancel()
    page.context.add_cookies([{"name": "user", "value": "boss", "url": "http://127.0.0.1/"}])
    with mounted(hosted(tmp_path / "runs.db"), "/f") as service:
        visit(page, service, "cancelled")
        expect(page.get_by_text("It has been asked to cancel")).to_be_visible()
        expect(page.locator("[data-ask]")).to_have_count(0)
        page.goto("about:blank")


def test_a_double_click_retries_once_and_the_node_shows_its_earlier_attempt(page, service):
    offered.mended.clear()
    visit(page, service, service.submit(graph="fragile", goal="twice"))
    press(page, "Show where")
    offered.mended.set()
    page.get_by_role("button", name="Retry", exact=True).dblclick()
    expect(answer(page)).to_have_text("twice")
    expect(page.locator(".df-panel")).to_contain_text("before a retry: ConnectionError")
    expect(page.locator(".df-problem", has_text=re.compile(r"\S"))).to_have_count(0)


def test_a_file_just_under_the_limit_is_accepted(page, service):
    begin(page, service, "parrot")
    page.get_by_label("Goal").fill("Read it.")
    file = {"name": "a.txt", "mimeType": "text/plain", "buffer": b"x" * 66_999}
    page.get_by_label("Files").set_input_files(file)
    press(page, "Start run")
    expect(answer(page)).to_contain_text("xxxx")


def test_a_plan_that_is_edited_to_name_an_unknown_input_stays_open(page, service):
    visit(page, service, service.submit(goal="Tides", approve_plan=True))
    editor = page.get_by_label("Value to approve")
    steps = [{"id": "a", "prompt": "Read it.", "inputs": ["nowhere"]}]
    editor.fill(json.dumps(json.loads(editor.input_value()) | {"steps": steps}))
    press(page, "Approve")
    expect(page.locator("[data-ask] .df-problem")).to_contain_text("nowhere")
    expect(page.get_by_role("button", name="Approve", exact=True)).to_be_enabled()


def test_an_edit_that_the_run_refused_comes_back_with_the_reason(page, tmp_path):
    def in_stock(count):
        if count > 5:
            raise ValueError("only 5 are in stock")
        return count

    @task
    def draft() -> Annotated[int, AfterValidator(in_stock)]:
        return 1

    def graph():
        return approval(draft(), name="ask")

    options = {"journal": tmp_path / "runs.db", "id": "edited"}
    with pytest.raises(Paused):
        run(graph(), **options)
    Run.load(*options.values()).approve("ask", value=9)
    with pytest.raises(Paused):
        run(graph(), **options)
    page.context.add_cookies([{"name": "user", "value": "boss", "url": "http://127.0.0.1/"}])
    with mounted(hosted(tmp_path / "runs.db"), "/f") as service:
        visit(page, service, "edited")
        expect(page.locator("[data-ask]")).to_contain_text("only 5 are in stock")
        page.goto("about:blank")


def test_staff_read_a_request_and_run_again_from_an_edited_value(page, service):
    offered.mended.set()
    visit(page, service, service.submit(graph="parrot", goal="Say this."))
    page.click('.df-box[data-node="parrot/model"]')
    expect(page.locator(".df-panel details", has_text="Request: user")).to_contain_text("Say this.")
    visit(page, service, service.submit(graph="fragile", goal="real"))
    expect(answer(page)).to_have_text("real")
    page.click('.df-box[data-node="counted"]')
    page.get_by_text("Run again with another value").click()
    page.get_by_label("Value in its place").fill("mine")
    press(page, "Run again")
    expect(answer(page)).to_have_text("mine")
    expect(page.locator('.df-box[data-node="counted"]')).to_contain_text("set by hand")
