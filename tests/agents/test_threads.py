"""Conversations that last over runs, and memory that lasts over conversations."""

import asyncio
import itertools
import os
import threading

import pytest

from dagflow import (
    Agent,
    File,
    GraphError,
    Message,
    Paused,
    Run,
    RunError,
    Team,
    Threads,
    approval,
    arun,
    flow,
    run,
    task,
)
from dagflow.models import FakeModel, ToolCall
from dagflow.patterns import handoffs, mesh, parallel
from dagflow.workers import Facts, memory_tools


def weather(day: str) -> str:
    """The forecast."""
    return f"rain on {day}"


@flow
def book(day: str):
    """Book a trip."""
    return approval(day)


def script(request):
    """Calls the tool that a question names, and otherwise lists the questions so far."""
    asked = [message.content for message in request.messages if message.role == "user"]
    if not request.tools and "Condense" in request.messages[0].content:
        return f"summary of {len(request.prompt)}"
    if request.prompt == "fail":
        return ValueError("no")
    tool, _, day = request.prompt.partition(":")
    if request.messages[-1].role == "user" and day and tool in ("weather", "book"):
        return ToolCall(name=tool, arguments={"day": day})
    return "+".join(question[-12:] for question in asked)


def chat(name="chat", model=None, **options):
    return Agent(name, model=model or FakeModel(script), tools=[weather, book], **options)


def said(journal, thread="t"):
    return [m.content or m.tool_calls[0].name for m in Threads(journal).read(thread)]


def test_a_thread_keeps_its_tool_turns_apart_from_other_threads(journal):
    model = FakeModel(script)
    for thread, prompt in [("t", "weather:Mon"), ("另", "Hello"), ("t", "And then?")]:
        run(chat(model=model)(prompt, thread=thread), journal=journal)
    earlier = ["weather:Mon", "weather", "rain on Mon", "weather:Mon", "And then?"]
    assert [m.content or m.tool_calls[0].name for m in model.requests[-1].messages] == earlier
    assert said(journal) == [*earlier, "weather:Mon+And then?"]
    threads = Threads(journal)
    assert (threads.names(), threads.delete("t"), threads.names()) == (["t", "另"], 2, ["另"])
    assert str(run(chat()("Anew", thread="t"), journal=journal)) == "Anew"


def test_a_turn_joins_once_and_only_when_it_succeeds(journal):
    for _ in range(2):
        run(chat()("one", thread="t"), journal=journal, id="one")
    with pytest.raises(RunError):
        run(chat()("fail", thread="t"), journal=journal)
    absorbed = Run([chat()("fail", thread="t").otherwise("spare"), approval(1)], journal=journal)
    with pytest.raises(Paused):
        absorbed.result()
    run(chat()("two", thread="t"), journal=journal)
    assert said(journal) == ["one", "one", "two", "one+two"]


def test_turns_in_one_run_take_place_in_order_even_across_a_pause(journal):
    def graph():
        agent = chat()
        return [agent(prompt, thread="t") for prompt in ("book:Mon", "b", "c")]

    with pytest.raises(Paused) as paused:
        run(graph(), journal=journal, id="r", limit=1)
    paused.value.run.approve(paused.value.run.waiting[0].id)
    assert str(run(graph(), journal=journal, id="r", limit=1)[-1]) == "book:Mon+b+c"


def test_turns_of_several_runs_take_place_one_after_another(journal):
    async def main():
        turns = (arun(chat()(str(n), thread="t"), journal=journal, limit=1) for n in range(6))
        return await asyncio.gather(*turns)

    assert sorted(len(str(answer).split("+")) for answer in asyncio.run(main())) == [*range(1, 7)]


def test_a_turn_waits_for_one_that_is_running(journal):
    began, release = threading.Event(), threading.Event()
    slow = chat(prepare=lambda request: began.set() or (release.wait() and request))
    first = Run(slow("first", thread="t"), journal=journal, id="first").start()
    began.wait()
    second = Run(chat()("second", thread="t"), journal=journal)
    waiting = next(event for event in second.events() if event.kind == "retrying")
    assert "run 'first' has an unfinished turn" in waiting.data["error"]["message"]
    release.set()
    assert (str(first.result()), str(second.result())) == ("first", "first+second")


@pytest.mark.parametrize("approved", [True, False])
def test_a_paused_turn_holds_up_nothing_and_keeps_its_place(approved, journal):
    first = Run(chat()("book:Mon", thread="t"), journal=journal, id="first")
    with pytest.raises(Paused):
        first.result()
    assert str(run(chat()("next", thread="t"), journal=journal)) == "book:Mon+next"
    assert "It waits" in Threads(journal).read("t")[3].content
    if approved:
        first.approve(first.waiting[0].id)
        first.result()
    else:
        Run.load(journal, "first").cancel()
    thread = Threads(journal).read("t")
    assert " ".join(message.role[0] for message in thread) == "u a t a u a"
    assert ("stopped" in thread[3].content, "It waits" in thread[3].content) == (
        not approved,
        False,
    )


def test_a_turn_that_fails_after_a_tool_has_acted_joins_with_its_calls(journal):
    model = FakeModel([ToolCall(name="pay"), ValueError("down"), ValueError("down")])
    agent = Agent("a", model=model, tools=[task(lambda: "paid", name="pay")], retry=0)
    for prompt in ("Pay.", "Hello?"):
        with pytest.raises(RunError):
            run(agent(prompt, thread="t"), journal=journal)
    asked, _, result, note = Threads(journal).read("t")
    assert (asked.content, result.content, "stopped" in note.content) == ("Pay.", "paid", True)


def test_a_fork_reads_the_history_that_its_original_had_and_writes_to_no_thread(journal):
    for prompt in "abc":
        run(chat()(prompt, thread="t"), journal=journal, id=prompt)
    before = Threads(journal).read("t")
    assert str(run(chat()("z", thread="t"), journal=journal, reuse="b")) == "a+z"
    assert Threads(journal).read("t") == before


def test_each_user_has_threads_of_their_own(journal):
    turns = [("a/b", "c"), ("a", "b/c"), ("a/b", "c")]
    answers = [run(chat()(user, thread=name), journal=journal, user=user) for user, name in turns]
    assert [*map(str, answers)] == ["a/b", "a", "a/b+a/b"]


def test_a_file_is_stored_once_however_many_turns_read_it(tmp_path):
    journal, file = tmp_path / "runs.db", File(b"%PDF-1.4\n" + os.urandom(1_500_000), name="a.pdf")
    agent = Agent("a", model=FakeModel(lambda _: "ok"))
    for context in [{"file": file}, *[None] * 5]:
        run(agent("Read.", context, thread="t"), journal=journal)
    assert journal.stat().st_size < 2_500_000


@pytest.mark.parametrize("context", [None, 1000])
@pytest.mark.long
def test_a_long_thread_sends_and_stores_a_bounded_history(context, journal):
    model = FakeModel(lambda r: "A summary." if len(r.tools) == 0 else "ok " * 30, context=context)
    agent = chat(model=model)
    for number in range(110):
        run(agent(f"question {number}", thread="t"), journal=journal)
    turns = [request.messages for request in model.requests if request.tools]
    assert len(turns) == 110 and len(model.requests) <= 110 * 1.15
    assert max(map(len, turns)) <= 80 and "A summary." in turns[-1][0].content
    stable = [now[: len(then)] == then for then, now in itertools.pairwise(turns)]
    assert sum(stable) >= 0.85 * len(stable)
    assert len(said(journal)) == 220


def groups():
    def steps(request):
        return {"steps": [{"prompt": "Work."}]}

    worker = task(lambda prompt, context: str(len(context.get("history", ()))), name="count")
    return {
        "team": Team([worker], model=FakeModel(steps)),
        "panel": parallel([worker]),
        "mesh": mesh([worker]),
        "handoffs": handoffs({worker: []}),
    }


@pytest.mark.parametrize("kind", groups())
def test_teams_and_patterns_take_a_thread(kind, journal):
    answers = [str(run(groups()[kind](p, thread="t"), journal=journal)) for p in "abc"]
    assert [answer[-1] for answer in answers] == ["0", "2", "4"]
    assert said(journal) == [each for pair in zip("abc", answers, strict=True) for each in pair]


def test_handoffs_keep_their_tool_turns_and_who_spoke_last(journal):
    def desk():
        front = Agent("front", model=FakeModel([ToolCall(name="transfer_to_sky")]))
        model = FakeModel(lambda r: "Wet." if "rain" in str(r.messages) else _forecast)
        return handoffs({front: [Agent("sky", model=model, tools=[weather])]})

    assert [run(desk()(p, thread="t"), journal=journal).details["path"] for p in "ab"] == [
        ["front", "sky"],
        ["sky"],
    ]
    assert said(journal)[3:] == ["weather", "rain on Mon", "Wet.", "b", "Wet."]


_forecast = ToolCall(name="weather", arguments={"day": "Mon"})


def test_a_turn_inside_a_turn_of_its_own_thread_is_named(journal):
    inner = flow(lambda day: chat()(day, thread="t"), name="weather")
    outer = Agent("outer", model=FakeModel(script), tools=[inner])
    with pytest.raises(RunError, match="give the inner call another thread"):
        run(outer("weather:Mon", thread="t"), journal=journal)


def test_a_thread_is_asked_for_rightly(journal):
    with pytest.raises(RunError, match="pass journal="):
        run(chat()("Hi", thread="t").otherwise("spare"))
    with pytest.raises(RunError, match="not both"):
        run(chat()("Hi", thread="t", history=[Message(content="x")]), journal=journal)
    with pytest.raises(RunError, match="a thread's name is 1 to 200"):
        run(chat()("Hi", thread=42), journal=journal)


@pytest.mark.parametrize("recorded", [False, True])
def test_a_transcript_is_fit_for_history(recorded, journal):
    options = {"journal": journal, "id": "r"} if recorded else {}
    r = Run(chat()("weather:Mon"), **options)
    r.result()
    transcript = (Run(chat()("weather:Mon"), **options) if recorded else r).transcript()
    assert [message.role for message in transcript] == ["user", "assistant", "tool", "assistant"]
    assert str(run(chat()("next", history=transcript))) == "weather:Mon+next"


def test_a_transcript_names_its_agent_and_needs_the_graph(journal):
    r = Run([chat("a")("book:Mon", thread="t"), chat("b")("Hi")], journal=journal, id="r")
    with pytest.raises(Paused):
        r.result()
    assert [message.content for message in r.transcript("a")] == ["book:Mon"]
    with pytest.raises(GraphError, match=r"name its node. This run has: 'a', 'b'"):
        r.transcript()
    with pytest.raises(GraphError, match="needs the run's graph"):
        Run.load(journal, "r").transcript("a")


def use(journal, user, name, **arguments):
    model = FakeModel([ToolCall(name=name, arguments=arguments), "Done."])
    agent = Agent("a", model=model, tools=memory_tools(lambda deps: deps["user"]))
    run(agent("Go."), journal=journal, deps={"user": user})
    return model.requests[1].prompt


def test_facts_are_found_in_both_languages_and_only_by_their_own_scope(journal):
    assert use(journal, "ann", "recall", query="tea") == "No facts are kept."
    for user, fact in [
        ("ann", "Prefers green teas"),
        ("ann", "住在杭州，喜欢猫"),
        ("bob", "Hates tea"),
    ]:
        for _ in range(2):
            use(journal, user, "remember", fact=fact)
    assert use(journal, "ann", "recall", query='TEA" OR scope:* (') == "1: Prefers green teas"
    for query in ("杭州在哪里", "猫"):
        assert use(journal, "ann", "recall", query=query) == "2: 住在杭州，喜欢猫"
    assert use(journal, "bob", "recall", query="杭州").endswith("the latest:\n3: Hates tea")
    assert "no fact 1" in use(journal, "bob", "forget", id=1)
    use(journal, "ann", "forget", id=1)
    assert Facts(journal, "ann").read() == {2: "住在杭州，喜欢猫"}
    assert (Facts(journal, "ann").delete(), Facts(journal, "bob").read()) == (1, {3: "Hates tea"})
    assert use(journal, "ann", "recall") == "No facts are kept."


def test_memory_with_no_journal_or_no_scope_fails_the_run(journal):
    with pytest.raises(RunError, match="pass journal="):
        use(None, "ann", "recall")
    with pytest.raises(RunError, match="scope of memory_tools"):
        use(journal, None, "recall")
