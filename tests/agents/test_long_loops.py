"""An agent's loop outlasts its model's context."""

import pytest

from dagflow import Agent, Paused, Run, approval, run
from dagflow.models import ContextOverflow, Message, Model, ToolCall

TEXT = "line " * 400


def edit(number: int, text: str) -> str:
    """Write a file, and give the log."""
    return f"log {number} " + ("" if text else TEXT)


class Coder(Model):
    """Calls `edit` for so many turns. With `hidden`, only its refusals show its context."""

    def __init__(self, turns, argument="", hidden=False):
        super().__init__("coder", context=None if hidden else 8000)
        self.turns, self.argument, self.requests, self.summaries = turns, argument, [], 0

    async def complete(self, request):
        calls = [call for message in request.messages for call in message.tool_calls]
        size = sum(len(m.content) for m in request.messages) + sum(len(c.arguments) for c in calls)
        if size > 4 * 8000:
            raise ContextOverflow("too long", 8000)
        if not request.tools:
            self.summaries += 1
            return Message(content="What has happened so far. " * 20)
        replies = [message.tool_call_id for message in request.messages if message.role == "tool"]
        assert [call.id for call in calls] == replies
        self.requests.append(request.messages)
        if (number := len(self.requests)) > self.turns:
            return Message(content="done")
        arguments = {"number": number, "text": self.argument}
        return Message(tool_calls=(ToolCall(name="edit", arguments=arguments),))


def coder(model):
    return Agent("c", "Code.", model=model, tools=[edit], max_turns=model.turns + 5)


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("argument", ["", TEXT], ids=["results", "arguments"])
def test_200_turns_fit_a_small_context_with_few_more_calls(argument, hidden):
    model = Coder(200, argument, hidden)
    r = Run(coder(model)("Mend it."))
    assert str(r.result()) == "done"
    assert 0 < model.summaries <= 0.25 * 200
    assert all(sent[1].content.startswith("Mend it.") for sent in model.requests)
    assert all(f"log {n}" in sent[-1].content for n, sent in enumerate(model.requests) if n)
    pairs = zip(model.requests, model.requests[1:], strict=False)
    assert sum(now[: len(then)] != then for then, now in pairs) <= model.summaries
    assert len(r.transcript()) == 2 * 200 + 2


def test_one_argument_larger_than_the_context_is_summarised():
    model = Coder(2, TEXT * 30)
    assert str(run(coder(model)("Mend it."))) == "done"


def test_a_long_history_is_summarised_and_keeps_its_rules():
    turns = [Message(role=role, content=TEXT) for _ in range(20) for role in ("user", "assistant")]
    model = Coder(0)
    run(coder(model)("And now?", history=[Message(role="system", content="Use French."), *turns]))
    (sent,) = model.requests
    assert [message.content for message in sent[:2]] == ["Code.", "Use French."]
    assert "What has happened so far" in sent[2].content and sent[-1].content.endswith("And now?")
    assert [message.role for message in sent[2:]] == (["user", "assistant"] * 20)[: len(sent) - 2]


def test_a_compacted_loop_resumes_and_its_journal_keeps_the_whole(tmp_path):
    options = {"journal": tmp_path / "runs.db", "id": "r"}
    with pytest.raises(Paused):
        run(approval(coder(Coder(30))("Mend it.")), **options)
    again = Coder(30)
    r = Run(approval(coder(again)("Mend it.")), **options)
    r.approve("approval")
    assert (str(r.result()), again.requests, again.summaries) == ("done", [], 0)
    assert r.transcript()[2].content == f"log 1 {TEXT}"
