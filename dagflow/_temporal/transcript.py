"""A run's events as lines of JSON: a workflow writes them, and clients and successors read them."""

from __future__ import annotations

import zlib
from typing import Any

from dagflow._engine.live_node import LiveNode, Values
from dagflow._errors import GraphError
from dagflow._formats.records import read_entry
from dagflow._history.events import ABSENT, Box, Entry
from dagflow._temporal import names, wire
from dagflow._temporal.protocol import CHUNK, SPEED
from dagflow._values import codec
from dagflow._values.plain import loads
from dagflow._values.tagged import untagged


class Sent(Box):
    """A value with its wire form. One that is not `exact` could be written only for show."""

    __slots__ = ("data", "exact", "typed")

    def __init__(self, data: Any, exact: bool = True, value: Any = ABSENT) -> None:
        super().__init__(value)
        self.data, self.exact = data, exact
        self.typed = True

    def get(self) -> Any:
        if self.value is ABSENT:
            try:
                self.value = wire.decode(self.data) if self.typed else untagged(self.data)
            except GraphError:  # This process lacks a type. The workflow's own never gets here.
                self.value = untagged(self.data)
        return self.value

    def drop(self) -> None:
        pass


class SentValues(Values):
    recorded = True

    def __init__(self, catalog: names.Catalog) -> None:
        super().__init__()
        self._catalog = catalog

    def exact(self, live: LiveNode, value: Any, hint: Any = ABSENT) -> Sent:
        return Sent(wire.encode(value), True, value)

    def shown(self, live: LiveNode, value: Any) -> Sent:
        try:
            return self.exact(live, value)
        except GraphError:
            return Sent(wire.encode(codec.showable(value)), False, value)

    def restored(self, live: LiveNode, held: Sent, hint: Any = ABSENT) -> Sent:
        held.value = wire.decode(held.data, self._catalog)
        return held

    def copied(self, live: LiveNode, held: Sent) -> Sent:
        return Sent(held.data, held.exact)


class Transcript:
    """A reader's place is a line and an offset in it, as two workers' tracebacks may differ."""

    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self.size = 0
        self._unfinished = b""

    def write(self, entries: list[Entry]) -> None:
        for entry in entries:
            fields, held = entry[:-1], entry.value
            own = isinstance(held, Sent) and "from" not in entry.data
            self._add(codec.dumps([*fields, [held.data, held.exact] if own else None]) + b"\n")

    def _add(self, line: bytes) -> None:
        self.lines.append(line)
        self.size += len(line)

    def page(self, line: int, offset: int) -> bytes:
        """Empty if there is no more. It ends inside a line only if that line is too long."""
        if line >= len(self.lines):
            return b""
        text = bytearray(self.lines[line][offset : offset + CHUNK])
        for following in range(line + 1, len(self.lines)):
            if len(text) + len(self.lines[following]) > CHUNK:
                break
            text += self.lines[following]
        return zlib.compress(text, SPEED)

    def all_pages(self) -> bytes:
        return zlib.compress(b"".join(self.lines), SPEED)

    @property
    def place(self) -> tuple[int, int]:
        return len(self.lines), len(self._unfinished)

    def read(self, page: bytes, *, typed: bool = True) -> list[Entry]:
        """Take in the page at `place`, and give the entries that it completes."""
        *lines, self._unfinished = (self._unfinished + zlib.decompress(page)).split(b"\n")
        entries: list[Entry] = []
        for line in lines:
            self._add(line + b"\n")
            seq, *fields, value = loads(line)
            if value is not None:
                value = Sent(*value)
                value.typed = typed
            entries.append(read_entry(seq, fields, value))
        return entries
