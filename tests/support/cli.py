"""The `dagflow` command, as a real process."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "dagflow"]


def environment(**extra):
    """None of the developer's own models or keys."""
    own = ("OPENAI_", "ANTHROPIC_", "DAGFLOW_")
    return {k: v for k, v in os.environ.items() if not k.startswith(own)} | extra


def dagflow(*words, cwd, expect=0, stdin="", env=None):
    done = subprocess.run(
        [*COMMAND, *map(str, words)],
        cwd=cwd,
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env=environment(**(env or {})),
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stderr
    return done
