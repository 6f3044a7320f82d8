import asyncio
import queue
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from pydantic import BaseModel, field_validator

from dagflow import (
    GraphError,
    JournalError,
    Paused,
    Run,
    RunError,
    approval,
    flow,
    run,
    settle,
    task,
)
from tests.support.tasks import echo, inc, job


class Post(BaseModel):
    title: str

    @field_validator("title")
    @classmethod
    def not_blank(cls, title):
        assert title, "a title is needed"
        return title


@task
def draft() -> Post:
    return Post(title="Tides")


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def any_journal(request, new_journal):
    return new_journal(request.param)


def paused(graph, **options):
    with pytest.raises(Paused) as caught:
        run(graph, **options)
    return caught.value.run


def elsewhere(path, action):
    script = f"import sys; from dagflow import Run; Run.load(sys.argv[1], 'r').{action}"
    return subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)


def test_two_approvals_answered_in_reverse_each_get_their_own_answer(any_journal):
    r = paused(
        [approval("a", "First?"), approval("b", "Second?"), inc(inc(1))],
        journal=any_journal,
        limit=1,
    )
    assert (r.status, r.nodes["inc#2"].value) == ("paused", 3)
    first, second = r.waiting
    assert (second.metadata["question"], second.value) == ("Second?", "b")
    r.approve(second.id, value="edited")
    with pytest.raises(Paused, match=r"'approval' \(First\?\)"):
        r.result()
    r.approve(first.id)
    assert r.result() == ["a", "edited", 3]


def test_a_bad_edit_is_refused_and_the_node_keeps_waiting(any_journal):
    r = paused(echo(flow(lambda post: post.title)(approval(draft()))), journal=any_journal)
    for bad in ({"titel": "x"}, {"title": ""}, 3):
        with pytest.raises(GraphError, match="still waiting"):
            r.approve("approval", value=bad)
    r.approve("approval", value={"title": "Moon"})
    with pytest.raises(GraphError, match="not waiting"):
        r.approve("approval")
    assert r.result() == "Moon"


def test_a_rejection_passes_fallbacks_and_only_a_settle_absorbs_it(any_journal):
    r = paused(flow(lambda: echo(approval(1)))().otherwise(job("spare")), journal=any_journal)
    r.reject(r.waiting[0].id, "too soon")
    with pytest.raises(RunError, match="Rejected: too soon"):
        r.result()
    assert r.nodes["spare"].attempts == 0
    r = paused(settle([approval(1)]), journal=any_journal)
    r.reject("approval")
    assert r.result()[0].error.type == "Rejected"


def test_nobody_is_asked_once_the_run_cannot_succeed():
    with pytest.raises(RunError) as caught:
        run([approval(1), job("bad", fails=True)])
    assert caught.value.run.waiting == []


def test_a_started_run_goes_on_by_itself_after_each_answer(any_journal):
    done = threading.Event()
    r = Run(
        inc(approval(inc(approval(1)))), journal=any_journal, on_done=lambda _: done.set()
    ).start()
    for event in r.events():
        if event.kind == "waiting":
            r.approve(event.node)
    assert done.wait(60)
    assert r.result() == 3


@pytest.mark.anyio
async def test_an_approval_inside_async_with(any_journal):
    async with Run(inc(approval(1)), journal=any_journal) as r:
        assert [event.kind async for event in r.aevents()][-1] == "run_paused"
        r.approve("approval", value=5)
    assert (r.status, await r.aresult()) == ("succeeded", 6)


@pytest.mark.parametrize("ending", ["cancelled", "succeeded"])
def test_a_started_run_hears_that_another_has_ended_it(journal, ending):
    heard, kinds, place = queue.Queue(), [], {"journal": journal, "id": "r"}
    r = Run(approval(1), on_event=lambda e: kinds.append(e.kind), on_done=heard.put, **place)
    with pytest.raises(Paused):
        r.start().result()
    other = Run(approval(1), **place)
    other.cancel() if ending == "cancelled" else other.approve("approval")
    with suppress(RunError, JournalError):  # `r` may be first to go on with it.
        other.result()
    assert (heard.get(timeout=60).status, kinds[-1]) == (ending, f"run_{ending}")
    assert ending == "cancelled" or r.result() == 1


@pytest.mark.parametrize("wait", [Run.result, lambda r: asyncio.run(r.aresult())])
def test_a_result_takes_in_an_answer_that_came_as_the_run_paused(journal, wait):
    async def answer_from_outside(event):
        if event.kind == "run_paused":
            with suppress(Paused):
                await r.aresult()  # By then this process has given up the run.
            Run.load(journal, r.id).approve("approval", value=2)

    r = Run(approval(1), journal=journal, on_event=answer_from_outside)
    assert wait(r) == 2


def test_cancelling_a_paused_run_calls_on_done(any_journal):
    done = threading.Event()
    r = paused(approval(1), journal=any_journal, on_done=lambda _: done.set())
    r.cancel()
    assert done.wait(60)
    assert (r.status, r.waiting) == ("cancelled", [])


@pytest.mark.long
def test_another_process_answers_while_the_owner_is_gone(journal):
    options = {"journal": journal, "id": "r"}
    paused(approval(draft()), **options)
    assert "required" in elsewhere(options["journal"], "approve('approval', value={})").stderr
    assert not elsewhere(options["journal"], "approve('approval', value={'title': 'Moon'})").stderr
    assert Run.load(options["journal"], options["id"]).waiting == []
    assert run(approval(draft()), **options) == Post(title="Moon")
    assert run(approval(draft()), **options) == Post(title="Moon")


def test_an_edit_that_only_the_users_code_can_refuse_leaves_the_node_waiting(journal):
    options = {"journal": journal, "id": "r"}
    paused(approval(draft()), **options)
    Run.load(options["journal"], options["id"]).approve("approval", value={"title": ""})
    r = paused(approval(draft()), **options)
    assert "a title is needed" in next(e for e in r.events() if e.kind == "refused").data["problem"]
    with pytest.raises(Paused, match=r"An edit was refused: .*a title is needed"):
        r.result()


def test_another_process_answers_while_the_owner_is_busy(journal):
    answered = threading.Event()
    tell = task(lambda post: answered.set() or post.title)
    r = Run([task(answered.wait)(60), tell(approval(draft()))], journal=journal, id="r").start()
    next(event for event in r.events() if event.kind == "waiting")
    assert (
        "a title is needed" in elsewhere(journal, "approve('approval', value={'title': ''})").stderr
    )
    assert not elsewhere(journal, "approve('approval')").stderr
    assert r.result() == [True, "Tides"]


def test_another_process_answers_while_the_owner_is_alive_and_paused(journal):
    done = threading.Event()
    r = Run(approval(1), journal=journal, id="r", on_done=lambda _: done.set()).start()
    assert list(r.events())[-1].kind == "run_paused"
    assert not elsewhere(journal, "approve('approval', value=2)").stderr
    assert done.wait(60)
    assert r.result() == 2


@pytest.mark.parametrize("owner", ["busy", "gone"])
def test_another_process_cancels(owner, journal):
    release = threading.Event()
    graph = task(release.wait)(60) if owner == "busy" else approval(1)
    r = Run(graph, journal=journal, id="r").start()
    next(event for event in r.events() if event.kind in ("started", "run_paused"))
    assert not elsewhere(journal, "cancel()").stderr
    with pytest.raises(RunError, match="cancelled"):
        r.result()
    release.set()


def test_a_thread_that_once_drove_a_run_may_later_block_for_it():
    blocked, release = threading.Event(), threading.Event()

    @task
    async def hold_the_background_loop():
        blocked.set()
        release.wait()

    job = Run(approval("draft"))
    with pytest.raises(Paused):
        asyncio.run(job.aresult())
    other = Run(hold_the_background_loop()).start()
    blocked.wait()
    threading.Timer(0.1, release.set).start()
    job.approve("approval")
    assert job.start().result() == "draft"
    other.result()
