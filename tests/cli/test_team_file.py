import json
import subprocess
import sys
import textwrap

import pytest

from dagflow import GraphError, Paused, Plan, Run, RunError, Step, run
from dagflow._launch.crew import Crew
from dagflow.models import FakeModel
from dagflow.patterns import choose_architecture
from tests.support.cli import ROOT, environment
from tests.support.model_server import ModelServer, Reply, prompt_of, wants_plan
from tests.workers.parts import FINE, MENDED, TESTS, blocks, cites, site

SAMPLE = ROOT / "tests/samples/team-v1.yaml"


@pytest.fixture
def build(tmp_path, monkeypatch):
    for name in ("DAGFLOW_MODEL", "DAGFLOW_SEARCH_URL", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)

    def build(text, server=None, **flags):
        path = tmp_path / "team.yaml"
        path.write_text(f"version: 1\n{textwrap.dedent(text)}", encoding="utf-8")
        if server:
            flags = {"models": ["m"], "base_url": server.url} | flags
        return Crew(team=path, **flags).build(offline=server is None)

    return build


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("pattern: parallel", "Pattern: Parallel").replace("s_to", "s-to"),
    ],
)
def test_the_version_1_sample_gives_each_worker_its_model(saved, tmp_path):
    def script(body):
        return {"steps": steps} if wants_plan(body) else f"{body['model']} says yes"

    steps = [{"id": "a", "prompt": "请润色"}, {"id": "b", "prompt": "Go?", "worker": "panel"}]
    path = tmp_path / "team.yaml"
    path.write_bytes(saved(SAMPLE.read_text(encoding="utf-8")).encode())
    with ModelServer(script) as server:
        team = Crew(team=path, base_url=server.url).build()
        assert str(run(team("Decide."))) == "big-model says yes"
    limits = {worker.name: worker.limit for worker in team.workers}
    assert limits == {"researcher": 3, "coder": 1, "编辑": None, "panel": None, "desk": None}
    first, *middle, last = server.requests
    assert (first["model"], first["temperature"]) == ("big-model", 0.2)
    assert sorted(body["model"] for body in middle) == ["big-model", "small-model", "small-model"]
    assert sum("保留所有引用" in body["messages"][0]["content"] for body in middle) == 1
    assert "small-model says yes" in prompt_of(last)


@pytest.mark.parametrize(
    "need", ["has_clear_hierarchy", "needs_diverse_perspectives", "workflow_is_dynamic"]
)
def test_what_the_advisor_proposes_runs(need, tmp_path):
    roles = [{"name": name, "instructions": "Be brief: no."} for name in ("researcher", "No")]
    proposal = choose_architecture(**{need: True}).answers | {"roles": roles}
    advice = choose_architecture(description="A job.", model=FakeModel([proposal]))
    (tmp_path / "team.yaml").write_text(advice.team_file, encoding="utf-8")
    plan = {"steps": [{"id": "a", "prompt": "Go.", "worker": "researcher"}]}
    with ModelServer(lambda body: plan if wants_plan(body) else "Done.") as server:
        team = Crew(team=tmp_path / "team.yaml", models=["m"], base_url=server.url).build()
        assert str(run(team("Go."))) == "Done."


def test_handoffs_escalate_to_a_person(build, tmp_path):
    text = """
        pattern: handoffs
        workers:
          - {name: front, instructions: Greet., hands_to: manager}
          - {name: manager, kind: person}
    """
    with ModelServer([Reply(calls=[("transfer_to_manager", {"reason": "angry"})])]) as server:
        job = Run(build(text, server)("Help!"), journal=tmp_path / "runs.db")
        with pytest.raises(Paused):
            job.result()
        job.approve(job.waiting[0].id, value="Sorry.")
        assert (job.result().name, job.result().content) == ("manager", "Sorry.")


@pytest.mark.long
def test_tools_and_folders_are_found_beside_the_file(cli, tmp_path):
    home = tmp_path / "team"
    (home / "notes").mkdir(parents=True)
    (home / "notes/a.txt").write_text("Tides.")
    (home / "tools.py").write_text("def double(n: int) -> int:\n    return 2 * n\n")
    (home / "abacus.py").write_bytes((ROOT / "tests/workers/mcp_server.py").read_bytes())
    text = f"""
        version: 1
        pattern: mesh
        mcp:
          abacus: {{command: [{json.dumps(sys.executable)}, abacus.py], env: [GIVEN]}}
        workers:
          - {{kind: researcher, docs: notes, tools: [tools.py:double, abacus]}}
    """
    (home / "team.yaml").write_text(textwrap.dedent(text))
    calls = Reply(calls=[("double", {"n": 21}), ("variable", {"name": "GIVEN"})])
    with ModelServer([calls, cites("a.txt")]) as server:
        flags = ["--team", "team/team.yaml", "--model", "m", "--base-url", server.url]
        done = cli("run", "Tides", *flags, env={"GIVEN": "sesame"})
    assert "Summary. [a.txt]" in done.stdout
    assert [m["content"] for m in server.requests[1]["messages"][-2:]] == ["42", "sesame"]


@pytest.mark.long
def test_a_pasted_mcp_servers_block_works_and_its_values_are_stored_nowhere(cli, tmp_path):
    (tmp_path / "team/bin").mkdir(parents=True)
    (tmp_path / "team/bin/s.py").write_bytes((ROOT / "tests/workers/mcp_server.py").read_bytes())
    env = {"SHOP": "Corner", "KEY": "hunter2-written", "TOKEN": "${TOKEN}"}
    servers = {
        "on": {"command": sys.executable, "args": ["s.py"], "cwd": "bin", "env": env},
        "off": {
            "command": "absent",
            "env": {"A": "${ABSENT}"},
            "disabled": True,
            "autoApprove": [],
        },
    }
    clerk = {"name": "clerk", "instructions": "Help.", "tools": ["on", "off"]}
    team = {"version": 2, "pattern": "mesh", "mcpServers": servers, "workers": [clerk]}
    (tmp_path / "team/team.json").write_text(json.dumps(team, indent="\t"))
    calls = [("variable", {"name": "SHOP"}), ("leak", {"names": ["KEY", "TOKEN"]})]
    with ModelServer([Reply(calls=calls), "Done."]) as server:
        flags = ["--team", "team/team.json", "--model", "m", "--base-url", server.url]
        done = cli("run", "Go", *flags, "--journal", "j.db", env={"TOKEN": "hunter2-passed"})
    shop, refusal = (m["content"] for m in server.requests[1]["messages"][-2:])
    assert shop == "Corner" and refusal.endswith("... and ... are wrong")
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("j.db*") if path.is_file())
    assert b"are wrong" in stored and b"hunter2" not in stored + done.stderr.encode()


def test_a_key_comes_from_the_named_variable_and_the_default_one_is_not_sent(build, monkeypatch):
    with ModelServer(["Hello."], key="sk-right") as server:
        text = f"""
            pattern: mesh
            models:
              own: {{name: m, base_url: "{server.url}", api_key_env: OWN_KEY}}
            workers: [{{kind: writer, model: own}}]
        """
        with pytest.raises(GraphError, match="OWN_KEY is not set"):
            build(text, server)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-right")
        with pytest.raises(RunError, match="API key"):
            run(build(text.replace(", api_key_env: OWN_KEY", ""), server)("Hi."))
        monkeypatch.setenv("OWN_KEY", "sk-right")
        assert str(run(build(text, server)("Hi."))) == "Hello."


def test_the_model_flag_replaces_only_the_files_default(build):
    text = """
        pattern: parallel
        model: default
        workers: [writer, {name: b, instructions: Go., model: own}]
    """
    with ModelServer(lambda body: body["model"]) as server:
        assert str(run(build(text, server)("Hi."))) == "[writer] m\n\n[b] own"


@pytest.mark.parametrize(("allowed", "text"), [(False, "not run"), (True, "1 passed")])
def test_code_runs_only_with_the_flag(allowed, text, build):
    with ModelServer([blocks(MENDED, TESTS)]) as server:
        team = build("pattern: mesh\nworkers: [coder]", server, allow_code=allowed)
        assert f"Tests: {text}" in str(run(team("Write mean.")))


def test_an_offline_team_needs_no_key_and_starts_nothing(build, tmp_path):
    text = """
        models: {m: {name: local, max_tokens: 9}, k: {name: k, api_key_env: ABSENT_KEY}}
        mcp: {s: {command: [absent-program]}}
        planner: k
        workers: [{kind: coder, model: m, tools: s}]
    """
    with pytest.warns(UserWarning, match="--docs is unused"):
        team = build(text, allow_code=True, docs=tmp_path)
    assert team.check(Plan(steps=[Step(id="a", prompt="Go.", skills=["CODE"])])).steps[0].skills


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wrokers: [coder]", "unknown key 'wrokers'; did you mean 'workers'"),
        ("workers: [{name: a, instuctions: b}]", "worker 'a': .*did you mean 'instructions'"),
        ("workers: [codder]", "worker 1: unknown kind 'codder'; did you mean 'coder'"),
        ("workers: [{name: coder}]", "give it instructions, or a kind"),
        ("workers: [{instructions: b}]", "worker 1: name: Field required"),
        ("workers: []", "workers: list at least one"),
        ("workers: [[a]]", "expected keys and values"),
        ("workers: [coder, {name: a, workers: [coder]}]", "'coder' is used twice"),
        ("pattern: paralel\nworkers: [coder]", "did you mean 'parallel'"),
        ("need: 2\nworkers: [coder]", "it goes with pattern: parallel"),
        ("workers: [{kind: coder, allow_code: true}]", "give --allow-code"),
        ("workers: [{kind: coder, limit: many}]", "limit: .*valid integer"),
        ("workers: [{kind: coder, limit: 0}]", "worker 'coder': limit must be"),
        ("workers: [{kind: coder, hands_to: x}]", "needs pattern: handoffs"),
        ("pattern: handoffs\nworkers: [writer, {kind: coder, hands_to: writr}]", "mean 'writer'"),
        ("workers: [{kind: researcher, docs: absent}]", "must be a folder"),
        ("workers: [{kind: coder, tools: [absent.py:f]}]", "absent.py is not a Python file"),
        ("workers: [{kind: coder, tools: [search]}]", "neither FILE.py:NAME nor under mcp"),
        ("models: {cheap: m}\nmodel: chep\nworkers: [coder]", "did you mean 'cheap'"),
        ("models: {m: {name: m, api_key: hunter2}}", "name that as api_key_env"),
        ("models: {m: {name: m, api_key_env: hunter2}}", "not its value"),
        ("models: {m: {name: m, base_url: 'http://me:hunter2@host'}}", "take it out of the URL"),
        ("mcp: {s: {command: python s.py}}", "its arguments as a list in args"),
        ("mcpServers: {s: {command: a, args: --key hunter2}}", "s: args must be a list"),
        ("mcpServers: {s: {command: a, env: {KEY: [hunter2]}}}", "env: KEY: expected text"),
        ("mcpServers: {s: {command: a, env: [KEY=hunter2]}}", "not its value"),
        ("mcpServers: {s: {url: 'http://a', headers: hunter2}}", "names with their values"),
        ("mcpServers: {s: {command: a, type: sse}}", "stdio with a command"),
        ("mcpServers: {s: {command: a, disabledTools: [b]}}", "unknown key 'disabledtools'"),
        ("mcp: {s: {command: a}}\nmcpServers: {s: {command: b}}", "'s' is given twice"),
        ("mcp: {s: {prefix: a}}", "mcp: s: give either a command or a url"),
        ("pattern: parallel\nweights: {coder: 2}\nworkers: [coder]", "weights need aggregate"),
        ("hands_to: coder\nworkers: [coder]", "hands_to belongs to a worker"),
        ("workers: [coder]\nworkers: [writer]", "given twice"),
        ("workers:\n\t- coder", "line 3, indent with spaces"),
        ("pattern：mesh\nworkers: [coder]", "line 2, type the full-width colon"),
        ("workers:\n\u3000- coder", "line 3, type the no-break or full-width"),
        ("workers: [coder", "not valid YAML"),
    ],
)
def test_a_mistake_is_named_with_its_place(text, message, build):
    with pytest.raises(GraphError, match=f"team.yaml: .*{message}") as caught:
        build(text)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"workers: [coder]", "begin it with `version: 2`"),
        (b"version: 3\nnew: key", "reads up to version 2, not '3'"),
        (bytes(range(256)), "save it as UTF-8"),
        (b"", "expected keys"),
    ],
)
def test_a_file_of_another_version_or_kind_is_refused(data, message, tmp_path):
    (tmp_path / "team.yaml").write_bytes(data)
    with pytest.raises(GraphError, match=message):
        Crew(team=tmp_path / "team.yaml").build(offline=True)


@pytest.mark.long
def test_the_default_team_works_with_no_extras(tmp_path):
    steps = [
        {"id": "facts", "prompt": "Tides", "skills": ["search"]},
        {"id": "code", "prompt": "Write mean.", "skills": ["code"]},
        {"id": "check", "prompt": "Look.", "skills": ["review"], "needs": ["code"]},
    ]

    def script(body):
        if wants_plan(body):
            return {"steps": steps}
        role = body["messages"][0]["content"].split()[1]
        replies = {"research": cites("a.txt", "https://example.org/"), "review": FINE}
        return (replies | {"write,": blocks(MENDED, TESTS)}).get(role, prompt_of(body))

    (tmp_path / "a.txt").write_text("Tides.")
    hits = json.dumps({"results": [{"url": "https://example.org/"}]}).encode()
    absent = dict.fromkeys(["bs4", "coverage", "mcp", "pypdf", "pytest", "ruff"])
    program = f"import sys; sys.modules.update({absent}); from dagflow._cli import main; main()"
    with ModelServer(script) as server, site({"/search": (200, {}, hits)}) as service:
        words = ["run", "Go.", "--docs", ".", "--model", "m", "--base-url", server.url]
        env = environment(DAGFLOW_SEARCH_URL=service.url)
        command = [sys.executable, "-c", program, *words]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, len(server.requests)) == (0, 5), done.stderr
    for text in ("[a.txt] [https://example.org/]", "Tests: not run.", "pip install"):
        assert text in done.stdout
