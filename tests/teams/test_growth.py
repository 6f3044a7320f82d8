import random
import re
import sqlite3
import threading

import anyio
import pytest

from dagflow import (
    Agent,
    Budget,
    GraphError,
    Paused,
    Plan,
    PlanError,
    Run,
    RunError,
    Team,
    approval,
    flow,
    run,
    signal,
    task,
)
from dagflow.models import FakeModel
from tests.support.cli import dagflow
from tests.support.teams import plan, step
from tests.support.world import world

seen = []


@pytest.fixture(autouse=True)
def _fresh():
    seen.clear()


@task
async def look(prompt, context):
    seen.append((prompt, sorted(context)))
    if prompt == "broken":
        raise ValueError("down")
    return f"found {prompt}"


@flow
def w(prompt, context):
    """A prompt that begins with "slow" goes on only when a signal of that name comes."""
    waits = [signal(prompt)] if prompt.startswith("slow") else []
    return look.options(after=waits)(prompt, context)


def crew(*plans, **options):
    """Its answer is what its aggregator was asked."""
    planner = options.pop("planner", None) or FakeModel([*plans])
    team = Team([w], planner=planner, model=FakeModel(lambda request: request.prompt), **options)
    team.asked = planner.requests
    return team


def until_paused(job):
    with pytest.raises(Paused):
        job.result()
    return job


def prompts():
    return [prompt for prompt, _ in seen]


def test_a_planning_step_adds_steps_while_another_still_runs(new_journal):
    team = crew(
        'slow = w("slow")\nkinds = w("kinds")\nw("later", slow)\n'
        'more = plan("Look into each", kinds)',
        'a = w("a", kinds)\nb = w("b")',
    )
    job = until_paused(Run(team("Batteries"), journal=new_journal("sqlite")))
    assert seen[1:] == [("a", ["kinds"]), ("b", [])]
    asked = team.asked[1].prompt
    assert "found kinds" in asked and "Now: Look into each" in asked
    assert "- slow: slow (running)" in asked and "later (waiting)" in asked
    job.send("slow")
    assert "found a" in job.result().content and not job.result().partial
    added = job.nodes["team/steps/a"].metadata
    assert (added["added_by"], added["why"]) == ("more", "Look into each")
    for picture in (job.to_dot(), job.to_mermaid()):
        assert "added by more" in picture and "Look into each" in picture
    edges = {*re.findall(r'"team/steps/(\w+)" -> "team/steps/(\w+)"', job.to_dot())}
    assert {("kinds", "more"), ("more", "a"), ("more", "b")} <= edges
    assert ("slow", "more") not in edges


def test_planning_steps_that_are_ready_together_get_one_plan():
    team = crew('a = w("a")\nplan("One", a)\nplan("Two", a)', 'w("b")')
    run(team("Go."), keep_values=False)
    assert len(team.asked) == 2 and "Now: One\nNow: Two" in team.asked[1].prompt


def test_a_plan_that_is_written_again_repeats_nothing():
    first = 'a = w("a")\nmore = plan("More", a)'
    run(crew(first, f'{first}\nw("b", more)')("Go."))
    assert prompts() == ["a", "b"]


@pytest.mark.parametrize("suffix", [".yaml", ".json", ".dot"])
@pytest.mark.parametrize("verdict", ["# Done", 'again = w("rewrite", draft)'])
def test_a_critic_is_an_ordinary_plan_file(suffix, verdict, tmp_path):
    steps = [step("draft"), step("critic", "draft"), step("mend", "critic", plan=True)]
    plan(*steps, step("publish", "draft", "mend")).save(file := tmp_path / f"plan{suffix}")
    assert not run(crew(verdict).execute(Plan.load(file))).partial
    assert seen[-1] == ("publish", ["draft"] if verdict == "# Done" else ["again", "draft"])


def test_planning_steps_are_bounded_by_max_steps_and_the_budget():
    def endless(request):
        n = len(re.findall(r"^- s\d+", request.prompt, re.M))
        return f's{n} = w("s{n}")\nmore = plan("More", s{n})'

    answer = run(crew(planner=FakeModel(endless), max_steps=6)("Go."))
    assert (prompts(), answer.partial, answer.missing) == (["s0", "s1", "s2"], True, ["more"])
    with pytest.raises(RunError, match="budget is 2 calls"):
        run(crew(planner=FakeModel(endless))("Go."), budget=Budget(calls=2))


@pytest.mark.parametrize(
    ("first", "missing"),
    [("broken", ["a", "more", "last"]), ("fine", ["more"])],
)
def test_a_planning_step_that_cannot_be_answered_leaves_a_partial_answer(first, missing):
    team = crew(f'w("x")\na = w("{first}")\nmore = plan("More", a)\nlast = w("last", more)')
    answer = run(team("Go."))
    assert (answer.partial, answer.missing) == (True, missing)


@pytest.mark.parametrize(
    ("steps", "told"),
    [
        ([step("a", plan=True, worker="w")], "is for the planner"),
        ([step("a", plan=True), step("b", each="a")], "only plans and has no result"),
    ],
)
def test_a_planning_step_is_checked(steps, told):
    with pytest.raises(PlanError, match=told):
        crew().check(plan(*steps))


def test_only_a_team_with_replans_offers_planning_steps():
    for replans in (0, 1):
        run((team := crew('w("a")', replans=replans))("Go."))
        assert ('plan("' in team.asked[0].messages[0].content) == bool(replans)
        assert ('"plan("' in team.asked[0].grammar) == bool(replans)


def test_a_streamed_plan_may_hold_a_planning_step():
    team = crew('a = w("a")\nmore = plan("More", a)\nw("c", more)', 'b = w("b")', stream=True)
    run(team("Go."))
    assert seen == [("a", []), ("b", []), ("c", ["b"])]


def test_a_long_result_is_condensed_for_the_planner_and_not_cut():
    def model(request):
        if request.messages[0].content.startswith("Condense"):
            return "NEEDLE" if "NEEDLE" in request.prompt else "hay"
        return "# Done" if "Now:" in request.prompt else 'a = w("a")\nplan("More", a)'

    long = task(lambda prompt, context: "hay " * 9000 + "NEEDLE", name="w")
    planner = FakeModel(model, context=4000)
    run(Team([long], planner=planner, model=FakeModel(lambda _: "Done."))("Go."))
    assert "NEEDLE" in planner.requests[-1].prompt and len(planner.requests[-1].prompt) < 9000


# Failures


def test_a_failure_is_replanned_while_other_steps_run():
    team = crew('w("slow")\nb = w("broken")\nc = w("c", b)\nw("d", c)', 'w("instead")', replans=1)
    job = until_paused(Run(team("Go.")))
    assert prompts() == ["broken", "instead"]
    job.send("slow")
    assert (job.result().partial, len(team.asked)) == (False, 2)


def test_what_an_objecting_step_found_reaches_the_answer():
    reply = FakeModel(lambda r: "REPLAN: it costs 40 USD" if "sodium" in r.prompt else "fine")
    planner = FakeModel(['r("sodium")\nr("lithium")', 'r("maker")'])
    team = Team(
        [Agent("r", model=reply)], planner=planner, model=FakeModel(lambda r: r.prompt), replans=1
    )
    assert "40 USD" in run(team("Go.")).content


def test_a_step_that_meets_the_budget_after_a_new_plan_goes_on_with_a_larger_one(journal):
    agent = Agent("a", model=FakeModel(lambda _: "fine"))
    late = flow(lambda prompt, context: agent.options(after=[signal("go")])(prompt), name="late")
    planner = FakeModel(
        lambda r: "# Done" if "Now:" in r.prompt else 'late("x")\nplan("P", w("y"))'
    )
    graph = Team([w, late], planner=planner, model=FakeModel(lambda _: "Done."))("Go.")
    job = until_paused(Run(graph, journal=journal, id="r", budget=Budget(calls=2)))
    job.send("go")
    with pytest.raises(RunError, match="budget"):
        job.result()
    assert not run(graph, journal=journal, id="r", budget=Budget(calls=4)).partial


# Steering


FIRST = 'lithium = w("slow lithium")\niron = w("iron")\nprice = w("price", lithium)'
CHANGE = 'drop(lithium)\ndrop(iron)\nsodium = w("sodium")'


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
def test_steering_drops_unfinished_steps_and_keeps_finished_ones(kind, new_journal):
    team = crew(FIRST, CHANGE)
    job = until_paused(Run(team("Batteries"), journal=new_journal(kind)))
    job.steer("不要锂, look at sodium")
    answer = job.result()
    assert (prompts(), answer.partial) == (["iron", "sodium"], False)
    assert all(text in answer.content for text in ("found iron", "found sodium", "不要锂"))
    for id in ("lithium", "price"):
        record = job.nodes[f"team/steps/{id}"]
        assert (record.status, record.reason) == ("cancelled", "dropped")
    picture = job.to_dot()
    assert "dropped" in picture and "failed" not in picture.partition("  run=")[0]
    assert picture.count("peripheries=2") == 1
    with pytest.raises(GraphError, match="has finished"):
        job.steer("More.")


def test_a_dropped_step_is_stopped_and_undone():
    started = threading.Event()
    release = task(lambda booking: seen.append("released"), name="release")
    book = task(lambda: "room", name="book", undo=release)

    @task
    async def stay(booking):
        started.set()
        try:
            await anyio.sleep_forever()
        finally:
            seen.append("stopped")

    trip = flow(lambda prompt, context: stay(book()), name="trip")
    planner = FakeModel(['a = trip("Go")\nb = w("b")', "drop(a)"])
    job = Run(Team([trip, w], planner=planner, model=FakeModel(["Done."]))("Go.")).start()
    started.wait()
    job.steer("Stay at home.")
    assert job.result().content == "Done." and {"stopped", "released"} <= {*map(str, seen)}


@pytest.mark.long
def test_an_instruction_from_another_process_is_in_the_journal_at_once(journal, tmp_path):
    def job():
        script = FakeModel(lambda r: CHANGE if "Now:" in r.prompt else FIRST)
        return Run(crew(planner=script)("Batteries"), journal=journal, id="r")

    until_paused(job())
    dagflow("steer", "r", "Look at sodium", "--journal", journal, cwd=tmp_path)
    assert "found sodium" in job().result().content
    assert job().result() and prompts() == ["iron", "sodium"]
    late = dagflow("steer", "r", "More", "--journal", journal, cwd=tmp_path, expect=2)
    assert "has finished" in late.stderr


def test_an_instruction_that_comes_while_the_answer_is_written_is_followed():
    outside = world(job=None)

    async def writer(request):
        if "sodium" not in request.prompt:
            outside.job.steer("Add sodium.")
        return request.prompt

    team = Team([w], planner=FakeModel(['w("a")\nw("b")', 'w("sodium")']), model=FakeModel(writer))
    outside.job = Run(team("Go."))
    assert "found sodium" in outside.job.result().content


def test_an_instruction_before_the_first_plan_and_in_a_thread(new_journal):
    job = Run(crew('w("a")', 'w("b")')("Go.", thread="t"), journal=new_journal("sqlite"))
    job.steer("Add b.")
    assert "found b" in job.result().content


def test_an_instruction_that_cannot_be_planned_marks_the_answer():
    job = until_paused(Run(crew(FIRST)("Go.")))
    job.steer("Add sodium.")
    job.send("slow lithium")
    assert (job.result().partial, job.result().missing) == (True, ["steering"])


def test_the_team_is_named_if_there_are_several():
    first, second = crew(FIRST, CHANGE)("One"), crew(FIRST)("Two")
    job = until_paused(Run([first, second, approval(1)]))
    for wrong, told in [(None, "name one of: team, team#2"), ("approval", "only a team")]:
        with pytest.raises(GraphError, match=told):
            job.steer("Add sodium.", team=wrong)
    with pytest.raises(GraphError, match="is text"):
        job.steer(" ", team=first)
    job.steer("Add sodium.", team=first)
    assert until_paused(job).nodes["team"].status == "succeeded"


@pytest.mark.parametrize("answer", ["approve", "edit", "reject"])
def test_each_change_of_plan_can_need_approval(answer, new_journal):
    graph = crew(CHANGE).execute(Plan.parse(FIRST), approve_changes=True)
    job = until_paused(Run(graph, journal=new_journal("sqlite")))
    job.steer("Look at sodium.")
    (asking,) = until_paused(job).waiting
    assert (asking.value.drop, prompts()) == (["lithium"], ["iron"])
    if answer == "edit":
        change = {"steps": [{"id": "zinc", "prompt": "zinc"}], "drop": ["nothing"]}
        with pytest.raises(GraphError, match="no step 'nothing'"):
            job.approve(asking.id, value=change)
        job.approve(asking.id, value=change | {"drop": ["lithium"]})
    else:
        getattr(job, answer)(asking.id)
    if answer == "reject":
        job.send("slow lithium")
        assert "sodium" not in job.result().content
    assert not job.result().partial
    assert prompts()[-1] == {"approve": "sodium", "edit": "zinc", "reject": "price"}[answer]


def test_a_fork_takes_no_plan_that_an_instruction_led_to(journal):
    def job(**options):
        script = FakeModel(
            lambda r: f'w("{r.prompt.split()[-1]}")' if "Now:" in r.prompt else FIRST
        )
        return until_paused(Run(crew(planner=script)("Go."), journal=journal, **options))

    first = job()
    first.steer("Add sodium")
    second = job(reuse=until_paused(first))
    second.steer("Add zinc")
    until_paused(second)
    assert prompts() == ["iron", "sodium", "zinc"]


def researcher(rng):
    """Steps end at random. An instruction adds a step of its name, and drops one that runs."""
    outside = world(rng=rng)

    @task(name="w")
    async def search(prompt, context):
        seen.append(prompt)
        await anyio.sleep(outside.rng.random() / 100)
        return prompt

    async def planner(request):
        await anyio.sleep(outside.rng.random() / 200)
        lines = []
        for name in re.findall(r"Now: (\w+)", request.prompt) or ["a", "b", "c"]:
            lines.append(f'{name} = w("{name}")')
            lines += [f'plan("{name}x", {name})'] * (name[0] in "abc" and len(name) < 4)
            if name.startswith("said"):
                running = re.findall(r"^- ([abc]\w*): .*\(running\)", request.prompt, re.M)
                lines += [f"drop({id})" for id in running[:1]]
        return "\n".join(lines)

    merge = task(lambda goal, results: " ".join(sorted(results)), name="merge")
    return Team([search], planner=FakeModel(planner), aggregate=merge, max_steps=60)("Go.")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.long
def test_steered_and_killed_at_random_it_loses_no_instruction_and_repeats_no_step(seed, tmp_path):
    """A kill leaves a journal as it was after some commit, so each copy stands for one."""
    rng, journal, copies = random.Random(seed), tmp_path / "runs.db", []
    job = Run(researcher(rng), journal=journal, id="r").start()
    said = []
    for _ in job.events():
        if rng.random() < 0.03 and len(said) < 4:
            try:
                job.steer(name := f"said{len(said)}")
                said.append(name)
            except GraphError as refusal:
                assert "has finished" in str(refusal)
        if rng.random() < 0.04:
            source, copy = (
                sqlite3.connect(journal),
                sqlite3.connect(path := tmp_path / f"{len(copies)}.db"),
            )
            source.backup(copy)
            source.close(), copy.close()
            copies.append((path, [*said]))
    assert {*said} <= {*job.result().content.split()} and copies
    for path, told in copies:
        before = {id: r for id, r in Run.load(path, "r").nodes.items() if r.kind == "step"}
        seen.clear()
        resumed = Run(researcher(rng), journal=path, id="r")
        finished = {r.name for r in before.values() if r.status == "succeeded"}
        assert {*told, *finished} <= {*resumed.result().content.split()}
        assert finished.isdisjoint(seen) and len(seen) == len({*seen})
        for id, record in before.items():
            now = resumed.nodes[id]
            assert (now.name, now.needs, now.metadata) == (
                record.name,
                record.needs,
                record.metadata,
            )
            assert record.reason != "dropped" or now.reason == "dropped"
