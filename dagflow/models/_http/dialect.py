"""The form of request that one model on one server takes, learnt from its refusals."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Mapping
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
    TransientModelError,
)
from dagflow.models._json_tools import without_native_tools
from dagflow.models._messages import Request, instructed

LONGEST_WAIT = 600.0
_LONGEST_DETAIL = 20_000
_QUOTA = re.compile(r"insufficient[_ ](quota|balance|credit)|credit balance|arrearage", re.I)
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
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "invalid_request_error": 400,
    "invalid_prompt": 400,
}


class Complaint(Exception):
    """A server's answer to a failed call. `status` is None when it arrived inside a 200."""

    def __init__(self, status: int | None, body: Any, headers: Mapping[str, str]) -> None:
        if isinstance(body, list) and body:
            body = body[0]
        if isinstance(body, dict) and body.get("error"):
            body = body["error"]
        fields = body if isinstance(body, dict) else {}
        code = str(fields.get("code") or fields.get("type"))
        self.status = status or (
            int(code) if re.fullmatch("[0-9]{3}", code) else _STATUSES.get(code)
        )
        self.detail = str(body)[:_LONGEST_DETAIL]  # All that it said, for matching only.
        self._headers = headers
        self._message = str(fields.get("message") or body or "")
        # OpenRouter says only that its provider failed, and keeps the cause here.
        if isinstance(fields.get("metadata"), dict) and fields["metadata"].get("raw"):
            self._message += f": {fields['metadata']['raw']}"

    @property
    def is_about_the_request(self) -> bool:
        return self.status in (400, 404, 422)

    @property
    def context(self) -> int | None:
        """The size of the model's context, if the server stated it."""
        size = _CONTEXT_SIZE.search(self.detail)
        return int(size[1]) if size else None

    def as_error(
        self, who: str, key_variable: str, redact: Callable[[str], str], *, had_files: bool
    ) -> ModelError:
        status, detail = self.status, self.detail
        said = " ".join(redact(self._message)[:_LONGEST_DETAIL].split())[:400]
        reply = f"HTTP {status}: {said}" if status else said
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

# Reasoning counts towards a reply's cap, so a cap that dagflow chooses has to leave room for it.
FIRST_CAP = 32_768
_SMALLEST_CAP = 1024
_SCHEMAS_REMEMBERED = 200
_OPTIONAL = {  # The fields that a request can do without, and the words that refuse each.
    "temperature": re.compile("temperature"),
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
_WANTS_REASONING = re.compile(
    r"missing.{0,3}reasoning_content|reasoning_content.{0,40}(must|miss)", re.I
)
_CAP_NAMED = re.compile(r"max_(completion_|output_|new_)?tokens|output tokens|in the completion")
_CAP_TOO_HIGH = re.compile(r"too large|maximum|at most|exceed|range|less than|<=", re.I)


@dataclass(frozen=True, slots=True)
class Dialect:
    """Starts with every feature. Each change gives one up, so learning always ends."""

    responses: bool = False
    cap_field: str = "max_tokens"
    most_tokens: int | None = None  # A cap on the reply that is known to be low enough.
    dropped: frozenset[str] = frozenset()
    must_stream: bool = False
    native_tools: bool = True
    wants_reasoning: bool = False  # On every turn of the assistant's, even if it is empty.
    llama_cpp: bool = False
    # By schema, since a server that refuses one may well take another.
    formats: Mapping[str, Format] = field(default_factory=dict)

    def adapt(self, request: Request) -> Request:
        if request.output and "contentMediaType" in request.output:  # It is text, and not JSON.
            request = request.model_copy(update={"output": None})
        if not self.native_tools:
            # Given a list, a small model writes all its calls at once, and guesses their results.
            request = without_native_tools(request, one_call=self.llama_cpp)
        # Servers that enforce a schema do not show it to the model, and the others need it more.
        if request.output and not any("JSON" in message.content for message in request.messages):
            shape = _prompts.OUTPUT.format(schema=json.dumps(request.output, ensure_ascii=False))
            request = request.model_copy(update={"messages": instructed(request.messages, shape)})
        if self.most_tokens and self.most_tokens < (request.max_tokens or 0):
            request = request.model_copy(update={"max_tokens": self.most_tokens})
        return request

    def format_of(self, request: Request) -> Format:
        return self.formats.get(json.dumps(request.output), "json_schema")

    def lesson(
        self, request: Request, body: dict[str, Any], format: Format, complaint: Complaint
    ) -> dict[str, Any]:
        """The fields to change, if the complaint is about a feature that `body` used."""
        said = complaint.detail
        if _USE_RESPONSES.search(said) and "input" not in body:
            return {"responses": True}
        if "max_tokens" in body and "max_completion_tokens" in said and not _is_about_cap(said):
            return {"cap_field": "max_completion_tokens"}
        for name, refusal in _OPTIONAL.items():
            if name in body and refusal.search(said):
                return {"dropped": self.dropped | {name}}
        if "stream" not in body and _USE_STREAM.search(said):
            return {"must_stream": True}
        if _WANTS_REASONING.search(said):
            return {"wants_reasoning": True}
        if "tools" in body and _NO_TOOLS.search(said):
            return {"native_tools": False}
        if format != "prompt" and _FORMAT.search(said):
            lesser = "json_object" if format == "json_schema" else "prompt"
            recent = dict([*self.formats.items()][-_SCHEMAS_REMEMBERED:])
            return {"formats": recent | {json.dumps(request.output): lesser}}
        return {}


def lower_cap(cap: int, complaint: Complaint) -> int | None:
    """The cap to try next, if the complaint is that this one is too high."""
    too_high = cap > _SMALLEST_CAP and _is_about_cap(complaint.detail)
    return max(cap // 2, _SMALLEST_CAP) if too_high else None


def _is_about_cap(said: str) -> bool:
    return bool(_CAP_NAMED.search(said) and _CAP_TOO_HIGH.search(said))
