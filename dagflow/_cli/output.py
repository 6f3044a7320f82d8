"""What commands print. Text from users and models never reaches a terminal as control codes."""

from __future__ import annotations

import json
import os
import re
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

from dagflow._cli.options import DEFAULT_JOURNAL
from dagflow._journal.address import shown
from dagflow._system import shell_line
from dagflow._views.text import printable

if TYPE_CHECKING:
    from dagflow._cli.options import Place


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    PAUSED = 3
    PARTIAL = 4
    INTERRUPTED = 130


stdout = Console(highlight=False)
stderr = Console(stderr=True, highlight=False)
_CONTROLS = re.compile(r"[\x7f-\x9f\ud800-\udfff]")  # JSON itself escapes the rest.


def say(text: str, style: str = "") -> None:
    stderr.print(Text(printable(text), style), soft_wrap=True)


def print_text(text: str) -> None:
    print(printable(text))


def print_json(data: Any, *, indent: int | None = 2) -> None:
    text = json.dumps(data, ensure_ascii=not stdout.encoding.startswith("utf"), indent=indent)
    print(_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def command_line(*words: str, place: Place) -> str:
    """A command for the user to paste. It never holds a password."""
    if not isinstance(place, str):
        return shell_line("dagflow", *words, "--cluster", place.address)
    safe = shown(place)
    # A flag with no password would override the variable that has one.
    implied = place == DEFAULT_JOURNAL or safe != place == os.environ.get("DAGFLOW_JOURNAL")
    return shell_line("dagflow", *words, *([] if implied else ["--journal", safe]))
