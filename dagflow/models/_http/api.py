"""What the three HTTP APIs share: how one request is to be written, and its reply so far."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from dagflow.models._errors import ModelError, TransientModelError
from dagflow.models._file import File
from dagflow.models._http.dialect import Dialect, Format
from dagflow.models._json_text import without_thinking
from dagflow.models._json_tools import closed_object
from dagflow.models._messages import Message, Request, ToolCall, Usage
from dagflow.models._meter import stream_text
from dagflow.models._providers import is_closed

# A provider's private fields, such as signed reasoning, which go back only to that provider. They
# are kept in a reply's `extra`, beside a digest of the API, server and model that wrote them. Where
# their order among the text and the tool calls matters, they are kept as a layout: a list in which
# the text and the calls are only slots, so that nothing is stored twice.

ORIGIN, LAYOUT = "dagflow_origin", "dagflow_layout"
Slot = dict[str, Any]  # Has `item` to send as it is, or `text` (a length), or `call`.

_REFUSED = re.compile(
    r"reasoning_(content|details)|extra_content|encrypted.content|thinking.{0,30}block"
    r"|of type .{1,2}reasoning|item with id",
    re.I,
)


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


def without_refused(request: Request, complaint: str) -> Request | None:
    """The request with no private fields, if it had some and the complaint is about them.

    Signed reasoning is refused once the instructions, tools or earlier turns have changed.
    """
    if not _REFUSED.search(complaint):
        return None
    messages = tuple(map(_public, request.messages))
    return (
        None if messages == request.messages else request.model_copy(update={"messages": messages})
    )


def _public(message: Message) -> Message:
    calls = tuple(call.model_copy(update={"extra": {}}) for call in message.tool_calls)
    return message.model_copy(update={"extra": {}, "tool_calls": calls})


# Rewrites a JSON schema for the strict modes of hosted models. They want an object at the root,
# every object closed with all its properties required, and a type for every value. Whatever follows
# the strict schema also follows the original, once unwrapped.

_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_LEFT_OUT = {"default", "discriminator", "examples", "uniqueItems", "$schema"}
_IMPOSSIBLE = {"allOf", "not", "if", "prefixItems", "patternProperties", "propertyNames"}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


class _NotStrict(Exception):
    pass


def rooted(schema: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """The schema with an object at its root, and whether the value had to be wrapped in one."""
    definitions = {"$defs": schema["$defs"]} if schema.get("$defs") else {}
    root = {key: value for key, value in schema.items() if key != "$defs"}
    root = schema.get("$defs", {}).get(str(root.get("$ref")).removeprefix("#/$defs/"), root)
    if root.get("type") == "object":
        return root | definitions, False
    return closed_object(value=root) | definitions, True


def unwrapped(text: str) -> str:
    with suppress(ValueError, RecursionError):
        if isinstance(data := json.loads(text), dict) and data.keys() == {"value"}:
            return json.dumps(data["value"], ensure_ascii=False)
    return text


def strict(schema: dict[str, Any]) -> dict[str, Any] | None:
    """None if it has no strict form, as with a dict of any keys or a value of any type."""
    try:
        return _strict(schema)
    except _NotStrict:
        return None


def _strict(schema: Any) -> dict[str, Any]:
    if not isinstance(schema, dict) or schema.keys() & _IMPOSSIBLE:
        raise _NotStrict
    if "$ref" in schema:  # It may have nothing beside it.
        return {"$ref": schema["$ref"]}
    made = {key: value for key, value in schema.items() if key not in _LEFT_OUT}
    if made.get("format") not in _FORMATS:
        made.pop("format", None)
    if "$defs" in made:
        made["$defs"] = {name: _strict(each) for name, each in made["$defs"].items()}
    if choices := made.pop("oneOf", None) or made.get("anyOf"):
        return made | {"anyOf": [_strict(choice) for choice in choices]}
    if "type" not in made:
        values = [made["const"]] if "const" in made else made.get("enum", ())
        kinds = {_TYPES.get(type(value)) for value in values}
        if len(kinds) != 1 or None in kinds:
            raise _NotStrict
        made["type"] = kinds.pop()
    if "array" in made["type"]:
        made["items"] = _strict(made.get("items"))
    if "object" in made["type"]:
        made |= _closed(made)
    return made


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    properties = schema.get("properties", {})
    if schema.get("additionalProperties", not properties) is not False:
        raise _NotStrict
    for name, each in properties.items():
        if name not in schema.get("required", ()) and not _can_say_nothing(each):
            raise _NotStrict  # The model would have to make a value up.
    return {
        "properties": {name: _strict(each) for name, each in properties.items()},
        "required": list(properties),
        "additionalProperties": False,
    }


def _can_say_nothing(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    empty = schema.get("type") in ("array", "null")
    return empty or "default" in schema or any(map(_can_say_nothing, schema.get("anyOf", ())))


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
            content=unwrapped(text) if self._wrapped else text,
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
        schema, self._wrapped = rooted(schema)
        tight = strict(schema)
        return {"name": "reply", "schema": tight or schema, "strict": tight is not None}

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
