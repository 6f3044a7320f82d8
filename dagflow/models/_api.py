"""What the three HTTP APIs share: how one request is to be written, and its reply so far."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from dagflow.models import _schemas
from dagflow.models._dialect import Dialect, Format
from dagflow.models._errors import ModelError, TransientModelError
from dagflow.models._file import File
from dagflow.models._json_text import without_thinking
from dagflow.models._messages import Message, Request, ToolCall, Usage
from dagflow.models._meter import stream_text
from dagflow.models._names import is_closed
from dagflow.models._private import LAYOUT, ORIGIN, Slot

_MOST_TOKENS = 10**9


@dataclass(frozen=True, slots=True)
class Form:
    """All that decides how a request is written, apart from the request."""

    model: str
    who: str  # The model and its server, for messages.
    redact: Callable[[str], str]
    origin: str
    dialect: Dialect
    stream: bool
    show_text: bool  # A server may have to stream although nobody wants the pieces.
    reasoning: str | None


class Exchange:
    """One request in one API, and its reply. A subclass writes the one and reads the other."""

    api: ClassVar[str]
    path: ClassVar[str]
    formats_with_tools: ClassVar[bool] = True

    def __init__(self, request: Request, form: Form) -> None:
        self.request = request
        self.form = form
        self.format = self._choose_format()
        self.error: Any = None  # One that came inside a 200.
        self.usage: Usage | None = None
        self._wrapped = False
        self._ended = self._cut = False
        self._refusal = ""
        self._text: list[str] = []
        self._calls: list[dict[str, Any]] = []
        self._layout: list[Slot] = []
        self._extra: dict[str, Any] = {}
        self._answered_by: str | None = None

    def body(self) -> dict[str, Any]:
        raise NotImplementedError

    def read(self, data: dict[str, Any]) -> None:
        """Take in the whole reply, or one event of its stream."""
        raise NotImplementedError

    def message(self) -> Message:
        who = self.form.who
        if self._refusal:
            raise ModelError(f"{who} declined to answer: {self._refusal}")
        if not self._ended:
            raise TransientModelError(f"{who} ended its reply early")
        extra = self._extra
        # Reasoning that led to nothing whole may not be sent back.
        if not self._cut and any("item" in slot or "phase" in slot for slot in self._layout):
            extra = {LAYOUT: self._layout}
        if extra or any(call.get("extra") for call in self._calls):
            extra = {**extra, ORIGIN: self.form.origin}
        text, asked, extra = encodable(["".join(self._text), self._calls, extra])
        text = without_thinking(text)
        if not text.strip() and not asked:
            if not self._cut:
                error = TransientModelError(f"{who} sent an empty reply")
                error.is_empty_reply = True
                raise error
            text = ""
        return Message(
            content=_schemas.unwrapped(text) if self._wrapped else text,
            tool_calls=tuple(ToolCall(**call) for call in asked),
            partial=self._cut,
            extra=extra,
            usage=self.usage,
        )

    def _choose_format(self) -> Format:
        # A forced format stops most servers from calling tools at all.
        both = self.formats_with_tools and is_closed(self.form.model)
        if not self.request.output or (self.request.tools and not both):
            return "prompt"
        return self.form.dialect.format_of(self.request)

    def _schema(self) -> dict[str, Any]:
        """The reply's schema, as OpenAI's two APIs take it."""
        schema = self.request.output or {}
        if self.form.dialect.llama_cpp:  # It enforces any schema as it stands.
            tighter = self.request.grammar
            schema = tighter if isinstance(tighter, dict) else schema
            return {"name": "reply", "schema": schema, "strict": False}
        schema, self._wrapped = _schemas.rooted(schema)
        strict = _schemas.strict(schema)
        return {"name": "reply", "schema": strict or schema, "strict": strict is not None}

    def _show(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError
        if text and self.form.show_text:
            stream_text(text)

    def _count(self, prompt: int, reply: int, cache_reads: int, cache_writes: int) -> None:
        cache_reads = min(cache_reads, prompt)
        if prompt or reply:
            self.usage = Usage(
                input_tokens=prompt,
                output_tokens=reply,
                cache_read_tokens=cache_reads,
                cache_write_tokens=min(cache_writes, prompt - cache_reads),
                model=self._answered_by,
            )

    def _note_model(self, data: dict[str, Any]) -> None:
        if isinstance(name := data.get("model"), str) and name.isprintable():
            self._answered_by = self.form.redact(name)[:200]


def tokens(usage: dict[str, Any] | None, key: str) -> int:
    """A count that cannot be true is taken as absent, so it cannot refill a budget."""
    count = float((usage or {}).get(key) or 0)
    return int(count) if 0 <= count <= _MOST_TOKENS else 0


def encodable(data: Any) -> Any:
    """Joins an emoji whose halves came in two chunks, and replaces a half that stays alone."""
    text = json.dumps(data, ensure_ascii=False)
    try:
        text.encode()
    except UnicodeEncodeError:
        return json.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    return data


def pieces(message: Message) -> list[str | File]:
    """Files go before the text. If there are several, each follows the caption that names it."""
    several = len(message.files) > 1
    files = [
        piece for file in message.files for piece in ((str(file), file) if several else (file,))
    ]
    return [*files, *([message.content] if message.content.strip() else [])]


def arguments_of(call: ToolCall) -> str:
    """Servers parse earlier calls to fill their template, and refuse the model's own bad JSON."""
    try:
        parsed = json.loads(call.arguments, parse_constant=int)  # NaN is not JSON.
    except (ValueError, RecursionError):
        return "{}"
    return call.arguments if isinstance(parsed, dict) else "{}"
