import dataclasses
import datetime
import enum
import functools
import math
import sqlite3
import subprocess
import sys
import threading
import tracemalloc
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from dagflow import Paused, Run, RunError, approval, clear_cache, flow, run, task


class Cat(BaseModel):
    name: str


class Dog(BaseModel):
    name: str


class Kitten(Cat):
    weeks: int


class Colour(enum.StrEnum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: float
    tags: tuple[str, ...] = ()


def giving(value, hint, calls):
    def give():
        calls.append(1)
        return value

    give.__annotations__["return"] = hint
    return task(give, retry=2)()


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        ({"a": [1, 2.5, None, True, "中文\ud800"]}, Any),
        (math.inf, Any),
        ((1, "a", -math.inf), tuple[int, str, float]),
        ({1: {2, 3}}, dict[int, set[int]]),
        (b"\xff\x00", bytes),
        ([Point(1.5, ("a",))], "list[Point]"),
        (Kitten(name="k", weeks=2), Kitten),
        (Dog(name="d"), Dog | Cat),
        (Colour.RED, Colour),
        (datetime.datetime(2024, 2, 29, tzinfo=datetime.UTC), datetime.datetime),
        (Cat(name="x" * 5000), Cat),
    ],
    ids=lambda case: type(case).__name__,
)
def test_values_come_back_exactly(value, hint, journal):
    calls = []
    for _ in range(2):
        got = run(giving(value, hint, calls), journal=journal, id="r")
        assert (got, type(got)) == (value, type(value))
    assert calls == [1]


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (Kitten(name="k", weeks=2), Cat),
        (Dog(name="d"), Cat | Dog),
        ((1, 2), Any),
        ({1: "a"}, Any),
        ([Colour.RED], Any),
        ((True,), tuple[float]),
        (Cat(name="c"), Any),
        (SecretStr("key"), SecretStr),
        (threading.Lock(), Any),
        (Point(1.0), "NoSuchName"),
    ],
    ids=lambda case: type(case).__name__,
)
def test_a_value_that_would_change_fails_its_node_with_advice_and_no_retry(value, hint, journal):
    calls = []
    with pytest.raises(RunError, match=r"from 'give' exactly.*Annotate the return type"):
        run(giving(value, hint, calls), journal=journal)
    assert calls == [1]


def test_a_changed_annotation_is_reported(journal):
    with pytest.raises(Paused):
        run(approval(giving(Cat(name="c"), Cat, [])), journal=journal, id="r")
    with pytest.raises(RunError, match="no longer fits"):
        run(approval(giving(None, Kitten, [])), journal=journal, id="r")


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(value=json_values, name=st.text(st.characters(), min_size=1))
@pytest.mark.long
def test_any_json_value_and_any_name_survive(value, name, journal):
    r = Run(task(lambda: value, name=name)(), journal=journal)
    r.result()
    (record,) = Run.load(journal, r.id).nodes.values()
    assert (record.name, repr(record.value)) == (name, repr(value))


@task
async def grow(before, size):
    return (str(len(before)) + before[:5]).ljust(size, "x")


@flow
def rounds(text, left):
    return rounds(grow(text, 1000), left - 1) if left else text


def test_the_journal_holds_each_value_once(tmp_path):
    node = ""
    for _ in range(100):
        node = grow(node, 10_000)
    run(node, journal=tmp_path / "chain.db")
    assert (tmp_path / "chain.db").stat().st_size < 1_200_000
    for count in (100, 1000):
        run(rounds("", count), journal=tmp_path / f"{count}.db")
        assert (tmp_path / f"{count}.db").stat().st_size < 2 * count * 1000 + 2 * count * 1000


def test_values_that_the_journal_holds_leave_memory(journal):
    loop = flow(lambda text, left: loop(grow(text, 1_000_000), left - 1) if left else len(text))
    r = Run(loop("", 40), journal=journal)
    tracemalloc.start()
    r.result()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15_000_000
    assert len(r.nodes["lambda/grow"].value) == 1_000_000


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def any_journal(request, new_journal):
    clear_cache()
    return new_journal(request.param)


def test_a_cached_task_runs_once_for_each_argument_until_cleared(any_journal):
    calls = []

    @task(cache=True)
    async def square(number) -> Point:
        calls.append(number)
        return Point(number**2)

    for _ in range(2):
        r = Run([square(2), square(3), square(2.0)], journal=any_journal)
        assert r.result() == [Point(4), Point(9), Point(4)]
    assert (len(calls), r.nodes["square"].reason) == (3, "cached")
    assert clear_cache(grow, journal=any_journal) == 0
    assert clear_cache(square, journal=any_journal) == 3
    run(square(2), journal=any_journal)
    assert len(calls) == 4


SETTINGS = {"tone": "dry"}


def tone():
    return SETTINGS["tone"]


class Speaker:
    def __init__(self, word):
        self._word = word

    def say(self):
        return self._word


def test_tasks_that_could_answer_differently_never_share_an_entry(any_journal, monkeypatch):
    def closure(word):
        return lambda: word

    def default(word):
        return lambda word=word: word

    def opaque(_):
        connection = sqlite3.connect(":memory:")
        return lambda: str(id(connection))

    makers = [
        closure,
        default,
        lambda w: Speaker(w).say,
        lambda w: functools.partial(str, w),
        opaque,
    ]
    for make in makers:
        got = [run(task(make(word), cache=True)(), journal=any_journal) for word in "ab"]
        assert got[0] != got[1]
    twins = [lambda: 1, lambda: 2]
    assert [run(task(twin, cache=True)(), journal=any_journal) for twin in twins] == [1, 2]

    speak = task(lambda: tone(), cache=True)
    assert run(speak(), journal=any_journal) == "dry"
    monkeypatch.setitem(SETTINGS, "tone", "warm")
    assert run(speak(), journal=any_journal) == "warm"


@pytest.mark.long
def test_the_cache_serves_another_process_until_the_source_changes(journal):
    script = """if True:
        import sys, dagflow
        @dagflow.task(cache=True)
        def shout(words):
            print("called")
            return "{}".join(sorted(words))
        print(dagflow.run(shout({{"a", "b"}}), journal=sys.argv[1]))
    """
    outputs = [
        subprocess.check_output([sys.executable, "-c", script.format(joint), journal])
        for joint in "++-"
    ]
    assert [output.split() for output in outputs] == [
        [b"called", b"a+b"],
        [b"a+b"],
        [b"called", b"a-b"],
    ]
