"""A run's progress on a terminal, or as plain lines in a pipe."""

from __future__ import annotations

import functools
import time
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.segment import Segment, Segments
from rich.spinner import Spinner
from rich.style import Style
from rich.table import Table
from rich.text import Text

from dagflow._history.events import Entry
from dagflow._history.records import FINISHED, WAITS, NodeRecord
from dagflow._progress import showing_bars
from dagflow._views.folding import FOLDED
from dagflow._views.text import (
    count,
    deadline_text,
    duration,
    item_facts,
    one_line,
    printable,
    spent,
)
from dagflow._views.wiring import builder_of, role_of, short_id

if TYPE_CHECKING:
    from dagflow._runs.run import Run

STYLES = {
    "started": "blue",
    "running": "blue",
    "succeeded": "green",
    "failed": "red",
    "retrying": "yellow",
    "waiting": "yellow",
    "undoing": "yellow",
    "skipped": "dim",
    "cancelled": "magenta",
    "dropped": "magenta",
    "steered": "cyan",
}
_BOLD, _DIM, _NEW_LINE = Style(bold=True), Style(dim=True), Segment.line()
_MOST_ACTIVE = 8
_MOST_UNPRINTED = 2000  # Events. Printing costs by the call, far more than by the line.
_TAIL = 200
_BAR_SECONDS = 10  # Between the lines that stand for a bar in a pipe.


def _encodable(text: str, encoding: str) -> str:
    return text.encode(encoding, "replace").decode(encoding)


@dataclass(frozen=True)
class Encodable:
    """Shows `content` with a `?` for each character that the console cannot encode."""

    content: RenderableType

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for segment in console.render(self.content, options):
            yield segment._replace(text=_encodable(segment.text, options.encoding))


@dataclass
class _Active:
    name: str
    since: float
    worker: str | None = None
    tokens: int = 0
    tail: str = ""
    counts: Any = None  # A batch's.

    def __post_init__(self) -> None:
        self.told = self.since


def follow(run: Run[Any], console: Console, *, after: int | None = None) -> int:
    """Start or resume `run`, and report on it until it ends or pauses.

    It gives the number of events so far. With that as `after`, it only reports on what follows.
    """
    past = run._version() if after is None else after  # A resumed run does not retell them.
    follower, log = _Follower(run, console), run._session.log
    animated = follower.is_animated
    board = Live(
        console=console,
        get_renderable=follower.board,
        transient=True,
        redirect_stdout=False,  # What a task prints belongs on stdout.
    )
    with showing_bars(follower.keep_bar if animated else follower.print_bar):
        if after is None:
            run.start()
        with board if animated else nullcontext():
            for entry in islice(run._runner.entries(0), past, None):
                follower.hear(entry)
                past += 1
                if past >= log.visible or not past % _MOST_UNPRINTED:
                    follower.print_lines()
            follower.print_lines()
    return past


class _Follower:
    def __init__(self, run: Run[Any], console: Console) -> None:
        self._run = run
        self._record = functools.cache(run.nodes.__getitem__)  # For what never changes in one.
        self._lines: list[Segment] = []
        self._encoding = console.encoding
        self._console = console
        self._active: dict[str, _Active] = {}
        self._folds: dict[str, NodeRecord | None] = {}
        self._overtaken: set[str] = set()  # Aggregators that left the answer to a later one.
        self._spinner = Spinner("dots" if console.encoding.startswith("utf") else "line")
        self._bars: dict[object, str] = {}
        self._last_bar = time.monotonic()
        self.is_animated = console.is_terminal and not console.is_dumb_terminal

    def keep_bar(self, bar: object, line: str) -> None:
        if line:
            self._bars[bar] = line
        else:
            self._bars.pop(bar, None)

    def print_bar(self, bar: object, line: str) -> None:
        if line and time.monotonic() >= self._last_bar + _BAR_SECONDS:
            self._last_bar = time.monotonic()
            self._console.print(Segments(self._line("waiting", "model", [line])), crop=False)

    def hear(self, event: Entry) -> None:
        if event.node is None:
            if event.kind == "expanded" and "ending" in event.data:
                self._say("undoing", "finished work", [_message(event.data.get("error") or {})])
            return
        record = self._record(event.node)
        step = self._fold_of(record) or (
            record if record.kind in ("task", "each", *WAITS) else None
        )
        error = event.data.get("error") or {}
        if event.kind == "steered":
            return self._say("steered", short_id(record), [event.data["text"]])
        if "reviews_plan" in record.metadata and (builder := builder_of(record)):
            merge = self._fold_of(self._record(builder))
            if merge and role_of(merge) == "aggregate":
                self._overtaken.add(merge.id)
                self._active.pop(merge.id, None)
        if step is None or step.id in self._overtaken:
            if event.kind == "failed" and error.get("node") == record.id:
                self._say("failed", short_id(record), [_message(error)])
            return
        name, active = short_id(step), self._active.get(step.id)
        if event.kind == "assigned" and record.id == step.id:
            worker, origin = event.data["worker"], step.metadata.get("added_by")
            self._active[step.id] = active = active or _Active(name, event.time)
            self._say(
                "retrying" if active.worker else "started",
                name,
                [worker, origin and f"added by {origin}"],
            )
            active.worker, active.tail = worker, ""
        elif event.kind == "started" and active is None and step.kind != "step":
            if record.kind == "flow" and record.id == step.id and role_of(step) == "aggregate":
                return  # It has yet to see whether it is overtaken.
            self._active[step.id] = _Active(name, event.time)
            self._say("started", name, [event.data.get("why") or step.metadata.get("why")])
        elif event.kind == "retrying":
            self._say("retrying", name, [f"in {duration(event.data['delay'])}", _message(error)])
        elif event.kind == "waiting":
            deadline = deadline_text(self._run.nodes[record.id])
            self._say("waiting", record.id, [event.data.get("question"), deadline])
        elif event.kind == "progress" and active:
            active.counts = event.data
            if not self.is_animated and event.time >= active.told + _BAR_SECONDS:
                active.told = event.time
                facts = [*item_facts(event.data, is_running=True), *spent(self._run.usage)]
                self._say("running", name, [*facts])
        elif event.kind == "token" and active:
            active.tail = (active.tail + event.data["text"])[-_TAIL:]
        elif event.kind == "withdrawn" and active:
            active.tail = ""
        elif event.kind == "usage" and active:
            active.tokens += event.data["input_tokens"] + event.data["output_tokens"]
        elif event.kind in FINISHED and record.id == step.id:
            self._end(step, event)

    def _end(self, step: NodeRecord, event: Entry) -> None:
        facts: list[str | None] = []
        if active := self._active.pop(step.id, None):
            facts += item_facts(active.counts, is_running=False) if active.counts else []
            facts += [active.worker, duration(event.time - active.since)]
            facts += [count(active.tokens, "token")] if active.tokens else []
        if error := event.data.get("error"):
            facts.append(_message(error) if event.kind == "failed" else f"{error['node']} failed")
        elif event.data.get("reason") == "unused":
            return
        self._say(
            "dropped" if event.data.get("reason") == "dropped" else event.kind,
            short_id(step),
            facts,
        )

    def _fold_of(self, record: NodeRecord) -> NodeRecord | None:
        """The outermost step, agent, planner or aggregator that `record` is, or is in."""
        chain = [record]
        while chain[-1].id not in self._folds and (parent := chain[-1].parent) is not None:
            chain.append(self._record(parent))
        fold = self._folds.get(chain[-1].id)
        for outer in reversed(chain):
            if fold is None and (outer.kind == "step" or role_of(outer) in FOLDED):
                fold = outer
            self._folds[outer.id] = fold
        return fold

    def _say(self, verb: str, name: str, facts: list[str | None]) -> None:
        self._lines += self._line(verb, name, facts)

    def _line(self, verb: str, name: str, facts: list[str | None]) -> list[Segment]:
        about = ", ".join([one_line(fact, 300) for fact in facts if fact])
        return [
            Segment(verb.ljust(10), Style.parse(STYLES[verb])),
            Segment(_encodable(one_line(name, 300), self._encoding), _BOLD),
            Segment(about and _encodable(f"  {about}", self._encoding), _DIM),
            _NEW_LINE,
        ]

    def print_lines(self) -> None:
        if self._lines:
            self._console.print(Segments(self._lines), crop=False)
            self._lines = []

    def board(self) -> RenderableType:
        """What is running now, each with the end of what its model has written so far."""
        active = list(self._active.values())
        table = Table.grid(padding=(0, 1), expand=True)
        for ratio in (None, None, None, 1):
            table.add_column(no_wrap=True, ratio=ratio)
        room = max(self._console.width - 56, 10)
        for step in active[:_MOST_ACTIVE]:
            about = filter(None, [step.worker, duration(time.time() - step.since)])
            tail = " ".join(printable(step.tail).split())
            tail = one_line(tail[::-1], room)[::-1]
            tail = ", ".join(item_facts(step.counts, is_running=True)) if step.counts else tail
            name = Text(one_line(step.name, 26), "bold")
            table.add_row(self._spinner, name, Text(one_line(" ".join(about)), "dim"), Text(tail))
        bars = [Text(one_line(line), "dim") for line in self._bars.copy().values()]
        progress = self._run.progress
        facts = [f"{progress} nodes", *spent(self._run.usage)]
        if len(active) > _MOST_ACTIVE:
            facts.append(f"{len(active) - _MOST_ACTIVE:,} more running")
        footer = Table.grid(padding=(0, 1))
        bar = ProgressBar(progress.total, progress.done, width=24)
        if counts := next((step.counts for step in active if step.counts), None):
            bar = ProgressBar(counts["total"], counts["succeeded"] + counts["failed"], width=24)
        footer.add_row(bar, Text(", ".join(facts), "dim"))
        return Encodable(Group(table, *bars, footer))


def _message(error: dict[str, Any]) -> str:
    return ": ".join(filter(None, [error.get("type"), error.get("message")]))
