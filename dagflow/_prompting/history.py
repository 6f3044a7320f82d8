"""A caller's own record of a conversation, as `Message`s that every provider takes."""

from __future__ import annotations

import mimetypes
from base64 import b64decode
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, ValidationError

from dagflow._errors import GraphError
from dagflow._prompting import prompts
from dagflow._prompting.text import clip, complaint, render, to_text
from dagflow.models import Message, ToolCall
from dagflow.models._file import File, media_type_of
from dagflow.models._messages import user

_ROLES = {"developer": "system", "function": "tool"}
_SAYING = ("content", "tool_calls", "function_call", "refusal")
_WANTED_BACK = ("reasoning_content", "reasoning_details", "extra_content")


def message_of(given: Any) -> Message:
    """Reads dagflow's format, or that of OpenAI's chat completions. Raises ValueError."""
    with suppress(ValidationError):
        return Message.model_validate(given)
    fields = _fields(given, "a message")
    if "role" not in fields or not any(key in fields for key in _SAYING):
        raise ValueError(f"a message needs role and content, and this one has {[*fields]}")
    role = str(fields["role"])
    text, files = _content(fields.get("content"))
    calls = fields.get("tool_calls") or []
    attached = fields.get("files") or []
    if not (isinstance(calls, list | tuple) and isinstance(attached, list | tuple)):
        raise ValueError("tool_calls and files must be lists")
    if older := fields.get("function_call"):  # In the format before tools, a name is the only id.
        calls = [{"function": older, "id": _fields(older, "function_call").get("name")}]
    try:
        return Message(
            role=_ROLES.get(role, role),  # type: ignore[arg-type]
            content=text or fields.get("refusal") or "",
            name=fields.get("name"),
            tool_calls=tuple(map(_call, calls)),
            tool_call_id=fields.get("name" if role == "function" else "tool_call_id"),
            files=(*files, *attached),
            extra=_wanted_back(fields),
        )
    except ValidationError as error:
        raise ValueError(complaint(error)) from None


def _fields(given: Any, what: str) -> Mapping[str, Any]:
    """The objects of OpenAI's SDK are pydantic models."""
    if isinstance(given, BaseModel):
        return dict(given)
    if not isinstance(given, Mapping):
        raise ValueError(f"{what} must be a dict, not {type(given).__name__}")
    return given


def _wanted_back(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Some servers refuse a conversation that lacks the reasoning which they sent with it."""
    return {key: fields[key] for key in _WANTED_BACK if fields.get(key)}


def _call(given: Any) -> ToolCall:
    call = _fields(given, "a tool call")
    function = _fields(call.get("function") or call, "a tool call's function")
    if not function.get("name"):
        raise ValueError('a tool call needs "function": {"name": ..., "arguments": ...}')
    return ToolCall(
        name=function["name"],
        arguments=function.get("arguments") or "{}",
        id=call.get("id") or "",
        extra=_wanted_back(call),
    )


def _content(content: Any) -> tuple[str, list[File]]:
    if content is None or isinstance(content, str):
        return content or "", []
    if not isinstance(content, list | tuple):
        raise ValueError(f"content must be text or a list of parts, not {type(content).__name__}")
    parts = [*map(_part, content)]
    text = "\n".join(part for part in parts if isinstance(part, str))
    return text, [part for part in parts if isinstance(part, File)]


def _part(given: Any) -> str | File:
    if isinstance(given, str | File):
        return given
    part = _fields(given, "a part of the content")
    if isinstance(text := part.get("text", part.get("refusal")), str):
        return text
    if image := part.get("image_url"):
        return _file(image if isinstance(image, str) else _fields(image, "image_url").get("url"))
    if (file := _fields(part.get("file") or part, "file")).get("file_data"):
        return _file(file["file_data"], file.get("filename"))
    raise ValueError(
        f"a part of type {part.get('type')!r} cannot be read; give text, an image_url, or a file "
        "with file_data"
    )


def _file(source: Any, name: Any = None) -> File:
    """Never a path, since a history may come from a client of the service."""
    try:
        if isinstance(source, str) and source.startswith(("http://", "https://")):
            # The provider fetches it, and needs only to know that it is an image.
            kind = mimetypes.guess_type(urlsplit(source).path)[0] or ""
            return File(source, media_type=kind if kind.startswith("image/") else "image/jpeg")
        head, _, encoded = str(source).rpartition(";base64,")
        data = b64decode("".join(encoded.split()), validate=True)
        kind = media_type_of(data) or head.removeprefix("data:")
        return File(data, media_type=kind or None, name=name)
    except (ValueError, GraphError) as error:
        raise ValueError(
            f"an image or file needs an http(s) URL, or a data: URL in base64 ({error})"
        ) from None


def paired(messages: Iterable[Message]) -> tuple[Message, ...]:
    """Providers refuse a call with no reply and a reply with no call, which trimming leaves.

    The first gets a reply that says so. The second is quoted in a turn of the user's.
    """
    mended: list[Message] = []
    calls: Sequence[ToolCall] = ()
    replies: list[Message] = []
    for message in messages:
        if message.role == "tool":
            replies.append(message)
            continue
        if calls or replies:
            mended += _answering(calls, replies)
        mended.append(message)
        calls, replies = message.tool_calls, []
    return (*mended, *_answering(calls, replies))


def _answering(calls: Sequence[ToolCall], replies: list[Message]) -> list[Message]:
    spare, answers = [*replies], []
    for call in calls:
        # With no ids, replies come in the order of the calls.
        fits = (r for r in spare if r.tool_call_id == call.id or not (r.tool_call_id and call.id))
        if reply := next(fits, None):
            spare.remove(reply)
        answers.append(reply or _no_reply(call))
    if spare:
        return [*answers, _quoted(spare)]
    return replies if len(replies) == len(calls) else answers


def _no_reply(call: ToolCall) -> Message:
    return Message(role="tool", content=prompts.NO_RESULT, name=call.name, tool_call_id=call.id)


def _quoted(replies: list[Message]) -> Message:
    results = "\n\n".join(render({reply.name or "tool": to_text(reply)}) for reply in replies)
    files = tuple(file for reply in replies for file in reply.files)
    return user(prompts.EARLIER_RESULTS.format(results=results), files)


T = TypeVar("T")
History = Sequence[Message | Mapping[str, Any] | BaseModel]


def in_order(what: str, things: Iterable[T]) -> tuple[T, ...]:
    if isinstance(things, set | frozenset):
        raise GraphError(f"{what} must be a list: a set's order would change on a resume")
    if isinstance(things, str | BaseModel) or not isinstance(things, Iterable):
        raise GraphError(f"{what} must be a list, not {clip(repr(things), 80)}")
    return tuple(things)


def messages_of(history: History | None) -> tuple[Message, ...]:
    messages = []
    for position, given in enumerate(in_order("history", history or ())):
        try:
            messages.append(message_of(given))
        except ValueError as error:
            raise GraphError(
                "history takes Messages, or dicts with role and content as OpenAI's chat messages "
                f"have: history[{position}]: {error}"
            ) from None
    return paired(messages)
