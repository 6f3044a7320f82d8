"""A networkx graph that networkx's own writers accept.

GraphML, GML and GEXF refuse `None`, tuples and dicts, and pydot refuses an attribute called `name`.
Programs read such attributes from our graphs, so they stay there, but are left out of a listing.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import networkx as nx

from dagflow._views.text import printable

_Graph = nx.DiGraph[str] if TYPE_CHECKING else nx.DiGraph


class Attributes(dict[str, Any]):
    def __init__(self, values: Mapping[str, Any] = {}) -> None:
        super().__init__()
        self._unlisted: dict[str, Any] = {}
        for name, value in values.items():
            is_plain = isinstance(value, int | float | str) and name != "name"
            if is_plain and (not isinstance(value, str) or value == printable(value)):
                self[name] = value
            else:
                self._unlisted[name] = value

    def __missing__(self, name: str) -> Any:
        return self._unlisted[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._unlisted

    def get(self, name: str, default: Any = None, /) -> Any:
        return super().get(name, self._unlisted.get(name, default))

    def update(self, other: Any = (), /, **more: Any) -> None:
        super().update(other, **more)
        self._unlisted |= getattr(other, "_unlisted", {})

    def copy(self) -> Attributes:
        copied = Attributes()
        copied.update(self)
        return copied


class Graph(_Graph):  # type: ignore[misc, valid-type]
    node_attr_dict_factory = graph_attr_dict_factory = Attributes

    def add_nodes_from(self, nodes: Any, **more: Any) -> None:
        """networkx copies a graph this way, through a plain dict that would lose the unlisted."""
        nodes = [*nodes]
        super().add_nodes_from(nodes, **more)
        for node in nodes:
            if isinstance(node, tuple) and len(node) == 2 and isinstance(node[1], Attributes):
                self.nodes[node[0]].update(node[1])
