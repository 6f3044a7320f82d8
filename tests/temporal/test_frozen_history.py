"""A run that an earlier release ended on a cluster is read whole, and a paused one goes on."""

import asyncio
import json
import zlib

import pytest
from temporalio import workflow
from temporalio.client import Client, WorkflowHistory
from temporalio.worker import Worker

from dagflow import JournalError, Message, Paused, Plan, Run
from dagflow.cluster import Temporal
from dagflow.workers import Research
from tests.samples import cluster_v1, journal_v1
from tests.support.cli import ROOT
from tests.support.temporal import workers

SAMPLES = ROOT / "tests/samples"


@workflow.defn(name="dagflow", sandboxed=False)
class StandIn:
    @workflow.run
    async def run(self, *arguments: bytes) -> bytes:
        return workflow.memo_value("result", type_hint=bytes)


async def restore(address, sample, id):
    """Temporal cannot import a history, so a stand-in starts and ends as the frozen run did."""
    text = (SAMPLES / sample).read_text()
    events = WorkflowHistory.from_json(id, text).events
    client = await Client.connect(address)
    decode = client.data_converter.decode
    started = events[0].workflow_execution_started_event_attributes
    fields = dict(started.memo.fields)
    for event in events:
        fields.update(event.workflow_properties_modified_event_attributes.upserted_memo.fields)
    fields["result"] = events[-1].workflow_execution_completed_event_attributes.result.payloads[0]
    memo = dict(zip(fields, await decode([*fields.values()]), strict=True))
    arguments = await decode(started.input.payloads)
    async with Worker(client, task_queue="frozen", workflows=[StandIn]):
        await client.execute_workflow(
            "dagflow", args=arguments, id=id, task_queue="frozen", memo=memo
        )


@pytest.fixture(scope="module")
def frozen(server):
    asyncio.run(restore(server.address, "cluster-history-v1.json", "tide"))
    asyncio.run(restore(server.address, "cluster-arguments-v1.json", "count"))
    return Temporal(server.address)


def test_an_ended_version_1_run_is_read_with_none_of_its_code(frozen):
    old = Run.load(frozen, "tide")
    value = old.result()
    assert (old.status, old.usage.calls) == ("succeeded", 8)
    assert {record.status for record in old.nodes.values()} == {"succeeded"}
    assert value["answer"]["content"] == "Five metres, by the moon."
    assert value["tide"] == {"port": "Brest", "metres": 5}
    assert old.nodes["values"].value["at"] == "2020-01-02T03:04:00Z"
    assert {message.type for message in old.messages} == {"request", "response"}
    assert "explain" in old.to_dot()


def test_an_ended_version_1_run_gives_its_graph_typed_values(frozen):
    value = Run(cluster_v1.graph(), cluster=frozen, id="tide").result()
    assert value["outcomes"][0].value == cluster_v1.VALUES
    assert value["tide"] == cluster_v1.Tide(port="Brest", metres=5)
    assert value["answer"] == Message(content="Five metres, by the moon.", name="team")
    assert (type(value["plan"]), value["plan"].steps[1].needs) == (Plan, ["measure"])
    assert (type(value["research"]), value["research"].findings[0].summary) == (
        Research,
        "The moon.",
    )


def test_a_version_1_run_knows_its_graph_when_arguments_are_the_librarys_types(frozen):
    assert Run(cluster_v1.with_arguments(), cluster=frozen, id="count").result() == 4
    with pytest.raises(JournalError, match="changed"):
        Run(cluster_v1.with_arguments("Goodbye."), cluster=frozen, id="count").result()


@workflow.defn(name="dagflow", sandboxed=False)
class Version1Worker:
    """Such a worker kept a paused run's events in memory, and gave them to a query."""

    @workflow.run
    async def run(self, *arguments: bytes) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.query
    def events(self, line: int, offset: int) -> bytes:
        return b"" if line else events_until_the_pause(1)


def events_until_the_pause(version):
    text = (SAMPLES / f"cluster-events-v{version}.jsonl").read_bytes()
    return zlib.compress(text[: text.index(b"\n", text.index(b"run_paused")) + 1])


async def start_paused(address, version, queue):
    sample = json.loads((SAMPLES / f"cluster-paused-v{version}.json").read_text())
    start, graph = (zlib.compress(json.dumps(sample[part]).encode()) for part in ("start", "graph"))
    events = events_until_the_pause(2) if version == 2 else zlib.compress(b"")
    client = await Client.connect(address)
    await client.start_workflow(
        "dagflow",
        args=[start, b"\n" + graph, b"\n" + events],
        id=sample["start"]["settings"]["id"],
        task_queue=queue,
        memo=sample["memo"],
    )
    return client


@pytest.fixture(scope="module")
def upgraded(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgraded")
    with workers(server.address, folder, "--graph", journal_v1.__file__, queue="upgraded"):
        yield Temporal(server.address, queue="upgraded")


def assert_only_the_rest_runs(run):
    paused_at = next(event.seq for event in run.events() if event.kind == "run_paused")
    run.approve("approval")
    assert run.result() == (2020, 607)
    assert [e.node for e in run.events(after=paused_at) if e.kind == "started"] == ["publish"]


def test_a_paused_version_2_run_goes_on(upgraded):
    asyncio.run(start_paused(upgraded.address, 2, "upgraded"))
    assert_only_the_rest_runs(Run(journal_v1.graph(), cluster=upgraded, id="paused-v2"))


def test_a_paused_version_1_run_moves_to_the_new_workers_and_goes_on(upgraded):
    run = Run(journal_v1.graph(), cluster=upgraded, id="paused-v1", on_change="continue")

    async def move():
        client = await start_paused(upgraded.address, 1, "earlier")
        async with Worker(client, task_queue="earlier", workflows=[Version1Worker]):
            with pytest.raises(Paused):
                await run.aresult()

    asyncio.run(move())
    assert_only_the_rest_runs(run)
