"""Listing, deleting and copying runs, and what a replica asks of a journal."""

import itertools
import json
import shutil
import threading
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest

from dagflow import (
    Agent,
    GraphError,
    JournalError,
    Paused,
    Run,
    RunError,
    Threads,
    approval,
    delay,
    evaluate,
    run,
    signal,
    task,
)
from dagflow._journal.store import Launch, Store
from dagflow._journal.upkeep import copy_journal, delete_ended, delete_run
from dagflow.models import FakeModel, ToolCall
from dagflow.workers import Facts, memory_tools
from tests.samples import journal_v1
from tests.support.cli import ROOT, dagflow
from tests.support.postgres import sql
from tests.support.tasks import echo, inc, job

GRAPHS = {"succeeded": inc(1), "failed": job("a", fails=True), "paused": approval(1)}


def record(journal, id, status, **options):
    with suppress(Paused, RunError):
        run(GRAPHS[status], journal=journal, id=id, **options)


def ids(journal, **filters):
    return [record.id for record in Run.list(journal, **filters)]


@contextmanager
def running(journal, id, **options):
    release = threading.Event()
    live = Run(task(release.wait)(60), journal=journal, id=id, **options).start()
    next(event for event in live.events() if event.kind == "started")
    try:
        yield live
    finally:
        release.set()
        with suppress(RunError):
            live.result()


def test_every_mix_of_filters_pages_through_exactly_its_runs(journal):
    for n, status in zip(range(12), itertools.cycle(GRAPHS)):
        record(journal, str(n), status, title=f"第{n}", tags={"two": str(n % 2), "四": str(n % 4)})
    every = Run.list(journal)
    assert [(r.id, r.title, r.tags["四"]) for r in every[:2]] == [
        ("11", "第11", "3"),
        ("10", "第10", "2"),
    ]
    statuses = [[*GRAPHS], ["failed"], ["paused", "succeeded"]]
    tags = [{}, {"two": "1"}, {"two": "0", "四": "2"}, {"two": "0", "四": "1"}]
    tick = timedelta(microseconds=2)
    windows = [
        (0, 11, {}),
        (3, 8, {"since": every[8].created - tick, "until": every[2].created - tick}),
    ]
    for status, wanted, (first, last, window) in itertools.product(statuses, tags, windows):
        found = []
        filters = {"status": None if status == [*GRAPHS] else status, "tags": wanted, **window}
        while page := Run.list(journal, **filters, limit=2, before=found[-1].id if found else None):
            found += page
        assert found == [
            r
            for r in every[first : last + 1]
            if r.status in status and wanted.items() <= r.tags.items()
        ]


def test_runs_of_one_moment_are_paged_with_none_left_out(journal):
    for id in "abc":
        record(journal, id, "succeeded")
    sql(journal, "UPDATE runs SET created = 1000")
    assert [ids(journal, limit=1, before=id) for id in "cba"] == [["b"], ["a"], []]


def test_a_run_with_no_owner_is_pending_and_is_offered_to_a_replica(journal):
    store, tags = Store.at(journal), {"a": "b"}
    for id in ("dead", "answered", "asking"):
        record(journal, id, "paused", tags=tags)
    store.mark(store.get("dead").number, "running")
    Run.load(journal, "answered").approve("approval")
    assert store.create("new", "", launch := Launch("job", {"large": "x"}), tags)
    assert not store.create("new", "", Launch(), {"c": "d"})
    with running(journal, "live", tags=tags) as live:
        assert ids(journal, status="running", tags=tags) == ["live"]
        assert ids(journal, status="pending", tags=tags) == ["new", "dead"]
        assert store.unowned(time.time()) == ["answered", "dead", "new"]
        store.ask_to_cancel(store.get("live").number)
        assert [*live.events()][-1].kind == "run_cancelled"
    assert (store.get("new").launch, store.get("new").tags) == (launch, tags)


def test_a_listing_does_not_read_the_launch(journal):
    record(journal, "r", "succeeded")
    sql(journal, "UPDATE runs SET launch = ?", b"no JSON")
    assert ids(journal) == ["r"]
    with pytest.raises(JournalError, match="damaged"):
        assert Store.at(journal).get("r").launch


def test_events_are_read_in_pages(journal):
    run(inc(inc(inc(1))), journal=journal, id="r")
    store, seqs = Store.at(journal), [0]
    while page := store.events(store.get("r").number, seqs[-1], 3):
        assert len(page) <= 3
        seqs += [entry.seq for entry in page]
    assert seqs[1:] == [event.seq for event in Run.load(journal, "r").events()]


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"status": "done"}, "a status is one of"),
        ({"status": []}, "a status is one of"),
        ({"tags": {"customer": 42}}, "tags are a dict"),
        ({"since": datetime(2030, 1, 1)}, "time zone"),
        ({"limit": 0}, "limit"),
        ({"before": "gone"}, "no run 'gone'"),
    ],
)
def test_a_bad_filter_is_refused(filters, message, tmp_path):
    record(tmp_path / "runs.db", "r", "succeeded")
    with pytest.raises(GraphError, match=message):
        Run.list(tmp_path / "runs.db", **filters)


def test_the_command_line_filters_and_pages(tmp_path):
    for id, status, user in [("a", "failed", "ann"), ("b", "failed", "ann"), ("c", "failed", "bo")]:
        record(tmp_path / ".dagflow/runs.db", id, status, tags={"user": user})
    filters = ("runs", "--status", "Failed", "--tag", "user=ann", "--since", "1d")
    first = dagflow(*filters, "--limit", 1, cwd=tmp_path)
    assert "user=ann" in first.stdout and first.stderr.endswith("--before b\n")
    rest = json.loads(dagflow(*filters, "--before", "b", "--json", cwd=tmp_path).stdout)
    assert [(each["id"], each["tags"]) for each in rest] == [("a", {"user": "ann"})]
    assert "such as" in dagflow("runs", "--until", "soon", cwd=tmp_path, expect=2).stderr


def test_old_runs_are_deleted_whole_while_others_run(journal, tmp_path):
    store = Store.at(journal)
    run(echo("long" * 200), journal=journal, id="old", tags={"a": "b"})
    for id, status in [("retried", "failed"), ("waits", "paused")]:
        record(journal, id, status)
    with pytest.raises(JournalError, match="no run"):
        run(inc(1), journal=journal, id="refused", reuse="nothing")
    before = time.time() + 0.01
    time.sleep(0.01)
    record(journal, "recent", "succeeded")
    with running(journal, "live"), store.own("retried"):
        assert delete_ended(store, before) == 1
        with pytest.raises(JournalError, match="already running"):
            delete_run(store, "live")
    assert ids(journal) == ["live", "recent", "waits", "retried"]
    for table in ("events", "texts", "tags"):
        assert sql(journal, f"SELECT 1 FROM {table} WHERE run = 1") == []
    if store.db.is_server:
        assert sql(journal, "SELECT * FROM leases") == []
    else:
        assert len([*(tmp_path / "runs.db-locks").iterdir()]) == 4


def test_an_evaluation_resumes(journal):
    calls = []
    variants = {"a": task(lambda text, context=None: calls.append(text) or text, name="a")}
    for _ in range(2):
        cases, options = [{"input": "x", "expected": "x"}], {"id": "e", "progress": False}
        evaluate(variants, cases, score=lambda a, b: a == b, journal=journal, **options)
    assert calls == ["x"]


def test_a_copy_holds_everything_and_its_runs_go_on(postgres, tmp_path):
    file, url, calls = tmp_path / "runs.db", postgres.journal(), []

    def ask(journal, tool, **arguments):
        model = FakeModel([ToolCall(name=tool, arguments=arguments), "Done."])
        run(Agent("a", model=model, tools=memory_tools("ann"))("Go.", thread="t"), journal=journal)
        return model.requests[1].prompt

    long = task(lambda: calls.append("long") or "潮汐" * 500, name="long", cache=True)
    graph = [approval(long()), signal("go"), delay(1, seconds=3600)]
    ask(file, "remember", fact="Likes cafés")
    ask(file, "remember", fact="A mistake")
    ask(file, "forget", id=2)
    Run(graph, journal=file, id="r", tags={"a": "b"}).fast_forward(0)
    Run.load(file, "r").approve("approval")
    Run.load(file, "r").send("go", 7)

    assert "Copied 4 runs" in dagflow("copy", file, url, cwd=tmp_path).stderr
    assert Run.list(url) == Run.list(file)
    assert Threads(url).read("t") == Threads(file).read("t")
    resumed = Run(graph, journal=url, id="r")
    resumed.fast_forward(3600)
    assert (resumed.result(), run(long(), journal=url), calls) == (
        ["潮汐" * 500, 7, 1],
        "潮汐" * 500,
        ["long"],
    )
    assert ask(url, "recall", query="cafe") == "1: Likes cafés"
    ask(url, "remember", fact="New")
    assert Facts(url, "ann").read() == {3: "New", 1: "Likes cafés"}
    with pytest.raises(JournalError, match="not empty"):
        copy_journal(Store.at(file), Store.at(url))
    with running(file, "live"), pytest.raises(JournalError, match="'live' is running"):
        copy_journal(Store.at(file), Store.at(postgres.journal()))


def test_a_version_1_file_is_listed_and_copied_and_left_as_it_was(postgres, tmp_path):
    file, url = tmp_path / "runs.db", postgres.journal()
    before = shutil.copy(ROOT / "tests/samples/journal-v1.db", file).read_bytes()
    assert "paused" in ids(file, status="paused", until=datetime.now(UTC) + timedelta(days=9999))
    assert ids(file, tags={"a": "b"}) == []
    copy_journal(Store.at(file), Store.at(url))
    assert (Run.list(url), file.read_bytes()) == (Run.list(file), before)
    journal_v1.calls.clear()
    r = Run(journal_v1.graph(), journal=url, id="paused")
    r.approve("approval")
    assert (r.result(), journal_v1.calls) == ((2020, 607), ["publish"])
