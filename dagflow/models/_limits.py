"""How many calls a model gets, and how fast: by its user's limits, and by its server's."""

from __future__ import annotations

import logging
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

import anyio

from dagflow._concurrency.waiting import Line
from dagflow._context import active
from dagflow.models._errors import TransientModelError

WINDOW = 60.0


@dataclass(slots=True)
class Admission:
    tokens: int
    time: float = 0.0
    counted: bool = True  # Still inside the window.


class Limiter:
    """Caps concurrent calls, and requests and tokens a minute."""

    def __init__(self) -> None:
        self._line = Line()
        self._max_active = self._max_requests = self._max_tokens = math.inf
        self._active = self._tokens = 0
        self._recent: deque[Admission] = deque()

    @property
    def counts_tokens(self) -> bool:
        return self._max_tokens < math.inf

    def tighten(self, concurrency: int | None, requests: int | None, tokens: int | None) -> None:
        with self._line.lock:
            self._max_active = min(self._max_active, concurrency or math.inf)
            self._max_requests = min(self._max_requests, requests or math.inf)
            self._max_tokens = min(self._max_tokens, tokens or math.inf)

    async def acquire(self, tokens: int) -> Admission:
        admission = Admission(tokens)
        await self._line.wait(lambda: self._admit(admission))
        return admission

    def release(self, admission: Admission, tokens: int) -> None:
        """End a call, and replace its guessed tokens with the true count."""
        with self._line.changing():
            self._active -= 1
            if admission.counted:
                self._tokens += tokens - admission.tokens
                admission.tokens = tokens

    def _admit(self, admission: Admission) -> float:
        now = monotonic()
        while self._recent and self._recent[0].time + WINDOW <= now:
            old = self._recent.popleft()
            old.counted = False
            self._tokens -= old.tokens
        if self._active >= self._max_active:
            return math.inf
        # A call larger than the whole allowance goes alone, rather than never.
        if self._recent and (
            len(self._recent) >= self._max_requests
            or self._tokens + admission.tokens > self._max_tokens
        ):
            return self._recent[0].time + WINDOW - now
        admission.time = now
        self._recent.append(admission)
        self._active += 1
        self._tokens += admission.tokens
        return 0


# Finds the pace that a provider's rate limit allows, from its refusals. Calls go freely until one
# is refused. Then all of them pause for as long as the server asks, and go on one at a time with a
# gap between them. Each reply narrows the gap and each refusal widens it more, so it settles where
# about one call in five is refused. That keeps the quota full without knowing its size, or whether
# it counts requests or tokens. A minute with no refusal ends the pacing. A step is in proportion to
# the gap, so the pace changes by the second and not by the call. Otherwise a quota that is shut for
# half a second would bring enough refusals to stall the next one.

logger = logging.getLogger("dagflow")

_NARROWEST_GAP, _FIRST_GAP, _WIDEST_GAP = 0.001, 0.02, 1.0
_NARROWING, _WIDENING = -0.25, 1.0  # For each second of gap.
_LARGEST_STEP = 0.15
_CALM = 60.0
_LONGEST_BACKOFF = 30.0
_MANY_REFUSALS = 20
_WORTH_TELLING = 10.0


class Throttle:
    """The pace of one model at one provider."""

    def __init__(self, name: str) -> None:
        self.answered_at = -math.inf
        self._name = name
        self._line = Line()
        self._gap = _FIRST_GAP
        self._next = self._paused_until = self._paced_until = -math.inf
        self._paced_at = self._refused_at = -math.inf
        self._found_limit = False

    async def wait(self, deadline: Callable[[], float]) -> None:
        """Wait for a turn, or fail if the provider is refusing calls until past the deadline."""
        if monotonic() < self._paced_until:
            with active().queueing():
                await self._line.wait(lambda: self._take_turn(deadline()))

    def answered(self) -> None:
        with self._line.lock:
            self.answered_at = monotonic()
            self._step(_NARROWING if self._found_limit else -_WIDENING)

    def refused(self, sent: float, retry_after: float | None) -> None:
        """Slow down, because a call that was sent at `sent` has been refused."""
        pause = 1.0 if retry_after is None else retry_after
        with self._line.changing():
            now = self._refused_at = monotonic()
            if now >= self._paced_until:
                self._gap, self._paced_at, self._found_limit = _FIRST_GAP, now, False
                if pause >= _WORTH_TELLING:
                    logger.warning("model %r is rate limited; waiting %.0f s", self._name, pause)
            else:
                # Servers round the wait up to a whole second, which would idle a limit by the
                # second. The refused call itself still waits for all of it.
                pause -= 1
            if sent > self._paced_at:  # Calls that were already under way say nothing of the gap.
                self._found_limit = True
                self._step(_WIDENING)
            self._paused_until = max(self._paused_until, now + pause)
            self._paced_until = max(self._paused_until, now) + _CALM

    def _step(self, direction: float) -> None:
        gap = self._gap * (1 + direction * min(self._gap, _LARGEST_STEP))
        self._gap = min(max(gap, _NARROWEST_GAP), _WIDEST_GAP)

    def _take_turn(self, deadline: float) -> float:
        now = monotonic()
        turn = max(self._next, self._paused_until)
        if turn <= now:
            self._next = now + self._gap
            return 0
        if turn > deadline and (self._paused_until > now or self._refused_at > self.answered_at):
            raise TransientModelError(
                f"model {self._name!r} is rate limited for longer than its max_wait; "
                "raise that, or check the account's quota",
                retry_after=turn - now,
            )
        return turn - now


class Patience:
    """One call's dealings with a throttle, over all the times that it is sent.

    It waits for as long as other calls are being answered, since its own turn will then come.
    """

    def __init__(self, throttle: Throttle, max_wait: float) -> None:
        self._throttle = throttle
        self._max_wait = max_wait
        self._began = self._sent = monotonic()
        self._refusals = 0

    async def take_turn(self) -> None:
        await self._throttle.wait(lambda: self._last_progress + self._max_wait)
        self._sent = monotonic()

    async def sit_out(self, retry_after: float | None) -> bool:
        """Wait after a refusal. False means that this call has waited all that it may."""
        self._throttle.refused(self._sent, retry_after)
        self._refusals += 1
        stalled = monotonic() - self._last_progress
        delay = min(max(stalled, 1), _LONGEST_BACKOFF) if retry_after is None else retry_after
        if stalled + delay > self._max_wait:
            return False
        with active().queueing():
            await anyio.sleep(delay)
        return True

    @property
    def _last_progress(self) -> float:
        """A call that is refused again and again may be one that can never pass."""
        in_line = self._refusals < _MANY_REFUSALS
        return max(self._began, self._throttle.answered_at) if in_line else self._began
