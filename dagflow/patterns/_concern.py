"""One finding of a design review."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "single_point_of_failure",
    "handoff_cycle",
    "no_terminal_agent",
    "unreachable_agent",
    "simpler_alternative",
    "bottleneck",
    "too_many_tools",
    "overlapping_workers",
]


@dataclass(frozen=True)
class Concern:
    """`subjects` are the names or ids of what it is about, and `message` says what to do."""

    kind: Kind
    subjects: tuple[str, ...]
    message: str
