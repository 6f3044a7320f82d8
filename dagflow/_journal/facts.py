"""What agents remember across threads, with a full-text index.

Each fact is indexed under terms that the caller chooses, since SQLite's own tokenizers do not split
Chinese into words. The tables are made on first use, so other journals do not need FTS5.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from dagflow._journal.store import Store

_TABLES = (
    """CREATE TABLE IF NOT EXISTS facts (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        scope TEXT NOT NULL,
        text TEXT NOT NULL,
        UNIQUE (scope, text)
    )""",
    "CREATE VIRTUAL TABLE IF NOT EXISTS fact_terms USING fts5(scope, terms, tokenize=porter)",
)
_SEARCH = """
    SELECT number, text FROM fact_terms JOIN facts ON number = fact_terms.rowid
    WHERE fact_terms MATCH ? AND facts.scope = ?
    ORDER BY bm25(fact_terms, 0, 1), number DESC LIMIT ?
"""
_LATEST = "SELECT number, text FROM facts WHERE scope = ? ORDER BY number DESC LIMIT ?"
_CHOSEN = "FROM facts WHERE scope = ? AND number = coalesce(?, number)"


class FactTable:
    def __init__(self, store: Store) -> None:
        self._store = store

    def add(self, scope: str, text: str, terms: Iterable[str]) -> int:
        """Gives the fact's number. One that the scope has already is not added again."""
        with self._store.writing(migrate=True) as db:
            for table in _TABLES:
                db.execute(table)
            query = "SELECT number FROM facts WHERE scope = ? AND text = ?"
            if found := db.execute(query, (scope, text)).fetchone():
                return int(found[0])
            number = db.execute("INSERT INTO facts VALUES (NULL, ?, ?)", (scope, text)).lastrowid
            row = (number, _token(scope), " ".join(terms))
            db.execute("INSERT INTO fact_terms (rowid, scope, terms) VALUES (?, ?, ?)", row)
            return number or 0

    def search(self, scope: str, terms: Iterable[str], most: int) -> dict[int, str]:
        """The best matches first. A term is letters and digits, so quotes make it plain text."""
        wanted = " OR ".join(f'"{term}"' for term in dict.fromkeys(terms))
        if not wanted or not self._exists():
            return {}
        query = f'scope: "{_token(scope)}" AND terms: ({wanted})'
        return dict(self._store.query(_SEARCH, query, scope, most))

    def latest(self, scope: str, most: int = -1) -> dict[int, str]:
        return dict(self._store.query(_LATEST, scope, most)) if self._exists() else {}

    def delete(self, scope: str, number: int | None = None) -> int:
        if not self._exists():
            return 0
        with self._store.writing() as db:
            chosen = (scope, number)
            db.execute(f"DELETE FROM fact_terms WHERE rowid IN (SELECT number {_CHOSEN})", chosen)
            return db.execute(f"DELETE {_CHOSEN}", chosen).rowcount

    def _exists(self) -> bool:
        return bool(self._store.query("SELECT 1 FROM sqlite_master WHERE name = 'facts'"))


def _token(scope: str) -> str:
    """One word for a scope, so that the index narrows a search to it."""
    return hashlib.sha256(scope.encode()).hexdigest()[:16] + "0"
