"""Erases a conversation or a user from a journal, with every run that holds their words."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass

from dagflow._engine.identity import idempotency_key
from dagflow._engine.record import Record
from dagflow._engine.settings import check_tags
from dagflow._errors import GraphError, JournalError
from dagflow._journal.facts import facts_in
from dagflow._journal.store import Filter, Store
from dagflow._journal.threads import ThreadTable
from dagflow._journal.upkeep import delete_run

_RUNS_OF = "SELECT id FROM runs JOIN visits ON run = number WHERE kind = ? AND name = ?"
_THREADS_OF = "SELECT name FROM visits WHERE kind = 'thread' AND run = ?"


@dataclass(frozen=True)
class Erased:
    """How many of each were deleted."""

    runs: int
    threads: int
    facts: int


def erase(
    journal: str | os.PathLike[str],
    *,
    thread: str | None = None,
    tags: Mapping[str, str] | None = None,
    scope: str | None = None,
) -> Erased:
    """Delete for good a `thread`, the runs that have all these `tags`, or a memory's `scope`.

    A run takes the threads that it had a turn in. A thread or a scope takes the runs that used
    it. The cache is cleared too, since nothing says whose its entries are.
    """
    if thread is None and scope is None and not tags:
        raise GraphError("say what to erase: a thread, a user's tags or a memory's scope")
    check_tags(tags or {})
    store = Store.at(journal)
    db, threads = store.db, set() if thread is None else {thread}
    with store.held():
        db.write([("DELETE FROM visits WHERE run = 0", ())])  # That upgrades an older journal.
        _link_older_runs(store)
        tagged = store.runs(None, Filter([], tags)) if tags else []
        threads.update(name for run in tagged for (name,) in db.query(_THREADS_OF, run.number))
        places = [
            *(("thread", name) for name in threads),
            *[("scope", scope)] * (scope is not None),
        ]
        runs = {run.id for run in tagged}
        runs.update(id for place in places for (id,) in db.query(_RUNS_OF, *place))
        if running := db.owned(sorted(runs)):
            raise JournalError(f"run {min(running)!r} is running; cancel it, and then erase again")
        # The runs go last, since they are what a second try finds the rest by.
        kept = sum(ThreadTable(store).delete(name) > 0 for name in threads)
        facts = 0 if scope is None else facts_in(store).delete(scope)
        store.clear_cache(None)
        for id in runs:
            delete_run(store, id)
        db.compact()
    return Erased(len(runs), kept, facts)


def _link_older_runs(store: Store) -> None:
    """Before version 3, a turn's run is known only by the key of the task that saved it."""
    unlinked = """
        SELECT key, thread FROM turns WHERE thread IN (
            SELECT thread FROM turns GROUP BY thread HAVING count(*) > (
                SELECT count(*) FROM visits WHERE kind = 'thread' AND name = thread
            )
        )
    """
    threads = dict(store.db.query(unlinked))
    for run in store.runs() if threads else ():
        if Record(store.events(run.number, most=3)).format < 3:
            record = Record(store.events(run.number))
            saves = (row.id for row in record.rows.values() if row.name == "save")
            keys = {record.keys.get(id) or idempotency_key(record.salt, id) for id in saves}
            for key in keys & threads.keys():
                store.db.write([store.visit(run.number, "thread", threads[key])])
