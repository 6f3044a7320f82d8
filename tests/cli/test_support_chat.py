"""The support chat in graphs/, as two customers use it from many processes."""

import json
import shutil
import subprocess
import sys

import pytest

from dagflow import Run, Threads
from dagflow.workers import Facts
from tests.cli.test_running import on
from tests.support.cli import ROOT, dagflow
from tests.support.model_server import ModelServer, Reply
from tests.support.service import serving

CHAT = ROOT / "graphs/support_chat.py"
FLAGS = ["--graph", CHAT, "--deps", CHAT]


@pytest.mark.long
def test_two_customers_chat_over_many_processes_and_never_meet(tmp_path):
    def command(*words, expect=0):
        done = dagflow(*words, cwd=tmp_path, expect=expect)
        return done.stderr if expect else done.stdout.strip()

    def say(user, text, *flags, expect=0):
        return command("run", text, *FLAGS, "--user", user, *flags, expect=expect)

    say("ada", "Remember that I like email.")
    assert "Paused" in say("ada", "Refund 1001.", "--id", "refund", expect=3)
    assert "email" not in say("lin", "What do you know about me?")
    assert "other tags" in say("lin", "Refund 1001.", "--id", "refund", expect=2)
    forgetful = ["run", "Refund 1001.", "--graph", CHAT, "--tag", "user=ada", "--id", "refund"]
    assert "started with deps" in command(*forgetful, expect=2)
    command("approve", "refund")
    assert command("resume", "refund") == "(scripted) Refunded a router to ada."
    assert "I like email" in say("ada", "What do you know about me?", "--thread", "new")
    assert "to yourself" in say("lin", "My card is 4000 0000 0000 0002.")

    assert json.loads(command("threads", "--json")) == ["lin/chat", "ada/new", "ada/chat"]
    assert "refund: Refunded a router" in command("threads", "ada/chat")
    journal = tmp_path / ".dagflow/runs.db"
    lins = [message.content for message in Threads(journal).read("lin/chat")]
    assert [text for text in lins if "4000" in text] == ["My card is 4000 0000 0000 0002."]
    assert command("memory", "ada") == "1: Remember that I like email."
    command("memory", "ada", "--delete")
    command("threads", "ada/chat", "--delete")
    assert (Facts(journal, "ada").read(), Threads(journal).names()) == ({}, ["lin/chat", "ada/new"])


# A fork stands in for each new process, so that a death at every commit takes little time.
KILLED_AT_EACH_COMMIT = """
import itertools, os, runpy, sqlite3, sys
from dagflow import Paused, Run
chat = runpy.run_path(sys.argv[1])

def turns(journal):
    for id, text in enumerate(["Remember 潮汐.", "Refund 1001.", "Thanks."]):
        deps = chat["deps"](id, {"user": "ada"})
        turn = Run(chat["graph"](text), journal=journal, id=str(id), deps=deps, user="ada")
        try:
            turn.result()
        except Paused:
            turn.approve(turn.waiting[0].id)
            turn.result()

def dying(*args, connect=sqlite3.connect, **options):
    def watch(statement):
        if statement == "COMMIT" and next(commits) == fatal:
            os._exit(9)
    db = connect(*args, **options)
    db.set_trace_callback(watch)
    return db

def in_a_new_process(journal, connect):
    if not os.fork():
        sqlite3.connect = connect
        turns(journal)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.wait()[1])

turns("first.db")  # This loads the modules that each fork needs.
for fatal in itertools.count():
    commits = itertools.count()
    if in_a_new_process(f"{fatal}.db", dying) != 9:
        break
    assert in_a_new_process(f"{fatal}.db", sqlite3.connect) == 0
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.long
def test_killed_at_any_commit_it_loses_and_doubles_no_turn(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_AT_EACH_COMMIT, CHAT], cwd=tmp_path, check=True)
    journals = [*tmp_path.glob("*.db")]
    assert len(journals) > 20
    for journal in journals:
        thread = Threads(journal).read("ada/chat")
        assert " ".join(m.role[0] for m in thread) == "u a t a u a t a u a", journal
        assert thread[-1].content == "(scripted) Remember 潮汐. | Refund 1001. | Thanks."
        assert [*Facts(journal, "ada").read().values()] == ["Remember 潮汐."]


@pytest.mark.long
def test_the_chat_runs_through_the_service_and_over_its_restart(tmp_path):
    def turn(user, text, **more):
        return {"graph": "support_chat", "goal": text, "user": user} | more

    with serving(tmp_path, *FLAGS) as service:
        refund = service.submit(**turn("ada", "Refund 1001.", thread="潮/1"))
        assert service.stopped(refund)["status"] == "paused"
        theft = service.submit(**turn("lin", "Refund 1001."))
        assert service.stopped(theft)["status"] == "paused"
        stranger = service.post("/runs", json=turn("eve", "Hello"))
        assert (stranger.status_code, "deps cannot be made" in stranger.text) == (422, True)
    with serving(tmp_path, *FLAGS) as service:
        wrong = service.post(f"/runs/{theft}/approve", json={"value": {"order": "mine"}})
        assert wrong.status_code == 422
        service.post(f"/runs/{theft}/approve", json={"value": {"order": 1002}}).raise_for_status()
        service.post(f"/runs/{refund}/approve").raise_for_status()
        assert service.result(refund)["answer"] == "(scripted) Refunded a router to ada."
        assert "no order 1002" in service.result(theft)["answer"]
        assert sorted(service.get("/threads").json()) == ["ada/潮/1", "lin/chat"]
        roles = [message["role"] for message in service.get("/threads/ada/潮/1").json()]
        assert roles == ["user", "assistant", "tool", "assistant"]
        assert service.delete("/threads/lin/chat").json() == {"turns": 1}
        assert service.get("/threads", headers={"Authorization": ""}).status_code == 401


@pytest.mark.long
def test_a_team_file_takes_a_thread_and_a_tool_that_waits_for_a_person(tmp_path):
    entry = {"name": "a", "instructions": "Help.", "tools": [f"{CHAT}:refund"], "on_reject": "Tell"}
    team = {"version": 2, "pattern": "handoffs", "workers": [entry]}
    (tmp_path / "team.yaml").write_text(json.dumps(team))
    with ModelServer([Reply(calls=[("refund", {"order": 1001})]), "Sorry."]) as server:
        flags = ["--team", "team.yaml", "--thread", "t", "--id", "r"]
        dagflow("run", "Refund me.", *flags, cwd=tmp_path, env=on(server), expect=3)
        dagflow("reject", "r", "--reason", "too late", cwd=tmp_path)
        assert dagflow("resume", "r", cwd=tmp_path, env=on(server)).stdout == "Sorry.\n"
    assert "too late" in Threads(tmp_path / ".dagflow/runs.db").read("t")[2].content


@pytest.mark.long
def test_a_job_and_a_submission_of_version_2_go_on(tmp_path):
    (tmp_path / ".dagflow").mkdir()
    journal = shutil.copy(ROOT / "tests/samples/launches-v2.db", tmp_path / ".dagflow/runs.db")
    shutil.copy(ROOT / "tests/samples/launches_v2.py", tmp_path)
    flags = ["--graph", "launches_v2.py", "--deps", "launches_v2.py"]
    dagflow("approve", "job", cwd=tmp_path)
    assert dagflow("resume", "job", cwd=tmp_path).stdout == "ada in t\n"
    with serving(tmp_path, *flags) as service:
        (id,) = [run["id"] for run in service.get("/runs").json() if run["id"] != "job"]
        service.post(f"/runs/{id}/approve").raise_for_status()
        service.stopped(id)
    assert Run.load(journal, id).result() == "lin in t"


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--tag", "user"], "NAME=VALUE"),
        (["--deps", f"{CHAT}:orders"], "def deps(id, tags)"),
        (["--deps", CHAT], "tags []: KeyError: 'user'"),
    ],
)
@pytest.mark.long
def test_bad_deps_and_tags_are_explained(flags, problem, tmp_path):
    assert problem in dagflow("run", "--graph", CHAT, *flags, cwd=tmp_path, expect=2).stderr


def test_with_no_deps_it_says_what_is_missing(tmp_path):
    assert "give --deps" in dagflow("run", "--graph", CHAT, cwd=tmp_path, expect=1).stderr
