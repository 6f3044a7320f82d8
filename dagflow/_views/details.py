"""One node's prompt, output, error and attempts, as JSON data. This reads its value."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from math import inf
from typing import Any, NamedTuple

from dagflow._errors import DagflowError
from dagflow._history.records import NO_USAGE, WAITS, NodeRecord, Snapshot, Usage
from dagflow._values.files import previews
from dagflow._values.plain import is_plain
from dagflow._views.boxes import PHASES, cause_of, elapsed
from dagflow._views.requests import sections_of
from dagflow._views.text import (
    count,
    deadline_text,
    duration,
    item_facts,
    one_line,
    printable,
    spent,
)
from dagflow._views.values import is_message, restored, text_of
from dagflow._views.wiring import FLOWS, Wiring, role_of

MOST_LINKS = 5000
_MOST_INSIDE = 1000
_MOST_INPUTS = 5
_MOST_ASKED = 10_000_000  # Characters of requests, for all the nodes together.
_LONGEST_TEXT = 20_000  # Characters of one prompt, value or traceback.


class _Total(NamedTuple):
    """Of a node and everything inside it."""

    usage: Usage
    start: float  # Infinite if nothing has started.
    end: float


def details(snapshot: Snapshot, node: str) -> dict[str, Any]:
    if node not in snapshot.nodes:
        raise DagflowError(f"the run has no node {node!r}")
    return all_details(snapshot, Wiring(snapshot), [node])[0]


def all_details(snapshot: Snapshot, wiring: Wiring, nodes: Iterable[str]) -> list[dict[str, Any]]:
    # From the inside out, once: each round of a loop holds all the later ones.
    totals: dict[str, _Total] = {}
    for record in reversed(wiring.nodes.values()):
        inner = (totals[child.id] for child in wiring.built.get(record.id, ()))
        usages, starts, ends = zip(_own(record, snapshot), *inner, strict=True)
        totals[record.id] = _Total(sum(usages, NO_USAGE), min(starts), max(ends))
    found, texts, size = [], dict[str, str](), 0  # Each turn of an agent repeats the earlier ones.
    for node in nodes:
        asked = []
        for title, text in sections_of(snapshot, node) if size < _MOST_ASKED else ():
            if text not in texts:
                texts[text], size = printable(text), size + len(text)
            asked.append([title, texts[text]])
        found.append(_details(snapshot.nodes[node], totals[node], snapshot, wiring, asked))
    return found


def _own(record: NodeRecord, snapshot: Snapshot) -> _Total:
    start = inf if record.started is None else record.started
    end = (record.times[-1].end or snapshot.time or start) if record.times else -inf
    return _Total(record.usage, start, end)


def _details(
    record: NodeRecord,
    total: _Total,
    snapshot: Snapshot,
    wiring: Wiring,
    asked: list[list[str]],
) -> dict[str, Any]:
    usage, seconds = total.usage, None if total.start == inf else total.end - total.start
    facts = [role_of(record) or record.kind, record.reason, record.worker]
    facts += [record.metadata.get("model"), None if seconds is None else duration(seconds)]
    if usage != NO_USAGE:
        facts += [count(usage.calls, "model call"), *spent(usage)]
    if record.kind == "each" and "items" in record.metadata:
        facts += item_facts(record.metadata["items"], is_running=record.status == "running")
    if record.metadata.get("set_by_hand"):
        facts.append("set by hand")
    sections = {
        "Ran again because": record.metadata.get("ran_again"),
        "Added by": record.metadata.get("added_by"),
        "Because": record.metadata.get("why"),
        "Steered": "\n".join(map(str, record.metadata.get("steered", ()))),
        "Argument": record._argument,
        "Question": record.metadata.get("question"),
        "Prompt": None if asked and role_of(record) else record.metadata.get("prompt"),
        "Not shown": None if asked else _left_out(record),
        "Waits": deadline_text(record) if record.status == "waiting" else None,
        "To approve" if _asks(record) else "Output": value_text(record),
        "Error": cause_of(record, snapshot),
        **_inputs(record, snapshot),
        "Cause": record.error if record.status == "skipped" else None,
        "Traceback": record.error.traceback if record.error and record.status == "failed" else "",
    }
    working = [r for r in _inside(record, wiring) if r.kind in ("task", "step", *WAITS)]
    working.sort(key=lambda inner: inner.status != "failed")
    return {
        "id": record.id,
        "name": one_line(record.name, 200),
        "status": snapshot.status and record.status,
        "waiting": _asks(record),
        "facts": " · ".join(one_line(fact) for fact in facts if fact),
        "sections": [[name, _clip(str(text))] for name, text in sections.items() if text],
        "asked": asked,
        "files": _files(record),
        "attempts": _tries(record, snapshot, wiring) or _attempts(record, snapshot),
        "inside": [link(inner, snapshot) for inner in working[:_MOST_INSIDE]],
        "insideCount": len(working),
    }


def _inputs(record: NodeRecord, snapshot: Snapshot) -> dict[str, str]:
    """What a task of the user's got from other nodes, if it failed."""
    if (record.kind, record.status, role_of(record)) != ("task", "failed", None):
        return {}
    needs = (snapshot.nodes[id] for id in record.needs[:_MOST_INPUTS] if id in snapshot.nodes)
    return {f"Input from {one_line(need.id)}": value_text(need) for need in needs}


def edit_of(record: NodeRecord, snapshot: Snapshot) -> dict[str, str] | None:
    """Its value as text to edit, if another can be put in its place."""
    around = snapshot.nodes.get(record.parent or "")
    while around and role_of(around) != "agent":
        around = snapshot.nodes.get(around.parent or "")
    if around or record.kind not in ("task", *FLOWS) or role_of(record) in ("model", "tool"):
        return None
    value = restored(record.value) if record.status == "succeeded" else None
    if is_message(value) or isinstance(value, str):
        edit = {"format": "text", "text": str(value)}
    elif is_plain(value):
        edit = {"format": "json", "text": json.dumps(value, ensure_ascii=False, indent=2)}
    else:
        return None
    return edit if _clip(edit["text"]) == edit["text"] else None


def _asks(record: NodeRecord) -> bool:
    return record.kind == "approval" and record.status == "waiting"


def value_text(record: NodeRecord) -> str:
    """The node's value for a person to read."""
    if record.status not in ("succeeded", "waiting") or (value := record.value) is None:
        return ""
    return text_of(value)


def _left_out(record: NodeRecord) -> str:
    """For a model call whose request is not at hand."""
    if role_of(record) != "model" or "prompt" not in record.metadata:
        return ""
    prompt, earlier = str(record.metadata["prompt"]), record.metadata.get("earlier")
    if earlier is None:
        cut = " Only its first 300 characters were kept." * prompt.endswith("…")
        return f"The prompt is the last message that was sent.{cut}"
    before = f"{count(earlier, 'earlier message')}, counting any instructions"
    return f"{before}. See run.calls() or run.transcript()." if earlier else ""


def _files(record: NodeRecord) -> list[list[str]]:
    """The caption and thumbnail of each file that a model call was sent, or that a node gave."""
    sent = record.metadata.get("files") if role_of(record) == "model" else None
    shown = [*(sent if isinstance(sent, list) else ()), *previews(record.value)]
    pairs = (pair for pair in shown if isinstance(pair, list) and len(pair) == 2)
    return [[one_line(caption, 200), str(thumbnail)] for caption, thumbnail in pairs]


def _inside(record: NodeRecord, wiring: Wiring) -> Iterator[NodeRecord]:
    """A loop's first round lists all the rounds' nodes, and a later one only its own."""
    found, whole = list(wiring.built.get(record.id, ())), not wiring.is_later_round(record)
    for inner in found:
        yield inner
        if whole or not wiring.is_later_round(inner):
            found += wiring.built.get(inner.id, ())


def _tries(record: NodeRecord, snapshot: Snapshot, wiring: Wiring) -> list[str]:
    """For a step that went to one worker after another: how each of them did."""
    built = wiring.built.get(record.id, ()) if record.kind == "step" else ()
    tries = {inner.worker: inner for inner in built}
    lines = []
    for number, (worker, last) in enumerate(tries.items(), 1):
        seconds = elapsed([last], snapshot.time) or 0.0
        ending = f": {one_line(last.error, 200)}" if last.error else f", {last.status}"
        lines.append(f"attempt {number}, {one_line(worker)}, {duration(seconds)}{ending}")
    return lines if len(lines) > 1 else []


def _attempts(record: NodeRecord, snapshot: Snapshot) -> list[str]:
    lines, attempt = [], 0
    for span in record.times:
        seconds = ((snapshot.time or span.start) if span.end is None else span.end) - span.start
        name = PHASES[span.phase].meaning
        if span.phase == "running" and record.kind not in FLOWS:
            attempt += 1
            name = f"attempt {attempt}"
        elif seconds < 0.001:
            continue
        error = f": {one_line(span.error, 200)}" if span.error else ""
        lines.append(f"{name}, {duration(seconds)}{error}")
    return lines


def link(record: NodeRecord, snapshot: Snapshot) -> list[str | None]:
    label = f"{record.id.rpartition('/')[2]} {record._argument}"
    return [record.id, one_line(label), snapshot.status and record.status]


def _clip(text: str) -> str:
    more = len(text) - _LONGEST_TEXT
    return printable(text[:_LONGEST_TEXT]) + (f"\n… and {more:,} more characters" * (more > 0))
