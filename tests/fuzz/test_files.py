import json

import anyio
import pytest
import yaml

from dagflow import GraphError, Plan, PlanError, simulate
from dagflow._launch.crew import Crew
from dagflow.models import Message, Recorded, Request
from tests.fuzz.fuzzing import SAMPLES, campaign, encoded, spoil_data, spoil_text


def spoilt(name):
    """Damaged copies of a sample: as text, or as valid JSON with odd values."""
    text = (SAMPLES / name).read_text(encoding="utf-8")
    lines = name.endswith(".jsonl")
    data = [*map(json.loads, text.splitlines())] if lines else yaml.safe_load(text)

    def make(chance):
        if chance.random() < 0.6:
            return spoil_text(chance, text)
        odd = spoil_data(chance, data)
        return "\n".join(map(json.dumps, odd if lines else [odd]))

    return make


@pytest.mark.parametrize("name", ["plan-v1.json", "plan-v1.yaml"])
def test_a_damaged_plan_is_refused_or_can_be_drawn_and_saved(name, tmp_path):
    def attempt(text):
        plan = Plan.parse(text)
        assert b"digraph" in plan.to_dot().encode()
        simulate(plan)
        plan.save(tmp_path / name)
        assert Plan.load(tmp_path / name) == plan

    campaign(400, spoilt(name), attempt)


def test_a_damaged_team_file_is_refused_or_builds(tmp_path):
    def attempt(text):
        (tmp_path / "team.yaml").write_bytes(encoded(text))
        Crew(team=tmp_path / "team.yaml").build()  # No model is called until it runs.

    campaign(400, spoilt("team-v1.yaml"), attempt)


def test_a_damaged_recording_is_refused_or_replays(tmp_path):
    system = Message(role="system", content="Be brief.")
    question = Message(role="user", content="What is the capital of France?")

    def attempt(text):
        (tmp_path / "calls.jsonl").write_bytes(encoded(text))
        model = Recorded(tmp_path / "calls.jsonl")
        assert isinstance(anyio.run(model, Request(messages=[system, question])), Message)

    campaign(400, spoilt("recording-v1.jsonl"), attempt)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('{"goal": "\\ud83d", "steps": [{"prompt": "a"}]}', "half of a character"),
        ("steps:\n  - prompt: \ud83d", "not valid YAML"),
        ("steps:\n\t- prompt: a", "On line 2, indent with spaces"),
    ],
)
def test_a_plan_with_an_odd_character_is_refused_with_its_cause(text, says):
    with pytest.raises(PlanError, match=says):
        Plan.parse(text)


def test_a_blank_model_name_is_refused(tmp_path):
    (tmp_path / "team.yaml").write_text('version: 1\nmodel: " "\nworkers: [writer]')
    with pytest.raises(GraphError, match="name: String should have at least 1"):
        Crew(team=tmp_path / "team.yaml").build()


@pytest.mark.parametrize("key", ["max_tokens", "context", "timeout", "concurrency"])
def test_a_models_limit_of_zero_is_refused_even_by_a_check(key, tmp_path):
    text = f"version: 1\nmodels: {{m: {{name: m, {key}: 0}}}}\nworkers: [writer]"
    (tmp_path / "team.yaml").write_text(text)
    with pytest.raises(GraphError, match=f"models: m: {key}: Input should be greater than 0"):
        Crew(team=tmp_path / "team.yaml").build(offline=True)
