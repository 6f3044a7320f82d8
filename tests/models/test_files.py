"""Images and PDFs as inputs, tool results and task values."""

import json
import zlib
from dataclasses import dataclass

import pytest

from dagflow import (
    Agent,
    Budget,
    File,
    GraphError,
    Message,
    Paused,
    Run,
    RunError,
    Team,
    approval,
    run,
    task,
)
from dagflow.models import FakeModel, LocalModel, Model, Recorded, ToolCall
from dagflow.models._file import as_url
from dagflow.patterns import parallel
from dagflow.workers import reviewer
from tests.models.test_contract import follows_the_sdks_types
from tests.support.cli import ROOT
from tests.support.files import png
from tests.support.model_apis import APIS, ApiServer, results, turns
from tests.support.model_server import Reply, error
from tests.support.teams import plan, step
from tests.workers.parts import FINE, pdf

SCAN, OTHER = File(png(), name="scan.png"), File(png(seed=1))
PAPER = File(pdf("One.", "Two.", "Three."), name="paper.pdf")


@dataclass
class Claim:
    note: str
    proof: File


def seen(request):
    return [file for message in request.messages for file in message.files]


def look() -> File:
    return SCAN


def test_a_file_comes_from_a_path_bytes_or_a_url(tmp_path):
    (tmp_path / "wrong.jpg").write_bytes(png())
    file = File(tmp_path / "wrong.jpg")
    assert (file.name, file.media_type, file.data) == ("wrong.jpg", "image/png", png())
    assert File.model_validate_json(file.model_dump_json()) == file
    assert File(b"a,b", media_type="text/csv; charset=utf-8").media_type == "text/csv"
    linked = File("https://files.test/my%20scan.webp?signature=SECRET")
    assert (str(linked), repr(file)) == ("[my scan.webp, image/webp]", f"<File {file}>")


@pytest.mark.parametrize(
    ("source", "options", "says"),
    [
        ("absent.png", {}, "cannot read the file 'absent.png': No such file"),
        (b"", {}, "is empty"),
        (b"hello", {}, "give it, as in media_type="),
        (b"hello", {"media_type": "image/png"}, "does not hold image/png"),
        (b"hello", {"media_type": "<script>"}, "give it, as in media_type="),
        ("https://files.test/42", {}, "give it, as in media_type="),
        (7, {}, "a path, bytes or a URL"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(source, options, says):
    with pytest.raises(GraphError, match=says):
        File(source, **options)


def test_a_file_past_the_limit_is_refused_without_being_read(tmp_path):
    with (tmp_path / "huge.pdf").open("wb") as file:
        file.truncate(10**11)
    with pytest.raises(GraphError, match=r"'huge\.pdf' is larger than 20 MB"):
        File(tmp_path / "huge.pdf")


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("native_tools", [True, False])
def test_inputs_and_tool_results_reach_the_model_on_every_transport(api, native_tools, tmp_path):
    linked = File("https://files.test/logo.png")
    calls = Reply(calls=[("look", {}), ("look", {})]) if native_tools else {"tool": "look"}
    with ApiServer([calls, "Done."], plays="openai") as server:
        agent = Agent("a", model=server.model(api, native_tools=native_tools), tools=[look])
        run(agent("Total?", {"paper": PAPER, "logo": linked}), journal=tmp_path / "j.db")
    body = server.requests[1]
    first, *later = (turn for turn in turns(body) if turn.role != "system")
    assert first.files == [as_url(PAPER), linked.url]
    assert "paper.pdf" in first.text and PAPER.base64 not in first.text
    assert {file for turn in later for file in turn.files} == {as_url(SCAN)}
    assert not native_tools or results(body) == [str(SCAN)] * 2
    assert follows_the_sdks_types(api, body)


@pytest.mark.parametrize("api", APIS)
def test_a_pdf_by_url_goes_where_the_api_takes_it(api):
    linked = File("https://files.test/paper.pdf")
    with ApiServer(["ok"]) as server:
        graph = Agent("a", model=server.model(api))(linked)
        if api == "chat":
            with pytest.raises(RunError, match="download it first"):
                run(graph)
        else:
            run(graph)
            assert turns(server.requests[0])[0].files == [linked.url]


def test_a_file_in_an_earlier_answer_joins_the_users_next_turn():
    history = [Message(role="user", content="Draw."), Message(content="Here.", files=[SCAN])]
    with ApiServer(["ok"]) as server:
        run(Agent("a", model=server.model("messages"))("Good?", history=history))
    assert [turn.files for turn in turns(server.requests[0])] == [[], [], [as_url(SCAN)]]


@pytest.mark.parametrize(
    "value", [[SCAN], {"deep": [{"at": SCAN}]}, Claim("Mine.", SCAN), ["See:", SCAN, SCAN]]
)
@pytest.mark.parametrize("way", ["prompt", "context", "function", "task"])
def test_a_file_is_found_inside_a_value_and_only_named_in_the_text(value, way):
    def give():
        return value

    tools = {"function": [give], "task": [task(give)]}.get(way, [])
    model = FakeModel([*[ToolCall(name="give")] * len(tools), "ok"])
    given = {"prompt": [value], "context": ["Go.", value]}.get(way, ["Go."])
    run(Agent("a", model=model, tools=tools)(*given))
    assert seen(model.requests[-1]) == [SCAN]
    assert "scan.png" in model.requests[-1].prompt and len(model.requests[-1].prompt) < 200


@pytest.mark.parametrize("value", [png(), b"\xff\x00", {"scan": [pdf("One.")]}], ids=range(3))
@pytest.mark.parametrize("way", ["input", "team", "function", "task"])
def test_raw_bytes_fail_the_run_with_the_fix(value, way):
    def give():
        return value

    tools = {"function": [give], "task": [task(give)]}.get(way, [])
    model = FakeModel([ToolCall(name="give"), "ok"])
    agent = Agent("a", model=model, tools=tools)
    graph = (
        Team([agent], model=model)(value)
        if way == "team"
        else agent("Go.", None if tools else value)
    )
    with pytest.raises(RunError, match=r"raw bytes; wrap an image or a PDF as File\(data\)"):
        run(graph)
    assert len(model.requests) == len(tools)


def test_bytes_that_are_text_or_a_records_digest_still_go_as_text():
    model = FakeModel(["ok"])
    run(Agent("a", model=model)("Go.", {"output": b"done", "record": {"digest": b"\xff\x00"}}))
    assert "done" in model.requests[0].prompt and '"digest": "_wA="' in model.requests[0].prompt


class Blind(Model):
    async def complete(self, request):
        return Message(content="I guess.")


@pytest.mark.parametrize("model", [Blind("m"), Blind("m", media_types=["text/*"]), LocalModel()])
def test_a_model_that_cannot_read_a_type_says_so_and_the_next_one_is_tried(model):
    with pytest.raises(RunError, match=r"cannot read \[scan\.png, image/png"):
        run(Agent("a", model=model)(SCAN))
    assert (
        str(run(Agent("a", model=[model, Blind("n", media_types="image/*")])(SCAN))) == "I guess."
    )


@pytest.mark.parametrize(
    "refusal",
    [
        error(500, "image input is not supported - hint: you may need to provide the mmproj"),
        error(400, "Invalid content type. image_url is only supported by certain models."),
        error(404, "No endpoints found that support image input"),
    ],
)
def test_a_server_that_cannot_read_a_file_gives_a_final_error(refusal):
    with ApiServer([refusal]) as server, pytest.raises(RunError, match="cannot read this type"):
        run(Agent("a", model=server.model("chat"))(SCAN))
    assert len(server.requests) == 1


def test_llama_cpp_is_not_sent_a_pdf_that_it_would_drop():
    with ApiServer([], plays="llama.cpp") as server, pytest.raises(RunError, match="cannot read"):
        run(Agent("a", model=server.model("messages"))(PAPER))


PACKED = b"%PDF-1.7 <</Type/ObjStm>>stream\n" + zlib.compress(b"<</Type/Page>>" * 5) + b"endstream"


@pytest.mark.parametrize(
    ("file", "tokens"),
    [
        (File(png(600)), 12_000),
        (PAPER, 3 * 8000),
        (File(PACKED), 5 * 8000),
        (File("https://files.test/a.pdf"), 100 * 8000),
    ],
    ids=["image", "pdf", "packed pdf", "url"],
)
def test_a_budget_allows_for_a_file_by_its_pages_and_not_its_bytes(file, tokens):
    agent = Agent("a", model=FakeModel(lambda request: "ok"))
    run(agent(file), budget=Budget(tokens=tokens + 300))
    with pytest.raises(RunError, match="larger budget"):
        run(agent(file), budget=Budget(tokens=tokens))


@task
def photograph(seed: int) -> File:
    return File(png(300, seed), name="photo.png")


@task
def unchanged(file: File) -> list[File]:
    return [file]


def test_a_journal_holds_a_file_once_and_gives_it_back_on_resume(tmp_path):
    def again() -> File:
        return File(png(300))

    def attempt(script):
        model = FakeModel(script)
        agent = Agent("a", model=model, tools=[again], max_turns=30)
        files = unchanged(photograph(0))
        graph = agent(approval("Go.", "Start?"), files), agent("First.", files)
        return Run(graph, journal=tmp_path / "j.db", id="r"), model

    first, _ = attempt([*[ToolCall(name="again")] * 20, "ok"])
    with pytest.raises(Paused):
        first.result()
    second, model = attempt(["ok"])
    second.approve("approval")
    second.result()
    assert [file.data for file in seen(model.requests[0])] == [png(300)]
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("j.db*") if path.is_file())
    assert stored.count(File(png(300)).base64[5000:5040].encode()) in (1, 2)  # Also in the WAL.


def test_a_resume_and_the_cache_notice_that_a_file_has_changed(tmp_path):
    agent = Agent("a", model=FakeModel(lambda request: seen(request)[0].base64), cache=True)
    same_caption = [File(png(seed=seed)) for seed in (1, 2)]
    assert [str(run(agent(file))) for file in same_caption] == [f.base64 for f in same_caption]
    with pytest.raises(Paused):
        run(approval(agent(same_caption[0]), "Good?"), journal=tmp_path / "j.db", id="r")
    with pytest.raises(Exception, match="arguments"):
        run(approval(agent(same_caption[1]), "Good?"), journal=tmp_path / "j.db", id="r")


def test_a_recording_replays_by_a_files_content(tmp_path):
    def ask(model, file):
        return str(run(Agent("a", model=model)("What is it?", file)))

    ask(Recorded(tmp_path / "r", FakeModel(["Noise."])), OTHER)
    assert ask(Recorded(tmp_path / "r"), OTHER) == "Noise."
    with pytest.raises(RunError, match="no reply to this request") as caught:
        ask(Recorded(tmp_path / "r"), File(png(seed=2)))
    assert len(str(caught.value)) < 2000


def test_teams_patterns_and_specialists_pass_files_on():
    model = FakeModel(lambda request: "ok")
    planner = FakeModel(lambda request: {"steps": [{"id": "a", "prompt": "Read it."}]})
    members = [Agent(name, model=model) for name in "ab"]
    run(Team(members[:1], model=planner)(["Read:", SCAN]))
    run(parallel(members)(SCAN))
    critic = FakeModel([FINE])
    run(reviewer(critic)("Check.", {"design": SCAN}))
    requests = [*planner.requests, *model.requests, *critic.requests]
    assert [*map(seen, requests)] == [[], *[[SCAN]] * 4]  # A planner only hands a file on.


def test_a_steps_file_reaches_the_next_step_and_the_teams_answer():
    @task
    def draw(prompt: str, context: dict) -> File:
        return SCAN

    model = FakeModel(lambda request: "ok")
    team = Team([draw, Agent("judge", model=model)], model=model)
    run(team.execute(plan(step("a", worker="draw"), step("b", "a", worker="judge"))))
    assert seen(model.requests[0]) == [SCAN]
    assert run(team.execute(plan(step("a", worker="draw")))).files == (SCAN,)


def test_a_message_with_no_files_is_stored_as_it_always_was():
    assert not {"files", "usage"} & json.loads(Message(content="Hi.").model_dump_json()).keys()


def test_a_frozen_recording_with_a_file_still_replays():
    dot = File(b"GIF89a\x01\x00\x01\x00\x00\x00\x00;", name="dot.gif")
    model = Recorded(ROOT / "tests/samples/recording-v2-files.jsonl")
    assert str(run(Agent("a", model=model)("What is it?", dot))) == "A dot."
