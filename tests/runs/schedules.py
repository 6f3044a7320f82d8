"""Processes that act on one run at random, and are held up, robbed or killed at random lines.

`python -m tests.runs.schedules JOURNAL FOLDER SEEDS` leaves a file of notes for each seed. This
process only forks, so that its children begin with no threads and no connections.
"""

import asyncio
import faulthandler
import json
import os
import random
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

import dagflow
from dagflow import DagflowError, Run, approval, delay, settle, signal, task
from tests.support.postgres import end_leases

ACTORS, HANG_SECONDS = 3, 40
QUESTIONS, SIGNALS = ("approval", "approval#2"), ("paid", "shipped")
SHAKEN = tuple(str(Path(dagflow.__file__).with_name(name)) for name in ("_runs", "_journal"))
notes = -1


def note(*words):
    os.write(notes, json.dumps(words).encode() + b"\n")


@task
async def step(name: str, value: object = None) -> object:
    note("ran", f"step.{name}")
    return value


def named(name, *args):
    return step.options(name=f"step.{name}")(name, *args)


def graph(seed):
    """It cannot end before the signal "last", which only the last process sends."""
    rng, ticks = random.Random(seed), named("first", 0)
    for n in range(4):
        ticks = named(f"tick{n}", delay(ticks, seconds=rng.uniform(0.005, 0.06)))
    answers = [approval(0), approval(0, timeout=rng.uniform(0.05, 0.4))]
    received = [named(name, signal(name, int)) for name in SIGNALS]
    return [ticks, settle(answers), received, signal("last", int)]


def shake(rng, journal, mishap):
    """Any line of the lifecycle or the journal may be slow, and one meets the mishap."""
    left = int(10 ** rng.uniform(2, 4.2))

    def at_line(frame, event, argument):
        nonlocal left
        left -= 1
        if left == 0 and mishap == "kill":
            os._exit(0)
        if left == 0 and mishap == "lose the lease":
            threading.Thread(target=rob, args=[journal]).start()
            time.sleep(0.15)
        if rng.random() < 0.01:
            time.sleep(rng.uniform(0, 0.003))
        return at_line

    def at_call(frame, event, argument):
        return at_line if frame.f_code.co_filename.startswith(SHAKEN) else None

    threading.settrace(at_call)
    sys.settrace(at_call)


def rob(journal):
    sys.settrace(None)
    with suppress(Exception):  # The tables may not be there yet.
        end_leases(journal)


def open_run(seed, journal, **options):
    def seen(event):
        if event.kind == "succeeded":
            note("recorded", event.node)

    return Run(graph(seed), journal=journal, id=f"run-{seed}", on_event=seen, **options)


async def visit(run, seconds, *, fail):
    async with run:
        await asyncio.sleep(seconds)
        if fail:
            raise TimeoutError


def act(seed, journal, run, rng, signals):
    value, node = rng.randrange(1, 10**9), rng.choice(QUESTIONS)
    doing = rng.choice(["result", "await", "visit", "visit", "start", "answer", "answer", "send"])
    if doing in ("answer", "send") and rng.random() < 0.5:
        run = Run.load(journal, run.id)
    if doing == "result":
        run.result()
    elif doing == "await":
        asyncio.run(asyncio.wait_for(run.aresult(), rng.uniform(0, 0.1)))
    elif doing == "visit":
        asyncio.run(visit(run, rng.uniform(0, 0.06), fail=rng.random() < 0.3))
    elif doing == "start":
        run.start()
    elif doing == "send" and signals:
        run.send(name := signals.pop(), value)
        note("sent", name, value)
    elif seed % 4 == 3 and rng.random() < 0.2:
        run.cancel()
        note("cancelled")
    elif rng.random() < 0.3:
        run.reject(node)
        note("answered", node, None)
    else:
        run.approve(node, value=value)
        note("answered", node, value)


def actor(seed, journal, number):
    rng, run = random.Random(f"{seed}/{number}"), open_run(seed, journal)
    signals = [*SIGNALS[number : number + 1]]

    def work(rng):
        for _ in range(6):
            try:
                act(seed, journal, run, rng, signals)
            except (DagflowError, TimeoutError):
                time.sleep(rng.uniform(0, 0.03))
            except BaseException:
                note("crashed", traceback.format_exc())

    shake(rng, journal, rng.choice([None, "kill", "lose the lease"]))
    other = threading.Thread(target=work, args=[random.Random(rng.random())])
    other.start()
    work(random.Random(rng.random()))
    other.join()


def finisher(seed, journal):
    """Starts the run once and answers from outside, so the run must go on by itself."""
    end_leases(journal)
    shake(random.Random(seed), journal, None)
    done = threading.Event()
    run = open_run(seed, journal, on_done=lambda _: done.set()).start()
    for _ in run.events():
        pass
    outside = Run.load(journal, run.id)
    for record in outside.waiting:
        with suppress(DagflowError):
            outside.approve(record.id, value=-1)
    for name in (*SIGNALS, "last"):
        with suppress(DagflowError):
            outside.send(name, -1)
    if run.status != "cancelled":
        done.wait()
    events = [[event.seq, event.kind, event.node] for event in Run.load(journal, run.id).events()]
    if run.status == "succeeded":
        _, answers, received, _ = run.result()
        outcomes = dict(zip(QUESTIONS, (answer.value for answer in answers), strict=True))
        note("values", outcomes | dict(zip(SIGNALS, received, strict=True)))
    note("ended", run.status, events)


def fork(work, *args):
    if pid := os.fork():
        return pid
    try:
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        work(*args)
    except BaseException:
        note("crashed", traceback.format_exc())
    finally:
        os._exit(0)


def finish(pids):
    if any([os.waitpid(pid, 0)[1] for pid in pids]):  # noqa: C419 (Each must be waited for.)
        sys.exit("a process hung")


if __name__ == "__main__":
    journal, folder, seeds = sys.argv[1:]
    for seed in range(int(seeds)):
        notes = os.open(Path(folder, f"{seed}.jsonl"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        finish([fork(actor, seed, journal, number) for number in range(ACTORS)])
        finish([fork(finisher, seed, journal)])
        os.close(notes)
