"""A model at Anthropic, through its own API."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, ClassVar

from dagflow._extras import require
from dagflow.models._errors import ModelError
from dagflow.models._file import PDF, File
from dagflow.models._http.api import Exchange, arguments_of, parts, pieces, tokens
from dagflow.models._http.dialect import FIRST_CAP, Dialect, Lesson
from dagflow.models._http.model import HttpModel
from dagflow.models._messages import Message, Request, ToolCall
from dagflow.models._model import MAX_WAIT, Prices

Block = dict[str, Any]
_CACHED = {"cache_control": {"type": "ephemeral"}}
_CUT = ("max_tokens", "model_context_window_exceeded", "pause_turn")
_WHOLE = ("end_turn", "tool_use", "stop_sequence")
_GROWING = {f"{field}_delta": field for field in ("text", "thinking", "signature")}
_GROWING["input_json_delta"] = "partial_json"


class Messages(Exchange):
    api, path = "messages", "/v1/messages"
    call_ids = "[a-zA-Z0-9_-]+"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._blocks: dict[int, Block] = {}
        self._pieces: dict[int, dict[str, list[str]]] = {}  # Of each block's fields.
        self._counts: dict[str, Any] = {}
        self._stop: str | None = None

    def body(self) -> dict[str, Any]:
        request, effort = self.request, self.form.reasoning
        body: dict[str, Any] = {"max_tokens": request.max_tokens, "messages": self._turns()}
        if system := [b for m in request.messages if m.role == "system" for b in _text(m.content)]:
            body["system"] = system
        body |= self._tools()
        config: dict[str, Any] = {}
        if schema := self._strict_schema():
            config["format"] = {"type": "json_schema", "schema": schema}
        if effort == "none" and (off := self.form.dialect.thinking_off):
            body["thinking"] = {"type": off}
        elif effort:
            body["thinking"] = {"type": "adaptive"}
            config["effort"] = "low" if effort in ("none", "minimal") else effort
        return body | ({"output_config": config} if config else {})

    def _strict_schema(self) -> dict[str, Any] | None:
        """This API has no looser mode, so any other schema is left to the prompt."""
        if self.format == "json_schema" and (spec := self._schema())["strict"]:
            return dict(require("anthropic", "anthropic").transform_schema(spec["schema"]))
        self.format, self._wrapped = "prompt", False
        return None

    def _tools(self) -> dict[str, Any]:
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in self.request.tools
        ]
        if tools:
            return {"tools": tools}
        # Earlier calls need their tools to be declared, even when no more may be made.
        called = dict.fromkeys(call.name for m in self.request.messages for call in m.tool_calls)
        tools = [{"name": name, "input_schema": {"type": "object"}} for name in called]
        return {"tools": tools, "tool_choice": {"type": "none"}} if tools else {}

    def _turns(self) -> list[dict[str, Any]]:
        """The results of parallel calls must share one turn, so neighbours of a role are joined."""
        turns: list[dict[str, Any]] = []
        for message in self.request.messages:
            role = "assistant" if message.role == "assistant" else "user"
            if message.role != "system" and (blocks := self._blocks_of(message)):
                if not turns or turns[-1]["role"] != role:
                    turns.append({"role": role, "content": []})
                turns[-1]["content"] += blocks
        return turns

    def _blocks_of(self, message: Message) -> list[Block]:
        if message.role != "assistant":
            content = [*map(self._part, pieces(message))]
            if message.role == "user":
                return content
            result = {"type": "tool_result", "tool_use_id": self._call_id(message.tool_call_id)}
            return [result | ({"content": content} if content else {})]
        blocks = []
        for slot, part in parts(message, self.form.origin):
            if isinstance(part, ToolCall):
                call = {"id": self._call_id(part.id), "name": part.name}
                blocks.append({"type": "tool_use", **call, "input": json.loads(arguments_of(part))})
            else:
                blocks += [slot["item"]] if part is None else _text(part)
        return blocks

    def _part(self, piece: str | File) -> Block:
        if isinstance(piece, str):
            return {"type": "text", "text": piece}
        if piece.media_type == PDF and self.form.dialect.llama_cpp:  # It would drop it silently.
            raise ModelError(f"{self.form.who} cannot read {piece}; give it the text instead")
        inline = {"type": "base64", "media_type": piece.media_type, "data": piece.base64}
        source = {"type": "url", "url": piece.url} if piece.url else inline
        return {"type": "document" if piece.media_type == PDF else "image", "source": source}

    def read(self, data: dict[str, Any]) -> None:
        kind = data.get("type")
        if kind == "message_start":
            self._read_totals(data["message"])
        elif kind == "content_block_start":
            self._blocks[data["index"]] = dict(data["content_block"])
            self._pieces[data["index"]] = {}
        elif kind == "content_block_delta":
            self._read_delta(data["index"], data["delta"])
        elif kind == "message_delta":
            self._read_totals({**data["delta"], "usage": data.get("usage")})
        elif kind == "message_stop":
            self._end()
        elif kind == "error" or data.get("error"):
            self.error = data
        elif kind in ("message", None):
            self._read_totals(data)
            self._blocks = dict(enumerate(data["content"]))
            self._end()
            self._show("".join(self._text))

    def _read_delta(self, index: int, delta: dict[str, Any]) -> None:
        if field := _GROWING.get(delta["type"]):
            self._pieces[index].setdefault(field, []).append(delta[field])
            if field == "text":
                self._show(delta[field])

    def _read_totals(self, data: dict[str, Any]) -> None:
        self._note_model(data)
        self._stop = data.get("stop_reason") or self._stop
        self._counts |= {key: value for key, value in (data.get("usage") or {}).items() if value}
        # Here `input_tokens` leaves out those of the cache.
        plain, *cached = (
            tokens(self._counts, f"{kind}input_tokens")
            for kind in ("", "cache_read_", "cache_creation_")
        )
        self._count(plain + sum(cached), tokens(self._counts, "output_tokens"), *cached)

    def _end(self) -> None:
        if self._stop == "refusal":
            self._refusal = "its safety check stopped the reply"
        for index, block in self._blocks.items():
            for field, more in self._pieces.get(index, {}).items():
                block[field] = block.get(field, "") + "".join(more)
            streamed = block.pop("partial_json", "")
            if block["type"] == "text":
                self._text.append(block["text"])
                self._layout.append({"text": len(block["text"])})
            elif block["type"] == "tool_use":
                arguments = streamed or block.get("input") or {}
                self._calls.append(
                    {"id": block["id"], "name": block["name"], "arguments": arguments}
                )
                self._layout.append({"call": True})
            else:  # Thinking, or the work of a tool that the provider runs.
                if streamed and self._stop in _WHOLE:
                    block["input"] = json.loads(streamed)
                self._layout.append({"item": block})
        self._blocks = {}
        if self._stop == "schema_enforcement_failed":
            self.ending = "failed"
        elif self._stop:
            self._end_with(self._stop, whole=_WHOLE, cut=_CUT)


def mark_for_cache(body: dict[str, Any]) -> None:
    """Mark the ends of the tools, the instructions and the last two turns of the user's.

    The older turn is where the last call stopped, which the provider finds by itself only if it is
    near. A lone prompt with no tools is not marked: a write costs more, and nothing would read it.
    """
    asked = [turn["content"] for turn in body["messages"] if turn["role"] == "user"]
    history = asked[-2:] if len(asked) > 1 or "tools" in body else []
    for blocks in (body.get("tools"), body.get("system"), *history):
        if blocks:
            blocks[-1] = blocks[-1] | _CACHED


def _text(text: str) -> list[Block]:
    """A block of blank text is refused."""
    return [{"type": "text", "text": text}] if text.strip() else []


class AnthropicModel(HttpModel):
    """A model at Anthropic, or on any server with its Messages API. Needs the `anthropic` extra.

    `base_url` and `api_key` default to ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY. `reasoning` turns
    thinking on, with that effort. The instructions, tools and history are cached at the provider
    unless `prompt_cache` is false. The other options are those of `OpenAIModel`.
    """

    _vendor, _home, _url_hint = "anthropic", "https://api.anthropic.com", "ends before /v1/messages"
    _habits: ClassVar[Lesson] = {"stream": True}  # Its SDK sends no long request unstreamed.

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        context: int | None = None,
        prices: Prices | None = None,
        timeout: float = 300,
        stream: bool = False,
        concurrency: int | None = None,
        requests_per_minute: int | None = None,
        tokens_per_minute: int | None = None,
        native_tools: bool = True,
        extra_body: Mapping[str, Any] | None = None,
        reasoning: str | None = None,
        max_wait: float = MAX_WAIT,
        prompt_cache: bool = True,
    ) -> None:
        self._prompt_cache = prompt_cache
        super().__init__(
            name,
            base_url=base_url,
            api_key=api_key,
            temperature=temperature,
            max_tokens=max_tokens,
            context=context,
            prices=prices,
            timeout=timeout,
            stream=stream,
            concurrency=concurrency,
            requests_per_minute=requests_per_minute,
            tokens_per_minute=tokens_per_minute,
            native_tools=native_tools,
            extra_body=extra_body,
            reasoning=reasoning,
            max_wait=max_wait,
        )

    async def complete(self, request: Request) -> Message:
        """Send the request to the server."""
        if not request.max_tokens:  # This API insists on a cap.
            request = request.model_copy(update={"max_tokens": self.max_tokens or FIRST_CAP})
        return await super().complete(request)

    def _import_sdk(self) -> Any:
        return require("anthropic", "anthropic")

    def _make_client(self, base_url: str, **options: Any) -> Any:
        # People who know OpenAI's URLs add the version. The run makes the call's span itself.
        url = base_url.removesuffix("/v1")
        return self._sdk.AsyncAnthropic(base_url=url, open_telemetry=False, **options)

    def _exchange_type(self, dialect: Dialect) -> type[Exchange]:
        return Messages

    def _body(self, exchange: Exchange) -> dict[str, Any]:
        body = super()._body(exchange)
        if self._prompt_cache:
            mark_for_cache(body)
        return body
