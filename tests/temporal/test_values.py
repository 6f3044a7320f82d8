"""Each standard type comes back the same or is refused, from a journal and from a cluster."""

import enum
import json
import uuid
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagflow import Message, Plan, Run, RunError, Step, flow, run, task
from dagflow._launch.report import answer_of
from dagflow.cluster import Temporal
from dagflow.models import ToolCall
from dagflow.workers import Finding
from tests.support.temporal import workers
from tests.temporal import jobs, values
from tests.temporal.values import GIVE, KEPT, REFUSED, describe
from tests.values.test_values import giving


@pytest.fixture(scope="module")
def own_cluster(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    with workers(server.address, folder, "--graph", values.__file__, queue="values"):
        yield Temporal(server.address, queue="values")


@pytest.fixture(params=["journal", "cluster"])
def place(request, tmp_path):
    if request.param == "journal":
        return {"journal": tmp_path / "runs.db", "id": "r"}
    return {"cluster": request.getfixturevalue("own_cluster"), "id": uuid.uuid4().hex}


def described(by_name):
    return run({name: describe(value) for name, value in by_name.items()})


def test_values_keep_the_traits_that_equality_overlooks(place):
    expected = described({name: value for name, (value, _) in KEPT.items()})
    for _ in ("run", "read back"):
        given = values.graph()
        got, seen = run([given, {name: describe(node) for name, node in given.items()}], **place)
        assert seen == expected
        assert described(got) == expected


@pytest.mark.parametrize("name", REFUSED)
def test_a_value_whose_traits_would_be_lost_is_refused(name, place):
    with pytest.raises(RunError, match=r"cannot store|cannot travel"):
        run(GIVE[name](), **place)


@given(moment=st.datetimes(timezones=st.none() | st.timezones()))
def test_any_datetime_comes_back_from_a_journal(moment, tmp_path):
    place = {"journal": tmp_path / "runs.db", "id": uuid.uuid4().hex}
    got = [run(giving([moment], list[datetime], []), **place) for _ in range(2)]
    assert repr(got) == repr([[moment], [moment]])


class Shade(enum.StrEnum):
    RED = "red"


@dataclass
class Box:
    size: int


def labelled_box():
    box = Box(1)
    box.label = "fragile"
    return box


@pytest.mark.parametrize(
    ("value", "hint"), [({Shade.RED}, set[str]), ({True}, set[float]), (labelled_box(), Box)]
)
def test_a_journal_refuses_what_the_annotation_would_change(value, hint, tmp_path):
    with pytest.raises(RunError, match="would come back"):
        run(giving(value, hint, []), journal=tmp_path / "runs.db")


def test_another_librarys_fixed_offset_becomes_the_standard_one(tmp_path):
    class Zulu(tzinfo):
        def utcoffset(self, moment):
            return timedelta(0)

        def tzname(self, moment):
            return "UTC"

    node = giving(datetime(2024, 1, 1, tzinfo=Zulu()), datetime, [])
    assert run(node, journal=tmp_path / "runs.db").tzinfo is UTC


def test_recording_a_flows_iterator_does_not_use_it_up(tmp_path):
    numbers = flow(lambda: iter([1, 2]))
    assert run(task(lambda items: sum(items))(numbers()), journal=tmp_path / "runs.db") == 3


def test_a_cluster_stores_the_librarys_types_by_their_public_names(cluster):
    value = [
        Message(tool_calls=(ToolCall(name="a"),)),
        Plan(steps=[Step(id="a", prompt="A.")]),
        Finding(topic="", summary=""),
    ]
    sent = Run(jobs.echo(value), cluster=cluster)
    assert sent.result() == value

    async def stored():
        return await (await cluster._connection.client()).get_workflow_handle(sent.id).result()

    text = zlib.decompress(cluster._connection.call(stored())[1:]).decode()
    for name in ("dagflow:Message", "dagflow:Plan", "dagflow.models:ToolCall"):
        assert json.dumps(name) in text
    assert "._" not in text


def test_a_message_that_was_stored_before_a_field_was_added_is_recognised(monkeypatch):
    class Later(Message):
        weight: int = 0

    stored = Message(content="Hello.").model_dump(mode="json")
    monkeypatch.setattr("dagflow.models.Message", Later)
    assert answer_of(stored) == "Hello."
    assert answer_of({"content": "Hello."}) == '{"content": "Hello."}'
