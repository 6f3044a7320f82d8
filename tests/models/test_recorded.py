from pathlib import Path

import pytest

from dagflow import Agent, Run, RunError, run
from dagflow.models import FakeModel, ModelError, OpenAIModel, Recorded
from tests.support.model_server import ModelServer, prompt_of

SAMPLE = Path(__file__).parents[1] / "samples" / "recording-v1.jsonl"


def ask(model, *prompts):
    agent = Agent("a", "Be brief.", model=model)
    asking = Run([agent(prompt) for prompt in prompts], limit=1)
    return [str(answer) for answer in asking.result()], asking.usage.tokens


def test_calls_replay_offline_in_any_order_with_no_key_stored(tmp_path):
    path = tmp_path / "calls.jsonl"
    with ModelServer(lambda body: prompt_of(body).upper(), key="sk-secret") as server:
        live = OpenAIModel("m", base_url=server.url, api_key="sk-secret")
        _, tokens = ask(Recorded(path, live), "a", "b\u2028中")
    assert ask(Recorded(path), "b\u2028中", "a") == (["B\u2028中", "A"], tokens)
    assert "sk-secret" not in path.read_text(encoding="utf-8")


def test_equal_requests_keep_their_own_replies_and_only_new_ones_are_recorded(tmp_path):
    ask(Recorded(tmp_path / "r", FakeModel(["yes", "no"])), "vote", "vote")
    more = Recorded(tmp_path / "r", FakeModel(["new"]))
    assert ask(more, "vote", "vote", "other")[0] == ["yes", "no", "new"]


def test_a_run_that_overflowed_replays_the_same_way(tmp_path):
    def graph(model):
        return Agent("a", model=model)("Sum up.", {"big": "word " * 2000})

    live = FakeModel(lambda request: f"read {len(request.prompt)}", context=1000)
    assert run(graph(Recorded(tmp_path / "r", live))) == run(graph(Recorded(tmp_path / "r")))


def test_a_version_1_recording_still_replays():
    assert ask(Recorded(SAMPLE), "What is the capital of France?") == (["Paris."], 23)


def test_a_miss_shows_how_the_request_differs():
    with pytest.raises(RunError, match=r"(?s)\n *-[^\n]*France.*\n *\+[^\n]*Spain"):
        ask(Recorded(SAMPLE), "What is the capital of Spain?")


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("my notes\n", "not a dagflow recording"),
        ('{"dagflow_recording": 4, "model": "scripted"}\n', "upgrade dagflow"),
        ('{"dagflow_recording": 1, "model": "scripted"}\n{"requ', "line 2 .* is damaged"),
        ('{"dagflow_recording": 1, "model": "other"}\n', "a file of its own"),
    ],
)
def test_a_file_that_cannot_be_used_is_left_as_it_was(tmp_path, text, says):
    (tmp_path / "r").write_text(text)
    with pytest.raises(ModelError, match=says):
        Recorded(tmp_path / "r", FakeModel([]))
    assert (tmp_path / "r").read_text() == text


def test_a_recording_saved_with_no_final_newline_can_grow(tmp_path):
    path = tmp_path / "r"
    ask(Recorded(path, FakeModel(["A"])), "a")
    path.write_bytes(path.read_bytes().rstrip())
    ask(Recorded(path, FakeModel(["B"])), "b")
    assert ask(Recorded(path), "a", "b")[0] == ["A", "B"]


def test_a_recording_that_cannot_be_written_says_so(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ModelError, match="cannot write the recording"):
        Recorded(tmp_path / "file" / "r", FakeModel([]))
