"""Graphs as `{node: [the nodes that it waits for]}`, in topological order."""

import math
import random

Deps = dict[str, list[str]]


def chain(size: int) -> Deps:
    return {f"n{k}": [f"n{k - 1}"] if k else [] for k in range(size)}


def fan(size: int) -> Deps:
    middle = {f"n{k}": ["n0"] for k in range(1, size - 1)}
    return {"n0": [], **middle, f"n{size - 1}": list(middle)}


def layered(size: int) -> Deps:
    """Layers of √size nodes, each waiting for 1 to 3 of the layer above."""
    chance, width = random.Random(0), math.isqrt(size)
    deps: Deps = {}
    for k in range(size):
        above = range(max(k // width - 1, 0) * width, k // width * width)
        picked = chance.sample(above, min(chance.randint(1, 3), len(above)))
        deps[f"n{k}"] = [f"n{need}" for need in picked]
    return deps


def uneven(size: int, seed: int) -> tuple[Deps, dict[str, float]]:
    """Branches of 1 to 8 steps. One step in five also waits for an earlier branch.

    Durations are lognormal, with median 20 ms and sigma 1.
    """
    chance = random.Random(seed)
    deps: Deps = {}
    while len(deps) < size:
        earlier, previous = list(deps), []
        for _ in range(min(chance.randint(1, 8), size - len(deps))):
            across = [chance.choice(earlier)] if earlier and chance.random() < 0.2 else []
            deps[name := f"n{len(deps)}"] = previous + across
            previous = [name]
    return deps, {name: chance.lognormvariate(math.log(0.02), 1) for name in deps}


def sinks(deps: Deps) -> list[str]:
    needed = {need for needs in deps.values() for need in needs}
    return [name for name in deps if name not in needed]


def critical_seconds(deps: Deps, seconds: dict[str, float]) -> float:
    ends: dict[str, float] = {}
    for name, needs in deps.items():
        ends[name] = seconds[name] + max((ends[need] for need in needs), default=0)
    return max(ends.values())
