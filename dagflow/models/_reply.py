"""Builds one reply from a server's JSON, whole or in streamed chunks."""

from __future__ import annotations

import json
from typing import Any

from dagflow.models._errors import ModelError, TransientModelError, redact
from dagflow.models._json_text import without_thinking
from dagflow.models._messages import Message, ToolCall
from dagflow.models._model import Meter, stream_text

_MOST_TOKENS = 10**9


def _tokens(usage: dict[str, Any], key: str) -> int:
    """A count that cannot be true is taken as absent, so it cannot refill a budget."""
    count = float(usage.get(key) or 0)
    return int(count) if 0 <= count <= _MOST_TOKENS else 0


def encodable(data: Any) -> Any:
    """Joins an emoji whose halves came in two chunks, and replaces a half that stays alone."""
    text = json.dumps(data, ensure_ascii=False)
    return json.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


class Reply:
    def __init__(self, meter: Meter, *, streamed: bool) -> None:
        self.error: Any = None
        self.from_llama_cpp = False
        self._meter = meter
        self._streamed = streamed
        self._finish: str | None = None
        self._text: list[str] = []
        self._refusal = ""
        self._extra: dict[str, Any] = {}
        self._calls: list[dict[str, Any]] = []
        self._by_index: dict[int | None, dict[str, Any]] = {}

    def add(self, chunk: dict[str, Any]) -> None:
        self.from_llama_cpp |= "timings" in chunk
        self.error = self.error or chunk.get("error")
        if usage := chunk.get("usage"):
            self._count(usage)
        for choice in (chunk.get("choices") or ())[:1]:
            self.error = self.error or choice.get("error")
            self._finish = choice.get("finish_reason") or self._finish
            if whole := choice.get("message"):
                self._finish = self._finish or "stop"
                for index, call in enumerate(whole.get("tool_calls") or ()):
                    call["index"] = index
            self._add_delta(whole or choice.get("delta") or {})

    def message(self, who: str, key: str) -> Message:
        if self._refusal or self._finish == "content_filter":
            reason = redact(self._refusal, key) or "its content filter stopped the reply"
            raise ModelError(f"{who} declined to answer: {reason}")
        if self._finish in (None, "error", "insufficient_system_resource"):
            raise TransientModelError(f"{who} ended its reply early")
        text, asked, extra = encodable(["".join(self._text), self._calls, self._extra])
        text = without_thinking(text)
        cut = self._finish == "length"
        if not text.strip() and not self._calls:
            if not cut:
                raise TransientModelError(f"{who} sent an empty reply")
            text = ""
        calls = tuple(ToolCall(**call) for call in asked)
        # Reasoning is wanted back only inside a tool loop.
        return Message(content=text, tool_calls=calls, partial=cut, extra=extra if calls else {})

    def _count(self, usage: dict[str, Any]) -> None:
        meter = self._meter
        meter.input_tokens = _tokens(usage, "prompt_tokens")
        # Some servers count reasoning only in the total.
        rest = _tokens(usage, "total_tokens") - meter.input_tokens
        meter.output_tokens = max(_tokens(usage, "completion_tokens"), rest)
        cached = _tokens(usage.get("prompt_tokens_details") or {}, "cached_tokens")
        meter.cached_tokens = min(cached, meter.input_tokens)

    def _add_delta(self, delta: dict[str, Any]) -> None:
        if text := delta.get("content"):
            if not isinstance(text, str):
                text = "".join(part.get("text", "") for part in text)
            self._text.append(text)
            if self._streamed:
                stream_text(text)
        self._refusal += delta.get("refusal") or ""
        for field in ("reasoning_content", "reasoning_details"):
            if value := delta.get(field):
                self._extra[field] = self._extra[field] + value if field in self._extra else value
        if value := delta.get("extra_content"):
            self._extra["extra_content"] = value
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)

    def _add_call(self, piece: dict[str, Any]) -> None:
        function = piece.get("function") or {}
        index, call_id, name = piece.get("index"), piece.get("id"), function.get("name")
        call = self._by_index.get(index)
        # With no index, or the same one for all, only a new id or name shows a new call.
        if (
            call is None
            or (call_id and call["id"] not in ("", call_id))
            or (index is None and name)
        ):
            call = self._by_index[index] = {"id": "", "name": "", "arguments": "", "extra": {}}
            self._calls.append(call)
        call["id"] = str(call_id or call["id"])
        call["name"] = name or call["name"]
        arguments = function.get("arguments") or ""
        call["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)
        if value := piece.get("extra_content"):
            call["extra"]["extra_content"] = value
