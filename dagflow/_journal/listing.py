"""The journal's indexes of runs: by status, tag and time, and by when each is next due.

A page costs the same however many runs there are.
"""

from __future__ import annotations

import heapq
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from typing import Any, Literal

from dagflow._errors import GraphError, JournalError
from dagflow._formats.records import upgraded_launch
from dagflow._history.events import Entry
from dagflow._history.records import RunStatus
from dagflow._journal.database import (
    Database,
    Rows,
    Statement,
    chunks,
    damaged,
    marks,
    parsed,
    shaped,
)
from dagflow._values import codec

_RUNS = "SELECT number, id, status, created, updated, title FROM runs"
_PAGE = 500
_LAUNCH_VERSION = 3
_ENOUGH_TO_TELL = 300  # How far to count a tag's runs, to tell a rare tag from a common one.


@dataclass(frozen=True)
class Launch:
    """Who started a run, and what they need to build its graph again. It may be large.

    A `job` is the command line's and a `submission` a service's. Neither a `program` nor an
    `evaluation` can be built from data.
    """

    kind: Literal["program", "job", "submission", "evaluation"] = "program"
    asked: dict[str, Any] = field(default_factory=dict)
    service: str = ""  # Which one may run a submission. If it is empty, any may.
    is_checked: bool = True  # Whether its input was read as the types of the graph's parameters.

    def stored(self) -> dict[str, Any]:
        return {"version": _LAUNCH_VERSION, **vars(self)}


@dataclass(frozen=True)
class Listing:
    number: int
    id: str
    status: RunStatus
    created: float
    updated: float
    title: str
    read_launch: Callable[[], Any] = field(repr=False, compare=False)
    tags: dict[str, str] = field(default_factory=dict)

    @cached_property
    def launch(self) -> Launch:
        data = upgraded_launch(self.read_launch(), self.title)
        if data.get("version", _LAUNCH_VERSION) != _LAUNCH_VERSION or "kind" not in data:
            raise JournalError(f"run {self.id!r} was started by a newer dagflow; upgrade")
        return Launch(
            data["kind"],
            data.get("asked", {}),
            data.get("service", ""),
            data.get("is_checked", False),
        )


@dataclass(frozen=True)
class Filter:
    statuses: Sequence[RunStatus] = ()  # Any of these. With none, every status.
    tags: Mapping[str, str] = field(default_factory=dict)  # All of these.
    since: float = -math.inf  # Created at or after this time,
    until: float = math.inf  # and before this one.
    before: str | None = None  # The id of the last run of the previous page.


def tag_of(name: str, value: str) -> bytes:
    return codec.dumps([name, value])


def set_status(run: int, status: RunStatus, time: float) -> list[Statement]:
    return [
        ("UPDATE runs SET status = ?, updated = ? WHERE number = ?", (status, time, run)),
        ("UPDATE tags SET status = ? WHERE run = ?", (status, run)),
    ]


def find(db: Database, id: str) -> Listing | None:
    rows = db.query(f"{_RUNS} WHERE id = ?", id) if id.isprintable() else []
    return next(iter(_listings(db, rows)), None)


def search(db: Database, wanted: Filter, most: int | None) -> list[Listing]:
    """Newest first."""
    end = (wanted.until, 0)
    if wanted.before is not None:
        if (last := find(db, wanted.before)) is None:
            raise GraphError(f"there is no run {wanted.before!r} to list from; begin again")
        end = min(end, (last.created, last.number))
    tags = [tag_of(*pair) for pair in wanted.tags.items()]
    if len(tags) > 1:
        count = "SELECT count(*) FROM (SELECT 1 FROM tags WHERE tag = ? LIMIT ?) AS few"
        tags.sort(key=lambda tag: db.query(count, tag, _ENOUGH_TO_TELL)[0][0])
    # A run whose owner has died is stored as running, and listed as pending.
    stored = {*wanted.statuses, *(["running"] if "pending" in wanted.statuses else [])}
    size = min(most or _PAGE, _PAGE)
    streams = [_stream(db, status, tags, wanted.since, end, size) for status in stored or [""]]
    merged = heapq.merge(*streams, key=lambda run: (run.created, run.number), reverse=True)
    matches = (run for run in merged if not stored or run.status in wanted.statuses)
    return [*islice(matches, most and min(most, sys.maxsize))]


def _stream(
    db: Database, status: str, tags: list[bytes], since: float, end: tuple[float, int], size: int
) -> Iterator[Listing]:
    table, number = ("tags", "run") if tags else ("runs", "number")
    tests: list[Statement] = [("status = ?", [status])] if status else []
    tests += [("tag = ?", [tag]) for tag in tags[:1]]
    tests += [("EXISTS (SELECT 1 FROM tags WHERE run = t.run AND tag = ?)", [t]) for t in tags[1:]]
    tests += [("created >= ?", [since])] if since > -math.inf else []
    while True:
        every = [*tests, (f"(created, {number}) < (?, ?)", end)] if end[0] < math.inf else tests
        page = f"""
            SELECT {number} FROM {table} AS t WHERE {" AND ".join(t for t, _ in every) or "TRUE"}
            ORDER BY created DESC, {number} DESC LIMIT ?
        """
        parameters = [value for _, values in every for value in values]
        sql = f"{_RUNS} WHERE number IN ({page}) ORDER BY created DESC, number DESC"
        rows = db.query(sql, *parameters, size)
        yield from _listings(db, rows)
        if len(rows) < size:
            return
        end, size = (rows[-1][3], rows[-1][0]), _PAGE


def _listings(db: Database, rows: Rows) -> list[Listing]:
    rows = [shaped(db, "run", *row[:-1], parsed(db, row[-1])) for row in rows]
    running = [id for _, id, status, *_ in rows if status == "running"]
    now: dict[str, Any] = {}
    if unowned := [*set(running) - db.owned(running)]:
        # Read again, as an owner may have recorded its end and left between the two looks.
        sql = f"SELECT id, status FROM runs WHERE id IN {marks(unowned)} AND status <> 'running'"
        now = dict.fromkeys(unowned, "pending") | dict(db.query(sql, *unowned))
    tags = _tags(db, [row[0] for row in rows])
    return [
        Listing(
            n, id, now.get(id, status), created, updated, title, partial(_launch, db, n), tags[n]
        )
        for n, id, status, created, updated, title in rows
    ]


def _tags(db: Database, runs: list[int]) -> dict[int, dict[str, str]]:
    found: dict[int, dict[str, str]] = {run: {} for run in runs}
    for some in chunks(runs):
        for run, tag in db.query(f"SELECT run, tag FROM tags WHERE run IN {marks(some)}", *some):
            if run not in found:
                raise damaged(db.name, "a tag belongs to no run")
            found[run].update(shaped(db, "tag", parsed(db, tag)))
    return found


def _launch(db: Database, run: int) -> Any:
    rows = db.query("SELECT launch FROM runs WHERE number = ?", run)
    return parsed(db, rows[0][0]) if rows else None


# When each run must next be taken up, so that finding those that are due reads no events. A run has
# at most one row, written in the same commit as the events that call for it. The row stays until
# the run pauses or ends, so a run whose process dies after waking is still due.

_STOPS = frozenset({"run_paused", "run_succeeded", "run_failed", "run_cancelled"})
_NEWS = frozenset({"decided", "received", "steered"})
_CLEAR = "DELETE FROM wakeups WHERE run = ?"
_BRING_FORWARD = """
    INSERT INTO wakeups VALUES (?, ?)
    ON CONFLICT (run) DO UPDATE SET time = excluded.time WHERE excluded.time < wakeups.time
"""


def wakeups_after(run: int, entries: list[Entry]) -> list[Statement]:
    """What keeps the run's row in step with these new events."""
    clear: list[Statement] = []
    times: list[float] = []
    for entry in entries:
        if entry.kind in _STOPS:
            clear, times = [(_CLEAR, (run,))], []
        if entry.kind in _STOPS or entry.kind == "waiting":
            times += [entry.data["deadline"]] if entry.data.get("deadline") is not None else []
        elif entry.kind in _NEWS or (entry.kind == "expanded" and "ending" in entry.data):
            times.append(entry.time)
    return [*clear, (_BRING_FORWARD, (run, min(times)))] if times else clear


def wake_at(run: int, time: float | None) -> list[Statement]:
    clear = (_CLEAR, (run,))
    return [clear] if time is None else [clear, (_BRING_FORWARD, (run, time))]
