import json
import urllib.error
import urllib.request

import pytest

from dagflow import Agent, RunError, Team, run
from dagflow.models import LocalModel
from dagflow.models._weights import pick

pytest.importorskip("xllamacpp", reason="needs the 'local' extra")
SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def test_a_four_bit_file_is_preferred_and_shards_stay_together():
    shards = ["m-q8_0-00001-of-00002.gguf", "m-q8_0-00002-of-00002.gguf"]
    names = ["README.md", "mmproj-Q4_K_M.gguf", "m-f16.gguf", "z-Q4_K_M.gguf", *shards]
    assert pick(names, None) == ["z-Q4_K_M.gguf"]
    assert pick(names, "Q8_0") == shards
    assert pick(["model.safetensors"], None) == []


@pytest.mark.parametrize(
    ("files", "source", "says"),
    [
        ({}, "gone.gguf", "is no file, folder or Hugging Face repository"),
        ({}, "", "holds no .gguf or .safetensors"),
        ({"notes.gguf": "hello"}, "notes.gguf", "is no GGUF file"),
        ({"cut.gguf": "GGUF"}, "cut.gguf", "cannot load"),
        (
            {"model.safetensors": "", "config.json": json.dumps({"architectures": ["Mamba"]})},
            "",
            "cannot convert the Mamba architecture",
        ),
    ],
)
def test_a_source_that_is_no_usable_model_is_refused_clearly(tmp_path, files, source, says):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(RunError, match=says):
        run(Agent("a", model=LocalModel(tmp_path / source))("Hi."))


@pytest.mark.local_model
@pytest.mark.timeout(900)
def test_the_real_model_calls_a_tool_and_plans_behind_a_key():
    model, cities = LocalModel(SMALL, temperature=0), []

    def weather(city: str) -> str:
        """Get the current weather in a city."""
        cities.append(city)
        return "19 degrees and sunny"

    agent = Agent("helper", model=model, tools=[weather], max_turns=2, skills=["search"])
    run(agent("What is the weather in Paris?"))
    assert cities == ["Paris"]

    team = Team([agent], model=model, max_steps=2)
    assert team.check(run(team.plan("比较三种排序算法的性能"))).steps

    url = model._client._endpoint.url
    assert url.startswith("http://127.0.0.1:")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{url}/chat/completions", data=b"{}")
