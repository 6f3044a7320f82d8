import json
import re
from types import SimpleNamespace

import anyio
import pytest

from dagflow import (
    Agent,
    GraphError,
    Message,
    Paused,
    PlanError,
    Run,
    RunError,
    Team,
    approval,
    arun,
    run,
    task,
)
from dagflow._teams import answers
from dagflow.models import FakeModel, OpenAIModel
from tests.support.model_server import ModelServer, Reply, wants_plan
from tests.support.tasks import finish
from tests.support.teams import plan, step, team, worker

CYCLE = plan(step("a", "b"), step("b", "a"))


def workers_of(graph):
    finished = Run(graph)
    finished.result()
    return {r.name: r.worker for r in finished.nodes.values() if r.kind == "step"}


def test_one_model_plans_repairs_and_merges():
    good = plan(step("test", "ui", "api"), step("ui"), step("api"))
    seen = []
    with ModelServer([CYCLE.model_dump(), good.model_dump(), "merged"], plays="openai") as server:
        finished = Run(
            Team([worker(seen=seen)], model=OpenAIModel("m", base_url=server.url))("登录")
        )
        assert finished.result() == Message(content="merged", name="team")
    assert seen[-1] == ("test", {"ui": "w:ui", "api": "w:api"})
    assert [wants_plan(body) for body in server.requests] == [True, True, False]
    assert server.requests[0].keys().isdisjoint(["response_format", "grammar"])
    assert server.requests[0]["messages"][-1]["content"].endswith("Goal: 登录")
    assert '<input from="test">\nw:test' in server.requests[2]["messages"][-1]["content"]
    assert "aggregate" in finished.to_dot()
    assert len(finished.messages) == 6


def test_a_one_step_plan_skips_synthesis():
    model = FakeModel([plan(step("only"))])
    assert str(run(Team([worker()], model=model)("Go."))) == "w:only"


def test_a_planner_that_repeats_a_cycle_is_told_precisely_and_given_up_on():
    seen, planner = [], FakeModel(lambda request: CYCLE)
    with pytest.raises(RunError, match="no valid plan") as caught:
        run(team(worker(seen=seen), planner=planner)("Go."))
    assert isinstance(caught.value.__cause__, PlanError)
    assert (len(planner.requests), seen) == (3, [])
    assert "'a' -> 'b' -> 'a'" in planner.requests[1].prompt


def test_a_cyclic_plan_calls_no_worker():
    seen = []
    with pytest.raises(RunError, match="'a' -> 'b' -> 'a'"):
        run(team(worker(seen=seen)).execute(plan(step("free"), *CYCLE.steps)))
    assert seen == []


def test_a_reply_cut_off_is_never_the_plan_and_still_counts():
    cut = Reply(plan(step("cut")).model_dump_json(), finish="length", usage=(10, 90))
    whole = Reply(plan(step("whole")).model_dump_json(), usage=(10, 5))
    with ModelServer([cut, whole]) as server:
        planning = Run(team(worker(), planner=OpenAIModel("m", base_url=server.url)).plan("Go."))
        assert [s.id for s in planning.result().steps] == ["whole"]
    assert planning.usage.tokens == 115


@pytest.mark.parametrize("stream", [False, True])
def test_an_empty_goal_is_refused_with_no_call(stream):
    planner = FakeModel([])
    with pytest.raises(RunError, match="the goal is empty"):
        run(team(worker(), planner=planner, stream=stream)(" \n"))
    assert planner.requests == []


@pytest.mark.parametrize("name", [" researcher\n", "['Researcher']", ["RESEARCHER"]])
def test_a_worker_is_matched_however_its_name_is_dressed(name):
    reply = {"assignments": [{"agent": name, "subtask": "x"}]}
    assert str(run(team(worker(), worker("researcher"), plans=[reply])("Go."))) == "researcher:x"


def test_an_unknown_worker_is_repaired_and_sizes_become_estimates():
    replies = [[{"task": "x", "worker": name, "size": "large"}] for name in ("codr", "coder")]
    planner = FakeModel(replies)
    made = run(team(worker(), worker("coder"), planner=planner).plan("Go."))
    assert "unknown worker 'codr'; did you mean 'coder'?" in planner.requests[1].prompt
    assert (made.steps[0].worker, made.steps[0].estimate) == ("coder", 45)


def test_check_names_every_problem_with_no_run():
    crew = team(worker(skills=["code"]), max_steps=2)
    with pytest.raises(PlanError) as caught:
        crew.check(plan(step("a", "z"), step("b", worker="who"), step("c", skills=["fly"])))
    assert [problem.split(";")[0] for problem in caught.value.problems] == [
        "the plan has 3 steps",
        "step 'a' needs 'z', which is not in the plan",
        "step 'b' names the unknown worker 'who'",
        "step 'c' asks for the skill 'fly', which no worker has",
    ]


def test_a_steps_text_reaches_the_worker_unchanged():
    seen, text = [], "Pay $100 to {braces} {0} as in a, \\1 <think>"
    run(team(worker(seen=seen), plans=[plan(step("a"), step("b", "a", prompt=text))])("{goal}"))
    assert seen[1] == (text, {"a": "w:a"})


def test_steps_are_routed_by_name_then_skill_then_keyword():
    crew = team(
        worker("coder", skills=["code"], keywords=["api", "代码"]),
        worker("senior", skills=["code", "review"]),
        worker("scout", skills=["search"], keywords=["find"]),
    )
    steps = [
        step("named", worker="scout", skills=["code"]),
        step("both", skills=["Review", "code"]),
        step("most", skills=["code", "review", "search"]),
        step("Find the capital"),
        step("请写代码"),
    ]
    routed = workers_of(crew.execute(plan(*steps[1:])))
    assert list(routed.values()) == ["senior", "senior", "scout", "coder"]
    assert str(run(crew.execute(plan(steps[0])))) == "scout:named"


@pytest.mark.anyio
async def test_load_is_spread_and_a_full_team_makes_steps_wait():
    active, peaks, both_busy = [], [], anyio.Event()

    def seat(name):
        async def work(prompt, context):
            active.append(name)
            peaks.append(active.count(name))
            if len(active) == 2:
                both_busy.set()
            await both_busy.wait()
            active.remove(name)

        return task(work, name=name, limit=1)

    answer = await arun(team(seat("x"), seat("y")).execute(plan(*map(step, "abcdef"))), timeout=10)
    assert (peaks, answer.missing) == ([1] * 6, [])


@pytest.mark.parametrize("named", [None, "first"])
def test_a_failed_step_switches_to_a_worker_with_the_skills(named):
    seen = []
    crew = team(
        worker("first", seen, fails=["a"], skills=["code"]),
        worker("unskilled", skills=["write"]),
        worker("second", skills=["code"]),
    )
    assert str(run(crew.execute(plan(step("a", skills=["code"], worker=named))))) == "second:a"
    assert len(seen) == 1


def test_the_aggregator_is_told_what_is_missing_and_the_answer_is_partial():
    answer = run(team(worker(fails=["b"])).execute(plan(*map(step, "abc"), step("d", "b"))))
    assert (answer.partial, answer.missing) == (True, ["b", "d"])
    for text in ("w:a", "w:c", "w broke on b", "step 'd' gave no result", "Goal: the goal"):
        assert text in answer.content


def test_with_no_step_succeeded_the_run_fails_with_the_root_cause():
    with pytest.raises(RunError, match="w broke on a") as caught:
        run(team(worker(fails=["a"])).execute(plan(step("a"), step("b", "a"))))
    assert isinstance(caught.value.__cause__, RuntimeError)


def test_a_failed_optional_step_holds_nothing_up():
    seen, steps = [], plan(step("a", optional=True), step("b", "a"))
    answer = run(team(worker(seen=seen, fails=["a"])).execute(steps))
    assert seen[1] == ("b", {"a": "(missing: step 'a' gave no result)"})
    assert (answer.partial, answer.missing) == (False, ["a"])


def test_a_step_that_hangs_times_out():
    async def hang(prompt, context):
        await anyio.sleep_forever()

    graph = team(task(hang), worker(), timeout=60).execute(
        plan(step("a", worker="hang"), step("b", worker="w"))
    )
    assert finish(graph).result().missing == ["a"]


@pytest.mark.parametrize(
    ("memory", "sees"), [("messages", "b"), ("blackboard", "ab"), ("conversation", "axb")]
)
def test_memory_decides_what_a_step_sees(memory, sees):
    model = FakeModel(lambda request: f"result-{request.prompt[-1]}")
    steps = plan(step("a"), step("x"), step("b", "a"), step("c", "b"))
    run(team(Agent("w", model=model), memory=memory).execute(steps))
    assert re.findall(r"result-(\w)", model.requests[-1].prompt) == list(sees)


def test_a_conversation_goes_on_past_a_failure_that_nothing_needs():
    crew = team(worker(fails=["a"]), memory="conversation")
    assert run(crew.execute(plan(step("a"), step("b")))).missing == ["a"]


def test_a_team_is_a_worker_and_its_gaps_reach_the_top():
    seen = []
    inner = team(worker(seen=seen, fails=["y"]), plans=[plan(step("x"), step("y"))], name="inner")
    steps = plan(step("a", worker="o"), step("b", "a", worker="inner"))
    answer = run(team(worker("o"), inner).execute(steps), limit=1)
    assert seen[0] == ("x", {"a": "o:a"})
    assert (answer.partial, answer.missing) == (True, ["b/y"])


def test_a_task_can_be_the_aggregator():
    merge = task(lambda goal, results: f"{goal}: {sorted(results.values())}")
    answer = run(team(worker(), aggregate=merge).execute(plan(step("a"), step("b"))))
    assert str(answer) == "the goal: ['w:a', 'w:b']"


def test_a_failed_step_is_replanned_and_finished_work_is_kept():
    seen = []
    first = plan(step("a"), step("b", "a"), step("c", "b"))
    planner = FakeModel([first, plan(step("a"), step("b2", "a"))])
    answer = run(team(worker(seen=seen, fails=["b"]), planner=planner, replans=1)("Go."))
    assert seen == [("a", {}), ("b", {"a": "w:a"}), ("b2", {"a": "w:a"})]
    assert "w broke on b" in planner.requests[1].prompt
    assert (answer.partial, answer.missing) == (False, [])


def test_a_step_can_report_that_the_plan_cannot_work_and_replans_are_capped():
    model = FakeModel(lambda r: "REPLAN: no such API" if r.prompt.endswith("hard") else "fine")
    rest = [step("hard", "a"), step("after", "hard")]
    planner = FakeModel([plan(step("a"), *rest), plan(*rest), plan(*rest), "never asked"])
    answer = run(team(Agent("w", model=model), planner=planner, replans=2)("Go."))
    assert [request.prompt.split()[-1] for request in model.requests] == ["a", *["hard"] * 3]
    assert "begin your reply with REPLAN:" in model.requests[0].prompt
    assert "no such API" in planner.requests[2].prompt
    assert (len(planner.requests), answer.missing) == (3, ["hard", "after"])


def test_a_replan_that_fails_leaves_a_partial_answer():
    crew = team(worker(fails=["b"]), plans=[plan(step("a"), step("b"))], replans=1)
    assert run(crew("Go.")).missing == ["b"]


def test_a_step_can_ask_for_a_vote():
    voter = Agent("w", model=FakeModel(["Yes", " yes.", "No"]))
    answer = run(team(voter).execute(plan(step("ok", votes=3))), limit=1)
    assert str(answer) == "Yes"
    assert answer.details["votes"] == {"Yes": 2, "No": 1}
    assert answer.details["dissent"] == {"ok.3": "No"}


def test_votes_are_weighed_and_a_tie_is_a_tie():
    tie = answers.count([("a", "是。", 0.1), ("b", "是", 0.2), ("c", "否", 0.3), ("d", "?", 0.1)])
    assert str(tie.message("v")) == "The vote is tied between: 是。 | 否"
    assert [choice.voters for choice in tie.dissent] == [("d",)]
    assert len(answers.count((a, a, 1) for a in ["C", "C++", "1", "-1", ".1"]).choices) == 5


def test_ten_large_results_are_reduced_in_stages_and_none_is_dropped():
    def respond(request):
        facts = " ".join(sorted(set(re.findall(r"fact-\d", request.prompt))))
        return facts + " padding" * 150 if "Condense" in request.messages[0].content else facts

    large = task(lambda prompt, context: "filler " * 2000 + f"fact-{prompt}")
    crew = team(large, aggregator=FakeModel(respond, context=2000))
    running = Run(crew.execute(plan(*map(step, "0123456789"))))
    stages = {event.data["stage"] for event in running.events() if event.kind == "condensed"}
    assert running.result().content.split() == [f"fact-{n}" for n in range(10)]
    assert len(stages) > 1


def test_a_resumed_team_asks_for_no_plan_and_repeats_no_step(tmp_path):
    seen, options = [], {"journal": tmp_path / "j.db", "id": "r"}

    def graph(*replies):
        return Team([worker(seen=seen)], model=FakeModel(replies))("Go.")

    with pytest.raises(RunError, match="none is left"):
        run(graph(plan(step("a"), step("b", "a"))), **options)
    assert str(run(graph("merged"), retry_failed=True, **options)) == "merged"
    assert len(seen) == 2


def test_an_edited_plan_is_checked_before_it_is_let_through():
    crew = team(worker(), plans=[plan(step("a"))])
    gated = Run(crew.execute(approval(crew.plan("Go."))))
    with pytest.raises(Paused):
        gated.result()
    with pytest.raises(Exception, match="form a cycle"):
        gated.approve(gated.waiting[0].id, value=CYCLE)
    gated.approve(gated.waiting[0].id, value=json.loads(plan(step("edited")).model_dump_json()))
    assert str(gated.result()) == "w:edited"


@pytest.mark.parametrize(
    ("workers", "options", "says"),
    [
        ([], {}, "at least one worker"),
        ([print], {}, "a worker is an Agent"),
        ([worker("a"), worker("A")], {}, "two workers"),
        ([task(lambda prompt: prompt)], {}, "bad call"),
        ([worker()], {"memory": "shared"}, "memory must be one of"),
    ],
)
def test_wrong_set_up_is_refused_at_once(workers, options, says):
    with pytest.raises(GraphError, match=says):
        team(*workers, **options)


@pytest.mark.parametrize("ids", ["a", "ab"])
def test_a_typed_result_that_says_it_is_partial_makes_the_answer_so(ids):
    @task
    def half(prompt: str, context: dict):
        return SimpleNamespace(partial=True)

    assert run(team(half).execute(plan(*map(step, ids)))).partial


def test_a_cut_off_answer_that_wins_a_vote_makes_the_result_partial():
    cut = Agent("a", model=FakeModel(lambda request: Message(content="ye", partial=True)))
    assert run(team(cut).execute(plan(step("ask", votes=3)))).partial


def test_a_teams_input_is_not_lost_to_a_step_with_the_same_id():
    seen, steps = [], plan(step("a"), step("b", "a"))
    run(team(worker(seen=seen), memory="blackboard").execute(steps, {"a": "outer"}))
    assert seen == [("a", {"a": "outer"}), ("b", {"a (given)": "outer", "a": "w:a"})]


def test_a_team_that_could_never_work_is_refused_before_any_call():
    with pytest.raises(GraphError, match="workers of a team must be a list"):
        Team(worker(), model=FakeModel([]))
    with pytest.raises(GraphError, match="bad call of merge"):
        team(worker(), aggregate=task(lambda results: results, name="merge"))
