"""Node ids. They come from scope, name and wiring order, never from the order of completion.

`search`, `search#2`      two calls at the top of a graph
`research/search`         a call inside the flow `research`
`polish/judge@3`          a call in the third round of the loop `polish`
`~3f9c.../search`         a call nested so deeply that its scope is shortened to a hash
"""

from __future__ import annotations

import hashlib
from collections.abc import Container, Iterable
from operator import attrgetter
from typing import Any

from dagflow._graph.node import Node
from dagflow._graph.spec import Spec
from dagflow._history.events import NodeOptions, Row
from dagflow._history.records import Snapshot, record_of

_LONGEST_SCOPE = 96
_LONGEST_NAME = 64
_ESCAPES = {ord(char): f"%{ord(char):02X}" for char in "%/#@~"}
_by_wiring = attrgetter("_serial")


def reachable(sink: Node[Any], known: Container[int], most: float) -> list[Node[Any]]:
    """The nodes that `sink` depends on whose serials are not `known`, in wiring order.

    The search stops once it has more than `most`.
    """
    if sink._serial in known:
        return []
    found = [sink]
    seen = {sink._serial}
    for node in found:
        for need in node._needs + node._starts:
            serial = need._serial
            if serial not in seen and serial not in known:
                seen.add(serial)
                found.append(need)
        if len(found) > most:
            break
    found.sort(key=_by_wiring)
    return found


def _hashed(text: str) -> str:
    return "~" + hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def scope_of(flow_id: str) -> str:
    return (flow_id if len(flow_id) <= _LONGEST_SCOPE else _hashed(flow_id)) + "/"


def ids_for(nodes: Iterable[Node[Any]], scope: str = "", round: int = 1) -> list[str]:
    suffix = f"@{round}" if round > 1 else ""
    stems: dict[str, str] = {}
    counts: dict[str, int] = {}
    ids = []
    for node in nodes:
        name = node._spec.name
        count = counts[name] = counts.get(name, 0) + 1
        if count == 1:
            stem = name[:_LONGEST_NAME].translate(_ESCAPES)
            stems[name] = stem = scope + stem + (_hashed(name) if len(name) > _LONGEST_NAME else "")
            ids.append(stem + suffix)
        else:
            ids.append(f"{stems[name]}#{count}{suffix}")
    return ids


def unused_id(id: str, taken: Container[str], counts: dict[str, int]) -> str:
    """`id`, or the same with the next free ordinal. `counts` remembers how far that has got."""
    scope, slash, last = id.rpartition("/")
    name, at, round = last.partition("@")
    stem = scope + slash + name.partition("#")[0]
    while id in taken:
        count = counts[stem + at + round] = counts.get(stem + at + round, 1) + 1
        id = f"{stem}#{count}{at}{round}"
    return id


def options_of(spec: Spec) -> NodeOptions:
    """The options that pictures and simulations need, as JSON."""
    options: NodeOptions = {}
    if spec.metadata:
        options["metadata"] = {**spec.metadata}
    if spec.estimate is not None:
        options["estimate"] = spec.estimate
    if spec.priority:
        options["priority"] = spec.priority
    if spec.kind == "task" and spec.definition and spec.definition.limit:
        options["task"], options["limit"] = spec.definition.key, spec.definition.limit
    if spec.role == "agent":
        options["agent"] = True
    return options


def describe(sink: Node[Any]) -> Snapshot:
    """The graph as far as it is known before it runs: flows are not yet expanded."""
    nodes = reachable(sink, (), float("inf"))
    ids = dict(zip(nodes, ids_for(nodes), strict=True))
    records = {}
    for node, id in ids.items():
        spec, needs = node._spec, [ids[need] for need in node._needs]
        records[id] = record_of(Row(id, spec.name, spec.kind, needs, None, options_of(spec)))
    return Snapshot(records, ids[sink])
