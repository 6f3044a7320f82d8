"""What a running task can see of its run, and say to it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from dagflow._errors import GraphError, NeedsJournal

if TYPE_CHECKING:
    from dagflow._graph.calling import Member
    from dagflow._history.events import Asked
    from dagflow._history.requests import Exchange
    from dagflow._journal.store import Claim, Store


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

    @property
    def deps(self) -> Any:
        """What the run was given as `deps=`, or None. It is never stored or shown to a model."""

    def report_usage(
        self,
        model: str,
        *,
        input_tokens: int = 0,
        output_tokens: int = 0,
        cost: float | None = None,
        calls: int = 1,
    ) -> None:
        """Count model calls that the task made outside dagflow, as through another library."""


class JournalPlace(NamedTuple):
    """Where a running task is recorded."""

    store: Store
    claim: Claim
    run: int
    flow: str  # The id of the flow that built the task.
    user: str | None
    fork_of: str | None  # The run that it reuses.


class Attempt:
    """The library's side of `current()`. Each driver has a subclass.

    This base serves code that runs outside any run, such as a model called directly.
    """

    __slots__ = ()

    def report(self, kind: str, data: dict[str, Any]) -> None:
        """Add an event with JSON data. `token` events are not journaled."""

    def withdraw(self, problem: str) -> None:
        """Take back the tokens that this attempt has streamed, if there are any."""

    def asked(self, data: Asked, exchange: Exchange) -> None:
        """Record a call to a model, once it has ended."""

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

    def report_usage(
        self,
        model: str,
        *,
        input_tokens: int = 0,
        output_tokens: int = 0,
        cost: float | None = None,
        calls: int = 1,
    ) -> None:
        counts = {"input_tokens": input_tokens, "output_tokens": output_tokens, "calls": calls}
        priced = cost is None or (isinstance(cost, int | float) and 0 <= cost < math.inf)
        counted = all(type(count) is int and count >= 0 for count in counts.values())
        if not (isinstance(model, str) and counted and priced):
            raise GraphError(
                "report_usage takes a model's name, whole numbers of tokens and calls, and a cost "
                f"in dollars or None, not {model!r}, {counts} and {cost!r}"
            )
        self.spend(None, {"model": model, **counts, "cost": cost})

    def journal(self, purpose: str) -> JournalPlace:
        """`purpose` names what needs a journal, for the error if there is none."""
        raise NeedsJournal(f"{purpose} is kept in a journal, and this run has none; pass journal=")

    @property
    def source(self) -> str | None:
        """The task whose result led to this one's being built, if that is known here."""
        return None

    @property
    def shared(self) -> dict[Any, Any]:
        """What the attempts of one run may keep for each other."""
        return {}

    async def in_batch(self, member: Member) -> Any:
        """The result for one item of a task with `batch=`."""
        return (await member.call_with([member.args[member.place]]))[0]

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
    """Inside a task: its `node`, `attempt`, idempotency `key`, `deps`, `emit` and more."""
    attempt: Any = running.get(None)
    if attempt is None:
        raise GraphError("current() works only inside a running task; a flow has no attempt")
    return attempt  # type: ignore[no-any-return]


acting_user: ContextVar[str | None] = ContextVar("dagflow_by", default=None)  # From a login.
