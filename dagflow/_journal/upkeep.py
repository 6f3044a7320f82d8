"""Deletes runs while other processes use the journal, and copies a journal to PostgreSQL."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

from dagflow._errors import JournalError
from dagflow._formats import tables
from dagflow._journal.database import Claim, Statement, chunks, insert, marks
from dagflow._journal.facts import without_accents
from dagflow._journal.items import freeing
from dagflow._journal.sqlite import Sqlite
from dagflow._journal.store import Filter, Store
from dagflow._journal.writer import is_indexable

if TYPE_CHECKING:
    from dagflow._journal.postgres import Postgres


_AT_ONCE = 100  # Few enough that other writers hardly wait.
_OF_BATCHES = ("items", "batches")
_PARTS = ("events", "requests", "queue", "wakeups", "tags", "callbacks", "visits", *_OF_BATCHES)
_OLD = "status IN ('succeeded', 'failed', 'cancelled') AND updated <= ?"


def delete_run(store: Store, id: str) -> None:
    """Raises `Owned` if it is running."""
    run = store.get(id).number
    with store.own(id) as claim:
        _delete(store, [run], [claim])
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
                        _delete(store, [*runs.values()], claims)
                        gone = {*runs}
            finally:
                db.release([claim for claim in claims if claim.id in gone], deleted=True)
                db.release([claim for claim in claims if claim.id not in gone])
            count += len(gone)
        db.tidy(before)
    return count


def _delete(store: Store, runs: Sequence[int], claims: Sequence[Claim]) -> None:
    db = store.db
    tables = (*_PARTS, "tokens") if db.is_server else _PARTS
    parts: list[Statement] = [
        (f"DELETE FROM {table} WHERE run IN {marks(runs)}", runs) for table in tables
    ]
    parts[:0] = store.letting_go("texts", f"run IN {marks(runs)}", runs)
    if db.query(f"SELECT 1 FROM items WHERE run IN {marks(runs)} LIMIT 1", *runs):
        parts = [*db.one_at_a_time("items"), *parts, *freeing(store)]
    db.write([*parts, (f"DELETE FROM runs WHERE number IN {marks(runs)}", runs)], *claims)


# Copies a SQLite journal, of any version, into an empty one on PostgreSQL. Every row keeps its
# number, because recorded results refer to turns and facts by theirs.

_NUMBERED = ("runs", "requests", "turns", "queue", "facts")
_OF_RUNS = ("events", "texts", "tags", "wakeups", "callbacks", "visits")
_SHARED = ("summaries", "cache", "timings", "contents", "holders", "item_events", "item_ends")
_TABLES = (*_NUMBERED, *_OF_RUNS, *_OF_BATCHES, *_SHARED)
_FACTS = "SELECT number, facts.scope, text, terms FROM facts JOIN fact_terms f ON f.rowid = number"
_MOST_ROWS, _MOST_BYTES = 2000, 4_000_000  # In one message.


def copy_journal(source: Store, target: Store) -> int:
    """All or nothing, and the source is left as it was. Gives the number of runs."""
    if not isinstance(source.db, Sqlite) or not target.db.is_server:
        raise JournalError("a journal is copied from a SQLite file to a postgresql:// URL")
    if live := source.runs(1, Filter(["running"])):
        raise JournalError(
            f"run {live[0].id!r} is running in {source.name}, and would run twice; stop it first"
        )
    server = cast("Postgres", target.db)
    with source.db.snapshot() as file, target.held(create=True), server.transaction() as execute:
        execute([(f"LOCK TABLE {', '.join(_TABLES)} IN EXCLUSIVE MODE", ())])
        if any(
            execute([(f"SELECT 1 FROM {table} LIMIT 1", ()) for table in (*_NUMBERED, "cache")])
        ):
            raise JournalError(
                f"the journal {target.name} is not empty; copy to a new database, or to a new "
                "schema with ?schema=NAME"
            )
        execute([("DELETE FROM timings", ())])  # Deleted runs leave these.
        present = {name for (name,) in file.execute("SELECT name FROM sqlite_master")}
        for table in filter(present.__contains__, _TABLES):
            for rows in _parts(
                file.execute(_FACTS if table == "facts" else f"SELECT * FROM {table}")
            ):
                execute(_inserts(table, rows))
        if "callbacks" not in present:
            execute(insert("callbacks (run)", file.execute(tables.OWED_IN_VERSION_1).fetchall()))
        # A number that a deleted row had is not given out again.
        last = dict(file.execute("SELECT name, seq FROM sqlite_sequence"))
        for table in _NUMBERED:
            highest = f"SELECT greatest(max(number), ?, 1) FROM {table}"
            execute([(f"SELECT setval('{table}_number_seq', ({highest}))", [last.get(table)])])
        execute([(f"ANALYZE {', '.join(_TABLES)}", ())])
        return int(file.execute("SELECT count(*) FROM runs").fetchone()[0])


def _parts(cursor: sqlite3.Cursor) -> Iterator[list[Any]]:
    rows, size = [], 0
    for row in cursor:
        rows.append(row)
        size += sum(len(value) for value in row if isinstance(value, bytes))
        if len(rows) >= _MOST_ROWS or size >= _MOST_BYTES:
            yield rows
            rows, size = [], 0
    yield rows


def _inserts(table: str, rows: list[Any]) -> list[Statement]:
    if table == "timings":
        return insert(table, [row for row in rows if is_indexable(row)])
    if table != "facts":
        return insert(table, rows)
    add = "INSERT INTO facts VALUES (?, ?, ?, stems(?))"
    return [(add, (*row, text.encode(), without_accents(terms))) for *row, text, terms in rows]
