"""A DOT file as a graph of tasks."""

from __future__ import annotations

import json
from os import PathLike
from typing import Any, TypeVar

from dagflow._dot.syntax import read_file
from dagflow._errors import GraphError
from dagflow._graph import Node, Task, from_networkx
from dagflow._graph.tasks import with_options

T = TypeVar("T")
_OPTIONS = ("retry", "timeout", "priority", "estimate", "hedge", "cache")


def from_dot(source: str | PathLike[str], task: Task[T]) -> Node[dict[str, T]]:
    """Call `task(node_id, {parent_id: value})` for each node of a DOT file, or of DOT text.

    The value is `{sink_id: value}`. Attributes such as `retry=2` and `timeout=30` are options.
    """
    from dagflow._dot.reader import Dot

    if not isinstance(source, str | PathLike) or not isinstance(task, Task):
        raise GraphError("from_dot takes a path or DOT text, then a function decorated with @task")
    dot = Dot(source if isinstance(source, str) and "{" in source else read_file(source))
    for node, attributes in dot.graph.nodes.items():
        options: Any = {name: _typed(attributes[name]) for name in _OPTIONS if attributes.get(name)}
        if (label := dot.label(node)) != node:
            options["metadata"] = {"prompt": label}
        try:
            with_options(task._spec, options)
        except GraphError as error:
            raise GraphError(f"node {node!r}: {error}") from None
        attributes.clear()
        attributes.update(options)
    return from_networkx(dot.graph, task)


def _typed(text: str) -> Any:
    try:
        return json.loads("0" * text.startswith(".") + text.lower())
    except (ValueError, RecursionError):
        return text
