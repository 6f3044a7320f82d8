"""What an item is known by: its key or its value, and never its position."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from datetime import date
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from uuid import UUID

from dagflow._engine.identity import Identity, is_exact
from dagflow._engine.labels import label_of
from dagflow._errors import GraphError
from dagflow._graph.naming import escaped
from dagflow._same_call.parts import Arguments
from dagflow._same_call.walk import LOCAL, UNKNOWN, file_parts
from dagflow._values.plain import dumps, is_plain

_LONGEST_KEY = 1000
_AS_THEY_ARE = (int, float, bool, type(None))


class Named(NamedTuple):
    """`name` is the last part of the item's id. `stamp` is a digest of its value and files."""

    item: Any
    key: Any
    name: str
    stamp: str
    paths: list[Path]


def _hash(text: bytes) -> str:
    return hashlib.blake2b(text, digest_size=8).hexdigest()


def name_of(key: Any) -> str:
    """It is shown, so whatever may be a secret is left out of it."""
    if type(key) is int:
        return str(key)
    text = key if type(key) is str else repr(key)
    shown = label_of(text)
    suffix = "" if text and shown == text else f"~{_hash(text.encode(errors='surrogatepass'))}"
    return escaped(shown) + suffix


def as_key(key: Any) -> Any:
    """In the form that a journal gives back. Raises `TypeError` if there is none."""
    if type(key) in _AS_THEY_ARE:
        return key
    if isinstance(key, tuple):
        return (*map(as_key, key),)
    if isinstance(key, str | PurePath | UUID | date) and len(text := str(key)) <= _LONGEST_KEY:
        return text
    raise TypeError


class Namer:
    """`shared` is a digest of what all the items are given. An item that comes twice runs twice."""

    def __init__(self, key: Callable[[Any], Any] | None, shared: str = "") -> None:
        self._key, self._shared = key, shared.encode()
        self._identity, self._arguments = Identity(lambda _: None), Arguments()
        self._seen: set[int] = set()
        self._counts: dict[str, int] = {}

    def __call__(self, item: Any) -> Named:
        digest, paths = self._digest(item)
        try:
            key = as_key(item if self._key is None else (given := self._key(item)))
        except TypeError:
            if self._key is not None and "given" not in locals():
                raise
            if self._key is not None:
                raise GraphError(
                    f"a key is a number, a path, a date, text of up to {_LONGEST_KEY:,} characters "
                    f"or a tuple of those, not this {type(given).__name__}"
                ) from None
            if digest.endswith(UNKNOWN):
                raise GraphError(
                    f"an item of the type {type(item).__name__} cannot be known by its value; pass "
                    "key=, a function that gives its name or number"
                ) from None
            key = digest
        name = name_of(key)
        if hash(name) in self._seen:
            self._counts[name] = count = self._counts.get(name, 1) + 1
            name = f"{name}#{count}"
        else:
            self._seen.add(hash(name))
        if paths or self._shared:
            mark = UNKNOWN * digest.endswith(UNKNOWN)
            digest = _hash(dumps([digest, file_parts(paths)]) + self._shared) + mark
        return Named(item, key, name, digest, paths)

    def _digest(self, item: Any) -> tuple[str, list[Path]]:
        """What cannot be compared counts by its type, and marks the digest."""
        if is_plain(item):
            return _hash(dumps(item)), []
        if isinstance(item, Path):
            return _hash(b"/" + dumps(str(item))), [item]
        whole, paths = self._arguments.anew().digest(item)
        # The first leaves out its class's code, which may change while a run is unfinished.
        if is_exact(digest := self._identity.value(item)) or whole.endswith((LOCAL, UNKNOWN)):
            return digest, paths
        return whole, paths
