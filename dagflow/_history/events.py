"""The entries of a run's log. A journal and a cluster store these, and nothing else about a run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

RunEnding = Literal["failed", "cancelled"]


class NodeOptions(TypedDict, total=False):
    metadata: dict[str, Any]
    estimate: float
    priority: int
    task: str  # The task that `limit` belongs to.
    limit: int
    after: int  # How many of the last needs are only waited for, and pass no value.
    profile: dict[str, str]  # Digests of what the user wrote for an agent, team or pattern.
    undo: bool  # A task that has an undo.
    schema: dict[str, Any]  # What a signal's value must fit.
    agent: bool  # Usage inside this node counts under its name.


class Row(NamedTuple):
    """A node, as the event that added it lists it."""

    id: str
    name: str
    kind: str
    needs: list[str]
    digest: str | None = None  # What identifies its call; see `_engine/identity.py`.
    options: NodeOptions | None = None


class ErrorData(TypedDict):
    type: str
    message: str
    node: str  # Where the failure began.
    traceback: NotRequired[str]  # Only in the event of that node.


# A value is the same as this node's, and is not stored again.
_Source = TypedDict("_Source", {"from": str}, total=False)


class Data(_Source, total=False):
    """The fields of the engine's own events. Tasks and models report others, such as usage."""

    # run_started, run_resumed
    title: str
    salt: str  # Makes the run's idempotency keys its own.
    budget: dict[str, Any]
    tags: dict[str, str]
    deps: bool  # It was given some, and needs them to go on.
    reuse: str  # The run whose results this one may take, but for those in `redo`.
    redo: list[str]
    void: list[int]  # Earlier events that no longer hold.
    retired: dict[str, str]  # Nodes that have left the graph, each with the reason.
    kept: list[str]  # Ended tool calls that stand as recorded, though the tool has changed.
    keys: dict[str, str]  # New idempotency keys, for work that is done again after an undo.
    # run_failed, run_cancelled
    still_done: list[str]  # Finished tasks that have an undo, and are not undone.
    cut_off: list[str]  # Tasks that have an undo, but were stopped before they gave a result.
    # waiting, run_paused
    deadline: float
    # received, taken
    signal: str
    value: Any
    sent: float
    # expanded
    ending: RunEnding  # The nodes are undos. Once they are over, the run ends so.
    nodes: Iterable[Row]
    result: str
    parent: str | None
    replaces: int  # The earlier `expanded` event whose place this one takes.
    # started, waiting
    given: str  # A digest of the arguments' values.
    key: str  # An idempotency key that was taken over from earlier work, or a signal's.
    question: str
    schema: dict[str, Any] | None
    # assigned
    worker: str
    limit: int | None
    # unserved
    queue: str
    # published
    item: Any
    index: int
    # decided, refused, and the end of a node
    approved: bool
    edited: bool
    problem: str
    reason: str
    source: str  # The node whose result is reused, or nothing if that is in another run.
    digest: str  # Of the value that a user's flow returned.
    error: ErrorData
    severity: int
    delay: float


NO_DATA: Data = {}
_PRIVATE = frozenset(
    {"digest", "from", "given", "kept", "key", "redo", "replaces", "retired", "reuse", "salt"}
    | {"keys", "schema", "severity", "source", "void"}
)


class Entry(NamedTuple):
    seq: int
    time: float
    kind: str
    node: str | None = None  # None for the run's own events.
    attempt: int = 0
    data: Data = NO_DATA
    value: Any = None  # A result, perhaps in a `Box`.

    @classmethod
    def read(cls, seq: int, fields: Sequence[Any], value: Any) -> Entry:
        """An entry from the JSON of its time, kind, node, attempt and data."""
        time, kind, node, attempt, data = fields
        if kind == "expanded":
            data["nodes"] = [Row(*row) for row in data["nodes"]]
            for row in data["nodes"]:
                if row.options and is_format_1(row.digest) and _role(row.options) == "agent":
                    row.options["agent"] = True
        return cls(seq, time, kind, node, attempt, data or NO_DATA, value)

    @property
    def revises(self) -> bool:
        """Whether it changes what earlier entries mean."""
        if self.kind == "expanded":
            return "replaces" in self.data
        return self.kind == "run_resumed" and bool(self.data.get("void"))

    def public_data(self) -> dict[str, Any]:
        public = {key: value for key, value in self.data.items() if key not in _PRIVATE}
        if self.kind == "expanded":
            public["nodes"] = [row.id for row in self.data["nodes"]]
        return public


def is_format_1(digest: str | None) -> bool:
    """Format 1 gave every node a digest of 16 characters. No later digest has that length."""
    return digest is not None and len(digest) == 16


def _role(options: NodeOptions) -> object:
    return options.get("metadata", {}).get("role")


def in_effect(entries: list[Entry]) -> list[Entry]:
    """The history that counts, once later entries have voided or replaced earlier ones.

    The log is never rewritten. Trying failed nodes again voids the failures and what they caused,
    and going on with a changed graph replaces the lists of nodes that changed.
    """
    void: set[int] = set()
    newer: dict[int, Data] = {}
    for entry in entries:
        if not entry.revises:
            continue
        void.update(entry.data.get("void", ()))
        if "replaces" in entry.data:
            void.add(entry.seq)
            newer[entry.data["replaces"]] = entry.data
    if not void:
        return entries
    return [
        entry._replace(data=newer[entry.seq]) if entry.seq in newer else entry
        for entry in entries
        if entry.seq not in void
    ]
