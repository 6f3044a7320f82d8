"""The prompts of this package. Assign to a name here to replace it."""

OUTPUT = "Reply with JSON alone, which follows this JSON schema:\n{schema}"

TOOLS = """\
You have these tools:
{tools}

Reply with one JSON object. {how}
When you have all that was asked for, or if no tool helps, reply:
{{"answer": {answer}}}

A call that needs another's result waits for it. An example, with other tools:
User: When was the author of Emma born?
You: {{"tool_calls": [{{"name": "author", "arguments": {{"book": "Emma"}}}}]}}
User: The tool author returned: Jane Austen
You: {{"tool_calls": [{{"name": "born", "arguments": {{"person": "Jane Austen"}}}}]}}
User: The tool born returned: 1775
You: {{"answer": "The author of Emma, Jane Austen, was born in 1775."}}"""
CALLS = """\
To use tools, list one call for each thing that you need:
{"tool_calls": [{"name": "<tool>", "arguments": {...}}, {"name": "<tool>", "arguments": {...}}]}"""
ONE_CALL = """\
Make one call at a time, and never guess a value that a tool can tell you:
{"tool_calls": [{"name": "<tool>", "arguments": {...}}]}"""
TEXT_ANSWER = '"<your answer, as text>"'
TYPED_ANSWER = "<your answer>"

REMINDER = "You were asked: {request}"
AFTER_TOOLS = (
    "If the request needs something that no tool has returned yet, reply with the next "
    '"tool_calls". Otherwise reply with the "answer". Do not repeat a call.'
)

TOOL_RESULT = "The tool {name} returned:\n{result}"

TOOL_FILES = "These are the files that the tools returned."
