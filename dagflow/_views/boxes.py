"""What one box says: a node, a folded flow, or a fan of like nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dagflow._history.records import NO_USAGE, WAITS, NodeRecord, Snapshot
from dagflow._views.critical import seconds_in
from dagflow._views.text import count, dollars, duration, item_facts, one_line, wrap
from dagflow._views.wiring import FLOWS, role_of


class Look(NamedTuple):
    mark: str  # Status never rests on colour alone.
    fill: str
    line: str


LOOKS: dict[str | None, Look] = {
    None: Look("", "#f3f6fb", "#64748b"),
    "pending": Look("○", "#ffffff", "#8491a5"),
    "running": Look("►", "#dfecff", "#2563eb"),
    "waiting": Look("◆", "#fff3d1", "#b7791f"),
    "succeeded": Look("✓", "#e6f6ec", "#23874e"),
    "failed": Look("✗", "#fde8e7", "#cf2e2e"),
    "skipped": Look("»", "#f4f5f7", "#8491a5"),
    "cancelled": Look("⊘", "#efeaf8", "#7c62b3"),
}
INK = "#172033"
MUTED = "#566176"
EDGE = "#97a3b6"
CLUSTER_FILL = "#fafbfd"
CLUSTER_LINE = "#d3dae6"
FONT = "Helvetica,Arial,sans-serif"


class Phase(NamedTuple):
    meaning: str
    fill: str
    line: str
    height: float  # As a share of its row, so that phases differ in shape too.


PHASES = {
    "queued": Phase("queued", "#a9b4c5", "none", 0.14),
    "running": Phase("running", "#bcd7fb", "#7fabea", 0.8),
    "failed": Phase("failed attempt", "#f8c4c1", "#dd7c78", 0.8),
    "backoff": Phase("backoff", "#ffffff", "#cf2e2e", 0.25),
    "waiting": Phase("waiting", "#fbdf94", "#b7791f", 0.5),
    "between": Phase("starting, wiring or stopped", "#e3e7ee", "#a9b4c5", 0.5),
}


_COLUMNS = 30
URGENCY = ("waiting", "running", "failed", "pending", "cancelled", "succeeded", "skipped")


@dataclass(frozen=True, slots=True)
class Box:
    """`groups` has one list for each node drawn here: the node, then everything inside it."""

    id: str
    groups: Sequence[Sequence[NodeRecord]]
    status: str | None
    shape: str  # task, flow, fan, approval (for any wait), aggregate or join
    title: tuple[str, ...]
    note: tuple[str, ...]
    facts: tuple[str, ...]
    cause: tuple[str, ...]
    cluster: str | None
    critical: bool

    @property
    def lines(self) -> list[tuple[str, str]]:
        """Each line of the label, after its style."""
        styles = ("title", "note", "facts", "cause")
        return [(style, line) for style in styles for line in getattr(self, style)]

    @property
    def marked_lines(self) -> list[tuple[str, str]]:
        """The label, led by the mark of its status."""
        (style, first), *rest = self.lines
        return [(style, f"{LOOKS[self.status].mark} {first}".lstrip()), *rest]


def describe(
    groups: Sequence[Sequence[NodeRecord]], snapshot: Snapshot, cluster: str | None, critical: bool
) -> Box:
    head = groups[0][0]
    statuses = Counter(status_of(group) for group in groups)
    status = min(statuses, key=URGENCY.index) if snapshot.status else None
    title = wrap(head.name, _COLUMNS - 6, 2) or ("(unnamed)",)
    if len(groups) > 1:
        title = (*title[:-1], f"{title[-1]} × {len(groups):,}")
        counts = [f"{statuses[s]:,} {s}" for s in URGENCY if status and statuses[s]]
        note = _join(counts)
    elif head.kind == "each" and "items" in head.metadata:
        note = _join(item_facts(head.metadata["items"], is_running=head.status == "running"))
    else:
        note = wrap(note_of(head), _COLUMNS, 2 if status else 4)
    culprit = next((group[0] for group in groups if group[0].status == "failed"), head)
    facts = _facts(groups, snapshot)
    cause = wrap(cause_of(culprit, snapshot), _COLUMNS + 4, 2)
    if len(groups) == 1 and (drawn := head._label):
        styles = ("title", "note", "facts")
        title, note, facts = (tuple(text for own, text in drawn if own == s) for s in styles)
    shape = "fan" if len(groups) > 1 or head.kind == "each" else _shape(head)
    return Box(head.id, groups, status, shape, title, note, facts, cause, cluster, critical)


def status_of(group: Sequence[NodeRecord]) -> str:
    """A folded flow shows that it waits when something inside it does."""
    return "waiting" if any(r.status == "waiting" for r in group) else group[0].status


def elapsed(records: Sequence[NodeRecord], now: float | None) -> float | None:
    """Seconds from the first start among `records` to the last end, or to `now`."""
    start = min((r.started for r in records if r.started is not None), default=None)
    if start is None:
        return None
    ends = (r.times[-1].end for r in records if r.times)
    return max((now or start) if end is None else end for end in ends) - start


def cause_of(record: NodeRecord, snapshot: Snapshot) -> str:
    """Why a node failed or was skipped."""
    if record.status == "skipped":
        if record.error is None:
            return "" if record._label else "not needed"  # A picture's label has the cause.
        origin = snapshot.nodes.get(record.error.node)
        # To a reader, what failed is the plan's step, not a model call inside it.
        outer = origin
        while outer and outer.kind != "step" and outer.worker:
            outer = snapshot.nodes.get(outer.parent or "")
        origin = outer if outer and outer.kind == "step" else origin
        return f"skipped: {origin.name if origin else record.error.node} failed"
    return str(record.error) if record.status == "failed" and record.error else ""


def note_of(record: NodeRecord) -> object:
    """A step's prompt is its title in a plan. An agent's or model's is too long to help."""
    if said := record.metadata.get("question") or record.metadata.get("handoff"):
        return said
    if role_of(record) == "planner" and "why" in record.metadata:
        return record.metadata["why"]
    if record.kind == "delay" and "until" in record.metadata:
        return f"until {record.metadata['until']}"
    if record.kind == "each" and not record._undoes:
        return "for each item"
    if record.kind == "signal" or record._undoes:
        return "undo" if record._undoes else "signal"
    return (None if role_of(record) else record.metadata.get("prompt")) or record._argument


def _shape(record: NodeRecord) -> str:
    if role_of(record) == "aggregate":
        return "aggregate"
    if record.kind in ("task", *WAITS):
        return "task" if record.kind == "task" else "approval"
    return "flow" if record.kind in (*FLOWS, "each") else "join"


def _facts(groups: Sequence[Sequence[NodeRecord]], snapshot: Snapshot) -> tuple[str, ...]:
    head = groups[0][0]
    records = [record for group in groups for record in group]
    facts = []
    workers = {group[0].worker for group in groups}
    in_note = len(groups) == 1 and str(note_of(head)).startswith(
        f"{head.worker}("
    )  # A tool's call.
    is_named = head.worker == head.name or in_note
    if len(workers) == 1 and head.worker and not is_named and not role_of(head):
        facts.append(one_line(head.worker, _COLUMNS))
    elif not head.worker and isinstance(skills := head.metadata.get("skills"), list | tuple):
        facts += wrap(", ".join(map(str, skills)), _COLUMNS, 1)
    if head.kind in WAITS and isinstance(limit := head.metadata.get("timeout"), int | float):
        facts.append(f"timeout {duration(limit)}")
    if snapshot.status is None:
        return _join([*facts, f"~{duration(head.estimate)}"] if head.estimate else facts)
    if _shape(head) != "join" and (seconds := elapsed(records, snapshot.time)) is not None:
        facts.append(duration(seconds))
    if head.reason in ("queued", "backoff", "cached", "reused", "dropped") and len(groups) == 1:
        facts.append(head.reason)
    if len(origins := {group[0].metadata.get("added_by") for group in groups}) == 1 and all(
        origins
    ):
        facts.append(one_line(f"added by {origins.pop()}", _COLUMNS))
    if any(record.metadata.get("set_by_hand") for record in records):
        facts.append("set by hand")
    if len(groups) == 1 and (why := head.metadata.get("ran_again")):
        facts.append(one_line(str(why).replace("`", ""), _COLUMNS))
    if head.kind == "delay" and head.status == "waiting" and head.estimate:
        facts.append(f"of {duration(head.estimate)}")
    if undone := sum(r.reason == "undone" for r in records):
        facts.append("undone" if len(records) == 1 else f"{undone:,} undone")
    if tokens := sum((r.usage for r in records), NO_USAGE).tokens:
        facts.append(count(tokens, "token"))
    if head.kind == "each" and head.usage.cost:
        facts.append(dollars(head.usage.cost))
    if again := sum(max(r.attempts - 1, 0) for r in records):
        begun = sum(any(r.attempts for r in group) for group in groups)
        facts.append(count(begun + again, "attempt"))
    queued = seconds_in(head, "queued", snapshot.time)
    if len(groups) == 1 and head.reason != "queued" and queued >= 0.05:
        facts.append(f"queued {duration(queued)}")
    return _join(facts)


def _join(phrases: list[str]) -> tuple[str, ...]:
    lines: list[str] = []
    for phrase in phrases:
        if lines and len(lines[-1]) + len(phrase) <= _COLUMNS + 2:
            lines[-1] += f" · {phrase}"
        else:
            lines.append(phrase)
    return tuple(lines)
