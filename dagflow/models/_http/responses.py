"""OpenAI's Responses API, with nothing stored at the provider.

Each request holds the whole conversation, and the model's reasoning travels in it, encrypted.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dagflow.models._file import PDF, File, as_url
from dagflow.models._http.api import Exchange, arguments_of, parts, pieces, tokens
from dagflow.models._messages import Message, ToolCall

_ENDS = ("response.completed", "response.incomplete", "response.failed")


class Responses(Exchange):
    api, path = "responses", "/responses"
    call_ids = ".{1,64}"

    def body(self) -> dict[str, Any]:
        request, form = self.request, self.form
        body: dict[str, Any] = {
            "input": [item for message in request.messages for item in self._items(message)],
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }
        if request.tools:
            # Tools are strict here unless told not to be, which would make every argument required.
            body["tools"] = [
                {"type": "function", **tool.model_dump(), "strict": False} for tool in request.tools
            ]
        if self.format == "json_schema":
            body["text"] = {"format": {"type": "json_schema", **self._schema()}}
            if form.dialect.llama_cpp:  # It ignores that field, but hands this one on to its chat.
                body["response_format"] = {"type": "json_schema", "json_schema": self._schema()}
        elif self.format == "json_object":
            body["text"] = {"format": {"type": "json_object"}}
        if request.max_tokens:
            body["max_output_tokens"] = request.max_tokens
        if form.reasoning:
            body["reasoning"] = {"effort": form.reasoning}
        return body

    def _items(self, message: Message) -> Iterator[dict[str, Any]]:
        if message.role == "tool":
            call = {"type": "function_call_output", "call_id": self._call_id(message.tool_call_id)}
            yield call | {"output": _content(message)}
            return
        if message.role != "assistant":
            yield {"type": "message", "role": message.role, "content": _content(message)}
            return
        for slot, part in parts(message, self.form.origin):
            kept = _labels(slot)
            if isinstance(part, ToolCall):
                call = {"call_id": self._call_id(part.id), "name": part.name}
                yield {"type": "function_call", **call, "arguments": arguments_of(part), **kept}
            elif part is None:
                yield slot["item"]
            elif "id" in kept:
                text = [{"type": "output_text", "text": part, "annotations": []}]
                said = {"role": "assistant", "status": "completed", "content": text}
                yield {"type": "message", **said, **kept}
            else:
                yield {"type": "message", "role": "assistant", "content": part, **kept}

    def read(self, data: dict[str, Any]) -> None:
        kind = data.get("type")
        if kind == "response.output_text.delta":
            self._show(data["delta"])
        elif kind == "response.output_item.done":
            self._read_item(data["item"])
        elif kind == "error":
            self.error = data
        elif kind in _ENDS:
            self._read_response(data["response"], whole=False)
        elif kind is None:
            self._read_response(data, whole=True)

    def _read_response(self, response: dict[str, Any], *, whole: bool) -> None:
        self.error = self.error or response.get("error")
        self._note_model(response)
        usage = response.get("usage") or {}
        details, written = usage.get("input_tokens_details"), tokens(usage, "output_tokens")
        cached = tokens(details, "cached_tokens"), tokens(details, "cache_write_tokens")
        self._count(tokens(usage, "input_tokens"), written, *cached)
        if not self._layout:  # Or else the stream has brought each item already.
            for item in response.get("output") or ():
                self._read_item(item)
        if whole:
            self._show("".join(self._text))
        status = response.get("status", "completed")
        # llama.cpp calls a reply complete even when the cap has cut it off.
        full = self.form.dialect.llama_cpp and written == self.request.max_tokens
        is_cut = status == "incomplete" or full
        self.ending = "cut" if is_cut else "whole" if status == "completed" else "failed"
        if (response.get("incomplete_details") or {}).get("reason") == "content_filter":
            self._refusal = "its content filter stopped the reply"

    def _read_item(self, item: dict[str, Any]) -> None:
        kept = _labels(item)
        if item["type"] == "function_call":
            call = {"name": item["name"], "arguments": item.get("arguments") or ""}
            self._calls.append(call | {"id": item.get("call_id") or ""})
            self._layout.append({"call": True, **kept})
        elif item["type"] == "message":
            self._refusal += "".join(part.get("refusal") or "" for part in item["content"])
            self._text.append("".join(part.get("text") or "" for part in item["content"]))
            self._layout.append({"text": len(self._text[-1]), **kept})
        else:  # Reasoning, or the work of a tool that the provider runs.
            self._layout.append({"item": item})


def _labels(item: dict[str, Any]) -> dict[str, Any]:
    """Its id ties an item to the reasoning before it, and its phase tells talk from an answer."""
    return {key: item[key] for key in ("id", "phase") if item.get(key)}


def _content(message: Message) -> str | list[dict[str, Any]]:
    return [*map(_part, pieces(message))] if message.files else message.content


def _part(piece: str | File) -> dict[str, Any]:
    if isinstance(piece, str):
        return {"type": "input_text", "text": piece}
    if piece.media_type != PDF:
        return {"type": "input_image", "image_url": as_url(piece), "detail": "auto"}
    if piece.url:
        return {"type": "input_file", "file_url": piece.url}
    return {
        "type": "input_file",
        "filename": piece.name or "document.pdf",
        "file_data": as_url(piece),
    }
