"""What `Execution.advance` asks of a driver. A driver decides nothing else."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from dagflow._engine.live_node import LiveNode


@dataclass(slots=True)
class Start:
    """Run one attempt at `task`, once the events so far are recorded. It holds its slots."""

    task: LiveNode


@dataclass(slots=True)
class Stop:
    """Cancel the attempts at `task`."""

    task: LiveNode


@dataclass(slots=True, eq=False)
class SetTimer:
    """After `seconds`, pass this to `Execution.fire`."""

    seconds: float
    action: Callable[[], None]
    is_deadline: bool = False  # Then first pass on any answers and signals that have come.


@dataclass(slots=True)
class ClearTimer:
    timer: SetTimer


Instruction = Start | Stop | SetTimer | ClearTimer
