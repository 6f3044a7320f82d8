"""The graphs that the tests' services offer."""

import os
import threading
from pathlib import Path

import anyio

from dagflow import Agent, approval, current, delay, signal, task
from dagflow.models import FakeModel
from dagflow.models._meter import stream_text


@task
async def note(number: int) -> int:
    with open("calls", "a") as file:
        file.write(f"{number}\n")
    return number


@task
async def held(value, gate: str):
    """Until the test, in another process, creates that file."""
    current().emit("held")
    while not Path(gate).exists():
        await anyio.sleep(0.1)
    return value


def gated(number=0, gate="open"):
    return held(note(number), gate)


def asking(goal="draft", gate=".", model=None, docs=None):
    return task(str.upper)(approval(held(goal, gate), "Publish?"))


@task
async def if_mended(value):
    Path("mended").read_text()
    return value


def fragile():
    return if_mended(note(7))


def napping(seconds=0):
    return delay("rested", seconds=seconds)


@task
async def strike(number: int):
    with open("calls", "a") as file:
        file.write(f"{-number}\n")


def ordering(timeout=None):
    ordered = note.options(undo=strike)(1)
    return approval(signal("paid", int, timeout=timeout, after=[ordered]), "Ship?")


def _repeat(request):
    files = "".join(file.base64 for message in request.messages for file in message.files)
    return files + " | ".join(message.content for message in request.messages)


parrot = Agent("parrot", model=FakeModel(_repeat))


@task
async def stuck(prompt, context=None):
    await anyio.sleep_forever()


@task
async def deaf():
    Path("blocking").touch()
    threading.Event().wait()


@task
async def broken(prompt, context=None):
    raise ValueError("no good")


@task
async def mirror(value=None):
    return value


@task
async def chatter(count: int):
    for number in range(count):
        current().emit(number)


@task
async def link(pids: list, run: str, gate: str) -> list:
    """Notes each attempt as it begins, and adds the id of the process that finishes it."""
    with open("attempts", "a") as file:
        file.write(f"{run} {current().node} {current().attempt} {os.getpid()}\n")
    current().emit(os.getpid())
    await anyio.sleep(0.05)
    while not Path(gate).exists():
        await anyio.sleep(0.1)
    return [*pids, os.getpid()]


def chain(run="", gate="."):
    return link(link(link([], run, "."), run, gate), run, ".")


@task
async def dictate(gate: str):
    for word in ("one", "two"):
        stream_text(word)
        while not Path(gate).exists():
            await anyio.sleep(0.1)


def deps(id, tags):
    if "needs" in tags:
        Path(tags["needs"]).read_text()
