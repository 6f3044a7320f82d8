"""The items of a batch in a journal. Each has a log of its own, apart from its run's.

- `item_events` has the log of an unfinished item, in one part for each commit.
- `item_ends` has an ended one in one compressed row, with a head that says what it rested on.
- `items` says which item has each name in a run. A run that reuses another starts from a copy of
  those rows, so an item is stored once, and lasts until the last run that names it is deleted.
"""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic_core import to_json

from dagflow._formats.records import read_entry
from dagflow._history.events import Entry
from dagflow._journal import packing
from dagflow._journal.database import (
    Claim,
    Statement,
    checked,
    chunks,
    damaged,
    insert,
    marks,
    parsed,
)
from dagflow._journal.outcomes import Head, StoredOutcomes, blob_of, head_of, unzipped
from dagflow._journal.store import Store, Stored
from dagflow._values import codec

OF_A_RUN = 2**32  # An item's number is its run's times this, and a count.
_HOLDER = "item "
_UNNAMED = "NOT EXISTS (SELECT 1 FROM items WHERE items.item = {}.item)"


def _hashed(text: str, size: int) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=size).digest()


def _dumps(data: Any) -> bytes:
    try:
        return to_json(data)  # Five times as fast as the standard library's.
    except ValueError:  # It refuses half of a surrogate pair.
        return codec.dumps(data)


@dataclass
class Changes:
    """What one commit writes for the items of all of a run's batches."""

    names: list[tuple[Any, ...]] = field(default_factory=list)
    cleared: list[int] = field(default_factory=list)  # Their parts go.
    reopened: list[int] = field(default_factory=list)  # Their ends go.
    parts: list[tuple[Any, ...]] = field(default_factory=list)
    ends: list[tuple[Any, ...]] = field(default_factory=list)
    contents: dict[bytes, bytes] = field(default_factory=dict)
    held: set[tuple[str, bytes]] = field(default_factory=set)
    others: list[Statement] = field(default_factory=list)

    def text_of(self, number: int, blob: bytes) -> str:
        """A value for an item's line, with its long parts stored apart."""
        apart: dict[bytes, bytes] = {}
        if (packed := packing.pack_value(blob, apart)) is not blob:
            self.contents |= apart
            self.held.update((f"{_HOLDER}{number}", digest) for digest in apart)
        return packed.decode(errors="surrogatepass")

    def line_of(self, number: int, entries: list[Entry]) -> bytes:
        rows: list[Any] = []
        for entry in entries:
            if (value := entry[6]) is None:
                rows += () if entry[2] == "token" else (entry,)
            else:
                is_own = type(value) is Stored and "from" not in entry[5]
                rows.append((*entry[:6], self.text_of(number, value.read()) if is_own else None))
        return _dumps(rows)

    def add_part(self, number: int, part: int, line: bytes) -> None:
        self.parts.append((number, part, zlib.crc32(line), line))

    def add_end(self, number: int, head: Head, outcome: list[Any], lines: list[bytes]) -> None:
        body = b"\n".join([_dumps(outcome), *lines])
        # A small window and table start several times faster, and an item is small.
        packer = zlib.compressobj(1, wbits=12, memLevel=5)
        text = _dumps(head)
        self.ends.append((number, zlib.crc32(text), text, packer.compress(body) + packer.flush()))

    def statements(self) -> list[Statement]:
        gone = (("item_events", self.cleared), ("item_ends", self.reopened))
        return [
            *(
                (f"DELETE FROM {table} WHERE item IN {marks(some)}", some)
                for table, numbers in gone
                for some in chunks(numbers)
            ),
            *insert("items", self.names, "(run, batch, name) DO UPDATE SET item = excluded.item"),
            *insert("item_events", self.parts, "DO NOTHING"),
            *insert("item_ends", self.ends, "DO NOTHING"),
            *self.others,
        ]


class ItemTable:
    """The items of the `each` node `id`, in the run with that number."""

    def __init__(self, store: Store, run: int, id: str) -> None:
        self.store, self.run, self._db = store, run, store.db
        self._place = run, int.from_bytes(_hashed(id, 6)) >> 1
        self._content = partial(store.content, 0)

    def is_empty(self) -> bool:
        return not self._db.query(f"SELECT 1 FROM items WHERE {_HERE} LIMIT 1", *self._place)

    def borrow(self, lender: ItemTable, claim: Claim) -> None:
        rows = f"SELECT ?, ?, name, item FROM items WHERE {_HERE}"
        copy = (f"INSERT INTO items {rows} ON CONFLICT DO NOTHING", self._place + lender._place)
        self._db.write([*self._db.one_at_a_time("items"), copy], claim)

    def is_own(self, number: int) -> bool:
        return number // OF_A_RUN == self.run

    def last_number(self) -> int:
        """The highest that this run has given out."""
        low, sql = self.run * OF_A_RUN, "SELECT max(item) FROM {} WHERE item > ? AND item < ?"
        tables = ("item_events", "item_ends")
        found = (self._db.query(sql.format(t), low, low + OF_A_RUN)[0][0] for t in tables)
        return max(number or low for number in found)

    def naming(self, name: str, number: int) -> tuple[Any, ...]:
        return *self._place, _hashed(name, 10), number

    def find(self, names: Sequence[str]) -> dict[str, tuple[int, Head | None]]:
        """Each known item's number and, if it has ended, its head."""
        found, db = {}, self._db
        for some in chunks(names):
            wanted = {_hashed(name, 10): name for name in some}
            rows = db.query(f"{_FIND} {marks([*wanted])}", *self._place, *wanted)
            for name, number, head, crc in rows:
                found[wanted[name]] = number, head and head_of(db, head, crc)
        return found

    def numbers(self) -> Iterator[int]:
        sql = f"SELECT item FROM items WHERE {_HERE} ORDER BY item"
        return (number for (number,) in self._db.query(sql, *self._place))

    def keeping_only(self, numbers: Collection[int]) -> list[Statement]:
        """What forgets the items that the run's source no longer has."""
        gone = [*{*self.numbers()}.difference(numbers)]
        sql = f"DELETE FROM items WHERE {_HERE} AND item IN "
        return [(sql + marks(some), (*self._place, *some)) for some in chunks(gone, 30_000)]

    def history(self, number: int) -> list[Entry]:
        from dagflow._journal import shapes

        db = self._db
        with db.held():
            parts = db.query(
                "SELECT body, crc FROM item_events WHERE item = ? ORDER BY part", number
            )
            lines = [checked(db, *part) for part in parts]
            for (body,) in () if lines else db.query(_END, number):
                lines = unzipped(db, body)[1:]
            entries = []
            for seq, *fields, text in (row for line in lines for row in parsed(db, line)):
                if not shapes.fits("event", (seq, [0, *fields])):
                    raise damaged(db.name, f"event {seq} of an item is not as dagflow writes it")
                value = text and Stored(fields[2], blob_of(text, self._content))
                entries.append(read_entry(seq, fields, value))
        return entries

    def outcomes(self, numbers: Sequence[int]) -> StoredOutcomes:
        return StoredOutcomes(self._db, self._content, numbers, typed=True)

    # What the items have spent, which their run's own log hears of only now and then.

    def spent(self) -> list[Any]:
        rows = self._db.query(f"SELECT spent, crc FROM batches WHERE {_HERE}", *self._place)
        return parsed(self._db, checked(self._db, *rows[0])) if rows else []

    def spending(self, spent: list[Any]) -> list[Statement]:
        text = codec.dumps(spent)
        change = "(run, batch) DO UPDATE SET crc = excluded.crc, spent = excluded.spent"
        return insert("batches", [(*self._place, zlib.crc32(text), text)], change)


def freeing(store: Store) -> list[Statement]:
    """Deletes the items that no run names any more."""
    named = f"key LIKE '{_HOLDER}%' AND key NOT IN (SELECT '{_HOLDER}' || item FROM items)"
    if store.db.is_server:  # It plans `NOT IN` badly once that outgrows its memory.
        named = f"key LIKE '{_HOLDER}%' AND NOT EXISTS ({_NAMED_BY_KEY})"
    unnamed = _UNNAMED if store.db.is_server else "item NOT IN (SELECT item FROM items)"
    return [
        *store.letting_go("holders", named, ()),
        *((f"DELETE FROM {t} WHERE {unnamed.format(t)}", ()) for t in ("item_events", "item_ends")),
    ]


_HERE = "run = ? AND batch = ?"
_NAMED_BY_KEY = f"SELECT 1 FROM items WHERE '{_HOLDER}' || item = key"
_END = "SELECT body FROM item_ends WHERE item = ?"
_FIND = f"""
    SELECT name, items.item, head, crc FROM items LEFT JOIN item_ends ON item_ends.item = items.item
    WHERE {_HERE} AND name IN
"""
