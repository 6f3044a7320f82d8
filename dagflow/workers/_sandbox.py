"""Runs a model's tests in a temporary folder, with limits, and under bubblewrap where it works."""

from __future__ import annotations

import functools
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from pydantic import TypeAdapter, ValidationError

from dagflow._context import current
from dagflow._errors import GraphError, Severity
from dagflow._extras import require
from dagflow.workers._results import TestResult

_FILE_BYTES = 10_000_000  # Output goes to a file, so this bounds it too.
_OUTPUT_CHARACTERS = 3000
_TAIL_BYTES = 30_000
_SCRIPT = Path(__file__).with_name("_run_tests.py")
_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives")
_HOME = "/tmp/sandbox"
_LIBRARY_FRAME = re.compile(r"^(?:[/<]|\.\./).*: in .*\n(?:    .*\n)*", re.M)  # Noise to a model.
_Report = tuple[int, int, int, float | None]


_UNCONFINED = "DAGFLOW_UNCONFINED_CODE"


class Unconfined(GraphError):
    _severity = Severity.FATAL  # No model and no other worker can put this right.


class Sandbox:
    def __init__(self, seconds: float, memory_mb: int) -> None:
        if os.name != "posix":
            raise GraphError("running code needs Linux, macOS or WSL, which can set limits on it")
        modules = (require(name, "workers") for name in ("pytest", "coverage"))
        self._libraries = tuple({str(Path(str(m.__file__)).parents[1]): 0 for m in modules})
        self._seconds = seconds
        self._memory = memory_mb * 2**20

    @property
    def _identity(self) -> list[float]:
        return [self._seconds, self._memory]

    def run(self, code: str, tests: str) -> tuple[TestResult, float | None]:
        """The result, and the share of the code's lines that ran."""
        with (
            tempfile.TemporaryDirectory(prefix="dagflow-", ignore_cleanup_errors=True) as folder,
            tempfile.TemporaryFile() as report,
            tempfile.TemporaryFile() as output,
        ):
            # With a pytest.ini here, pytest looks for no settings in the folders above.
            files = {"solution.py": code, "test_solution.py": tests, "pytest.ini": ""}
            for name, text in files.items():
                Path(folder, name).write_bytes(text.encode(errors="replace"))
            sandboxed = not (problem := _bubblewrap_problem(self._libraries))
            if problem and os.environ.get(_UNCONFINED) != "1":
                raise Unconfined(
                    f"bubblewrap cannot be used ({problem}), so the model's code could reach your "
                    f"files and the network; install it, or set {_UNCONFINED}=1 to allow that"
                )
            limits = [math.ceil(self._seconds) + 5, self._memory, _FILE_BYTES, self._libraries]
            command = [sys.executable, "-I", "-X", "utf8", str(_SCRIPT), json.dumps(limits)]
            process = subprocess.Popen(
                [*(_bubblewrap(folder, self._libraries) if sandboxed else []), *command],
                cwd=folder,
                env=_environment(_HOME if sandboxed else folder),
                stdin=subprocess.DEVNULL,
                stdout=report,
                stderr=output,
                start_new_session=True,
            )
            ending = self._wait(process)
            # Cut last: a frame that has lost its first line would not be recognised.
            printed = _LIBRARY_FRAME.sub("", _tail(output))[-_OUTPUT_CHARACTERS:]
            try:
                status, passed, failed, covered = TypeAdapter(_Report).validate_json(_tail(report))
            except ValidationError:
                status, passed, failed, covered = -1, 0, 0, None
                printed = f"{printed}\n{ending}".strip()
        ok = status == 0 and passed > 0 and not failed
        result = TestResult(
            ok=ok, passed=passed, failed=failed, output=printed, sandboxed=sandboxed
        )
        return result, covered

    def _wait(self, process: subprocess.Popen[bytes]) -> str:
        """End the process and its group. Gives what to say if it left no report."""
        deadline = time.monotonic() + self._seconds
        try:
            while time.monotonic() < deadline and not current().cancelled:
                with suppress(subprocess.TimeoutExpired):
                    return f"The tests ended early, with exit code {process.wait(0.05)}."
            return f"The tests were stopped after {self._seconds:g} seconds."
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _environment(home: str) -> dict[str, str]:
    return {
        "HOME": home,
        "TMPDIR": home,
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "OMP_NUM_THREADS": "1",  # A thread for each core would use up the memory limit.
    }


def _bubblewrap(folder: str, libraries: tuple[str, ...]) -> list[str]:
    """No network and no other process. Only the folder, the system's programs and Python."""
    python = (sys.prefix, sys.base_prefix, os.path.realpath(sys.base_prefix), *libraries)
    shown = dict.fromkeys([*_SYSTEM, *python, str(_SCRIPT)])
    return [
        shutil.which("bwrap") or "bwrap",
        *("--unshare-all", "--die-with-parent", "--cap-drop", "ALL"),
        *(word for path in shown if path != "/" for word in ("--ro-bind-try", path, path)),
        *("--dev", "/dev", "--bind", folder, "/dev/shm", "--remount-ro", "/dev"),
        *("--bind", folder, _HOME, "--chdir", _HOME, "--remount-ro", "/"),
    ]


@functools.cache
def _bubblewrap_problem(libraries: tuple[str, ...]) -> str:
    with tempfile.TemporaryDirectory(prefix="dagflow-") as folder:
        command = [*_bubblewrap(folder, libraries), sys.executable, "-I", "-c", ""]
        try:
            done = subprocess.run(command, env=_environment(_HOME), capture_output=True)
        except OSError:
            return "it is not installed"
    return (done.stderr.decode(errors="replace").strip() or "it fails") if done.returncode else ""


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    return file.read(_TAIL_BYTES).decode(errors="replace").strip()
