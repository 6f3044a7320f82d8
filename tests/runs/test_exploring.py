"""Reading a run's values and requests, and running it again with one thing changed."""

import json
import os

import pandas as pd
import pytest

from dagflow import (
    Agent,
    File,
    GraphError,
    Paused,
    Run,
    RunError,
    Team,
    approval,
    evaluate,
    flow,
    run,
    task,
)
from dagflow.models import FakeModel, ModelError, Recorded, ToolCall
from tests.support.cli import dagflow
from tests.support.files import png

calls = []


@task
def load() -> pd.DataFrame:
    calls.append("load")
    return pd.DataFrame({"sold": [1, 2, 3]})


@task
def split(table: pd.DataFrame):
    return {"train": table[:-1], "test": table[-1:]}


@task
def total(table: pd.DataFrame) -> int:
    calls.append("total")
    return int(table["sold"].sum())


@task
def double(n: int) -> int:
    return 2 * n


def page(number: int) -> str:
    """Read a page."""
    return f"{number} " + "潮" * 700


def reader(turns, model=None, **options):
    def reply(request):
        read = sum(message.role == "tool" for message in request.messages)
        return ToolCall(name="page", arguments={"number": read}) if read < turns else "Done."

    model = model or FakeModel(reply)
    return model, Agent("reader", "Read.", model=model, tools=[page], max_turns=999, **options)


def stamped(request):
    first = request.messages[0].model_copy(update={"content": f"Turn {len(request.messages)}"})
    return request.model_copy(update={"messages": (first, *request.messages[1:])})


@pytest.fixture(params=[False, True], ids=["memory", "journal"])
def journal(request, tmp_path):
    return tmp_path / "runs.db" if request.param else None


def test_a_run_gives_each_value_by_node_or_id_and_a_node_has_parts(journal):
    parts = split(table := load())
    first = Run([total(parts["train"]), total(test := parts["test"])], journal=journal)
    assert first.result() == [3, 3]
    assert first[table].equals(first["load"]) and [*first[test]["sold"]] == [3]
    with pytest.raises(GraphError, match="has no node <Node 'load'>"):
        first[load()]


def test_a_node_with_no_value_says_why():
    failed = Run(double(split(load())["tset"]).otherwise(0))
    failed.result()
    with pytest.raises(GraphError, match=r"it is skipped \(KeyError: 'tset'"):
        failed["double"]
    freed = Run(double(double(1)), keep_values=False)
    freed.result()
    with pytest.raises(GraphError, match="was freed"):
        freed["double"]


@pytest.mark.parametrize("prepare", [None, stamped])
def test_calls_are_the_requests_that_the_model_got(journal, prepare):
    model, agent = reader(4, prepare=prepare)
    asking = agent("Go.", {"map": File(png(), name="map.png")})
    first = Run([asking, double(1)], journal=journal, id="r")
    first.result()
    for each in (first, Run.load(journal, "r")) if journal else (first,):
        assert [call.request for call in each.calls()] == model.requests
        assert [str(call.reply) for call in each.calls("reader")] == [""] * 4 + ["Done."]
        assert each.calls("double") == []


@pytest.mark.parametrize("memory", ["messages", "blackboard", "conversation"])
def test_so_are_those_of_a_team_whose_prompts_repeat_each_other(tmp_path, memory):
    model = FakeModel(lambda request: f"{len(request.prompt)} </input> " + "潮" * 1500)
    steps = "\n".join(f's{n} = a("Step {n}", s{n - 1})' for n in range(1, 14))
    planner = FakeModel([f's0 = a("Start")\n{steps}'])
    team = Team([Agent("a", model=model)], model=model, planner=planner, memory=memory)
    run(team("Go."), journal=tmp_path / "runs.db", id="r")
    made = Run.load(tmp_path / "runs.db", "r").calls()
    assert [call.request for call in made] == planner.requests + model.requests


def test_a_signed_url_is_sent_whole_and_recorded_without_its_signature(tmp_path):
    model, url = FakeModel(["A map."]), "https://me:hunter2@x.test/map.png?sig=hunter2"
    run(Agent("a", model=model)("What?", {"f": File(url)}), journal=tmp_path / "runs.db", id="r")
    (call,) = Run.load(tmp_path / "runs.db", "r").calls()
    sent, kept = (each.messages[-1].files[0].url for each in (model.requests[0], call.request))
    assert (sent, kept) == (url, "https://x.test/map.png")
    assert b"hunter2" not in (tmp_path / "runs.db").read_bytes()


def test_a_failed_call_is_kept_and_recording_can_be_left_out(journal):
    def graph():
        return Agent("a", model=[FakeModel([ModelError("down")]), FakeModel(["up"])])("Hi.")

    (kept := Run(graph(), journal=journal)).result()
    assert [(call.reply and str(call.reply), call.error) for call in kept.calls()] == [
        (None, "ModelError: down"),
        ("up", None),
    ]
    (quiet := Run(graph(), journal=journal, record_requests=False)).result()
    assert quiet.calls() == []


@pytest.mark.parametrize("prepare", [None, stamped])
@pytest.mark.long
def test_a_journal_and_a_report_stay_linear_in_an_agents_turns(tmp_path, prepare):
    sizes = []
    for turns in (20, 80):
        done = Run(reader(turns, prepare=prepare)[1]("Go."), journal=tmp_path / f"{turns}.db")
        done.result()
        files = tmp_path / f"{turns}.db", done.render(tmp_path / "report.html")
        sizes.append([*map(os.path.getsize, files)])
    assert all(large < 4 * small for small, large in zip(*sizes, strict=True))


@pytest.mark.parametrize("name", [None, "replies.jsonl"])
def test_a_run_becomes_a_model_for_a_test(tmp_path, name):
    run(reader(2)[1]("Go."), journal=tmp_path / "runs.db", id="r")
    replay = Recorded.from_run(Run.load(tmp_path / "runs.db", "r"), name and tmp_path / name)
    agent = reader(0, Recorded(tmp_path / name) if name else replay)[1]
    assert str(run(agent("Go."))) == "Done."
    with pytest.raises(RunError, match="no reply to this request"):
        run(agent("Stop."))


def test_a_value_set_by_hand_runs_only_what_follows_and_never_stands_for_the_real_one(tmp_path):
    graph = [double(total(table := load())), double(5)]
    (first := Run(graph, journal=tmp_path / "runs.db")).result()
    calls.clear()
    second = Run(graph, reuse=first, values={table: pd.DataFrame({"sold": [10]})})
    assert (second.result(), calls) == ([20, 10], ["total"])
    assert "set by hand" in second.to_dot()
    changes = second.compare(first)
    assert {id: (row.change, row.why) for id, row in changes.nodes.items()} == {
        "load": ("changed", "set by hand"),
        "total": ("changed", "its arguments changed"),
        "double": ("changed", "its arguments changed"),
        "double#2": ("same", "reused"),
    }
    assert "1 of 4 reused" in changes._repr_html_()
    assert run(graph, reuse=second) == [12, 10]


def test_an_agent_a_step_and_a_node_in_a_flow_can_be_set(tmp_path):
    echo = FakeModel(lambda request: request.prompt)
    agent = Agent("a", model=echo)
    assert run(agent("Hi."), values={"a": "Mine."}).content == "Mine."
    team = Team([agent], model=echo, planner=FakeModel(lambda _: 'x = a("One")\ny = a("Two", x)'))
    graph = [team("Go."), flow(lambda: double(double(1)), name="twice")()]
    (first := Run(graph, journal=tmp_path / "runs.db")).result()
    (step,) = [id for id, node in first.nodes.items() if (node.name, node.kind) == ("x", "step")]
    second = Run(graph, reuse=first, values={step: "MINE", "twice/double": 7})
    answer, number = second.result()
    assert ("MINE" in str(answer), number) == (True, 14)
    with pytest.raises(GraphError, match="no id in that run"):
        run(graph, reuse=first, values={"twice/duble": 7})


def test_a_value_must_fit_name_a_node_and_be_given_again_on_resume(tmp_path):
    graph, place = double(approval(double(1))), {"journal": tmp_path / "runs.db", "id": "r"}
    for values, problem in ({"double": "many"}, "does not fit"), ({"duble": 1}, "not in this"):
        with pytest.raises(GraphError, match=problem):
            Run(graph, values=values)
    with pytest.raises(Paused):
        run(graph, values={"double": 7}, **place)
    with pytest.raises(GraphError, match="started with values="):
        run(graph, **place)
    (resumed := Run(graph, values={"double": 7}, **place)).approve("approval")
    assert resumed.result() == 14


@pytest.mark.long
def test_the_command_line_shows_requests_sets_a_value_and_compares(tmp_path):
    (tmp_path / "g.py").write_text(
        "from dagflow import Agent, task\n"
        "from dagflow.models import FakeModel\n"
        "city = task(lambda: 'Oslo', name='city')\n"
        "graph = Agent('guide', 'Be brief.', model=FakeModel(lambda r: r.prompt))(city())\n"
    )

    def command(words):
        return dagflow(*words.split(), cwd=tmp_path)

    command("run --graph g.py --id a")
    assert command("run --graph g.py --id b --reuse a --set city=北京").stdout == "北京\n"
    shown = command("show b guide")
    assert (shown.stdout, "Be brief." in shown.stderr) == ("北京\n", True)
    assert "set by hand" in command("show b --against a").stdout
    changes = json.loads(command("show b --against a --json").stdout)
    assert changes["nodes"]["guide"]["change"] == "changed"


def test_only_the_argument_that_tells_calls_apart_is_kept_and_never_a_key(tmp_path):
    fetch, keys = task(lambda *_: 1, name="fetch"), ["hunter2", "sk-a1B2c3D4e5F6g7H8i9J0k1L2"]
    urls = [f"https://me:{keys[0]}@x.test/a?key={keys[0]}", f"https://x.test/{keys[1]}/b"]
    graph = [fetch(keys[0], url, f"{keys[0]} {n}") for n, url in enumerate(urls)]
    (done := Run(graph, journal=tmp_path / "runs.db")).result()
    assert "https://x.test/…/b" in done.to_dot()
    stored = (tmp_path / "runs.db").read_bytes().decode(errors="replace") + done.to_dot()
    assert [key for key in keys if key in stored] == []


def test_a_run_with_no_title_takes_its_goal_and_a_script_needs_a_journal_to_reuse():
    (first := Run(Agent("a", model=FakeModel(["Yes."]))("Is it high tide?"))).result()
    assert first.to_networkx().graph["title"] == "Is it high tide?"
    with pytest.raises(GraphError, match="give it journal="):
        Run(double(1), reuse=first)


def test_long_names_contexts_and_the_ends_of_long_answers_can_be_told_apart(tmp_path):
    names = [f"{'a long name ' * 5}{end}" for end in ("one", "two")]
    talk = task(lambda question, context: "word " * 3000 + "so it is 42")
    cases = [{"input": "q", "expected": "7", "context": where} for where in ("north", "south")]
    done = evaluate(dict.fromkeys(names, talk), cases, score=lambda answer, expected: 0)
    assert all(name in str(done) for name in names) and "errors" in str(done)
    done.save(path := tmp_path / "e.html")
    page = path.read_text(encoding="utf-8")
    assert all(text in page for text in ("north", "south", "so it is 42</details>"))


def test_a_shared_argument_is_not_kept_though_keywords_come_in_another_order(tmp_path):
    fetch = task(lambda city, key: 1, name="fetch")
    graph = [fetch(city="Oslo", key="hunter2"), fetch(key="hunter2", city="Lima")]
    (done := Run(graph, journal=tmp_path / "runs.db")).result()
    assert [word in done.to_dot() for word in ("Oslo", "Lima", "hunter2")] == [True, True, False]
