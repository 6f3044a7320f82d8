"""What an operator relies on: metrics, the check that the journal works, and deleting old runs."""

from __future__ import annotations

import asyncio
import logging
import time
from typing import Any

import anyio
import prometheus_client as prometheus
from anyio import to_thread

from dagflow._errors import JournalError
from dagflow._history.records import ENDED
from dagflow._journal.store import Listing, Store
from dagflow._journal.upkeep import delete_ended
from dagflow._runs.run import Run

_SECONDS = (0.1, 0.3, 1, 3, 10, 30, 60, 300, 1800, 3600, 86_400)


class Metrics:
    """They have their own registry, since a process may hold several apps."""

    def __init__(self) -> None:
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "dagflow", "registry": self.registry}
        gauge, counter = prometheus.Gauge, prometheus.Counter
        self.active = gauge("runs_active", "Runs that hold a place.", **own)
        self.queued = gauge("runs_queued", "Runs that wait for a place.", **own)
        self.stuck = gauge("runs_stuck", "Runs that should be moving, and are not.", **own)
        self.accepted = counter("runs_accepted", "New runs.", **own)
        self.requests = counter("requests", "HTTP requests.", ["route", "status"], **own)
        self.callbacks = counter("callbacks", "Tries at a callback.", ["outcome"], **own)
        self._ended = counter("runs_ended", "Runs that ended.", ["status"], **own)
        self._seconds = prometheus.Histogram(
            "run_seconds", "From a run's submission to its end.", buckets=_SECONDS, **own
        )
        self._calls = counter("model_calls", "Of runs that ended.", ["model"], **own)
        self._tokens = counter("model_tokens", "Of runs that ended.", ["model", "kind"], **own)
        self._cost = counter("model_cost_dollars", "Of runs that ended.", ["model"], **own)
        for status in ENDED:  # A rate needs the zero before the first.
            self._ended.labels(status)

    def count_if_ended(self, run: Run[Any], listing: Listing) -> None:
        log = run._session.log
        if (status := log.status()) not in ENDED:
            return
        self._ended.labels(status).inc()
        self._seconds.observe(max(time.time() - listing.created, 0))
        with log.folded() as fold:
            usage = fold.usage
        for name, used in usage.by_model.items():
            model = name.encode(errors="replace").decode()
            self._calls.labels(model).inc(used.calls)
            self._tokens.labels(model, "input").inc(max(used.input_tokens, 0))
            self._tokens.labels(model, "output").inc(max(used.output_tokens, 0))
            self._cost.labels(model).inc(max(used.cost or 0, 0))


logger = logging.getLogger("dagflow")
_PROBE_SECONDS = 2.0


class Probe:
    """Anyone may ask whether the service is ready, so one try serves all who wait."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._trying: asyncio.Task[bool] | None = None

    async def journal_works(self) -> bool:
        if self._trying is None or self._trying.done():
            self._trying = asyncio.create_task(self._try())
        done, _ = await asyncio.wait([self._trying], timeout=_PROBE_SECONDS)
        return bool(done) and done.pop().result()

    async def _try(self) -> bool:
        try:
            for step in (self._store.ping, self._store.try_a_write):
                own = anyio.CapacityLimiter(1)
                await to_thread.run_sync(step, abandon_on_cancel=True, limiter=own)
        except JournalError as error:
            logger.error("%s", error)
            return False
        return True


async def keep_deleting(store: Store, seconds: float) -> None:
    """The runs that ended more than that many seconds ago."""
    while True:
        try:
            before = time.time() - seconds
            await to_thread.run_sync(delete_ended, store, before, abandon_on_cancel=True)
        except JournalError as error:
            logger.error("old runs cannot be deleted: %s", error)
        await anyio.sleep(min(max(seconds, 1), 3600))
