"""The examples in docs/integrations.md run."""

import json
import shlex
import sys

import anyio
import pytest
from mcp import Client, StdioServerParameters
from mcp_types import ElicitResult

from tests.support.cli import ROOT
from tests.support.service import serving
from tests.test_docs import examples, execute

PAGE = ROOT / "docs/integrations.md"
UNDER_A_SMALLER_BUDGET = """
from dagflow import RunError

assert job.usage.by_worker["writer"].calls == 1 and job.usage.by_worker["writer"].tokens > 0
try:
    Run(team("Explain tides."), budget=Budget(calls=3)).result()
except RunError as error:
    print(error)
"""


@pytest.mark.long
def test_the_chat_example_runs(tmp_path):
    (tmp_path / "shop.py").write_text(examples(PAGE, "python shop"))
    export, serve = map(shlex.split, examples(PAGE, "sh chat").splitlines())
    with serving(tmp_path, *serve[2:-2], token=export[1].partition("=")[2]) as service:
        client = examples(PAGE, "python chat").replace("8000", str(service.base_url.port))
        assert execute([sys.executable], client, tmp_path) == "(scripted) At nine."


@pytest.mark.long
def test_the_mcp_settings_start_a_server(tmp_path):
    (tmp_path / "shop.py").write_text(examples(PAGE, "python shop"))
    settings = examples(PAGE, "json mcp").replace("/path/to/.venv", sys.prefix)
    server = json.loads(settings.replace("/path/to", str(tmp_path)))["mcpServers"]["shop"]

    async def accept(_context, _form):
        return ElicitResult(action="accept")

    async def refund():
        parameters = StdioServerParameters(**server)
        async with Client(parameters, mode="legacy", elicitation_callback=accept) as client:
            return await client.call_tool("refund", {"order": "A7", "dollars": 5})

    assert anyio.run(refund).content[0].text == "Refunded $5.00 for A7."


@pytest.mark.long
def test_other_libraries_workers_count_in_usage_and_budgets(tmp_path, program):
    pins = (ROOT / "benchmarks/requirements.txt").read_text().split()
    pins = [*(pin for pin in pins if pin.startswith("langgraph==")), "pydantic-ai-slim==2.84.0"]
    # They go into a passing layer over this environment.
    command = [program("uv"), "run", "--no-project", "--python", sys.executable]
    command += [f"--with={pin}" for pin in pins]
    script = examples(PAGE, "python workers") + UNDER_A_SMALLER_BUDGET
    done, refused, *_ = execute(command, script, tmp_path).splitlines()
    assert done == "(scripted) Tides. 4 320"
    assert "the budget is 3 calls: 3 are spent" in refused
