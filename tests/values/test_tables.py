"""Tables and arrays as results and arguments, and values that are stored once."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

from dagflow import JournalError, Paused, Run, RunError, approval, clear_cache, run, task
from dagflow._journal.store import Store
from dagflow._journal.upkeep import delete_run
from tests.support.cli import dagflow
from tests.support.temporal import workers

DAYS = pd.date_range("2030-01-01", periods=3, tz="Europe/Paris", name="day")
MIXED = pd.DataFrame(
    {
        "n": pd.array([1, None, 3], "Int64"),
        "x": [1.5, np.nan, -0.0],
        "text": ["潮", None, "c"],
        "objects": pd.array([[1], None, np.nan], object),
        "band": pd.cut([1, 5, 9], 2),
        "when": DAYS,
        3: [True, False, True],
    },
    index=DAYS,
)
VALUES = {
    "frame": MIXED,
    "grouped": MIXED.groupby(["band", 3], observed=True).agg({"x": ["sum", "max"]}),
    "repeated labels": pd.DataFrame([[1, 2.0]], columns=["a", "a"], index=[("t", 1)]),
    "no columns": pd.DataFrame(index=[1, 2]),
    "no rows": MIXED.iloc[:0],
    "series": MIXED["n"],
    "counts": pd.Series(["a", "b", "a"]).value_counts(),
    "index": MIXED.columns,
    "time": DAYS[0],
    "array": np.arange(6, dtype="f4").reshape(2, 3).T,
    "texts": np.array(["a", "潮"]),
    "objects": np.array([1, "a", None], object),
    "mean": np.float64(1.5),
    "count": np.int32(2),
    "word": np.str_("a"),
    "polars": pl.DataFrame({"a": [1, None], "b": pl.Series(["x", "y"], dtype=pl.Categorical)}),
    "polars series": pl.Series("s", [[1], None]),
    "arrow": pa.table({"a": [1, None]}),
    "arrow batch": pa.record_batch({"a": [1, None]}),
    "arrow array": pa.array(["a", None]),
    "arrow chunks": pa.chunked_array([[1], [None]], pa.int8()),
}


@dataclass
class Report:
    parts: dict


def check(found, name):
    value = VALUES[name]
    assert type(found) is type(value)
    same = {
        pd.DataFrame: lambda a, b: pd.testing.assert_frame_equal(a, b, check_exact=True),
        pd.Series: pd.testing.assert_series_equal,
        pd.Index: pd.testing.assert_index_equal,
        np.ndarray: lambda a, b: np.testing.assert_array_equal(a, b, strict=True),
        pl.DataFrame: assert_frame_equal,
        pl.Series: assert_series_equal,
    }
    if type(value) in same:
        same[type(value)](found, value)
    else:
        assert found == value


@task
def give():
    return Report({**VALUES})


@task
def echo(value):
    return value


def test_each_comes_back_whole_from_a_journal_and_its_cache(journal):
    graph = echo(give.options(cache=True)())
    for id in ("first", "first", "second"):
        r = Run(graph, journal=journal, id=id)
        for name, found in r.result().parts.items():
            check(found, name)
    assert r.nodes["give"].reason == "cached"
    loaded = Run.load(journal, "first").result()["parts"]
    check(loaded["frame"], "frame")
    assert (loaded["mean"], type(loaded["count"])) == (1.5, int)


@pytest.mark.long
def test_each_travels_to_a_worker_and_back(server, tmp_path):
    from dagflow.cluster import Temporal

    with workers(server.address, tmp_path, "--graph", f"{__file__}:echo", queue="tables"):
        found = run(echo({**VALUES}), cluster=Temporal(server.address, queue="tables"))
    for name in VALUES:
        check(found[name], name)


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (pd.DataFrame({"z": [1j]}), "DataFrame"),
        (pd.Series([object()]), "Series .it holds a object"),
        (pl.Series([object()], dtype=pl.Object), "Python objects"),
        (np.ma.masked_array([1]), "MaskedArray"),
    ],
)
def test_what_would_come_back_changed_is_refused_by_name(value, named, tmp_path):
    with pytest.raises(RunError, match=named):
        run(echo(value), journal=tmp_path / "runs.db")


def test_a_table_counts_by_its_contents(tmp_path):
    total, options = task(lambda table: int(table["n"].sum())), {"journal": tmp_path / "runs.db"}
    jan, feb, mar = (pd.DataFrame({"n": [n]}) for n in (1, 2, 3))
    run([total(jan), total(feb)], id="r", **options)
    r = Run([total(feb.copy()), total(mar)], reuse="r", **options)
    assert (r.result(), r.nodes["lambda"].reason) == ([2, 3], "reused")
    with pytest.raises(Paused):
        run(approval(total(jan)), id="waiting", **options)
    with pytest.raises(JournalError, match="other arguments"):
        run(approval(total(feb)), id="waiting", **options)


@pytest.mark.long
def test_the_command_line_shows_a_run_with_tables(tmp_path):
    run([give(), echo(MIXED)], journal=tmp_path / "runs.db", id="r")
    for words in ("show r --json", "show r echo", "export r", "draw r -o r.html"):
        dagflow(*words.split(), "--journal", "runs.db", cwd=tmp_path)
    assert "pandas.DataFrame" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_value_is_stored_once_and_lasts_until_its_last_holder_is_deleted(journal):
    store, values = Store.at(journal), [np.arange(999), list(range(999)), "潮" * 999]

    def stored():
        return store.db.query("SELECT count(*) FROM contents")[0][0]

    for id in "ab":
        run([echo.options(cache=id == "b")(value) for value in values], journal=journal, id=id)
    assert stored() == 4  # With the list of them, which is the run's value.
    delete_run(store, "a")
    assert Run.load(journal, "b").nodes["echo#2"].value == values[1]
    delete_run(store, "b")
    assert (stored(), clear_cache(journal=journal), stored()) == (3, 3, 0)


def test_an_altered_value_is_noticed(tmp_path):
    run(echo(np.arange(9)), journal=(path := tmp_path / "runs.db"), id="r")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE contents SET content = substr(content, 2)")
    with pytest.raises(JournalError, match="altered"):
        Run.load(path, "r").result()
