"""Random programs, edited at random and run again in every way, beside a fresh run of each."""

import contextvars
import importlib
import json
import random
import subprocess
import sys

import pytest

from tests.support.cli import environment

HELPER = """
import functools

RATE = {constant}
def tax(n): return n * {helper}
def by_name(n): return n + RATE
@functools.cache
def kept(): return {cached}
class Config:
    SIZE = {attribute}
    @property
    def depth(self): return {property}
    @staticmethod
    def width(): return {static}
class Account:
    def __init__(self, amount): self.amount = amount
    def doubled(self): return self.amount * {method}
"""
PROGRAM = """{comment}
import contextvars, functools
import rates
from rates import Account, Config, by_name
from dagflow import DagflowError, current, evaluate, flow, run, task

calls, TABLE = [], {{"key": [{table}]}}
user = contextvars.ContextVar("user")
def logged(fn):
    @functools.wraps(fn)
    def call(*args):
        calls.append(args)
        return fn(*args) % {modulus}
    return call
def body(n, account): return n + {body}
def helper(n, account): return rates.tax(n)
def constant(n, account): return by_name(n) + rates.kept()
def config(n, account): return n + Config.SIZE + Config().depth + Config.width()
def argument(n, account): return n + account.doubled()
def table(n, account): return n + TABLE["key"][0]
def deps(n, account): return n + current().deps
def context(n, account): return n + user.get()
def local(n, account):
    from rates import RATE
    return n + RATE
def closing(more):
    def closure(n, account): return n + more
    return closure
def plus(more, n, account): return n + more
closure = closing({closure})
partial = functools.partial(plus, {partial})

def graph(start, cache=False):
    nodes = [start]
    for fn, source in {shape}:
        step = task(logged(globals()[fn]), name=fn, cache=cache)
        nodes.append(step(nodes[source], Account({amount})))
    return nodes[1:]

def score(answer, expected): return sum(answer) + {scorer}

def every_way(version):
    user.set({user})
    found, options = {{}}, {{"deps": {deps}}}
    def note(way, call):
        calls.clear()
        try:
            found[way] = [call(), len(calls)]
        except DagflowError as error:
            assert way == "id" and "reuse=" in str(error), error
            found[way] = [None, len(calls)]
    note("fresh", lambda: run(graph(1), **options))
    options["journal"] = "runs.db"
    earlier = f"v{{version - 1}}" if version else None
    note("reuse", lambda: run(graph(1), id=f"v{{version}}", reuse=earlier, **options))
    note("id", lambda: run(graph(1), id=earlier or "v0", **options))
    note("cache", lambda: run(graph(1, cache=True), **options))
    note("memory", lambda: run(graph(1, cache=True), deps={deps}))
    variants, cases = {{"v": flow(lambda n: graph(n))}}, [{{"input": 1}}]
    rows = lambda: evaluate(variants, cases, score=score, id="e", progress=False, **options).rows
    note("evaluate", lambda: rows()[0].score - {scorer})
    return found
"""
TASKS = [
    "body",
    "helper",
    "constant",
    "config",
    "argument",
    "table",
    "deps",
    "context",
    "local",
    "closure",
    "partial",
]
KNOBS = [
    "constant",
    "helper",
    "cached",
    "attribute",
    "property",
    "static",
    "method",
    "table",
    "body",
    "closure",
    "partial",
]
KNOBS += ["amount", "scorer", "user", "deps"]


def in_process(version):
    for name in ("program", "rates"):
        sys.modules.pop(name, None)
    importlib.invalidate_caches()
    return importlib.import_module("program").every_way(version)


def in_another(version):
    script = f"import json, program; print(json.dumps(program.every_way({version})))"
    return json.loads(subprocess.check_output([sys.executable, "-Bc", script], env=environment()))


@pytest.mark.parametrize(
    ("seed", "play"), [*((seed, in_process) for seed in range(12)), (12, in_another)]
)
@pytest.mark.long
def test_each_way_gives_what_a_fresh_run_gives_and_repeats_nothing(
    seed, play, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    chance, knobs = random.Random(seed), dict.fromkeys(KNOBS, 1)
    names = chance.sample(TASKS, chance.randint(4, len(TASKS)))
    shape = [(name, chance.randint(0, at)) for at, name in enumerate(names)]
    modulus = chance.choice([3, 1000])  # With a small one, a changed task often gives the same.
    for version in range(7):
        is_edited = version % 3 != 1
        for knob in chance.sample(KNOBS, chance.randint(1, 2)) * is_edited:
            knobs[knob] = chance.choice([n for n in (1, 2, 3) if n != knobs[knob]])
        values = {"shape": shape, "modulus": modulus, "comment": "# A line.\n" * version, **knobs}
        (tmp_path / "rates.py").write_text(HELPER.format(**values))
        (tmp_path / "program.py").write_text(PROGRAM.format(**values))
        found = contextless(play, version)
        (fresh, _), (total, _) = found.pop("fresh"), found["evaluate"]
        assert total == sum(fresh)
        assert [found[way][0] for way in ("reuse", "cache", "memory")] == [fresh] * 3
        assert found["id"] in ([fresh, 0], [None, 0] if is_edited else ())
        if not is_edited:
            ways = found.keys() - ({"memory"} if play is in_another else set())
            assert {way: found[way][1] for way in ways} == dict.fromkeys(ways, 0)


def contextless(play, version):
    """Each version has a context variable of its own, which its module's name must find."""
    return contextvars.Context().run(play, version)
