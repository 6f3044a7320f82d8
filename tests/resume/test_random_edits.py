"""Random edits to random paused graphs. A task's result spells out its whole call, so a result
that went to another node shows in the answer, and a repeat shows in the list of calls."""

import random
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagflow import JournalError, Paused, Run, approval, flow, settle, simulate, task
from dagflow._journal.store import Store
from dagflow._journal.upkeep import delete_run

KINDS = ["task"] * 4 + ["wrapped", "loop", "constant", "approval", "fallback", "settle"]


def new_node(chance, earlier):
    """A kind, a name, a literal, and the nodes that it takes, as a list that edits change."""
    needs = chance.sample(earlier, min(len(earlier), chance.randrange(3)))
    return [chance.choice(KINDS), chance.choice("ab"), chance.randrange(3), needs]


def edit(chance, nodes):
    at = chance.randrange(len(nodes))
    node = nodes[at]
    match chance.randrange(7):
        case 0 | 1:
            nodes.insert(at, new_node(chance, nodes[:at]))
        case 2 if len(nodes) > 1:
            del nodes[at]
            for other in nodes:
                other[3] = [need for need in other[3] if need is not node]
        case 3:
            node[2] += 1
        case 4:
            node[0] = chance.choice(KINDS)
        case 5:
            node[3] = new_node(chance, nodes[:at])[3]
        case 6 if not node[3]:
            nodes.insert(0, nodes.pop(at))


def build(nodes, calls):
    def make(name):
        async def work(*values):
            calls.append(call := f"{name}({','.join(map(str, values))})")
            if values[0] == "bad":
                raise ValueError
            return call

        return task(work, name=name)

    tasks = {name: make(name) for name in "ab"}
    wrap = flow(lambda name, *values: tasks[name](*values), name="wrap")
    values_of = flow(lambda outcomes: str([o.value for o in outcomes]), name="values")

    @flow
    def loop(name, left, value):
        return loop(name, left - 1, tasks[name](left, value)) if left else str(value)

    def wire(kind, name, literal, *needs):
        match kind:
            case "task":
                return tasks[name](literal, *needs)
            case "wrapped":
                return wrap(name, literal, *needs)
            case "loop":
                return loop(name, literal, [*needs])
            case "constant":
                return flow(lambda *_: literal, name="constant")(*needs)
            case "approval":
                return approval([literal, *needs])
            case "fallback":
                return tasks[name]("bad" if literal % 2 else literal).otherwise([literal, *needs])
            case "settle":
                return values_of(settle([tasks[name](literal), *needs]))

    wired = {}
    for node in nodes:
        wired[id(node)] = wire(*node[:3], *(wired[id(need)] for need in node[3]))
    return [*wired.values(), approval("end", name="end")]


def advance(r, chance=None):
    """To the end or, with `chance`, through some of the approvals."""
    while True:
        with suppress(Paused):
            return r.result()
        waiting = [record.id for record in r.waiting if not chance or record.name != "end"]
        if chance and (not waiting or chance.random() < 0.5):
            return None
        r.approve(waiting[0])


def calls_of(nodes):
    calls = []
    return advance(Run(build(nodes, calls))), calls


def for_seeds(examples):
    """Runs a test with that many seeds on a file, and a fifth of them on a server."""

    def decorate(check):
        def test(journal):
            @settings(max_examples=examples // 5 if isinstance(journal, str) else examples)
            @given(seed=st.integers(0, 10**9))
            def each(seed):
                with (store := Store.at(journal)).held(create=True):
                    for listing in store.runs():
                        delete_run(store, listing.id)
                check(seed, journal)

            each()

        return test

    return decorate


@for_seeds(80)
@pytest.mark.long
def test_no_node_gets_anothers_result_or_runs_twice_unasked(seed, journal):
    chance, nodes, calls = random.Random(seed), [], []
    options = {"journal": journal, "id": "r"}
    for _ in range(chance.randint(1, 7)):
        nodes.append(new_node(chance, nodes))
    advance(Run(build(nodes, calls), **options), chance)
    # How often each call may be made: as often as one version of the graph has it, or when asked.
    versions, asked = [calls_of(nodes)[1]], []
    for _ in range(chance.randint(1, 3)):
        for _ in range(chance.randint(1, 2)):
            edit(chance, nodes)
        versions.append(calls_of(nodes)[1])
        redo, before = [], Run.load(options["journal"], "r")
        events, made = list(before.events()), len(calls)
        while True:
            try:
                r = Run(build(nodes, calls), on_change="continue", may_repeat=redo, **options)
                advance(r, chance)
                break
            except JournalError as refusal:
                named = re.findall(r"node '([^']+)' has finished", str(refusal))
                assert named and not set(named) & set(redo), refusal
                assert (len(calls), list(before.events())) == (made, events)
                asked += [before.nodes[id].value for id in named]
                redo += named
    result = advance(Run(build(nodes, calls), **options))
    assert result == calls_of(nodes)[0]
    for call in {call for call in calls if "(bad" not in call}:
        allowed = max(version.count(call) for version in versions) + asked.count(call)
        assert calls.count(call) <= allowed, call
    loaded = Run.load(options["journal"], "r")
    assert loaded.result() == result
    assert loaded.progress.done == loaded.progress.total
    assert loaded.to_dot(depth=9) and simulate(loaded) and loaded.critical_path()


@for_seeds(60)
@pytest.mark.long
def test_reuse_gives_no_node_anothers_result(seed, journal):
    chance, nodes, calls = random.Random(seed), [], []
    for _ in range(chance.randint(1, 7)):
        nodes.append(new_node(chance, nodes))
    advance(Run(build(nodes, []), journal=journal, id="old"))
    nodes.insert(0, ["task", chance.choice("ab"), 99, []])
    advance(Run(build(nodes, calls), journal=journal, id="same", reuse="old"))
    assert calls == [f"{nodes[0][1]}(99)"]
    for _ in range(chance.randint(1, 3)):
        edit(chance, nodes)
    assert advance(Run(build(nodes, []), journal=journal, reuse="same")) == calls_of(nodes)[0]
