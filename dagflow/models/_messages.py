"""What goes to a model and what comes back."""

from __future__ import annotations

import json
import operator
from collections.abc import Iterator
from itertools import chain
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, field_validator

from dagflow.models._file import File


class Data(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ToolCall(Data):
    """A model's wish to run a tool. `arguments` is JSON text, as written; a dict is converted."""

    name: str
    arguments: str = "{}"
    id: str = ""
    extra: dict[str, Any] = {}  # Fields that the server wants back.

    @field_validator("arguments", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class Usage(Data):
    """What one call used, as a `Model` reports it with its reply or its error.

    `input_tokens` includes those that were read from or written to the provider's cache, and
    `output_tokens` includes reasoning. `cost`, in US dollars, takes the place of the price that
    the tokens would give. `model` is the exact version that answered, for traces.
    """

    input_tokens: NonNegativeInt = 0
    output_tokens: NonNegativeInt = 0
    cache_read_tokens: NonNegativeInt = 0
    cache_write_tokens: NonNegativeInt = 0
    cost: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    model: str | None = None


class Message(Data):
    """One turn of a conversation, and the answer of an agent or team. `str()` gives its text.

    `name` is who wrote it. `partial` means that the text was cut off or that required work is
    absent, and `missing` names the steps with no result. `details` is JSON data on how the
    answer was reached, such as the count of a vote. `files` go to the model with the text.
    `usage` is for a `Model` to fill in; it moves to the run's count before anyone sees the reply.
    """

    # Remembered by `_tokens`. A slot is not compared, copied or stored.
    __slots__ = ("_estimate", "_most")

    content: str = ""
    role: Literal["system", "user", "assistant", "tool"] = "assistant"
    name: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    partial: bool = False
    missing: list[str] = []
    details: dict[str, Any] = {}
    extra: dict[str, Any] = {}  # Fields that the server wants back.
    # These are left out when empty, so that other messages are stored as they always were.
    files: tuple[File, ...] = Field(default=(), exclude_if=operator.not_)
    usage: Usage | None = Field(default=None, exclude_if=operator.not_)

    def __str__(self) -> str:
        return self.content


class ToolSpec(Data):
    """A tool as a model sees it. `parameters` is a JSON schema."""

    name: str
    description: str
    parameters: dict[str, Any]


class Request(Data):
    """One call to a model.

    `output` is the JSON schema that the reply should follow. One with a `contentMediaType` asks for
    plain text of that type, as a planner's does. `grammar` is for llama.cpp, which enforces it
    token by token: a tighter schema, or GBNF text. Neither is a guarantee.
    """

    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    output: dict[str, Any] | None = None
    grammar: dict[str, Any] | str | None = None
    max_tokens: int | None = None

    @property
    def prompt(self) -> str:
        """The text of the newest message."""
        return self.messages[-1].content if self.messages else ""


def system(text: str) -> Message:
    return Message(role="system", content=text)


def user(text: str, files: tuple[File, ...] = ()) -> Message:
    return Message(role="user", content=text, files=files)


def files_of(request: Request) -> Iterator[File]:
    return chain.from_iterable(filter(None, map(operator.attrgetter("files"), request.messages)))


def with_files_from_user(request: Request) -> Request:
    """No API takes files in the instructions or an answer, so they join the user's next turn."""
    if not any(files_of(request)):
        return request
    messages = []
    carried: tuple[File, ...] = ()
    files: tuple[File, ...]
    for message in request.messages:
        if message.role in ("system", "assistant"):
            files, carried = (), carried + message.files
        else:
            files, carried = carried + message.files, ()
        changed = len(files) != len(message.files)
        messages.append(message.model_copy(update={"files": files}) if changed else message)
    return request.model_copy(update={"messages": tuple(messages)})


def instructed(messages: tuple[Message, ...], text: str) -> tuple[Message, ...]:
    """Add to the system message, since many chat templates allow only one."""
    if messages and messages[0].role == "system":
        return (system(f"{messages[0].content}\n\n{text}"), *messages[1:])
    return (system(text), *messages)
