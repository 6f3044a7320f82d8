"""The picture as a Mermaid flowchart, which GitHub and many wikis draw by themselves."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dagflow._history.records import Snapshot
from dagflow._views.boxes import CLUSTER_FILL, CLUSTER_LINE, INK, LOOKS, Box
from dagflow._views.picture import Cluster, draw

_BRACKETS = {"approval": ("{{", "}}"), "aggregate": ("([", "])"), "fan": ("[[", "]]")}
_SYNTAX = re.compile(r"[!-+:-@\[-`{-~]")  # ASCII punctuation, but for , - . /


def to_mermaid(snapshot: Snapshot, *, depth: int | None = None) -> str:
    picture = draw(snapshot, depth)
    names = {box.id: f"n{index}" for index, box in enumerate(picture.boxes)}
    frames = {cluster.id: f"c{index}" for index, cluster in enumerate(picture.clusters)}
    inside = picture.contents()

    def contents(cluster: str | None, indent: str) -> Iterator[str]:
        for item in inside[cluster]:
            if isinstance(item, Cluster):
                yield f'{indent}subgraph {frames[item.id]} ["{_text(item.label)}"]'
                yield from contents(item.id, indent + "  ")
                yield f"{indent}end"
            else:
                yield f"{indent}{names[item.id]}{_box(item)}"

    lines = [f"flowchart {picture.direction}", *contents(None, "  ")]
    for edge in picture.edges:
        arrow = "-.->" if edge.fallback else "==>" if edge.critical else "-->"
        lines.append(f"  {names[edge.tail]} {arrow} {names[edge.head]}")
    for status in picture.statuses:
        look = LOOKS[status]
        lines.append(f"  classDef {status} fill:{look.fill},stroke:{look.line},color:{INK}")
    for frame in frames.values():
        lines.append(f"  style {frame} fill:{CLUSTER_FILL},stroke:{CLUSTER_LINE},color:{INK}")
    return "\n".join(lines) + "\n"


def _box(box: Box) -> str:
    opening, closing = _BRACKETS.get(box.shape, ("(", ")"))
    label = "<br>".join(_text(line) for _, line in box.marked_lines)
    return f'{opening}"{label}"{closing}' + (f":::{box.status}" if box.status else "")


def _text(text: str) -> str:
    return _SYNTAX.sub(lambda match: f"#{ord(match[0])};", text) or " "
