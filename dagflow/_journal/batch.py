"""What a run commits at once, and the statements that write it."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field
from json.encoder import encode_basestring
from typing import Any

from dagflow._history.events import Entry
from dagflow._history.fold import RUN_STATUS
from dagflow._journal import packing, wakeups
from dagflow._journal.database import Claim, Statement, chunks, insert, marks
from dagflow._journal.listing import set_status
from dagflow._journal.store import Stored
from dagflow._journal.threads import leave_queues
from dagflow._values import codec

_LONGEST_TIMED_NAME = 2000  # Bytes. PostgreSQL cannot index much more.
_REPLACE = "(key) DO UPDATE SET task = excluded.task, crc = excluded.crc, value = excluded.value"
_AVERAGE = "(task, name) DO UPDATE SET seconds = (timings.seconds + excluded.seconds) / 2"
# Tokens are stored only for readers in other processes, so whoever adds some drops the old ones.
_DROP_OLD_TOKENS = """
    DELETE FROM tokens WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM tokens WHERE stored < now() - interval '1 minute'
        ORDER BY stored LIMIT 10000 FOR UPDATE SKIP LOCKED
    ))
"""


@dataclass(slots=True)
class Batch:
    run: int
    claim: Claim
    previous: int = 0  # The seq of the run's last stored event. Each event names the one before.
    entries: list[Entry] = field(default_factory=list)
    cache: list[tuple[str, str, bytes]] = field(default_factory=list)
    timings: dict[tuple[str, str], float] = field(default_factory=dict)
    served: list[int] = field(default_factory=list)  # Requests to delete.


def statements_of(batches: list[Batch]) -> tuple[list[Statement], list[tuple[Stored, int, int]]]:
    """Also gives the values that they store, each with its run and seq."""
    events: list[tuple[Any, ...]] = []
    tokens: list[tuple[Any, ...]] = []
    texts: list[tuple[Any, ...]] = []
    changes: list[Statement] = []
    values = []
    for batch in batches:
        run, previous = batch.run, batch.previous
        long_texts: dict[bytes, bytes] = {}
        for entry in batch.entries:
            seq, when, kind, node, _, data, value = entry
            body = _body(previous, entry)
            if kind == "token":
                tokens.append((run, seq, body, zlib.crc32(body)))
                continue
            previous = seq
            if type(value) is Stored and "from" not in data:
                blob = packing.pack_value(value.read(), long_texts)
                events.append((run, seq, body, zlib.crc32(body), zlib.crc32(blob), blob))
                values.append((value, run, seq))
            else:
                events.append((run, seq, body, zlib.crc32(body), None, None))
            if node is None and kind in RUN_STATUS:
                changes += set_status(run, RUN_STATUS[kind], when)
        texts += [(run, digest, text) for digest, text in long_texts.items()]
        changes += leave_queues(run, batch.entries) + wakeups.follow(run, batch.entries)
        for served in chunks(batch.served):
            changes.append((f"DELETE FROM requests WHERE number IN {marks(served)}", served))
    if tokens:
        changes += [*insert("tokens", tokens, "DO NOTHING"), (_DROP_OLD_TOKENS, ())]
    own = insert("events", events) + insert("texts", texts, "DO NOTHING") + changes
    return own + _shared(batches), values


def _shared(batches: list[Batch]) -> list[Statement]:
    """The rows that other processes write too. They are sorted, so that two never deadlock."""
    cache = {
        key: (key, codec.dumps(task), zlib.crc32(blob), blob)
        for batch in batches
        for key, task, blob in batch.cache
    }
    seen = {key: seconds for batch in batches for key, seconds in batch.timings.items()}
    timings = [(codec.dumps(task), codec.dumps(name), took) for (task, name), took in seen.items()]
    return [
        *insert("cache", sorted(cache.values()), _REPLACE),
        *insert("timings", sorted(filter(is_indexable, timings)), _AVERAGE),
    ]


def is_indexable(timing: tuple[bytes, bytes, float]) -> bool:
    return len(timing[0] + timing[1]) <= _LONGEST_TIMED_NAME


def _body(previous: int, entry: Entry) -> bytes:
    """A JSON list, written by hand: most events have no data, and the encoder starts slowly."""
    _, when, kind, node, attempt, data, _ = entry
    stored = packing.pack_rows(data) if kind == "expanded" else data
    return b"[%d,%a,%b,%b,%d,%b]" % (
        previous,
        when,
        _text(kind),
        b"null" if node is None else _text(node),
        attempt,
        codec.dumps(stored) if stored else b"null",
    )


def _text(text: str) -> bytes:
    return encode_basestring(text).encode(errors="surrogatepass")
