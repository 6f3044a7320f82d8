"""Decides which runs this replica works on.

The journal is the only list of work. Every replica queues each run there that can go on and has no
owner, and the first with a free place claims it. So one rule covers a restart, a replica that has
died, a deadline, an answer from the command line, and a disk that was full.
"""

from __future__ import annotations

import contextvars
import functools
import itertools
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from dagflow._errors import DagflowError, JournalError
from dagflow._journal.store import Claim, Listing, Owned
from dagflow._resume.resume import GraphChanged
from dagflow._runs.run import Run
from dagflow._service.operations import Metrics

if TYPE_CHECKING:
    from dagflow._service.runs import Runs


class NotSubmitted(DagflowError):
    """A program, the command line or another service started this run, so it is left alone."""


class Turn:
    """One stretch of work on a run: claim it, drive it until it rests, and give it up."""

    run: Run[Any]  # These two are set once it has been taken.
    listing: Listing

    def __init__(self, id: str, runs: Runs) -> None:
        self.id, self._runs, self._store = id, runs, runs.store
        self.live: Run[Any] | None = None  # While it is being driven.
        self.is_opening = True
        self.is_winding_down = self.is_wanted_again = self._is_taken = False
        self.scope = anyio.CancelScope()
        self.claims: list[Claim] = []
        self.requests: list[int] = []  # Those that a turn on a cluster has caught up with.
        self._lock = threading.Lock()  # A loop that is closing does not wait for `_take`.

    async def work(self, tell: Callable[[], None]) -> None:
        """Does nothing if another process has the run, or has already done what was due."""

        async def opened() -> None:
            self.live, self.is_opening = self.run, False
            tell()
            await self._runs.begin_turn(self)

        try:
            await to_thread.run_sync(self._take)
            if self._is_taken and not self.is_winding_down:
                await self.run._runner.take_turn(opened)
                await self._runs.end_turn(self)
        finally:
            self.live = None
            if self._is_taken:
                self.run._session.log.changed.fire()
            if self._store.db.is_server or self.is_opening:  # Or else it only unlocks a file.
                with anyio.CancelScope(shield=True):
                    await to_thread.run_sync(self._give_up)
            else:
                self._give_up()

    def wind_down(self) -> None:
        self.is_winding_down = True
        if self._is_taken:
            self.run._runner.wind_down()

    def _take(self) -> None:
        with self._lock:
            self.claims = self._store.db.claim([self.id])
            if not self.claims or (listing := self._store.find(self.id)) is None:
                return
            if not self._runs.setup.menu.owns(listing.launch):
                raise NotSubmitted
            if self._store.is_due(listing, time.time()):
                self.run, self.listing = self._runs.prepare(listing), listing
                self.run._session.claim, self._is_taken = self.claims[0], True

    def _give_up(self) -> None:
        with self._lock:
            if self._is_taken:
                with self.run._session.lock:
                    self.run._session.claim = None
            self._store.db.release(self.claims)


logger = logging.getLogger("dagflow")
_LOOK_SECONDS = 0.25  # Between looks at the journal.
# Seconds between tries at a run. They double, up to one of these.
_LONGEST_FOR_A_JOURNAL, _LONGEST = 8, 300
_LOOKS_BETWEEN_CHECKS, _STUCK_SECONDS = 8, 10
_REMEMBERED = 60  # Seconds for which a trouble is kept after its run has stopped coming up.


@dataclass(frozen=True)
class Trouble:
    """Why a run could not go on. `error` is None if it is not the service's to run."""

    error: dict[str, Any] | None
    time: float
    rest: float


class Dispatcher:
    """For the event loop's thread."""

    def __init__(self, runs: Runs, metrics: Metrics, group: TaskGroup) -> None:
        self._runs, self._store, self._group = runs, runs.store, group
        self._places = runs.setup.max_active
        self._still_since: dict[tuple[str, float], float] = {}
        self._context = contextvars.copy_context()
        self._queue: dict[str, str | None] = {}  # With each run's user.
        self._shares: Counter[str | None] = Counter()  # The places that each user holds.
        self._active: dict[str, Turn] = {}
        self._news: dict[str, anyio.Event] = {}
        self.troubles: dict[str, Trouble] = {}
        self.is_draining = False
        metrics.active.set_function(lambda: len(self._active))
        metrics.queued.set_function(lambda: len(self._queue))
        metrics.stuck.set_function(self._count_stuck)

    def __len__(self) -> int:
        return len(self._queue) + len(self._active)

    def __contains__(self, id: str) -> bool:
        return id in self._queue or id in self._active

    def live(self, id: str) -> Run[Any] | None:
        """This one may be called from any thread."""
        turn = self._active.get(id)
        return turn.live if turn else None

    def want(self, id: str, user: str | None = None) -> None:
        if id in self._active:
            self._active[id].is_wanted_again = True
        elif not self.is_draining:
            self._queue[id] = user or self._queue.get(id)
            self._fill_places()

    def forget(self, id: str) -> None:
        """The run has ended, or another replica has it."""
        if id in self._queue:
            del self._queue[id]
            self._tell(id)

    async def news(self, id: str) -> None:
        """Wait until a run that is queued or active here has been opened, or is neither."""
        if id in self:
            await self._news.setdefault(id, anyio.Event()).wait()

    async def opened(self, id: str) -> None:
        while id in self._active and self._active[id].is_opening:
            await self.news(id)

    def _tell(self, id: str) -> None:
        if id in self._news:
            self._news.pop(id).set()

    async def keep_looking(self) -> None:
        problem, looks = None, itertools.count()
        while not self.is_draining:
            try:
                await self._look()
                if not next(looks) % _LOOKS_BETWEEN_CHECKS:
                    await self._find_runs_that_stand_still()
                problem = None
            except JournalError as error:
                if problem != (problem := str(error)):
                    logger.error("%s", problem)
            await anyio.sleep(_LOOK_SECONDS)

    async def _look(self) -> None:
        now, queued = time.time(), {*self._queue}
        resting = {id for id, trouble in self.troubles.items() if now < trouble.time + trouble.rest}
        found = await to_thread.run_sync(
            self._store.unowned, now, resting | {*self._active}, abandon_on_cancel=True
        )
        for id in queued.difference(found, resting):
            self.forget(id)
        new = [id for id in found if id not in queued]
        users = await to_thread.run_sync(self._store.users_of, new) if new else {}
        for id in new:
            # One that has had its turn meanwhile is left to the next look.
            if id not in self._active and self._has_rested(id):
                self.want(id, users.get(id))
        for id in self.troubles.keys() - resting:
            if id not in self and self._has_rested(id, _REMEMBERED):
                del self.troubles[id]

    async def _find_runs_that_stand_still(self) -> None:
        now = time.time()
        found = await to_thread.run_sync(self._store.standing_still, now, abandon_on_cancel=True)
        self._still_since = {run: self._still_since.get(run, now) for run in found}

    def _count_stuck(self) -> int:
        """Those that failed to go on, and those that are due and stand still, whoever has them."""
        troubles, long_ago = self.troubles.copy(), time.time() - _STUCK_SECONDS
        still = {id for (id, _), since in self._still_since.items() if since < long_ago}
        failing = sum(trouble.error is not None for trouble in troubles.values())
        return failing + len(still.difference(troubles, self._queue))

    def _has_rested(self, id: str, more: float = 0) -> bool:
        trouble = self.troubles.get(id)
        return trouble is None or time.time() >= trouble.time + trouble.rest + more

    def _fill_places(self) -> None:
        while len(self._active) < self._places and (id := self._next()) is not None:
            self._shares[user := self._queue.pop(id)] += 1
            turn = self._active[id] = Turn(id, self._runs)
            self._context.copy().run(self._group.start_soon, self._work, turn, user)

    def _next(self) -> str | None:
        """The oldest run of the user who holds the fewest places. None takes over half of them."""
        found, fewest = None, math.inf
        for id, user in self._queue.items():
            if not (held := self._shares[user] if user else 0):
                return id
            if held < min(fewest, self._places // 2):
                found, fewest = id, held
        return found

    async def _work(self, turn: Turn, user: str | None) -> None:
        id = turn.id
        try:
            with turn.scope:
                await turn.work(functools.partial(self._tell, id))
            self.troubles.pop(id, None)
            if turn.is_wanted_again and not self.is_draining:  # An answer came as it was ending.
                self._queue[id] = user
        except NotSubmitted:
            self.troubles[id] = Trouble(None, time.time(), _LONGEST)
        except Owned as error:
            logger.warning("%s", error)
        except Exception as error:  # One run must not stop the service.
            self._note_trouble(id, error)
        finally:
            del self._active[id]
            self._shares -= Counter([user])
            self._tell(id)
        self._fill_places()

    def _note_trouble(self, id: str, error: Exception) -> None:
        shown = {"type": type(error).__name__, "message": str(error), "node": None, "code": ""}
        may_pass = isinstance(error, JournalError) and not isinstance(error, GraphChanged)
        earlier = self.troubles.get(id)
        rest = 2 * earlier.rest if earlier else 1
        rest = min(rest, _LONGEST_FOR_A_JOURNAL if may_pass else _LONGEST)
        self.troubles[id] = Trouble(shown, time.time(), rest)
        if earlier is None or earlier.error != shown:
            trace = None if isinstance(error, DagflowError) else error
            logger.error("run %s cannot go on, and is tried again: %s", id, error, exc_info=trace)

    async def drain(self, grace: float) -> None:
        """Give up each run once its running tasks have finished, or the grace has passed."""
        self.is_draining = True
        for id in [*self._queue]:
            self.forget(id)
        for turn in self._active.values():
            turn.wind_down()
        with anyio.move_on_after(grace):
            await self._until_idle()
        for turn in self._active.values():
            turn.scope.cancel()
        await self._until_idle()

    async def _until_idle(self) -> None:
        while self._active:
            await self.news(next(iter(self._active)))
