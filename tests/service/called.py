"""What the tests of chats and of the MCP server call. The models are scripted."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

import anyio
from pydantic import BaseModel

from dagflow import Agent, Team, approval, current, delay, flow, signal, task
from dagflow.models import FakeModel, Message, Model, ModelError, ToolCall, Usage
from dagflow.patterns import handoffs, person

print("A file that prints as it loads.")


async def _opened(gate):
    while not Path(gate).exists():
        await anyio.sleep(0.02)


class Dictating(Model):
    """Writes two words. Between them it waits for the file that the prompt ends with."""

    async def complete(self, request):
        gate = request.prompt.split()[-1]
        is_first = current().attempt == 1
        words = ["One ", "two."] if is_first or gate != "differently" else ["Other ", "words."]
        if request.grammar:  # As an aggregator.
            words[0] = f"Needs: aggregate, b\n{words[0]}"
        for letter in words[0][:-4]:
            self.stream_text(letter)
        self.stream_text(words[0][-4:])
        await _opened(gate)
        if is_first and "break" in request.prompt:
            raise ModelError("the line broke", transient=True, retry_after=0.01)
        self.stream_text(words[1])
        return Message(content="".join(words), usage=Usage(input_tokens=7, output_tokens=2))


def _repeat(request):
    return " | ".join(
        f"{message.role}: {message.content}" + "".join(file.base64 for file in message.files)
        for message in request.messages
    )


def _two_steps(name):
    return {"steps": [{"id": id, "prompt": "Work.", "worker": name} for id in ("aggregate", "b")]}


def _look_first(request):
    if request.messages[-1].role == "tool":
        return "Found."
    return Message(content="Let me look.", tool_calls=(ToolCall(name="look", arguments="{}"),))


def look() -> str:
    return "there"


def _no_draft(answer):
    if answer.content == "A draft.":
        raise ValueError("finish it")


def _fail(request):
    raise ModelError("no good")


parrot = Agent("parrot", "Repeat.", model=FakeModel(_repeat))
writer = Agent("writer", model=Dictating("dictating"))
looker = Agent("looker", model=FakeModel(_look_first), tools=[look])
checked = Agent(
    "checked",
    model=FakeModel(lambda request: "A draft." if len(request.messages) == 1 else "Done."),
    check=_no_draft,
)
broken = Agent("broken", model=FakeModel(_fail))
inner = Team([parrot], model=FakeModel(lambda r: _two_steps("parrot") if r.output else "Inner."))
team = Team(
    [inner],
    name="outer",
    planner=FakeModel(lambda _: _two_steps("team")),
    aggregator=Dictating("dictating"),
)
desk = handoffs({person("human"): []})


class Order(BaseModel):
    item: str
    count: int = 1


@task
def total(count: int, each: float) -> float:
    return count * each


@task
def shout(text: str) -> str:
    return text.upper()


def price(order: Order, each: float = 2.0, model=None):
    """Price an order.

    Args:
        order: What is bought.
    """
    return delay(total(order.count, each), seconds=0.05)


@task
def noisy(text: str) -> str:
    print("printed", flush=True)
    os.write(1, b"written\n")
    subprocess.run(["sh", "-c", "echo from a child; cat"], check=True)
    return text + "\ud83d"


@task
async def held(value, gate: str):
    await _opened(gate)
    return value


def staged(gate: str):
    return held(task(str)("passed"), gate)


@flow
def publish(text: str):
    return shout(approval(approval(text, "Right?"), "Publish?"))


def pair():
    return [approval("a", "First?"), approval("b", "Second?")]


ready = signal("paid", int)
