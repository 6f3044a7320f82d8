"""A value that need not stay in memory."""

from collections.abc import Callable
from typing import Any

ABSENT: Any = object()


class Box:
    """Holds a value until its last user lets go, then gets it back through `reload`, if it can."""

    __slots__ = ("reload", "users", "value")

    def __init__(self, value: Any = ABSENT, reload: Callable[[], Any] | None = None) -> None:
        self.value = value
        self.reload = reload
        self.users = 0

    def get(self) -> Any:
        value = self.value
        if value is not ABSENT:
            return value
        return self.reload() if self.reload else ABSENT


def unbox(value: Any) -> Any:
    if not isinstance(value, Box):
        return value
    value = value.get()
    return None if value is ABSENT else value
