"""Turns events into records. A live run, a stored one and one on a cluster all use this."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from dagflow._history.events import Entry, ErrorData, Expanded, Row, RunEnded
from dagflow._history.records import (
    ENDED,
    NO_USAGE,
    Failure,
    NodeRecord,
    NodeStatus,
    Progress,
    RunStatus,
    RunUsage,
    Snapshot,
    Span,
    Usage,
    record_of,
)

RUN_STATUS: dict[str, RunStatus] = {
    "run_started": "running",
    "run_resumed": "running",
    "run_paused": "paused",
    "run_interrupted": "pending",
    "run_succeeded": "succeeded",
    "run_failed": "failed",
    "run_cancelled": "cancelled",
}
_fields = attrgetter(*(field.name for field in dataclasses.fields(NodeRecord)))


class Fold:
    def __init__(self) -> None:
        self.nodes: dict[str, NodeRecord] = {}
        self.waiting: dict[str, NodeRecord] = {}
        self.status: RunStatus = "pending"
        self.error: Failure | None = None
        self.sink: str | None = None
        self.title = ""
        self.tags: dict[str, str] = {}
        self.started: float | None = None
        self.time: float | None = None
        self.has_news = False  # Whether an answer or a signal has come since it last stopped.
        self.ending: RunEnded = {}  # Of the event that ended the run.
        self.refusals: dict[str, str] = {}  # Why the latest answer or signal to a node was refused.
        self.undone: list[str] = []
        self._in_flight: dict[str, NodeRecord] = {}
        self._counts: Counter[str] = Counter()
        self._by_model: dict[str, Usage] = {}
        self._by_worker: dict[str, Usage] = {}
        self._copies: dict[str, NodeRecord] = {}
        self._stale: dict[str, None] = {}
        self._sharers: dict[str, list[NodeRecord]] = {}  # They take a value that is yet to come.

    @property
    def progress(self) -> Progress:
        return Progress(**self._counts)

    @property
    def usage(self) -> RunUsage:
        total = sum(self._by_model.values(), NO_USAGE)
        sums = (total.calls, total.input_tokens, total.output_tokens, total.cost)
        return RunUsage(*sums, by_model=dict(self._by_model), by_worker=dict(self._by_worker))

    @property
    def wakes_at(self) -> float | None:
        deadlines = (record.deadline for record in self.waiting.values())
        return min(filter(None, deadlines), default=None)

    def record(self, id: str) -> NodeRecord:
        """A copy that later events leave alone. Only a changed record is copied again."""
        if id in self._stale:
            del self._stale[id]
            self._copies[id] = NodeRecord(*_fields(self.nodes[id]))
        return self._copies[id]

    def snapshot(self, status: RunStatus) -> Snapshot:
        nodes = {id: self.record(id) for id in self.nodes}
        times = (self.started, self.time)
        return Snapshot(nodes, self.sink, self.title, status, *times, self.usage, self.error)

    def apply(self, entry: Entry) -> None:
        if entry.kind == "expanded":
            self._expand(entry.node, entry.data, is_undo=entry.attempt > 0)
        elif entry.kind == "usage":
            self._spend(entry.node, entry.data)
        elif entry.kind in ("decided", "received"):
            self.has_news = True
        elif entry.kind == "steered":
            self.has_news, record = True, self.nodes[entry.node or ""]
            said = [*record.metadata.get("steered", ()), entry.data["text"]]
            record.metadata, self._stale[record.id] = {**record.metadata, "steered": said}, None
        elif entry.node is None:
            self._apply_to_run(entry.time, entry.kind, entry.data, entry.value)
        elif "row" in entry.data:
            self._add_wait_of_item(entry)
        elif entry.node in self.nodes:
            self._apply_to_node(self.nodes[entry.node], entry)
        self.time = entry.time

    def _add_wait_of_item(self, entry: Entry) -> None:
        if (record := self.nodes.get(entry.node or "")) is None:
            record = self.nodes[entry.node or ""] = record_of(Row(*entry.data["row"]))
            record.parent = record._builder = entry.data["batch"]
            self._counts["pending"] += 1
        self._apply_to_node(record, entry)

    def _apply_to_run(self, time: float, kind: str, data: Any, value: Any) -> None:
        self.status = RUN_STATUS.get(kind, self.status)
        self.error, self.has_news = self._failure(data.get("error")), False
        self.ending = data if self.status in ENDED else {}
        if kind == "run_started":
            self.started = time
            self.title, self.tags = data.get("title", ""), data.get("tags", {})
        elif kind in ("run_resumed", "run_interrupted"):
            self.stop_attempts()
        elif kind == "run_succeeded" and value is not None and self.sink:
            self.nodes[self.sink]._value = value
            self._stale[self.sink] = None

    def stop_attempts(self) -> None:
        """Whatever was in flight at the last event is pending again."""
        for record in [*self._in_flight.values()]:
            self._move(record, "pending", self.time or 0.0)

    def _apply_to_node(self, record: NodeRecord, entry: Entry) -> None:
        kind, time, data = entry.kind, entry.time, entry.data
        if kind == "started":
            self._move(record, "running", time, Span("running", time))
            record.attempts = entry.attempt
            if "why" in data:
                record.metadata = {**record.metadata, "ran_again": data["why"]}
        elif kind == "succeeded":
            self._move(record, "succeeded", time)
            self._set_value(record, entry)
            record.reason = data.get("reason")
            if "because" in data:
                record.needs = (*data["because"],)
            if (undone := record._undoes) is not None:
                self.nodes[undone].reason = "undone"
                self.undone.append(undone)
                self._stale[undone] = None
        elif kind == "queued":
            self._move(record, "pending", time, Span("queued", time))
            record.reason = "queued"
        elif kind == "retrying":
            self._move(record, "pending", time, Span("backoff", time), self._failure(data["error"]))
            record.reason = "backoff"
        elif kind == "waiting":
            self._move(record, "waiting", time, Span("waiting", time))
            self._set_value(record, entry)
            record.deadline = data.get("deadline")
            self.waiting[record.id] = record
        elif kind in ("failed", "skipped", "cancelled"):
            self._move(record, kind, time, None, self._failure(data.get("error")))  # type: ignore[arg-type]
            record.reason = data.get("reason")
        elif kind == "refused":
            self.refusals[record.id] = data["problem"]
        elif kind == "progress":
            record.metadata = {**record.metadata, "items": data}
            self._stale[record.id] = None
        elif kind == "attached":
            record.metadata = {**record.metadata, "files": data.get("files")}
            self._stale[record.id] = None
        elif kind == "assigned":
            record.worker = data["worker"]
            record._limit = (data["worker"], limit) if (limit := data.get("limit")) else None
            self._stale[record.id] = None

    def _set_value(self, record: NodeRecord, entry: Entry) -> None:
        value = entry.value
        if "from" in entry.data:
            source = self.nodes[entry.data["from"]]
            value = source._value
            if source.status != "succeeded":  # After a change of graph, its end is recorded anew.
                self._sharers.setdefault(source.id, []).append(record)
        sharers = [record]
        for sharer in sharers:
            sharer._value = value
            self._stale[sharer.id] = None
            sharers += self._sharers.pop(sharer.id, ())

    def _move(
        self,
        record: NodeRecord,
        status: NodeStatus,
        time: float,
        span: Span | None = None,
        error: Failure | None = None,
    ) -> None:
        self._counts[record.status] -= 1
        self._counts[status] += 1
        self._stale[record.id] = None
        self.waiting.pop(record.id, None)
        record.status, record.reason, record.error = status, None, error
        times = record.times
        if times and times[-1].end is None:
            times = (*times[:-1], Span(times[-1].phase, times[-1].start, time, error))
        record.times = times if span is None else (*times, span)
        if span is None:
            self._in_flight.pop(record.id, None)
        elif record.kind in ("task", "each"):
            self._in_flight[record.id] = record

    def _failure(self, error: ErrorData | None) -> Failure | None:
        if error is None:
            return None
        # Only the node where a failure began records all of it.
        origin = None if "traceback" in error else self.nodes.get(error["node"])
        return origin.error if origin and origin.error else Failure(**error)

    def _expand(self, builder_id: str | None, data: Expanded, *, is_undo: bool) -> None:
        builder = None if builder_id is None else self.nodes[builder_id]
        if builder is None:
            self.sink = data["result"]
        else:
            builder.result = data["result"]
            self._stale[builder.id] = None
        for row in data["nodes"]:
            record = self.nodes[row.id] = record_of(row)
            self._stale[record.id] = None
            self._counts["pending"] += 1
            if builder is not None:
                record._builder = builder.id
                record.parent = data.get("parent", builder.id)
                record.worker = builder.worker
            elif row.options and "undoes" in row.options:
                record._undoes = row.options["undoes"]
            elif ("ending" in data or is_undo) and row.kind == "task" and row.needs:
                record._undoes = row.needs[0]
            if row.options and row.options.get("agent"):
                record.worker = record.name

    def _spend(self, node: str | None, data: Mapping[str, Any]) -> None:
        usage = usage_of(data)
        self._by_model[data["model"]] = self._by_model.get(data["model"], NO_USAGE) + usage
        if (record := self.nodes.get(node or "")) is not None:
            record.usage += usage
            around: NodeRecord | None = record
            while around is not None:
                around.total_usage += usage
                self._stale[around.id] = None
                around = self.nodes.get(around.parent or "")
            if (worker := data.get("worker") or record.worker) is not None:
                self._by_worker[worker] = self._by_worker.get(worker, NO_USAGE) + usage


def usage_data(
    model: str, input_tokens: int, output_tokens: int, cost: float | None
) -> dict[str, Any]:
    """The data of a `usage` event, which `usage_of` reads."""
    tokens = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    return {"model": model, **tokens, "cost": cost}


def usage_of(data: Mapping[str, Any]) -> Usage:
    return Usage(data.get("calls", 1), data["input_tokens"], data["output_tokens"], data["cost"])
