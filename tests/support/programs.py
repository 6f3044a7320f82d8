"""Random programs whose result does not depend on the order in which their tasks finish.

As a script: `programs.py SEED JOURNAL CALLS` runs one to its end, listing each call in CALLS.
"""

import random
import sys
import zlib

import anyio

from dagflow import Paused, Retry, Run, approval, current, delay, flow, settle, signal, task

GO = (1, "值")


def build(seed, called, pace=0.0, undo=None):
    @task(retry=Retry(1, backoff=0), undo=undo)
    async def mix(label: int, *inputs) -> tuple[int, str]:
        called(current().node)
        for _ in range(random.SystemRandom().randrange(4)):
            await anyio.sleep(pace)
        if label % 7 == 0:
            raise ValueError(label)
        return zlib.crc32(repr((label, inputs)).encode()), "值"

    @task
    def plain(*inputs) -> list[tuple[int, str]]:
        called(current().node)
        return [(zlib.crc32(repr(inputs).encode()), "plain")]

    @flow
    def survivors(outcomes):
        return [outcome.value if outcome.ok else outcome.error.message for outcome in outcomes]

    @flow
    def loop(value, left):
        return value if left == 0 else loop(mix(left * 7 + 1, value), left - 1)

    def wire(rng, source, depth):
        nodes = [source]
        for _ in range(rng.randint(2, 4)):
            a, b, label = rng.choice(nodes), rng.choice(nodes), rng.randrange(1, 30)
            match rng.randrange(9 if depth else 8):
                case 0:
                    nodes.append(plain(a, {"b": b}))
                case 1:
                    nodes.append(mix(7 * (label % 2), a).otherwise(mix(1, b)))
                case 2:
                    nodes.append(survivors(settle([mix(label + k, a) for k in range(3)], need=1)))
                case 3:
                    nodes.append(loop(a, label % 4))
                case 4:
                    nodes.append(approval(a, timeout=3600 * (label % 2) or None))
                case 5:
                    nodes.append(plain(mix(label, a), b).otherwise("none"))
                case 6:
                    nodes.append(delay(a, seconds=0))
                case 7:
                    nodes.append(signal("go", tuple[int, str], after=[a]))
                case 8:
                    nodes.append(nested(a, b, depth - 1))
        return plain(nodes)

    def nested(value, outer, depth):
        @flow
        def inner(got):
            # The shape depends on a result, and `outer` is reached by closure.
            return plain(wire(random.Random(repr(got)), mix(2, got), depth), outer)

        return inner.options(after=[outer])(value)

    root = mix(1, seed)
    return plain([nested(mix(3, root, k), root, 2) for k in range(2)])


def complete(run):
    while True:
        try:
            return run.result()
        except Paused:
            for record in run.waiting:
                run.approve(record.id)
            for record in run.nodes.values():
                if (record.kind, record.status) == ("signal", "waiting"):
                    run.send("go", GO, node=record.id)


if __name__ == "__main__":
    seed, journal, calls = sys.argv[1:]
    with open(calls, "a", buffering=1) as file:
        graph = build(int(seed), lambda node: file.write(node + "\n"), pace=0.002)
        print("ready", flush=True)
        print(complete(Run(graph, journal=journal, id=seed, limit=3)))
