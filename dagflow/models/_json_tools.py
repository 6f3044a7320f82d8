"""Tools for a model with no native tool calls: each reply is one constrained JSON object.

It holds either a list of calls or the answer. The list has the shape that open models are most
often trained to write.
"""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

from dagflow.models import _prompts
from dagflow.models._json_text import last_value
from dagflow.models._messages import Message, Request, ToolCall, instructed, user

_MOST_QUOTED = 300  # Characters of a request or of arguments that are worth saying twice.


def closed_object(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def involves_tools(request: Request) -> bool:
    return bool(request.tools) or any(message.tool_calls for message in request.messages)


def without_native_tools(request: Request, *, one_call: bool) -> Request:
    if not involves_tools(request):
        return request
    messages = _as_plain_turns(request.messages)
    if request.tools and request.messages[-1].role == "tool":
        last = messages[-1]
        text = f"{last.content}\n\n{_what_next(request.messages)}"
        messages = (*messages[:-1], user(text, last.files))
    listing = "\n".join(
        f"- {tool.name}: {tool.description} Arguments: {_dump(tool.parameters)}"
        for tool in request.tools
    )
    answer = _prompts.TYPED_ANSWER if request.output else _prompts.TEXT_ANSWER
    how = _prompts.ONE_CALL if one_call else _prompts.CALLS
    rules = _prompts.TOOLS.format(tools=listing or "(none)", how=how, answer=answer)
    tighter = request.grammar
    return Request(
        messages=instructed(messages, rules),
        output=_call_or_answer(request, request.output or {"type": "string"}, one_call),
        grammar=_call_or_answer(request, tighter, one_call) if isinstance(tighter, dict) else None,
        max_tokens=request.max_tokens,
    )


def _what_next(messages: tuple[Message, ...]) -> str:
    """A small model answers from the last result alone, unless it sees the request again."""
    asked = next((m.content for m in reversed(messages) if m.role == "user"), "")
    if not 0 < len(asked) <= _MOST_QUOTED:
        return _prompts.AFTER_TOOLS
    return f"{_prompts.REMINDER.format(request=asked)}\n{_prompts.AFTER_TOOLS}"


def _call_or_answer(request: Request, answer: dict[str, Any], one_call: bool) -> dict[str, Any]:
    definitions: dict[str, Any] = {}
    calls = [
        closed_object(
            name={"const": tool.name},
            arguments=hoisted(tool.parameters, f"t{number}_", definitions),
        )
        for number, tool in enumerate(request.tools)
    ]
    listed = {"type": "array", "items": {"anyOf": calls}, "minItems": 1}
    listed |= {"maxItems": 1} if one_call else {}
    choices = [closed_object(tool_calls=listed)] if calls else []
    answer = hoisted(answer, "answer_", definitions)
    return {"anyOf": [*choices, closed_object(answer=answer)], "$defs": definitions}


def read_choice(reply: Message) -> Message:
    """Turn the JSON back into tool calls or an answer."""
    try:
        choice = last_value(reply.content)
    except ValueError:
        return reply
    if calls := _calls_in(choice):
        return reply.model_copy(update={"content": "", "tool_calls": calls})
    if isinstance(choice, dict) and choice.keys() - {"tool_calls"} == {"answer"}:
        answer = choice["answer"]
        text = answer if isinstance(answer, str) else _dump(answer)
        return reply.model_copy(update={"content": text})
    return reply


def _calls_in(choice: Any) -> tuple[ToolCall, ...]:
    """Where no schema is enforced, a call may also come alone, as `{"tool", "arguments"}`."""
    if not isinstance(choice, dict):
        return ()
    listed = [choice] if "tool" in choice else choice.get("tool_calls") or []
    calls = []
    for call in listed if isinstance(listed, list) else [listed]:
        call = call.get("function", call) if isinstance(call, dict) else call
        call = call if isinstance(call, dict) else {"name": call}
        name = call.get("tool", call.get("name", ""))
        arguments: Any = call.get("arguments", call.get("parameters", {}))
        calls.append(ToolCall(name=str(name), arguments=arguments))
    return tuple(calls)


def _as_plain_turns(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    turns: list[Message] = []
    labels: dict[str | None, str] = {}
    for message in messages:
        if message.tool_calls:
            calls = ", ".join(
                f'{{"name": {_dump(call.name)}, "arguments": {call.arguments}}}'
                for call in message.tool_calls
            )
            turns.append(Message(content=f'{{"tool_calls": [{calls}]}}'))
            labels = _labels(message.tool_calls)
        elif message.role == "tool":
            name = labels.get(message.tool_call_id, message.name)
            text = _prompts.TOOL_RESULT.format(name=name, result=message.content)
            files = message.files
            if turns and turns[-1].role == "user":  # Some templates insist that roles alternate.
                earlier = turns.pop()
                text, files = f"{earlier.content}\n\n{text}", earlier.files + files
            turns.append(user(text, files))
        else:
            turns.append(message)
    return tuple(turns)


def _labels(calls: tuple[ToolCall, ...]) -> dict[str | None, str]:
    """By id, what each call's result goes under. Calls of one tool differ by their arguments."""
    uses = Counter(call.name for call in calls)
    return {
        call.id: f"{call.name} {call.arguments}"
        if uses[call.name] > 1 and len(call.arguments) <= _MOST_QUOTED
        else call.name
        for call in calls
    }


def hoisted(schema: dict[str, Any], prefix: str, definitions: dict[str, Any]) -> dict[str, Any]:
    """Move a schema's `$defs` to the root, where its references will point once it is nested."""
    moved: dict[str, Any] = json.loads(_dump(schema).replace('"#/$defs/', f'"#/$defs/{prefix}'))
    definitions.update({prefix + name: value for name, value in moved.pop("$defs", {}).items()})
    return moved


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
