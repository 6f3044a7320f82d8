"""Small tasks, and a clock on which sleeping takes no time."""

import anyio
import trio
import trio.testing

from dagflow import Paused, Run, RunError, task


def virtually(main):
    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def finish(graph, **options):
    """The Run, once it has ended or paused on a virtual clock."""
    run = Run(graph, **options)

    async def main():
        try:
            await run.aresult()
        except (RunError, Paused) as error:
            assert error.run is run

    virtually(main)
    return run


def at(run, time):
    return round(time - next(run.events()).time, 1)


def start_of(run, node):
    return at(run, run.nodes[node].started)


def length_of(run):
    return at(run, list(run.events())[-1].time)


def statuses(run):
    return {id: record.status for id, record in run.nodes.items()}


@task
async def work(seconds, value, *inputs):
    await anyio.sleep(seconds)
    if isinstance(value, Exception):
        raise value
    return value


def job(name, *inputs, seconds=0, fails=False, **options):
    value = ValueError(f"{name} broke") if fails else name
    return work.options(name=name, **options)(seconds, value, *inputs)


@task
async def echo(value):
    return value


@task
async def inc(number):
    return number + 1
