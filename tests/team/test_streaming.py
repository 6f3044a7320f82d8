import json
import threading

import anyio
import pytest

from dagflow import Run, run, task
from dagflow.models import FakeModel, OpenAIModel, _json_text
from tests.support.model_server import ModelServer, Reply, prompt_of
from tests.support.teams import plan, step, team, worker


def pieces(*items):
    """A plan in small pieces. A function among the steps is called at that point."""
    yield '{"steps": ['
    for number, item in enumerate(items):
        if callable(item):
            yield item
        else:
            text = ("," if number else "") + item.model_dump_json(exclude_defaults=True)
            yield from (text[at : at + 7] for at in range(0, len(text), 7))
    yield "]}"


def streaming(server, *workers):
    return team(*workers, planner=OpenAIModel("m", base_url=server.url), stream=True)("Go.")


def prompts(seen):
    return [prompt for prompt, _ in seen]


def test_steps_run_while_the_plan_is_still_being_written():
    second_ran, in_time = threading.Event(), []

    @task
    def work(prompt: str, context: dict) -> str:
        if context == {"a": "a"}:
            second_ran.set()
        return prompt

    def pause():
        in_time.append(second_ran.wait(10))

    reply = Reply(pieces=list(pieces(step("b", "a"), step("a"), pause, step("c", "b"))))
    with ModelServer([reply]) as server:
        answer = run(streaming(server, work))
    assert (in_time, answer.missing) == ([True], [])
    assert '<input from="c">' in answer.content


@pytest.mark.parametrize(
    ("steps", "breaks", "says"),
    [
        ([step("a"), step("x", "y"), step("y", "x")], None, "'x' -> 'y' -> 'x'"),
        ([step("a"), step("x", "ghost")], None, "needs 'ghost'"),
        ([step("a"), step("x", worker="who"), step("y")], None, "unknown worker 'who'"),
        ([step("a"), step("x", "later")], "drop", "broke off"),
    ],
)
def test_what_started_is_kept_and_the_rest_is_planned_again(steps, breaks, says):
    seen = []
    replies = [Reply(pieces=list(pieces(*steps)), breaks=breaks), plan(step("b", "a")).model_dump()]
    with ModelServer(replies) as server:
        assert not run(streaming(server, worker(seen=seen))).partial
    assert seen == [("a", {}), ("b", {"a": "w:a"})]
    assert says in prompt_of(server.requests[1])


def test_a_draft_inside_think_tags_starts_nothing():
    seen = []
    text = ["<think>", *pieces(step("draft")), "</think>", *pieces(step("a"))]
    with ModelServer([Reply(pieces=text)]) as server:
        run(streaming(server, worker(seen=seen)))
    assert prompts(seen) == ["a"]


def test_a_plan_by_position_streams_too():
    seen, steps = [], [{"description": "a"}, {"description": "b", "dependencies": [0]}]
    run(team(worker(seen=seen), planner=FakeModel([json.dumps(steps)]), stream=True)("Go."))
    assert seen == [("a", {}), ("b", {"step0": "w:a"})]


@pytest.mark.anyio
async def test_a_run_interrupted_mid_plan_resumes_without_repeating_a_step(tmp_path):
    seen, options = [], {"journal": tmp_path / "j.db", "id": "r"}
    never = threading.Event()
    first = Reply(pieces=list(pieces(step("a"), never.wait, step("lost"))))
    with ModelServer([first, plan(step("b", "a")).model_dump()]) as server:
        with anyio.CancelScope() as scope:
            async with Run(streaming(server, worker(seen=seen)), **options) as interrupted:
                async for event in interrupted.aevents():
                    if event.kind == "succeeded" and interrupted.nodes[event.node].kind == "step":
                        scope.cancel()
        never.set()
        answer = await Run(streaming(server, worker(seen=seen)), **options).aresult()
    assert (prompts(seen), answer.missing) == (["a", "b"], [])


def test_a_published_step_is_not_read_again(monkeypatch):
    scanned, end_of = [], _json_text._end_of
    monkeypatch.setattr(_json_text, "_end_of", lambda *at: scanned.append(1) or end_of(*at))
    reply = Reply(pieces=list(pieces(*(step(f"s{number}") for number in range(20)))))
    with ModelServer([reply]) as server:
        assert run(streaming(server, worker())).missing == []
    assert 20 <= len(scanned) < 40
