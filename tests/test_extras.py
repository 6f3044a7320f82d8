import ast
import re
import shlex
import sys
import tomllib
from importlib import metadata

import pytest

from dagflow import Agent, DagflowError, Run, run
from dagflow._cli import app
from dagflow.cluster import Temporal, serve
from dagflow.models import AnthropicModel, FakeModel, LocalModel
from dagflow.workers import coder, mcp_tools
from tests.support.cli import ROOT
from tests.support.teams import worker

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
DECLARED = [*PROJECT["dependencies"], *(each for extra in EXTRAS.values() for each in extra)]


def names(requirements):
    return {re.sub("[_.]", "-", re.split(r"[>\[]", each)[0].lower()) for each in requirements}


def imported():
    for path in (ROOT / "dagflow").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Import(aliases):
                    yield from (alias.name for alias in aliases)
                case ast.ImportFrom(name) | ast.Call(ast.Name("require"), [ast.Constant(name), _]):
                    yield name


def test_each_imported_package_is_declared_with_a_lower_bound():
    # pydantic pins its core.
    ours = sys.stdlib_module_names | {"dagflow", "pydantic_core", "annotationlib"}  # New in 3.14.
    modules = {name.partition(".")[0] for name in imported()} - ours
    providers = metadata.packages_distributions()
    assert {"openai", "pypdf"} < modules
    assert [module for module in modules if not names(providers[module]) & names(DECLARED)] == []
    assert [each for each in DECLARED if ">=" not in each] == []


def ask_anthropic():
    run(Agent("a", model=AnthropicModel("m", base_url="http://127.0.0.1:9"))("Hello."))


def ask_local_model():
    run(Agent("a", "Answer.", model=LocalModel())("Hello."))


@pytest.mark.parametrize(
    ("extra", "module", "use"),
    [
        ("anthropic", "anthropic", ask_anthropic),
        ("local", "xllamacpp", ask_local_model),
        ("workers", "coverage", lambda: coder(FakeModel([]), allow_code=True)),
        ("mcp", "mcp", lambda: mcp_tools(["never-started"])),
        ("mcp", "prometheus_client", lambda: app(["mcp", "--port", "0"], standalone_mode=False)),
        ("postgres", "psycopg", lambda: Run.list("postgresql:///never_reached")),
        ("serve", "fastapi", lambda: serve(worker())),
        ("temporal", "temporalio", Temporal),
    ],
)
def test_a_missing_extra_names_its_packages_and_this_python(extra, module, use, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DagflowError, match=f"the '{extra}' extra") as raised:
        use()
    words = shlex.split(re.search("run: (.*)", str(raised.value))[1])
    assert sys.executable in words
    assert names(words) - {"uv", "-m", "pip", "install", "--python"} == names(
        [*EXTRAS[extra], sys.executable]
    )


def test_without_the_widget_a_notebook_gets_a_still_picture_and_the_command(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "anywidget", None)
    job = Run(worker()("Go.", {}))
    job.result()
    with pytest.warns(UserWarning, match="the 'notebook' extra; run: .*pip install .*anywidget"):
        job._ipython_display_()
    assert "image/svg+xml" in capsys.readouterr().out
