"""A value with tables in it, for a journal: a line of tagged JSON, and then the tables' bytes."""

from __future__ import annotations

from typing import Any

from dagflow._errors import MissingExtra
from dagflow._values.plain import dumps, loads
from dagflow._values.tagged import Reader, Writer


def encode(value: Any) -> list[bytes | memoryview]:
    writer = _Writer()
    return [dumps(writer.write(value)), b"\n", *writer.attached]


def decode(blob: bytes, start: int, *, typed: bool) -> Any:
    """If it is not `typed`, all but the tables comes back as plain JSON data."""
    end = blob.index(b"\n")
    return _Reader(memoryview(blob)[end + 1 :], typed).read(loads(blob[start:end]))


class _Writer(Writer):
    def __init__(self) -> None:
        self.attached: list[memoryview] = []
        self._size = 0

    def tagged(self, value: Any) -> Any:
        if type(value) is not memoryview:
            return super().tagged(value)
        self.attached.append(value)
        self._size += value.nbytes
        return {"$": "attached", "v": [self._size - value.nbytes, self._size]}


class _Reader(Reader):
    def __init__(self, attached: memoryview, typed: bool) -> None:
        self._attached, self._typed = attached, typed

    def tagged(self, data: dict[str, Any]) -> Any:
        if data["$"] == "attached":
            return self._attached[slice(*data["v"])]
        if self._typed:
            return super().tagged(data)
        if data["$"] == "dict":
            return {str(self.read(key)): self.read(item) for key, item in data["v"]}
        if data["$"] != "table" or not isinstance(data["v"], dict):
            return self.read(data["v"])
        try:
            return _Reader(self._attached, typed=True).tagged(data)
        except (ImportError, MissingExtra):
            return data["v"]
