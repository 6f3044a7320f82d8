"""What the process keeps about each server."""

from __future__ import annotations

import threading
from collections import defaultdict
from weakref import WeakValueDictionary

from dagflow.models._dialect import Dialect
from dagflow.models._limiter import Limiter
from dagflow.models._throttle import Throttle

_lock = threading.Lock()
_endpoints: WeakValueDictionary[str, Endpoint] = WeakValueDictionary()


class Endpoint:
    """One base URL: its limits, and the pace and dialect learnt for each model on it."""

    def __init__(self) -> None:
        self.limiter = Limiter()
        self.dialects: defaultdict[str, Dialect] = defaultdict(Dialect)
        self._throttles: dict[str, Throttle] = {}

    @staticmethod
    def at(url: str) -> Endpoint:
        with _lock:
            return _endpoints.setdefault(url, Endpoint())

    def throttle(self, model: str) -> Throttle:
        """Providers give each model a quota of its own."""
        return self._throttles.setdefault(model, Throttle(model))
