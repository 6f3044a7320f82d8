import pytest

from dagflow import Agent, GraphError, RunError, run
from dagflow.models import FakeModel, LocalModel, Model, OpenAIModel, Recorded

SHARED = [
    *({"max_tokens": value} for value in (0, 1.5, "9", True)),
    *({"temperature": value} for value in ("low", float("nan"))),
    *({"timeout": value} for value in (0, None, "9")),
    {"context": -1},
]
HOSTED = [
    *({"prices": value} for value in (1, (1,), (1, -1), ("1", "2"))),
    *({"extra_body": value} for value in ("a", {"a": object()})),
    *({name: 0} for name in ("concurrency", "requests_per_minute", "tokens_per_minute")),
    {"base_url": 8000},
    {"api_key": b"sk-secret"},
]
LOCAL = [{"threads": 0}, {"context": None}]


@pytest.mark.parametrize(
    ("kind", "option"),
    [*((OpenAIModel, o) for o in SHARED + HOSTED), *((LocalModel, o) for o in SHARED + LOCAL)],
)
def test_a_bad_option_is_refused_at_once_by_name(kind, option):
    with pytest.raises(GraphError, match=f"^{next(iter(option))} must be") as caught:
        kind("m", **option)
    assert "sk-secret" not in str(caught.value)


@pytest.mark.parametrize("kind", [OpenAIModel, LocalModel, FakeModel, Recorded])
def test_a_bad_first_argument_is_refused_at_once(kind):
    with pytest.raises(GraphError):
        kind(None)


def test_a_subclass_that_returns_plain_text_is_told_what_to_return():
    class Mine(Model):
        async def complete(self, request):
            return "text"

    with pytest.raises(RunError, match="complete must return a Message"):
        run(Agent("a", model=Mine("m"))("Hi."))
