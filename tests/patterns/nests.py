"""Every pattern, alone or around another, on one scripted model.

As a script: `nests.py FOLDER` runs each of them at once, and is killed in the middle of all.
"""

import os
import signal
import sys
from pathlib import Path

from dagflow import Agent, Run, Team, current
from dagflow.models import FakeModel, ToolCall
from dagflow.patterns import handoffs, mesh, parallel, synthesize

KINDS = ("team", "parallel", "mesh", "handoffs")
NESTS = [(outer, inner) for outer in KINDS for inner in (None, *KINDS)]


def build(outer, inner, called=lambda node: None, core=lambda: "CORE"):
    return nest(outer, inner, called, core)("Q")


def nest(outer, inner, called=lambda node: None, core=lambda: "CORE"):
    """Each pattern has a `helper`, and passes on what its other member says: at last, `core`."""

    def model(script):
        def recorded(request):
            called(current().node)
            return script(request)

        return FakeModel(recorded)

    def echo(request):
        return request.prompt

    def pattern(kind, name, member):
        def helper(script):
            return Agent(f"{name} helper", model=model(script))

        if kind == "team":
            steps = [
                {"id": "one", "prompt": "Q", "worker": f"{name} helper"},
                {"id": "two", "prompt": "Q", "worker": member.name, "needs": ["one"]},
            ]
            planner = model(lambda request: {"steps": steps})
            workers = [helper(lambda request: "aside"), member]
            return Team(workers, planner=planner, model=model(echo), name=name)
        if kind == "parallel":
            merge = synthesize(model(echo), name=f"{name} merge")
            return parallel([helper(lambda request: "aside"), member], aggregate=merge, name=name)
        if kind == "mesh":
            ask = ToolCall(name="ask_peer", arguments={"peer": member.name, "question": "Q"})
            lead = helper(lambda r: r.prompt if r.messages[-1].role == "tool" else ask)
            return mesh([lead, member], max_depth=1, name=name)
        front = helper(lambda request: ToolCall(name=f"transfer_to_{member.name}"))
        rescuer = Agent(f"{name} rescuer", model=model(lambda request: "rescued"))
        return handoffs({front: [member]}, last=rescuer, name=name)

    member = Agent("core", model=model(lambda request: core()), limit=1)
    return pattern(outer, "outer", pattern(inner, "inner", member) if inner else member)


def main(folder):
    import threading

    import anyio

    arrived = threading.Semaphore(0)

    async def hang():
        arrived.release()
        await anyio.sleep_forever()

    for outer, inner in NESTS:
        graph = build(outer, inner, core=hang)
        Run(graph, journal=folder / f"{outer}-{inner}.db", id="r", limit=1).start()
    for _ in NESTS:
        arrived.acquire()
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
