"""Whatever a task raises is that task's failure, and a signal lets it clean up."""

import asyncio
import signal
import subprocess
import sys
import threading

import anyio
import pytest

from dagflow import Agent, Retry, Run, RunError, run, task
from dagflow.models import FakeModel, ToolCall
from tests.support.cli import COMMAND


async def lookup():
    raise LookupError("no warehouse in Lyon")


async def in_task_group() -> str:
    async with asyncio.TaskGroup() as group:
        group.create_task(lookup())


async def in_nested_groups() -> str:
    async with anyio.create_task_group() as group:
        group.start_soon(in_task_group)


async def exits_in_a_subtask() -> str:
    async def leave():
        sys.exit("no warehouse in Lyon")

    await asyncio.create_task(leave())


async def cancels_itself() -> str:
    asyncio.current_task().cancel("no warehouse in Lyon")
    await anyio.sleep_forever()


@pytest.mark.parametrize(
    "fn", [in_task_group, in_nested_groups, exits_in_a_subtask, cancels_itself]
)
def test_any_error_fails_the_task_and_names_its_real_cause(fn):
    with pytest.raises(RunError, match=f"'{fn.__name__}' failed: .*no warehouse in Lyon"):
        run(task(fn)())
    assert run(task(fn)().otherwise("spare")) == "spare"
    model = FakeModel([ToolCall(name=fn.__name__), "Sorry."])
    run(Agent("clerk", model=model, tools=[fn])("Look."))
    assert "no warehouse in Lyon" in model.requests[1].prompt


def test_a_group_names_all_its_errors_and_is_retried_by_their_types():
    @task(retry=Retry(1, backoff=0, on=(KeyError, OSError)))
    def both():
        raise ExceptionGroup("", [KeyError("first"), OSError("second")])

    with pytest.raises(RunError, match="2 errors: KeyError: 'first'; OSError: second") as failure:
        run(both())
    assert failure.value.run.nodes["both"].attempts == 2


def test_a_thread_that_outlives_its_timeout_is_reported(caplog):
    release = threading.Event()
    r = Run(task(release.wait, timeout=0.01)().otherwise("late"))
    try:
        assert r.result() == "late"
    finally:
        release.set()
    assert [event.node for event in r.events() if event.kind == "lingering"] == ["wait"]
    assert "'wait' is past its timeout, but its thread cannot be stopped" in caplog.text


WAITING = """
import anyio, dagflow

@dagflow.task
async def graph():
    try:
        print("began", flush=True)
        await anyio.sleep_forever()
    finally:
        print("cleaned", flush=True)

if __name__ == "__main__":
    dagflow.run(graph(), journal="runs.db", id="r")
"""


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ([sys.executable, "waiting.py"], -signal.SIGTERM),
        ([*COMMAND, "run", "--graph", "waiting.py", "--journal", "runs.db", "--id", "r"], 130),
    ],
)
def test_sigterm_cleans_up_and_leaves_the_run_resumable(command, code, tmp_path):
    (tmp_path / "waiting.py").write_text(WAITING)
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"began\n"
        process.terminate()
        assert (process.stdout.read(), process.wait()) == (b"cleaned\n", code)
    assert list(Run.load(tmp_path / "runs.db", "r").events())[-1].kind == "run_interrupted"
