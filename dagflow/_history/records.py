"""Plain data about a graph or run. Views read this and nothing else."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from dagflow._errors import ErrorCode
from dagflow._history.events import Entry, Row, public_data, unbox
from dagflow._history.requests import Requests

NodeStatus = Literal["pending", "running", "waiting", "succeeded", "failed", "skipped", "cancelled"]
RunStatus = Literal["pending", "running", "paused", "succeeded", "failed", "cancelled"]
FINISHED = frozenset({"succeeded", "failed", "skipped", "cancelled"})
WAITS = ("approval", "delay", "signal")  # The kinds of node that wait.
ENDED = ("succeeded", "failed", "cancelled")  # Of a run.


@dataclass(frozen=True, slots=True)
class Event:
    """One thing that happened in a run. `node` is None for the run's own events."""

    seq: int
    time: float
    kind: str
    node: str | None
    attempt: int
    data: Mapping[str, Any]


def event_of(entry: Entry) -> Event:
    return Event(entry.seq, entry.time, entry.kind, entry.node, entry.attempt, public_data(entry))


@dataclass(frozen=True)
class Failure:
    """An error as data: its type's name, its message and the node where it began.

    `code` is `over_budget`, `rejected`, `timeout`, `process_died`, `safety_stop` or empty.
    """

    type: str
    message: str
    node: str
    traceback: str = field(default="", repr=False, compare=False)
    code: ErrorCode = field(default="", repr=False, compare=False, metadata={"derived": True})

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


@dataclass(frozen=True, slots=True)
class Usage:
    """Model calls and what they used. `cost` is in US dollars, or None if a price is unknown."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0

    @property
    def tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
        )


@dataclass(frozen=True, slots=True)
class RunUsage(Usage):
    """A run's usage, in all and split by model and by worker."""

    by_model: Mapping[str, Usage] = field(default_factory=dict)
    by_worker: Mapping[str, Usage] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of a node's life, in seconds since the epoch. `end` is None while it lasts."""

    phase: Literal["queued", "running", "backoff", "waiting"]
    start: float
    end: float | None = None
    error: Failure | None = None


@dataclass(frozen=True, slots=True)
class Progress:
    """How many of the nodes known so far are in each state. Flows add nodes as they go."""

    pending: int = 0
    running: int = 0
    waiting: int = 0
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0
    cancelled: int = 0

    @property
    def done(self) -> int:
        """The nodes that have ended, in whatever way."""
        return self.succeeded + self.failed + self.skipped + self.cancelled

    @property
    def total(self) -> int:
        """All the nodes known so far."""
        return self.done + self.pending + self.running + self.waiting

    def __str__(self) -> str:
        return f"{self.done}/{self.total}"


NO_USAGE = Usage()


@dataclass(slots=True)
class NodeRecord:
    """What is known of one node.

    `kind` is one of:

    - `task`: does the work.
    - `flow`: builds the nodes whose `parent` it is, and takes the value of its `result`. The
      rounds of a loop all have the first round as their parent.
    - `step`: a flow that waits for a seat and is given to a `worker`, again after a failure.
    - `settle`, `approval`, `delay`, `signal`. A wait may have a `deadline`, in epoch seconds.
    - `otherwise`: `needs` is the original, then its fallback.
    - `each`: a batch. `metadata["items"]` has its counts. Only its items' waits are listed.
    - `gather`: the list, tuple or dict of nodes that a flow returned.
    - `part`: one item that the task in `needs` publishes while it runs.

    `reason` is `queued` or `backoff` for a pending node, `upstream`, `unused` or `removed` for a
    skipped one, `dropped` for one that a planner has cancelled, `cached` or `reused` for one that
    succeeded without running, and `undone` for one whose undo has succeeded. The `error` of a node
    skipped by a cascade is the root cause.

    `usage` counts the node's own model calls, and `total_usage` adds those of all the nodes inside
    it. Nodes inside a step or an agent have its `worker`.
    """

    id: str
    name: str
    kind: str
    needs: tuple[str, ...] = ()
    parent: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    estimate: float | None = None
    status: NodeStatus = "pending"
    reason: str | None = None
    error: Failure | None = None
    attempts: int = 0
    worker: str | None = None
    times: tuple[Span, ...] = ()
    usage: Usage = NO_USAGE
    result: str | None = None
    total_usage: Usage = NO_USAGE
    _builder: str | None = field(default=None, repr=False)  # The flow that built it.
    _value: Any = field(default=None, repr=False)  # It may be in a `Box`.
    _priority: int = field(default=0, repr=False)
    _limit: tuple[str, int] | None = field(default=None, repr=False)  # Whose it is, and its size.
    deadline: float | None = None
    _undoes: str | None = field(default=None, repr=False)  # The task that an undo takes back.
    _label: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # If read from a picture.
    _fields: Mapping[str, str] | None = field(default=None, repr=False)  # Of a plan's step in DOT.
    _argument: str = field(default="", repr=False)  # What tells it from its namesakes.

    @property
    def value(self) -> Any:
        """The result or, while an approval or a delay waits, the value that it holds."""
        return unbox(self._value)

    @property
    def started(self) -> float | None:
        """When the node first ran, or began to wait for an answer."""
        return next((s.start for s in self.times if s.phase in ("running", "waiting")), None)

    @property
    def ended(self) -> float | None:
        """When the node finished, if it ever left `pending`."""
        return self.times[-1].end if self.times and self.status in FINISHED else None


def record_of(row: Row) -> NodeRecord:
    record = NodeRecord(row.id, row.name, row.kind, tuple(row.needs))
    if options := row.options:
        record.metadata = options.get("metadata", {})
        record.estimate = options.get("estimate")
        record._argument = options.get("argument", "")
        record._priority = options.get("priority", 0)
        if "limit" in options:
            record._limit = (options["task"], options["limit"])
    return record


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A graph, plan or run at one moment. A node comes after its parent and its needs."""

    nodes: Mapping[str, NodeRecord]
    sink: str | None = None
    title: str = ""
    status: RunStatus | None = None  # None for a graph or plan, which has not run.
    started: float | None = None
    time: float | None = None  # Of the last event.
    usage: RunUsage = field(default_factory=RunUsage)
    error: Failure | None = None
    requests: Requests | None = field(default=None, repr=False, compare=False)

    def asked_in(self, node: str) -> list[Entry]:
        """The `asked` events of a node and of all inside it."""
        inside = {node}
        for record in self.nodes.values():
            if record._builder in inside:
                inside.add(record.id)
        events = self.requests.events.values() if self.requests else ()
        return [event for event in events if event.node in inside]

    @classmethod
    def of(cls, records: Iterable[NodeRecord], title: str = "") -> Snapshot:
        """A graph that has not run, closed by the last of `records`."""
        nodes = {record.id: record for record in records}
        return cls(nodes, next(reversed(nodes), None), title)
