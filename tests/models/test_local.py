import json
import os
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from dagflow import Agent, Run, RunError, Team, run
from dagflow._progress import showing_bars
from dagflow.models import LocalModel, ModelError
from dagflow.models._local.weights import _download, find_gguf, pick
from tests.plans.test_calls import RATE
from tests.support.model_apis import model_at

pytest.importorskip("xllamacpp", reason="needs the 'local' extra")
SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def test_a_four_bit_file_is_preferred_and_shards_stay_together():
    shards = ["m-q8_0-00001-of-00002.gguf", "m-q8_0-00002-of-00002.gguf"]
    names = ["README.md", "mmproj-Q4_K_M.gguf", "m-f16.gguf", "z-Q4_K_M.gguf", *shards]
    assert pick(names, None) == ["z-Q4_K_M.gguf"]
    assert pick(names, "Q8_0") == shards
    assert pick(["model.safetensors"], None) == []


def test_drafts_are_left_out_and_a_tag_matches_whole():
    helpers = [f"{kind}-m-Q4_K_M.gguf" for kind in ("mtp", "eagle3", "dflash", "dspark", "mmproj")]
    names = [*helpers, "imatrix.gguf", "z-BF16.gguf", "z-F16.gguf", "z-Q4_0_8.gguf", "z-q4_0.gguf"]
    picked = [pick(names, tag)[0] for tag in (None, "f16", "BF16", "Q4")]
    assert picked == ["z-q4_0.gguf", "z-F16.gguf", "z-BF16.gguf", "z-Q4_0_8.gguf"]
    assert pick([*helpers, "imatrix.gguf", "z-IQ2.gguf"], None) == ["z-IQ2.gguf"]
    with pytest.raises(ModelError, match="no GGUF file matches 'F16'"):
        pick(["z-BF16.gguf"], "F16")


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

    def snapshot_download(repository, allow_patterns, tqdm_class):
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

    # llama.cpp takes the grammar, and holds the model to it.
    for tools in ([weather], [weather, RATE]):
        team = Team(tools=tools, model=model, max_steps=1)
        assert run(team.plan("What is the weather in Paris?")).steps[0].tool

    url = model._started[0].url
    assert url.startswith("http://127.0.0.1:")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{url}/chat/completions", data=b"{}")


@pytest.mark.local_model
@pytest.mark.timeout(900)
def test_calls_that_would_overfill_the_shared_context_take_turns():
    model = LocalModel(SMALL, temperature=0, context=512, max_tokens=4)
    agent = Agent("a", model=model, retry=0)
    assert len(run([agent(f"{n} " + "1" * 150) for n in range(4)])) == 4


@pytest.mark.local_model
@pytest.mark.timeout(900)
def test_a_gguf_repository_is_downloaded_once_and_then_runs_offline(tmp_path):
    weights, commit, fetched = find_gguf(SMALL), "a" * 40, []
    names = ["README.md", "dflash-m-Q4_K_M.gguf", "m-F16.gguf", "m-Q4_K_M.gguf"]
    size = weights.stat().st_size

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            headers = {"X-Repo-Commit": commit, "ETag": f'"{"b" * 40}"', "Content-Length": size}
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()

        def do_GET(self):
            if "/resolve/" in self.path:
                fetched.append(self.path.rpartition("/")[2])
                self.do_HEAD()
                with weights.open("rb") as file:
                    return self.connection.sendfile(file)
            tree = [{"type": "file", "path": n, "size": size, "oid": "b" * 40} for n in names]
            about = {"id": "a/b", "sha": commit, "siblings": [{"rfilename": n} for n in names]}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(tree if "/tree/" in self.path else about).encode())

        def log_message(self, *_): ...

    code = """
from dagflow import Agent, run
from dagflow._progress import showing_bars
from dagflow.models import LocalModel
model = LocalModel("a/b", temperature=0, max_tokens=12, context=512)
print(run(Agent("a", model=model)("What is the capital of France?")))"""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        try:
            assert b"Paris" in subprocess.check_output([sys.executable, "-c", code], env=env)
        finally:
            hub.shutdown()
    assert b"Paris" in subprocess.check_output([sys.executable, "-c", code], env=env)
    assert fetched == ["m-Q4_K_M.gguf"]


# The small model was never trained to call tools, so this template shows it an example.
TEMPLATE_WITH_TOOLS = """\
<|im_start|>system
Your tools: {{ (tools or []) | tojson }}<|im_end|>
<|im_start|>user
What is the weather in Rome?<|im_end|>
<|im_start|>assistant
<tool_call>{"name": "weather", "arguments": {"city": "Rome"}}</tool_call><|im_end|>
<|im_start|>user
Result: It is 25 degrees in Rome.<|im_end|>
<|im_start|>assistant
Rome has 25 degrees.<|im_end|>
{% for m in messages %}<|im_start|>{{ "user" if m.role == "tool" else m.role }}
{% if m.role == "tool" %}Result: {% endif %}{{ m.content or "" }}\
{% for call in m.tool_calls or [] %}<tool_call>{"name": "{{ call.function.name }}", \
"arguments": {{ call.function.arguments | tojson }}}</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


@pytest.fixture(scope="module")
def llama_cpp():
    """The URL of a real server."""
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path, params.chat_template = str(find_gguf(SMALL)), TEMPLATE_WITH_TOOLS
    params.hostnames, params.port, params.verbosity = ["127.0.0.1"], 0, 0
    params.n_ctx, params.n_parallel = 512, 1
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1
    server = xllamacpp.Server(params)
    yield f"{server.listening_address}/v1"


@pytest.mark.local_model
@pytest.mark.timeout(900)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["responses", "messages"])
def test_an_agent_calls_its_tool_on_a_real_server(llama_cpp, api, stream):
    cities = []

    def weather(city: str) -> str:
        """Get the current weather in a city."""
        cities.append(city)
        return f"It is 19 degrees in {city}."

    def agent(max_tokens, **options):
        model = model_at(llama_cpp, api, temperature=0, max_tokens=max_tokens, stream=stream)
        return Agent("helper", model=model, max_turns=2, retry=0, **options)

    job = Run(agent(40, tools=[weather])("What is the weather in Paris?"))
    assert "19" in str(job.result())
    assert (cities, job.usage.calls) == (["Paris"], 2)
    assert run(agent(2)("Tell a long story.")).partial
    with pytest.raises(RunError, match="the prompt is too long"):
        run(agent(2)("word " * 1000))


@pytest.mark.local_model
@pytest.mark.timeout(900)
def test_the_conversion_and_the_reading_of_a_prompt_show_their_progress(tmp_path, monkeypatch):
    lines = []
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda _: tmp_path)
    agent = Agent("a", model=LocalModel(SMALL, max_tokens=1, context=1024))
    with showing_bars(lambda bar, line: lines.append(line)):
        run(agent("Count: " + "1 " * 200))
    assert {line.partition(":")[0] for line in lines} == {
        "Converting the model",
        "Reading the prompt",
        "",
    }
    assert lines[-1] == ""
