"""The program behind operations-v2.db and its PostgreSQL twin. It must never change.

As a script, it put a row in each of a journal's tables. The job's path was made relative, so that
it resumes wherever this file is. operations-v2.sql is `pg_dump --inserts` of the schema `frozen`.
"""

import base64
import io
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from dagflow import (
    Agent,
    Paused,
    Plan,
    Run,
    RunError,
    Team,
    approval,
    evaluate,
    run,
    signal,
    task,
    tool,
)
from dagflow.models import FakeModel, ToolCall
from dagflow.scorers import contains
from dagflow.workers import memory_tools

NINETY_YEARS = 90 * 365 * 86_400
calls = []


def script(request):
    calls.append("model")
    last = request.messages[-1]
    if last.role == "tool":
        return f"Done, after {len(request.messages)} messages."
    if last.content == "Remember.":
        return ToolCall(name="remember", arguments={"fact": "喜欢绿茶, and painted cups"})
    if last.content == "Refund.":
        return ToolCall(name="refund", arguments={"order": 7})
    return "tide " * 1200 if last.content == "Talk." else "We spoke of tides."


def refund(order: int) -> str:
    calls.append("refund")
    return f"refunded {order}"


def turn(prompt):
    tools = [tool(refund, approve=True), *memory_tools("lin")]
    return Agent("chat", model=FakeModel(script, context=4000), tools=tools)(prompt, thread="t")


def ports() -> list[str]:
    calls.append("ports")
    return ["Brest", "Cork"]


def height(port: str) -> int:
    calls.append("height")
    return len(port)


def planned():
    plan = Plan.parse("""
    steps:
      - {id: all, tool: ports}
      - {id: heights, each: all, tool: height, arguments: {port: {$from: all}}}
      - {id: notes, each: heights, prompt: Comment., inputs: [report]}
      - {id: refund, tool: refund, arguments: {order: {$from: heights, path: "0"}}}
    """)
    model = FakeModel(script)
    checked = Agent("checked", model=model, prepare=lambda request: request, check=str)
    team = Team([checked], tools=[ports, height, tool(refund, approve=True)], model=model)
    return team.execute(plan, {"report": "潮汐"})


def evaluation(journal):
    cases = [{"input": "Hello.", "expected": word} for word in ("tides", "tea")]
    variants = {"solo": Agent("solo", model=FakeModel(script))}
    return evaluate(variants, cases, score=contains, journal=journal, id="eval", progress=False)


@task(cache=True)
def price(what: str) -> int:
    calls.append("price")
    return len(what)


@task
def cancel(booking: str) -> None:
    calls.append("cancel")


@task(undo=cancel)
def book(what: str) -> str:
    calls.append("book")
    return f"{what}-17"


@task
def pay(booking: str) -> str:
    if __name__ == "__main__":
        raise ValueError("card declined")
    return f"paid {booking}"


@task
def describe(context, *rest) -> list:
    return [context["note.txt"], context["scan.png"].media_type, *rest]


def graph(context):
    checked = approval(book("room"), timeout=NINETY_YEARS)
    return describe(context, checked, signal("reply", int, after=[checked]))


def material():
    from PIL import Image

    Image.new("RGB", (2, 2), "red").save(scan := io.BytesIO(), "PNG")
    return {"note.txt": "潮汐".encode(), "scan.png": scan.getvalue()}


def fill(journal, folder):
    from tests.support.cli import dagflow
    from tests.support.postgres import sql
    from tests.support.service import eventually, receiving, serving

    for prompt in ("Remember.", "Talk.", "Talk.", "Talk.", "Refund."):
        with suppress(Paused):
            run(turn(prompt), journal=journal, id="refund" if prompt == "Refund." else None)
    with suppress(Paused):
        run(planned(), journal=journal, id="plan")
    evaluation(journal)
    run(price("room"), journal=journal, id="cached")
    with suppress(RunError):
        run(pay(book("car")), journal=journal, id="undone")

    flags, files = ["--graph", __file__, "--journal", journal], []
    for name, data in material().items():
        (folder / name).write_bytes(data)
        files.append({"name": name, "base64": base64.b64encode(data).decode()})
    inputs = ["--input", "note.txt", "--input", "scan.png"]
    dagflow("run", *flags, *inputs, "--id", "job", cwd=folder, expect=3)
    (launch,) = sql(journal, "SELECT launch FROM runs WHERE id = 'job'")[0]
    relative = launch.replace(os.fsencode(Path(__file__).parent) + b"/", b"")
    sql(journal, "UPDATE runs SET launch = ? WHERE id = 'job'", relative)

    with receiving() as (host, told), serving(folder, *flags, "--callback-host", host) as service:
        asked = {"title": "Order 7", "tags": {"user": "lin"}, "files": files}
        asked |= {"callback": f"http://{host}/told", "callback_on_pause": True}
        id = service.submit(graph="operations_v2", **asked)
        told()
        eventually(lambda: sql(journal, "SELECT 1 FROM callbacks WHERE announced > 0"))
    for waiting in ("job", id):
        Run.load(journal, waiting).send("reply", 5, key="once")
    Run.load(journal, id).approve("approval")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        fill(sys.argv[1], Path(scratch))
