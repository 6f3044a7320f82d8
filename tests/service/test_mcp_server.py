"""`dagflow mcp` as a real process, through the official client."""

import json
import re
import shlex
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from mcp_types import ElicitResult

from dagflow import Run
from tests.support.cli import COMMAND, dagflow, environment, listening
from tests.support.service import eventually

pytestmark = pytest.mark.anyio
CALLED = Path(__file__).with_name("called.py")
TOOLS = ["parrot", "broken", "team", "price", "noisy", "staged", "publish", "pair", "ready"]
SERVER = [*COMMAND, "mcp", *(word for name in TOOLS for word in ("--graph", f"{CALLED}:{name}"))]
both_protocols = pytest.mark.parametrize("mode", ["legacy", "auto"])


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    """The process, with its `url`, `token` and `folder`."""
    folder, command = tmp_path_factory.mktemp("mcp"), [*SERVER, "--port", "0", "--tag", "by=mcp"]
    with listening(command, cwd=folder, says="Serving on http://127.0.0.1:") as process:
        process.url, process.folder = f"{process.url}/mcp", folder
        process.token = process.stderr.readline().split()[-1]
        yield process


@asynccontextmanager
async def connected(http, **options):
    headers = {"Authorization": f"Bearer {http.token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60) as sender,
        Client(streamable_http_client(http.url, http_client=sender), **options) as client,
    ):
        yield client


def run_in(folder, id):
    return Run.load(folder / ".dagflow/runs.db", id)


def answering(*answers):
    async def answer(_context, form):
        answer.asked.append(form.message)
        return answers[len(answer.asked) - 1]

    answer.asked = []
    return answer


async def cancelled_midway(client, folder):
    ids = []

    async def leave(_done, _total, message):
        ids.append(message.split()[1].rstrip(":"))
        scope.cancel()

    with anyio.CancelScope() as scope:
        await client.call_tool("staged", {"gate": "never"}, progress_callback=leave)
    await anyio.to_thread.run_sync(eventually, lambda: run_in(folder, ids[0]).status == "cancelled")


async def test_a_graphs_parameters_are_its_tools_schema(http):
    async with connected(http) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert [*tools] == [*TOOLS, "wait_for_run"]
        schema = tools["price"].input_schema
        assert (tools["price"].description, schema["required"]) == ("Price an order.", ["order"])
        assert [*schema["properties"]] == ["order", "each"]
        assert schema["properties"]["order"]["description"] == "What is bought."
        priced = await client.call_tool("price", {"order": {"item": "tea", "count": 3}})
        assert (priced.content[0].text, priced.structured_content["value"]) == ("6.0", 6)
        assert run_in(http.folder, priced.structured_content["id"]).tags == {"by": "mcp"}


async def test_a_team_or_an_agent_takes_a_goal(http):
    async with connected(http) as client:
        answer = await client.call_tool("team", {"goal": "Work in ."})
        assert (answer.content[0].text, answer.is_error) == ("One two.", False)
        assert answer.structured_content["usage"]["calls"] == 10
        answer = await client.call_tool("parrot", {"goal": "Read.", "context": {"a": "A note."}})
        assert "A note." in answer.content[0].text


async def test_bad_arguments_and_failures_are_told_to_the_model(http):
    async with connected(http) as client:
        for name, arguments, told in [
            ("price", {"order": {"count": "many"}}, "order.item"),
            ("price", {"order": {"item": "tea"}, "model": "x"}, "model"),
            ("ready", {"x": 1}, "'x' was unexpected"),
            ("team", {}, "'goal' is a required property"),
            ("team", {"goal": " "}, "the goal is empty"),
            ("broken", {"goal": "Go."}, "no good"),
            ("wait_for_run", {"id": "absent"}, "there is no run 'absent'"),
        ]:
            result = await client.call_tool(name, arguments)
            assert result.is_error and told in result.content[0].text
        with pytest.raises(MCPError, match="the tools are: parrot"):
            await client.call_tool("absent", {})


def test_http_needs_the_token(http):
    assert httpx2.post(http.url, json={}).status_code == 401
    headers = {"Authorization": f"Bearer {http.token}"}
    assert httpx2.get(http.url.replace("/mcp", "/runs"), headers=headers).status_code == 404


@both_protocols
async def test_progress_is_reported_and_a_cancelled_call_cancels_its_run(http, mode):
    seen = []

    async def note(done, total, _message):
        seen.append((done, total))
        (http.folder / mode).touch()

    async with connected(http, mode=mode) as client:
        result = await client.call_tool("staged", {"gate": mode}, progress_callback=note)
        assert result.content[0].text == "passed"
        assert seen[0][0] < 2 and seen == sorted({*seen}) and seen[-1] == (2, 2)
        await cancelled_midway(client, http.folder)


@both_protocols
async def test_approvals_are_put_to_the_user(http, mode):
    accept, decline = ElicitResult(action="accept"), ElicitResult(action="decline")
    edit = ElicitResult(action="accept", content={"value": "edited"})
    user = answering(edit, accept, decline, ElicitResult(action="cancel"), accept, accept)
    async with connected(http, mode=mode, elicitation_callback=user) as client:
        assert (await client.call_tool("publish", {"text": "draft"})).content[0].text == "EDITED"
        assert user.asked == ["Right?\n\ndraft", "Publish?\n\nedited"]
        declined = await client.call_tool("publish", {"text": "draft"})
        assert declined.is_error and "the user declined" in declined.content[0].text
        put_off = (await client.call_tool("publish", {"text": "later"})).structured_content
        assert put_off["status"] == "paused"
        result = await client.call_tool("wait_for_run", {"id": put_off["id"]})
        assert result.content[0].text == "LATER"


@both_protocols
async def test_declining_several_approvals_at_once_gives_the_runs_own_end(http, mode):
    user = answering(*[ElicitResult(action="decline")] * 2)
    async with connected(http, mode=mode, elicitation_callback=user) as client:
        result = await client.call_tool("pair", {})
        assert result.is_error and "the user declined" in result.content[0].text
        assert result.structured_content["status"] == "failed"


async def test_with_no_elicitation_a_pause_is_told_with_the_way_on(http, tmp_path):
    async with connected(http) as client:
        asking = await client.call_tool("publish", {"text": "draft"})
        assert "Right?\n\ndraft" in asking.content[0].text and not asking.is_error
        assert f"dagflow approve {asking.structured_content['id']} " in asking.content[0].text
        paused = await client.call_tool("ready", {})
        command = re.search("Send with: dagflow (.*)", paused.content[0].text)[1]
        dagflow(*shlex.split(command.replace("VALUE", "5")), cwd=tmp_path)
        result = await client.call_tool("wait_for_run", {"id": paused.structured_content["id"]})
        assert result.structured_content["value"] == 5


@pytest.mark.long
async def test_over_stdio_what_a_task_prints_stays_out_of_the_protocol(tmp_path):
    async def note_faults(message):
        faults.extend([message] if isinstance(message, Exception) else [])

    faults, user = [], answering(*[ElicitResult(action="accept")] * 2)
    server = StdioServerParameters(command=SERVER[0], args=SERVER[1:], cwd=tmp_path)
    options = {"elicitation_callback": user, "message_handler": note_faults}
    async with Client(server, **options) as client:
        assert (await client.call_tool("noisy", {"text": "é"})).content[0].text == "é?"
        assert (await client.call_tool("publish", {"text": "a"})).content[0].text == "A"
        await cancelled_midway(client, tmp_path)
    assert faults == []


@pytest.mark.parametrize("leave", [lambda p: p.stdin.close(), lambda p: p.terminate()])
@pytest.mark.long
def test_a_stdio_client_that_leaves_ends_the_server_and_its_runs(tmp_path, leave):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    call = {"name": "staged", "arguments": {"gate": "never"}, "_meta": {"progressToken": 1}}
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(SERVER, cwd=tmp_path, env=environment(), text=True, **pipes) as process:
        for id, (method, params) in enumerate({"initialize": hello, "tools/call": call}.items()):
            request = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
            print(json.dumps(request), file=process.stdin, flush=True)
            assert "error" not in json.loads(process.stdout.readline())
        leave(process)
        assert process.wait(30) == 0
    assert [run.status for run in Run.list(tmp_path / ".dagflow/runs.db")] == ["cancelled"]


@both_protocols
async def test_a_long_run_outlasts_its_call_and_is_waited_for(mode, tmp_path):
    (tmp_path / "hasty.py").write_text(
        "from dagflow._service.mcp import calls\nfrom tests.service.called import staged\n"
        "calls._LONGEST_CALL = 0\n"
    )
    words = [*COMMAND[1:], "mcp", "--graph", "hasty.py:staged"]
    env = environment() | {"PYTHONPATH": str(CALLED.parents[2])}
    server = StdioServerParameters(command=str(COMMAND[0]), args=words, cwd=tmp_path, env=env)
    async with Client(server, mode=mode) as client:
        first = await client.call_tool("staged", {"gate": "open"})
        id = first.structured_content["id"]
        told = await client.call_tool("wait_for_run", {"id": id})
        for each in (first, told):
            assert not each.is_error and f"wait_for_run with the id {id}" in each.content[0].text
        (tmp_path / "open").touch()
        while told.structured_content["status"] in ("pending", "running"):
            told = await client.call_tool("wait_for_run", {"id": id})
    assert told.content[0].text == "passed"
