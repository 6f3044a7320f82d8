"""How a model call can fail, and which failures are worth another try."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from dagflow._errors import DagflowError, Severity

LONGEST_WAIT = 600.0
_QUOTA = re.compile(r"insufficient[_ ](quota|balance|credit)|credit balance|arrearage", re.I)
_OVERFLOW = re.compile(
    r"context[_ ](length|size|window)|prompt is too long|maximum model length"
    r"|input token count.*exceeds|range of input length",
    re.I,
)
_CONTEXT_SIZE = re.compile(
    r"(?:n_ctx\W+|maximum (?:context|model) length (?:is|of) |context size \()(\d+)", re.I
)


class ModelError(DagflowError):
    """A model could not be set up, or a call to it failed."""

    _severity = Severity.FINAL


class TransientModelError(ModelError):
    """The same call may well succeed later."""

    _severity = Severity.ORDINARY

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RateLimited(TransientModelError):
    """The server asks every caller to slow down."""


class BadRequest(ModelError):
    """The server does not take the request in this form. `detail` is all that it said."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class ContextOverflow(ModelError):
    """The prompt is longer than the model can read. `context` is its limit, if known."""

    def __init__(self, message: str, context: int | None = None) -> None:
        super().__init__(message)
        self.context = context


def classify(
    who: str, status: int | None, body: Any, headers: Mapping[str, str], key: str
) -> ModelError:
    """Sort a server's complaint. `status` is None when it arrived inside a 200."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    fields = body if isinstance(body, dict) else {}
    if status is None and str(fields.get("code")).isdecimal():
        status = int(fields["code"])
    detail = redact(str(body), key)
    said = " ".join(redact(str(fields.get("message") or body or ""), key).split())[:400]
    reply = f"HTTP {status}: {said}" if status else said

    if status == 402 or _QUOTA.search(detail):
        return ModelError(f"{who} is out of quota or credit; check the account ({reply})")
    if status in (401, 403):
        return ModelError(f"{who} refused the API key; set OPENAI_API_KEY or api_key= ({reply})")
    if status == 404:
        return ModelError(f"{who} was not found; check the model's name and base URL ({reply})")
    if status == 429:
        return RateLimited(f"{who} is rate limited ({reply})", _retry_after(headers))
    if status == 413 or _OVERFLOW.search(detail):
        size = _CONTEXT_SIZE.search(detail)
        message = f"the prompt is too long for {who} ({reply})"
        return ContextOverflow(message, int(size[1]) if size else None)
    if status is None or status >= 500 or status in (408, 409):
        return TransientModelError(f"{who} failed ({reply})", _retry_after(headers))
    return BadRequest(f"{who} refused the request ({reply})", detail)


def redact(text: str, key: str) -> str:
    """Servers echo keys. A very short one is a placeholder, and would match inside words."""
    return text.replace(key, "[key]") if len(key) > 5 else text


def _retry_after(headers: Mapping[str, str]) -> float | None:
    readings = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
    )
    for read in readings:
        with suppress(KeyError, ValueError):
            return min(max(0.0, read()), LONGEST_WAIT)  # type: ignore[no-untyped-call]
    return None
