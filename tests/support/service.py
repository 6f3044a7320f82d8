"""`dagflow serve` as a real process, with a client."""

import json
import queue
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import uvicorn
from fastapi import FastAPI

from tests.support.cli import COMMAND, listening

TOKEN = "a-token-for-tests"


class Service(httpx2.Client):
    def __init__(self, **options):
        # Both ends close an idle connection after 5 s by default, and a request can fall between.
        limits = httpx2.Limits(max_connections=100, keepalive_expiry=1)
        super().__init__(**{"limits": limits} | options)

    def submit(self, **body):
        reply = self.post("/runs", json=body)
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def stopped(self, id):
        return self.get(f"/runs/{id}", params={"wait": 60}).json()

    def result(self, id):
        self.stopped(id)
        return self.get(f"/runs/{id}/result").json()

    def events(self, id, **headers):
        with self.stream("GET", f"/runs/{id}/events", headers=headers) as reply:
            for line in reply.iter_lines():
                if line.startswith("data: "):
                    yield json.loads(line[6:])

    def until(self, id, kind, **fields):
        wanted = {"kind": kind, **fields}.items()
        return next(event for event in self.events(id) if event.items() >= wanted)

    def metrics(self):
        lines = self.get("/metrics").text.splitlines()
        pairs = (line.rpartition(" ") for line in lines if not line.startswith("#"))
        return {name: float(value) for name, _, value in pairs}


def eventually(look):
    """For what another process does with no event to wait on."""
    deadline = time.monotonic() + 60
    while not (seen := look()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return seen


@contextmanager
def receiving():
    """A receiver of callbacks. Gives its host, and a function that takes the next id and body."""
    received = queue.Queue()

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(204)
            self.end_headers()
            received.put((self.headers["webhook-id"], body))

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", lambda: received.get(timeout=60)
        server.shutdown()
    assert received.empty()


@contextmanager
def mounted(flows, prefix, port=0, **options):
    """An app in a host of its own, in a thread. `options` are those of the client."""
    host = FastAPI(lifespan=flows.lifespan)
    host.mount(prefix, flows)
    server = uvicorn.Server(uvicorn.Config(host, port=port, log_level="warning", ws="none"))
    (thread := threading.Thread(target=server.run)).start()
    try:
        eventually(lambda: server.started)
        port = server.servers[0].sockets[0].getsockname()[1]
        with Service(base_url=f"http://127.0.0.1:{port}{prefix}", timeout=90, **options) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def serving(folder, *flags, token=TOKEN, env=None):
    command = [*COMMAND, "serve", "--port", "0", *flags]
    env = (env or {}) | ({"DAGFLOW_TOKEN": token} if token else {})
    with listening(command, cwd=folder, env=env) as process:
        token = token or process.stderr.readline().split()[-1]
        headers = {"Authorization": f"Bearer {token}"}
        with Service(base_url=process.url, headers=headers, timeout=90) as client:
            client.process = process
            yield client
