import io
import threading

import anyio
import pytest
from rich.console import Console

from dagflow import Agent, Paused, Retry, Run, Team, approval, current, flow, settle, signal, task
from dagflow._views.terminal import follow
from dagflow._views.text import printable
from dagflow.models import FakeModel
from dagflow.models._meter import stream_text
from tests.views.runs import finish, login_team
from tests.views.snapshots import NASTY


def followed(graph, encoding="utf-8", terminal=False, **options):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    console = Console(file=file, force_terminal=terminal, _environ={"TERM": "xterm"})
    follow(Run(graph, **options), console)
    file.flush()
    return file.buffer.getvalue().decode(encoding)


def verbs(text):
    return [" ".join(line.split()[:2]) for line in text.splitlines()]


def test_a_pipe_gets_one_line_as_each_step_starts_and_ends():
    text = followed(login_team()("Build a login"))
    steps = ["plan", "page", "api", "test", "aggregate"]
    assert verbs(text) == [f"{verb} {s}" for s in steps for verb in ("started", "succeeded")]
    assert "reviewer" in text.splitlines()[6]
    assert "\x1b" not in text


def test_retries_failures_cascades_and_approvals_are_reported():
    @task(retry=Retry(1, backoff=0))
    async def flaky(*_):
        raise OSError(f"down {current().attempt}")

    text = followed(approval(settle([flaky.options(name="next")(flaky())]), "Go on?"))
    expected = ["started flaky", "retrying flaky", "failed flaky", "skipped next"]
    assert verbs(text) == [*expected, "waiting approval"]
    assert all(fact in text for fact in ("down 1", "OSError: down 2", "flaky failed", "Go on?"))


def test_namesakes_are_told_apart():
    @task
    async def fetch():
        return 1

    page = flow(name="page")(lambda: fetch())
    lines = verbs(followed(settle([fetch(), fetch(), page(), page()])))
    assert {"succeeded fetch", "succeeded fetch#2", "succeeded page#2/fetch"} <= set(lines)


def test_a_resumed_run_reports_only_what_happens_now(tmp_path):
    @task
    async def work(*_) -> int:
        return 1

    graph = work.options(name="after")(approval(work(), "Go on?"))
    options = {"journal": tmp_path / "runs.db", "id": "r"}
    finish(graph, **options)
    Run.load(options["journal"], "r").approve("approval")
    lines = verbs(followed(graph, **options))
    assert lines[-2:] == ["started after", "succeeded after"]
    assert "started work" not in lines


def test_a_terminal_shows_tokens_while_the_model_is_still_writing():
    seen = threading.Event()

    class Screen(io.StringIO):
        def write(self, text):
            if "so far \\x1b[2J" in text:
                seen.set()
            return super().write(text)

    async def reply(request):
        stream_text("so far \x1b[2J")
        return str(await anyio.to_thread.run_sync(seen.wait, 20))

    run = Run(Agent("writer", "Writes.", model=FakeModel(reply))("Write."))
    follow(run, Console(file=Screen(), force_terminal=True, _environ={"TERM": "xterm"}))
    assert str(run.result()) == "True"


@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "gbk"])
def test_hostile_text_neither_controls_nor_crashes_a_console(encoding, terminal):
    @task(name=NASTY)
    async def bad():
        raise ValueError("[/bold] " + NASTY)

    text = followed(bad(), encoding, terminal)
    assert "\x1b[2J" not in text
    assert "\x1b]" not in text
    assert '[/bold] <script>alert("x")</script>' in text
    assert ("中文" in text) == (encoding != "cp1252")


def test_printable_keeps_text_and_layout_and_spells_out_controls():
    assert printable("a\tb\r\n中 🎉 \\n") == "a\tb\n中 🎉 \\n"
    assert printable("\x1b[0m\r\x9b\u202e\ud800") == r"\x1b[0m\x0d\x9b\u202e\ud800"


def test_a_steered_team_is_seen_to_merge_once():
    planner = FakeModel(['a = wait("a")', 'b = wait("b")'])
    wait = flow(lambda prompt, context: signal("go") if prompt == "a" else prompt, name="wait")
    run = Run(Team([wait], planner=planner, aggregator=FakeModel(["Done."]))("Go."))
    with pytest.raises(Paused):
        run.result()
    run.steer("Also b.")
    with pytest.raises(Paused):
        run.result()
    run.send("go", None)
    run.result()
    follow(run, Console(file=(file := io.StringIO())), after=0)
    merges = [line.split()[0] for line in verbs(file.getvalue()) if "aggregate" in line]
    assert merges == ["started", "succeeded"]
