"""A plan that leaves out part of the goal never ends in an answer that makes that part up."""

import pytest
from pydantic import BaseModel

from dagflow import Run, RunError, Team, run
from dagflow.models import FakeModel
from tests.support.teams import worker

GOAL = "Find the GCD of 54 and 24, and square it."
SHORT = "g = gcd(a=54, b=24)"


def gcd(a: int, b: int) -> int:
    return 6


def square(n: int) -> int:
    """A number times itself."""
    return n * n


def team(*replies, **options):
    return Team(tools=[gcd, square], model=FakeModel(replies), **options)


@pytest.mark.parametrize(
    "needs",
    [
        "Needs: gcd, square (missing)",
        "\nNeeds: gcd, `square`.",
        "**Needs:** gcd，square (missing)",
        "Needs:\n- gcd\n- square (missing)\n",
    ],
)
def test_the_answer_names_what_was_left_out_and_holds_only_real_results(needs):
    answer = run(team(SHORT, f"{needs}\nThe GCD is 6, and its square 36.")(GOAL))
    assert (answer.partial, answer.missing) == (True, ["square"])
    assert "gcd(a=54, b=24) = 6" in answer.content
    assert "36" not in answer.content


def test_the_aggregator_is_shown_the_tools_that_no_step_called():
    model = FakeModel([SHORT, "Needs: gcd\n\nIt is 6."])
    answer = run(Team(tools=[gcd, square], model=model)("Find the GCD of 54 and 24."))
    assert (answer.content, answer.partial) == ("It is 6.", False)
    assert "<uncalled>\nsquare: A number times itself.\n</uncalled>" in model.requests[1].prompt


def test_a_reply_with_no_answer_after_its_list_is_not_whole():
    answer = run(team(SHORT, "Needs: gcd")(GOAL))
    assert answer.partial and "= 6" in answer.content


def test_a_part_that_no_worker_was_given_is_missing_too():
    replies = [
        'tea = w("tea")\nmate = w("mate")',
        "Needs: tea, mate, 咖啡 (missing)\nIt is strong.",
    ]
    answer = run(Team([worker()], model=FakeModel(replies))("Compare tea, mate and coffee."))
    assert answer.missing == ["咖啡"]
    assert "w:tea" in answer.content and "strong" not in answer.content


def test_with_replans_the_part_is_planned_and_the_run_resumes(tmp_path):
    replies = [SHORT, "Needs: gcd, square (missing)", "square(n=g)", "Needs: gcd, square\n36."]
    model, kept = FakeModel((*replies,)), {"journal": tmp_path / "j.db", "id": "r"}
    answer = run(Team(tools=[gcd, square], model=model, replans=1)(GOAL), **kept)
    assert (answer.content, answer.partial) == ("36.", False)
    assert "this part of the goal: square" in model.requests[2].prompt
    assert "square(n=6) = 36" in model.requests[3].prompt
    assert run(team(*replies, replans=1)(GOAL), **kept) == answer


def test_a_planner_that_adds_nothing_is_not_asked_for_ever():
    lacks = "Needs: square (missing)"
    job = Run(team(SHORT, lacks, "# Done", lacks, replans=5)(GOAL))
    assert (job.result().missing, job.usage.calls) == (["square"], 4)


class Both(BaseModel, extra="forbid"):
    gcd: int
    square: int


@pytest.mark.parametrize(
    ("output", "value", "expected"),
    [(Both, {"gcd": 6, "square": 36}, Both(gcd=6, square=36)), (int, {"value": 36}, 36)],
)
def test_a_typed_answer_that_would_be_made_up_fails_the_run(output, value, expected):
    reply = {"_needs": "gcd, square"} | value
    with pytest.raises(RunError, match="no step did this part of the goal: square"):
        run(team(SHORT, reply, output=output)(GOAL))
    assert run(team(f"{SHORT}\nsquare(n=g)", reply, output=output)(GOAL)) == expected
