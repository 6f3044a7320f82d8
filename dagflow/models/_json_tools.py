"""Tools for a model with no native tool calls: each reply is one constrained JSON object."""

from __future__ import annotations

import json
from typing import Any

from dagflow.models import _prompts
from dagflow.models._json_text import last_value
from dagflow.models._messages import Message, Request, ToolCall, instructed, user


def closed_object(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def involves_tools(request: Request) -> bool:
    return bool(request.tools) or any(message.tool_calls for message in request.messages)


def without_native_tools(request: Request) -> Request:
    if not involves_tools(request):
        return request
    messages = _as_plain_turns(request.messages)
    if request.messages[-1].role == "tool":
        last = messages[-1]
        messages = (*messages[:-1], user(f"{last.content}\n\n{_prompts.AFTER_TOOLS}", last.files))
    listing = "\n".join(
        f"- {tool.name}: {tool.description} Arguments: {_dump(tool.parameters)}"
        for tool in request.tools
    )
    return Request(
        messages=instructed(messages, _prompts.TOOLS.format(tools=listing or "(none)")),
        output=_call_or_answer(request, request.output or {"type": "string"}),
        grammar=_call_or_answer(request, request.grammar) if request.grammar else None,
        max_tokens=request.max_tokens,
    )


def _call_or_answer(request: Request, answer: dict[str, Any]) -> dict[str, Any]:
    definitions: dict[str, Any] = {}
    choices = [
        closed_object(
            tool={"const": tool.name},
            arguments=_hoisted(tool.parameters, f"t{number}_", definitions),
        )
        for number, tool in enumerate(request.tools)
    ]
    answer = _hoisted(answer, "answer_", definitions)
    return {"anyOf": [*choices, closed_object(answer=answer)], "$defs": definitions}


def read_choice(reply: Message) -> Message:
    """Turn the JSON object back into a tool call or an answer."""
    try:
        choice = last_value(reply.content)
    except ValueError:
        return reply
    if isinstance(choice, dict) and "tool" in choice:
        call = ToolCall(name=str(choice["tool"]), arguments=choice.get("arguments", {}))
        return reply.model_copy(update={"content": "", "tool_calls": (call,)})
    if isinstance(choice, dict) and choice.keys() == {"answer"}:
        answer = choice["answer"]
        text = answer if isinstance(answer, str) else _dump(answer)
        return reply.model_copy(update={"content": text})
    return reply


def _as_plain_turns(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    turns: list[Message] = []
    for message in messages:
        if message.tool_calls:
            lines = (
                f'{{"tool": {_dump(call.name)}, "arguments": {call.arguments}}}'
                for call in message.tool_calls
            )
            turns.append(Message(content="\n".join(lines)))
        elif message.role == "tool":
            text = _prompts.TOOL_RESULT.format(name=message.name, result=message.content)
            files = message.files
            if turns and turns[-1].role == "user":  # Some templates insist that roles alternate.
                earlier = turns.pop()
                text, files = f"{earlier.content}\n\n{text}", earlier.files + files
            turns.append(user(text, files))
        else:
            turns.append(message)
    return tuple(turns)


def _hoisted(schema: dict[str, Any], prefix: str, definitions: dict[str, Any]) -> dict[str, Any]:
    """Move a schema's `$defs` to the root, where its references will point once it is nested."""
    moved: dict[str, Any] = json.loads(_dump(schema).replace('"#/$defs/', f'"#/$defs/{prefix}'))
    definitions.update({prefix + name: value for name, value in moved.pop("$defs", {}).items()})
    return moved


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
