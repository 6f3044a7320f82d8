"""What a running task can see of its run, and say to it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from dagflow._errors import GraphError


class Current(Protocol):
    """The attempt that is running, as `current()` gives it."""

    @property
    def node(self) -> str:
        """The node's id."""

    @property
    def attempt(self) -> int:
        """Which attempt this is, from 1."""

    @property
    def key(self) -> str:
        """An idempotency key: the same over retries and resumes, and unique to run and node."""

    @property
    def cancelled(self) -> bool:
        """Whether the result is no longer wanted. A plain function should check it and return."""

    def emit(self, data: Any) -> None:
        """Add an `emitted` event to the run."""


class Attempt:
    """The library's side of `current()`. Each driver has a subclass.

    This base serves code that runs outside any run, such as a model called directly.
    """

    __slots__ = ()

    def report(self, kind: str, data: dict[str, Any]) -> None:
        """Add an event with JSON data. `token` events are not journaled."""

    @property
    def budgeted(self) -> bool:
        """Whether the run limits tokens or cost, so that a call must cap its output."""
        return False

    async def reserve(self, tokens: int, cost: float | None) -> object:
        """Set aside the most that one model call can use, or raise `OverBudget`.

        Waits while other calls' reservations are in the way. Give the ticket to `spend`.
        """
        return None

    def spend(self, ticket: object, usage: dict[str, Any] | None) -> None:
        """Release a reservation. `usage` is the call's `usage` event, or None for no call."""

    @contextmanager
    def queueing(self) -> Iterator[None]:
        """Stop the attempt's timeout while it waits its turn for something outside the run."""
        yield

    def publish(self, item: Any) -> None:
        """Hand one JSON value, not None, to the next `part` node of this task."""

    @property
    def published(self) -> list[Any]:
        """What this node has published, earlier attempts and processes included."""
        return []


running: ContextVar[Attempt] = ContextVar("dagflow_attempt")
_OUTSIDE = Attempt()


def active() -> Attempt:
    return running.get(_OUTSIDE)


def current() -> Current:
    """Inside a task: its `node`, `attempt`, idempotency `key`, `cancelled` flag and `emit`."""
    attempt: Any = running.get(None)
    if attempt is None:
        raise GraphError("current() works only inside a running task; a flow has no attempt")
    return attempt  # type: ignore[no-any-return]
