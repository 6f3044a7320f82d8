"""What `journal=` names: a file, or a PostgreSQL database by its URL.

A URL may hold a password, so no message here repeats what it was given.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from dagflow._errors import JournalError

EXAMPLE = "postgresql://user:password@host/database"
_SCHEME = re.compile(r"([a-z][a-z0-9+.:-]+):/", re.I)  # One letter is a drive on Windows.
_KEYWORDS = re.compile(r"(^|[\s;])(password|dbname)\s*=", re.I)
_URL = re.compile(r"\w+://(?:([^@/?:]*)(:[^@/?]*)?@)?([^@?]*)(?:\?([^@]*))?")
_SECRET = re.compile(r"password|secret|scram", re.I)
_LONGEST_LEASE = 3600


@dataclass(frozen=True)
class Url:
    for_libpq: str = field(repr=False)  # With its password, and without dagflow's own parameters.
    shown: str
    schema: str
    lease: float  # Seconds.


def parse(journal: str | os.PathLike[str]) -> Path | Url:
    if not isinstance(journal, str | os.PathLike):
        raise JournalError(
            f"a journal is a file's path or a URL such as {EXAMPLE}, not {type(journal).__name__}"
        )
    text = os.fspath(journal)
    if text in ("", ":memory:"):
        raise JournalError("a journal is a file; to keep a run in memory, leave journal= out")
    if _KEYWORDS.search(text):
        raise JournalError(f"name a database by its URL, as in {EXAMPLE}")
    if (scheme := _SCHEME.match(text := text.strip().strip("\"'"))) is None:
        return Path(journal).expanduser().resolve()
    if scheme[1].lower() not in ("postgresql", "postgres"):
        raise JournalError(f"a journal is a file's path, or a URL such as {EXAMPLE}, and no other")
    if not text.startswith("//", scheme.end() - 1):
        raise JournalError(f"give a database's URL as text and not as a Path, as in {EXAMPLE}")
    return _url(text)


def shown(journal: str | os.PathLike[str]) -> str:
    """As it was given, but with no password."""
    return address.shown if isinstance(address := parse(journal), Url) else os.fspath(journal)


def unreadable() -> JournalError:
    return JournalError(
        f"the journal's URL cannot be read; write it as {EXAMPLE}?sslmode=require, and "
        "percent-encode spaces and any of @ / ? & % in a name or password, such as %40 for @"
    )


def _url(text: str) -> Url:
    if (parts := _URL.fullmatch(text)) is None or not text.isprintable():
        raise unreadable()
    user, password, place, query = parts.groups("")
    pairs = [(unquote(pair.partition("=")[0]), pair) for pair in query.split("&") if pair]
    if not all("=" in pair for _, pair in pairs):
        raise unreadable()
    own = {"schema": "dagflow", "lease": "15"}
    own |= {name: unquote(pair.partition("=")[2]) for name, pair in pairs if name in own}
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", own["schema"]):
        raise JournalError("schema= in a journal's URL takes small letters, digits and _")
    if not (
        re.fullmatch(r"\d+(\.\d+)?", own["lease"]) and 1 <= float(own["lease"]) <= _LONGEST_LEASE
    ):
        raise JournalError(f"lease= in a journal's URL takes 1 to {_LONGEST_LEASE:,} seconds")

    def joined(login: str, kept: list[str]) -> str:
        return f"postgresql://{login and login + '@'}{place}{'?' * bool(kept)}{'&'.join(kept)}"

    return Url(
        joined(user + password, [pair for name, pair in pairs if name not in own]),
        joined(user, [pair for name, pair in pairs if not _SECRET.search(name)]),
        own["schema"],
        float(own["lease"]),
    )
