import json

import pytest

from dagflow import Run
from tests.support.model_server import ModelServer, error, prompt_of, wants_plan
from tests.support.teams import plan, proposal, step, team, worker

ROLES = [
    {"name": "乐观者", "instructions": "Argue for it: {always} # really"},
    {"name": "no", "instructions": "Find what could go wrong."},
]
CHAIN = plan(step("a"), step("b", "a"))


def on(server):
    return ["--model", "m", "--base-url", server.url]


def kinds(done):
    return {finding["kind"] for finding in json.loads(done.stdout)["findings"]}


def test_flags_give_the_answers(cli):
    assert cli("advise", "--dynamic").stdout.startswith("Pattern: mesh\n")
    done = cli("advise", "--perspectives", "--consensus", "--priority", "Cost", "--json")
    advice = json.loads(done.stdout)
    assert (advice["name"], advice["aggregator"][:4]) == ("parallel", "vote")


@pytest.mark.parametrize(
    "answer", ["has_clear_hierarchy", "needs_diverse_perspectives", "workflow_is_dynamic"]
)
@pytest.mark.long
def test_a_proposed_team_file_runs(answer, cli):
    def script(body):
        if prompt_of(body) == "Decide things":
            return proposal(ROLES, **{answer: True})
        if wants_plan(body):
            return {"steps": [{"prompt": "Q", "worker": "乐观者"}]}
        return "done"

    with ModelServer(script) as server:
        assert "乐观者" in cli("advise", "Decide things", "-o", "team.yaml", *on(server)).stdout
        assert cli("run", "Go?", "--team", "team.yaml", *on(server)).stdout.strip() == "done"
    briefs = [body["messages"][0]["content"] for body in server.requests]
    assert any(ROLES[0]["instructions"] in brief for brief in briefs)


@pytest.mark.long
def test_a_team_file_a_plan_and_a_run_are_reviewed_with_no_model(cli, tmp_path):
    twins = [{"name": name, "instructions": "Search the web."} for name in "ab"]
    (tmp_path / "team.yaml").write_text(json.dumps({"version": 1, "workers": twins}))
    assert "overlapping_workers" in kinds(cli("advise", "--review", "team.yaml", "--json"))

    CHAIN.save(tmp_path / "plan.yaml")
    done = cli("advise", "--review", "plan.yaml", "--team", "team.yaml", "--limit", 1, "--json")
    assert {"simpler_alternative", "bottleneck"} <= kinds(done)

    Run(team(worker()).execute(CHAIN), journal=tmp_path / "j.db", id="r").result()
    done = cli("advise", "--review", "r", "--journal", "j.db", env={"DAGFLOW_MODEL": "unused"})
    assert (
        "single point of failure: every path to the answer passes through 'team/a'" in done.stdout
    )


@pytest.mark.long
def test_a_model_adds_a_written_review_and_its_failure_is_exit_code_1(cli, tmp_path):
    CHAIN.save(tmp_path / "plan.json")
    with ModelServer(["Merge \x1b[2Jthem.", error(401, "wrong key")]) as server:
        words = ["advise", "--review", "plan.json", *on(server)]
        assert cli(*words).stdout.endswith("Merge \\x1b[2Jthem.\n")
        assert "wrong key" in cli(*words, expect=1).stderr


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["A job"], "no model is named"),
        (["-o", "new.yaml"], "describe the job"),
        (["A job", "-o", "mine.yaml"], "name a new file"),
        (["--review", "mine.yaml", "--dynamic"], "--review takes no"),
    ],
)
@pytest.mark.long
def test_flags_that_do_not_fit_are_refused_and_no_file_is_lost(words, says, cli, tmp_path):
    (tmp_path / "mine.yaml").write_text("mine")
    assert says in cli("advise", *words, expect=2).stderr
    assert (tmp_path / "mine.yaml").read_text() == "mine"
