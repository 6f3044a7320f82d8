"""The form of request that one model on one server takes, and what its refusals mean.

`_providers` declares what is known. For any other server, a refusal suggests what to try next.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from dagflow.models import _prompts
from dagflow.models._errors import (
    BadRequest,
    ContextOverflow,
    ModelError,
    RateLimited,
    SafetyStop,
    TransientModelError,
)
from dagflow.models._http.schemas import with_plain_tools
from dagflow.models._json_tools import without_native_tools
from dagflow.models._messages import Message, Request, instructed
from dagflow.models._options import EFFORTS

LONGEST_WAIT = 600.0
_LONGEST_DETAIL = 20_000
_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credit)|credit balance|arrearage|spend_limit_reached"
    r"|API usage limits",
    re.I,
)
# DashScope words its limit of tokens a minute as an empty account, but links to this anchor.
_THROTTLE = re.compile(r"#token-limit")
_OVERFLOW = re.compile(
    r"context[_ ](length|size|window|limit)|prompt is too long|maximum model length"
    r"|input token count.{0,40}exceeds|range of input length",
    re.I,
)
_CONTEXT_SIZE = re.compile(
    r"(?:n_ctx\W+|maximum (?:context|model) length (?:is|of) |context size \(|tokens > )(\d{1,9})",
    re.I,
)
_RETRY_DELAY = re.compile(r"retryDelay\W+([\d.]+)s")
_BAD_SAMPLE = re.compile(r"tool_use_failed|json_validate_failed")
_NO_FILES = re.compile(
    r"(image|vision|multi-?modal|pdf|file|document).{0,40}(not |un|only )(support|allow)"
    r"|(not support|unsupported|no endpoints found that support|unknown variant)"
    r".{0,30}(image|vision|pdf|file|content\[\]\.type)|not a multi-?modal",
    re.I,
)
# An error inside a stream has no status of its own, so its type stands in.
_STATUSES = {
    429: re.compile("rate_limit"),
    400: re.compile("^invalid_|policy|image|_mismatch"),
}


class Complaint(Exception):
    """A server's answer to a failed call. `status` is None when it arrived inside a 200."""

    def __init__(self, status: int | None, body: Any, headers: Mapping[str, str]) -> None:
        if isinstance(body, list) and body:
            body = body[0]
        if isinstance(body, dict) and body.get("error"):
            body = body["error"]
        fields = body if isinstance(body, dict) else {}
        self._code = code = str(fields.get("code") or fields.get("type"))
        implied = next((number for number, words in _STATUSES.items() if words.search(code)), None)
        self.status = status or (int(code) if re.fullmatch("[0-9]{3}", code) else implied)
        self.detail = str(body)[:_LONGEST_DETAIL]  # All that it said, for matching only.
        self._headers = headers
        self.message = str(fields.get("message") or body or "")
        # OpenRouter says only that its provider failed, and keeps the cause here.
        if isinstance(fields.get("metadata"), dict) and fields["metadata"].get("raw"):
            self.message += f": {fields['metadata']['raw']}"

    @property
    def is_about_the_request(self) -> bool:
        return self.status in (400, 404, 422) and "policy" not in self._code

    @property
    def context(self) -> int | None:
        """The size of the model's context, if the server stated it."""
        size = _CONTEXT_SIZE.search(self.detail)
        return int(size[1]) if size else None

    def as_error(
        self, who: str, key_variable: str, redact: Callable[[str], str], *, had_files: bool
    ) -> ModelError:
        status, detail = self.status, self.detail
        said = " ".join(redact(self.message)[:_LONGEST_DETAIL].split())[:400]
        reply = f"HTTP {status}: {said}" if status else said
        if self._code == "misalignment_policy_violation":
            return SafetyStop(
                f"{who} was stopped by its provider's safety check; review what the run has done "
                f"before you try it again ({reply})"
            )
        if status == 402 or (_QUOTA.search(detail) and not _THROTTLE.search(detail)):
            return ModelError(f"{who} is out of quota or credit; check the account ({reply})")
        if status in (401, 403):
            return ModelError(
                f"{who} refused the API key; set {key_variable} or api_key= ({reply})"
            )
        if had_files and _NO_FILES.search(detail):
            return ModelError(f"{who} cannot read this type of file; use another model ({reply})")
        if status == 404:
            return ModelError(f"{who} was not found; check the model's name and base URL ({reply})")
        # A request that is larger than a whole minute's quota would be refused for ever.
        too_large = status == 413 or (status == 429 and "Request too large" in detail)
        if status == 429 and not too_large:
            return RateLimited(f"{who} is rate limited ({reply})", retry_after=self._wait())
        if _BAD_SAMPLE.search(detail):
            return TransientModelError(f"{who} wrote a reply that it could not read ({reply})")
        if too_large or _OVERFLOW.search(detail):
            return ContextOverflow(f"the prompt is too long for {who} ({reply})", self.context)
        if status is None or status >= 500 or status in (408, 409):
            return TransientModelError(f"{who} failed ({reply})", retry_after=self._wait())
        return BadRequest(f"{who} refused the request ({reply})")

    def _wait(self) -> float | None:
        headers = self._headers
        readings: tuple[Callable[[], float], ...] = (
            lambda: float(headers["retry-after-ms"]) / 1000,
            lambda: float(headers["retry-after"]),
            lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
            lambda: float(_RETRY_DELAY.findall(self.detail)[0]),  # Gemini's is in the body.
        )
        for read in readings:
            with suppress(LookupError, ValueError):
                return min(max(0.0, read()), LONGEST_WAIT)
        return None


Format = Literal["json_schema", "json_object", "prompt"]
Lesson = dict[str, Any]  # Fields of a `Dialect`.
FOR_ONE_CALL = ("cap", "sends_private")  # These depend on the prompt, so they are not remembered.

# Reasoning counts towards a reply's cap, so a cap that dagflow chooses has to leave room for it.
FIRST_CAP = 32_768
_SMALLEST_CAP = 1024
_SCHEMAS_REMEMBERED = 200
_OPTIONAL = {  # The fields that a request can do without, and the words that refuse each.
    "temperature": re.compile(r"\btemperature\b"),
    "stream_options": re.compile("stream_options"),
    "grammar": re.compile("grammar"),
    "include": re.compile(r"['\"`]include['\"`]|Encrypted content is not supported"),
}
_FORMAT = re.compile(
    r"response_format|json_schema|json_object|json mode|schema|grammar|(text|output)\w*\.format"
    r"|output.format",
    re.I,
)
_NO_TOOLS = re.compile(
    r"not support (tools|function)|(tools?|function calling).{0,20}(not supported|unsupported)"
    r"|enable-auto-tool-choice|--jinja|no endpoints found that support tool",
    re.I,
)
_USE_RESPONSES = re.compile(r"v1/responses|not a chat model", re.I)
_USE_STREAM = re.compile(r"non-streaming|only supports? stream|stream=false", re.I)
_NO_STREAM = re.compile(r"verified to stream|'param': 'stream'|not support.{0,20}stream", re.I)
_HABITS: dict[str, Lesson] = {  # The words in which a server, or a proxy before it, shows each.
    r"missing.{0,3}reasoning_content|reasoning_content.{0,40}(must|miss)": {
        "wants_reasoning": True
    },
    r"missing.{0,5}thought_signature": {"wants_signatures": True},
    r"content part type: file": {"pdf_as_image": True},
    r"property keys should match": {"ascii_arguments": True},
    r"tool call id was|(call_id|calls\[\d+\]\.id)\W+string too long": {
        "call_ids": "[a-zA-Z0-9]{9}"
    },
    # Signed reasoning is refused once the instructions, tools or earlier turns have changed.
    r"reasoning_(content|details)|extra_content|encrypted.content|thinking.{0,30}block"
    r"|of type .{1,2}reasoning|item with id": {"sends_private": False},
}
_THINKING_OFF = re.compile(r"thinking.{1,20}(disabled|between_tools)")
_CAP_NAMED = re.compile(r"max_(completion_|output_|new_)?tokens|output tokens|in the completion")
_CAP_TOO_HIGH = re.compile(r"too large|maximum|at most|exceed|range|less than|<=", re.I)


@dataclass(frozen=True, slots=True)
class Dialect:
    """By default, it has every feature and no quirk."""

    responses: bool = False
    stream: bool | None = None  # None streams only if someone wants the pieces.
    cap_field: str = "max_tokens"
    most_tokens: int | None = None  # A cap on the reply that is known to be low enough.
    cap: int | None = None  # One that leaves room for this prompt.
    dropped: frozenset[str] = frozenset()
    native_tools: bool = True
    ascii_arguments: bool = False
    call_ids: str | None = None  # The pattern that they must match.
    sends_private: bool = True
    wants_reasoning: bool = False  # On every turn of the assistant's, even if it is empty.
    wants_signatures: bool = False  # On every turn with tool calls.
    pdf_as_image: bool = False
    thinking_off: str | None = "disabled"  # None if the model always thinks.
    efforts: Mapping[str, str] = field(default_factory=dict)  # What to send for each that it lacks.
    llama_cpp: bool = False
    best_format: Format = "json_schema"
    # By schema, since a server that refuses one may well take another.
    formats: Mapping[str, Format] = field(default_factory=dict)

    def adapt(self, request: Request) -> Request:
        if request.output and "contentMediaType" in request.output:  # It is text, and not JSON.
            request = request.model_copy(update={"output": None})
        if not self.native_tools:
            # Given a list, a small model writes all its calls at once, and guesses their results.
            request = without_native_tools(request, one_call=self.llama_cpp)
        elif request.tools and not self.llama_cpp:  # That one enforces any schema as it stands.
            request = with_plain_tools(request, ascii_names=self.ascii_arguments)
        if not self.sends_private:
            request = request.model_copy(update={"messages": (*map(_public, request.messages),)})
        # Servers that enforce a schema do not show it to the model, and the others need it more.
        if request.output and not any("JSON" in message.content for message in request.messages):
            shape = _prompts.OUTPUT.format(schema=json.dumps(request.output, ensure_ascii=False))
            request = request.model_copy(update={"messages": instructed(request.messages, shape)})
        if (cap := self.cap or self.most_tokens) and cap < (request.max_tokens or 0):
            request = request.model_copy(update={"max_tokens": cap})
        return request

    def format_of(self, request: Request) -> Format:
        return self.formats.get(json.dumps(request.output), self.best_format)

    def lessons(
        self, complaint: Complaint, request: Request, format: Format, effort: str | None
    ) -> Iterator[Lesson]:
        """The changes that may answer the complaint, the likeliest and smallest first."""
        said = complaint.detail
        is_about_cap = _CAP_NAMED.search(said) and _CAP_TOO_HIGH.search(said)
        if _USE_RESPONSES.search(said):
            yield {"responses": True}
        if "max_completion_tokens" in said and not is_about_cap:
            yield {"cap_field": "max_completion_tokens"}
        yield from ({"dropped": frozenset([n])} for n, no in _OPTIONAL.items() if no.search(said))
        if _USE_STREAM.search(said):
            yield {"stream": True}
        elif _NO_STREAM.search(said):
            yield {"stream": False}
        yield from (habit for words, habit in _HABITS.items() if re.search(words, said, re.I))
        if _THINKING_OFF.search(said):
            yield from ({"thinking_off": "between_tools"}, {"thinking_off": None})
        if effort and (sent := self.efforts.get(effort, effort)) != "medium":
            at = EFFORTS.index(sent)
            nearer = EFFORTS[at + (1 if at < EFFORTS.index("medium") else -1)]
            if re.search(rf"not support[a-z ]*\W{{1,3}}{sent}\b", said):
                yield {"efforts": {effort: nearer}}
        if _NO_TOOLS.search(said):
            yield {"native_tools": False}
        if format != "prompt" and _FORMAT.search(said):
            for lesser in ("json_object", "prompt"):
                yield {"formats": {json.dumps(request.output): lesser}}
        cap = request.max_tokens or 0
        while is_about_cap and cap > _SMALLEST_CAP:
            cap = max(cap // 2, _SMALLEST_CAP)
            most = max(cap, (complaint.context or 0) // 2)
            yield {"cap": cap, "most_tokens": min(most, self.most_tokens or most)}


def combined(*lessons: Lesson) -> Lesson:
    """Sets and tables grow. For any other field, the last lesson holds."""
    whole: Lesson = {}
    for name, value in (pair for lesson in lessons for pair in lesson.items()):
        if isinstance(value, dict):
            value = dict([*(whole.get(name, {}) | value).items()][-_SCHEMAS_REMEMBERED:])
        whole[name] = value.union(whole.get(name, ())) if isinstance(value, frozenset) else value
    return whole


def _public(message: Message) -> Message:
    calls = tuple(call.model_copy(update={"extra": {}}) for call in message.tool_calls)
    return message.model_copy(update={"extra": {}, "tool_calls": calls})
