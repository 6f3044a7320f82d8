"""The `dagflow` command, as a real process."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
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


@contextmanager
def listening(command, *, cwd, says="Serving on ", env=None):
    """A command that stays up. Gives its process, with the `url` that ends its first line."""
    options = {"cwd": cwd, "env": environment(**(env or {})), "stderr": subprocess.PIPE}
    with subprocess.Popen([*map(str, command)], text=True, **options) as process:
        try:
            line = process.stderr.readline()
            assert line.startswith(says), line + process.stderr.read()
            process.url = line.split()[-1]
            yield process
        finally:
            process.send_signal(signal.SIGINT)  # SIGTERM would wait for running tasks.
        assert "Traceback" not in (complaints := process.stderr.read()), complaints
