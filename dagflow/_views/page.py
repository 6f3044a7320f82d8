"""What the browser is given: the front end, and the state that it draws.

The notebook widget, the report file and a served page all use these, and differ only in how they
carry them. `static/view.js` describes that seam.
"""

from __future__ import annotations

import base64
import hashlib
import html
import json
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from itertools import chain, islice
from typing import Any

from dagflow._history.records import FINISHED, NodeRecord, Snapshot
from dagflow._views.boxes import LOOKS, PHASES, URGENCY, Box, note_of, status_of
from dagflow._views.critical import end_times
from dagflow._views.details import MOST_LINKS, all_details, link
from dagflow._views.lanes import lanes, length_of, ticks
from dagflow._views.picture import Picture, draw, failures_in
from dagflow._views.text import one_line
from dagflow._views.values import ask_of, outcome_of
from dagflow._views.wiring import Point, Wiring, role_of

_MOST_DETAILS = 5_000  # Nodes whose details a report holds.
_REPORT_DEPTHS = (None, 1, 2, 3, 4)
_MOST_ASKS = 100
_MODULES = [
    f"{name}.js"
    for name in (
        "dom",
        "layout",
        "graph",
        "canvas",
        "timeline",
        "details",
        "answer",
        "asks",
        "view",
    )
]
_IMPORT = re.compile(r'^import \{[^}]*\} from "[^"]+";\n', re.M)


@cache
def asset(name: str) -> str:
    return (files("dagflow._views") / "static" / name).read_text(encoding="utf-8")


def script(*more: str) -> str:
    """One ES module: the layout library, the view, and the texts of `more` modules.

    The files import each other so that each can be read and linted alone. Joined, they need not.
    """
    modules = (_IMPORT.sub("", text) for text in (*map(asset, _MODULES), *more))
    return "\n".join([asset("dagre.min.js.LEGAL.txt"), asset("dagre.min.js"), *modules])


def state(snapshot: Snapshot, depth: int | None = None) -> dict[str, Any]:
    """All that the view draws, as JSON data. Its only values are the answer and those that wait."""
    picture = draw(snapshot, depth)
    ends = end_times(snapshot, picture.wiring)
    length = length_of(snapshot)
    asking = (r for r in snapshot.nodes.values() if (r.status, r.kind) == ("waiting", "approval"))
    return {
        "title": " ".join(picture.title),
        "subtitle": picture.subtitle,
        "status": snapshot.status,
        "teams": [
            r.id
            for r in snapshot.nodes.values()
            if role_of(r) == "team" and r.status not in FINISHED
        ][:_MOST_ASKS],
        "depth": depth,
        "hasFlows": len(picture.wiring.built) > 1,
        "direction": picture.direction,
        "boxes": [_box(box, picture, snapshot, ends) for box in picture.boxes],
        "clusters": [[c.id, c.label, c.parent] for c in picture.clusters],
        "edges": [[e.tail, e.head, e.fallback, e.critical] for e in picture.edges],
        "outcome": outcome_of(snapshot),
        "failures": [record.id for record in failures_in(snapshot)[:MOST_LINKS]],
        "waiting": [*map(ask_of, islice(asking, _MOST_ASKS))],
        "length": length,
        "ticks": ticks(length),
        "lanes": [[n.name, n.rows] for n in lanes(snapshot, picture.wiring, picture.folding)],
        "marks": {status: look.mark for status, look in LOOKS.items() if status},
        "phases": {name: [phase.meaning, phase.height] for name, phase in PHASES.items()},
    }


def _box(box: Box, picture: Picture, snapshot: Snapshot, ends: dict[Point, float]) -> object:
    heads = [group[0] for group in sorted(box.groups, key=_need_of_a_look)]
    failed = [r.id for r in chain.from_iterable(box.groups) if r.status in ("failed", "waiting")]
    return {
        "id": box.id,
        "lines": box.lines,
        "status": box.status,
        "isUndone": any(r.reason == "undone" for group in box.groups for r in group),
        "shape": box.shape,
        "cluster": box.cluster,
        "critical": box.critical,
        "rank": picture.ranks[box.id],
        "history": _history(box, snapshot, ends),
        "words": _words(box.groups[0][0]) if len(heads) == 1 else one_line(heads[0].name, 300),
        "fan": [[*link(r, snapshot), _words(r)] for r in heads[:MOST_LINKS]]
        if len(heads) > 1
        else None,
        "fanCount": len(heads),
        "failures": failed[:MOST_LINKS],
    }


def _words(record: NodeRecord) -> str:
    """To search in, with no line breaks."""
    return " ".join(
        one_line(part, 300) for part in (record.name, note_of(record), record.error) if part
    )


def _need_of_a_look(group: Sequence[NodeRecord]) -> int:
    return ("failed", *URGENCY).index(status_of(group))


def _history(box: Box, snapshot: Snapshot, ends: dict[Point, float]) -> list[tuple[float, str]]:
    """When the box's status changed, in seconds from the start of the run."""
    origin = snapshot.started or 0.0
    changes = []
    for record in chain.from_iterable(box.groups):
        for span in record.times:
            changes.append((span.start, 1, span.phase))
            if span.end is not None:
                changes.append((span.end, -1, span.phase))
    history: list[tuple[float, str]] = []
    active: Counter[str] = Counter()
    for time, change, phase in sorted(changes):
        active[phase] += change
        status = next((s for s in ("waiting", "running") if active[s] > 0), "pending")
        if status != (history[-1][1] if history else "pending"):
            history.append((time - origin, status))
    if box.status in FINISHED:
        end = max(ends[group[0].id] for group in box.groups) - origin
        if box.status == "cancelled" or box.groups[0][0].reason == "unused":
            end = end if changes else length_of(snapshot)
        history = [*(entry for entry in history if entry[0] < end), (end, box.status or "")]
    return history


def policy(code: str) -> str:
    """A content security policy that lets this one script run."""
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    inline = "style-src 'unsafe-inline'; img-src data:"
    return f"default-src 'none'; {inline}; script-src 'sha256-{digest}'"


def report(snapshot: Snapshot, depth: int | None = None) -> str:
    """One HTML file that needs nothing else, and is allowed to load nothing else."""
    wiring = Wiring(snapshot)
    depths = _REPORT_DEPTHS if 1 < len(wiring.built) <= _MOST_DETAILS else ()
    states = [state(snapshot, level) for level in dict.fromkeys((depth, *depths))]
    for other in states[1:]:
        for key in ("lanes", "outcome", "waiting"):  # The first state's serve them all.
            del other[key]
    drawn = (box["id"] for box in states[0]["boxes"])
    failed = (record.id for record in snapshot.nodes.values() if record.status == "failed")
    kept = islice(dict.fromkeys(chain(drawn, failed, snapshot.nodes)), _MOST_DETAILS)
    details, parts = all_details(snapshot, wiring, kept), dict[tuple[str, ...], int]()
    for node in details:  # Requests share most of their messages, so each is in the file once.
        node["asked"] = [parts.setdefault(tuple(part), len(parts)) for part in node["asked"]]
    data = {"states": states, "details": details, "asked": [*parts]}
    code = script(asset("report.js"))
    return asset("report.html").format(
        policy=policy(code),
        title=html.escape(states[0]["title"] or "dagflow"),
        style=asset("view.css"),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        code=code,
    )
