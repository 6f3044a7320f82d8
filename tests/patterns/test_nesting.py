import signal
import subprocess
import sys
from itertools import pairwise

import pytest

from dagflow import Agent, Budget, GraphError, Run, RunError, run
from dagflow.models import FakeModel
from dagflow.patterns import average, choose_architecture, handoffs, mesh, parallel, vote
from tests.patterns import nests
from tests.support.teams import worker


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """A journal for each nest, from a process that was killed while each one's core ran."""
    folder = tmp_path_factory.mktemp("killed")
    done = subprocess.run([sys.executable, nests.__file__, folder], timeout=120)
    assert done.returncode == -signal.SIGKILL
    return folder


def down():
    raise OSError("the core is down")


@pytest.mark.parametrize(("outer", "inner"), nests.NESTS)
@pytest.mark.long
def test_a_pattern_resumes_survives_a_failure_keeps_to_limits_and_draws(
    outer, inner, killed, program
):
    everything = []
    whole = Run(nests.build(outer, inner, everything.append), limit=1)
    assert "CORE" in str(whole.result())
    assert not whole.result().partial
    spans = sorted((r.started, r.ended) for r in whole.nodes.values() if r.kind == "task")
    assert all(end <= start for (_, end), (start, _) in pairwise(spans))

    journal, rest = killed / f"{outer}-{inner}.db", []
    done = {id for id, r in Run.load(journal, "r").nodes.items() if r.status == "succeeded"}
    resumed = Run(nests.build(outer, inner, rest.append), journal=journal, id="r")
    assert resumed.result() == whole.result()
    assert done & set(everything)
    assert sorted(rest) == sorted(set(everything) - done)

    failing = Run(nests.build(outer, inner, core=down), limit=1)
    answer = str(failing.result())
    assert "the core is down" in answer or "rescued" in answer
    assert failing.progress.done == failing.progress.total

    paid, where = [], {"journal": journal, "id": "thrifty"}
    graph = nests.build(outer, inner, paid.append)
    with pytest.raises(RunError, match="OverBudget"):
        Run(graph, budget=Budget(calls=len(everything) - 1), **where).result()
    assert len(paid) == len(everything) - 1
    enough = Budget(calls=len(everything))
    assert Run(graph, budget=enough, retry_failed=True, **where).result() == whole.result()
    assert sorted(paid) == sorted(everything)

    text = whole.to_dot().encode()
    drawn = subprocess.run([program("dot"), "-Tsvg"], input=text, capture_output=True, check=True)
    assert b"outer helper" in drawn.stdout
    assert b"core" in drawn.stdout
    assert ("core", "succeeded") in [(m.sender, m.status) for m in whole.messages]


@pytest.mark.parametrize("group", [parallel, mesh, lambda members: handoffs({members[0]: []})])
def test_a_members_fallback_may_be_another_kind_of_worker(group):
    broken = Agent("a", model=FakeModel([])).options(fallback=worker("spare"))
    assert "spare:Go." in str(run(group([broken])("Go.", history=[{"content": "Hi."}])))


@pytest.mark.parametrize(
    ("build", "says"),
    [
        (lambda: parallel(worker()), "must be a list"),
        (lambda: mesh({worker()}), "a set's order would change"),
        (lambda: handoffs({worker(): None}), "must be a list"),
        (lambda: mesh([worker()], skill="a"), "no option 'skill'"),
        (lambda: vote(key="choice"), "key must be a function"),
        (lambda: average(weights=[1, 2]), "weights must be a dict"),
        (lambda: vote(weights={"a": True}), "must be a number"),
        (lambda: choose_architecture(needs_consensus="maybe"), "must be True or False"),
    ],
)
def test_an_option_of_the_wrong_kind_is_refused_at_once(build, says):
    with pytest.raises(GraphError, match=says):
        build()
