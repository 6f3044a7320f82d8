"""What `/metrics` reports. Each replica counts its own work, so the sum is the service's."""

from __future__ import annotations

import time
from typing import Any

import prometheus_client as prometheus

from dagflow._history.records import ENDED
from dagflow._journal.store import Listing
from dagflow._runs.run import Run, session_of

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
        self.stuck = gauge("runs_stuck", "Runs that could not go on when last tried.", **own)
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
        log = session_of(run).log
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
