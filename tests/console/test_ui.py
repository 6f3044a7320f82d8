"""`dagflow ui`, as a real process with none of the runs' code."""

import shutil
from contextlib import contextmanager, suppress

import httpx2

from dagflow import Paused, Run, run, signal
from tests.console import offered
from tests.console.test_console import answer, ask_in_inbox, expect, press
from tests.support.cli import COMMAND, ROOT, dagflow, listening


@contextmanager
def ui(folder, journal):
    """Gives the address that it prints."""
    command = [*COMMAND, "ui", "--port", "0", "--journal", journal]
    with listening(command, cwd=folder, says="Open ") as process:
        yield process.url


def test_it_records_answers_says_how_to_go_on_and_runs_nothing(page, tmp_path, postgres):
    journal = postgres.journal()

    def go_on(id, graph):
        with suppress(Paused):
            return run(graph, journal=journal, id=id)

    with offered.hosting(journal) as service:
        offered.may_finish.clear()
        service.until(cut_off := service.submit(graph="dictating", goal="x"), "started")
    before = [event.seq for event in Run.load(journal, cut_off).events()]
    go_on("a/draft", offered.asking())
    go_on("order", offered.GRAPHS["ordering"]())
    go_on("unwanted", offered.asking())

    with ui(tmp_path, journal) as address:
        home = address.partition("?")[0]
        assert httpx2.get(home).status_code == httpx2.get(f"{address}x").status_code == 401
        page.goto(address)
        press(page, "Cancel run")
        press(page, "Yes, cancel it")
        expect(page.locator('[data-run="cancelled"]')).to_be_visible()
        assert "token" not in page.url
        expect(page.get_by_role("link", name="New run")).to_be_hidden()
        expect(page.get_by_role("button", name="Retry")).to_be_hidden()
        assert page.request.post(f"{home}runs", data={"goal": "x"}).status == 404

        page.goto(f"{home}#/inbox")
        (ask := ask_in_inbox(page, "a%2Fdraft")).get_by_role("textbox").fill("edited")
        press(ask, "Approve")
        expect(page.locator(".said")).to_contain_text("when its own program runs it again")
        page.get_by_label("Value of paid").fill("12")
        press(page, "Send signal")
        expect(page.get_by_text("Nothing waits for you")).to_be_visible()

        page.goto(f"{home}#{cut_off}")
        expect(page.get_by_text("when its service next takes it up")).to_be_visible()
        page.goto(f"{home}#order")
        assert go_on("order", offered.GRAPHS["ordering"]()) == 12
        expect(answer(page)).to_have_text("12")
    assert go_on("a/draft", offered.asking()) == "edited"
    assert [event.seq for event in Run.load(journal, cut_off).events()] == before


def test_digits_are_sent_as_text_to_a_signal_that_takes_only_text(page, tmp_path):
    journal, graph = tmp_path / "runs.db", signal("code", str | None)
    with suppress(Paused):
        run(graph, journal=journal, id="r")
    with ui(tmp_path, "runs.db") as address:
        page.goto(f"{address}#/inbox")
        page.get_by_label("Value of code").fill("123")
        press(page, "Send signal")
        expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    assert run(graph, journal=journal, id="r") == "123"


def test_for_a_run_of_the_command_line_it_gives_the_command_that_goes_on(page, tmp_path):
    graph = ("--graph", ROOT / "graphs/support_desk.py")
    dagflow("run", *graph, "--id", "chat", "--journal", "my runs.db", cwd=tmp_path, expect=3)
    with ui(tmp_path, "my runs.db") as address:
        page.goto(address)
        press(page, "Approve")
        expect(page.get_by_text("dagflow resume chat --journal 'my runs.db'")).to_be_visible()
        expect(page.locator("[data-ask]")).to_have_count(0)
        press(page, "Cancel run")
        press(page, "Yes, cancel it")
        expect(page.get_by_text("dagflow resume chat --retry-failed")).to_be_visible()


def test_a_journal_of_the_first_release_is_read_and_left_as_it_was(tmp_path):
    sample = ROOT / "tests/samples/journal-v1.db"
    journal = shutil.copy(sample, tmp_path / "old.db")
    with ui(tmp_path, journal) as address, httpx2.Client(follow_redirects=True) as client:
        client.base_url = client.get(address).url

        def read(part, **query):
            return client.get(f"view/{part}", params=query).raise_for_status().json()

        listed = {run["id"]: run["status"] for run in read("runs")["runs"]}
        assert {id: read("state", id=id)["status"] for id in listed} == listed
        assert "paused" in listed.values() and read("inbox", most=1)["asks"]
        assert read("threads")["names"] == []
    assert journal.read_bytes() == sample.read_bytes()


def test_a_journal_that_is_not_there_is_refused_and_not_made(tmp_path):
    assert "no journal" in dagflow("ui", "--port", "0", cwd=tmp_path, expect=2).stderr
    assert not [*tmp_path.iterdir()]
