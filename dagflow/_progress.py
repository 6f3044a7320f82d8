"""Bars for work that keeps a person waiting, such as the download of a local model.

They go to stderr if that is a terminal. A view that has the terminal takes their lines instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from dagflow._extras import require

Viewer = Callable[[object, str], None]  # Gets a bar and its line, which is empty once it is over.

_LAYOUT = "{desc}: {percentage:.0f}% of {total_fmt} {unit}, {remaining} left"
_viewers: list[Viewer] = []


@contextmanager
def showing_bars(viewer: Viewer) -> Iterator[None]:
    _viewers.append(viewer)
    try:
        yield
    finally:
        _viewers.remove(viewer)


def bar_options(label: str, unit: str) -> dict[str, Any]:
    options = {"desc": label, "unit": unit, "unit_scale": unit == "bytes", "bar_format": _LAYOUT}
    place = {"file": _Lines(_viewers[-1]), "position": 0} if _viewers else {}
    return options | place | {"leave": False, "disable": False if _viewers else None}


def bar(label: str, total: int, unit: str) -> Any:
    return require("tqdm.auto", "local").tqdm(total=total, **bar_options(label, unit))


class _Lines:
    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer

    def write(self, text: str) -> None:
        self._viewer(self, text.strip())

    def flush(self) -> None: ...
