"""What the operator has chosen for a service."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dagflow._launch.submission import Menu
from dagflow._runs.run import RunOptions
from dagflow._service.callbacks import Callbacks

if TYPE_CHECKING:
    from dagflow._temporal import Temporal


@dataclass(frozen=True)
class Setup:
    menu: Menu
    callbacks: Callbacks
    journal: str | os.PathLike[str] = field(repr=False)  # It may hold a password.
    cluster: Temporal | None
    options: RunOptions  # For every run.
    max_active: int
    max_queued: int
    max_body: int
    grace: float
    keep_days: float | None
