"""The tasks and agents that the tests' workers serve, and that the tests also run in-process."""

import asyncio
import enum
import functools
import os
import random
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import anyio
from pydantic import BaseModel

from dagflow import Agent, File, Retry, Team, approval, current, flow, task, tool
from dagflow.models import FakeModel, Model, ToolCall
from dagflow.patterns import handoffs, mesh, parallel, synthesize, vote


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int


@dataclass(frozen=True)
class Hit:
    url: str
    at: Point


class Page(BaseModel):
    hits: list[Hit]
    colour: Colour = Colour.RED


class Busy(Exception):
    def __init__(self, status, secret):
        super().__init__(f"status {status}")
        self.status, self.secret = status, secret


@task
async def echo(value=None, *others):
    return value


@task
def add(*numbers: int) -> int:
    return sum(numbers)


@task
async def fail(message="down"):
    raise ValueError(message)


@task(retry=Retry(3, backoff=0.01, on=lambda error: error.status == 429))
async def flaky(statuses: list[int]):
    current().emit(current().key)
    if current().attempt <= len(statuses):
        raise Busy(statuses[current().attempt - 1], os.environ.get("JOB_KEY", "none"))
    return current().attempt


@task
async def forever():
    current().emit("held")
    await anyio.sleep_forever()


@task
def blocked():
    threading.Event().wait()


@task
async def logged(folder: str, label, *inputs):
    with Path(folder, "calls").open("a") as file:
        file.write(f"{label}\n")
    return label


@task
async def held(folder: str, value):
    """Until the test, in another process, creates the file `open`."""
    current().emit(os.getpid())
    while not Path(folder, "open").exists():
        await anyio.sleep(0.1)
    return value


@task
async def in_subtask(error: str):
    async def subtask():
        if error == "SystemExit":
            sys.exit("no warehouse in Lyon")
        raise LookupError("no warehouse in Lyon")

    async with asyncio.TaskGroup() as group:
        group.create_task(subtask())


@task
def exits():
    sys.exit("no warehouse in Lyon")


@task(skills=["risk"])
async def risky(deadly: bool):
    """One that is not deadly takes longer, so it is running whenever that is possible."""
    current().emit(os.getpid())
    await anyio.sleep(0.3 if deadly else 0.8)
    return os._exit(137) if deadly else "survived"


@task
def needs_file(path: str):
    return Path(path).read_text()


@task
def noise(size: int) -> str:
    """Text that does not compress much."""
    return random.Random(size).randbytes(size // 2).hex()


@task
def length(text) -> int:
    return len(text)


@task
def a_lock():
    return threading.Lock()


@task(skills=["gpu"])
def trainer():
    return os.getpid()


@flow
def count_up(value: int, to: int):
    return value if value == to else count_up(add(value, 1), to)


@flow
def each(work, items):
    return [work(item) for item in items]


@flow
def with_closure(number):
    return task(lambda: number)()


def make_closure(number):
    @task
    def captured():
        return number

    return captured


served_closure = make_closure(1)
twins = [task(lambda: 1, name="twin"), task(lambda: 2, name="twin")]


def double(number: int) -> int:
    return 2 * number


def _says(text):
    return FakeModel(lambda request: text)


def _first(call):
    """Makes that call, and then repeats its result."""
    return FakeModel(lambda r: r.prompt if r.messages[-1].role == "tool" else call)


def _sizes(request):
    sizes = [len(file.data) for message in request.messages for file in message.files]
    return sizes if request.messages[-1].role == "tool" else ToolCall(name="_note")


def _note() -> File:
    return File(b"12345", media_type="text/plain")


@task
def first_of(files: list[File]) -> File:
    return files[0]


class _Wrapper(Model):
    async def complete(self, request):
        return await _says("wrapped")(request)


wrapped = Agent("wrapped", model=_Wrapper("wrapper"))
measurer = Agent("measurer", model=FakeModel(_sizes), tools=[_note])
_repeats = FakeModel(lambda request: request.prompt)
doubler = Agent(
    "doubler", model=_first(ToolCall(name="double", arguments={"number": 21})), tools=[double]
)
yes, also, no = (Agent(n, model=_says(t)) for n, t in [("a", "Yes"), ("b", " yes."), ("c", "No")])
_PLAN = {
    "steps": [
        {"id": "sum", "prompt": "Q", "worker": "doubler"},
        {"id": "ask", "prompt": "Q", "worker": "a", "needs": ["sum"]},
    ]
}
_asker = Agent(
    "asker", model=_first(ToolCall(name="ask_peer", arguments={"peer": "c", "question": "Q"}))
)
_front = Agent("front", model=_says(ToolCall(name="transfer_to_doubler")))
PATTERNS = {
    "team": Team([doubler, yes], planner=_says(_PLAN), model=_repeats),
    "stream": Team([doubler, yes], planner=_says(_PLAN), model=_repeats, stream=True, name="s"),
    "vote": parallel([yes, also, no], aggregate=vote(), name="vote"),
    "panel": parallel([doubler, no], aggregate=synthesize(_repeats), name="panel"),
    "mesh": mesh([_asker, no], max_depth=1),
    "handoffs": handoffs({_front: [doubler]}),
}


def graph(goal="draft"):
    return echo(approval(echo(goal), "Publish?"))


@task
def _pay(euros: int, lock) -> str:
    with lock:
        return f"paid {euros}"


# A lock cannot travel, so this works only if what is bound stays in the worker.
_payment = tool(functools.partial(_pay, lock=threading.Lock()), name="pay", approve=True)
cashier = Agent(
    "cashier", model=_first(ToolCall(name="pay", arguments={"euros": 90})), tools=[_payment]
)


@task
async def unlogged(folder: str) -> None:
    with open(Path(folder, "calls"), "a") as file:
        file.write("undone\n")


@flow
def halved(n):
    return add(n, 1) if n < 3 else approval(n) if n == 3 else 1 / (n - 4)


@task(batch=8, process=True)
def lengths(texts: list[str]) -> list[int]:
    return [*map(len, texts)]


@flow
def counted(n):
    return spender("Go.") if n % 300 == 0 else n


spender = Agent("spender", model=FakeModel(lambda _: "Gone."))


@flow
def scout(prompt, context):
    return approval(prompt) if prompt == "slow" else echo(prompt)


def _plan_or_change(request):
    if "Now: Add c" in request.prompt:
        return 'drop(slow)\nc = scout("c")'
    if "Now:" in request.prompt:
        return 'b = scout("b")'
    return 'slow = scout("slow")\na = scout("a")\nplan("More", a)'


@task
def names(goal, results):
    return " ".join(sorted(results))


explorers = Team([scout], name="explorers", planner=FakeModel(_plan_or_change), aggregate=names)
