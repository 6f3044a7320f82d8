"""One call's place in the run's budget, and the count of what it used.

A call reserves the most that it can use before it is sent. If it turns out to call other models,
it gives the reservation back, and those calls count in its place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from dagflow._context import active
from dagflow._errors import OverBudget
from dagflow._history.events import Asked
from dagflow._history.fold import usage_data
from dagflow._history.requests import Exchange
from dagflow.models import _tokens
from dagflow.models._messages import Message, Request, Usage

T = TypeVar("T")

_SMALLEST_CAP = 64
_NOTHING = Usage()
_CACHE_COUNTS = {"cache_read_tokens", "cache_write_tokens"}

text_listener: ContextVar[Callable[[str], None] | None] = ContextVar("text", default=None)
# Gets how many tokens of a prompt the server has read, and how many it has to read.
reading_listener: ContextVar[Callable[[int, int], None] | None] = ContextVar("read", default=None)
meter_listener: ContextVar[Callable[[Meter], None] | None] = ContextVar("meter", default=None)
open_meter: ContextVar[Meter | None] = ContextVar("open_meter", default=None)


@contextmanager
def listening(listener: ContextVar[T | None], callback: T) -> Iterator[None]:
    token = listener.set(callback)
    try:
        yield
    finally:
        listener.reset(token)


def stream_text(text: str) -> None:
    """Pass on a piece of a reply as it is written."""
    if meter := open_meter.get():
        meter.streamed = True
    active().report("token", {"text": text})
    if listener := text_listener.get():
        listener(text)


def take_over(request: Request) -> Request:
    """If this call is made by another model's `complete`, have that one step aside."""
    wrapper = open_meter.get()
    return wrapper.hand_over(request) if wrapper else request


class Meter:
    """`request` is the one to send: under a budget, it has a cap on the reply."""

    def __init__(self, name: str, price: Callable[[Usage], float | None], request: Request) -> None:
        self.request = request
        self.usage: Usage | None = None
        self.streamed = False
        self.reply: Message | None = None
        self.error: str | None = None
        self.counts = True  # False if the provider turned it away, or other models did the work.
        self._name = name
        self._price = price
        self._attempt = active()
        self._ticket: object = None
        self._reserved: Usage | None = None
        self._own_cap: int | None = None
        self._squeezed = False

    @property
    def tokens(self) -> int:
        return self.usage.input_tokens + self.usage.output_tokens if self.usage else 0

    async def reserve(self, first_cap: int) -> None:
        """A request with no cap gets the largest that the budget can pay for, up to `first_cap`."""
        attempt, given = self._attempt, self.request.max_tokens
        if not attempt.budgeted:
            self._ticket = await attempt.reserve(0, 0.0)
            return
        most, cap = _tokens.most_input(self.request), given or first_cap
        while True:
            try:
                cost = self._most_cost(most, cap)
                self._ticket = await attempt.reserve(most + cap, cost)
                self._reserved = Usage(input_tokens=most, output_tokens=cap, cost=cost)
                break
            except OverBudget:
                if given or cap <= _SMALLEST_CAP:
                    raise
                cap //= 2
        if not given:
            self._own_cap, self._squeezed = cap, cap < first_cap
            self.request = self.request.model_copy(update={"max_tokens": cap})

    def _most_cost(self, read: int, cap: int) -> float | None:
        """Writing to a provider's cache may cost more than plain input, or nothing."""
        plain, cached = (
            self._price(Usage(input_tokens=read, output_tokens=cap, cache_write_tokens=written))
            for written in (0, read)
        )
        return None if plain is None else max(plain, cached or 0)

    def hand_over(self, request: Request) -> Request:
        """Make way for a call of another model, which picks its own cap if this one was ours."""
        if self._attempt is not active():  # It belongs to a run that was started inside this call.
            return request
        ticket, self._ticket, self.counts = self._ticket, None, False
        self._attempt.spend(ticket, None)
        if self._own_cap and request.max_tokens == self._own_cap:
            return request.model_copy(update={"max_tokens": None})
        return request

    def read(self, reply: Message) -> Message:
        """Take the reply's usage off it, or guess if it has none."""
        self.usage = reply.usage
        if self.usage is not None:
            reply = reply.model_copy(update={"usage": None})
        elif self.counts:
            self.usage = guess_usage(self.request, reply)
        self.reply = reply
        if not (reply.partial and self.counts and self.usage):
            return reply
        if self._squeezed:
            raise OverBudget(
                f"the budget left {self._name} only {self._own_cap} tokens, "
                "which cut off its reply; go on with a larger budget"
            )
        self._attempt.report("truncated", {"model": self._name, "tokens": self.usage.output_tokens})
        return reply

    def cut_off(self) -> None:
        """The reply was lost, so its bill is unknown. A budget counts the most that it can be."""
        self.usage = self._reserved

    def close(self, provider: str) -> None:
        """Record the call, failed or not, and release its reservation."""
        ticket, self._ticket = self._ticket, None
        if self.streamed and self.reply is None:
            self._attempt.withdraw("its model's reply broke off")
        if not self.counts and self.usage is None:
            return self._attempt.spend(ticket, None)
        used = self.usage or _NOTHING
        cost = used.cost if used.cost is not None else self._price(used) if self.tokens else 0.0
        data: dict[str, Any] = usage_data(self._name, used.input_tokens, used.output_tokens, cost)
        data["provider"] = provider
        data |= used.model_dump(include=_CACHE_COUNTS, exclude_defaults=True)
        if used.model and used.model != self._name:
            data["response_model"] = used.model
        if self.counts:
            tokens = {"input_tokens": used.input_tokens, "output_tokens": used.output_tokens}
            error = None if self.reply else self.error or "it was cancelled"
            asked = cast(Asked, {"model": self._name, **tokens})
            self._attempt.asked(asked, Exchange(self.request, self.reply, error))
        self._attempt.spend(ticket, data)
        if listener := meter_listener.get():
            listener(self)


def guess_usage(request: Request, reply: Message) -> Usage:
    text = reply.content + "".join(call.name + call.arguments for call in reply.tool_calls)
    written = _tokens.estimate(text)
    return Usage(
        input_tokens=_tokens.estimate_input(request),
        output_tokens=min(written, request.max_tokens or written),
    )
