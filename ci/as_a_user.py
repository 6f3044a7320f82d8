"""Uses an installed dagflow that has no extras, in the current folder. Run by check-wheel."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import dagflow

assert Path(dagflow.__file__).is_relative_to(sys.prefix), "this is not the installed dagflow"
support = runpy.run_path(str(Path(__file__).parents[1] / "tests/support/model_server.py"))
ENV = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI_", "DAGFLOW_"))}
COMMAND = str(Path(sys.executable).with_name("dagflow"))
STEPS = [
    {"id": "moon", "prompt": "Describe the moon.", "skills": ["write"]},
    {"id": "code", "prompt": "Predict the tides.", "skills": ["code"]},
    {"id": "both", "prompt": "Compare.", "needs": ["moon", "code"], "skills": ["write"]},
]


def script(body):
    if support["wants_plan"](body):
        return {"steps": STEPS}
    final = "Write the final answer" in support["prompt_of"](body)
    return "The moon pulls the sea." if final else "```python\nprint('high')\n```"


def call(*words, succeeds=True):
    done = subprocess.run(words, env=ENV, capture_output=True, text=True, timeout=120)
    assert (done.returncode == 0) == succeeds and "Traceback" not in done.stderr, done
    return done.stdout if succeeds else done.stderr


with support["ModelServer"](script) as server:
    model = ("--model", "m", "--base-url", server.url)
    answer = call(COMMAND, "run", "Explain tides.", *model, "--id", "r", "--dot", "run.dot")
    assert answer.startswith("The moon pulls the sea."), answer
    assert len(server.requests) == 5, server.requests
    assert "moon" in Path("run.dot").read_text(encoding="utf-8")
    call(COMMAND, "draw", "r", "-o", "run.html")
    assert "dagre" in Path("run.html").read_text(encoding="utf-8")

    call(COMMAND, "check", "--unfinished")

    Path("team.yaml").write_text(
        "version: 1\nmcp: {files: {command: [never-started]}}\n"
        "workers: [{name: a, instructions: Answer., tools: [files]}]\n"
    )
    needs = {
        "anthropic": ("run", "Go.", "--model", "anthropic:m", "--base-url", server.url),
        "local": ("run", "Go.", "--model", "local"),
        "workers": ("run", "Go.", *model, "--allow-code"),
        "mcp": ("run", "Go.", *model, "--team", "team.yaml"),
        "serve": ("serve", *model),
        "postgres": ("runs", "--journal", "postgresql://127.0.0.1:1/none"),
        "temporal": ("runs", "--cluster", server.url.split("/")[2]),
    }
    advice = {}
    for extra, words in needs.items():
        message = call(COMMAND, *words, succeeds=False)
        commands = re.findall(f"(?m)^error: .*needs the '{extra}' extra .*; run: (.*)", message)
        assert len(commands) == 1, message
        advice[extra] = commands.pop()

# With neither `notebook` nor `otel`, a run still shows itself.
assert "image/svg+xml" in dagflow.Run.load(".dagflow/runs.db", "r")._repr_mimebundle_()

call("sh", "-c", advice["workers"])
call(sys.executable, "-c", "import bs4, coverage, pypdf, pytest, ruff")
print(f"Python {sys.version.split()[0]}: the core works, and each missing extra is named.")
