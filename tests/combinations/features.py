"""Each feature as a worker, and each way to nest one. A cluster's worker loads this file too."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic import BaseModel

from dagflow import (
    Agent,
    File,
    Task,
    Team,
    approval,
    current,
    delay,
    each,
    flow,
    from_dot,
    signal,
    task,
    tool,
)
from dagflow.models import FakeModel, Message, ToolCall
from dagflow.patterns import handoffs, mesh, parallel
from dagflow.workers import memory_tools

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


MATERIAL = {"scan": File(PIXEL, name="given.png")}


def deps(id, tags):
    return {"user": tags["user"]}


def calling(name, *calls, **options):
    """A scripted agent that makes those calls in turn, and answers with the last result."""

    def reply(request):
        told = [m.content for m in request.messages if m.name in {each.name for each in calls}]
        return calls[len(told)] if len(told) < len(calls) else told[-1]

    return Agent(name, model=FakeModel(reply), **options)


def call(tool, **arguments):
    return ToolCall(name=tool, arguments=arguments)


def say_files(request):
    files = [file for message in request.messages for file in message.files]
    return "saw " + " and ".join(file.name for file in files if file.data == PIXEL)


def scan() -> File:
    return File(PIXEL, name="made.png")


def look(request):
    return say_files(request) if any(m.name == "scan" for m in request.messages) else call("scan")


def whoami() -> str:
    return f"I am {current().deps['user']}"


def add_user(request):
    rule = Message(role="system", content=current().deps["user"])
    return request.model_copy(update={"messages": (rule, *request.messages)})


def no_promises(answer):
    if "promise" in answer.content:
        raise ValueError("be modest")


def modest(request):
    return f"maybe, {request.messages[0].content}" if "modest" in request.prompt else "I promise"


@tool(approve=True)
def refund(euros: int) -> str:
    return f"refunded {euros}"


def towns() -> list[str]:
    return ["Arn", "Belm"]


def size(town: str) -> int:
    return 1111 * len(town)


@tool(approve=True)
def archive(file: File) -> str:
    return f"archived {len(file.data)} bytes"


def planning(name, steps, workers=(), **options):
    """A scripted team that follows those steps, and answers with all that they gave."""
    planner = FakeModel(lambda request: {"steps": steps})
    return Team(
        workers, name=name, planner=planner, aggregator=FakeModel(lambda r: r.prompt), **options
    )


class Total(BaseModel):
    euros: int


@flow
def delayed(prompt, context=None):
    return delay("slept", seconds=0.01)


@task
def spell(total: Total) -> str:
    return f"signalled {total.euros}"


@flow
def signalled(prompt, context=None):
    return spell(signal("total", Total, timeout=600))


@flow
def in_time(prompt, context=None):
    return approval("approved in time", timeout=600)


@task
def escalate() -> str:
    return "escalated"


@flow
def too_late(prompt, context=None):
    return approval("never", "Ignore this.", timeout=0.01).otherwise(escalate())


def unbook(seat: str) -> None:
    assert seat == "seat 7"


@tool(undo=unbook)
def book() -> str:
    return "seat 7"


@task
def depth(node: str, parents: dict[str, int]) -> int:
    return 1 + max(parents.values(), default=0)


@task
def deepest(depths: dict[str, int]) -> str:
    return f"depth {depths['d']}"


@flow
def drawn(prompt, context=None):
    return deepest(from_dot("digraph { a -> {b c} -> d }", depth))


@task(batch=2)
def lengths(words: list[str]) -> list[int]:
    return [*map(len, words)]


@task(process=True)
def cubed(n: int) -> int:
    return n**3


@task
def listed(outcomes) -> str:
    return " and ".join(str(outcome.value) for outcome in outcomes)


@flow
def batched(prompt, context=None):
    return listed(each(lambda word: approval(cubed(lengths(word))), ["ab", "abc"]))


@task(name="book", undo=task(unbook))
def book_seat(number: int) -> str:
    return f"seat {number}"


@flow
def booking(prompt, context=None):
    return listed(each(book_seat, [7]))


def go_on(request):
    is_known = '= ["Arn", "Belm"]' in request.prompt
    return 'size(town="Belm")' if is_known else 'plan("Size the last town.", towns())'


@task
def declined(answer):
    raise ValueError(f"declined after {answer}")


@dataclass
class Feature:
    worker: Task
    says: str
    needs_journal: bool = False
    options: dict = field(default_factory=dict)


EACH = {"id": "sizes", "each": "towns", "tool": "size", "arguments": {"town": {"$from": "towns"}}}
REFUNDS = [{"id": "pay", "tool": "refund", "arguments": {"euros": 12}}]
READ = [{"id": "read", "prompt": "Read.", "inputs": ["goal", "scan"]}, {"id": "t", "tool": "towns"}]
SCAN = [
    {"id": "made", "tool": "scan"},
    {"tool": "archive", "arguments": {"file": {"$from": "made"}}},
]
FEATURES = {
    "file": Feature(Agent("viewer", model=FakeModel(say_files)), "saw given.png"),
    "file_result": Feature(Agent("scanner", model=FakeModel(look), tools=[scan]), "made.png"),
    "deps": Feature(calling("who", call("whoami"), tools=[whoami]), "I am ada"),
    "guardrails": Feature(
        Agent("sales", model=FakeModel(modest), prepare=add_user, check=no_promises), "maybe, ada"
    ),
    "output": Feature(Agent("typed", model=FakeModel(lambda r: {"euros": 77}), output=Total), "77"),
    "approved_tool": Feature(
        calling("clerk", call("refund", euros=9), tools=[refund]), "refunded 9"
    ),
    "thread": Feature(
        Agent("chat", model=FakeModel(lambda r: "noted")), "noted", True, {"thread": "ada"}
    ),
    "memory": Feature(
        calling(
            "keeper",
            call("remember", fact="likes tea"),
            call("recall", query="tea"),
            tools=memory_tools(lambda deps: deps["user"]),
        ),
        "likes tea",
        True,
    ),
    "each": Feature(
        planning("counter", [{"id": "towns", "tool": "towns"}, EACH], tools=[towns, size]), "4444"
    ),
    "approved_step": Feature(planning("payer", REFUNDS, tools=[refund]), "refunded 12"),
    "inputs": Feature(
        planning("readers", READ, [Agent("reader", model=FakeModel(say_files))], tools=[towns]),
        "saw given.png",
    ),
    "file_step": Feature(
        planning("archivist", SCAN, tools=[scan, archive]),
        'archive(file="[made.png, image/png, 1 kB]") = archived 70 bytes',
    ),
    "delay": Feature(delayed, "slept"),
    "signal": Feature(signalled, "signalled 5"),
    "deadline_met": Feature(in_time, "approved in time"),
    "deadline_missed": Feature(too_late, "escalated"),
    "undo": Feature(calling("booker", call("book"), tools=[book]), "seat 7"),
    "undo_step": Feature(planning("bookers", [{"tool": "book"}], tools=[book]), "seat 7"),
    "from_dot": Feature(drawn, "depth 3"),
    "batch": Feature(batched, "8 and 27"),
    "undo_batch": Feature(booking, "seat 7"),
    "planning_step": Feature(
        Team(
            name="grower",
            tools=[towns, size],
            planner=FakeModel(go_on),
            aggregator=FakeModel(lambda request: request.prompt),
            replans=1,
        ),
        "4444",
    ),
}


def in_mesh(name, worker):
    ask = call("ask_peer", peer=worker.name, question="Well?")
    return mesh([calling(f"{name}_asker", ask), worker], name=name)


def in_handoffs(name, worker):
    front = calling(f"{name}_front", call(f"transfer_to_{worker.name}"))
    return handoffs({front: [worker]}, name=name)


def in_item(name, worker):
    def work(prompt, context=None, **options):
        return only(each(lambda text: worker(text, context, **options), [prompt]))

    return flow(work, name=name)


@task
def only(outcomes) -> str:
    (outcome,) = outcomes
    assert outcome.ok, outcome.error
    return str(outcome.value)


NESTS: dict[str, Callable] = {
    "alone": lambda name, worker: worker,
    "team": lambda name, worker: planning(name, [{"prompt": "Go."}], [worker]),
    "parallel": lambda name, worker: parallel([worker, OTHER], name=name),
    "mesh": in_mesh,
    "handoffs": in_handoffs,
    "item": in_item,
}
OTHER = Agent("other", model=FakeModel(lambda request: "Pass."))
WORKERS = {
    (name, nest): wrap(f"{nest}_{name}", feature.worker)
    for name, feature in FEATURES.items()
    for nest, wrap in NESTS.items()
}


def graph(name="file", nest="alone"):

    node = WORKERS[name, nest]("Go.", MATERIAL, **FEATURES[name].options)
    return declined(node) if name.startswith("undo") else node
