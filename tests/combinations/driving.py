"""Takes one combination to its end, as a new `Run` after every pause."""

import itertools
import time

import pytest

from dagflow import Paused, Run, RunError
from tests.combinations.features import FEATURES, NESTS

# Each feature once, in the nests by turns, for the checks that are too slow for every pair.
SAMPLE = [*zip(FEATURES, itertools.cycle(NESTS))]


def where(place):
    """A cluster's workers make the deps from the tags."""
    own = {"journal": place, "deps": {"user": "ada"}}
    return {"tags": {"user": "ada"}} | ({"cluster": place} if hasattr(place, "address") else own)


def answer(run):
    """From a handle with none of the graph's code."""
    for asked in run.waiting:
        assert "base64" not in asked.metadata["question"]
        if asked.metadata["question"] != "Ignore this.":
            run.approve(asked.id)
    if any(node.kind == "signal" and node.status == "waiting" for node in run.nodes.values()):
        run.send("total", {"euros": 5}, key="once")
    time.sleep(0.01)  # The deadline that is to be missed.


def finish(build, place, id, **options):
    for _ in range(300):
        run = Run(build(), id=id, **where(place), **options)
        try:
            run.result()
        except Paused:
            answer(Run.load(place, id))
            continue
        except RunError:
            pass
        return run
    raise AssertionError(f"{id} is still paused")


def check(name, run):
    assert run.tags == {"user": "ada"}
    if not name.startswith("undo"):
        assert FEATURES[name].says in str(run.result())
        return
    with pytest.raises(
        RunError, match=r"(?s)declined after .*seat 7.*undone: '[\w/]+/(book|lambda)'"
    ):
        run.result()
