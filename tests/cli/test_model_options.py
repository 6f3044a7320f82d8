"""A model's options, from flags and from team files."""

import json

import pytest

from dagflow import GraphError, run
from dagflow._launch.crew import Crew
from dagflow._launch.job import Job
from tests.support.cli import ROOT
from tests.support.model_apis import ApiServer, turns
from tests.support.model_server import error

SAMPLES = ROOT / "tests/samples"
FLAGS = [
    "--reasoning",
    "Low",
    "--max-tokens",
    99,
    "--temperature",
    0,
    "--extra-body",
    '{"seed": 7}',
]
GRAPH = "from dagflow import Agent\ndef graph(goal, model): return Agent('a', model=model)(goal)"


@pytest.fixture
def ask(cli, tmp_path):
    (tmp_path / "g.py").write_text(GRAPH)
    return lambda *words, **how: cli("run", "Hi.", "--graph", "g.py", "--id", "r", *words, **how)


@pytest.mark.long
def test_flags_reach_the_model_and_are_kept_or_changed_on_resume(ask, cli):
    with ApiServer([error(400), "ok"]) as server:
        ask("--model", "m", "--base-url", server.url, "--api", "responses", *FLAGS, expect=1)
        assert cli("resume", "r", "--retry-failed", "--max-tokens", 500).stdout == "ok\n"
    wanted = {"reasoning": {"effort": "low"}, "temperature": 0, "seed": 7}
    assert all(wanted.items() <= body.items() for body in server.requests)
    assert [body["max_output_tokens"] for body in server.requests] == [99, 500]


@pytest.mark.long
def test_each_vendor_gets_only_its_own_key_and_address(ask):
    with ApiServer([error(402)], key="sk-open") as first, ApiServer(["ok"], key="sk-ant") as second:
        env = {"OPENAI_BASE_URL": first.url, "OPENAI_API_KEY": "sk-open"}
        env |= {"ANTHROPIC_BASE_URL": second.url, "ANTHROPIC_API_KEY": "sk-ant"}
        ask("--model", "m", "--model", "anthropic:c", "--api", "chat", *FLAGS, env=env)
    assert (first.paths, second.paths) == (["/v1/chat/completions"], ["/v1/messages"])
    assert (second.requests[0]["model"], second.requests[0]["max_tokens"]) == ("c", 99)


@pytest.mark.long
def test_a_resume_at_anthropic_leaves_the_old_server_and_api_behind(ask, cli):
    with ApiServer([error(400)]) as first, ApiServer(["ok"]) as second:
        ask("--model", "m", "--base-url", first.url, "--api", "chat", expect=1)
        env = {"ANTHROPIC_BASE_URL": second.url}
        cli("resume", "r", "--retry-failed", "--model", "anthropic:c", env=env)
    assert (len(first.requests), second.paths) == (1, ["/v1/messages"])


@pytest.mark.long
def test_a_secret_in_the_url_is_not_stored_and_a_resume_takes_it_from_the_environment(
    ask, cli, tmp_path
):
    with ApiServer([error(404, "no /v1?key=QUERYSECRET"), "ok"]) as server:
        env = {"OPENAI_BASE_URL": f"{server.url}?key=QUERYSECRET"}
        failed = ask("--model", "m", "--render", "r.html", env=env, expect=1)
        cli("resume", "r", "--retry-failed", env=env)
    assert server.paths == ["/v1/chat/completions?key=QUERYSECRET"] * 2
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"QUERYSECRET" in data for data in [*files, failed.stderr.encode()])


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--reasoning", "lots"], "--reasoning must be one of none, minimal"),
        (["--api", "messages"], "--api must be one of chat, responses"),
        (["--extra-body", "[1]"], "takes a JSON object"),
        (["--extra-body", '{"api_key": "sk-secret"}'], "may hold no key"),
        (["--api", "chat"], "OpenAI-compatible"),
    ],
)
@pytest.mark.long
def test_a_bad_flag_is_refused_by_name(ask, flags, says):
    assert says in ask("--model", "anthropic:c", *flags, expect=2).stderr


def test_the_version_2_team_file_sets_each_option(monkeypatch):
    def script(body):
        plans = "You split a goal" in turns(body)[0].text
        return {"steps": [{"id": "a", "prompt": "Help."}]} if plans else "Done."

    with ApiServer(script) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        settings = {"max_tokens": 77, "api": "chat"}
        crew = Crew(team=SAMPLES / "team-v2.yaml", base_url=server.url, settings=settings)
        assert str(run(crew.build()("Go."))) == "Done."
    assert server.paths[:2] == ["/v1/responses", "/v1/messages"]
    planned, helped = server.requests[:2]
    assert turns(planned)[0].text.endswith("Plan few steps.")
    extras = {"seed": 7, "top_p": 0.9, "parallel_tool_calls": False, "user": "42"}
    extras["metadata"] = {"tags": ["a", 1], "note": None}
    assert json.dumps({key: planned[key] for key in extras}) == json.dumps(extras)
    assert (planned["reasoning"], planned["max_output_tokens"]) == ({"effort": "high"}, 4000)
    assert (helped["output_config"], helped["max_tokens"]) == ({"effort": "low"}, 77)


@pytest.mark.parametrize(
    "entry", ["reasoning: lots", "api: soap", "extra_body: seed", "prices: [1, 2, 3]"]
)
def test_a_bad_option_in_a_team_file_is_refused_by_name(entry, tmp_path):
    path = tmp_path / "team.yaml"
    path.write_text(f"version: 2\nmodels: {{m: {{name: m, {entry}}}}}\nworkers: [writer]")
    with pytest.raises(GraphError, match=f"models: m: {entry.partition(':')[0]}"):
        Crew(team=path).build(offline=True)


def test_a_job_of_version_2_is_read_whole():
    frozen = json.loads((SAMPLES / "job-v2.json").read_text())
    assert Job.model_validate(frozen).stored() | {"version": 2} == frozen
