import signal
import subprocess
import sys

import pytest

from dagflow import Plan, Run, Step, Team, run
from dagflow.models import FakeModel, ToolCall
from dagflow.patterns import handoffs, mesh
from dagflow.workers import coder, researcher, reviewer
from tests.support.cli import ROOT
from tests.workers import killed
from tests.workers.parts import FINE, MENDED, TESTS, blocks, cites


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    (folder / "a.txt").write_text("The Moon.")
    done = subprocess.run([sys.executable, "-m", killed.__name__, folder], cwd=ROOT, timeout=120)
    assert done.returncode == -signal.SIGKILL
    (folder / "a.txt").unlink()  # So that only the journal has it.
    return folder


@pytest.mark.parametrize(
    ("name", "tool", "again", "text"),
    [
        ("researcher", "search_docs", ["model"], "Summary. [a.txt]"),
        ("coder", "pytest", ["model", "pytest"], "Tests: 1 passed, 0 failed."),
        ("reviewer", "ruff", ["model"], "line 1: F401"),
    ],
)
def test_a_killed_worker_resumes_without_repeating_a_tool(name, tool, again, text, folder):
    journal = folder / f"{name}.db"
    done = {id: r.name for id, r in Run.load(journal, "r").nodes.items() if r.status == "succeeded"}
    job = Run(killed.graphs(folder, lambda reply: reply)[name], journal=journal, id="r")
    assert text in str(job.result())
    assert tool in done.values()
    tasks = {id: record for id, record in job.nodes.items() if record.kind == "task"}
    assert [record.name for id, record in tasks.items() if id not in done] == again
    assert all(tasks[id].attempts == 1 for id in tasks if id in done)
    assert tool in job.to_dot()


def specialists():
    return [
        researcher(FakeModel(lambda request: "Facts.")),
        coder(FakeModel(lambda request: blocks(MENDED, TESTS))),
        reviewer(FakeModel(lambda request: FINE)),
    ]


@pytest.mark.parametrize(
    ("prompt", "name", "limit"),
    [
        ("Research the market", "researcher", 3),
        ("调研市场", "researcher", 3),
        ("Implement a parser", "coder", 2),
        ("实现登录", "coder", 2),
        ("Review the draft", "reviewer", 4),
        ("审查草稿", "reviewer", 4),
    ],
)
def test_keywords_route_a_step_and_its_latency_is_measured(prompt, name, limit):
    workers = specialists()
    run(Team(workers, model=FakeModel([])).execute(Plan(steps=[Step(id="a", prompt=prompt)])))
    assert [(w.name, w.limit) for w in workers if w.latency is not None] == [(name, limit)]


@pytest.mark.parametrize("say", [str, lambda text: FINE | {"suggestions": [text]}])
def test_a_specialist_can_have_the_plan_changed(say):
    blocked = reviewer(FakeModel([say("REPLAN: there is nothing to review")]))
    planner = FakeModel([{"steps": [{"id": "b", "prompt": "Write it.", "skills": ["code"]}]}])
    echo = FakeModel(lambda request: request.prompt)
    team = Team([blocked, specialists()[1]], planner=planner, aggregator=echo, replans=1)
    answer = run(team.execute(Plan(steps=[Step(id="a", prompt="Look.", skills=["review"])])))
    assert "nothing to review" in planner.requests[0].prompt
    assert MENDED in answer.content and "nothing to review" in answer.content


def test_specialists_hand_off_and_ask_peers(tmp_path):
    (tmp_path / "a.txt").write_text("The mean.")
    front = researcher(FakeModel([ToolCall(name="transfer_to_coder")]), docs=tmp_path)
    reply = run(handoffs({front: [specialists()[1]]})("The mean"))
    assert (reply.name, MENDED in reply.content) == ("coder", True)

    ask = ToolCall(name="ask_peer", arguments={"peer": "reviewer", "question": "Is it fine?"})
    model = FakeModel([ask, cites("a.txt")])
    reply = run(mesh([researcher(model, docs=tmp_path), specialists()[2]])("The mean"))
    assert ("Approved" in model.requests[1].prompt, "[a.txt]" in reply.content) == (True, True)
