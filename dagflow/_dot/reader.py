"""Works out a DOT text's nodes and edges as Graphviz does.

pydot gives the statements. What they mean is here: a node takes the defaults in force where it
first appears, an edge to a subgraph goes to each of its nodes, and a port is no part of an id.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from html import unescape
from itertools import product
from typing import Any

import networkx as nx

from dagflow._dot.syntax import STRING, Html, parse, unescaped, unquoted
from dagflow._errors import GraphError

MAX_EDGES = 200_000
_ID = re.compile(rf"{STRING}|<.*>|[^:]*", re.S)

Attributes = dict[str, str]


class Dot:
    """`graph` has the nodes' attributes as text, and `clusters` a parent and attributes each."""

    def __init__(self, text: str) -> None:
        data = parse(text)
        self.name = unquoted(data["name"])
        self.graph: nx.DiGraph[str] = nx.DiGraph()
        self.attributes: Attributes = {}
        self.clusters: dict[str, tuple[str | None, Attributes]] = {}
        self.cluster_of: dict[str, str] = {}
        self._members: dict[str, dict[str, None]] = defaultdict(dict)
        self._edges = 0
        self._read(data, self.attributes, {}, None)

    def label(self, node: str) -> str:
        """The text that Graphviz would show."""
        return text_of(self.graph.nodes[node].get("label", ""), node) or node

    def _read(
        self, data: Mapping[str, Any], own: Attributes, defaults: Attributes, cluster: str | None
    ) -> dict[str, None]:
        """Gives the nodes that the graph or subgraph mentions."""
        own |= _attributes(data)
        defaults, members = dict(defaults), dict[str, None]()

        def mention(point: Any) -> list[str]:
            if isinstance(point, str):
                nodes = [_id_of(point)]
                if nodes[0] not in self.graph:
                    self.graph.add_nodes_from([(nodes[0], defaults)])
                if cluster is not None:
                    self.cluster_of.setdefault(nodes[0], cluster)
            else:
                nodes = self._subgraph(point, defaults, cluster)
            members.update(dict.fromkeys(nodes))
            return nodes

        groups = (data[kind].values() for kind in ("nodes", "edges", "subgraphs"))
        statements = (statement for group in groups for alike in group for statement in alike)
        for statement in sorted(statements, key=lambda statement: statement["sequence"]):
            if statement["type"] == "edge":
                self._connect(*map(mention, statement["points"]))
            elif statement["type"] != "node":
                mention(statement)
            elif (name := statement["name"]) in ("node", "graph", "edge"):
                {"node": defaults, "graph": own, "edge": {}}[name].update(_attributes(statement))
            else:
                self.graph.nodes[mention(name)[0]].update(_attributes(statement))
        return members

    def _subgraph(self, data: Any, defaults: Attributes, cluster: str | None) -> list[str]:
        name, own = unquoted(data["name"]), Attributes()
        if name.startswith("cluster"):
            own, cluster = self.clusters.setdefault(name, (cluster, own))[1], name
        members = self._members[name] if name else {}
        members |= self._read(data, own, defaults, cluster)
        return [*members]

    def _connect(self, tails: list[str], heads: list[str]) -> None:
        self._edges += len(tails) * len(heads)
        if self._edges > MAX_EDGES:
            raise GraphError(f"the graph has more than {MAX_EDGES:,} edges; join them at a node")
        self.graph.add_edges_from(product(tails, heads))


def _id_of(point: str) -> str:
    found = _ID.match(point)
    assert found is not None
    return str(unquoted(found[0]))


def _attributes(statement: Mapping[str, Any]) -> Attributes:
    return {
        unquoted(key).lower(): "true" if value is None else unquoted(value)
        for key, value in statement["attributes"].items()
    }


def text_of(label: str, node: str = "") -> str:
    if isinstance(label, Html):
        lines = re.sub(r"<br\b[^>]*>|</tr>", "\n", re.sub(r"\s+", " ", label), flags=re.I)
        text = unescape(re.sub(r"<[^>]*>", "", re.sub("</td>", " ", lines, flags=re.I)))
        return "\n".join(filter(None, map(str.strip, text.split("\n"))))
    meanings = {"N": node.replace("\\", "\\\\"), "l": "\n", "r": "\n"}
    return unescaped(re.sub(r"\\(.)", lambda pair: meanings.get(pair[1], pair[0]), label)).strip()
