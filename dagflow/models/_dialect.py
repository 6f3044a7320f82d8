"""Writes a request in the form that one model on one server takes, and learns that form."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from dagflow.models import _prompts
from dagflow.models._json_tools import without_native_tools
from dagflow.models._messages import Message, Request, instructed

_FORMAT = re.compile(r"response_format|json_schema|json_object|json mode|schema|grammar", re.I)
_NO_TOOLS = re.compile(
    r"not support (tools|function)|(tools?|function calling).{0,20}(not supported|unsupported)"
    r"|enable-auto-tool-choice|--jinja",
    re.I,
)


@dataclass(frozen=True, slots=True)
class Dialect:
    """Starts with every feature. Each change gives one up, so learning always ends."""

    output: Literal["json_schema", "json_object", "prompt"] = "json_schema"
    cap_field: str = "max_tokens"
    temperature: bool = True
    stream_usage: bool = True
    native_tools: bool = True
    llama_cpp: bool = False

    def adapt(self, request: Request) -> Request:
        if not self.native_tools:
            request = without_native_tools(request)
        # Servers that enforce a schema do not show it to the model, and the others need it more.
        if request.output and not any("JSON" in message.content for message in request.messages):
            shape = _prompts.OUTPUT.format(schema=json.dumps(request.output, ensure_ascii=False))
            request = request.model_copy(update={"messages": instructed(request.messages, shape)})
        return request

    def body(self, request: Request, temperature: float | None, stream: bool) -> dict[str, Any]:
        body: dict[str, Any] = {"messages": [_wire(message) for message in request.messages]}
        if request.tools:
            # A forced format would stop many servers from calling tools at all.
            body["tools"] = [
                {"type": "function", "function": tool.model_dump()} for tool in request.tools
            ]
        elif request.output and self.output == "json_schema":
            schema = request.grammar if request.grammar and self.llama_cpp else request.output
            spec = {"name": "reply", "schema": schema, "strict": _is_strict(schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": spec}
        elif request.output and self.output == "json_object":
            body["response_format"] = {"type": "json_object"}
        if request.max_tokens:
            body[self.cap_field] = request.max_tokens
        if temperature is not None and self.temperature:
            body["temperature"] = temperature
        if stream:
            body["stream"] = True
            if self.stream_usage:
                body["stream_options"] = {"include_usage": True}
        return body

    def after_refusal(self, body: dict[str, Any], complaint: str) -> Dialect | None:
        """The next form to try, if the complaint is about a feature that `body` used."""
        if "max_tokens" in body and "max_completion_tokens" in complaint:
            return replace(self, cap_field="max_completion_tokens")
        if "temperature" in body and "temperature" in complaint:
            return replace(self, temperature=False)
        if "stream_options" in body and "stream_options" in complaint:
            return replace(self, stream_usage=False)
        if "tools" in body and _NO_TOOLS.search(complaint):
            return replace(self, native_tools=False)
        if "response_format" in body and _FORMAT.search(complaint):
            used = body["response_format"]["type"]
            return replace(self, output="json_object" if used == "json_schema" else "prompt")
        return None


def _wire(message: Message) -> dict[str, Any]:
    # `name` is left out: servers restrict its characters, or refuse it.
    wire: dict[str, Any] = {**message.extra, "role": message.role, "content": message.content}
    if message.tool_call_id is not None:
        wire["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        wire["content"] = message.content or None
        wire["tool_calls"] = [
            {
                **call.extra,
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": _parseable(call.arguments)},
            }
            for call in message.tool_calls
        ]
    return wire


def _parseable(arguments: str) -> str:
    """Servers parse earlier calls to fill their template, and refuse the model's own bad JSON."""
    try:
        return arguments if isinstance(json.loads(arguments), dict) else "{}"
    except (ValueError, RecursionError):
        return "{}"


def _is_strict(schema: Any) -> bool:
    """Whether every object is closed and has all its properties required."""
    if isinstance(schema, list):
        return all(map(_is_strict, schema))
    if not isinstance(schema, dict):
        return True
    if schema.get("type") == "object" and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(schema.get("properties", ()))
    ):
        return False
    return all(map(_is_strict, schema.values()))
