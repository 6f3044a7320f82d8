"""`--input`, and team files whose steps call tools."""

import json

import pytest

from dagflow._launch.inputs import read_inputs
from tests.cli.test_running import on
from tests.support.cli import ROOT
from tests.support.files import png
from tests.support.model_server import ModelServer, prompt_of, wants_plan
from tests.workers.parts import pdf


def one_step(body):
    return {"steps": [{"prompt": "", "skills": ["write"]}]} if wants_plan(body) else "Done."


@pytest.mark.long
def test_text_pictures_pdfs_and_stdin_reach_the_step_after_the_files_are_gone(cli, tmp_path):
    files = {"笔记.txt": "\ufeff潮汐\r\nebb\r\n".encode(), "a.png": png(), "b.pdf": pdf("Neaps")}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    flags = [word for name in [*files, "-"] for word in ("--input", name)]
    with ModelServer(one_step) as server:
        words = ["run", "Sum up.", *flags, "--id", "r", "--budget-calls", "1"]
        cli(*words, stdin="piped", env=on(server), expect=1)
        for name in files:
            (tmp_path / name).unlink()
        assert cli("resume", "r", "--budget-calls", "2", env=on(server)).stdout == "Done.\n"
    planner, writer = (json.dumps(body, ensure_ascii=False) for body in server.requests)
    assert "a.png" in planner
    assert "base64" not in planner
    for part in ("\\n潮汐\\nebb\\n</input>", "piped", "image/png;base64", "application/pdf;base64"):
        assert part in writer


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (None, "No such file"),
        (b" \n", "it is empty"),
        (bytes(range(256)), "save it as UTF-8"),
        (b"PK\x03\x04word", "save it as text or as a PDF"),
        (b"a" * 20_000_001, "larger than 20 MB"),
    ],
    ids=["missing", "blank", "binary", "office", "large"],
)
@pytest.mark.long
def test_a_file_that_cannot_be_used_is_named_before_any_run_starts(data, says, cli, tmp_path):
    if data is not None:
        (tmp_path / "x.txt").write_bytes(data)
    stderr = cli("run", "Go.", "--model", "m", "--input", "x.txt", expect=2).stderr
    assert says in " ".join(stderr.split())
    assert "x.txt" in stderr
    assert not (tmp_path / ".dagflow").exists()


def test_a_local_model_gets_a_pdfs_text_and_namesakes_go_by_their_paths(tmp_path):
    paths = [str(tmp_path / folder / "r.pdf") for folder in "ab"]
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "r.pdf").write_bytes(pdf(f"Report {folder}"))
    assert read_inputs(paths, text_only=True) == {paths[0]: "Report a", paths[1]: "Report b"}


@pytest.mark.long
def test_a_team_file_may_have_only_tools_and_a_plan_is_checked_against_them(cli, tmp_path):
    tools = [f"{ROOT}/graphs/towns.py:{name}" for name in ("list_towns", "population")]
    (tmp_path / "team.yaml").write_text(f"version: 2\ntools: {json.dumps(tools)}")
    (tmp_path / "town.txt").write_text("Bel\n")
    step = "- {tool: population, inputs: town.txt, arguments: {%s: {$from: town.txt}}}"
    (tmp_path / "bad.yaml").write_text(step % "city")
    (tmp_path / "plan.yaml").write_text(step % "town")
    assert "wrong arguments" in cli("check", "bad.yaml", "--team", "team.yaml", expect=2).stderr
    with ModelServer(prompt_of) as server:
        words = ["run", "--plan", "plan.yaml", "--team", "team.yaml"]
        assert "'town.txt'" in cli(*words, env=on(server), expect=2).stderr
        answer = cli(*words, "--input", "town.txt", env=on(server)).stdout
    assert 'population(town="Bel") = 700' in answer
