"""The signals that a run has received and no node has taken yet.

The log holds them: a `received` event for each signal, and later a `taken` event with its key.
"""

from __future__ import annotations

import uuid
from collections import deque
from collections.abc import Iterable
from typing import Any

from dagflow._errors import GraphError
from dagflow._graph.waits import check_signal_name
from dagflow._history.events import Data, Entry
from dagflow._history.records import ENDED, RunStatus
from dagflow._values import codec

MOST_UNTAKEN = 1_000
MOST_BYTES = 1_000_000  # Of all the untaken values together.
_LONGEST_KEY = 255


class InboxFull(GraphError):
    pass


class RunEnded(GraphError):
    pass


def new_signal(name: str, value: Any, key: str | None, now: float) -> Data:
    """As it travels and is recorded. Its value is JSON, which the node that takes it reads."""
    check_signal_name(name)
    if key is not None and not (isinstance(key, str) and 0 < len(key) <= _LONGEST_KEY):
        raise GraphError(f"a signal's key is a text of 1 to {_LONGEST_KEY} characters")
    from pydantic_core import to_jsonable_python

    try:
        data = value if codec.is_plain(value) else to_jsonable_python(value, bytes_mode="base64")
    except Exception as error:  # Serializers are the user's code.
        raise GraphError(
            f"a signal's value is JSON data, a dataclass or a pydantic model: {error}"
        ) from None
    signal: Data = {"signal": name, "key": key or uuid.uuid4().hex, "value": data, "sent": now}
    if _size(signal) > MOST_BYTES:
        raise GraphError("a signal's value is at most 1 MB; store it, and send where it is")
    return signal


def schema_of_signal(entries: list[Entry], name: str) -> dict[str, Any] | None:
    """What `[value]` must fit, going by the newest node of that name that the run has recorded."""
    rows = (row for entry in entries if entry.kind == "expanded" for row in entry.data["nodes"])
    namesakes = [row for row in rows if (row.kind, row.name) == ("signal", name)]
    return (namesakes[-1].options or {}).get("schema") if namesakes else None


def misfit(name: str, problem: object) -> GraphError:
    return GraphError(f"that value does not fit the signal {name!r}: {problem}")


def _size(signal: Data) -> int:
    return len(codec.dumps(signal["value"]))


class Inbox:
    """`entries` are the whole log, voided events too: a signal that was taken stays taken."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._keys: set[tuple[str, str]] = set()
        self._untaken: dict[str, deque[Data]] = {}
        self._count = self._bytes = 0
        for entry in entries:
            if entry.kind == "received":
                self.add(entry.data)
            elif entry.kind == "taken" and self.first(name := entry.data.get("signal", "")):
                self.take(name)

    def has_had(self, signal: Data) -> bool:
        return (signal["signal"], signal["key"]) in self._keys

    def check_room(self, signal: Data, status: RunStatus) -> None:
        if status in ENDED:
            raise RunEnded(f"the run has ended ({status}), so it takes no more signals")
        if self._count >= MOST_UNTAKEN or self._bytes + _size(signal) > MOST_BYTES:
            fullest = max(self._untaken, key=lambda name: len(self._untaken[name]))
            raise InboxFull(
                f"the run holds at most {MOST_UNTAKEN:,} signals that no node has taken, of 1 MB "
                f"in all, and has {self._count:,}, most of them named {fullest!r}; check that "
                "name, or send this one later"
            )

    def add(self, signal: Data) -> None:
        self._keys.add((signal["signal"], signal["key"]))
        self._untaken.setdefault(signal["signal"], deque()).append(signal)
        self._count += 1
        self._bytes += _size(signal)

    def first(self, name: str) -> Data | None:
        return queue[0] if (queue := self._untaken.get(name)) else None

    def take(self, name: str) -> None:
        self._count -= 1
        self._bytes -= _size(self._untaken[name].popleft())
