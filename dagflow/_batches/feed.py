"""Reads a batch's source no further than it has room for."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterable, Sized
from itertools import islice
from typing import Any

from dagflow._concurrency.loops import leave_backend
from dagflow._history.outcomes import Outcomes

_IN_MEMORY = (list, tuple, range, set, frozenset, Outcomes)


class Feed:
    """A source that may block is read on a thread, which calls `wake` when it has more."""

    def __init__(self, items: Iterable[Any], wake: Callable[[], None]) -> None:
        self.total = len(items) if isinstance(items, Sized) else None
        self.error: BaseException | None = None
        self._ready: list[Any] = []
        self._has_ended, self._wake, self._allowed = False, wake, 0
        self._turn = threading.Condition()
        self._at_hand = iter(items) if isinstance(items, _IN_MEMORY) else None
        if self._at_hand is None:
            work = (contextvars.copy_context().run, self._read, items)
            threading.Thread(target=work[0], args=work[1:], daemon=True).start()

    @property
    def is_done(self) -> bool:
        with self._turn:
            return self._has_ended and not self._ready

    def take(self, most: int) -> list[Any]:
        """What has been read, without waiting. It goes on to read the rest of `most`."""
        if self._at_hand is not None:
            taken = [] if self._has_ended else [*islice(self._at_hand, most)]
            self._has_ended = len(taken) < most
            return taken
        with self._turn:
            taken, self._ready = self._ready[:most], self._ready[most:]
            self._allowed = most - len(taken) - len(self._ready)
            if self._allowed > 0:
                self._turn.notify()
        return taken

    def close(self) -> None:
        with self._turn:
            self._has_ended, self._ready = True, []
            self._turn.notify()

    def _read(self, items: Iterable[Any]) -> None:
        leave_backend()
        turn = self._turn
        try:
            if self._may_go_on():
                for item in items:
                    with turn:
                        self._ready += [] if self._has_ended else [item]
                        self._allowed -= 1
                        is_news = len(self._ready) == 1
                    if is_news:
                        self._wake()
                    if self._allowed <= 0 and not self._may_go_on():
                        break
        except BaseException as error:
            self.error = error
        self._has_ended = True
        self._wake()

    def _may_go_on(self) -> bool:
        with self._turn:
            self._turn.wait_for(lambda: self._allowed > 0 or self._has_ended)
            return not self._has_ended
