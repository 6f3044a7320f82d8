"""A client that waits for a run asks for its status and result as soon as it has succeeded. These
are kept for that moment, so that the run need not be read back from the journal."""

from __future__ import annotations

import time
from collections import OrderedDict
from typing import Any

from dagflow._app.report import result_data, status_of
from dagflow._history.records import held_by
from dagflow._journal.store import Listing, Stored
from dagflow._runs.run import Run, session_of
from dagflow._values import codec

_SECONDS = 1.0  # A run that another process deletes is still found for this long.
_MOST_EVENTS = 1000  # A longer run would hold up the loop.


def status_with_listing(run: Run[Any], listing: Listing, *, refresh: bool = True) -> dict[str, Any]:
    """A run that has not begun has its title and tags only in its listing."""
    return status_of(run, refresh=refresh) | {"title": listing.title, "tags": listing.tags}


class Endings:
    """For the event loop's thread."""

    def __init__(self) -> None:
        self._runs: OrderedDict[str, tuple[float, dict[str, Any], bytes | None]] = OrderedDict()

    def add(self, run: Run[Any], listing: Listing) -> None:
        log, now = session_of(run).log, time.monotonic()
        while self._runs and next(iter(self._runs.values()))[0] < now:
            self._runs.popitem(last=False)
        if log.status() == "succeeded" and len(log.entries) <= _MOST_EVENTS:
            with log.folded() as fold:
                held = held_by(fold.nodes[fold.sink or ""])
            blob = held.blob if isinstance(held, Stored) else None  # Only a small one is at hand.
            status = status_with_listing(run, listing, refresh=False)
            self._runs[run.id] = now + _SECONDS, status, blob

    def status(self, id: str) -> dict[str, Any] | None:
        known = self._runs.get(id)
        return known[1] if known and time.monotonic() <= known[0] else None

    def result(self, id: str) -> dict[str, Any] | None:
        if (status := self.status(id)) is None or (blob := self._runs[id][2]) is None:
            return None
        return status | result_data(codec.decode(blob, None, id))
