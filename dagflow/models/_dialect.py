"""The form of request that one model on one server takes, learnt from its refusals."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from dagflow.models import _prompts
from dagflow.models._complaints import Complaint
from dagflow.models._json_tools import without_native_tools
from dagflow.models._messages import Request, instructed

Format = Literal["json_schema", "json_object", "prompt"]

# Reasoning counts towards a reply's cap, so a cap that dagflow chooses has to leave room for it.
FIRST_CAP = 32_768
_SMALLEST_CAP = 1024
_SCHEMAS_REMEMBERED = 200
_OPTIONAL = {  # The fields that a request can do without, and the words that refuse each.
    "temperature": re.compile("temperature"),
    "stream_options": re.compile("stream_options"),
    "grammar": re.compile("grammar"),
    "include": re.compile(r"['\"`]include['\"`]|Encrypted content is not supported"),
}
_FORMAT = re.compile(
    r"response_format|json_schema|json_object|json mode|schema|grammar|(text|output)\w*\.format"
    r"|output.format",
    re.I,
)
_NO_TOOLS = re.compile(
    r"not support (tools|function)|(tools?|function calling).{0,20}(not supported|unsupported)"
    r"|enable-auto-tool-choice|--jinja|no endpoints found that support tool",
    re.I,
)
_USE_RESPONSES = re.compile(r"v1/responses|not a chat model", re.I)
_USE_STREAM = re.compile(r"non-streaming|only supports? stream|stream=false", re.I)
_WANTS_REASONING = re.compile(
    r"missing.{0,3}reasoning_content|reasoning_content.{0,40}(must|miss)", re.I
)
_CAP_NAMED = re.compile(r"max_(completion_|output_|new_)?tokens|output tokens|in the completion")
_CAP_TOO_HIGH = re.compile(r"too large|maximum|at most|exceed|range|less than|<=", re.I)


@dataclass(frozen=True, slots=True)
class Dialect:
    """Starts with every feature. Each change gives one up, so learning always ends."""

    responses: bool = False
    cap_field: str = "max_tokens"
    most_tokens: int | None = None  # A cap on the reply that is known to be low enough.
    dropped: frozenset[str] = frozenset()
    must_stream: bool = False
    native_tools: bool = True
    wants_reasoning: bool = False  # On every turn of the assistant's, even if it is empty.
    llama_cpp: bool = False
    # By schema, since a server that refuses one may well take another.
    formats: Mapping[str, Format] = field(default_factory=dict)

    def adapt(self, request: Request) -> Request:
        if request.output and "contentMediaType" in request.output:  # It is text, and not JSON.
            request = request.model_copy(update={"output": None})
        if not self.native_tools:
            # Given a list, a small model writes all its calls at once, and guesses their results.
            request = without_native_tools(request, one_call=self.llama_cpp)
        # Servers that enforce a schema do not show it to the model, and the others need it more.
        if request.output and not any("JSON" in message.content for message in request.messages):
            shape = _prompts.OUTPUT.format(schema=json.dumps(request.output, ensure_ascii=False))
            request = request.model_copy(update={"messages": instructed(request.messages, shape)})
        if self.most_tokens and self.most_tokens < (request.max_tokens or 0):
            request = request.model_copy(update={"max_tokens": self.most_tokens})
        return request

    def format_of(self, request: Request) -> Format:
        return self.formats.get(json.dumps(request.output), "json_schema")

    def lesson(
        self, request: Request, body: dict[str, Any], format: Format, complaint: Complaint
    ) -> dict[str, Any]:
        """The fields to change, if the complaint is about a feature that `body` used."""
        said = complaint.detail
        if _USE_RESPONSES.search(said) and "input" not in body:
            return {"responses": True}
        if "max_tokens" in body and "max_completion_tokens" in said and not _is_about_cap(said):
            return {"cap_field": "max_completion_tokens"}
        for name, refusal in _OPTIONAL.items():
            if name in body and refusal.search(said):
                return {"dropped": self.dropped | {name}}
        if "stream" not in body and _USE_STREAM.search(said):
            return {"must_stream": True}
        if _WANTS_REASONING.search(said):
            return {"wants_reasoning": True}
        if "tools" in body and _NO_TOOLS.search(said):
            return {"native_tools": False}
        if format != "prompt" and _FORMAT.search(said):
            lesser = "json_object" if format == "json_schema" else "prompt"
            recent = dict([*self.formats.items()][-_SCHEMAS_REMEMBERED:])
            return {"formats": recent | {json.dumps(request.output): lesser}}
        return {}


def lower_cap(cap: int, complaint: Complaint) -> int | None:
    """The cap to try next, if the complaint is that this one is too high."""
    too_high = cap > _SMALLEST_CAP and _is_about_cap(complaint.detail)
    return max(cap // 2, _SMALLEST_CAP) if too_high else None


def _is_about_cap(said: str) -> bool:
    return bool(_CAP_NAMED.search(said) and _CAP_TOO_HIGH.search(said))
