"""Every feature inside every pattern, and on each store, in the views and across a kill."""

import json
import subprocess
import sys
from contextlib import suppress

import pytest
from typer.testing import CliRunner

from dagflow import (
    Budget,
    JournalError,
    Paused,
    Run,
    RunError,
    Threads,
    approval,
    evaluate,
    scorers,
    simulate,
)
from dagflow._cli import app
from dagflow.cluster import Temporal
from dagflow.workers import Facts
from tests.combinations.driving import SAMPLE, answer, check, finish, where
from tests.combinations.features import FEATURES, MATERIAL, WORKERS, escalate, graph
from tests.support.cli import ROOT

# Undoing takes a run that fails, so it cannot share one with the others.
SUCCEEDING = [(name, nest) for name, nest in SAMPLE if not name.startswith("undo")]


def together():
    return [graph(name, nest) for name, nest in SUCCEEDING]


def check_all(answers):
    for (name, _), found in zip(SUCCEEDING, answers, strict=True):
        assert FEATURES[name].says in str(found)


@pytest.mark.parametrize(("name", "nest"), [pair for pair in WORKERS if pair[1] != "alone"])
def test_a_feature_works_in_a_pattern(name, nest, tmp_path):
    check(name, finish(lambda: graph(name, nest), tmp_path / "db", "r"))


@pytest.mark.parametrize(("name", "nest"), SAMPLE)
@pytest.mark.long
def test_a_feature_goes_on_as_its_budget_grows(name, nest, tmp_path):
    for calls in range(1, 10):
        run = finish(lambda: graph(name, nest), tmp_path / "db", "r", budget=Budget(calls=calls))
        assert run.usage.calls in (calls, 0)
        try:
            run.result()
        except RunError as error:
            if "OverBudget" in str(error):
                assert "undone" not in str(error)
                continue
        return check(name, run)
    pytest.fail("no budget was enough")


def test_all_features_are_kept_in_postgres_and_shown_in_the_views(postgres, tmp_path):
    journal = postgres.journal()
    assert simulate(together()).critical_path
    check("undo", finish(lambda: graph("undo", "team"), journal, "undone"))
    check_all(finish(together, journal, "r").result())
    loaded = Run.load(journal, "r")
    loaded.render(tmp_path / "run.html")
    first = next(iter(loaded.nodes))
    assert first in loaded.to_dot(depth=20)
    assert first in (tmp_path / "run.html").read_text(encoding="utf-8")
    assert simulate(loaded).critical_path
    shown, exported = (
        CliRunner().invoke(app, [command, "r", "--journal", journal], catch_exceptions=False).stdout
        for command in ("show", "export")
    )
    assert loaded.status in shown
    lines = [*map(json.loads, exported.splitlines())]
    assert [line["id"] for line in lines if line["type"] == "node"] == [*loaded.nodes]


def test_an_evaluation_in_postgres_goes_on_under_a_larger_budget(postgres):
    variants = {nest: WORKERS["output", nest] for nest in ("alone", "team")}
    options = {"journal": postgres.journal(), "id": "e", "progress": False, "at_once": 1}
    given = {"cases": [{"input": "Go.", "expected": 77}], "score": scorers.contains}
    with pytest.warns(UserWarning, match="the budget is 2 calls"):
        assert evaluate(variants, **given, **options, budget=Budget(calls=2)).run.usage.calls == 2
    found = evaluate(variants, **given, **options, budget=Budget(calls=9))
    assert [(row.score, row.calls) for row in found.rows] == [(1, 1), (1, 2)]
    assert found.run.usage.calls == 3


@pytest.mark.long
def test_all_features_go_on_after_a_kill(tmp_path):
    program = f"""if True:
        import os
        from {finish.__module__} import finish
        from tests.combinations.test_combinations import together
        die = lambda event: event.seq > 300 and os._exit(9)
        finish(together, {str(tmp_path / "db")!r}, "r", on_event=die)
    """
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 9
    check_all(finish(together, tmp_path / "db", "r").result())
    assert [message.role for message in Threads(tmp_path / "db").read("ada")].count("user") == 1


@pytest.mark.long
def test_all_features_go_on_after_a_deploy_with_no_call_repeated(tmp_path):
    with pytest.raises(Paused):
        Run([together(), approval("old")], id="r", **where(tmp_path / "db")).result()
    run = finish(lambda: [escalate(), together()], tmp_path / "db", "r", on_change="continue")
    check_all(run.result()[1])
    assert run.usage.calls == finish(together, tmp_path / "other.db", "r").usage.calls


def test_all_features_can_be_evaluated(tmp_path):
    variants = {name: WORKERS[name, nest] for name, nest in SAMPLE}
    cases = [{"input": "Go.", "context": MATERIAL}]
    options = {"journal": tmp_path / "db", "id": "e", "deps": {"user": "ada"}, "progress": False}
    found = None
    while found is None:
        with suppress(Paused):
            found = evaluate(variants, cases, score=lambda answer, expected: 1, **options)
        answer(Run.load(tmp_path / "db", "e"))
    assert all(FEATURES[row.variant].says in str(row.answer) for row in found.rows)
    assert len(found.rows) == len(FEATURES)


@pytest.mark.parametrize("place", [None, Temporal("127.0.0.1:1")])
@pytest.mark.parametrize("opening", [Threads, lambda place: Facts(place, "ada")])
def test_what_is_not_a_journal_is_refused_as_one(opening, place):
    with pytest.raises(JournalError, match="a journal is a file's path or a URL"):
        opening(place)
