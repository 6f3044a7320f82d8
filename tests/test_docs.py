"""The examples in the docs run, and their links lead somewhere.

Plain `python` blocks run in order, page by page. A block with a second word has a test of its own.
"""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.cli import ROOT, environment
from tests.support.model_server import ModelServer, wants_plan
from tests.support.temporal import Server, free_port, workers

PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])


def examples(page, kind="python"):
    text = page.read_text(encoding="utf-8")
    return "\n".join(re.findall(rf"^```{kind}\n(.*?)^```$", text, re.M | re.S))


def execute(command, text, folder, **env):
    assert text
    script = folder / "example.py"
    script.write_text(text, encoding="utf-8")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    env = environment(OPENAI_API_KEY="dummy", PATH=path, **env)
    done = subprocess.run([*command, script], cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path):
    execute([sys.executable], examples(page), tmp_path)


@pytest.mark.parametrize("page", ["docs/cli.md", "README.zh.md"])
@pytest.mark.long
def test_a_command_line_session_runs(page, tmp_path, program):
    shutil.copytree(ROOT / "graphs", tmp_path / "graphs")
    execute([program("bash"), "-e"], examples(ROOT / page, "sh session"), tmp_path)
    assert len([*tmp_path.glob("*.html"), *tmp_path.glob("*.dot")]) == 2


@pytest.mark.parametrize("page", ["README.md", "README.zh.md"])
def test_the_readmes_team_runs_and_a_second_time_only_resumes(page, tmp_path):
    steps = [{"prompt": "Look.", "worker": "scout"}, {"prompt": "Cook.", "worker": "cook"}]
    text = examples(ROOT / page, "python team")
    with ModelServer(lambda body: {"steps": steps} if wants_plan(body) else "Tea.") as server:
        for _ in range(2):
            assert execute([sys.executable], text, tmp_path, OPENAI_BASE_URL=server.url) == "Tea.\n"
    assert len(server.requests) == 4
    assert "scout" in (tmp_path / "picnic.html").read_text(encoding="utf-8")


def test_the_readmes_give_the_same_figures():
    def figures(page):
        rows = re.findall(r"^\|[^|]*\|( \d.*)", (ROOT / page).read_text(encoding="utf-8"), re.M)
        return [re.findall(r"\d(?:[\d.,]*\d)?", row) for row in rows]

    assert figures("README.md") == figures("README.zh.md") != []


def test_the_service_session_runs(tmp_path, program):
    program("curl")
    shutil.copytree(ROOT / "graphs", tmp_path / "graphs")
    session = examples(ROOT / "docs/service.md", "sh service").replace("8000", str(free_port()))
    guarded = f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{session}"
    assert '"answer": "We have mended it."' in execute([program("bash"), "-e"], guarded, tmp_path)


@pytest.mark.long
def test_the_cluster_example_runs(tmp_path, program):
    with Server(program("temporal"), tmp_path) as server:
        text = examples(ROOT / "docs/cluster.md", "python cluster")
        text = text.replace("localhost:7233", server.address)
        (tmp_path / "example.py").write_text(text)
        with workers(server.address, tmp_path, "--graph", "example.py"):
            execute([sys.executable], text, tmp_path)


def test_the_langgraph_example_runs_apart_from_the_project(tmp_path, program):
    pins = (ROOT / "benchmarks/requirements.txt").read_text().split()
    command = [program("uv"), "run", "--no-project", "--isolated", "--python", sys.executable]
    command += [f"--with={pin}" for pin in pins if pin.startswith("langgraph")]
    execute(command, examples(ROOT / "docs/langgraph.md", "python langgraph"), tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    for file, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)', prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
