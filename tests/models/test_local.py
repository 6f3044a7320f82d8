import json
import urllib.error
import urllib.request
from types import SimpleNamespace

import pytest

from dagflow import Agent, RunError, Team, run
from dagflow.models import LocalModel, ModelError
from dagflow.models._weights import _download, find_gguf, pick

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


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A cache for the repository a/b, and a hub that is offline until it is given a `listing`."""
    state = SimpleNamespace(listing=None, asked=0, fetched=[])
    folder = tmp_path / "models--a--b" / "snapshots" / ("0" * 40)
    folder.mkdir(parents=True)

    def save(*names):
        for name in names:
            (folder / name).touch()
        return folder

    def list_repo_files(repository):
        state.asked += 1
        if state.listing is None:
            raise ConnectionError("offline")
        return state.listing

    def snapshot_download(repository, allow_patterns):
        state.fetched += allow_patterns
        return save(*allow_patterns)

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.list_repo_files", list_repo_files)
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    state.save = save
    return state


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        (["m-Q4_K_M.gguf"], None),
        (["m-q8_0-00001-of-00002.gguf", "m-q8_0-00002-of-00002.gguf"], "Q8_0"),
        (["model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json"], None),
    ],
)
def test_a_finished_download_is_used_without_asking_the_hub(hub, files, wanted):
    folder = hub.save(*files)
    assert (_download("a/b", wanted), hub.asked) == (folder.resolve(), 0)


@pytest.mark.parametrize(
    "files", [["config.json"], ["model.safetensors"], ["m-Q4_K_M-00001-of-00002.gguf"]]
)
def test_an_unfinished_download_does_not_hide_why_it_cannot_go_on(hub, files):
    hub.save(*files)
    with pytest.raises(ModelError, match=r"cannot download 'a/b' .*offline"):
        find_gguf("a/b")


def test_another_cached_file_serves_only_until_the_hub_offers_the_default(hub):
    hub.save("m-f16.gguf")
    assert find_gguf("a/b").name == "m-f16.gguf"
    hub.listing = ["m-f16.gguf"]
    assert (find_gguf("a/b").name, hub.fetched) == ("m-f16.gguf", [])
    hub.listing.append("m-Q4_K_M.gguf")
    assert find_gguf("a/b").name == "m-Q4_K_M.gguf"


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

    url = model._started[0].url
    assert url.startswith("http://127.0.0.1:")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{url}/chat/completions", data=b"{}")
