"""Random graphs of effects and waits that end by failing, and the rules that their runs must keep.

As a script: `sagas.py SEED FOLDER` runs one until it ends. Someone else must answer it.
"""

import random
import sys
import time
from pathlib import Path

import anyio

from dagflow import GraphError, Run, approval, current, delay, flow, signal, task
from dagflow._history.records import ENDED

SIGNALS = 4


def _write(folder, *words):
    with open(Path(folder, "effects"), "a") as file:
        file.write(" ".join([*words, current().key]) + "\n")


def _effects_in(value):
    if isinstance(value, list):
        return {id for item in value for id in _effects_in(item)}
    return {value["id"], *value["on"]} if isinstance(value, dict) else set()


@task(skills=["saga"])
async def take_back(done: dict):
    await anyio.sleep(0.02)
    _write(done["folder"], "undo", done["id"])


@task(undo=take_back, skills=["saga"])
async def effect(folder: str, *inputs) -> dict:
    _write(folder, "do", current().node)
    await anyio.sleep(0.02)
    return {"id": current().node, "on": sorted(_effects_in([*inputs])), "folder": folder}


@task
async def give_up(*_):
    raise ValueError("the end")


@flow
def listen(got, left):
    return listen([*got, signal("number", int)], left - 1) if left else got


@flow
def stage(seed, folder, source, depth):
    chance, nodes = random.Random(seed), [effect(folder, source)]
    for sort in chance.sample(range(4 if depth else 3), k=3):
        a, b, seconds = chance.choice(nodes), chance.choice(nodes), chance.uniform(0.02, 0.3)
        match sort:
            case 0:
                made = delay(a, seconds=seconds)
            case 1:
                made = approval(a, timeout=seconds).otherwise(a)
            case 2:
                made = signal("never", timeout=seconds, after=[a]).otherwise(a)
            case 3:
                made = stage(chance.random(), folder, a, depth - 1)
        nodes.append(effect(folder, made, b))
    lost = give_up(effect(folder, effect(folder, chance.choice(nodes))))
    return [*nodes, lost.otherwise(effect(folder, source))]


def graph(seed=0, folder="."):
    stages = [stage(seed + k / 2, str(folder), None, 1) for k in range(2)]
    return give_up(listen([], SIGNALS), stages)


class Outsider:
    """Answers a run as it goes, and remembers what it was told."""

    def __init__(self, source, id):
        self.run, self.sent, self.accepted = Run.load(source, id), 0, {}

    def act(self):
        """False once the run has ended."""
        if self.run.status in ENDED:
            return False
        for asked in self.run.waiting:
            try:
                self.run.approve(asked.id)
                self.accepted[asked.id] = True
            except GraphError:
                self.accepted.setdefault(asked.id, False)
        if self.sent < SIGNALS:
            for _ in range(2):
                self.run.send("number", self.sent, key=str(self.sent))
            self.sent += 1
        return True

    def check(self, folder):
        nodes = self.run.nodes
        for record in nodes.values():
            if record.kind == "approval":
                assert (record.status == "succeeded") == self.accepted.get(record.id, False)
        check(self.run, folder)


def check(run, folder):
    """A task that is killed runs again, so a line may repeat, but only with the same key."""
    nodes = run.nodes
    assert (run.status, nodes["listen"].value) == ("failed", [*range(SIGNALS)])
    assert str(nodes["give_up"].error) == "ValueError: the end"
    lines = [line.split() for line in Path(folder, "effects").read_text().splitlines()]
    order = [(verb, id) for verb, id, _ in lines]
    assert len({*map(tuple, lines)}) == len({*order}) == len({key for *_, key in lines})
    effects = [record for record in nodes.values() if record.name == "effect"]
    assert len(effects) >= 8 and {record.reason for record in effects} == {"undone"}
    for spare in (record for record in nodes.values() if record.kind == "otherwise"):
        if (failed := nodes[spare.needs[0]]).name == "give_up":
            assert order.index(("undo", failed.needs[0])) < order.index(("do", spare.needs[1]))
    for record in effects:
        assert order.index(("do", record.id)) < order.index(("undo", record.id))
        for earlier in record.value["on"]:
            assert ("undo", record.id) not in order[order.index(("undo", earlier)) :]


if __name__ == "__main__":
    seed, folder = sys.argv[1:]
    run = Run(graph(int(seed), folder), journal=Path(folder, "runs.db"), id="r", limit=3)
    run.start()
    print("ready", flush=True)
    while run.status not in ENDED:
        time.sleep(0.05)
