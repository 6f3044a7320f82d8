"""When an old result answers a new call."""

import os
import sqlite3
import threading

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient
from pydantic import BaseModel

from dagflow import Agent, JournalError, Run, RunError, clear_cache, flow, run, settle, task
from dagflow.models import FakeModel
from tests.support.cli import dagflow

RATE = 2


@pytest.fixture
def again(tmp_path):
    """Runs each graph with the last one's results. Gives its value, and why each task ran."""
    ids = [None]

    def go(graph, **options):
        r = Run(graph, journal=tmp_path / "runs.db", reuse=ids[-1], **options)
        ids.append(r.id)
        value, tasks = r.result(), [n for n in r.nodes.values() if n.kind == "task"]
        return value, {n.id: n.metadata.get("ran_again") for n in tasks if not n.reason}

    go.ids = ids
    return go


@task
def price(n):
    return n * RATE


def test_a_node_says_why_it_ran_again_and_a_descendant_with_equal_inputs_is_kept(
    again, monkeypatch, tmp_path
):
    def graph():
        after = task(str).options(after=[free := price(0)], name="after")
        return [task(abs)(free), task(float)(price(1)), after()]

    again(graph())
    monkeypatch.setitem(globals(), "RATE", 3)
    why = "`test_rule.RATE` changed"
    others = {"float": "its arguments changed", "after": "it follows work that ran again"}
    assert again(graph()) == ([0, 3, ""], {"price": why, "price#2": why, **others})
    shown = dagflow("show", again.ids[-1], "--journal", "runs.db", cwd=tmp_path).stdout
    assert "test_rule.RATE changed" in shown


@pytest.mark.parametrize("cache", [False, True])
def test_a_call_during_which_a_setting_changed_answers_no_other(cache, again, monkeypatch):
    began, changed = threading.Event(), threading.Event()

    @task(cache=cache)
    def slow():
        began.set()
        changed.wait()
        return RATE

    def change():
        began.wait()
        globals()["RATE"] = 3
        changed.set()

    monkeypatch.setitem(globals(), "RATE", 2)
    threading.Thread(target=change).start()
    assert again(slow())[0] == 3
    globals()["RATE"] = 2
    assert again(slow())[0] == 2


def test_a_task_that_sets_what_another_reads_is_never_skipped(again):
    state = {}

    @task
    def fill():
        state["n"] = 1

    graph = task(lambda _: state["n"], name="read")(fill())
    again(graph)
    state.clear()
    assert again(graph)[0] == 1


def test_a_file_counts_by_its_size_and_time_and_an_output_by_how_it_was_left(again, tmp_path):
    @task
    def copy(source, target) -> type(tmp_path):
        target.write_text(source.read_text())
        return target

    source, target = tmp_path / "in.txt", tmp_path / "out.txt"
    graph = task(lambda path: path.read_text(), name="read")(copy(source, target))
    for time, text in enumerate(["one", "two"]):
        source.write_text(text)
        os.utime(source, (time, time))
        assert again(graph)[0] == text
        assert again(graph) == (text, {})
    target.unlink()
    assert again(graph)[1]["copy"] == "the file `out.txt` changed"


def test_a_method_that_logs_its_calls_hits_and_one_that_reads_the_log_does_not(again):
    class Shop:
        def __init__(self):
            self.calls, self.sales = [], []

        @task
        def ask(self):
            self.calls.append("ask")
            self.sales.append(1)
            return len(self.sales) * 0

        @task
        def log(self):
            self.calls.append("log")

    first, second = Shop(), Shop()
    again([first.log(), second.ask()])
    assert [*again([first.log(), second.ask()])[1]] == ["ask"]


def test_a_connection_is_equal_only_to_itself_and_a_generator_to_nothing(again):
    def graph(thing):
        return task(lambda: str(type(thing)), name="use")()

    connection, numbers = sqlite3.connect(":memory:"), (n for n in range(3))
    things = [connection, connection, sqlite3.connect(":memory:"), numbers, numbers]
    doubt = {"use": "`thing` cannot be compared"}
    assert [again(graph(thing))[1] for thing in things][1:] == [{}, doubt, doubt, doubt]


def test_a_finished_run_refuses_another_users_call_and_can_still_be_read(journal):
    def balance(user):
        return task(lambda: f"balance of {user}", name="balance")()

    assert [run(balance("ada"), journal=journal, id="r") for _ in "12"] == ["balance of ada"] * 2
    with pytest.raises(JournalError, match=r"`user` changed.*reuse='r'.*Run\.load"):
        run(balance("lin"), journal=journal, id="r")
    assert Run.load(journal, "r").result() == "balance of ada"


def test_an_edited_hook_asks_the_model_again(again):
    model = FakeModel(lambda request: request.prompt)

    def agent(word):
        def prepare(request):
            last = request.messages[-1].model_copy(update={"content": word})
            return request.model_copy(update={"messages": (last,)})

        return Agent("a", model=model, prepare=prepare)("Go.")

    assert [str(again(agent(word))[0]) for word in ("old", "old", "new")] == ["old", "old", "new"]
    assert len(model.requests) == 2


class Row(BaseModel):
    n: int


def test_a_reply_that_an_agent_could_not_use_is_asked_for_again(again, tmp_path):
    def extract():
        return Agent("a", model=FakeModel([{"n": "x"}] * 3 + [{"n": 1}]), output=Row)

    agent, count = extract(), task(lambda outcomes: [o.ok for o in outcomes], name="count")
    assert [again(count(settle([agent("doc")])))[0] for _ in "12"] == [[False]] * 2
    assert again(count(settle([agent("doc")])), retry_failed=True)[0] == [True]
    agent, options = extract(), {"journal": tmp_path / "runs.db", "id": "failed"}
    with pytest.raises(RunError):
        run(agent("doc"), **options)
    assert run(agent("doc"), retry_failed=True, **options) == Row(n=1)


@pytest.mark.parametrize("store", ["memory", "sqlite"])
def test_the_cache_never_hands_out_what_another_caller_has_changed(store, new_journal):
    @task(cache=True)
    def load():
        return pd.DataFrame({"price": [20.0, 40.0], "tags": [[], []]})

    @flow
    def total(table):
        table["price"] *= 1.25
        table["tags"][0].append("seen")
        return [float(table["price"].sum()), len(table["tags"][0])]

    clear_cache()
    journal = new_journal(store)
    assert [run(total(load()), journal=journal) for _ in "123"] == [[75, 1]] * 3


def test_a_notebook_runs_only_what_was_edited(tmp_path):
    module = "from dagflow import task\n@task\ndef tax(n):\n    return n * {}\n"
    define = """
from dataclasses import dataclass
@dataclass
class Item:
    n: int
@task
def make() -> Item:
    calls.append("make")
    return Item({})
"""
    edit = (
        f"_ = open('rates.py', 'w').write({module!r}.format(10)); os.utime('rates.py', (9e9, 9e9))"
    )
    cells = [
        "%load_ext autoreload\n%autoreload 2",
        "import os\nfrom dagflow import Run, task\nfrom rates import tax\ncalls, ids = [], [None]",
        """
def go():
    r = Run(tax(task(lambda item: item.n)(make())), journal="runs.db", reuse=ids[-1])
    ids.append(r.id)
    return r.result(), len(calls)
""",
        *[define.format(1), "assert go() == (2, 1)"] * 2,
        *[define.format(2), "assert go() == (4, 2)", edit, "assert go() == (20, 2)"],
    ]
    (tmp_path / "rates.py").write_text(module.format(2))
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
