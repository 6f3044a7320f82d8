import json
import threading

import anyio
import pytest

from dagflow import Run, run, task
from dagflow.models import FakeModel, OpenAIModel
from tests.support.model_server import ModelServer, Reply, prompt_of
from tests.support.teams import team, worker


def pieces(*lines):
    """A plan in small pieces. A function among the lines is called at that point."""
    for line in lines:
        if callable(line):
            yield line
        else:
            yield from (f"{line}\n"[at : at + 7] for at in range(0, len(line) + 1, 7))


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

    lines = ["Here it is:", "```python", 'a = work("a")', "b = work(", '    "b", a', ")", pause]
    with ModelServer([Reply(pieces=list(pieces(*lines, 'c = work("c", b)', "```")))]) as server:
        answer = run(streaming(server, work))
    assert (in_time, answer.missing) == ([True], [])
    assert '<input from="c">' in answer.content


def test_a_first_step_starts_though_the_stream_stalls_after_it():
    ran, in_time = threading.Event(), []
    work = task(lambda prompt, context: ran.set(), name="w")
    lines = ['w("a")', lambda: in_time.append(ran.wait(10)), 'w("b")']
    with ModelServer([Reply(pieces=list(pieces(*lines)))]) as server:
        run(streaming(server, work))
    assert in_time == [True]


@pytest.mark.parametrize(
    ("lines", "breaks", "says"),
    [
        (['x = w("x", y)', 'y = w("y", x)'], None, "line 2: 'y' is not set by an earlier line"),
        (['x = who("x")', 'y = w("y")'], None, "line 2: there is no function 'who'"),
        (['x = w("x", w("inner"), 1 + 1)'], None, "line 2: a plan cannot hold an operator"),
        (['x = w("x'], "drop", "broke off"),
    ],
)
@pytest.mark.parametrize("again", ["", 'a = w("a")\n'])
def test_what_started_is_kept_and_the_rest_is_planned_again(lines, breaks, says, again):
    seen = []
    replies = [Reply(pieces=list(pieces('a = w("a")', *lines)), breaks=breaks), again + 'w("b", a)']
    with ModelServer(replies) as server:
        assert not run(streaming(server, worker(seen=seen))).partial
    assert seen == [("a", {}), ("b", {"a": "w:a"})]
    assert says in prompt_of(server.requests[1])


def test_a_streamed_call_that_is_written_twice_is_made_twice_and_no_more():
    seen = []
    with ModelServer([Reply(pieces=list(pieces(*['w("a")'] * 2, 'w("b")')))]) as server:
        run(streaming(server, worker(seen=seen)))
    assert sorted(prompts(seen)) == ["a", "a", "b"]


def test_a_draft_inside_think_tags_starts_nothing():
    seen = []
    text = pieces("<think>", 'w("draft")', 'w("another")', "</think>", 'w("a")')
    with ModelServer([Reply(pieces=list(text))]) as server:
        run(streaming(server, worker(seen=seen)))
    assert prompts(seen) == ["a"]


def test_a_reply_in_json_is_read_too():
    seen, steps = [], [{"description": "a"}, {"description": "b", "dependencies": [0]}]
    run(team(worker(seen=seen), planner=FakeModel([json.dumps(steps)]), stream=True)("Go."))
    assert seen == [("a", {}), ("b", {"step0": "w:a"})]


@pytest.mark.anyio
async def test_a_run_interrupted_mid_plan_resumes_without_repeating_a_step(tmp_path):
    seen, options = [], {"journal": tmp_path / "j.db", "id": "r"}
    never = threading.Event()
    first = Reply(pieces=list(pieces('a = w("a")', never.wait, 'w("lost")')))
    with ModelServer([first, 'w("b", a)']) as server:
        with anyio.CancelScope() as scope:
            async with Run(streaming(server, worker(seen=seen)), **options) as interrupted:
                async for event in interrupted.aevents():
                    if event.kind == "succeeded" and interrupted.nodes[event.node].kind == "step":
                        scope.cancel()
        never.set()
        answer = await Run(streaming(server, worker(seen=seen)), **options).aresult()
    assert (prompts(seen), answer.missing) == (["a", "b"], [])
