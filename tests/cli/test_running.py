import json
import os
import pty
import shlex
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from dagflow import Plan, Run
from tests.support.cli import COMMAND, ROOT, environment
from tests.support.model_server import ModelServer, error, prompt_of, wants_plan

KEY = "sk-test-0123456789abcdef"
STEPS = [
    {"id": "moon", "prompt": "Describe the moon.", "skills": ["write"]},
    {"id": "sun", "prompt": "Describe the sun.", "skills": ["write"]},
    {"id": "both", "prompt": "Compare them.", "needs": ["moon", "sun"], "skills": ["write"]},
]


def script(body):
    if wants_plan(body):
        return {"steps": STEPS}
    if "Write the final answer" in prompt_of(body):
        return "潮汐 🌊 \x1b[2J[bold]"
    return f"did: {prompt_of(body).splitlines()[-1]}"


@pytest.fixture
def server():
    with ModelServer(script, key=KEY) as server:
        yield server


def on(server, key=KEY):
    return {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": key, "DAGFLOW_MODEL": "m"}


def asked(server, text):
    return sum(prompt_of(body).endswith(text) for body in server.requests)


@pytest.mark.long
def test_a_goal_becomes_an_answer_and_a_picture(cli, server, tmp_path):
    done = cli(
        "run", "解释潮汐", "--dot", "run.dot", env=on(server) | {"PYTHONIOENCODING": "cp1252"}
    )
    assert done.stdout == "潮汐 🌊 \\x1b[2J[bold]\n"
    assert "succeeded both" in done.stderr
    assert "\x1b" not in done.stderr
    picture = (tmp_path / "run.dot").read_text(encoding="utf-8")
    assert all(word in picture for word in ("解释潮汐", "moon", "writer", "aggregate"))
    assert len(server.requests) == 5
    assert KEY.encode() not in (tmp_path / ".dagflow/runs.db").read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "gbk"])
@pytest.mark.long
def test_a_terminal_gets_live_progress_in_any_encoding(encoding, server, tmp_path):
    ours, theirs = pty.openpty()
    env = environment(**on(server), PYTHONIOENCODING=encoding, TERM="xterm")
    command = [*COMMAND, "run", "解释潮汐"]
    process = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # How a closed one reads.
        while chunk := terminal.read(4096):
            shown += chunk
    assert process.wait() == 0
    assert b"\x1b[?25l" in shown
    assert b"\x1b[2J" not in shown
    assert "潮汐".encode(encoding, "replace") in shown


def test_check_shortens_a_long_critical_path(cli, tmp_path):
    steps = [{"prompt": "Go on.", "needs": [n - 1] if n else []} for n in range(40)]
    (tmp_path / "long.json").write_text(json.dumps(steps))
    assert "step4 -> (31 more) -> step36" in cli("check", "long.json").stdout


def test_plan_then_check_then_run(cli, server, tmp_path):
    saved = cli("plan", "Explain tides", "-o", "plan.yaml", env=on(server))
    assert "--docs: dagflow run --plan plan.yaml" in saved.stderr
    assert (len(server.requests), Plan.load(tmp_path / "plan.yaml").goal) == (1, "Explain tides")
    assert "Valid: 3 steps" in cli("check", "plan.yaml").stdout
    found = json.loads(cli("check", "plan.yaml", "--limit", 1, "--json").stdout)
    assert (found["useful_limit"], found["critical_path"][1:]) == (2, ["both", "aggregate"])
    assert found["length"] == found["work"] > found["critical_length"]
    assert "moon" in cli("draw", "plan.yaml").stdout
    result = json.loads(cli("run", "--plan", "plan.yaml", "--json", env=on(server)).stdout)
    assert (result["status"], result["usage"]["calls"], result["usage"]["cost"]) == (
        "succeeded",
        4,
        None,
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", " ", "--model", "m"], "the goal is empty"),
        (["run"], "give a goal"),
        (["run", "Explain tides", "--render", "x.gif"], "cannot tell a format"),
        (["run", "Explain tides"], "local:REPO_OR_PATH"),
        (["run", "--plan", "bad.json", "--model", "m"], "did you mean 'api'"),
        (["run", "--plan", "absent.json"], "cannot read absent.json"),
        (["run", "--graph", "broken.py"], "broken.py, line 2: ZeroDivisionError"),
        (["run", "--graph", "empty.py"], "defines no 'graph'"),
        (["check", "garbage.json"], "plan"),
        (["check", "skill.json"], "juggling"),
        (["check", "EMPTY.PY"], "defines no 'graph'"),
        (["check", "one.py", "--team", "team.yaml"], "leave out --team"),
        (["draw", "~nobody-here/" + "x" * 300], "no journal"),
        (["resume", "nope"], "no journal"),
        (["runs", "--journal", "garbage.json"], "not a dagflow journal"),
    ],
)
@pytest.mark.long
def test_bad_input_gives_one_message_and_code_2(words, message, cli, tmp_path):
    steps = [{"id": "api", "prompt": "a"}, {"id": "test", "prompt": "b", "needs": ["api_"]}]
    files = {
        "bad.json": json.dumps({"steps": steps}),
        "skill.json": json.dumps({"steps": [{"id": "a", "prompt": "a", "skills": ["juggling"]}]}),
        "garbage.json": "<html>" * 100,
        "broken.py": "\n1 / 0",
        "empty.py": "",
        "EMPTY.PY": "",
        "one.py": "from dagflow import task\ngraph = task(sum)([1])",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    done = cli(*words, expect=2)
    assert (done.stdout, done.stderr.count("error:")) == ("", 1)
    assert message in done.stderr


def test_an_unreachable_server_gives_one_message_and_code_1(cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        done = cli("run", "Explain tides", "--model", "m", "--base-url", url, expect=1)
    (message,) = [line for line in done.stderr.splitlines() if line.startswith("error:")]
    assert url in message


@pytest.mark.long
def test_a_wrong_key_is_named_and_the_run_goes_on_with_the_right_one(cli, server):
    done = cli("run", "Explain tides", "--id", "r", env=on(server, "sk-wrong-key"), expect=1)
    (message,) = [line for line in done.stderr.splitlines() if line.startswith("error:")]
    assert "refused the API key" in message
    assert "sk-wrong-key" not in done.stderr
    assert "潮汐" in cli("resume", "r", "--retry-failed", env={"OPENAI_API_KEY": KEY}).stdout


def test_a_key_in_the_base_url_is_not_stored(server, tmp_path):
    url = server.url.replace("//", "//me:hunter2secret@")
    subprocess.run(
        [*COMMAND, "run", "x", "--model", "m", "--base-url", url], cwd=tmp_path, env=environment()
    )
    stored = (tmp_path / ".dagflow/runs.db").read_bytes()
    assert server.url.encode() in stored
    assert b"hunter2secret" not in stored


@pytest.mark.long
def test_a_missing_step_gives_a_partial_answer_and_code_4(cli):
    def failing(body):
        return error(400) if prompt_of(body).endswith("Describe the sun.") else script(body)

    with ModelServer(failing) as server:
        done = cli("run", "Explain tides", env=on(server), expect=4)
    assert "潮汐" in done.stdout
    assert "missing: sun, both" in done.stderr


@pytest.mark.long
def test_a_run_that_is_out_of_budget_goes_on_with_a_larger_one(cli, server):
    done = cli("run", "Explain tides", "--id", "r", "--budget-calls", 3, env=on(server), expect=1)
    assert ("the budget is 3 calls" in done.stderr, len(server.requests)) == (True, 3)
    cli("resume", "r", "--budget-calls", 5, env=on(server))
    assert len(server.requests) == 5


@pytest.mark.long
def test_raising_one_cap_leaves_the_others_in_force(cli, server):
    cli("run", "Explain tides", "--id", "r", "--budget-calls", 1, env=on(server), expect=1)
    done = cli("resume", "r", "--budget-tokens", 1_000_000, env=on(server), expect=1)
    assert ("the budget is 1 calls" in done.stderr, len(server.requests)) == (True, 1)


def test_a_typed_answer_that_was_cut_off_exits_as_partial(cli, tmp_path):
    (tmp_path / "cut.py").write_text(
        "from dagflow import Message\n"
        "from dagflow.models import FakeModel\n"
        "from dagflow.workers import coder\n"
        "graph = coder(FakeModel([Message(content='x = (', partial=True)]))('Write.')\n"
    )
    assert "cut off" in cli("run", "--graph", "cut.py", expect=4).stderr


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
@pytest.mark.long
def test_a_stopped_run_resumes_from_its_id_alone(sent, code, cli, tmp_path):
    reached, release = threading.Event(), threading.Event()

    def hanging(body):
        if prompt_of(body).endswith("Compare them.") and not reached.is_set():
            reached.set()
            release.wait(60)
        return script(body)

    with ModelServer(hanging) as server:
        process = subprocess.Popen(
            [*COMMAND, "run", "Explain tides", "--id", "r"],
            cwd=tmp_path,
            env=environment(**on(server)),
        )
        assert reached.wait(60)
        assert "already running" in cli("resume", "r", expect=2).stderr
        process.send_signal(sent)
        assert process.wait() == code
        release.set()
        assert json.loads(cli("runs", "--json").stdout)[0]["status"] == "pending"
        assert "潮汐" in cli("resume", "r").stdout
    assert sum(map(wants_plan, server.requests)) == asked(server, "Describe the moon.") == 1


@pytest.mark.long
def test_a_plan_can_be_accepted_or_rejected(cli, server):
    done = cli("run", "Explain tides", "--approve-plan", stdin="r\n", env=on(server), expect=1)
    assert ("Describe the moon." in done.stderr, len(server.requests)) == (True, 1)
    assert (
        "潮汐"
        in cli("run", "Explain tides", "--approve-plan", stdin="?\na\n", env=on(server)).stdout
    )


@pytest.mark.long
def test_each_change_of_an_approved_plan_is_asked_about(cli):
    def planner(body):
        if not wants_plan(body):
            return script(body)
        if "Now:" in prompt_of(body):
            return {"steps": [{"id": "io", "prompt": "Describe Io.", "skills": ["write"]}]}
        return {
            "steps": [STEPS[0], {"id": "more", "plan": True, "prompt": "More?", "needs": ["moon"]}]
        }

    for reply, count, code in [("a", 1, 0), ("r", 0, 4)]:
        with ModelServer(planner, key=KEY) as server:
            done = cli(
                "run", "Go", "--approve-plan", stdin=f"a\n{reply}\n", env=on(server), expect=code
            )
        assert "Describe Io." in done.stderr and asked(server, "Describe Io.") == count


@pytest.mark.long
def test_a_plan_can_be_edited_and_a_bad_edit_mended(cli, server, tmp_path):
    (tmp_path / "editor.py").write_text(
        "import pathlib, sys\n"
        "path = pathlib.Path(sys.argv[1]); text = path.read_text()\n"
        "path.write_text(text.replace('- mars', '- sun').replace('the moon.', 'Io.')"
        " if 'mars' in text else text.replace('- sun', '- mars'))"
    )
    env = on(server) | {"VISUAL": f"{sys.executable} editor.py"}
    done = cli("run", "Explain tides", "--approve-plan", stdin="e\ne\na\n", env=env)
    assert "'mars'" in done.stderr
    assert (asked(server, "Describe Io."), asked(server, "Describe the moon.")) == (1, 0)


@pytest.mark.long
def test_with_nobody_to_ask_the_plan_waits_for_another_command(cli, server, tmp_path):
    done = cli("run", "Explain tides", "--approve-plan", "--id", "r", env=on(server), expect=3)
    assert "dagflow approve r approve-plan" in done.stderr
    (tmp_path / "one.json").write_text(json.dumps({"steps": STEPS[:1]}))
    cli("approve", "r", "--plan", "one.json")
    assert cli("resume", "r", env=on(server)).stdout == "did: Describe the moon.\n"


@pytest.mark.long
def test_redo_asks_again_for_one_step_and_keeps_what_follows_an_equal_answer(cli, server):
    cli("run", "Explain tides", "--id", "r", env=on(server))
    cli("run", "Explain tides", "--reuse", "r", "--redo", "sun", env=on(server))
    counts = [asked(server, step["prompt"]) for step in STEPS]
    assert (counts, len(server.requests)) == ([1, 2, 1], 6)


@pytest.mark.long
def test_stream_starts_from_the_command_line(cli, server):
    assert "潮汐" in cli("run", "Explain tides", "--stream", env=on(server)).stdout


def test_two_python_files_of_one_name_are_refused(cli, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "main.py").write_text(f"def {folder}(): ...\n")
    refused = cli(
        "serve", "--port", 0, "--graph", "a/main.py:a", "--graph", "b/main.py:b", expect=2
    )
    assert "same module name; rename one" in refused.stderr


def test_version(cli):
    assert cli("--version").stdout.startswith("dagflow 0.")


def first_command(page):
    readme = (ROOT / page).read_text(encoding="utf-8").replace("\\\n", "")
    line = next(line for line in readme.splitlines() if line.startswith("uv run"))
    return shlex.split(line, comments=True)


def test_the_readmes_commands_differ_only_in_the_language_of_the_goal():
    pairs = zip(first_command("README.md"), first_command("README.zh.md"), strict=True)
    assert [chinese.isascii() for english, chinese in pairs if english != chinese] == [False]


@pytest.mark.local_model
@pytest.mark.timeout(600)
def test_the_readme_command_runs_on_a_real_model(tmp_path):
    words = first_command("README.md")
    words = words[words.index("dagflow") + 1 :]
    done = subprocess.run(
        [*COMMAND, *words, "--id", "r"], cwd=tmp_path, env=environment(), capture_output=True
    )
    assert done.returncode in (0, 4), done.stderr.decode()  # A small model may run out of tokens.
    assert done.stdout.strip()
    assert "aggregate" in (tmp_path / "run.dot").read_text(encoding="utf-8")
    records = Run.load(tmp_path / ".dagflow/runs.db", "r").nodes.values()
    planned = next(r for r in records if r.metadata.get("role") == "planner")
    plan = Plan.parse(json.dumps(planned.value))
    steps = {record.name: record for record in records if record.kind == "step"}
    assert steps.keys() == {step.id for step in plan.steps}
    assert any(record.status == "succeeded" for record in steps.values())
    for step in plan.steps:
        if (started := steps[step.id].started) is not None:
            assert started >= max([planned.ended, *(steps[need].ended for need in step.needs)])
