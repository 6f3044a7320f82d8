"""What the service in the console's tests offers. Every model is scripted."""

import runpy
import threading
from typing import Literal

import anyio

from dagflow import Agent, Team, approval, each, flow, signal, task, tool
from dagflow.cluster import app
from dagflow.models import FakeModel, ToolCall
from tests.support.cli import ROOT
from tests.support.service import mounted

STEPS = [
    {"id": "moon", "prompt": "Describe the moon."},
    {"id": "sun", "prompt": "Describe the sun."},
]
may_finish = threading.Event()
mended = threading.Event()
calls = []


def _repeat(request):
    files = [file.name for message in request.messages for file in message.files]
    return " | ".join([*files, *(m.content for m in request.messages if m.role != "system")])


async def _dictate(request):
    slow_model.stream_text("# Tides\n\n**Two** a day")
    while not may_finish.is_set():
        await anyio.sleep(0.02)
    return "# Tides\n\n**Two** a day, <img src=x onerror=alert(1)>."


@tool(approve=True)
def refund(order: int, euros: int) -> str:
    """Pay money back."""
    return f"paid {euros} for {order}"


def _refunding(request):
    if request.messages[-1].role == "tool":
        return request.messages[-1].content
    return ToolCall(name="refund", arguments={"order": 1, "euros": 90})


@task
async def mirror(value):
    return value


@task
async def counted(name):
    calls.append(name)
    return name


@task
async def if_mended(value):
    if not mended.is_set():
        raise ConnectionError("the line is down")
    return value


def quote(
    copies: int,
    paper: Literal["A4", "A3"] = "A4",
    urgent: bool = False,
    pages: list[int] | None = None,
    key: str = "a-secret-default",
):
    """Price a print job."""
    return mirror(f"{copies} {paper} {urgent} {pages}")


def asking(goal="draft", timeout=None):
    return approval(goal, "Publish?", timeout=timeout)


slow_model = FakeModel(_dictate)
parrot = Agent("parrot", model=FakeModel(_repeat, prices=(1000, 1000)))
TEAM = Team(
    [parrot],
    model=FakeModel(lambda request: request.prompt),
    planner=FakeModel(lambda request: {"steps": STEPS}),
)
scout = flow(
    lambda prompt, _: signal("never") if prompt == "slow" else mirror(prompt), name="scout"
)
exploring = Team(
    [scout],
    planner=FakeModel(
        lambda r: 'drop(a)\nb = scout("sodium")' if "Now:" in r.prompt else 'a = scout("slow")'
    ),
    model=FakeModel(lambda request: request.prompt),
)
GRAPHS = {
    "exploring": exploring,
    "batch": lambda: each(lambda n: approval(n) if n == 2 else mirror(6 // n), range(4)),
    "parrot": parrot,
    "quote": quote,
    "asking": asking,
    "dictating": Agent("author", model=slow_model),
    "clerk": Agent("clerk", model=FakeModel(_refunding), tools=[refund]),
    "twice": lambda: approval(approval("x", "First?", name="one"), "Second?", name="two"),
    "posting": lambda: approval(counted.options(undo=mirror)("posted")),
    "fragile": lambda goal: if_mended(counted(goal)),
    "ordering": lambda: mirror(signal("paid", int, timeout=86_400)),
    "support_desk": runpy.run_path(str(ROOT / "graphs/support_desk.py"))["graph"],
}


def hosting(journal, port=0):
    """Under a prefix and behind a login, as the hardest place for the console to work in."""
    flows = app(
        TEAM,
        graphs=GRAPHS,
        journal=journal,
        login=lambda request: request.cookies.get("role") == "staff",
        max_body=100_000,
        grace=0,
    )
    return mounted(flows, "/team/flows", port, cookies={"role": "staff"})
