"""What the three HTTP APIs share: how one request is to be written, and its reply so far."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from dagflow.models._errors import ModelError, TransientModelError
from dagflow.models._file import File
from dagflow.models._http.dialect import Dialect, Format
from dagflow.models._http.schemas import rooted, short_digest, strict, unwrapped
from dagflow.models._json_text import without_thinking
from dagflow.models._messages import Message, Request, ToolCall, Usage
from dagflow.models._meter import stream_text
from dagflow.models._providers import is_closed

# A provider's private fields, such as signed reasoning, which go back only to that provider. They
# are kept in a reply's `extra`, beside a digest of the API, server and model that wrote them. Where
# their order among the text and the tool calls matters, they are kept as a layout: a list in which
# the text and the calls are only slots, so that nothing is stored twice.

ORIGIN, LAYOUT = "dagflow_origin", "dagflow_layout"
Slot = dict[str, Any]  # Has `item` to send as it is, or `text` (a length), or `call`.


def origin_of(api: str, url: str, model: str) -> str:
    text = f"{api} {url} {model}".encode(errors="replace")
    return hashlib.blake2b(text, digest_size=6).hexdigest()


def parts(message: Message, origin: str) -> Iterator[tuple[Slot, str | ToolCall | None]]:
    """An assistant's turn in the order in which it was written, each part with its slot."""
    layout = message.extra.get(LAYOUT, []) if message.extra.get(ORIGIN) == origin else []
    lengths = sum(slot.get("text", 0) for slot in layout)
    calls = sum("call" in slot for slot in layout)
    if (lengths, calls) != (len(message.content), len(message.tool_calls)):  # Foreign, or edited.
        layout = [{"text": len(message.content)}, *({"call": True} for _ in message.tool_calls)]
    start, remaining = 0, iter(message.tool_calls)
    for slot in layout:
        if "item" in slot:
            yield slot, None
        elif "call" in slot:
            yield slot, next(remaining)
        elif text := message.content[start : (start := start + slot["text"])]:
            yield slot, text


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
    call_ids: ClassVar[str | None] = None  # The pattern that they must match on any server.

    def __init__(self, request: Request, form: Form) -> None:
        self.request = request
        self.form = form
        self.format = self._choose_format()
        self.error: Any = None  # One that came inside a 200.
        self.usage: Usage | None = None
        self.has_begun = self.has_shown = False
        self.ending: Literal["whole", "cut", "failed"] | None = None
        self._wrapped = False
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
        if self.ending in (None, "failed"):
            raise TransientModelError(f"{who} ended its reply early")
        extra, is_cut = self._extra, self.ending == "cut"
        # Reasoning that led to nothing whole may not be sent back.
        if not is_cut and any("item" in slot or "phase" in slot for slot in self._layout):
            extra = {LAYOUT: self._layout}
        if extra or any(call.get("extra") for call in self._calls):
            extra = {**extra, ORIGIN: self.form.origin}
        text, asked, extra = encodable(["".join(self._text), self._calls, extra])
        text = without_thinking(text)
        if not text.strip() and not asked:
            if not is_cut:
                error = TransientModelError(f"{who} sent an empty reply")
                error.is_empty_reply = True
                raise error
            text = ""
        return Message(
            content=unwrapped(text) if self._wrapped else text,
            tool_calls=tuple(ToolCall(**call) for call in asked),
            partial=is_cut,
            extra=extra,
            usage=self.usage,
        )

    def _end_with(self, reason: str, *, whole: tuple[str, ...], cut: tuple[str, ...]) -> None:
        """Only a reason that is known to mean so makes a reply whole."""
        is_cut = reason in cut or any(self._text)
        self.ending = "whole" if reason in whole else "cut" if is_cut else "failed"

    def _call_id(self, id: str | None) -> str:
        """Another provider may have written it. Every provider takes nine letters and digits."""
        id, rules = id or "", filter(None, (self.call_ids, self.form.dialect.call_ids))
        return id if all(re.fullmatch(rule, id) for rule in rules) else short_digest(id)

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
        schema, self._wrapped = rooted(schema)
        tight = strict(schema)
        return {"name": "reply", "schema": tight or schema, "strict": tight is not None}

    def _show(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError
        if text and self.form.show_text:
            self.has_shown = True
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
