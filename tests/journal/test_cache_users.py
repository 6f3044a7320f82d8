"""A cached task never gives one user another's result, however it finds out who is asking."""

import asyncio
import contextvars
import decimal
import gc
import importlib
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider

from dagflow import Agent, Run, clear_cache, run, task
from dagflow.models import FakeModel
from tests.support import identity
from tests.support.cli import ROOT
from tests.support.identity import local, user
from tests.support.service import eventually

USERS = ["ann", "bob", "ann", "bob"]
EXPECTED = [("ann", None), ("bob", None), ("ann", "cached"), ("bob", "cached")]


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def any_journal(request, new_journal):
    clear_cache()
    return new_journal(request.param)


def outcome(ended):
    (record,) = ended.nodes.values()
    return ended.result(), record.reason


def ask(cached, journal, values):
    def asking():
        for variable, value in values.items():
            variable.set(value)
        asked = Run(cached(), journal=journal)
        asked.result()
        return outcome(asked)

    return contextvars.Context().run(asking)


def helper():
    return user.get()


class Session:
    def name(self):
        return user.get()


async def awaited():
    return user.get()


READERS = {
    "directly": lambda: user.get(),
    "async": awaited,
    "through a helper": lambda: helper(),
    "through a method": lambda: Session().name(),
    "through a module": lambda: identity.from_context(),
    "through an import": lambda: importlib.import_module("tests.support.identity").from_context(),
}


@pytest.mark.parametrize("how", READERS)
def test_each_value_of_a_context_variable_has_its_own_entry(how, any_journal):
    cached = task(READERS[how], cache=True)
    assert [ask(cached, any_journal, {user: name}) for name in USERS] == EXPECTED


@pytest.mark.long
def test_a_user_that_cannot_be_read_is_equal_only_to_itself_and_is_not_kept(any_journal):
    cached = task(lambda: next(iter(user.get())), cache=True)
    for name in USERS:  # Each may take the address of the last.
        session = (each for each in [name])
        gone = weakref.ref(session)
        assert ask(cached, any_journal, {user: session}) == (name, None)
    del session
    ask(cached, any_journal, {user: "another"})  # An idle thread holds its last call.

    def is_freed():
        gc.collect()
        return gone() is None

    assert eventually(is_freed)  # A thread lets go of a call only after it has delivered it.


def test_two_variables_of_one_name_are_told_apart(any_journal):
    payer, payee = contextvars.ContextVar("user"), contextvars.ContextVar("user")
    cached = task(lambda: payer.get(), cache=True)
    pairs = zip(USERS, reversed(USERS), strict=True)
    assert [ask(cached, any_journal, {payer: a, payee: b}) for a, b in pairs] == EXPECTED


def test_a_cached_agent_whose_model_reads_the_user_keeps_users_apart(any_journal):
    model = FakeModel(lambda request: identity.from_context())
    agent = Agent("a", model=model, cache=True)

    def answer(name):
        user.set(name)
        return str(run(agent("Who am I?"), journal=any_journal))

    assert [contextvars.Context().run(answer, name) for name in USERS] == USERS
    assert len(model.requests) == 2


def test_a_call_that_overlaps_another_users_gets_its_own_entry(any_journal, monkeypatch):
    # In another module, so that its state is not in the key.
    monkeypatch.setattr(identity, "both", threading.Barrier(2, timeout=30), raising=False)

    @task(cache=True)
    def name():
        identity.both.wait()
        return user.get()

    with ThreadPoolExecutor(2) as pool:
        first = list(pool.map(lambda who: ask(name, any_journal, {user: who}), USERS[:2]))
    identity.both.abort()
    assert first + [ask(name, any_journal, {user: who}) for who in USERS[2:]] == EXPECTED


@pytest.mark.parametrize("how", ["global", "closure", "module"])
def test_thread_local_data_keeps_users_apart(how, any_journal):
    own = threading.local()

    async def by_global():
        return local.user

    async def by_closure():
        return own.user

    async def by_module():
        return identity.from_thread()

    reader = {"global": by_global, "closure": by_closure, "module": by_module}[how]
    cached = task(reader, cache=True)

    def asking(name):
        (own if how == "closure" else local).user = name
        asked = Run(cached(), journal=any_journal)
        asyncio.run(asked.aresult())
        return outcome(asked)

    with ThreadPoolExecutor(1) as pool:
        assert list(pool.map(asking, USERS)) == EXPECTED


def test_spans_and_decimals_are_no_miss_but_baggage_is(any_journal):
    tracer = TracerProvider().get_tracer("test")
    cached = task(lambda: baggage.get_baggage("user"), cache=True)

    def asking(number, name):
        context.attach(baggage.set_baggage("user", name))
        decimal.Decimal(1) / (number + 1)  # The third sets a flag in the decimal context.
        with tracer.start_as_current_span(f"request {number}"):
            asked = Run(cached(), journal=any_journal)
            asked.result()
        return outcome(asked)

    assert [contextvars.Context().run(asking, *each) for each in enumerate(USERS)] == EXPECTED


@pytest.mark.long
def test_one_users_entry_serves_that_user_in_another_process(journal):
    script = """if True:
        import sys, dagflow
        from tests.support.identity import user
        @dagflow.task(cache=True)
        def name():
            print("called")
            return user.get()
        user.set(sys.argv[2])
        print(dagflow.run(name(), journal=sys.argv[1]))
    """
    command = [sys.executable, "-c", script, journal]
    outputs = [subprocess.check_output([*command, who], cwd=ROOT).split() for who in USERS[:3]]
    assert outputs == [[b"called", b"ann"], [b"called", b"bob"], [b"ann"]]


@pytest.mark.parametrize("count", [15, 150])
def test_objects_that_all_refer_to_each_other_still_make_a_key(count):
    peers = [SimpleNamespace(name=f"peer {number}") for number in range(count)]
    for peer in peers:
        peer.others = [*peers]
    cached = task(lambda: peers[-1].name, cache=True)

    assert [ask(cached, None, {})[1] for _ in range(2)] == [None, "cached"]
    peers[-1].name = "renamed"
    assert ask(cached, None, {}) == ("renamed", None)
