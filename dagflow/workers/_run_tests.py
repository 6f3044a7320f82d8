"""The script that runs in the sandbox. It imports nothing of dagflow, which is not in there.

It sets its own limits before any of the model's code runs. Its report goes to standard output,
and all that pytest and the code print goes to standard error.
"""

import json
import os
import resource
import signal
import sys
from collections import Counter
from contextlib import suppress
from typing import Any


class Tally:
    def __init__(self) -> None:
        self.outcomes: dict[str, str] = {}

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed or (report.when == "call" and report.nodeid not in self.outcomes):
            self.outcomes[report.nodeid] = report.outcome


def main(seconds: int, memory: int, file_size: int, libraries: list[str]) -> None:
    limits = {
        resource.RLIMIT_CPU: seconds,
        resource.RLIMIT_AS: memory,
        resource.RLIMIT_FSIZE: file_size,
        resource.RLIMIT_CORE: 0,
    }
    for kind, most in limits.items():
        with suppress(ValueError):  # It is lower already, or this system has no such limit.
            resource.setrlimit(kind, (most, most))
    signal.alarm(seconds)  # In case dagflow is killed, and cannot end this process.
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.path += libraries

    import coverage
    import pytest

    tally, solution = Tally(), os.path.abspath("solution.py")
    meter = coverage.Coverage(data_file=None, config_file=False, include=[solution])
    meter.set_option("run:disable_warnings", ["no-data-collected"])
    meter.start()
    status = pytest.main(["-q", "--tb=short", "-p", "no:cacheprovider"], plugins=[tally])
    meter.stop()
    counts, covered = Counter(tally.outcomes.values()), None
    if counts["passed"] or counts["failed"]:
        with suppress(coverage.CoverageException):
            _, lines, _, missed, _ = meter.analysis2(solution)
            covered = 1 - len(missed) / len(lines) if lines else None
    json.dump([int(status), counts["passed"], counts["failed"], covered], report)
    report.close()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(0)  # Without waiting for any thread that the code has left running.


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
