import pytest
from openai.types.chat import ChatCompletionMessage

from dagflow import Agent, File, GraphError, RunError, run
from dagflow.models import FakeModel, Message, ToolCall
from dagflow.patterns import handoffs
from tests.support.files import png
from tests.support.model_apis import APIS, ApiServer, results

SCAN = File(png())
SCAN_URL = f"data:image/png;base64,{SCAN.base64}"


def call(id):
    return {"id": id, "type": "function", "function": {"name": "stock", "arguments": '{"n": 1}'}}


CHAT = [
    {"role": "developer", "content": "Use French."},
    {
        "role": "user",
        "id": 17,
        "content": [
            {"type": "text", "text": "Stock?"},
            {"type": "image_url", "image_url": {"url": SCAN_URL, "detail": "low"}},
        ],
    },
    {"role": "assistant", "content": None, "tool_calls": [call("a"), call("b")]},
    {"role": "tool", "tool_call_id": "b", "content": [{"type": "text", "text": "7"}]},
    {"role": "tool", "tool_call_id": "a", "content": "8"},
    {"role": "assistant", "content": None, "refusal": "I cannot.", "annotations": []},
]


def sent(history, wrap=lambda agent: agent):
    model = FakeModel(["ok"])
    run(wrap(Agent("a", model=model))("Now?", history=history))
    return model.requests[0].messages[:-1]


@pytest.mark.parametrize("form", [dict, ChatCompletionMessage.model_validate, "dumped"])
def test_openais_messages_are_read_as_dicts_and_as_objects(form):
    def dumped(message):
        return ChatCompletionMessage(**message).model_dump()

    form = dumped if form == "dumped" else form
    calls = [ToolCall(name="stock", arguments={"n": 1}, id=id) for id in "ab"]
    assert sent([form(m) if m["role"] == "assistant" else m for m in CHAT]) == (
        Message(role="system", content="Use French."),
        Message(role="user", content="Stock?", files=[SCAN]),
        Message(tool_calls=calls),
        Message(role="tool", content="7", tool_call_id="b"),
        Message(role="tool", content="8", tool_call_id="a"),
        Message(content="I cannot."),
    )


def test_linked_images_pdfs_reasoning_and_function_calls_are_kept():
    parts = [
        {"type": "image_url", "image_url": {"url": "https://files.test/7?s=1"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "JVBERi0xLjQK"}},
    ]
    asked, called, replied = sent(
        [
            {"role": "user", "content": parts},
            {"role": "assistant", "function_call": {"name": "f"}, "reasoning_content": "Hmm."},
            {"role": "function", "name": "f", "content": "1"},
        ]
    )
    assert [file.url or file.data for file in asked.files] == [
        "https://files.test/7?s=1",
        b"%PDF-1.4\n",
    ]
    assert called.extra == {"reasoning_content": "Hmm."}
    assert replied.tool_call_id == called.tool_calls[0].id == "f"


@pytest.mark.parametrize("wrap", [lambda agent: agent, lambda agent: handoffs({agent: []})])
def test_a_history_cut_anywhere_has_one_reply_to_each_call_and_loses_no_result(wrap):
    for start in range(1, len(CHAT)):
        for end in range(start + 1, len(CHAT) + 1):
            history = [*CHAT[:start], *CHAT[end:]], CHAT[start:end]
            for kept in history:
                messages, waiting = sent(kept, wrap), set()
                for message in messages:
                    if message.role == "tool":
                        waiting.remove(message.tool_call_id)
                    else:
                        assert not waiting
                        waiting = {each.id for each in message.tool_calls}
                assert not waiting
                assert any("8" in m.content for m in messages) == (CHAT[4] in kept)


@pytest.mark.parametrize("api", APIS)
def test_a_trimmed_history_reaches_every_api_in_pairs(api):
    with ApiServer(["ok"]) as server:
        run(Agent("a", model=server.model(api))("Now?", history=[*CHAT[4:], *CHAT[1:4]]))
    lost, seven = results(server.requests[0])
    assert seven == "7" and "was not kept" in lost


@pytest.mark.parametrize(
    ("message", "error"),
    [
        ("Hi", "must be a dict, not str"),
        ({"role": "user", "text": "Hi"}, "needs role and content"),
        ({"role": "robot", "content": "Hi"}, "role: Input should be"),
        ({"role": "assistant", "tool_calls": [{"id": "a"}]}, 'needs "function"'),
        ({"role": "user", "content": [{"type": "input_audio"}]}, "'input_audio' cannot be read"),
        ({"role": "user", "content": [{"image_url": {"url": __file__}}]}, "or a data: URL"),
    ],
)
def test_a_message_that_cannot_be_read_is_named_by_its_position(message, error):
    with pytest.raises((GraphError, RunError), match=rf"history\[1\]: .*{error}"):
        sent([CHAT[0], message])
