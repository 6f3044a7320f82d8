"""A run that an earlier release ended on a cluster is still read whole."""

import asyncio

import pytest
from temporalio import workflow
from temporalio.client import Client, WorkflowHistory
from temporalio.worker import Worker

from dagflow import JournalError, Message, Plan, Run
from dagflow.cluster import Temporal
from dagflow.workers import Research
from tests.samples import cluster_v1
from tests.support.cli import ROOT


@workflow.defn(name="dagflow", sandboxed=False)
class StandIn:
    @workflow.run
    async def run(self, *arguments: bytes) -> bytes:
        return workflow.memo_value("result", type_hint=bytes)


async def restore(address, sample, id):
    """Temporal cannot import a history, so a stand-in starts and ends as the frozen run did."""
    text = (ROOT / "tests/samples" / sample).read_text()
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
