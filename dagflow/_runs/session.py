"""Where a run lives: in this process, in a journal alone, or on a cluster."""

from __future__ import annotations

import math
import threading
import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, cast

from dagflow._context import acting_user
from dagflow._engine import answers
from dagflow._engine.answers import Decision, Inbox, misfit, schema_of_signal
from dagflow._errors import GraphError
from dagflow._history.events import Entry, Received
from dagflow._history.lifecycle import Stage, stage_of
from dagflow._history.log import Log
from dagflow._history.records import ENDED, NodeRecord, RunStatus
from dagflow._journal.recorder import Recorder
from dagflow._journal.store import Claim, Launch, Owned, Store
from dagflow._resume.opening import cancel_recorded, needs_undoing

if TYPE_CHECKING:
    from dagflow._batches.batch import Batch
    from dagflow._concurrency.loops import Loop
    from dagflow._engine.settings import Settings
    from dagflow._graph.node import Node
    from dagflow._journal.items import ItemTable
    from dagflow._journal.store import Listing
    from dagflow._runs.watchers import Watchers


CANCEL = ""  # Stands among the `answered` for a request to cancel, which has no node.


class Session:
    """`Run` calls `open`, `drive` and `close` in turn, and again after a pause.

    All but `drive` may block, and are called from any thread. `decide`, `send` and `cancel` return
    only once what they were given is committed, and take `lock` themselves. The caller of any
    other holds it.
    """

    blocks = True  # Whether `open` and `close` do IO.
    can_drive = True
    goes_on_alone = False  # Whether the run moves while no client drives it.
    skipped = 0.0  # Seconds by which `fast_forward` has put the run's clock ahead.

    def __init__(self, id: str) -> None:
        self.id = id
        self.log = Log()
        self.lock = threading.RLock()
        self.launch: Launch | None = None  # To keep with the run, for building its graph again.
        self.tags: Mapping[str, str] = {}  # For while the run has no events.
        self.claim: Claim | None = None  # Lent by a service, while that owns the run.
        self.exception: BaseException | None = None  # The root cause, if it was raised here.

    def open(self) -> bool:
        """Get ready to drive. False, with nothing to close, if the run has already ended."""
        raise NotImplementedError

    async def drive(self, loop: Loop, watchers: Watchers) -> None:
        """Add events to the log, and pass them to `watchers`, until the run ends or pauses."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def interrupt(self) -> None:
        """Make `drive` return soon, leaving the run resumable."""

    def wind_down(self) -> None:
        """As `interrupt`, but let the attempts that run in this process finish first."""
        self.interrupt()

    def needs_opening(self) -> bool:
        """Once it has been opened before. A run that ended elsewhere is opened for its value."""
        return self.stage() in (Stage.DUE, Stage.ENDED)

    def refresh(self) -> None:
        """While not driving: add to the log what has happened elsewhere."""

    def decide(self, node: str, decision: Decision) -> None:
        raise NotImplementedError

    def send(self, signal: Received) -> None:
        raise NotImplementedError

    def cancel(self) -> None:
        raise NotImplementedError

    def conversations(self) -> dict[str, Any]:
        """Each agent's conversation so far, by its node's id."""
        raise GraphError(
            "a transcript needs the run's graph, in this process: "
            "Run(graph, journal=..., id=...).transcript(). Or read the requests, with calls()"
        )

    def id_of(self, node: Node[Any]) -> str | None:
        """None unless this process has run it, or opened its run."""
        return None

    def batch(self, id: str) -> Batch | None:
        """None unless this process has begun it."""
        return None

    def item_events(self, batch: str, name: str) -> list[Entry]:
        return []

    def all_item_events(self, batch: str) -> Iterable[list[Entry]]:
        return ()

    def answered(self) -> set[str]:
        """The `node` of each request that waits for the run's next owner."""
        return set()

    def approvals(self) -> list[NodeRecord]:
        """Those that wait for an answer, as of the last refresh."""
        with self.log.folded() as fold:
            asking = (id for id, record in fold.waiting.items() if record.kind == "approval")
            return [fold.record(id) for id in asking if id not in self.answered()]

    def now(self) -> float:
        return time.time() + self.skipped

    def stage(self) -> Stage:
        """As of the last refresh."""
        return stage_of(self.status(), self.log, bool(self.answered()), self.now())

    def seconds_to_wake(self) -> float:
        """Until its next deadline. Infinite if it has none."""
        with self.log.folded() as fold:
            return max((fold.wakes_at or math.inf) - self.now(), 0)

    def status(self) -> RunStatus:
        return self.log.status()

    def value(self) -> Any:
        with self.log.folded() as fold:
            return fold.nodes[fold.sink or ""].value


class Cluster(Protocol):
    """What `Run(cluster=)` takes."""

    def _session(self, graph: Node[Any], settings: Settings) -> Session: ...

    def _load(self, id: str) -> Session: ...

    def _listing(self, id: str) -> Listing: ...


PATIENCE = 5.0  # Seconds to wait for a live owner to act on a request.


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
        if store is None or not store.db.exists():
            return
        with store.held():
            if (listing := store.find(self.id)) is None:
                return
            self._number, self.tags = listing.number, listing.tags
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

    def item_events(self, batch: str, name: str) -> list[Entry]:
        table = self._items_of(batch)
        return table.history(found[name][0]) if (found := table.find([name])) else []

    def all_item_events(self, batch: str) -> Iterable[list[Entry]]:
        """But for the items that another run has lent."""
        table = self._items_of(batch)
        return map(table.history, filter(table.is_own, table.numbers()))

    def _items_of(self, batch: str) -> ItemTable:
        from dagflow._journal.items import ItemTable

        assert self.store is not None
        return ItemTable(self.store, self._number, batch)

    def decide(self, node: str, decision: Decision) -> None:
        assert self.store is not None
        body, before = replace(decision, key=uuid.uuid4().hex).to_json(), len(self.log.entries)
        if node not in (record.id for record in self.approvals()):
            raise answers.answered_already(node)
        asked = next(e for e in reversed(self.log.entries) if (e.kind, e.node) == ("waiting", node))
        if "value" in body and (
            problem := answers.problem_with(asked.data.get("schema"), body["value"])
        ):
            raise answers.refusal(node, problem)
        if self.now() >= (deadline := asked.data.get("deadline", math.inf)):
            raise answers.too_late(node)
        if not self.store.request(self._number, node, body):
            raise answers.answered_already(node)
        # An owner reads the requests before it lets a deadline pass. If the deadline has come
        # since the check above, only the owner can say which was first.
        self._await_owner(node, math.inf if self.now() >= deadline else PATIENCE)
        for entry in (entry for entry in self.log.entries[before:] if entry.node == node):
            is_ours = entry.data.get("key", body["key"]) == body["key"]
            if entry.kind == "refused" and is_ours:
                raise GraphError(entry.data["problem"])
            if entry.kind == "decided" and entry.data.get("key") == body["key"]:
                return
            if entry.kind in ("decided", "failed"):
                raise (answers.too_late if entry.kind == "failed" else answers.answered_already)(
                    node
                )

    def send(self, signal: Received) -> None:
        assert self.store is not None
        with self.store.held():
            # In this order, so that one which the owner takes meanwhile is seen at least once.
            requests = self.store.requests(self._number)
            self.refresh()
        inbox, name = Inbox(self.log.entries), signal["signal"]
        for sent in (cast(Received, request.body) for request in requests):
            if "signal" in sent and not inbox.has_had(sent):
                inbox.add(sent)
        if inbox.has_had(signal):
            return
        inbox.check_room(signal, self.status())
        with self.log.folded() as fold:
            ours = [
                r for r in fold.nodes.values() if (r.kind, r.name) == ("signal", name) and r.times
            ]
            deadlines = {r.id: r.deadline or math.inf for r in ours if r.status == "waiting"}
            last = max(ours, key=lambda record: record.times[0].start, default=None)
            has_lapsed = last and last.error and last.error.code == "timeout"
        if name != answers.STEER:
            answers.addressee(signal, deadlines, last.id if last and has_lapsed else None)
        before = len(self.log.entries)
        schema = schema_of_signal(self.log.entries, name)
        if schema and (problem := answers.problem_with(schema, signal["value"])):
            raise misfit(name, problem)
        self.store.request(self._number, place := f"#{name}\n{signal['key']}", {**signal})
        self._await_owner(place)
        for entry in self.log.entries[before:]:
            if entry.kind == "refused" and entry.data.get("key") == signal["key"]:
                raise GraphError(entry.data["problem"])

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
                cancel_recorded(self.log, self.now(), acting_user.get())
                requests = self.store.requests(self._number)
                recorder.next.served += [r.number for r in requests if "signal" not in r.body]
                recorder.flush()
        self.refresh()

    def _ask_to_cancel(self) -> None:
        assert self.store is not None
        self.store.ask_to_cancel(self._number)
        self._await_owner(None)

    def _await_owner(self, node: str | None, patience: float = PATIENCE) -> None:
        store, deadline = self.store, time.monotonic() + patience
        assert store is not None
        with store.held():
            while any(request.node == node for request in store.requests(self._number)):
                if time.monotonic() > deadline or not store.is_owned(self.id):
                    break
                time.sleep(0.02)
            self.refresh()
