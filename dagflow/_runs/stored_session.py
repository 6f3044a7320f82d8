"""A run in a journal that this process is not running: read it, answer it, cancel it."""

from __future__ import annotations

import time
from contextlib import closing

from dagflow._engine import approvals
from dagflow._engine.approvals import Decision
from dagflow._engine.opening import cancel_recorded
from dagflow._errors import GraphError
from dagflow._history.box import ABSENT
from dagflow._history.records import ENDED, RunStatus
from dagflow._journal.recorder import Recorder
from dagflow._journal.store import Owned, Store
from dagflow._runs.session import Session

_PATIENCE = 5.0  # Seconds to wait for a live owner to act on a request.


class StoredSession(Session):
    can_drive = False

    def __init__(self, id: str, store: Store | None) -> None:
        super().__init__(id)
        self.store = store
        self._number = 0
        self._abandoned = False  # Recorded as running, but its owner has died.
        self._answered: set[str] = set()

    def refresh(self) -> None:
        store = self.store
        if store is None or not store.path.exists():
            return
        with store.held():
            if (listing := store.find(self.id)) is None:
                return
            self._number = listing.number
            self._answered = {r.node for r in store.requests(self._number) if r.node is not None}
            self.log.extend(store.events(self._number, self.log.seq))
            dead = self.log.status() == "running" and store.get(self.id).status == "pending"
        if dead and not self._abandoned:
            with self.log.folded() as fold:
                fold.stop_attempts()
        self._abandoned = dead

    def status(self) -> RunStatus:
        return "pending" if self._abandoned else super().status()

    def answered(self) -> set[str]:
        return self._answered

    def decide(self, node: str, decision: Decision) -> None:
        assert self.store is not None
        body = decision.to_json()
        if decision.value is not ABSENT:
            asked = next(
                e for e in reversed(self.log.entries) if (e.kind, e.node) == ("waiting", node)
            )
            approvals.check_against(asked.data.get("schema"), node, body["value"])
        before = len(self.log.entries)
        if not self.store.request(self._number, node, body):
            raise GraphError(f"{node!r} has been answered already")
        self._await_owner()
        for entry in self.log.entries[before:]:
            if (entry.kind, entry.node) == ("refused", node):
                raise GraphError(entry.data["problem"])

    def cancel(self) -> None:
        assert self.store is not None
        if self.status() == "running":
            self.store.request(self._number, None, {})
            self._await_owner()
            if self.status() in (*ENDED, "running"):
                return
        try:
            recorder = Recorder(self.store, self.id, self.log)
        except Owned:
            self.store.request(self._number, None, {})
            return self._await_owner()
        with closing(recorder):
            cancel_recorded(self.log, time.time())
            recorder.next.served += [r.number for r in self.store.requests(self._number)]
            recorder.flush()
        self._abandoned = False

    def _await_owner(self) -> None:
        store, deadline = self.store, time.monotonic() + _PATIENCE
        assert store is not None
        with store.held():
            while store.requests(self._number) and store.is_owned(self.id):
                if time.monotonic() > deadline:
                    break
                time.sleep(0.02)
            self.refresh()
