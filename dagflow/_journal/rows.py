"""Checks on what is read back, which turn damage into a `JournalError`."""

from __future__ import annotations

import zlib
from typing import Any

from dagflow._journal.database import Database, damaged
from dagflow._values import codec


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
