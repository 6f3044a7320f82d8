"""Reads the items of a run's batches: their outcomes as they end, and each one's own record."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dagflow._errors import GraphError
from dagflow._graph.primitives import Outcome
from dagflow._history.events import Entry
from dagflow._history.log import Log
from dagflow._history.records import NodeRecord
from dagflow._runs.session import Session


def batches_in(nodes: Mapping[str, NodeRecord]) -> list[str]:
    return [r.id for r in nodes.values() if r.kind == "each" and not r._undoes]


def only_batch(ids: list[str], sink: str | None) -> str:
    if len(ids) == 1 or sink in ids:
        return ids[0] if len(ids) == 1 else str(sink)
    found = f"name one of these: {', '.join(ids[:10])}" if ids else "it has none so far"
    raise GraphError(f"items are those of one each() in the run; {found}")


class NewOutcomes:
    """Gives each outcome of the batch `id` once, when an event shows that it is recorded."""

    def __init__(self, session: Session, id: str) -> None:
        self._session, self._id = session, id
        self._batch: Any = None
        self._given = 0

    def after(self, entry: Entry) -> Sequence[Outcome[Any]]:
        if entry.kind != "progress" or entry.node != self._id:
            return ()
        batch = self._batch or self._session.batch(self._id)
        if batch is None or entry.seq <= batch.since:
            return ()
        self._batch, start = batch, self._given
        self._given = entry.data["succeeded"] + entry.data["failed"]
        return batch.outcomes(start, self._given)

    def rest(self, outcomes: Sequence[Outcome[Any]]) -> Iterator[Outcome[Any]]:
        """Once it has ended: those that ended while another process ran it."""
        if self._given < len(outcomes):
            given = (
                {each.id for each in self._batch.outcomes(0, self._given)} if self._given else ()
            )
            yield from (outcome for outcome in outcomes if outcome.id not in given)


class ItemSession(Session):
    """One item's log, as it was when it was read."""

    blocks = can_drive = False

    def __init__(self, id: str, entries: list[Entry]) -> None:
        super().__init__(id)
        self.log.extend(entries)

    def cancel(self) -> None:
        raise GraphError("an item is only read here; act on its run")

    decide = send = lambda self, *_: self.cancel()  # type: ignore[assignment]


class NodesAndItems(Mapping[str, NodeRecord]):
    """It lists a run's own nodes, and also finds those inside an item by their ids."""

    def __init__(self, session: Session) -> None:
        self._session, self._own = session, session.log.records
        self._item = functools.lru_cache(maxsize=1)(self._records_of)

    def __getitem__(self, id: str) -> NodeRecord:
        try:
            return self._own[id]
        except KeyError:
            parts = id.split("/") if isinstance(id, str) else []
            for depth in range(1, len(parts) - 1):
                batch = self._own.get("/".join(parts[:depth]))
                if batch is not None and batch.kind == "each":
                    return self._item(batch.id, parts[depth], self._session.log.visible)[id]
            raise

    def _records_of(self, batch: str, name: str, _version: int) -> Mapping[str, NodeRecord]:
        (log := Log()).extend(self._session.item_events(batch, name))
        return log.records

    def __iter__(self) -> Iterator[str]:
        return iter(self._own)

    def __len__(self) -> int:
        return len(self._own)

    def __repr__(self) -> str:
        return repr(self._own)
