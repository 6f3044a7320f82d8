"""New code meets the runs that are alive on a cluster."""

import json
import os
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from dagflow import JournalError, Paused, Run, approval
from dagflow.cluster import Temporal
from tests.support.cli import COMMAND, dagflow, environment
from tests.support.service import serving
from tests.support.temporal import workers
from tests.temporal import jobs
from tests.temporal.test_both_drivers import until

SHOP = """
import os, pathlib, time
from dagflow import Agent, approval, current, flow, task
from dagflow.models import FakeModel

def note(line):
    with open("effects", "a") as file:
        file.write(line + "\\n")

@task
def pay(amount):
    note(f"pay {amount}")
    return amount

@task
def audit():
    note("audit")

@task
def ship():
    current().emit("shipping")
    while os.path.exists("hold"):
        time.sleep(0.05)
    note("ship")

@flow
def last(*values):
    return str(values[-1])

clerk = Agent("clerk", "Be brief.", model=FakeModel(lambda request: request.messages[0].content))

@flow
def refund():
    return last(pay(5))

def graph():
    return last(clerk(approval(last(ship(), refund()), "Close?")))
"""
AUDITED = SHOP.replace("last(pay(5))", "last(audit(), pay(5))")
DEARER = SHOP.replace("pay(5)", "pay(7)")
CONTINUE = ("--on-change", "continue")


class Shop:
    """A folder with `shop.py` in it, and a queue of its own."""

    def __init__(self, address, folder):
        self.address, self.folder, self.queue = address, folder, uuid.uuid4().hex
        self.id = f"run-{self.queue}"
        self.cluster = Temporal(address, queue=self.queue)

    @property
    def env(self):
        where = {"DAGFLOW_CLUSTER": self.address, "DAGFLOW_QUEUE": self.queue}
        return where | {"PYTHONDONTWRITEBYTECODE": "1"}

    @property
    def effects(self):
        return sorted((self.folder / "effects").read_text().splitlines())

    def write(self, code):
        (self.folder / "shop.py").write_text(code)

    @contextmanager
    def deployed(self, code):
        self.write(code)
        flags, env = ("--graph", "shop.py"), {"PYTHONDONTWRITEBYTECODE": "1"}
        with workers(self.address, self.folder, *flags, queue=self.queue, env=env):
            yield

    def cli(self, *words, expect=0):
        done = dagflow(*words, cwd=self.folder, env=self.env, expect=expect)
        return done.stdout + done.stderr

    def pause(self):
        self.cli("run", "--graph", "shop.py", "--id", self.id, expect=3)

    def check(self, *words, expect=0):
        flags = ("--run", self.id, "--graph", "shop.py", "--json")
        done = dagflow("check", *flags, *words, cwd=self.folder, env=self.env, expect=expect)
        return json.loads(done.stdout)[0]

    def load(self):
        return Run.load(self.cluster, self.id)


@pytest.fixture
def shop(server, tmp_path):
    return Shop(server.address, tmp_path)


def test_a_paused_run_is_shown_and_cancelled_under_changed_code_which_its_error_names(shop):
    with shop.deployed(SHOP):
        shop.pause()
    run = shop.load()  # With no worker.
    assert (run.status, run.waiting[0].value) == ("paused", "5")
    with shop.deployed(AUDITED):
        with pytest.raises(JournalError, match=r"'refund/audit' is new.*on_change"):
            run.approve("approval")
        assert "'refund/audit' is new" in shop.cli("resume", shop.id, expect=2)
        assert run.status == "paused"
        run.cancel()
    assert (shop.load().status, run.nodes["refund/pay"].value) == ("cancelled", 5)
    assert shop.effects == ["pay 5", "ship"]


def test_a_paused_run_goes_on_with_a_new_flow_graph_and_instructions(shop):
    with shop.deployed(SHOP):
        shop.pause()
    new = AUDITED.replace("Be brief.", "Be kind.").replace("last(clerk(", "last(pay(1), clerk(")
    shop.write(new)
    refused = {each["node"]: each["how"] for each in shop.check(expect=1)["refused"]}
    assert refused["clerk"] == "has changed its instructions"
    foreseen = shop.check(*CONTINUE)
    assert {"ship", "refund/pay"} <= {*foreseen["keeps"]}
    assert {"pay", "refund/audit"} <= {*foreseen["runs"]}
    with shop.deployed(new):
        assert "'clerk' has changed its instructions" in shop.cli("resume", shop.id, expect=2)
        shop.cli("resume", shop.id, *CONTINUE, expect=3)
        run = shop.load()
        run.approve(run.waiting[0].id)
        assert "Be kind." in shop.cli("resume", shop.id)
    assert shop.effects == ["audit", "pay 1", "pay 5", "ship"]


def test_a_finished_task_runs_again_only_if_may_repeat_names_it_and_the_question_is_asked_anew(
    shop,
):
    with shop.deployed(SHOP):
        shop.pause()
    with shop.deployed(DEARER):
        assert "'refund/pay' has finished" in shop.cli("resume", shop.id, *CONTINUE, expect=2)
        assert shop.effects == ["pay 5", "ship"]
        redo = ("--may-repeat", "pay")
        shop.cli("resume", shop.id, *CONTINUE, *redo, expect=3)
        assert [record.value for record in shop.load().waiting] == ["7"]
    assert shop.effects == ["pay 5", "pay 7", "ship"]


def test_a_service_continues_its_paused_runs_under_new_instructions(shop):
    flags = ("--graph", "shop.py", *CONTINUE)
    with shop.deployed(SHOP), serving(shop.folder, *flags, env=shop.env) as service:
        id = service.submit(graph="shop")
        assert service.stopped(id)["status"] == "paused"
    kinder = SHOP.replace("Be brief.", "Be kind.")
    with shop.deployed(kinder), serving(shop.folder, *flags, env=shop.env) as service:
        service.post(f"/runs/{id}/approve").raise_for_status()
        assert service.result(id)["answer"] == "Be kind."
    assert shop.effects == ["pay 5", "ship"]


def start_in_flight(shop):
    """The run has paid, and ships until the file `hold` goes."""
    (shop.folder / "hold").touch()
    command = [*COMMAND, "run", "--graph", "shop.py", "--id", shop.id]
    with subprocess.Popen(command, cwd=shop.folder, env=environment(**shop.env)) as client:
        try:
            while not (shop.folder / "effects").exists():
                assert client.poll() is None
                time.sleep(0.05)
            next(e for e in shop.load().events() if (e.kind, e.node) == ("succeeded", "refund"))
        finally:
            client.kill()


def test_a_run_in_flight_drains_on_the_old_queue_and_moves_at_its_pause(shop):
    kinder = SHOP.replace("Be brief.", "Be kind.")
    with shop.deployed(SHOP):
        start_in_flight(shop)
        assert shop.check()["ok"]
        shop.write(AUDITED)
        assert "another queue" in shop.check(*CONTINUE, expect=1)["error"]
        shop.queue += "-new"
        assert shop.check(*CONTINUE)["ok"]
        (shop.folder / "hold").unlink()
        until(shop.load(), "run_paused")
        assert "which no worker serves" in shop.cli("resume", shop.id, *CONTINUE, expect=2)
    with shop.deployed(kinder):
        shop.cli("resume", shop.id, *CONTINUE, expect=3)
        shop.load().approve("approval")
        assert shop.load().result() == "Be kind."
    assert shop.effects == ["pay 5", "ship"]


def test_a_run_that_is_stuck_on_changed_code_names_the_cause_and_goes_on_with_the_old(shop):
    connection = shop.cluster._connection

    async def next_step(outcome):
        handle = (await connection.client()).get_workflow_handle(shop.id)
        await handle.signal("chunk", args=["unused", 0, b""])  # Anything that makes it take one.
        signalled = False
        async for event in handle.fetch_history_events(wait_new_event=True):
            if signalled and event.HasField(f"workflow_task_{outcome}_event_attributes"):
                return
            signal = event.workflow_execution_signaled_event_attributes
            signalled |= signal.signal_name == "chunk"

    cause = f"'refund/pay' is not the call that it was. Serve the queue '{shop.queue}' with the"
    with shop.deployed(SHOP):
        start_in_flight(shop)
    with shop.deployed(DEARER):
        with pytest.raises(JournalError, match=cause):
            shop.load()
        connection.call(next_step("failed"))  # Now Temporal refuses queries, and gives no cause.
        with pytest.raises(JournalError, match=cause):
            shop.load()
    with shop.deployed(SHOP):
        connection.call(next_step("completed"))
        assert shop.load().nodes["refund/pay"].value == 5
    assert shop.effects == ["pay 5"]


def test_a_large_run_is_parked_and_takes_a_large_new_graph(cluster):
    def graph(*more):
        return [approval(jobs.length(jobs.noise(1_500_000))), *map(jobs.length, more)]

    first = Run(graph(), cluster=cluster)
    with pytest.raises(Paused):
        first.result()
    text = os.urandom(700_000).hex()
    second = Run(graph(text), cluster=cluster, id=first.id, on_change="continue")
    second.approve("approval")
    assert second.result() == [1_500_000, 1_400_000]
    assert second.nodes["noise"].attempts == 1


def test_answers_that_come_at_once_all_reach_a_paused_run(cluster):
    names = ["a", "b", "c"]
    run = Run([approval(name, name=name) for name in names], cluster=cluster)
    until(run, "run_paused")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: Run.load(cluster, run.id).approve(name), names))
    assert run.result() == names


def test_an_ended_run_never_gives_its_result_for_another_graph(cluster):
    ended = Run(jobs.add(1), cluster=cluster)
    ended.result()
    with pytest.raises(JournalError, match="has ended"):
        Run(jobs.add(2), cluster=cluster, id=ended.id, on_change="continue").result()


def test_a_check_gives_the_graph_the_inputs_of_its_run(shop):
    (shop.folder / "order.txt").write_text("two hats")
    with shop.deployed(SHOP + "\ndef graph(context):\n    return approval(last(context))\n"):
        shop.cli("run", "--graph", "shop.py", "--input", "order.txt", "--id", shop.id, expect=3)
    assert shop.check()["asks"] == ["approval"]
