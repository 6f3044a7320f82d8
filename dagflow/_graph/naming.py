"""Node ids. They come from scope, name and wiring order, never from the order of completion.

`search`, `search#2`      two calls at the top of a graph
`research/search`         a call inside the flow `research`
`polish/judge@3`          a call in the third round of the loop `polish`
`~3f9c.../search`         a call nested so deeply that its scope is shortened to a hash
"""

from __future__ import annotations

import hashlib
from collections.abc import Container, Iterable

from dagflow._graph.spec import Spec
from dagflow._history.events import NodeOptions

_LONGEST_SCOPE = 96
_LONGEST_NAME = 64
_ESCAPES = {ord(char): f"%{ord(char):02X}" for char in "%/#@~"}


def _hashed(text: str) -> str:
    return "~" + hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def escaped(name: str) -> str:
    return name.translate(_ESCAPES)


def scope_of(flow_id: str) -> str:
    return (flow_id if len(flow_id) <= _LONGEST_SCOPE else _hashed(flow_id)) + "/"


def ids_for(names: Iterable[str], scope: str = "", round: int = 1) -> list[str]:
    suffix = f"@{round}" if round > 1 else ""
    stems: dict[str, str] = {}
    counts: dict[str, int] = {}
    ids = []
    for name in names:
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
    if spec.undo is not None:
        options["undo"] = True
    if spec.role == "agent":
        options["agent"] = True
    return options
