import asyncio
import itertools
import subprocess
import sys
import time

import numpy
import pytest

from dagflow import (
    Agent,
    Budget,
    File,
    GraphError,
    JournalError,
    Paused,
    Run,
    Team,
    approval,
    current,
    evaluate,
    flow,
    run,
    task,
)
from dagflow.models import FakeModel, Message, Recorded, Usage
from dagflow.scorers import contains, judge, number
from tests.support.world import world


def sums(*numbers):
    return [{"input": f"Double {n}", "expected": 2 * n} for n in numbers]


def doubler(instructions="", *, wrong=(), log=None, model="scripted", name="solo"):
    """An agent whose every call uses 15 tokens. Its `asked` lists the numbers that it got."""
    asked = [] if log is None else log

    async def reply(request):
        n = int(request.prompt.split()[-1])
        asked.append(n)
        await asyncio.sleep(0)
        text = f"Twice {n} is {0 if n in wrong else 2 * n}."
        return Message(content=text, usage=Usage(input_tokens=10, output_tokens=5, cost=0.01))

    agent = Agent(name, instructions, model=FakeModel(reply, name=model))
    agent.asked = asked
    return agent


@pytest.fixture
def kept(tmp_path):
    return {"score": number, "journal": tmp_path / "evals.db", "id": "first"}


def test_each_variant_gets_a_row_for_each_case_and_a_summary():
    found = evaluate({"good": doubler(), "poor": doubler(wrong=[2])}, sums(1, 2), score=number)
    assert [(row.case, row.variant, row.score) for row in found.rows] == [
        ("1", "good", 1),
        ("1", "poor", 1),
        ("2", "good", 1),
        ("2", "poor", 0),
    ]
    row = found.rows[-1]
    assert (row.answer, row.calls, row.tokens, row.cost) == ("Twice 2 is 0.", 1, 15, 0.01)
    assert found.run.nodes[row.node].value.content == row.answer
    poor = found.summary["poor"]
    assert (poor.cases, poor.failed, poor.score, poor.tokens) == (2, 0, 0.5, 15)


def test_one_at_a_time_goes_case_by_case_and_scores_in_between():
    order = []

    @task
    async def echo(text):
        order.append(text)
        await asyncio.sleep(0)
        order.append("answered")
        return text

    def score(answer, expected):
        order.append("scored")
        return True

    evaluate({"a": echo, "b": echo}, [{"input": "x"}, {"input": "y"}], score=score, at_once=1)
    assert order == [step for text in "xxyy" for step in (text, "answered", "scored")]


def test_a_rows_seconds_leave_out_the_wait_for_a_slot():
    nap = task(lambda text: time.sleep(0.02), name="nap")
    found = evaluate({"a": nap}, sums(1, 2, 3), score=lambda *_: 1, limit=1)
    for row in found.rows:
        record = found.run.nodes[f"{row.node}/nap"]
        assert row.seconds == record.ended - record.started


def test_a_failed_case_or_scorer_is_a_row_that_scores_nothing():
    divide = task(lambda n: 6 // n)
    cases = [{"input": 0, "expected": 1}, {"input": 2, "expected": 3}, {"input": 3}]
    found = evaluate({"a": divide}, cases, score=lambda answer, expected: answer >= expected)
    assert [row.score for row in found.rows] == [0, 1, 0]
    assert found.rows[0].error.startswith("ZeroDivisionError")
    assert "the scorer failed" in found.rows[2].error and found.rows[2].answer == 2
    assert found.summary["a"].failed == 2


@pytest.mark.parametrize("wrap", [lambda fn: fn, task])
@pytest.mark.parametrize("value", [None, "1", float("nan")])
def test_a_score_must_be_a_number(wrap, value):
    (row,) = evaluate({"a": doubler()}, sums(1), score=wrap(lambda a, e: value)).rows
    assert row.score == 0 and "a bool or a finite number" in row.error


def test_a_scorer_gets_text_and_the_input_and_may_give_a_numpy_bool(kept):
    def score(answer, expected, input):
        return numpy.bool_((answer, expected, input) == ("Twice 1 is 2.", 2, "Double 1"))

    assert evaluate({"a": doubler()}, sums(1), **kept | {"score": score}).rows[0].score == 1


def test_a_finished_evaluation_is_only_read(kept):
    first = evaluate({"a": doubler(wrong=[2])}, sums(1, 2, 2), **kept)
    events = len([*Run.load(kept["journal"], "first").events()])
    again = evaluate({"a": (agent := doubler(wrong=[2]))}, sums(1, 2, 2), **kept)
    assert again.rows == first.rows and agent.asked == []
    assert len([*Run.load(kept["journal"], "first").events()]) == events


def test_only_new_cases_and_variants_run_and_in_order(kept):
    first = evaluate({"a": doubler()}, sums(1, 2), **kept)
    log = []
    variants = {"b": doubler(log=log), "a": doubler(log=log)}
    found = evaluate(variants, sums(3, 2, 1), **kept, at_once=1)
    assert log == [3, 3, 2, 1]
    assert {(row.score, row.calls) for row in found.rows} == {(1, 1)}
    assert found.rows[-1].seconds == first.rows[0].seconds


def test_cases_that_are_left_out_and_put_back_keep_their_rows(kept):
    first = evaluate({"a": doubler()}, sums(1, 2), **kept)
    agent = doubler()
    assert len(evaluate({"a": agent}, sums(1), **kept).rows) == 1
    back = evaluate({"a": agent}, sums(1, 2), **kept)
    assert agent.asked == []
    assert [(r.score, r.calls) for r in back.rows] == [(r.score, r.calls) for r in first.rows]


def test_a_variant_under_a_new_name_does_its_own_work(kept):
    evaluate({"a": doubler()}, sums(1), **kept)
    (row,) = evaluate({"b": doubler(wrong=[1], model="other")}, sums(1), **kept).rows
    assert (row.score, row.calls) == (0, 1)


def test_a_new_scorer_or_expected_value_scores_the_recorded_answers(kept):
    evaluate({"a": doubler()}, sums(1), **kept)
    variants, cases = {"a": doubler()}, [{"input": "Double 1", "expected": "twice"}]
    for score, wanted in [(contains, 1), (lambda a, e: 0.25, 0.25), (lambda a, e: 0.5, 0.5)]:
        (row,) = evaluate(variants, cases, **kept | {"score": score}).rows
        assert (row.score, row.calls) == (wanted, 1)
    assert variants["a"].asked == []


@pytest.mark.parametrize("change", [{"instructions": "New."}, {"model": "b"}, {"wrong": [1]}])
def test_a_changed_variant_answers_again(kept, change):
    evaluate({"a": doubler()}, sums(1), **kept)
    found = evaluate({"a": (changed := doubler(**change))}, sums(1, 2), **kept)
    assert (changed.asked, [row.calls for row in found.rows]) == ([1, 2], [1, 1])


def test_a_team_resumes_beside_a_new_variant_and_a_changed_worker_is_noticed(kept):
    def team(instructions=""):
        plan = {"steps": [{"id": "do", "prompt": "Double 4", "worker": "solo"}]}
        worker = Agent("solo", instructions, description="Sums.", model=FakeModel(lambda _: "8"))
        return Team([worker], planner=FakeModel(lambda _: plan), model=FakeModel(lambda _: "8"))

    (first,) = evaluate({"team": team()}, sums(4), **kept).rows
    assert first.score == 1 and first.calls >= 2
    assert evaluate({"team": team(), "solo": doubler()}, sums(4), **kept).rows[0] == first
    changed = evaluate({"team": team("Be brief.")}, sums(4), **kept)
    assert "Be brief." in changed.run.calls(changed.rows[0].node)[-1].request.messages[0].content
    assert changed.rows[0].calls == first.calls


def test_failed_rows_stand_until_they_are_retried(kept):
    outside = world(calls=(calls := []))

    @task
    def flaky(text):
        calls.append(text)
        if len(outside.calls) == 1:
            raise ConnectionError("down")
        return 2 * int(text[-1])

    for retry, scores in [(False, [0, 1]), (False, [0, 1]), (True, [1, 1]), (False, [1, 1])]:
        found = evaluate({"a": flaky}, sums(1, 2), **kept, at_once=1, retry_failed=retry)
        assert [row.score for row in found.rows] == scores
    assert calls == ["Double 1", "Double 2", "Double 1"]


@pytest.mark.parametrize("failing", ["variant", "scorer"])
@pytest.mark.parametrize("retry", [False, True])
def test_a_failed_row_that_is_left_out_comes_back_failed(failing, retry, kept):
    calls, outside = [], world(down=(down := {2, 4}))

    def work(who, n):
        if who == failing:
            calls.append(n)
            if n in outside.down:
                raise ConnectionError("down")
        return n

    variants = {"a": task(lambda text: work("variant", 2 * int(text[-1])), name="double")}
    kept = kept | {"score": lambda answer, expected: work("scorer", answer) == expected}
    first = evaluate(variants, sums(1, 2, 3), **kept).rows
    down.clear()
    evaluate(variants, sums(1), **kept, retry_failed=retry)
    calls.clear()
    assert evaluate(variants, sums(2), **kept).rows[0].error == first[1].error
    back = evaluate(variants, sums(1, 2, 3), **kept).rows
    assert [row.score for row in back] == [retry, 0, 1] and back[1] == first[1]
    assert calls == []
    again = evaluate(variants, sums(1, 2, 3), **kept, retry_failed=True).rows
    assert [row.score for row in again] == [1, 1, 1]
    assert sorted(calls) == ([4] if retry else [2, 4])


def test_a_retried_row_of_a_flow_runs_from_the_start(kept):
    agent = Agent("a", model=FakeModel(["Two.", "2"]))
    parse = task(lambda answer: int(str(answer)), name="parse")
    variants = {"a": flow(lambda text: parse(agent(text)), name="parsed")}
    assert "ValueError" in evaluate(variants, sums(1), **kept).rows[0].error
    (row,) = evaluate(variants, sums(1), **kept, retry_failed=True).rows
    assert (row.answer, row.error, row.calls) == (2, None, 1)


def test_a_variant_takes_no_result_from_one_that_is_left_out(kept):
    asked = []

    def variant(answer):
        ask = task(lambda text: asked.append(answer) or answer, name="ask")
        return flow(lambda text: ask(text), name="asking")

    def answers(**variants):
        return [row.answer for row in evaluate(variants, sums(1), **kept).rows]

    assert answers(old=variant(3)) == [3]
    assert answers(new=variant(2)) == [2]
    assert answers(new=variant(2), old=variant(3)) == [2, 3]
    assert asked == [3, 2]


def test_a_spent_budget_keeps_what_is_paired_and_a_larger_one_goes_on(kept):
    log = []
    variants = {"a": doubler(log=log), "b": doubler(log=log)}
    with pytest.warns(UserWarning, match="unfinished: the budget is 3 calls"):
        found = evaluate(variants, sums(1, 2, 3), **kept, at_once=1, budget=Budget(calls=3))
    assert [row.score for row in found.rows] == [1, 1, 1, None, None, None]
    assert [summary.cases for summary in found.summary.values()] == [1, 1]
    found = evaluate(variants, sums(1, 2, 3, 4), **kept, at_once=1, budget=Budget(calls=8))
    assert {(row.score, row.calls) for row in found.rows} == {(1, 1)}
    assert log == [1, 1, 2, 2, 3, 3, 4, 4]


def test_after_a_spent_budget_rows_still_go_one_at_a_time_and_failures_stand(kept):
    broken = task(lambda text: 1 / 0, name="broken")
    variants, cases = {"a": doubler(), "b": broken}, sums(1, 2, 3, 4, 5)
    with pytest.warns(UserWarning, match="unfinished"):
        first = evaluate(variants, cases, **kept, at_once=1, budget=Budget(calls=2))
    found = evaluate(variants, cases, **kept, at_once=1, budget=Budget(calls=5))
    assert found.rows[:4] == first.rows[:4]
    calls = [record for record in found.run.nodes.values() if record.name == "model"]
    assert all(a.ended <= b.started for a, b in itertools.pairwise(calls))


def test_a_variant_that_comes_back_changed_is_counted_afresh(kept):
    evaluate({"a": doubler(), "b": doubler()}, sums(1), **kept)
    evaluate({"a": doubler()}, sums(1), **kept)
    found = evaluate({"a": doubler(), "b": doubler("Guess.", wrong=[1])}, sums(1), **kept)
    assert (found.rows[1].score, found.rows[1].calls) == (0, 1)


KILLED = """
import os, sys
from dagflow import evaluate, task
from dagflow.scorers import number
from tests.support.world import world

@task
def double(n):
    print(n, flush=True)
    if n == 3 and sys.argv[1] == "die":
        os._exit(9)
    return 2 * n

cases = [{"input": n, "expected": 2 * n} for n in (1, 2, 3, 4)]
found = evaluate({"a": double}, cases, score=number, at_once=1, journal="e.db", id="e")
print(found.summary["a"].score)
"""


def test_a_killed_evaluation_goes_on_where_it_was(tmp_path):
    def printed(mode):
        command = [sys.executable, "-c", KILLED, mode]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.split()

    assert printed("die") == ["1", "2", "3"]
    assert printed("live") == ["3", "4", "1.0"]


def test_another_kind_of_run_is_not_taken_over(kept):
    run(doubler()("Double 1"), journal=kept["journal"], id="first")
    with pytest.raises(JournalError, match="not an evaluation"):
        evaluate({"a": doubler()}, sums(1), **kept)


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ({"variants": [doubler()]}, "a dict by name"),
        ({"variants": {"a": len}}, r"task\(fn\)"),
        ({"variants": {"a": task(lambda: 1)}}, "bad call"),
        ({"cases": []}, "no cases"),
        ({"cases": [{"question": "Why?"}]}, "case 1 has no 'input'; it has 'question'"),
        ({"cases": ["Why?"]}, "case 1 is a str"),
        ({"cases": [{"input": "a", "id": 2}, {"input": "b"}]}, "case 2 has the id '2'"),
        ({"score": "number"}, "score= takes a function"),
        ({"score": lambda answer: 1}, "bad call"),
        ({"cases": [{"input": "a", "expceted": 1}]}, "case 1 cannot be scored"),
        ({"cases": [{"input": "a", "expected": "1;5"}]}, "'1;5', which is not one number"),
        ({"at_once": 0}, "at_once"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(arguments, told):
    with pytest.raises(GraphError, match=told):
        evaluate(**{"variants": {"a": doubler()}, "cases": sums(1), "score": number} | arguments)


def grader(name="judge"):
    def reply(request):
        return {"reason": "I checked.", "passes": "is 0." not in request.prompt}

    return FakeModel(reply, name=name)


def test_a_judge_sees_the_case_and_its_calls_are_not_the_variants(kept):
    model, variants = grader(), {"a": doubler(wrong=[2])}
    found = evaluate(variants, sums(1, 2), **kept | {"score": judge(model)}, at_once=1)
    assert [(row.score, row.calls, row.tokens) for row in found.rows] == [(1, 1, 15), (0, 1, 15)]
    assert found.run.usage.calls == 4
    assert all(text in model.requests[0].prompt for text in ("Double 1", "\n2\n", "Twice 1 is 2."))
    for criteria, calls in [(None, 4), ("It is polite.", 6)]:
        score = judge(model, criteria=criteria)
        assert evaluate(variants, sums(1, 2), **kept | {"score": score}).run.usage.calls == calls
    assert "It is polite." in model.requests[-1].messages[0].content


def test_a_failed_judge_is_retried_on_the_recorded_answer(kept):
    variants = {"a": doubler()}
    vague = judge(FakeModel(lambda _: "Hard to say.", name="judge"))
    (row,) = evaluate(variants, sums(1), **kept | {"score": vague}).rows
    assert row.error.startswith("the scorer failed: ModelError")
    (row,) = evaluate(
        variants, sums(1), **kept | {"score": judge(grader())}, retry_failed=True
    ).rows
    assert (row.score, row.error, variants["a"].asked) == (1, None, [1])


def test_recordings_replay_the_variant_and_the_judge(tmp_path):
    def scores(model, judging):
        agent = Agent("a", model=Recorded(tmp_path / "a.jsonl", model))
        score = judge(Recorded(tmp_path / "judge.jsonl", judging))
        return [(r.score, r.tokens) for r in evaluate({"a": agent}, sums(0, 1), score=score).rows]

    live = scores(FakeModel(lambda request: f"It is {request.prompt[-1]}."), grader())
    assert scores(None, None) == live and [score for score, _ in live] == [0, 1]


def test_an_approval_pauses_and_a_rejection_is_a_row(kept):
    variants = {"a": flow(lambda text: approval(2), name="ask")}
    with pytest.raises(Paused) as paused:
        evaluate(variants, sums(1, 2), **kept)
    first, second = paused.value.run.waiting
    paused.value.run.approve(first.id)
    paused.value.run.reject(second.id, "no")
    rows = evaluate(variants, sums(1, 2), **kept).rows
    assert [(row.score, row.error) for row in rows] == [(1, None), (0, "Rejected: no")]


def test_typed_answers_files_and_deps_reach_the_scorer_also_after_a_resume(kept):
    @task
    def size(file: File) -> tuple[str, int]:
        return current().deps, len(file.data)

    cases = [{"input": File(b"x" * n, media_type="text/plain"), "expected": n} for n in (1, 2)]
    for score in (lambda a, e: a == ("me", e), lambda a, e: a[1] == e and type(a) is tuple):
        found = evaluate({"a": size}, cases, **kept | {"score": score}, deps="me")
        assert [(row.answer, row.score) for row in found.rows] == [(("me", 1), 1), (("me", 2), 1)]


def test_progress_has_the_scores_so_far_and_can_be_turned_off(capsys):
    events = []
    evaluate({"a": doubler()}, sums(1), score=number, progress=False, on_event=events.append)
    assert capsys.readouterr().err == "" and events[-1].kind == "run_succeeded"
    evaluate({"a": doubler()}, sums(1), score=number)
    assert capsys.readouterr() == ("", "1/1 rows, a 100%\n")
