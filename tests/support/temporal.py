"""A real Temporal server, and `dagflow worker` processes."""

import socket
import subprocess
import time
from contextlib import contextmanager

from tests.support.cli import COMMAND, environment


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """On a database file, so that it can be killed and started again."""

    def __init__(self, program, folder, *flags):
        self.address = f"127.0.0.1:{free_port()}"
        self._folder = folder
        self._command = [program, "server", "start-dev", "--headless", "--log-level", "never"]
        self._command += ["--ip", "127.0.0.1", "--port", self.address.partition(":")[2]]
        self._command += ["--db-filename", folder / "temporal.db"]
        self._command += ["--sqlite-pragma", "journal_mode=WAL"]
        self._command += ["--sqlite-pragma", "synchronous=NORMAL", *flags]

    def start(self):
        self.process = subprocess.Popen(
            self._command, cwd=self._folder, stdout=subprocess.PIPE, text=True
        )
        assert any("Server:" in line for line in self.process.stdout), "Temporal did not start"

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


@contextmanager
def workers(address, folder, *flags, count=1, queue="dagflow", env=None):
    command = [*COMMAND, "worker", "--cluster", address, *map(str, flags)]
    env = environment(DAGFLOW_QUEUE=queue, **(env or {}))
    logs = [folder / f"worker-{time.monotonic_ns()}.log" for _ in range(count)]
    processes = []
    try:
        for log in logs:
            with log.open("w") as file:
                processes.append(subprocess.Popen(command, cwd=folder, env=env, stderr=file))
        for process, log in zip(processes, logs, strict=True):
            while "Serving the queues" not in log.read_text():
                assert process.poll() is None, log.read_text()
                time.sleep(0.05)
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()
