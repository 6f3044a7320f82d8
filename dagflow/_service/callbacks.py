"""Tells a client that its run has ended or paused. The signature follows Standard Webhooks.

The journal lists the callbacks that are owed, so one that waits for a retry is only a row.
"""

from __future__ import annotations

import base64
import hmac
import json
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import anyio
import httpx2
from anyio import to_thread
from anyio.abc import TaskGroup

from dagflow._errors import DagflowError, GraphError
from dagflow._history.records import ENDED
from dagflow._journal import callbacks
from dagflow._journal.callbacks import Delivery
from dagflow._journal.store import Claim, Listing, Store
from dagflow._launch.report import result_of, status_of
from dagflow._runs.run import Run
from dagflow._service.operations import Metrics
from dagflow._service.remote import shared_tls
from dagflow._system import client_options

_TIMEOUT = 10


class Callbacks:
    def __init__(self, hosts: Iterable[str], token: str) -> None:
        self._hosts = {host.lower() for host in ([hosts] if isinstance(hosts, str) else hosts)}
        self._key = token.encode()
        if token.startswith("whsec_"):  # The standard's libraries decode a secret of this form.
            with suppress(ValueError):
                self._key = base64.b64decode(token.removeprefix("whsec_") + "==") or self._key

    def check(self, url: str) -> httpx2.URL:
        # The sender's own parser, so that what is checked is what is called.
        try:
            target = httpx2.URL(url)
        except (httpx2.InvalidURL, ValueError) as error:
            raise GraphError(f"the callback is not a URL: {error}") from None
        if target.scheme not in ("http", "https") or target.userinfo:
            raise GraphError("a callback is an http or https URL, with no user or password")
        port = target.port or {"http": 80, "https": 443}[target.scheme]
        if not self._hosts & {target.host, f"{target.host}:{port}"}:
            raise GraphError(
                f"callbacks to {target.host}:{port} are not allowed; "
                "the operator allows a host with --callback-host"
            )
        return target

    async def send(self, url: str, id: str, data: dict[str, Any]) -> bool:
        """One try. Gives whether the receiver took it."""
        target, body = self.check(url), json.dumps(data).encode()
        now = str(int(time.time()))
        signature = hmac.digest(self._key, f"{id}.{now}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        try:
            with anyio.fail_after(_TIMEOUT):
                async with (
                    httpx2.AsyncClient(**client_options(str(target), shared_tls())) as client,
                    client.stream("POST", target, content=body, headers=headers) as reply,
                ):
                    return reply.is_success
        except (httpx2.HTTPError, TimeoutError):
            return False


logger = logging.getLogger("dagflow")
_WAITS = (1, 5, 30, 120)  # Seconds after each failed try.
_LOOK_SECONDS = 1
_MOST_AT_ONCE = 100
_REST = 30  # Seconds, after a run could not even be read.
_ENDS = ("run_succeeded", "run_failed", "run_cancelled")


class Outbox:
    def __init__(
        self,
        sender: Callbacks,
        store: Store,
        metrics: Metrics,
        group: TaskGroup,
        load: Callable[[Listing], Run[Any]],
    ) -> None:
        self._sender, self._store, self._metrics = sender, store, metrics
        self._group, self._load = group, load
        self._waiting: dict[str, None] = {}
        self._sending: set[str] = set()
        self._resting: dict[str, float] = {}
        self._is_draining = False
        # Not the threads that runs need, since to read a run may take long.
        self._threads = anyio.CapacityLimiter(4)

    async def keep_looking(self) -> None:
        while not self._is_draining:
            now = time.time()
            self._resting = {id: until for id, until in self._resting.items() if until > now}
            try:
                owed = await to_thread.run_sync(
                    callbacks.owed, self._store.db, now, abandon_on_cancel=True
                )
            except DagflowError:  # The dispatcher reports it.
                owed = []
            for id in owed:
                if id not in self._resting and id not in self._sending:
                    self.want(id)
            await anyio.sleep(_LOOK_SECONDS)

    def want(self, id: str) -> None:
        """The run may owe a callback."""
        self._waiting[id] = None
        self._start_more()

    def owe_again(self, listing: Listing) -> None:
        """The run has been retried, so it has another end to tell of. This blocks."""
        if "callback" in listing.launch.asked:
            callbacks.owe(self._store.db, listing.number)

    async def drain(self) -> None:
        """A callback that is cut off on its way may come twice, so wait for those."""
        self._is_draining = True
        while self._sending:
            await anyio.sleep(0.02)

    def _start_more(self) -> None:
        while self._waiting and len(self._sending) < _MOST_AT_ONCE and not self._is_draining:
            del self._waiting[id := next(iter(self._waiting))]
            if id not in self._sending:
                self._sending.add(id)
                self._group.start_soon(self._work, id)

    async def _work(self, id: str) -> None:
        db, claims = self._store.db, list[Claim]()
        try:
            # Not the run's own claim, as the receiver may answer the run before it replies.
            claims = await to_thread.run_sync(db.claim, [f"\ncallback {id}"], limiter=self._threads)
            if claims:
                await self._deliver(id, claims[0])
        except Exception as error:  # One callback must not stop the service.
            self._resting[id] = time.time() + _REST
            trace = not isinstance(error, DagflowError)
            logger.error("run %s: its callback must wait: %s", id, error, exc_info=trace)
        finally:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(lambda: db.release(claims, deleted=True))
            self._sending.remove(id)
        self._start_more()

    async def _deliver(self, id: str, claim: Claim) -> None:
        letter = await to_thread.run_sync(self._write, id, claim, limiter=self._threads)
        if letter is None:
            return
        listing, delivery, data, question, name = letter
        url, has_ended = listing.launch.asked["callback"], listing.status in ENDED
        try:
            told = await self._sender.send(url, name, data)
        except GraphError:  # Its host is not allowed here. Another replica may differ.
            told = False
        self._metrics.callbacks.labels("delivered" if told else "failed").inc()
        after: Delivery | None
        if told:
            after = None if has_ended else Delivery(listing.updated, 0, None, question)
        elif (tries := delivery.tries) < len(_WAITS):
            after = replace(delivery, tries=tries + 1, due=time.time() + _WAITS[tries])
        else:
            after = replace(delivery, tries=tries + 1, due=None)
            logger.warning("run %s: its callback has failed; a restart tries again", id)
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(self._record, listing, after, claim)

    def _record(self, listing: Listing, delivery: Delivery | None, claim: Claim) -> None:
        callbacks.record(self._store.db, listing.number, delivery, claim)
        if delivery is None and listing.status != "succeeded":
            now = self._store.find(listing.id)
            if now and now.updated != listing.updated:  # The receiver retried it, then replied.
                self.owe_again(now)

    def _write(
        self, id: str, claim: Claim
    ) -> tuple[Listing, Delivery, dict[str, Any], int, str] | None:
        """What there is to tell, if anything."""
        db, listing = self._store.db, self._store.find(id)
        if listing is None or listing.status in ("pending", "running"):
            return None
        if (delivery := callbacks.delivery_owed(db, listing.number, time.time())) is None:
            return None
        if delivery.stop != listing.updated:
            delivery = Delivery(listing.updated, 0, None, delivery.announced)
        asked = listing.launch.asked if listing.launch.kind == "submission" else {}
        if "callback" not in asked:
            callbacks.record(db, listing.number, None, claim)
            return None
        if listing.status in ENDED or asked.get("callback_on_pause"):
            run = self._load(listing)
            data, question = status_of(run, listing) | result_of(run), _last_question(run)
            if data["status"] != listing.status:  # It has moved on, and its next stop is told.
                return None
            if listing.status in ENDED or question > delivery.announced:
                name = _name_of_end(run) if listing.status in ENDED else f"{id}-{question}"
                return listing, delivery, data, question, name
        callbacks.record(db, listing.number, replace(delivery, tries=0, due=None), claim)
        return None


def _name_of_end(run: Run[Any]) -> str:
    """A receiver ignores a name that it has seen, so each end after a retry has its own."""
    ends = [entry.seq for entry in run._session.log.entries if entry.kind in _ENDS]
    return run.id if len(ends) < 2 else f"{run.id}-{ends[-1]}"


def _last_question(run: Run[Any]) -> int:
    """The seq at which the newest approval or signal that still waits began to, or 0."""
    with run._folded() as fold:
        asking = {id for id, record in fold.waiting.items() if record.kind != "delay"}
    entries = run._session.log.entries
    return next((e.seq for e in reversed(entries) if e.kind == "waiting" and e.node in asking), 0)
