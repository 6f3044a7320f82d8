"""Sorts what a server says about a failed call into the errors that the pipeline acts on."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from dagflow.models._errors import (
    BadRequest,
    ContextOverflow,
    ModelError,
    RateLimited,
    TransientModelError,
)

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
