"""Keeps a journal linear in the size of its run, by writing repeated parts once.

- One text often stands in several values: a model's reply, the agent's answer and the team's. So a
  long string in a value is stored apart, and the value refers to its digest. So is any large
  value, which many runs may hold. What is stored apart is stored once in the journal.
- A step that sees all earlier steps has as many edges. So a long list of edges is stored as
  stretches of an earlier node's list.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from typing import Any

from dagflow._history.events import Expanded

_LONG = 256  # Bytes.
_LARGE = 1024
_MARK = b"\0"  # JSON never holds this byte.
_STRING = re.compile(rb'"((?:[^"\\]++|\\.)*+)"')
_MANY_NEEDS = 16
_MOST_BASES = 4


def digest(text: bytes) -> bytes:
    return hashlib.sha256(text).hexdigest()[:32].encode()


def has_texts(blob: bytes) -> bool:
    return _MARK in blob


def pack_value(blob: bytes, texts: dict[bytes, bytes]) -> bytes:
    """Moves the value's long strings into `texts`, and then the rest, unless that is small."""
    is_json = not blob.startswith(b"b")
    if is_json and (len(blob) < _LONG or len(blob := _without_strings(blob, texts)) < _LARGE):
        return blob
    texts[key := digest(blob)] = blob
    return _MARK + key


def _without_strings(blob: bytes, texts: dict[bytes, bytes]) -> bytes:
    parts = _STRING.split(blob)
    if max(map(len, parts)) < _LONG:
        return blob
    for at in range(1, len(parts), 2):
        if len(text := parts[at]) >= _LONG:
            texts[key := digest(text)] = text
            parts[at] = _MARK + key + _MARK
    return b'"'.join(parts)


def unpack_value(blob: bytes, text_of: Callable[[bytes], bytes]) -> bytes:
    if blob.startswith(_MARK) and (blob := text_of(blob[1:])).startswith(b"b"):
        return blob
    parts = blob.split(_MARK)
    parts[1::2] = map(text_of, parts[1::2])
    return b"".join(parts)


def pack_rows(data: Expanded) -> Any:
    """An `expanded` event's data. A packed list of needs is `{"like": id, "parts": [...]}`."""
    if all(len(row.needs) < _MANY_NEEDS for row in data["nodes"]):
        return data
    wide: dict[str, list[str]] = {}
    rows: list[Any] = []
    for row in data["nodes"]:
        rows.append(row)
        if len(row.needs) < _MANY_NEEDS:
            continue
        if wide:
            bases = [need for need in row.needs if need in wide][-_MOST_BASES:]
            packed = {
                base: _stretches(row.needs, wide[base]) for base in {*bases, next(reversed(wide))}
            }
            base = min(packed, key=lambda base: (len(packed[base]), base))
            rows[-1] = (*row[:3], {"like": base, "parts": packed[base]}, *row[4:])
        wide[row.id] = row.needs
    return {**data, "nodes": rows}


def _stretches(needs: list[str], base: list[str]) -> list[Any]:
    """Each part is an id, or the start and end of a slice of `base`."""
    positions = dict(zip(base, range(len(base)), strict=True))
    parts: list[Any] = []
    end = None
    for need, position in zip(needs, map(positions.get, needs), strict=True):
        if position is None:
            parts.append(need)
            end = None
        elif position == end:
            end = parts[-1][1] = position + 1
        else:
            parts.append([position, end := position + 1])
    return parts


def unpack_rows(body: Any) -> bool:
    """Undoes `pack_rows` in an event that has just been read. False if that cannot be done."""
    try:
        if body[2] == "expanded":
            needs: dict[str, list[str]] = {}
            for row in body[5]["nodes"]:
                if isinstance(row[3], dict):
                    base, whole = needs[row[3]["like"]], []
                    for part in row[3]["parts"]:
                        whole += [part] if isinstance(part, str) else base[slice(*part)]
                    row[3] = whole
                needs[row[0]] = row[3]
    except (LookupError, TypeError, ValueError):
        return False
    return True
