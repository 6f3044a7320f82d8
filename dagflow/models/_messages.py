"""What goes to a model and what comes back."""

from __future__ import annotations

import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, field_validator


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


class Message(Data):
    """One turn of a conversation, and the answer of an agent or team. `str()` gives its text.

    `name` is who wrote it. `partial` means that the text was cut off or that required work is
    absent, and `missing` names the steps with no result. `details` is JSON data on how the
    answer was reached, such as the count of a vote.
    """

    content: str = ""
    role: Literal["system", "user", "assistant", "tool"] = "assistant"
    name: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    partial: bool = False
    missing: list[str] = []
    details: dict[str, Any] = {}
    extra: dict[str, Any] = {}  # Fields that the server wants back.

    def __str__(self) -> str:
        return self.content


class ToolSpec(Data):
    """A tool as a model sees it. `parameters` is a JSON schema."""

    name: str
    description: str
    parameters: dict[str, Any]


class Request(Data):
    """One call to a model.

    `output` is the JSON schema that the reply should follow. `grammar` is a tighter one, used in
    its place on servers that enforce any schema token by token. Neither is a guarantee.
    """

    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    output: dict[str, Any] | None = None
    grammar: dict[str, Any] | None = None
    max_tokens: int | None = None

    @property
    def prompt(self) -> str:
        """The text of the newest message."""
        return self.messages[-1].content if self.messages else ""


def system(text: str) -> Message:
    return Message(role="system", content=text)


def user(text: str) -> Message:
    return Message(role="user", content=text)


def instructed(messages: tuple[Message, ...], text: str) -> tuple[Message, ...]:
    """Add to the system message, since many chat templates allow only one."""
    if messages and messages[0].role == "system":
        return (system(f"{messages[0].content}\n\n{text}"), *messages[1:])
    return (system(text), *messages)
