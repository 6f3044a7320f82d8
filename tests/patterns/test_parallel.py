import anyio
import pytest
from pydantic import BaseModel

from dagflow import Agent, GraphError, Run, RunError, run, task
from dagflow.models import FakeModel
from dagflow.patterns import average, best_of, parallel, synthesize, vote
from tests.support.teams import plan, step, team, worker


def saying(*replies):
    return [Agent(name, model=FakeModel([r])) for name, r in zip("abcdef", replies, strict=False)]


def test_all_members_work_at_once_and_none_sees_another():
    arrived, everyone = [], []

    async def meet(request):
        everyone[:] = everyone or [anyio.Event()]
        arrived.append(request.prompt)
        if len(arrived) == 3:
            everyone[0].set()
        await everyone[0].wait()
        return "here"

    answer = run(parallel([Agent(n, model=FakeModel(meet)) for n in "abc"])("Q"), timeout=20)
    assert arrived == ["Q"] * 3
    assert (str(answer), answer.name) == ("[a] here\n\n[b] here\n\n[c] here", "panel")


def test_a_vote_ignores_case_and_punctuation_and_shows_the_dissent():
    answer = run(parallel(saying("Yes", " yes.", "No"), aggregate=vote())("Q"))
    assert str(answer) == "Yes"
    assert answer.details == {
        "winner": "Yes", "tie": False, "votes": {"Yes": 2, "No": 1}, "dissent": {"c": "No"},
    }  # fmt: skip


def test_weights_can_make_a_tie_which_is_reported_as_one():
    answer = run(parallel(saying("是", "是。", "否"), aggregate=vote(weights={"c": 2}))("Q"))
    assert (answer.details["tie"], answer.details["winner"]) == (True, None)
    assert "tied between: 是 | 否" in str(answer)


class Score(BaseModel):
    points: int


def test_a_key_reads_typed_answers():
    agents = [Agent(f"a{n}", model=FakeModel([{"points": n}]), output=Score) for n in (1, 4)]
    mean = average(key=lambda score: score.points, weights={"a4": 2})
    assert run(parallel(agents, aggregate=mean)("Q")).details["mean"] == 3


@pytest.mark.parametrize(
    ("text", "number"),
    [("7", 7), ("About -2.5.", -2.5), ("$1,200", 1200), ("８分", 8), (".5", 0.5), ("1e3", 1000)],
)
def test_average_reads_the_one_number_in_a_text(text, number):
    assert run(average()("Q", {"a": text})).details["mean"] == number


@pytest.mark.parametrize("unclear", ["7/10", "no idea", "3,5", "3-5"])
def test_average_never_guesses_at_an_unclear_answer(unclear):
    answer = run(parallel(saying("2", "4", unclear), aggregate=average())("Q"))
    assert (str(answer), answer.partial, [*answer.details["uncounted"]]) == ("3", True, ["c"])
    with pytest.raises(RunError, match="no answer can be counted"):
        run(average()("Q", {"a": unclear}))


def test_the_synthesis_is_told_who_is_missing_and_the_answer_is_partial():
    model = FakeModel(["merged"])
    panel = parallel(saying("up", OSError("down"), "sideways"), aggregate=synthesize(model), need=2)
    job = Run(panel("Q"))
    answer = job.result()
    assert (str(answer), answer.partial, answer.missing) == ("merged", True, ["b"])
    assert all(text in model.requests[0].prompt for text in ("up", "sideways", "b gave no answer"))
    seen = {(m.sender, m.recipient, m.type, m.status) for m in job.messages}
    assert {("panel", "a", "broadcast", "sent"), ("b", "panel", "response", "failed")} <= seen


def test_below_the_quorum_the_panel_fails():
    with pytest.raises(RunError, match="down"):
        run(parallel(saying("up", OSError("down")), need=2)("Q"))


def test_best_of_keeps_the_winner_word_for_word_and_repairs_an_unknown_pick():
    judge = FakeModel([{"winner": "z"}, {"winner": " B ", "reason": "clearer"}])
    answer = run(parallel(saying("one", "two {x}"), aggregate=best_of(judge))("Q"))
    assert (str(answer), answer.details) == ("two {x}", {"winner": "b", "reason": "clearer"})


def test_best_of_one_answer_calls_no_judge():
    panel = parallel(saying("one", OSError()), aggregate=best_of(FakeModel([])))
    assert str(run(panel("Q"))) == "one"


def as_panel(aggregate):
    return parallel(saying("x", OSError("it broke"), "y"), aggregate=aggregate)("the goal")


def as_team(aggregate):
    return team(worker(fails=["b"]), aggregate=aggregate).execute(plan(*map(step, "abc")))


@pytest.mark.parametrize("group", [as_panel, as_team])
def test_an_aggregate_never_takes_a_note_on_a_failure_for_an_answer(group):
    @task
    def join(question: str, answers: dict) -> str:
        return f"{question}: {'+'.join(answers)}"

    @task
    def explain(question: str, answers: dict, *, missing: dict) -> str:
        return f"{'+'.join(answers)} without {'+'.join(missing)}: {missing['b']}"

    assert str(run(group(join))) == "the goal: a+c"
    explained = str(run(group(explain)))
    assert explained.startswith("a+c without b: ") and "broke" in explained
    reader = Agent("reader", model=FakeModel(lambda request: request.prompt))
    assert "broke" in str(run(group(reader)))


def test_a_teams_vote_does_not_count_failed_steps():
    voters = team(worker(fails=["b"]), aggregate=vote())
    answer = run(voters.execute(plan(step("a"), step("b"))))
    assert (answer.details["votes"], answer.missing) == ({"w:a": 1}, ["b"])


@pytest.mark.parametrize(
    ("build", "says"),
    [
        (lambda: parallel([]), "at least one"),
        (lambda: parallel(saying("x"), need=2), "needs 2 answers"),
        (lambda: parallel(saying("x") + saying("y")), "two workers are called 'a'"),
        (lambda: parallel(saying("x"), aggregate=vote), r"such as vote\(\)"),
        (lambda: parallel(saying("x"), aggregate=vote(weights={"z": 2})), "'z', who is not in"),
        (lambda: team(worker(), aggregate=FakeModel([])), r"such as vote\(\)"),
        (lambda: team(worker(), aggregator=vote()), "aggregate=TASK"),
        (lambda: team(worker(), aggregator=FakeModel([]), aggregate=vote()), "aggregate=TASK"),
        (lambda: vote(weights={"a": 0}), "above 0"),
    ],
)
def test_a_bad_panel_is_refused_when_it_is_built(build, says):
    with pytest.raises(GraphError, match=says):
        build()
