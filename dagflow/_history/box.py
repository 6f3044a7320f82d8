"""A value that need not stay in memory."""

from typing import Any

ABSENT: Any = object()


class Box:
    """Holds a value until `drop`. The journal's boxes can then read it back."""

    __slots__ = ("users", "value")

    def __init__(self, value: Any = ABSENT) -> None:
        self.value = value
        self.users = 0  # Nodes that have this value and still have consumers.

    def get(self) -> Any:
        return self.value

    def drop(self) -> None:
        self.value = ABSENT


def unbox(value: Any) -> Any:
    if not isinstance(value, Box):
        return value
    value = value.get()
    return None if value is ABSENT else value
