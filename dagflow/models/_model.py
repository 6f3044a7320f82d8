"""The base of all models: the context check, the budget and the count of what was used."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from dagflow._context import active
from dagflow._errors import GraphError, OverBudget
from dagflow.models import _tokens
from dagflow.models._errors import ContextOverflow, ModelError
from dagflow.models._messages import Message, Request
from dagflow.models._options import check_counts, check_prices

T = TypeVar("T")

# Under a budget every reply needs a cap: the largest of these that still fits.
_BUDGET_CAPS = (8192, 4096, 2048, 1024, 512, 256, 128, 64)

text_listener: ContextVar[Callable[[str], None] | None] = ContextVar("text", default=None)
meter_listener: ContextVar[Callable[[Meter], None] | None] = ContextVar("meter", default=None)


@contextmanager
def listening(listener: ContextVar[T | None], callback: T) -> Iterator[None]:
    token = listener.set(callback)
    try:
        yield
    finally:
        listener.reset(token)


def stream_text(text: str) -> None:
    """Pass on a piece of a reply as it is written."""
    active().report("token", {"text": text})
    if listener := text_listener.get():
        listener(text)


class Model:
    """A language model: `await model(request)` gives its reply.

    Subclass it and write `complete`; calls are then counted and held to the run's budget.
    `context` and `max_tokens` are the most tokens that it can hold and write. `prices` are US
    dollars per million input and output tokens.
    """

    def __init__(
        self,
        name: str,
        *,
        context: int | None = None,
        max_tokens: int | None = None,
        prices: tuple[float, float] | None = None,
    ) -> None:
        if not (isinstance(name, str) and name.strip()):
            raise GraphError(f"a model's name must be text and not empty, not {name!r}")
        check_counts(context=context, max_tokens=max_tokens)
        check_prices(prices)
        self.name = name
        self.context = context
        self.max_tokens = max_tokens
        self.prices = prices

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    async def complete(self, request: Request) -> Message:
        """Write one reply of at most `request.max_tokens` tokens."""
        raise NotImplementedError(f"{type(self).__name__} must define complete(request)")

    async def __call__(self, request: Request) -> Message:
        self._check_fit(request)
        with await Meter.reserve(self, request) as meter:
            reply = await self.complete(meter.request)
            if not isinstance(reply, Message):
                raise ModelError(
                    f"{type(self).__name__}.complete must return a Message, as in "
                    f"Message(content=text), not {type(reply).__name__}"
                )
            meter.estimate(reply)
            return meter.checked(reply)

    @property
    def _identity(self) -> str:
        """All that makes this model answer differently from another, for the cache."""
        return f"{type(self).__qualname__} {self.name} {self.context} {self.max_tokens}"

    def _cost(self, input_tokens: int, output_tokens: int, cached: int = 0) -> float | None:
        if self.prices is None:
            return None
        return (input_tokens * self.prices[0] + output_tokens * self.prices[1]) / 1e6

    def _check_fit(self, request: Request) -> None:
        if self.context is None:
            return
        size = _tokens.estimate_input(request)
        room_to_answer = min(request.max_tokens or self.max_tokens or 4096, self.context // 4)
        if size + room_to_answer > self.context:
            raise ContextOverflow(
                f"a prompt of about {size} tokens leaves {self.name} no room to answer in its "
                f"context of {self.context}; shorten it, or use a model with a larger context",
                self.context,
            )


class Meter:
    """One call's reservation in the run's budget. Leaving the `with` block records its usage."""

    def __init__(self, model: Model, request: Request, ticket: object, squeezed: bool) -> None:
        self.request = request
        self.input_tokens = self.output_tokens = self.cached_tokens = 0
        self._model = model
        self._ticket = ticket
        self._squeezed = squeezed

    @classmethod
    async def reserve(cls, model: Model, request: Request) -> Meter:
        attempt = active()
        cap = min(filter(None, (request.max_tokens, model.max_tokens)), default=None)
        if not attempt.budgeted:
            return cls(model, _capped(request, cap), await attempt.reserve(0, 0.0), False)
        most = _tokens.most_input(request)
        caps = [cap] if cap else [c for c in _BUDGET_CAPS if c <= (model.context or c)] or [1]
        for cap in caps:
            try:
                ticket = await attempt.reserve(most + cap, model._cost(most, cap))
                break
            except OverBudget:
                if cap == caps[-1]:
                    raise
        return cls(model, _capped(request, cap), ticket, squeezed=cap != caps[0])

    def estimate(self, reply: Message) -> None:
        """Guess the counts that the model did not report."""
        if not (self.input_tokens or self.output_tokens):
            text = reply.content + "".join(call.name + call.arguments for call in reply.tool_calls)
            written = _tokens.estimate(text)
            self.input_tokens = _tokens.estimate_input(self.request)
            self.output_tokens = min(written, self.request.max_tokens or written)

    def checked(self, reply: Message) -> Message:
        if reply.partial and self._squeezed:
            raise OverBudget(
                f"the budget left {self._model.name} only {self.request.max_tokens} tokens, "
                "which cut off its reply; go on with a larger budget"
            )
        if reply.partial:
            active().report("truncated", {"model": self._model.name, "tokens": self.output_tokens})
        return reply

    def __enter__(self) -> Meter:
        return self

    def __exit__(self, *_: object) -> None:
        counts = self.input_tokens, self.output_tokens
        cost = self._model._cost(*counts, self.cached_tokens) if any(counts) else 0.0
        active().spend(self._ticket, self._model.name, *counts, cost)
        if listener := meter_listener.get():
            listener(self)


def _capped(request: Request, cap: int | None) -> Request:
    return request if cap == request.max_tokens else request.model_copy(update={"max_tokens": cap})
