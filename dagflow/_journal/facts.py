"""What agents remember across threads, and the search in it, which each database does its own way.

Each fact is indexed under terms that the caller chooses, since neither database splits Chinese into
words. Both then ignore accents and English endings, and count a rare term for more.
"""

from __future__ import annotations

import hashlib
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from dagflow._journal.database import Claim, Rows, Statement
from dagflow._journal.store import Store

_LATEST = "SELECT number, text FROM facts WHERE scope = ? ORDER BY number DESC LIMIT ?"
_CHOSEN = "FROM facts WHERE scope = ? AND number = coalesce(?, number)"
_SAME = "FROM facts WHERE scope = ? AND text = ?"


def facts_in(store: Store, *claims: Claim) -> FactTable:
    """A task passes its run's claim, without which it can then write nothing."""
    return (_OnPostgres if store.db.is_server else _OnSqlite)(store, claims)


class FactTable(ABC):
    def __init__(self, store: Store, claims: Sequence[Claim]) -> None:
        self._db, self._claims = store.db, claims

    def add(self, scope: str, text: str, terms: Iterable[str]) -> int:
        """Gives the fact's number. One that the scope has already is not added again."""
        statements = self._adding(scope, text, " ".join(terms))
        return int(self._db.write(statements, *self._claims)[-1][0][0])

    def search(self, scope: str, terms: Iterable[str], most: int) -> dict[int, str]:
        """The best matches first. A term is letters and digits."""
        wanted = [*dict.fromkeys(terms)]
        return _texts(self._matches(scope, wanted, most)) if wanted and self._exists() else {}

    def latest(self, scope: str, most: int = 2**62) -> dict[int, str]:
        return _texts(self._db.query(_LATEST, scope, most)) if self._exists() else {}

    def delete(self, scope: str, number: int | None = None) -> int:
        if not self._exists():
            return 0
        delete = (f"DELETE {_CHOSEN} RETURNING 1", (scope, number))
        return len(self._db.write([*self._unindexing(scope, number), delete], *self._claims)[-1])

    def _exists(self) -> bool:
        return True

    def _unindexing(self, scope: str, number: int | None) -> list[Statement]:
        return []

    @abstractmethod
    def _adding(self, scope: str, text: str, terms: str) -> list[Statement]:
        """The last statement gives the fact's number."""

    @abstractmethod
    def _matches(self, scope: str, terms: list[str], most: int) -> Rows: ...


class _OnSqlite(FactTable):
    """The tables are made on first use, so that other journals do not need FTS5."""

    _TABLE = """
        CREATE TABLE IF NOT EXISTS facts (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            scope TEXT NOT NULL,
            text TEXT NOT NULL,
            UNIQUE (scope, text)
        )
    """
    _INDEX = (
        "CREATE VIRTUAL TABLE IF NOT EXISTS fact_terms USING fts5(scope, terms, tokenize=porter)"
    )
    _ADD = f"INSERT INTO facts (scope, text) SELECT ?, ? WHERE NOT EXISTS (SELECT 1 {_SAME})"
    _ADD_TERMS = (
        f"INSERT OR REPLACE INTO fact_terms (rowid, scope, terms) SELECT number, ?, ? {_SAME}"
    )
    _SEARCH = """
        SELECT number, text FROM fact_terms JOIN facts ON number = fact_terms.rowid
        WHERE fact_terms MATCH ? AND facts.scope = ?
        ORDER BY bm25(fact_terms, 0, 1), number DESC LIMIT ?
    """

    def _exists(self) -> bool:
        return bool(self._db.query("SELECT 1 FROM sqlite_master WHERE name = 'facts'"))

    def _adding(self, scope: str, text: str, terms: str) -> list[Statement]:
        return [
            (self._TABLE, ()),
            (self._INDEX, ()),
            (self._ADD, (scope, text, scope, text)),
            (self._ADD_TERMS, (_token(scope), terms, scope, text)),
            (f"SELECT number {_SAME}", (scope, text)),
        ]

    def _unindexing(self, scope: str, number: int | None) -> list[Statement]:
        sql = f"DELETE FROM fact_terms WHERE rowid IN (SELECT number {_CHOSEN})"
        # Until its parts are merged, the index keeps the words of what was deleted.
        return [
            (sql, (scope, number)),
            ("INSERT INTO fact_terms (fact_terms) VALUES ('optimize')", ()),
        ]

    def _matches(self, scope: str, terms: list[str], most: int) -> Rows:
        wanted = " OR ".join(f'"{term}"' for term in terms)
        query = f'scope: "{_token(scope)}" AND terms: ({wanted})'
        return self._db.query(self._SEARCH, query, scope, most)


class _OnPostgres(FactTable):
    """A fact is kept as bytes, since PostgreSQL's text cannot hold every character."""

    _ADD = f"""
        INSERT INTO facts (scope, text, terms) SELECT ?, ?, stems(?)
        WHERE NOT EXISTS (SELECT 1 {_SAME})
    """
    _SEARCH = """
        WITH hits AS (
            SELECT number, text, cardinality(terms) size, count(*) OVER (PARTITION BY term) uses
            FROM facts, unnest(stems(?)) AS term WHERE scope = ? AND term = ANY(terms)
        )
        SELECT number, text FROM hits GROUP BY number, text, size
        ORDER BY sum(ln(1 + 100.0 / uses)) DESC, size, number DESC LIMIT ?
    """

    def _adding(self, scope: str, text: str, terms: str) -> list[Statement]:
        same = (scope, text.encode())
        return [
            *self._db.one_at_a_time(f"facts {scope}"),
            (self._ADD, (*same, without_accents(terms), *same)),
            (f"SELECT number {_SAME}", same),
        ]

    def _matches(self, scope: str, terms: list[str], most: int) -> Rows:
        return self._db.query(self._SEARCH, without_accents(" ".join(terms)), scope, most)


def without_accents(text: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))


def _texts(rows: Rows) -> dict[int, str]:
    return {number: text.decode() if isinstance(text, bytes) else text for number, text in rows}


def _token(scope: str) -> str:
    """One word for a scope, so that the index narrows a search to it."""
    return hashlib.sha256(scope.encode()).hexdigest()[:16] + "0"
