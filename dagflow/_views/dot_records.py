"""A run's records as the `run` attribute of its DOT file, from which its report is drawn again.

It is JSON, and holds no results, requests or tracebacks.
"""

from __future__ import annotations

import json
from dataclasses import asdict, fields
from typing import Any

from dagflow._errors import GraphError
from dagflow._history.records import Failure, NodeRecord, RunStatus, RunUsage, Snapshot, Span
from dagflow._views.text import one_line
from dagflow._views.values import gaps_in, stand_in_answer
from dagflow._views.wiring import Wiring, role_of

VERSION = 1
MOST_NODES = 5000  # A larger run's file holds only what is drawn.
_FACTS = {"role", "pattern", "model", "until", "timeout", "skills", "sender", "set_by_hand"}
_FACTS |= {"reviews_plan"}
_TEXTS = {"question", "handoff", "ran_again", "prompt", "added_by", "why"}
_LEFT_OUT = {"metadata", "error", "times", "deadline", "_value", "_limit", "_label", "_fields"}
_BLANK = NodeRecord("", "", "")
_KEPT = [field.name for field in fields(NodeRecord) if field.name not in _LEFT_OUT]


def written(snapshot: Snapshot) -> str:
    origin, sink = snapshot.started or 0.0, snapshot.nodes.get(snapshot.sink or "")
    is_partial, missing = (
        gaps_in(sink.value) if sink and sink.status == "succeeded" else (False, [])
    )
    data = {
        "version": VERSION,
        "title": snapshot.title,
        "status": snapshot.status,
        "sink": snapshot.sink,
        "time": round((snapshot.time or origin) - origin, 7),
        "usage": snapshot.usage,
        "error": _error(snapshot.error),
        "missing": missing if is_partial else None,
        "nodes": [_node(record, origin) for record in snapshot.nodes.values()],
    }
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"), default=asdict)


def _node(record: NodeRecord, origin: float) -> dict[str, Any]:
    data = {k: v for k in _KEPT if (v := getattr(record, k)) != getattr(_BLANK, k)}
    metadata = {k: v for k, v in record.metadata.items() if k in _FACTS and _is_simple(v)}
    for key in sorted(_TEXTS & record.metadata.keys()):
        if key != "prompt" or not role_of(record):  # Only as much as a box shows.
            metadata[key] = one_line(record.metadata[key], 130)
    if record.kind == "each" and "items" in record.metadata:
        metadata["items"] = record.metadata["items"]
    times = [
        [s.phase, round(s.start - origin, 7), s.end and round(s.end - origin, 7), _error(s.error)]
        for s in record.times
    ]
    more = {"metadata": metadata, "times": times, "error": _error(record.error)}
    return data | {key: value for key, value in more.items() if value}


def _is_simple(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(item, str | int | float) for item in items)


def _error(error: Failure | None) -> dict[str, str] | None:
    if error is None:
        return None
    return {"type": error.type, "message": error.message[:1000], "node": error.node}


def read(text: str) -> Snapshot:
    try:
        data = json.loads(text)
        if data["version"] > VERSION:
            raise GraphError("this DOT file was written by a newer dagflow; upgrade")
        snapshot = _snapshot(data)
        Wiring(snapshot)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        if isinstance(error, GraphError):
            raise
        raise GraphError(
            "the `run` attribute of this DOT file is damaged; delete it to open the boxes alone"
        ) from None
    return snapshot


def _snapshot(data: dict[str, Any]) -> Snapshot:
    from pydantic import TypeAdapter

    record_of, nodes = TypeAdapter(NodeRecord).validate_python, dict[str, NodeRecord]()
    for node in data["nodes"]:
        spans = [dict(zip(Span.__match_args__, s, strict=True)) for s in node.get("times", ())]
        record = record_of({"name": "", **node, "times": spans})
        if not all(id in nodes for id in (*record.needs, record.parent, record._builder) if id):
            raise ValueError(record.id)
        nodes[record.id] = record
    if data["missing"] is not None:
        nodes[data["sink"]]._value = stand_in_answer(data["missing"])
    usage = TypeAdapter(RunUsage).validate_python(data["usage"])
    error = data["error"] and TypeAdapter(Failure).validate_python(data["error"])
    status = TypeAdapter[RunStatus](RunStatus).validate_python(data["status"])
    ends = (0.0, float(data["time"]))
    return Snapshot(nodes, data["sink"], str(data["title"]), status, *ends, usage, error)
