"""What `Run.list` takes and gives."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, get_args

from dagflow._engine.settings import check_tags
from dagflow._errors import GraphError
from dagflow._history.records import RunStatus
from dagflow._journal.store import Filter, Listing


@dataclass(frozen=True)
class RunRecord:
    """A run as `Run.list` finds it. `updated` is when its status last changed."""

    id: str
    status: RunStatus
    title: str
    tags: dict[str, str]
    created: datetime
    updated: datetime


def record_of(run: Listing) -> RunRecord:
    created, updated = (datetime.fromtimestamp(time, UTC) for time in (run.created, run.updated))
    return RunRecord(run.id, run.status, run.title, run.tags, created, updated)


def filter_of(
    status: str | Iterable[str] | None = None,
    tags: Mapping[str, str] | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    before: str | None = None,
) -> Filter:
    """Checks what a user asked for."""
    statuses: list[Any] = [] if status is None else [status]
    if isinstance(status, Iterable) and not isinstance(status, str):
        statuses = [*status] or [status]
    for each in statuses:
        if each not in get_args(RunStatus):
            raise GraphError(f"a status is one of {', '.join(get_args(RunStatus))}, not {each!r}")
    check_tags(tags := {} if tags is None else tags)
    if not isinstance(before, str | None):
        raise GraphError("before= takes the id of the last run on the previous page")
    times = _seconds("since", since, -math.inf), _seconds("until", until, math.inf)
    return Filter(statuses, tags, *times, before)


def _seconds(name: str, when: object, default: float) -> float:
    if when is None:
        return default
    if not isinstance(when, datetime) or when.utcoffset() is None:
        raise GraphError(f"{name} takes a datetime with a time zone, such as datetime.now(UTC)")
    return when.timestamp()
