"""What does a local model take to run the README's job, each pattern, or four calls at once?

python benchmarks/local_model.py job        # the README's goal to its answer, in seconds
python benchmarks/local_model.py patterns   # each pattern's example
python benchmarks/local_model.py memory     # peak memory
"""

import argparse
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dagflow import Agent, Paused, Run, RunError
from dagflow.models import LocalModel
from dagflow.models._local.weights import find_gguf

JOB = "Tea or coffee before an exam? Pick one for a student, and list why."
PATTERNS = ("market_analysis", "free_tier", "mobile_first", "support_desk", "hybrid")


def memory(source):
    """The cache for the whole context is claimed at the start, so short prompts are enough."""
    import resource

    agent = Agent("a", model=LocalModel(source, max_tokens=8))
    Run([agent(f"Say {n}. " + "word " * 150) for n in range(4)]).result()
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    size = find_gguf(source).stat().st_size / 1e9
    print(f"file {size:.2f} GB, peak {peak:.2f} GB, difference {peak - size:.2f} GB")


def job(source):
    """Through the command line, as a user would."""
    command = [sys.executable, "-m", "dagflow", "run", JOB, "--model", f"local:{source}"]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([*command, "--journal", Path(folder, "runs.db")])
    print(f"exit code {done.returncode}")


def patterns(source):
    model = LocalModel(source, temperature=0, max_tokens=256)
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


def main():
    parts = {part.__name__: part for part in (job, patterns, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--source", default="HuggingFaceTB/SmolLM3-3B")
    options, began = parser.parse_args(), time.monotonic()
    parts[options.part](options.source)
    print(f"{time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
