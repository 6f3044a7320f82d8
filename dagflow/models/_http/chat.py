"""OpenAI's chat completions, which most servers speak."""

from __future__ import annotations

import json
from itertools import groupby
from typing import Any

from dagflow.models import _prompts
from dagflow.models._errors import ModelError
from dagflow.models._file import PDF, File, as_url
from dagflow.models._http.api import ORIGIN, Exchange, arguments_of, pieces, tokens
from dagflow.models._messages import Message, user
from dagflow.models._meter import reading_listener

_WHOLE = ("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence")
_BROKEN_OFF = ("error", "insufficient_system_resource")
_GROWING = ("text", "summary", "data")  # The fields of a reasoning detail that come in pieces.
# Gemini takes this in place of its signature, on a call that it did not write.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


class Chat(Exchange):
    api, path = "chat", "/chat/completions"
    formats_with_tools = False

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._by_index: dict[int | None, dict[str, Any]] = {}

    def body(self) -> dict[str, Any]:
        request, form = self.request, self.form
        body: dict[str, Any] = {"messages": self._messages()}
        if request.tools:
            body["tools"] = [
                {"type": "function", "function": tool.model_dump()} for tool in request.tools
            ]
        if self.format == "json_schema":
            body["response_format"] = {"type": "json_schema", "json_schema": self._schema()}
        elif self.format == "json_object":
            body["response_format"] = {"type": "json_object"}
        if request.max_tokens:
            body[form.dialect.cap_field] = request.max_tokens
        if form.reasoning:
            body["reasoning_effort"] = form.reasoning
        if form.stream:
            body["stream_options"] = {"include_usage": True}
        return body

    def _messages(self) -> list[dict[str, Any]]:
        """A tool's result can only be text here, so its files follow in a turn of the user's."""
        turns: list[dict[str, Any]] = []
        for are_results, group in groupby(self.request.messages, lambda m: m.role == "tool"):
            messages = list(group)
            turns += map(self._turn, messages)
            if are_results and (files := tuple(f for m in messages for f in m.files)):
                turns.append(self._turn(user(_prompts.TOOL_FILES, files)))
        return turns

    def _turn(self, message: Message) -> dict[str, Any]:
        # Fields with no origin were set by the user, or by an earlier release.
        own = message.extra.get(ORIGIN, self.form.origin) == self.form.origin
        turn = {key: value for key, value in message.extra.items() if own and key != ORIGIN}
        # `name` is left out: servers restrict its characters, or refuse it.
        turn |= {"role": message.role, "content": message.content}
        if message.role == "assistant" and self.form.dialect.wants_reasoning:
            turn.setdefault("reasoning_content", "")
        if message.files and message.role == "user":
            turn["content"] = [*map(self._part, pieces(message))]
        if message.tool_call_id is not None:
            turn["tool_call_id"] = self._call_id(message.tool_call_id)
        if message.tool_calls:
            turn["content"] = message.content or None
            turn["tool_calls"] = [
                {
                    **(call.extra if own else {}),
                    "id": self._call_id(call.id),
                    "type": "function",
                    "function": {"name": call.name, "arguments": arguments_of(call)},
                }
                for call in message.tool_calls
            ]
            if self.form.dialect.wants_signatures:
                turn["tool_calls"][0] = _UNSIGNED | turn["tool_calls"][0]
        return turn

    def _part(self, piece: str | File) -> dict[str, Any]:
        if isinstance(piece, str):
            return {"type": "text", "text": piece}
        if piece.media_type != PDF or (self.form.dialect.pdf_as_image and not piece.url):
            return {"type": "image_url", "image_url": {"url": as_url(piece)}}
        if piece.url:
            raise ModelError(
                f"{self.form.who} cannot read {piece}, since chat completions take no PDF by its "
                "URL; download it first, or set api='responses'"
            )
        content = {"filename": piece.name or "document.pdf", "file_data": as_url(piece)}
        return {"type": "file", "file": content}

    def read(self, data: dict[str, Any]) -> None:
        self.error = self.error or data.get("error")
        self._note_model(data)
        if (read := data.get("prompt_progress")) and (listener := reading_listener.get()):
            listener(read["processed"] - read["cache"], read["total"] - read["cache"])
        if usage := data.get("usage"):
            self._read_usage(usage)
        for choice in (data.get("choices") or ())[:1]:
            self.error = self.error or choice.get("error")
            if whole := choice.get("message"):
                self.ending = "whole"
                for index, call in enumerate(whole.get("tool_calls") or ()):
                    call["index"] = index
            self._read_delta(whole or choice.get("delta") or {})
            if finish := (choice.get("finish_reason") or "").lower():
                self._end_with(finish, whole=_WHOLE, cut=("length", "model_length"))
                if finish in _BROKEN_OFF:
                    self.ending = "failed"
                elif finish.startswith("content_filter") and not self._refusal:
                    self._refusal = "its content filter stopped the reply"

    def _read_usage(self, usage: dict[str, Any]) -> None:
        prompt, details = tokens(usage, "prompt_tokens"), usage.get("prompt_tokens_details")
        # Some servers count reasoning only in the total.
        reply = max(tokens(usage, "completion_tokens"), tokens(usage, "total_tokens") - prompt)
        cached = tokens(details, "cached_tokens"), tokens(details, "cache_write_tokens")
        self._count(prompt, reply, *cached)

    def _read_delta(self, delta: dict[str, Any]) -> None:
        if text := delta.get("content"):
            if not isinstance(text, str):
                text = "".join(part.get("text", "") for part in text)
            self._text.append(text)
            self._show(text)
        self._refusal += delta.get("refusal") or ""
        if thought := delta.get("reasoning_content"):
            self._extra["reasoning_content"] = self._extra.get("reasoning_content", "") + thought
        for detail in delta.get("reasoning_details") or ():
            self._read_detail(detail)
        if value := delta.get("extra_content"):
            self._extra["extra_content"] = value
        for piece in delta.get("tool_calls") or ():
            self._read_call(piece)

    def _read_detail(self, piece: dict[str, Any]) -> None:
        """OpenRouter streams a signed block of reasoning in pieces, and wants it back whole."""
        details = self._extra.setdefault("reasoning_details", [])
        last = details[-1] if details and self.form.stream else {}
        same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
        if piece.get("index") is None or not same or piece.get("id") not in (None, last.get("id")):
            details.append(dict(piece))
            return
        for key, value in piece.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in _GROWING else value

    def _read_call(self, piece: dict[str, Any]) -> None:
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
