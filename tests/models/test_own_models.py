"""A user's subclass of `Model` gets all that the built-in ones do."""

import copy
import threading

import anyio
import pytest

from dagflow import Agent, Budget, Message, Retry, Run, RunError, run
from dagflow.models import (
    ContextOverflow,
    FakeModel,
    Model,
    ModelError,
    OpenAIModel,
    Recorded,
    Usage,
)
from tests.support.model_server import ModelServer, Reply, error

USED = Usage(input_tokens=9, output_tokens=2)


class Mine(Model):
    def __init__(self, answer, **options):
        super().__init__("mine", **options)
        self.answer = answer

    async def complete(self, request):
        return await self.answer(self, request)


def wrapping(inner, **options):
    return Mine(lambda _, request: inner(request), **options)


def failing(*errors, **options):
    left = list(errors)

    async def answer(model, request):
        if left:
            raise left.pop(0)
        return Message(content="Hello", usage=USED)

    return Mine(answer, **options)


def finished(model, *, retry=2, **options):
    job = Run(Agent("a", model=model, retry=retry)("Hi."), timeout=30, **options)
    job.result()
    return job


def test_usage_is_counted_and_priced_and_the_reply_is_left_plain():
    job = finished(failing(prices=(1, 10)))
    assert job.result() == Message(content="Hello", name="a")
    assert (job.usage.tokens, job.usage.cost) == (11, pytest.approx(29e-6))
    billed = FakeModel([Message(content="Hi", usage=Usage(cost=0.25))])
    assert finished(billed).usage.cost == 0.25


def test_text_is_streamed():
    async def answer(model, request):
        for piece in ("Hel", "lo"):
            model.stream_text(piece)
        return Message(content="Hello")

    job = Run(Agent("a", model=Mine(answer))("Hi."))
    assert [event.data["text"] for event in job.events() if event.kind == "token"] == ["Hel", "lo"]


class Busy(ModelError): ...


@pytest.mark.parametrize("kind", [ModelError, Busy])
def test_only_a_transient_error_is_retried_and_what_it_used_counts(kind):
    job = finished(failing(kind("busy", transient=True, retry_after=0.51, usage=USED)))
    assert [event.data["delay"] for event in job.events() if event.kind == "retrying"] == [0.51]
    assert (job.usage.calls, job.usage.tokens) == (2, 22)
    with pytest.raises(RunError, match="broken"):
        finished(failing(kind("broken")), retry=Retry(5, backoff=0))


def test_a_rate_limit_uses_no_retry_until_max_wait_has_passed():
    def limited(**options):
        errors = [ModelError("slow down", rate_limited=True, retry_after=0.01) for _ in range(5)]
        return failing(*errors, **options)

    assert finished(limited(), retry=0).usage.calls == 1
    with pytest.raises(RunError, match="slow down"):
        finished(limited(max_wait=0), retry=0)
    assert str(finished([limited(max_wait=0), FakeModel(["Spare."])], retry=0).result()) == "Spare."


def test_a_reply_that_has_begun_is_not_sent_again_unseen():
    async def answer(model, request):
        model.stream_text("Half")
        raise ModelError("slow down", rate_limited=True, retry_after=0)

    job = Run(Agent("a", model=Mine(answer), retry=0)("Hi."))
    assert sum(event.kind == "token" for event in job.events()) == 1


def test_an_overflow_condenses_the_inputs():
    async def answer(model, request):
        if len(request.prompt) > 4000:
            raise ContextOverflow("too long", context=1000)
        return Message(content="Short.")

    assert str(run(Agent("a", model=Mine(answer))("Sum up.", "word " * 2000))) == "Short."


def test_a_limit_holds_across_runs():
    inside, seen = [], []

    async def answer(model, request):
        inside.append(1)
        await anyio.lowlevel.checkpoint()
        seen.append(len(inside))
        inside.pop()
        return Message(content="ok")

    agent = Agent("a", model=Mine(answer, concurrency=2))
    for job in [Run([agent(str(n)) for n in range(20)]).start() for _ in range(2)]:
        job.result()
    assert (max(seen), len(seen)) == (2, 40)


@pytest.mark.parametrize("budget", [None, Budget(calls=1), Budget(tokens=300), Budget(cost=0.001)])
def test_a_wrapper_counts_once_and_does_not_wait_for_itself(budget):
    model = wrapping(wrapping(failing(prices=(1, 1)), prices=(0, 0)), prices=(1, 1), concurrency=1)
    usage = finished(model, budget=budget).usage
    assert (usage.calls, usage.tokens, usage.cost) == (1, 11, pytest.approx(11e-6))


def test_a_wrapper_that_asks_several_models_counts_each_and_keeps_to_the_budget():
    async def answer(model, request):
        async with anyio.create_task_group() as group:
            for _ in range(3):
                group.start_soon(failing(), request)
        return Message(content="Agreed.")

    agent = Agent("a", model=Mine(answer, concurrency=4))
    job = Run([agent(str(n)) for n in range(50)], budget=Budget(tokens=11_000), timeout=60)
    job.result()
    assert (job.usage.calls, job.usage.tokens) == (150, 150 * 11)


def test_a_wrapped_failure_counts_once_and_a_wrapped_cut_off_still_blames_the_budget():
    job = finished(wrapping(failing(ModelError("busy", transient=True, usage=USED))))
    assert (job.usage.calls, job.usage.tokens) == (2, 22)
    with pytest.raises(RunError, match="larger budget"):
        finished(
            wrapping(FakeModel([Message(content="So", partial=True)])), budget=Budget(tokens=500)
        )


def test_a_wrapper_can_be_recorded(tmp_path):
    finished(Recorded(tmp_path / "r", wrapping(failing())))
    usage = finished(wrapping(Recorded(tmp_path / "r")), budget=Budget(tokens=5000)).usage
    assert (usage.calls, usage.tokens) == (1, 11)


def test_a_subclass_of_a_built_in_model_can_call_another_on_its_own_server():
    class Guarded(OpenAIModel):
        async def complete(self, request):
            await guard(request)
            return await super().complete(request)

    with ModelServer([Reply("Safe.", usage=(1, 1)), error(429, retry_after=0), "Safe.", "ok"]) as s:
        guard = OpenAIModel("guard", base_url=s.url)
        job = finished(Guarded("m", base_url=s.url, concurrency=1))
    assert (str(job.result()), job.usage.tokens) == ("ok", sum(s.billed))


def test_a_model_can_be_copied_and_need_not_call_the_base_initialiser():
    class Bare(Model):
        name, context, max_tokens, prices = "bare", None, None, None

        def __init__(self): ...

        async def complete(self, request):
            return Message(content="ok")

    model = Bare()
    assert finished(model).result() == finished(copy.deepcopy(model)).result()


def test_calls_that_wait_on_a_budget_are_woken_one_at_a_time(monkeypatch):
    from dagflow._engine.budget import Ledger

    looks, fits, lock = [], Ledger.fits, threading.Lock()

    def counted(*args):
        with lock:
            looks.append(1)
        return fits(*args)

    async def answer(request):
        await anyio.lowlevel.checkpoint()
        return "ok"

    monkeypatch.setattr(Ledger, "fits", counted)
    agent = Agent("a", model=FakeModel(answer))
    assert len(run([agent(str(n)) for n in range(500)], budget=Budget(tokens=30_000))) == 500
    assert len(looks) < 500 * 6
