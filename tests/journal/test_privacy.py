"""Who can read a journal, and what is left of a user who has been erased."""

import shutil

import pytest

from dagflow import Agent, GraphError, Run, Threads, erase, run
from dagflow.models import FakeModel, Recorded, ToolCall
from dagflow.workers import Facts, memory_tools
from tests.support.cli import ROOT, dagflow


def test_only_its_owner_reads_a_new_journal_or_recording_and_git_ignores_the_folder(tmp_path):
    files = tmp_path / ".dagflow/runs.db", tmp_path / "calls.jsonl"
    run(Agent("a", model=Recorded(files[1], FakeModel(["Hi."])))("Hi."), journal=files[0])
    assert [file.stat().st_mode & 0o777 for file in files] == [0o600] * 2
    assert (tmp_path / ".dagflow/.gitignore").read_text() == "*\n"


def chat(journal, user, *prompts):
    def reply(request):
        if request.messages[-1].role == "user" and "has" in request.prompt:
            return ToolCall(name="remember", arguments={"fact": request.prompt})
        return "Noted."

    agent = Agent("a", model=FakeModel(reply), tools=memory_tools(user), cache=True)
    for number, prompt in enumerate(prompts):
        tags = {} if number else {"user": user}
        run(agent(prompt, thread=f"with {user}"), journal=journal, id=f"{user}{number}", tags=tags)


def test_a_user_is_erased_with_their_threads_runs_and_facts(journal, tmp_path):
    chat(journal, "lin", "Lin has quokkapox. " * 30, "Thanks.")
    chat(journal, "ada", "Ada has zebrafever.")
    told = dagflow(
        "erase", "--tag", "user=lin", "--scope", "lin", "--journal", journal, cwd=tmp_path
    ).stderr
    assert "2 runs, 1 thread and 1 fact" in told
    assert [record.id for record in Run.list(journal)] == ["ada0"]
    assert (Threads(journal).names(), len(Facts(journal, "ada").read())) == (["with ada"], 1)
    if not isinstance(journal, str):
        left = b"".join(file.read_bytes() for file in tmp_path.glob("runs.db*") if file.is_file())
        assert (b"quokka" in left, b"zebrafever" in left) == (False, True)
    with pytest.raises(GraphError, match="say what to erase"):
        erase(journal)


def test_a_thread_of_an_earlier_release_takes_its_runs(tmp_path):
    journal = shutil.copy(ROOT / "tests/samples/operations-v2.db", tmp_path)
    gone = erase(journal, thread=Threads(journal).names()[0])
    assert gone.threads == 1 and gone.runs >= 1
