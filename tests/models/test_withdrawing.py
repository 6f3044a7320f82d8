"""Tokens that do not become the answer are taken back, whatever ends their attempt."""

import anyio
import pytest

from dagflow import Agent, Retry, Run, current, task
from dagflow.models import FakeModel, Message, Model, ModelError
from tests.models.test_contract import HI, double, shown


class Stalling(Model):
    """Its first call writes a word and goes no further."""

    def __init__(self, error=None):
        super().__init__("stalling")
        self.calls, self.error = 0, error

    async def complete(self, request):
        self.calls += 1
        if self.calls > 1:
            self.stream_text("Second.")
            return Message(content="Second.")
        self.stream_text("First")
        if self.error:
            raise self.error
        await anyio.sleep_forever()


def test_a_hedge_is_not_mixed_with_the_attempt_that_it_overtakes():
    job = Run(Agent("a", model=Stalling(), hedge=0.01)("Go."))
    assert (shown(job), str(job.result())) == ([], "Second.")


def test_a_task_that_fails_after_its_model_has_answered():
    model = FakeModel(["First.", "Second."])

    @task(retry=Retry(1, backoff=0))
    async def ask():
        await model(HI)
        assert current().attempt == 2

    assert shown(Run(ask())) == ["Second."]


def test_a_task_that_catches_its_models_error_and_asks_again():
    model = Stalling(ModelError("it broke"))

    @task
    async def ask():
        with pytest.raises(ModelError):
            await model(HI)
        await model(HI)

    assert shown(Run(ask())) == ["Second."]


def test_a_call_in_the_text_that_cannot_be_read():
    model = FakeModel(["<tool_call>double it</tool_call>", "Two."])
    assert shown(Run(Agent("a", model=model, tools=[double])("Go."))) == ["Two."]
