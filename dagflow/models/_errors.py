"""How a model call can fail, and which failures are worth another try."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dagflow._errors import DagflowError, Severity

if TYPE_CHECKING:
    from dagflow.models._messages import Usage


class ModelError(DagflowError):
    """A model could not be set up, or a call to it failed. By default, that is final.

    A `transient` failure is retried, after at least `retry_after` seconds. A `rate_limited` call
    slows all the model's callers and is sent again with no retry used, for up to the model's
    `max_wait`. `usage` is what the call used before it failed.
    """

    _severity = Severity.FINAL
    transient = rate_limited = False
    retry_after: float | None = None
    usage: Usage | None = None

    def __init__(
        self,
        *args: object,
        transient: bool = False,
        retry_after: float | None = None,
        rate_limited: bool = False,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(*args)
        # Only what was given is set, so that a subclass can have other defaults.
        if transient or rate_limited:
            self._severity, self.transient = Severity.ORDINARY, True
            self.rate_limited = rate_limited
        if retry_after is not None:
            self.retry_after = retry_after
        if usage is not None:
            self.usage = usage


class TransientModelError(ModelError):
    """The same call may well succeed later."""

    is_empty_reply = False

    _severity = Severity.ORDINARY
    transient = True


class RateLimited(TransientModelError):
    """The server asks every caller to slow down."""

    rate_limited = True


class BadRequest(ModelError):
    """The server does not take the request in this form."""


class SafetyStop(ModelError):
    """The provider has stopped the conversation, and asks that nothing more be done for it."""

    _severity, _code = Severity.FATAL, "safety_stop"


class ContextOverflow(ModelError):
    """The prompt is longer than the model can read. `context` is its limit in tokens, if known.

    An agent then condenses its inputs and tool results, and asks again.
    """

    def __init__(self, message: str, context: int | None = None) -> None:
        super().__init__(message)
        self.context = context


def is_transient(error: BaseException) -> bool:
    return error.transient if isinstance(error, ModelError) else isinstance(error, TimeoutError)
