"""Deletes runs while other processes use the journal. It owns each run meanwhile."""

from __future__ import annotations

from collections.abc import Sequence

from dagflow._journal.database import Claim, Database, chunks, marks
from dagflow._journal.store import Store

_AT_ONCE = 100  # Few enough that other writers hardly wait.
_PARTS = ("texts", "events", "requests", "queue", "wakeups", "tags", "callbacks")
_OLD = "status IN ('succeeded', 'failed', 'cancelled') AND updated <= ?"


def delete_run(store: Store, id: str) -> None:
    """Raises `Owned` if it is running."""
    run = store.get(id).number
    with store.own(id) as claim:
        _delete(store.db, [run], [claim])
        store.db.release([claim], deleted=True)


def delete_ended(store: Store, before: float) -> int:
    """Delete the runs that ended at or before that time, and say how many there were."""
    db, count = store.db, 0
    with store.held():
        found = db.query(f"SELECT id FROM runs WHERE {_OLD} AND created <= ?", before, before)
        for some in chunks([id for (id,) in found], _AT_ONCE):
            claims, gone = db.claim(some), set()
            try:
                if ids := [claim.id for claim in claims]:
                    # Again, since one may have been tried again meanwhile.
                    sql = f"SELECT id, number FROM runs WHERE id IN {marks(ids)} AND {_OLD}"
                    if runs := dict(db.query(sql, *ids, before)):
                        _delete(db, [*runs.values()], claims)
                        gone = {*runs}
            finally:
                db.release([claim for claim in claims if claim.id in gone], deleted=True)
                db.release([claim for claim in claims if claim.id not in gone])
            count += len(gone)
        db.tidy(before)
    return count


def _delete(db: Database, runs: Sequence[int], claims: Sequence[Claim]) -> None:
    tables = (*_PARTS, "tokens") if db.is_server else _PARTS
    parts = [(f"DELETE FROM {table} WHERE run IN {marks(runs)}", runs) for table in tables]
    db.write([*parts, (f"DELETE FROM runs WHERE number IN {marks(runs)}", runs)], *claims)
