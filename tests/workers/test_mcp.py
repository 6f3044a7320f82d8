import subprocess
import sys
from pathlib import Path

import pytest

from dagflow import Agent, DagflowError, File, GraphError, Run, arun, run
from dagflow.models import FakeModel, ToolCall
from dagflow.workers import mcp_tools
from tests.support.files import png

COMMAND = [sys.executable, Path(__file__).with_name("mcp_server.py")]
HEADERS = {"Authorization": "Bearer open-sesame"}


@pytest.fixture(scope="module")
def url():
    with subprocess.Popen([*COMMAND, "http"], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/mcp"
        finally:
            server.kill()


@pytest.fixture(scope="module")
def stdio():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", "sk-secret")
        with mcp_tools(COMMAND, env={"GIVEN": "yes"}) as tools:
            yield tools


@pytest.fixture(scope="module")
def http(url):
    with mcp_tools(url, headers=HEADERS) as tools:
        yield tools


def calling(tools, tool, **arguments):
    """An agent that makes one call, and answers with what it was told."""
    call = ToolCall(name=tool, arguments=arguments)
    model = FakeModel(lambda r: r.prompt if r.messages[-1].role == "tool" else call)
    return Agent("user", model=model, tools=tools)("Go.")


def told(tools, tool, **arguments):
    return str(run(calling(tools, tool, **arguments)))


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_tools_are_listed_called_and_journaled_in_one_session(transport, request, tmp_path):
    tools = request.getfixturevalue(transport)
    assert (tools[0].name, tools[0].description) == ("add", "Add a number to the running total.")
    before = int(told(tools, "add", number=0))
    for _ in range(2):  # The second time, from the journal.
        job = Run(calling(tools, "add", number=2), journal=tmp_path / "runs.db", id="r")
        assert str(job.result()) == str(before + 2)
    assert "'two' is not of type 'integer'" in told(tools, "add", number="two")
    assert "not today" in told(tools, "refuse")
    assert told(tools, "add", number=3) == str(before + 5)


@pytest.mark.anyio
async def test_tools_work_under_a_running_loop(url):
    with mcp_tools(url, headers=HEADERS, only=["variable"], prefix="env_") as tools:
        assert [tool.name for tool in tools] == ["env_variable"]
        assert str(await arun(calling(tools, "env_variable", name="NO_SUCH"))) == "unset"


def test_a_started_server_gets_only_the_variables_that_it_is_given(stdio):
    seen = [told(stdio, "variable", name=name) for name in ("GIVEN", "OPENAI_API_KEY")]
    assert seen == ["yes", "unset"]


def test_a_token_that_a_server_quotes_in_an_error_goes_no_further(http):
    assert told(http, "refuse", why="open-sesame has expired").endswith("... has expired")


def test_a_pattern_that_python_cannot_read_is_left_to_the_server(stdio):
    assert told(stdio, "greet", name="Åsa") == "Hello, Åsa"
    assert "should match pattern" in told(stdio, "greet", name="R2")


def test_text_and_data_both_arrive_even_against_the_schema_and_the_session_stays(stdio):
    total = told(stdio, "add", number=5)
    assert told(stdio, "report", total=3) == 'Here it is.\n{"total": 3}'
    assert told(stdio, "add", number=0) == total


def test_an_image_in_a_result_reaches_the_model_and_a_broken_one_is_named(stdio, tmp_path):
    shot = File(png())
    model = FakeModel([ToolCall(name="snap", arguments={"data": shot.base64}), "Seen."])
    run(Agent("a", model=model, tools=stdio)("Look."), journal=tmp_path / "j.db")
    result = model.requests[1].messages[-1]
    assert (result.content, result.files) == (f"The screen.\n\n{shot}", (shot,))
    assert "image left out" in told(stdio, "snap", data="AAAA")


def test_a_crash_fails_one_call_and_the_next_starts_the_server_again(stdio):
    assert "failed on crash" in told(stdio, "crash")
    assert told(stdio, "add", number=1) == "1"


def test_a_call_that_hangs_times_out(url):
    with mcp_tools(url, headers=HEADERS, timeout=3) as tools:
        assert "timed out" in told(tools, "hang").lower()


def test_a_bad_server_gives_one_clear_error(url, tmp_path):
    cases = {
        "cannot be reached: .*No such file": lambda: mcp_tools([tmp_path / "absent"]),
        "cannot be reached: Connection closed": lambda: mcp_tools([sys.executable, "-c", ""]),
        "HTTP 401; check the token": lambda: mcp_tools(f"{url}?key=hunter2"),
        "did you mean 'add'": lambda: mcp_tools(url, headers=HEADERS, only=["ad"]),
    }
    for message, connect in cases.items():
        with pytest.raises(DagflowError, match=message) as caught:
            connect()
        assert "hunter2" not in str(caught.value)
    with pytest.raises(GraphError, match="a command as a list"):
        mcp_tools("python server.py")


def test_an_entry_fills_in_variables_and_hides_them_from_errors(monkeypatch):
    monkeypatch.setenv("PIN", "4471")
    env = {"PORT": 80, "DB": "db://me:${PIN}@${HOST:-here}", "PIN": "${env:PIN}"}
    entry = {"command": sys.executable, "args": [COMMAND[1].name], "cwd": COMMAND[1].parent}
    with mcp_tools(entry | {"env": env, "autoApprove": []}, env={"MORE": "x"}) as tools:
        seen = [told(tools, "variable", name=name) for name in ("PORT", "DB", "MORE")]
        assert seen == ["80", "db://me:4471@here", "x"]
        assert told(tools, "leak", names=["DB", "PIN"]).endswith(": ... and ... are wrong")


@pytest.mark.parametrize(("kind", "path"), [("streamable-http", "mcp"), ("sse", "sse")])
def test_a_whole_config_gives_the_tools_of_its_enabled_servers(kind, path, url, caplog, proxy):
    caplog.set_level("DEBUG")
    on = {"type": kind, "url": url.removesuffix("mcp") + path, "headers": HEADERS}
    off = {"command": "absent", "env": {"KEY": "${ABSENT}"}, "disabled": True}
    with mcp_tools({"mcpServers": {"on": on, "off": off}}) as tools:
        assert told(tools, "greet", name="Bo") == "Hello, Bo"
    assert "open-sesame" not in caplog.text and not proxy.seen
    assert mcp_tools(off, only=["add"]) == []


def test_two_servers_with_one_tool_name_are_refused(url):
    entry = {"url": url, "headers": HEADERS}
    with pytest.raises(GraphError, match=r"both have a tool 'add'.*prefix"):
        mcp_tools({"mcpServers": {"a": entry, "b": entry}})


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"comand": "a"}, "did you mean 'command'"),
        ({"shop": {"command": "a"}}, 'go under "mcpServers"'),
        ({"mcpServers": {"shop": {"args": ["hunter2"]}}}, "shop: give either a command or a url"),
        ({"command": "absent --key hunter2"}, "as a list in args"),
        ({"command": "/bin/absent --key a/hunter2"}, "as a list in args"),
        ({"command": " absent ", "env": {"KEY": None}}, "env: KEY: the value is missing"),
        ({"command": "absent", "env": {"KEY": "${NO_SUCH}"}}, "NO_SUCH is not set"),
        ({"command": "absent", "headers": {"Key": "hunter2"}}, "does not go with a command"),
        ({"command": "absent", "disabled": "no"}, "true or false"),
        ({"url": "URL", "headers": {"Key": "hunter2\nmore"}}, "'Key' must be one line"),
    ],
)
def test_a_bad_entry_is_explained_without_its_values(config, message, url):
    with pytest.raises(GraphError, match=message) as caught:
        mcp_tools(config | ({"url": url} if "url" in config else {}))
    assert "hunter2" not in str(caught.value)
