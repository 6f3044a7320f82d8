"""A run in a journal that this process is not running: read it, answer it, cancel it."""

from __future__ import annotations

import math
import time
from contextlib import closing
from typing import cast

from dagflow._engine import approvals
from dagflow._engine.approvals import Decision
from dagflow._engine.inbox import Inbox, misfit, schema_of_signal
from dagflow._engine.opening import cancel_recorded, needs_undoing
from dagflow._errors import GraphError
from dagflow._history.events import Data
from dagflow._history.records import ENDED, RunStatus
from dagflow._journal.recorder import Recorder
from dagflow._journal.store import Claim, Owned, Store
from dagflow._runs.session import CANCEL, Session

_PATIENCE = 5.0  # Seconds to wait for a live owner to act on a request.


class StoredSession(Session):
    can_drive = False

    def __init__(self, id: str, store: Store | None) -> None:
        super().__init__(id)
        self.store = store
        self.claim: Claim | None = None  # Lent by a service, while that owns the run.
        self._number = 0
        self._abandoned = False  # Recorded as running, but its owner has died.
        self._answered: set[str] = set()

    def refresh(self) -> None:
        store = self.store
        if store is None or not store.db.exists():
            return
        with store.held():
            if (listing := store.find(self.id)) is None:
                return
            self._number = listing.number
            self._answered = {request.node or CANCEL for request in store.requests(self._number)}
            live = "running" in (listing.status, self.log.status())
            self.log.extend(store.events(self._number, self.log.seq, tokens=live))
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
        body, before = decision.to_json(), len(self.log.entries)
        asked = next(e for e in reversed(self.log.entries) if (e.kind, e.node) == ("waiting", node))
        if "value" in body and (
            problem := approvals.problem_with(asked.data.get("schema"), body["value"])
        ):
            raise approvals.refusal(node, problem)
        if self.now() >= (deadline := asked.data.get("deadline", math.inf)):
            raise approvals.too_late(node)
        if not self.store.request(self._number, node, body):
            raise GraphError(f"{node!r} has been answered already")
        # An owner reads the requests before it lets a deadline pass. If the deadline has come
        # since the check above, only the owner can say which was first.
        self._await_owner(node, math.inf if self.now() >= deadline else _PATIENCE)
        for entry in self.log.entries[before:]:
            if entry.node == node and entry.kind == "decided":
                return
            if entry.node == node and entry.kind == "refused":
                raise GraphError(entry.data["problem"])
            if entry.node == node and entry.kind == "failed":
                raise approvals.too_late(node)

    def send(self, signal: Data) -> None:
        assert self.store is not None
        with self.store.held():
            # In this order, so that one which the owner takes meanwhile is seen at least once.
            requests = self.store.requests(self._number)
            self.refresh()
        inbox, name = Inbox(self.log.entries), signal["signal"]
        for sent in (cast(Data, request.body) for request in requests):
            if "signal" in sent and not inbox.has_had(sent):
                inbox.add(sent)
        if inbox.has_had(signal):
            return
        inbox.check_room(signal, self.status())
        schema = schema_of_signal(self.log.entries, name)
        if schema and (problem := approvals.problem_with(schema, signal["value"])):
            raise misfit(name, problem)
        self.store.request(self._number, place := f"#{name}\n{signal['key']}", {**signal})
        self._await_owner(place)

    def cancel(self) -> None:
        assert self.store is not None
        if self.status() == "running" and self.claim is None:
            self._ask_to_cancel()
            if self.status() in (*ENDED, "running"):
                return
        try:
            recorder = Recorder(self.store, self.id, self.log, self.claim)
        except Owned:
            return self._ask_to_cancel()
        with closing(recorder):
            if needs_undoing(self.log):  # Whoever next takes the run up, with its code, does that.
                self.store.ask_to_cancel(self._number)
            else:
                cancel_recorded(self.log, self.now())
                requests = self.store.requests(self._number)
                recorder.next.served += [r.number for r in requests if "signal" not in r.body]
                recorder.flush()
        self.refresh()

    def _ask_to_cancel(self) -> None:
        assert self.store is not None
        self.store.ask_to_cancel(self._number)
        self._await_owner(None)

    def _await_owner(self, node: str | None, patience: float = _PATIENCE) -> None:
        store, deadline = self.store, time.monotonic() + patience
        assert store is not None
        with store.held():
            while any(request.node == node for request in store.requests(self._number)):
                if time.monotonic() > deadline or not store.is_owned(self.id):
                    break
                time.sleep(0.02)
            self.refresh()
