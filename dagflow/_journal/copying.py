"""Copies a SQLite journal, of any version, into an empty one on PostgreSQL.

Every row keeps its number, because recorded results refer to turns and facts by theirs.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

from dagflow._errors import JournalError
from dagflow._journal import schemas
from dagflow._journal.batch import is_indexable
from dagflow._journal.database import Statement, insert
from dagflow._journal.facts import without_accents
from dagflow._journal.sqlite import Sqlite
from dagflow._journal.store import Filter, Store

if TYPE_CHECKING:
    from dagflow._journal.postgres import Postgres

_NUMBERED = ("runs", "requests", "turns", "queue", "facts")
_OF_RUNS = ("events", "texts", "tags", "wakeups", "callbacks")
_TABLES = (*_NUMBERED, *_OF_RUNS, "summaries", "cache", "timings")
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
            execute(insert("callbacks (run)", file.execute(schemas.OWED_IN_VERSION_1).fetchall()))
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
