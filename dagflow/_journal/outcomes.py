"""Reads the outcomes of a batch's items, a few hundred at a time. `items.py` writes them."""

from __future__ import annotations

import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from dagflow._errors import JournalError
from dagflow._graph.primitives import Outcome
from dagflow._history.events import ErrorData
from dagflow._history.outcomes import Outcomes
from dagflow._history.records import Failure, NodeStatus
from dagflow._journal import packing
from dagflow._journal.database import Database, checked, chunks, damaged, marks, parsed
from dagflow._values import codec

Content = Callable[[bytes], bytes]


class Head(NamedTuple):
    """What one lookup says of an item that has ended."""

    status: NodeStatus
    stamp: str  # The digest of its input.
    code: str  # That of all that it can reach, or nothing if only its nodes can be compared.
    more: dict[str, Any]  # Any of `deps`, `files`, `undo`, and its error's `code`.


def unzipped(db: Database, body: bytes) -> list[bytes]:
    """The line of an item's outcome, and then those of its events."""
    try:
        return zlib.decompress(body).split(b"\n")
    except (zlib.error, TypeError):
        raise damaged(db.name, "an item does not match its checksum") from None


def head_of(db: Database, head: object, crc: int) -> Head:
    return Head(*parsed(db, checked(db, head, crc)))


def blob_of(text: str, content: Content) -> bytes:
    blob = text.encode(errors="surrogatepass")
    return packing.unpack_value(blob, content) if packing.has_texts(blob) else blob


def outcome_of(id: str, key: Any, status: NodeStatus, value: Any, error: ErrorData | None) -> Any:
    return Outcome(id, status, value, error and Failure(**error), key)


class StoredOutcomes(Sequence[Outcome[Any]]):
    """Those of the items with these numbers. Unless `typed`, their values are plain JSON data."""

    def __init__(self, db: Database, content: Content, numbers: Sequence[int], typed: bool) -> None:
        self._db, self._content, self._numbers, self._typed = db, content, numbers, typed
        self.identity = ""

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [*self._read(self._numbers[index])]
        return next(self._read([self._numbers[index]]))

    def __iter__(self) -> Iterator[Outcome[Any]]:
        return self._read(self._numbers)

    def _read(self, numbers: Sequence[int]) -> Iterator[Outcome[Any]]:
        db, size, start = self._db, 8, 0
        while some := numbers[start : start + size]:
            start, size = start + size, min(size * 4, 500)
            with db.held():
                sql = f"SELECT item, body FROM item_ends WHERE item IN {marks(some)}"
                bodies = dict(db.query(sql, *some))
                if not bodies.keys() >= {*some}:
                    raise JournalError(f"these outcomes have been deleted from {db.name}")
                outcomes = [self._outcome(bodies[number]) for number in some]
            yield from outcomes

    def _outcome(self, body: bytes) -> Outcome[Any]:
        id, key, status, text, error = parsed(self._db, unzipped(self._db, body)[0])
        value = text and codec.decode_alone(blob_of(text, self._content), self._typed, id)
        return outcome_of(id, _tuples(key), status, value, error)  # type: ignore[no-any-return]


def _tuples(key: Any) -> Any:
    return (*map(_tuples, key),) if type(key) is list else key


def summary_of(numbers: Sequence[int], failed: int) -> bytes:
    """The value of an `each` node, as stored: stretches of its items' numbers."""
    stretches: list[list[int]] = []
    for some in chunks(numbers, 100_000):
        for number in some:
            if stretches and sum(stretches[-1]) == number:
                stretches[-1][1] += 1
            else:
                stretches.append([number, 1])
    return b"e" + codec.dumps({"items": stretches, "failed": failed})


def from_summary(blob: bytes, db: Database, content: Content, typed: bool) -> Outcomes[Any]:
    summary, numbers = parsed(db, blob[1:]), array("q")
    for first, count in summary["items"]:
        numbers.extend(range(first, first + count))
    stored = StoredOutcomes(db, content, numbers, typed)
    stored.identity = packing.digest(blob).decode()
    return Outcomes(stored, summary["failed"])
