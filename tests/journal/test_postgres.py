"""What only a journal on a server meets: leases, lost replies, restarts, rights and poolers."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import psycopg
import pytest

from dagflow import Agent, JournalError, Run, Threads, approval, run, task
from dagflow._context import active
from dagflow._journal import postgres as backend
from dagflow._journal.store import Store
from dagflow.models import FakeModel, ToolCall
from dagflow.workers import Facts, memory_tools
from tests.support import programs
from tests.support.postgres import PASSWORD, Postgres, Relay, end_leases, pgbouncer, sql
from tests.support.tasks import echo, inc


def until(condition):
    while not condition():
        time.sleep(0.02)


class Gate:
    """A task that waits until the test lets it through."""

    def __init__(self):
        self.reached, self.open, self.cancelled = (threading.Event() for _ in range(3))
        self.calls = 0

    def __call__(self, value=None):
        async def gate(value):
            self.calls += 1
            self.reached.set()
            try:
                while not self.open.is_set():
                    await anyio.sleep(0.01)
            except anyio.get_cancelled_exc_class():
                self.cancelled.set()
                raise
            return value

        return task(gate)(value)


def remembering(before=lambda: None):
    def script(request):
        if request.messages[-1].role == "tool":
            return "Noted."
        before()
        return ToolCall(name="remember", arguments={"fact": "Likes tea"})

    return Agent("a", model=FakeModel(script), tools=memory_tools("ann"))


def use_everything(journal):
    calls = []
    expected = programs.complete(Run(programs.build(3, calls.append)))
    once, calls = sorted(calls), []
    r = Run(programs.build(3, calls.append), journal=journal, id="r", tags={"a": "b"})
    assert (programs.complete(r), sorted(calls)) == (expected, once)
    assert Run.load(journal, "r").progress == r.progress
    assert str(run(remembering()("Hello.", thread="t"), journal=journal)) == "Noted."
    assert (len(Threads(journal).read("t")), len(Facts(journal, "ann").read())) == (4, 1)
    assert [record.id for record in Run.list(journal, tags={"a": "b"})] == ["r"]


def test_when_every_reply_is_lost_once_nothing_is_done_or_recorded_twice(postgres):
    with Relay(postgres, lossy=True) as relay:
        use_everything(relay.to(postgres.journal()))
    assert sum(b"INSERT INTO events" in query for query in relay.lost) > 10


def test_runs_that_commit_together_survive_a_lost_reply(postgres):
    with Relay(postgres, lossy=True) as relay:
        journal, gate = relay.to(postgres.journal()), Gate()
        runs = [Run(inc(inc(gate(n))), journal=journal).start() for n in range(4)]
        gate.open.set()
        assert [r.result() for r in runs] == [2, 3, 4, 5]
        assert [Run.load(journal, r.id).result() for r in runs] == [2, 3, 4, 5]
    assert any(query.count(b"fence(") > 1 for query in relay.lost)


@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_it_works_behind_pgbouncer(mode, postgres):
    with pgbouncer(postgres, mode) as port:
        use_everything(postgres.journal().replace(f":{postgres.port}/", f":{port}/"))


def test_owners_ride_out_a_crash_of_the_server_that_outlasts_their_leases():
    with Postgres() as server:
        journal, busy, idle = server.journal(lease=2), Gate(), Gate()
        runs = [Run(inc(gate(1)), journal=journal).start() for gate in (busy, idle)]
        assert busy.reached.wait() and idle.reached.wait()
        server.crash()
        with pytest.raises(JournalError, match="cannot reach"):
            Store.at(journal).ping()
        busy.open.set()  # Its result has to wait for the server.
        time.sleep(2)
        server.start()
        assert Store.at(journal).unowned(time.time()) == []
        idle.open.set()
        assert [r.result() for r in runs] == [2, 2]
        assert (busy.calls, idle.calls) == (1, 1)


def test_an_owner_that_is_cut_off_for_long_stops_and_its_run_resumes(postgres, monkeypatch):
    monkeypatch.setattr(backend, "_PATIENCE", 0.3)
    journal, gate = postgres.journal(lease=1), Gate()
    with Relay(postgres) as relay, ThreadPoolExecutor() as pool:
        first = pool.submit(run, gate(inc(1)), journal=relay.to(journal), id="r")
        gate.reached.wait()
        relay.cut = True
        with pytest.raises(JournalError, match="cannot reach") as raised:
            first.result()
    assert gate.cancelled.is_set() and PASSWORD not in str(raised.value)
    gate.open.set()
    assert run(gate(inc(1)), journal=journal, id="r") == 2


FROZEN = """
import sys, anyio, dagflow

@dagflow.task
async def step(name, *_):
    print(name, flush=True)
    if name == "b" and sys.argv[2] == "hang":
        await anyio.sleep_forever()

dagflow.run(step("c", step("b", step("a"))), journal=sys.argv[1], id="r")
"""


def test_a_frozen_owner_loses_its_run_and_stops_when_it_wakes(postgres):
    command = [sys.executable, "-c", FROZEN, journal := postgres.journal(lease=1)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*command, "hang"], **pipes) as process:
        try:
            assert [process.stdout.readline() for _ in "ab"] == ["a\n", "b\n"]
            process.send_signal(signal.SIGSTOP)
            until(lambda: Store.at(journal).unowned(time.time()) == ["r"])
            assert [record.id for record in Run.list(journal, status="pending")] == ["r"]
            assert subprocess.check_output([*command, "go"]).split() == [b"b", b"c"]
            before = [*Run.load(journal, "r").events()]
            process.send_signal(signal.SIGCONT)
            output = process.communicate(timeout=30)[0]
        finally:
            process.kill()
    assert "has been taken over" in output.splitlines()[-1] and PASSWORD not in output
    assert [*Run.load(journal, "r").events()] == before


def test_an_owner_that_has_not_noticed_its_loss_can_write_nothing(postgres):
    journal = postgres.journal(lease=3600)  # So no renewal tells it.
    store, seen = Store.at(journal), []

    def take_over():
        end_leases(journal)
        with store.own("r"):
            seen.extend(sql(journal, "SELECT count(*) FROM events"))

    def meddle():
        take_over()
        remember, _, _ = memory_tools("ann")
        with pytest.raises(JournalError, match="taken over"):
            remember("Likes tea")
        seen.append("refused")

    with pytest.raises(JournalError, match="taken over"):
        run(echo(task(meddle, cache=True)()), journal=journal, id="r")
    assert seen == [*sql(journal, "SELECT count(*) FROM events"), "refused"]
    assert (sql(journal, "SELECT * FROM cache"), Facts(journal, "ann").read()) == ([], {})


def test_one_runs_loss_does_not_stop_the_others_in_its_process(postgres):
    journal, gate = postgres.journal(lease=3600), Gate()
    with ThreadPoolExecutor() as pool:
        lost, kept = (pool.submit(run, inc(gate(1)), journal=journal, id=id) for id in "ab")
        until(lambda: gate.calls == 2)
        sql(journal, "DELETE FROM leases WHERE id = 'a'")
        gate.open.set()
        assert "run 'a'" in str(lost.exception())
        assert kept.result() == 2


def test_an_owner_whose_loop_is_blocked_keeps_its_lease(postgres):
    journal = postgres.journal(lease=1)

    @task
    async def blocking():
        time.sleep(1.5)
        return Run.load(journal, "r").status

    assert run(blocking(), journal=journal, id="r") == "running"


def streaming(gate, then):
    """Streams a token, waits at the gate, and streams another."""

    async def speak():
        active().report("token", {"text": "潮"})
        while not gate.is_set():
            await anyio.sleep(0.01)
        active().report("token", {"text": then})

    return task(speak)()


def test_tokens_reach_another_reader_in_order_and_are_no_part_of_the_record(postgres):
    journal, gate, heard = postgres.journal(), threading.Event(), []
    owner = Run(streaming(gate, "汐"), journal=journal, id="r").start()
    next(event for event in owner.events() if event.kind == "token")
    for event in Run.load(journal, "r").events():
        heard.append(event)
        if event.kind == "token":
            gate.set()
    assert [(e.seq, e.kind, e.data) for e in heard] == [
        (e.seq, e.kind, e.data) for e in owner.events()
    ]
    assert "token" not in [event.kind for event in Run.load(journal, "r").events()]
    sql(journal, "UPDATE tokens SET stored = stored - interval '2 minutes'")
    run(streaming(gate, "汐"), journal=journal)
    assert sql(journal, "SELECT count(*) FROM tokens") == [(2,)]


def test_a_reader_that_saw_a_lost_owners_tokens_misses_none_of_the_next_owners_events(postgres):
    journal, stuck, gate = postgres.journal(lease=1), threading.Event(), threading.Event()
    first = Run(streaming(stuck, ""), journal=journal, id="r").start()
    last = next(event for event in first.events() if event.kind == "token").seq
    until(lambda: sql(journal, "DELETE FROM tokens RETURNING 1"))
    sql(journal, "DELETE FROM leases")
    gate.set()
    run(streaming(gate, ""), journal=journal, id="r")
    whole = [*Run.load(journal, "r").events()]
    assert last not in [event.seq for event in whole]
    assert whole[-1].kind == "run_succeeded"


def test_names_too_long_for_an_index_and_text_that_looks_like_sql_are_kept(postgres):
    journal, name = postgres.journal(), os.urandom(3000).hex()
    odd = "'); DROP TABLE runs; -- ? %s \\' $$"
    graph = approval(echo.options(name=name)(f"{odd}\0"), name=name)
    r = Run(graph, journal=journal, id=odd, title=f"{odd}\0\ud800", tags={odd: "\0" * 200})
    r.fast_forward(0)
    Run.load(journal, odd).approve(r.waiting[0].id)
    assert run(graph, journal=journal, id=odd) == f"{odd}\0"
    assert [record.id for record in Run.list(journal, tags={odd: "\0" * 200})] == [odd]


def test_a_user_needs_only_a_schema_and_is_told_when_it_has_none(postgres):
    postgres.sql("CREATE USER modest PASSWORD 'p@ss/word'")
    postgres.sql("ALTER USER modest SET default_transaction_isolation = serializable")
    journal = f"postgres://modest:p%40ss%2Fword@127.0.0.1:{postgres.port}/postgres"
    with pytest.raises(JournalError, match="let its user create the schema dagflow"):
        run(inc(1), journal=journal)
    postgres.sql("CREATE SCHEMA dagflow AUTHORIZATION modest")
    use_everything(journal)


def test_a_missing_journal_a_newer_one_and_anothers_tables_are_refused(postgres):
    with pytest.raises(JournalError, match="no journal at"):
        Run.load(postgres.journal(), "r")
    postgres.sql("CREATE SCHEMA shop; CREATE TABLE shop.events (name text)")
    with pytest.raises(JournalError, match="another program's"):
        run(inc(1), journal=f"{postgres.url}?schema=shop")
    assert postgres.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'shop'") == [
        ("events",)
    ]
    journal = postgres.journal()
    run(inc(1), journal=journal)
    sql(journal, "INSERT INTO dagflow_versions VALUES (99)")
    with pytest.raises(JournalError, match=r"version 99.*upgrade"):
        run(inc(1), journal=f"{journal}&application_name=later")


@pytest.mark.parametrize("setting", ["statement_timeout", "lock_timeout"])
def test_a_write_that_the_server_timed_out_is_sent_again(postgres, setting):
    journal, gate = postgres.journal(application_name=setting, options=f"-c{setting}%3D500"), Gate()
    schema = re.findall(r"schema=(\w+)", journal)[0]
    waiting = (
        "SELECT query_start FROM pg_stat_activity "
        f"WHERE application_name = '{setting}' AND wait_event_type = 'Lock'"
    )
    with ThreadPoolExecutor() as pool:
        result = pool.submit(run, inc(gate(1)), journal=journal)
        assert gate.reached.wait(60)
        with psycopg.connect(postgres.url) as other:
            other.execute(f"LOCK TABLE {schema}.events")
            gate.open.set()
            tries = set()
            until(lambda: tries.update(postgres.sql(waiting)) or len(tries) > 2 or result.done())
        assert result.result() == 2
