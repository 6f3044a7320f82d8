"""Ranked search over a folder: SQLite's BM25, in memory, over terms that suit Chinese too.

A model never names a path to open. It can only ask for text that is already in the index.
"""

from __future__ import annotations

import os
import sqlite3
import stat
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from dagflow._errors import GraphError, MissingExtra
from dagflow._prompting.text import terms
from dagflow.workers._documents import (
    Found,
    Passage,
    Unreadable,
    pages_of,
    part_of,
    passages_of,
    storable,
)

MAX_FILES = 10_000
MAX_FILE_BYTES = 20_000_000
MAX_TEXT = 100_000_000  # Characters in all.
_HITS = 5
_QUERY_TERMS = 100
_NOTES = 5
_KINDS = dict.fromkeys([".txt", ".md", ".markdown", ".rst"], "text")
_KINDS |= {".html": "html", ".htm": "html", ".pdf": "pdf"}
_UNSUPPORTED = (".doc", ".docx", ".odt", ".rtf", ".epub", ".pptx", ".xlsx")
_Stamp = tuple[int, ...] | None


@dataclass(frozen=True, slots=True)
class _Entry:
    stamp: _Stamp
    pages: dict[str, str]  # By source.
    rows: range = range(0)
    problem: str = ""

    @property
    def size(self) -> int:
        return sum(map(len, self.pages.values()))


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.root = Path(path).expanduser().resolve()
        if not self.root.is_dir():
            raise GraphError(f"docs must be a folder, and {self.root} is not one")
        self._lock = threading.Lock()
        self._entries: dict[str, _Entry] = {}
        self._passages: dict[int, Passage] = {}
        self._rows = self._size = 0
        self._unlisted: list[OSError] = []  # Of the folders that the last walk could not open.
        self._index = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        self._index.execute("CREATE VIRTUAL TABLE passage USING fts5(terms, tokenize=porter)")
        weakref.finalize(self, self._index.close).atexit = False

    @property
    def _identity(self) -> str:
        """Its files count with their sizes and times, so a search is made again after an edit."""
        with self._lock:
            return repr([(str(path), _stamp(path)) for path in self._walk()])

    def search(self, query: str) -> Found:
        wanted = list(dict.fromkeys(terms(query)))[:_QUERY_TERMS]
        match = " OR ".join(f'"{term}"' for term in wanted) or '""'
        with self._lock:
            self._refresh()
            ranked = self._index.execute(
                "SELECT rowid FROM passage WHERE passage MATCH ? ORDER BY rank LIMIT ?",
                (match, _HITS),
            )
            return Found(passages=[self._passages[row] for (row,) in ranked], notes=self._notes())

    def read(self, source: str, part: int) -> Found:
        with self._lock:
            self._refresh()
            pages = next((e.pages for e in self._entries.values() if source in e.pages), None)
        if pages is None:
            raise Unreadable(f"there is no document {source!r}; name one that a search gave")
        return part_of(source, pages[source], part)

    def _notes(self) -> list[str]:
        problems = {name: entry.problem for name, entry in self._entries.items() if entry.problem}
        for error in self._unlisted:
            problems[f"{self._name(Path(error.filename))}/"] = str(error.strerror)
        notes = [f"{name} was not read: {problem}" for name, problem in problems.items()]
        if len(notes) > _NOTES:
            notes[_NOTES:] = [f"{len(notes) - _NOTES} more files were not read"]
        if notes or self._entries:
            return notes
        return ["the folder has no text, Markdown, HTML or PDF file"]

    def _name(self, path: Path) -> str:
        return storable(path.relative_to(self.root).as_posix())

    def _refresh(self) -> None:
        files = {self._name(path): path for path in self._walk()}
        stamps = {name: _stamp(path) for name, path in files.items()}
        self._index.execute("BEGIN")
        try:
            for name, entry in list(self._entries.items()):
                if name not in files or entry.stamp != stamps[name]:
                    self._remove(name)
            for name, entry in self._read_all(files, stamps).items():
                self._add(name, entry)
        finally:
            self._index.execute("COMMIT")

    def _walk(self) -> Iterator[Path]:
        count, self._unlisted = 0, []
        # It follows no link to a folder.
        for folder, folders, names in os.walk(self.root, onerror=self._unlisted.append):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                suffix = os.path.splitext(name)[1].lower()
                if name.startswith(".") or not (suffix in _KINDS or suffix in _UNSUPPORTED):
                    continue
                if (count := count + 1) > MAX_FILES:
                    raise GraphError(
                        f"docs has over {MAX_FILES:,} documents; name a smaller folder"
                    )
                yield Path(folder, name)

    def _read_all(self, files: dict[str, Path], stamps: dict[str, _Stamp]) -> dict[str, _Entry]:
        """Reading comes before any indexing, which is far slower, so too much is refused early."""
        entries, size = {}, self._size
        for name, path in files.items():
            if name not in self._entries:
                entries[name] = self._read_one(name, path, stamps[name])
                if (size := size + entries[name].size) > MAX_TEXT:
                    raise GraphError(
                        f"docs has over {MAX_TEXT:,} characters; name a smaller folder"
                    )
        return entries

    def _read_one(self, name: str, path: Path, stamp: _Stamp) -> _Entry:
        try:
            if (kind := _KINDS.get(path.suffix.lower())) is None:
                raise Unreadable("save it as text, Markdown, HTML or PDF")
            texts = pages_of(self._bytes(path), kind)
        except (Unreadable, MissingExtra, OSError) as error:
            problem = getattr(error, "strerror", None) or str(error)
            return _Entry(stamp, {}, problem=storable(problem))
        pages = {f"{name}#page={n}" if kind == "pdf" else name: t for n, t in enumerate(texts, 1)}
        return _Entry(stamp, pages)

    def _add(self, name: str, entry: _Entry) -> None:
        self._size += entry.size
        first, title = self._rows, os.path.splitext(name)[0]
        for source, page in entry.pages.items():
            for text in passages_of(page):
                words = " ".join(terms(f"{title} {text}", singles=True))
                self._index.execute(
                    "INSERT INTO passage(rowid, terms) VALUES (?, ?)", (self._rows, words)
                )
                self._passages[self._rows] = Passage(source=source, text=text)
                self._rows += 1
        self._entries[name] = replace(entry, rows=range(first, self._rows))

    def _remove(self, name: str) -> None:
        entry = self._entries.pop(name)
        self._size -= entry.size
        for row in entry.rows:
            self._index.execute("DELETE FROM passage WHERE rowid = ?", (row,))
            del self._passages[row]

    def _bytes(self, path: Path) -> bytes:
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.root):
            raise Unreadable("it is a link that leads out of the folder")
        status = real.stat()
        if not stat.S_ISREG(status.st_mode):
            raise Unreadable("it is not an ordinary file")
        if status.st_size > MAX_FILE_BYTES:
            raise Unreadable(f"it is larger than {MAX_FILE_BYTES // 10**6} MB")
        return real.read_bytes()


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
