import json
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pydantic import BaseModel

from dagflow import Agent, Plan, Run, Step, Team, run, task
from dagflow.models import FakeModel, ToolCall

LONG = "Leave the parcel with the neighbour at the green door. " * 5
COLUMNS = {"id": [*range(100)], "note": [LONG] * 99 + [None]}
WHOLE = {"columns": ["id", "note"], "rows": [*map(list, zip(*COLUMNS.values(), strict=True))]}
TABLES = [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]


def echo():
    return Agent("echo", model=FakeModel(lambda request: request.prompt))


def seen(value):
    return json.loads(str(run(echo()(value))))


@pytest.fixture(params=[False, True], ids=["in memory", "journaled"])
def options(request, tmp_path):
    return {"journal": tmp_path / "runs.db", "id": "r"} if request.param else {}


@pytest.mark.parametrize("make", TABLES)
def test_a_table_arrives_whole_as_a_prompt_as_context_and_from_a_tool(make, options):
    def orders():
        return make(COLUMNS)

    model = FakeModel([ToolCall(name="orders"), "Done."])
    for _ in range(2 if options else 1):  # The second time, from the journal.
        graph = Agent("a", model=model, tools=[orders])(orders(), orders())
        assert str(Run(graph, **options).result()) == "Done."
    assert model.requests[0].prompt.count(json.dumps(WHOLE)) == 2
    assert json.loads(model.requests[1].prompt) == WHOLE


def test_a_table_arrives_whole_from_a_task_and_from_a_teams_step():
    @task(skills=["fetch"])
    def orders(prompt, context):
        return pd.DataFrame(COLUMNS)

    assert json.dumps(WHOLE) in str(run(echo()("Sum up.", {"orders": orders("", {})})))
    steps = [
        Step(id="get", prompt="Get.", worker="orders"),
        Step(id="read", prompt="Read.", worker="echo", needs=["get"]),
    ]
    team = Team([orders, echo()], model=FakeModel(lambda request: request.prompt))
    assert json.dumps(WHOLE) in str(run(team.execute(Plan(steps=steps))))


def test_a_table_reads_the_same_through_a_journal(tmp_path):
    orders = task(lambda: pd.DataFrame(COLUMNS), name="orders")
    graph = echo()("Sum up.", orders())
    assert run(graph, journal=tmp_path / "runs.db").content == run(graph).content


@dataclass
class Report:
    parts: list[Any]


class Sheet(BaseModel, arbitrary_types_allowed=True):
    table: pd.DataFrame


def test_tables_inside_other_values_arrive_whole():
    table = pd.DataFrame(COLUMNS)
    value = {np.int64(1): Report([table, Sheet(table=table), np.float32(0.1), pd.NA])}
    assert seen(value) == {"1": {"parts": [WHOLE, {"table": WHOLE}, 0.1, None]}}


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (np.arange(2000).reshape(2, -1), [[*range(1000)], [*range(1000, 2000)]]),
        (np.array([0.1, np.nan], dtype="float32"), [0.1, None]),
        (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        (np.array(["2020-01-02", "NaT"], "M8[ns]"), ["2020-01-02T00:00:00.000000000", None]),
        (np.array(7), 7),
        (np.zeros((2, 0)), [[], []]),
        (np.array([(1, "a")], "i4,U1"), {"columns": ["f0", "f1"], "rows": [[1, "a"]]}),
        (pl.Series([date(2020, 1, 2), None]), ["2020-01-02", None]),
        (pa.chunked_array([[1], [None]]), [1, None]),
        (pd.Index(["a", "b"]), ["a", "b"]),
        (pd.Series(["a", "b", "a"], dtype="category").unique(), ["a", "b"]),
        (pd.Series({"a": 1}, name="n"), {"columns": ["index", "n"], "rows": [["a", 1]]}),
        (pd.DataFrame({"a": []}), {"columns": ["a"], "rows": []}),
        (
            pd.DataFrame([[2**60 + 1, 0.5, pd.NaT, {2, 1}, np.ones(1)]], columns=[*"aabcd"]),
            {"columns": [*"aabcd"], "rows": [[2**60 + 1, 0.5, None, [1, 2], [1.0]]]},
        ),
        (
            pd.DataFrame({"y": [1], "d": pd.to_datetime(["2020"]), "n": 3}).groupby([*"yd"]).sum(),
            {"columns": [*"ydn"], "rows": [[1, "2020-01-01T00:00:00", 3]]},
        ),
    ],
)
def test_values_keep_their_types_and_labels(value, data):
    assert seen(value) == data


@pytest.mark.parametrize("make", TABLES)
def test_a_large_table_is_cut_between_rows_and_says_so(make):
    data = seen(make({"id": range(5000), "note": [LONG] * 5000}))
    shown = len(data["rows"])
    assert data["rows"] == [[n, LONG] for n in range(shown)] and 300 < shown < 400
    assert f"{shown} of 5,000 rows" in data["note"] and f"{5000 - shown:,}" in data["note"]


def test_a_large_array_is_cut_and_keeps_its_shape():
    data = seen(np.arange(2_000_000).reshape(2, -1))
    assert data["values"] == [*range(len(data["values"]))] and data["shape"] == [2, 1_000_000]
    assert f"{len(data['values']):,} of 2,000,000 values" in data["note"]
