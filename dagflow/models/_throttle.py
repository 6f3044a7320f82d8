"""Finds the pace that a provider's rate limit allows, from its refusals.

Calls go freely until one is refused. Then all of them pause for as long as the server asks, and
go on one at a time with a gap between them. Each call narrows the gap a little and each refusal
widens it more, so it settles where about one call in ten is refused. That keeps the quota full
without knowing its size, or whether it counts requests or tokens. A minute with no refusal ends
the pacing.
"""

from __future__ import annotations

import logging
import math
from time import monotonic

import anyio

from dagflow._context import active
from dagflow._history.line import Line
from dagflow.models._errors import TransientModelError

logger = logging.getLogger("dagflow")

_FIRST_GAP, _WIDEST_GAP = 0.02, 1.0
_NARROWER, _WIDER = 0.985, 1.15
_CALM = 60.0
_LONGEST_BACKOFF = 30.0
_WORTH_TELLING = 10.0


class Throttle:
    """The pace of one model at one provider."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._line = Line()
        self._gap = _FIRST_GAP
        self._next = self._paused_until = self._paced_until = -math.inf
        self._paced_at = self._widened_at = self._refused_at = self._answered_at = -math.inf

    async def wait(self, began: float, max_wait: float) -> None:
        """Wait for a turn, but not once the provider has answered nobody for `max_wait` seconds."""
        if monotonic() < self._paced_until:
            with active().queueing():
                await self._line.wait(lambda: self._take_turn(began, max_wait))

    def answered(self) -> None:
        self._answered_at = monotonic()

    def refused(self, sent: float, retry_after: float | None) -> None:
        """Slow down, because a call that was sent at `sent` has been refused."""
        pause = 1.0 if retry_after is None else retry_after
        with self._line.changing():
            now = self._refused_at = monotonic()
            if now >= self._paced_until:
                self._gap, self._paced_at = _FIRST_GAP, now
            if sent > self._paced_at:
                # Servers round the wait up to a whole second, which would idle a limit by the
                # second. The refused call itself still waits for all of it.
                pause -= 1
                if sent > self._widened_at:  # Calls that were already under way add no news.
                    self._gap, self._widened_at = min(self._gap * _WIDER, _WIDEST_GAP), now
            if pause >= _WORTH_TELLING and now >= self._paused_until:
                logger.warning("model %r is rate limited for %.0f s", self._name, retry_after)
            self._paused_until = max(self._paused_until, now + pause)
            self._paced_until = max(self._paused_until, now) + _CALM

    def _take_turn(self, began: float, max_wait: float) -> float:
        now = monotonic()
        turn = max(self._next, self._paused_until)
        if turn <= now:
            self._gap *= _NARROWER
            self._next = now + self._gap
            return 0
        stalled = self._paused_until > now or self._refused_at > self._answered_at
        if stalled and turn > max(began, self._answered_at) + max_wait:
            raise TransientModelError(
                f"model {self._name!r} is rate limited for longer than its max_wait of "
                f"{max_wait:g} s; raise max_wait, or check the account's quota",
                retry_after=turn - now,
            )
        return turn - now


class Patience:
    """One call's dealings with a throttle, over all the times that it is sent."""

    def __init__(self, throttle: Throttle, max_wait: float) -> None:
        self._throttle = throttle
        self._max_wait = max_wait
        self._began = self._sent = monotonic()
        self._waited = 0.0

    async def take_turn(self) -> None:
        await self._throttle.wait(self._began, self._max_wait)
        self._sent = monotonic()

    async def sit_out(self, retry_after: float | None) -> bool:
        """Wait after a refusal. False means that this call has waited all that it may."""
        self._throttle.refused(self._sent, retry_after)
        delay = min(self._waited + 1, _LONGEST_BACKOFF) if retry_after is None else retry_after
        self._waited += max(delay, 1)  # Or a server that asks for no wait would be asked for ever.
        if self._waited > self._max_wait:
            return False
        with active().queueing():
            await anyio.sleep(delay)
        return True
