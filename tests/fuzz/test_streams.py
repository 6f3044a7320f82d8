import json
from contextlib import suppress

import pytest

from dagflow import Agent, DagflowError, Run, RunError, task
from dagflow.models import Message, Model, ModelError, OpenAIModel, Request
from dagflow.models._meter import stream_text
from tests.fuzz.fuzzing import campaign, spoil_data, spoil_text
from tests.support.model_apis import APIS, ApiServer
from tests.support.model_server import ModelServer, Raw, Reply
from tests.support.teams import team, worker

PLAN = {
    "steps": [
        {"id": "b", "prompt": "Say {b}.", "needs": ["a"], "priority": 3},
        {"id": "a", "prompt": "Say a.", "worker": "w", "estimate": 2},
        {"id": "c", "prompt": "Say c.", "needs": ["a", "b"], "optional": True},
    ]
}
CALL = {"index": 0, "id": "c1", "function": {"name": "add", "arguments": '{"a":'}}
USAGE = {"prompt_tokens": 9, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 1}}
DELTAS = [
    {"role": "assistant", "content": "Hel", "reasoning_content": "hmm"},
    {"content": "lo", "reasoning_content": "so", "refusal": None, "tool_calls": [CALL]},
    {"content": [{"text": "!"}], "tool_calls": [{"index": 0, "function": {"arguments": "1}"}}]},
]
CHUNKS = [
    *({"choices": [{"delta": delta}], "error": None} for delta in DELTAS),
    {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": USAGE | {"total_tokens": 12}},
]
WHOLE = {"choices": [{"message": DELTAS[1], "finish_reason": "stop"}], "usage": USAGE}


def finish(job):
    """Any error in any node must be our own, even one that the run absorbed."""
    try:
        job.result()
    except RunError as error:
        if not isinstance(error.__cause__, DagflowError):
            raise error.__cause__ from None
        raise
    finally:
        ours = {kind.__name__ for kind in descendants(DagflowError)}
        for record in job.nodes.values():
            assert not record.error or record.error.type in ours, record.error.traceback[-200:]


def descendants(kind):
    return [kind, *(each for child in kind.__subclasses__() for each in descendants(child))]


class Dictating(Model):
    def __init__(self, pieces):
        super().__init__("dictating")
        self.pieces = pieces

    async def __call__(self, request):
        for piece in self.pieces:
            stream_text(piece)
        return Message(content="".join(self.pieces))


def test_a_damaged_streamed_plan_runs_each_step_at_most_once_or_is_refused():
    def make(chance):
        text = json.dumps(spoil_data(chance, PLAN) if chance.random() < 0.5 else PLAN)
        text = spoil_text(chance, text) if text == json.dumps(PLAN) else text
        size = chance.choice([1, 7, 50])
        return [text[at : at + size] for at in range(0, len(text), size)]

    def attempt(pieces):
        job = Run(team(worker(), planner=Dictating(pieces), stream=True)("Go."))
        finish(job)
        steps = [record.name for record in job.nodes.values() if record.kind == "step"]
        assert len(steps) == len(set(steps))

    campaign(150, make, attempt)


ITEMS = [
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2Vj"},
    {"type": "message", "id": "msg_1", "phase": "commentary", "content": [{"text": "Hello"}]},
    {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "add", "arguments": "{}"},
]
COUNTS = {"input_tokens": 9, "output_tokens": 3, "cache_read_input_tokens": 1}
RESPONSE = {"status": "completed", "model": "m", "output": ITEMS, "usage": COUNTS, "error": None}
RESPONSE_EVENTS = [
    {"type": "response.output_text.delta", "delta": "Hello"},
    *({"type": "response.output_item.done", "item": item} for item in ITEMS),
    {"type": "response.completed", "response": RESPONSE},
]
BLOCKS = [
    ({"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": "hmm"}),
    ({"type": "text", "text": "Hel"}, {"type": "text_delta", "text": "lo"}),
    (
        {"type": "tool_use", "id": "c1", "name": "add", "input": {}},
        {"type": "input_json_delta", "partial_json": "{}"},
    ),
]
MESSAGE = {"content": [block for block, _ in BLOCKS], "stop_reason": "tool_use", "usage": COUNTS}
MESSAGE_EVENTS = [
    {"type": "message_start", "message": {"model": "m", "usage": COUNTS}},
    *(
        {"type": f"content_block_{kind}", "index": index, field: part}
        for index, (block, delta) in enumerate(BLOCKS)
        for kind, field, part in (("start", "content_block", block), ("delta", "delta", delta))
    ),
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": COUNTS},
    {"type": "message_stop"},
]
REPLIES = {
    "chat": (WHOLE, CHUNKS),
    "responses": (RESPONSE, RESPONSE_EVENTS),
    "messages": (MESSAGE, MESSAGE_EVENTS),
}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [True, False])
def test_a_damaged_reply_gives_a_message_that_can_be_stored_or_our_own_error(api, stream):
    def events(chunks):
        return "".join(f"event: e\ndata: {json.dumps(chunk)}\n\n" for chunk in chunks)

    data, write = REPLIES[api][stream], events if stream else json.dumps
    kind = "text/event-stream" if stream else "application/json"

    def make(chance):
        if chance.random() < 0.7:
            return write(spoil_data(chance, data))
        return spoil_text(chance, write(data)).encode(errors="replace").decode()

    bodies = []
    with ApiServer(lambda _: Raw(200, bodies[-1], content_type=kind)) as server:
        model = server.model(api, stream=stream, prices=(1, 2), max_wait=0)

        @task
        async def ask() -> Message:
            reply = await model(Request(messages=[Message(role="user", content="Hi.")]))
            assert Message.model_validate_json(reply.model_dump_json()).content == reply.content
            with suppress(ModelError):  # Whatever was accepted can be sent back.
                await model(Request(messages=[Message(role="user", content="Hi."), reply]))
            return reply

        def attempt(body):
            bodies[:] = [body]
            finish(job := Run(ask()))
            assert min(job.usage.input_tokens, job.usage.output_tokens, job.usage.cost) >= 0

        attempt(write(data))
        campaign(100, make, attempt)


def test_an_emoji_split_over_two_chunks_is_joined_and_a_false_count_is_not_believed(tmp_path):
    reply = Reply(pieces=["\ud83c", "\udf0a", " \ud83c"], usage=(-500, 10**30))
    with ModelServer([reply]) as server:
        agent = Agent("a", "Answer.", model=OpenAIModel("m", base_url=server.url, stream=True))
        job = Run(agent("Go."), journal=tmp_path / "runs.db")
        assert job.result().content == "🌊 \ufffd"
    assert 0 < job.usage.tokens < 100
