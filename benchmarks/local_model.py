"""How many of 20 goals get a valid plan from a real small model, and does it call a tool?

python benchmarks/local_model.py                     # in this process
python benchmarks/local_model.py --llama-server      # on the llama-server found on PATH
python benchmarks/local_model.py --job               # instead, the README's goal to its answer
python benchmarks/local_model.py --patterns          # instead, each pattern's example
python benchmarks/local_model.py --memory            # instead, peak memory with four calls
"""

import argparse
import contextlib
import os
import runpy
import secrets
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from dagflow import Agent, Paused, Run, RunError, Team, settle
from dagflow.models import LocalModel, OpenAIModel
from dagflow.models._weights import find_gguf

SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"
JOB = "Compare tea and coffee for a student"
PATTERNS = ("market_analysis", "free_tier", "mobile_first", "support_desk", "hybrid")
GOALS = [
    "What is 17 times 23?",
    "Write a haiku about rain.",
    "Compare PostgreSQL and SQLite for a small web shop.",
    "Plan a three-day trip to Kyoto.",
    "Build a command-line to-do list with tests.",
    "Should we drop the free tier?",
    "Find why our nightly build got slower, and propose a fix.",
    "Summarise the causes of the 2008 financial crisis.",
    "Draft a launch email and a tweet for our new app.",
    'Review this function: def f(x): return {"cost": "$100"}[x]',
    "Design a database schema for a library.",
    "Explain tides to a ten-year-old.",
    "Make a market analysis of productivity tools.",
    "Migrate a Flask service to FastAPI.",
    "Escribe un informe sobre la energía solar.",
    "开发一个用户登录功能，包括前端页面和后端API",
    "写一份关于AI智能体的研究报告",
    "比较三种排序算法的性能",
    "我们应该先做移动端还是网页端？",
    "为一家咖啡店制定营销计划",
]


def plans(model, goals):
    roles = {"researcher": "search", "coder": "code", "reviewer": "review", "writer": "write"}
    team = Team([Agent(name, model=model, skills=[s]) for name, s in roles.items()], model=model)
    run = Run(settle([team.plan(goal) for goal in goals]))
    outcomes = run.result()
    for goal, outcome in zip(goals, outcomes, strict=True):
        print(f"{len(outcome.value.steps)} steps" if outcome.ok else outcome.error, "|", goal)
    valid = sum(outcome.ok for outcome in outcomes)
    print(f"valid plans: {valid} of {len(goals)}, in {run.usage.calls} calls")


def tool_call(model):
    asked = []

    def weather(city: str) -> str:
        """Get the current weather in a city."""
        asked.append(city)
        return "19 degrees and sunny"

    agent = Agent("helper", model=model, tools=[weather], max_turns=3)
    try:
        answer = Run(agent("What is the weather in Paris?")).result()
    except RunError as error:
        answer = error
    print(f"tool called with: {asked}; answer: {answer}")


def memory(source):
    """The cache for the whole context is claimed at the start, so short prompts are enough."""
    import resource

    agent = Agent("a", model=LocalModel(source, max_tokens=8))
    Run([agent(f"Say {n}. " + "word " * 150) for n in range(4)]).result()
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    size = find_gguf(source).stat().st_size / 1e9
    print(f"file {size:.2f} GB, peak {peak:.2f} GB, difference {peak - size:.2f} GB")


def job(source, server):
    """Through the command line, as a user would."""
    command = [sys.executable, "-m", "dagflow", "run", JOB, "--model"]
    command += [source, "--base-url", server["base_url"]] if server else [f"local:{source}"]
    env = os.environ | ({"OPENAI_API_KEY": server["api_key"]} if server else {})
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([*command, "--journal", Path(folder, "runs.db")], env=env)
    print(f"exit code {done.returncode}")


def patterns(model):
    for name in PATTERNS:
        example = runpy.run_path(str(Path(__file__).parents[1] / "graphs" / f"{name}.py"))
        run, began = Run(example["graph"](model=model)), time.monotonic()
        try:
            answer = run.result()
            print(f"{name}: {'a partial' if answer.partial else 'an'} answer from {answer.name}")
        except (RunError, Paused) as error:
            answer = error
            print(f"{name}: {run.status}")
        print(f"  {time.monotonic() - began:.0f} s, {run.usage.calls} calls")
        for message in run.messages:
            if message.type != "response":
                print(f"  {message.sender} -> {message.recipient}: {message.content!r:.100}")
        print(f"  {str(answer)!r:.400}", flush=True)


@contextlib.contextmanager
def llama_server(source):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    key, url = secrets.token_hex(16), f"http://127.0.0.1:{port}"
    command = ["llama-server", "-m", find_gguf(source), "--port", str(port), "--api-key", key]
    command += ["--host", "127.0.0.1", "-c", "16384", "-np", "4", "-t", "1", "-n", "1024"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not _is_up(url):
                if server.poll() is not None:
                    raise SystemExit("llama-server did not start")
                time.sleep(0.2)
            yield {"base_url": f"{url}/v1", "api_key": key}
        finally:
            server.terminate()


def _is_up(url):
    try:
        with urllib.request.urlopen(f"{url}/health", timeout=5):
            return True
    except OSError:
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--source", default=SMALL, help="a repository, GGUF file or folder")
    parser.add_argument("--llama-server", action="store_true")
    parser.add_argument("--every", type=int, default=1, help="use only every nth goal")
    parser.add_argument("--patterns", action="store_true")
    parser.add_argument("--job", action="store_true")
    parser.add_argument("--memory", action="store_true")
    options = parser.parse_args()
    source, settings = options.source, {"temperature": 0, "max_tokens": 1024}
    if options.patterns:
        settings["max_tokens"] = 256
    with llama_server(source) if options.llama_server else contextlib.nullcontext() as server:
        if server:
            model = OpenAIModel(source, **server, **settings, concurrency=4, timeout=900)
        else:
            model = LocalModel(source, **settings)
        began = time.monotonic()
        if options.job:
            job(source, server)
        elif options.memory:
            memory(source)
        elif options.patterns:
            patterns(model)
        else:
            tool_call(model)
            plans(model, GOALS[:: options.every])
        print(f"{time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
