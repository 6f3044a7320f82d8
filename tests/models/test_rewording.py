"""A recording outlives changes to the library's words, and none to the user's."""

import shutil
import sys

import pytest
from pydantic import BaseModel, create_model, field_validator

from dagflow import Agent, Message, Run, RunError, Team, run
from dagflow.models import FakeModel, Recorded, Request, ToolCall
from dagflow.patterns import best_of, parallel
from dagflow.workers import _researcher, _reviewer, reviewer
from tests.formats.test_frozen_agents import EXPECTED, Replaying
from tests.samples.agents_v1 import PROGRAMS, RECORDED
from tests.samples.freeze_v1 import freeze_recording
from tests.support.cli import ROOT
from tests.support.wording import reword_prompts

SAMPLES = ROOT / "tests/samples"


@pytest.fixture(scope="module", params=["version 1", "fresh"])
def recording(request, tmp_path_factory):
    if request.param == "version 1":
        return SAMPLES / "agents-recording-v1.jsonl"
    path = tmp_path_factory.mktemp("recording") / "calls.jsonl"
    freeze_recording(path)
    return path


def change_schemas(monkeypatch):
    def titled(make):
        return lambda **fields: make(**fields) | {"title": "New"}

    for name, module in list(sys.modules.items()):
        own = name.startswith(("dagflow._teams.", "dagflow.patterns.", "dagflow.workers."))
        if own and hasattr(module, "closed_object"):
            monkeypatch.setattr(module, "closed_object", titled(module.closed_object))
    for module, name in [(_researcher, "Findings"), (_reviewer, "Verdict")]:
        wider = create_model(name, __base__=getattr(module, name), remark=(str, ""))
        monkeypatch.setattr(module, name, wider)


@pytest.mark.parametrize("reorder", [False, True])
# Where an input that only just overflows is cut depends on the length of the templates.
@pytest.mark.parametrize("name", [name for name in RECORDED if name != "condensed input"])
@pytest.mark.long
def test_a_recording_replays_after_every_prompt_and_schema_changes(
    name, reorder, recording, monkeypatch
):
    reword_prompts(monkeypatch, reorder=reorder)
    change_schemas(monkeypatch)
    replayed = Run(PROGRAMS[name](Replaying(recording)))
    assert EXPECTED[name][0] in str(replayed.result())
    assert not misses(replayed)  # A team or a panel could go on after one.


def misses(ended):
    return [record.id for record in ended.nodes.values() if "has no reply" in str(record.error)]


def test_the_condensing_of_a_long_input_replays_after_rewording(tmp_path, monkeypatch):
    def graph(model):
        return Agent("a", model=model)("Sum up.", {"big": " ".join(map(str, range(900)))})

    live = FakeModel(lambda request: f"read {len(request.prompt)}", context=1000)
    answer = run(graph(Recorded(tmp_path / "r", live)))
    reword_prompts(monkeypatch)
    assert len(live.requests) > 2
    assert run(graph(Recorded(tmp_path / "r"))) == answer


def test_a_version_2_recording_replays_whatever_the_prompts_are_now(monkeypatch):
    for _ in range(2):
        graph = PROGRAMS["after a replan"](Replaying(SAMPLES / "recording-v2.jsonl"))
        assert str(run(graph)) == "Delivered."
        reword_prompts(monkeypatch)


WRITTEN = {
    "goal": "Compare a > b.",
    "input": "def f():\n    return 1",
    "label": "draft",
    "instructions": "Be brief.",
    "description": "Adds up.",
    "skill": "sums",
    "history": "Error: none so far.",
    "tool": "Look it up.",
    "parameter": str,
    "result": "Error: this text is the tool's own.",
    "field": int,
    "complaint": "too small",
    "rules": "Mind the style.",
    "criteria": "brevity",
    "max_steps": 5,
}
EDITS = [
    *((name, f"{text} Too") for name, text in WRITTEN.items() if isinstance(text, str)),
    ("goal", "Compare b > a."),
    ("goal", "Compare a b."),
    ("input", "def f():\nreturn 1"),
    ("parameter", int | str),
    ("field", float),
    ("max_steps", 6),
]


def script(request):
    if request.tools and request.messages[-1].role == "user":
        return ToolCall(name="look", arguments={"word": "a"})
    if "contentMediaType" in request.output:
        return 'add = adder("Add.")'
    total = 2 if '"total": 1' in request.messages[-2].content else 1
    verdict = {"issues": [], "suggestions": [], "score": 9, "approved": True}
    return verdict | {"total": total, "winner": "team"}


def program(model, **edits):
    user = WRITTEN | edits

    def look(word):
        return user["result"]

    look.__doc__, look.__annotations__ = user["tool"], {"word": user["parameter"]}

    number = user["field"]

    class Sum(BaseModel):
        total: number

        @field_validator("total")
        @classmethod
        def large_enough(cls, total):
            if total < 2:
                raise ValueError(user["complaint"])
            return total

    profile = {"description": user["description"], "skills": [user["skill"]]}
    adder = Agent("adder", user["instructions"], model=model, tools=[look], output=Sum, **profile)
    members = [
        Team([adder], model=model, max_steps=user["max_steps"]),
        reviewer(model, instructions=user["rules"]),
    ]
    panel = parallel(members, need=2, aggregate=best_of(model, criteria=user["criteria"]))
    history = [Message(role="user", content=user["history"])]
    return panel(user["goal"], {user["label"]: user["input"]}, history=history)


@pytest.mark.parametrize("reworded", [False, True])
@pytest.mark.parametrize(("name", "edit"), EDITS)
def test_a_change_to_what_the_user_wrote_is_a_miss(name, edit, reworded, tmp_path, monkeypatch):
    path = tmp_path / "calls.jsonl"
    answer = run(program(Recorded(path, FakeModel(script))))
    if reworded:
        reword_prompts(monkeypatch)
    assert run(program(Recorded(path))) == answer
    edited = Run(program(Recorded(path), **{name: edit}))
    with pytest.raises(RunError):
        edited.result()
    assert misses(edited)


def test_a_request_that_uses_no_changed_template_is_matched_exactly(monkeypatch):
    reword_prompts(monkeypatch)
    agent = Agent("a", "Be brief.", model=Recorded(SAMPLES / "recording-v1.jsonl"))
    assert str(run(agent("What is the capital of France?"))) == "Paris."
    with pytest.raises(RunError, match=r"(?s)has no reply.*capital  of"):
        run(agent("What is the capital  of France?"))


def test_an_old_recording_grows_under_new_prompts_and_replays_whole(tmp_path, monkeypatch):
    path = shutil.copy(SAMPLES / "agents-recording-v1.jsonl", tmp_path)
    reword_prompts(monkeypatch)
    answer = run(program(Recorded(path, FakeModel(script))))
    monkeypatch.undo()
    assert run(program(Recorded(path))) == answer
    assert str(run(PROGRAMS["mesh"](Replaying(path)))) == "At dawn."


@pytest.mark.anyio
async def test_a_field_that_the_library_adds_is_no_miss():
    class LaterMessage(Message):
        weight: int = 0

    class LaterRequest(Request):
        messages: tuple[LaterMessage, ...]
        hint: str = ""

    said = [("system", "Be brief."), ("user", "What is the capital of France?")]
    messages = [LaterMessage(role=role, content=text, weight=1) for role, text in said]
    model = Recorded(SAMPLES / "recording-v1.jsonl")
    assert str(await model(LaterRequest(messages=messages, hint="new"))) == "Paris."
