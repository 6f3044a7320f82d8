"""`dagflow serve` as a real process, with a client."""

import signal
import subprocess
from contextlib import contextmanager

import httpx2

from tests.support.cli import COMMAND, environment

TOKEN = "a-token-for-tests"


class Service(httpx2.Client):
    def submit(self, **body):
        reply = self.post("/runs", json=body)
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def stopped(self, id):
        return self.get(f"/runs/{id}", params={"wait": 60}).json()

    def result(self, id):
        self.stopped(id)
        return self.get(f"/runs/{id}/result").json()


@contextmanager
def serving(folder, *flags, token=TOKEN, env=None):
    command = [*COMMAND, "serve", "--port", "0", *map(str, flags)]
    env = environment(**(env or {}), **({"DAGFLOW_TOKEN": token} if token else {}))
    with subprocess.Popen(
        command, cwd=folder, env=env, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            line = process.stderr.readline()
            assert line.startswith("Serving on "), line + process.stderr.read()
            token = token or process.stderr.readline().split()[-1]
            headers = {"Authorization": f"Bearer {token}"}
            with Service(base_url=line.split()[-1], headers=headers, timeout=90) as client:
                client.process = process
                yield client
        finally:
            process.send_signal(signal.SIGINT)  # SIGTERM would wait for running tasks.
        assert "Traceback" not in (complaints := process.stderr.read()), complaints
