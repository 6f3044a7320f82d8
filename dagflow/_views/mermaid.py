"""The picture as a Mermaid flowchart, which GitHub and many wikis draw by themselves."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from dagflow._history.records import Snapshot
from dagflow._views.boxes import CLUSTER_FILL, CLUSTER_LINE, INK, LOOKS, URGENCY, Box
from dagflow._views.picture import Cluster, Edge, Picture, draw

_BRACKETS = {"approval": ("{{", "}}"), "aggregate": ("([", "])"), "fan": ("[[", "]]")}
_SYNTAX = re.compile(r"[!-+:-@\[-`{-~]")  # ASCII punctuation, but for , - . /
_MOST_EDGES, _MOST_CHARACTERS = 500, 50_000  # Past either, Mermaid draws only an error.


def to_mermaid(snapshot: Snapshot, *, depth: int | None = None) -> str:
    picture = whole = draw(snapshot, depth)
    ranks = 1
    while len(picture.edges) > _MOST_EDGES or len(text := _flowchart(picture)) > _MOST_CHARACTERS:
        picture, ranks = _in_bands(whole, ranks), 2 * ranks
    return text


def _in_bands(picture: Picture, ranks: int) -> Picture:
    """One box for every so many ranks. It is named after the node that most needs attention."""
    bands: dict[int, list[Box]] = {}
    for box in picture.boxes:
        bands.setdefault(picture.ranks.get(box.id, 0) // ranks, []).append(box)
    boxes = []
    drawn_as: dict[str, str] = {}
    for band in bands.values():
        box = min(band, key=lambda each: URGENCY.index(each.status) if each.status else 0)
        if band[1:]:
            more = sum(len(each.groups) for each in band if each is not box)
            box = replace(box, shape="fan", note=(f"and {more:,} more",), facts=())
        boxes.append(replace(box, cluster=None))
        drawn_as |= {each.id: box.id for each in band}
    pairs = dict.fromkeys((drawn_as[edge.tail], drawn_as[edge.head]) for edge in picture.edges)
    edges = [Edge(tail, head, False, False) for tail, head in pairs if tail != head]
    return replace(picture, boxes=boxes, clusters=[], edges=edges)


def _flowchart(picture: Picture) -> str:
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
