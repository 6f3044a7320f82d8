"""What a journal needs of its database, which `sqlite.py` and `postgres.py` provide.

Everything else in this package is written once, in SQL that both understand, with `?` for each
parameter. A write is a whole list of statements and never an open transaction, so it takes one
round trip, can be sent again, and leaves no lock behind if its process is frozen.

The first write migrates a journal of an earlier version. Reading never does, so that a new release
can check the runs of one that is still in service.
"""

from __future__ import annotations

import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from dagflow._errors import JournalError
from dagflow._values import codec

T = TypeVar("T")
VERSION = 3
Statement = tuple[str, Sequence[object]]
Rows = list[Any]
_MOST_AT_ONCE = 500  # SQLite limits the parameters of a statement.


class Owned(JournalError):
    """Another process, or another `Run`, is running this run."""


class Lost(Owned):
    """This process owned the run, until its lease ran out and another took over."""


class Unreachable(JournalError):
    """The database server has not answered for as long as the caller would wait."""


class Duplicate(JournalError):
    """A row is there already. A write meets this when it is sent again after a lost reply."""


@dataclass(eq=False)
class Claim:
    """The ownership of one run. `on_lost` is called from any thread."""

    id: str
    token: Any
    on_lost: Callable[[JournalError], None] = lambda _: None


class Database(ABC):
    """Its methods block, may be called from any thread, and raise only `JournalError`."""

    name: str  # For messages. It holds no password.
    is_server: bool

    def __reduce__(self) -> NoReturn:
        """The cache key of a task that captures a journal must not look into its connections."""
        raise TypeError("a journal's connections cannot be copied")

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def held(self, *, create: bool = False) -> AbstractContextManager[object]:
        """Keep it open over several calls. Raises if it does not exist, unless `create` is set."""

    @abstractmethod
    def query(self, sql: str, *parameters: object, patient: bool = True) -> Rows:
        """If `patient`, wait for a server that has gone away to come back."""

    @abstractmethod
    def write(self, statements: Sequence[Statement], *claims: Claim) -> list[Rows]:
        """Commit all or none, and give each one's rows. Raises `Lost` unless the claims hold.

        A write may be sent twice, so the second time must do no harm, or raise `Duplicate`.
        """

    def commit(self, statements: Sequence[Statement], *claims: Claim) -> None:
        """`write` for a background thread that wants no rows. Every step of a run waits for it."""
        self.write(statements, *claims)

    def one_at_a_time(self, name: str) -> list[Statement]:
        """Writes that begin with these, for the same name, do not overlap."""
        return []

    @abstractmethod
    def claim(self, ids: Sequence[str]) -> list[Claim]:
        """Become the owner of those runs that have none."""

    @abstractmethod
    def release(self, claims: Sequence[Claim], *, deleted: bool = False) -> None: ...

    @abstractmethod
    def owned(self, ids: Sequence[str]) -> set[str]:
        """Those that have an owner now, in any process."""

    @abstractmethod
    def tidy(self, before: float) -> None:
        """Remove what old claims on runs that do not exist have left behind."""

    @abstractmethod
    def compact(self) -> None:
        """Give back the space of deleted rows."""

    @contextmanager
    def own(self, id: str, *, patience: float = 1.0) -> Iterator[Claim]:
        """`patience` outlasts a process that is only looking, or is just leaving."""
        deadline = time.monotonic() + patience
        while not (claims := self.claim([id])):
            if time.monotonic() >= deadline:
                raise self.already_running(id)
            time.sleep(0.05 if self.is_server else 0.01)
        try:
            yield claims[0]
        finally:
            self.release(claims)

    def already_running(self, id: str) -> Owned:
        return Owned(
            f"run {id!r} in {self.name} is already running, here or in another process; "
            "wait for it, or watch, approve or cancel it through Run.load"
        )


def damaged(name: object, detail: object) -> JournalError:
    return JournalError(
        f"the journal {name} is damaged ({detail}); restore it from a backup, or use another one"
    )


def too_new(name: object, version: int) -> JournalError:
    return JournalError(
        f"the journal {name} has format version {version}, and this dagflow reads up to "
        f"{VERSION}; upgrade dagflow"
    )


def marks(values: Sequence[object]) -> str:
    return f"({', '.join('?' * len(values))})"


def chunks(items: Sequence[T], size: int = _MOST_AT_ONCE) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def insert(table: str, rows: Sequence[Sequence[object]], on_conflict: str = "") -> list[Statement]:
    ending = on_conflict and f" ON CONFLICT {on_conflict}"
    return [
        (
            f"INSERT INTO {table} VALUES {', '.join([marks(some[0])] * len(some))}{ending}",
            [value for row in some for value in row],
        )
        for some in chunks(rows)
    ]


def parsed(db: Database, blob: bytes) -> Any:
    try:
        return codec.loads(blob)
    except (ValueError, AttributeError, RecursionError) as error:
        raise damaged(db.name, error) from None


def checked(db: Database, blob: object, crc: int) -> bytes:
    if type(blob) is not bytes or zlib.crc32(blob) != crc:
        raise damaged(db.name, "a record does not match its checksum")
    return blob


def shaped(db: Database, what: str, *row: Any) -> Any:
    from dagflow._journal.shapes import fits

    if not fits(what, row):
        raise damaged(db.name, f"a row of its {what}s is not as dagflow writes it")
    return row
