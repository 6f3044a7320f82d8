"""A thread's turns through the service, at once and one by one: `python -m benchmarks.threads`."""

import statistics
import tempfile
import time

from fastapi.testclient import TestClient

from dagflow import Agent
from dagflow.cluster import app
from dagflow.models import FakeModel

TURNS = 50


def seconds(client: TestClient, thread: str, *, at_once: bool) -> float:
    began = time.perf_counter()
    for turn in range(TURNS):
        body = {"graph": "chat", "goal": str(turn), "thread": thread}
        id = client.post("/runs", json=body).json()["id"]
        if not at_once or turn == TURNS - 1:
            assert client.get(f"/runs/{id}?wait=60").json()["status"] == "succeeded"
    return time.perf_counter() - began


if __name__ == "__main__":
    graphs = {"chat": Agent("chat", model=FakeModel(lambda _: "ok"))}
    with (
        tempfile.TemporaryDirectory() as folder,
        TestClient(app(graphs=graphs, journal=f"{folder}/runs.db", token="t")) as client,
    ):
        client.headers["Authorization"] = "Bearer t"
        pairs = [
            [seconds(client, f"{n} {way}", at_once=way) for way in (True, False)] for n in range(5)
        ]
    together, apart = map(statistics.median, zip(*pairs, strict=True))
    print(f"At once {together:.2f} s, one by one {apart:.2f} s: {together / apart:.2f}")
