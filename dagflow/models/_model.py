"""The base of all models, and the steps that every call goes through.

    check the request -> wait for the limits -> reserve in the budget -> complete -> count

A subclass writes only `complete`. The built-in models do the same.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from fnmatch import fnmatchcase
from functools import cached_property

from dagflow._context import active
from dagflow._errors import GraphError
from dagflow._graph.spec import check_seconds
from dagflow.models import _tokens
from dagflow.models._errors import ContextOverflow, ModelError
from dagflow.models._limits import Limiter, Patience, Throttle
from dagflow.models._messages import Message, Request, Usage, files_of
from dagflow.models._meter import Meter, listening, open_meter, stream_text, take_over
from dagflow.models._options import check_counts, check_prices
from dagflow.models._providers import own_price

Prices = tuple[float, float] | tuple[float, float, float, float]
MAX_WAIT = 120

_held: ContextVar[tuple[Limiter, ...] | None] = ContextVar("held_limiters", default=None)


class Model:
    """A language model: `await model(request)` gives its reply.

    Subclass it and write `complete`; calls are then limited, held to the run's budget and counted.
    `context` and `max_tokens` are the most tokens that it can hold and write. `prices` are US
    dollars per million input and output tokens, then optionally cache reads and writes.
    `concurrency` and the two rates hold across runs. `max_wait` is the seconds that a call may wait
    on a provider's rate limit. `media_types` are the files that it reads, such as `image/*`.
    """

    # Under a budget every reply needs a cap. With none given, this is tried first.
    _first_cap = 8192
    # A subclass may set its own attributes and never call `__init__`.
    _max_wait: float = MAX_WAIT
    _media_types: tuple[str, ...] = ()

    def __init__(
        self,
        name: str,
        *,
        context: int | None = None,
        max_tokens: int | None = None,
        prices: Prices | None = None,
        concurrency: int | None = None,
        requests_per_minute: int | None = None,
        tokens_per_minute: int | None = None,
        max_wait: float = MAX_WAIT,
        media_types: Iterable[str] = (),
    ) -> None:
        if not (isinstance(name, str) and name.strip()):
            raise GraphError(f"a model's name must be text and not empty, not {name!r}")
        check_counts(
            context=context,
            max_tokens=max_tokens,
            concurrency=concurrency,
            requests_per_minute=requests_per_minute,
            tokens_per_minute=tokens_per_minute,
        )
        check_prices(prices)
        check_seconds("max_wait", max_wait, zero=True)
        self.name = name
        self.context = context
        self.max_tokens = max_tokens
        self.prices = prices
        self._max_wait = max_wait
        self._media_types = (media_types,) if isinstance(media_types, str) else tuple(media_types)
        self._call_limiter.tighten(concurrency, requests_per_minute, tokens_per_minute)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    async def complete(self, request: Request) -> Message:
        """Write one reply of at most `request.max_tokens` tokens, with its `usage` if known.

        Raise `ModelError` or `ContextOverflow` to fail. If this calls other models, their calls
        are counted in place of this one.
        """
        raise NotImplementedError(f"{type(self).__name__} must define complete(request)")

    def stream_text(self, text: str) -> None:
        """Inside `complete`: pass on a piece of the reply as it is written."""
        stream_text(text)

    async def __call__(self, request: Request) -> Message:
        request = take_over(request)
        if self.max_tokens and self.max_tokens < (request.max_tokens or self.max_tokens + 1):
            request = request.model_copy(update={"max_tokens": self.max_tokens})
        self._check_files(request)
        self._check_fit(request)
        patience = Patience(self._call_throttle, self._max_wait)
        limiter, held = self._call_limiter, _held.get() or ()
        meters: list[Meter] = []
        if limiter in held:  # It would wait for the place that its own wrapper holds.
            return await self._call_patiently(request, patience, meters)
        guess = _tokens.estimate_input(request) if limiter.counts_tokens else 0
        with active().queueing():
            admission = await limiter.acquire(guess + (request.max_tokens or 0))
        try:
            with listening(_held, (*held, limiter)):
                return await self._call_patiently(request, patience, meters)
        finally:
            limiter.release(admission, sum(meter.tokens for meter in meters))

    async def _call_patiently(
        self, request: Request, patience: Patience, meters: list[Meter]
    ) -> Message:
        while True:
            await patience.take_turn()
            meters.append(meter := Meter(self.name, self._cost, request))
            await meter.reserve(min(self._first_cap, self.context or self._first_cap))
            try:
                return await self._call_once(meter)
            except ModelError as error:
                # It is taken off the error, so that a wrapper does not count it again.
                meter.usage, error.usage = meter.usage or error.usage, None
                # Another model's refusal has been waited for already, and text cannot be unsaid.
                if not (error.rate_limited and meter.counts) or meter.streamed:
                    raise
                meter.counts, refusal = False, error
            finally:
                meter.close(self._provider_name)
            if not await patience.sit_out(refusal.retry_after):
                raise refusal

    async def _call_once(self, meter: Meter) -> Message:
        try:
            with listening(open_meter, meter):
                reply = await self.complete(meter.request)
        except Exception as error:
            meter.error = f"{type(error).__name__}: {error}"
            raise
        if not isinstance(reply, Message):
            raise ModelError(
                f"{type(self).__name__}.complete must return a Message, as in "
                f"Message(content=text), not {type(reply).__name__}"
            )
        self._call_throttle.answered()
        return meter.read(reply)

    @cached_property
    def _call_limiter(self) -> Limiter:
        return Limiter()

    @cached_property
    def _call_throttle(self) -> Throttle:
        return Throttle(self.name)

    @property
    def _provider_name(self) -> str:
        return type(self).__name__

    @property
    def _identity(self) -> object:
        """All that makes this model answer differently from another."""
        return f"{type(self).__qualname__} {self.name} {self.context} {self.max_tokens}"

    def _cost(self, used: Usage) -> float | None:
        return None if self.prices is None else own_price(self.prices, used)

    def _check_files(self, request: Request) -> None:
        if "*/*" in self._media_types:
            return
        for file in files_of(request):
            if not any(fnmatchcase(file.media_type, kind) for kind in self._media_types):
                reads = ", ".join(("text", *self._media_types))
                raise ModelError(
                    f"{self!r} cannot read {file}, only {reads}; convert the file, or use another "
                    "model. A Model of your own lists what it reads in media_types"
                )

    def _check_fit(self, request: Request) -> None:
        if self.context is None:
            return
        size = _tokens.estimate_input(request)
        room_to_answer = min(request.max_tokens or min(self._first_cap, 4096), self.context // 4)
        if size + room_to_answer > self.context:
            raise ContextOverflow(
                f"a prompt of about {size} tokens leaves {self.name} no room to answer in its "
                f"context of {self.context}; shorten it, or use a model with a larger context",
                self.context,
            )
