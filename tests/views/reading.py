"""Read a picture back through the real `dot`."""

import json
import subprocess
from xml.etree import ElementTree

_SVG = "{http://www.w3.org/2000/svg}"


class Drawing:
    """`labels` has each node's lines as `dot` paints them, and `edges` each edge's attributes."""

    def __init__(self, dot, source):
        def lay_out(format):
            done = subprocess.run([dot, f"-T{format}"], input=source.encode(), capture_output=True)
            assert done.returncode == 0, done.stderr
            assert b"Error" not in done.stderr
            return done.stdout

        graph = json.loads(lay_out("dot_json"), strict=False)
        objects = graph.get("objects", [])
        frames, nodes = objects[: graph["_subgraph_cnt"]], objects[graph["_subgraph_cnt"] :]
        name = {item["_gvid"]: item["name"] for item in nodes}
        self.nodes = {item["name"]: item for item in nodes}
        self.edges = {(name[e["tail"]], name[e["head"]]): e for e in graph.get("edges", [])}
        self.clusters = {
            frame["name"].removeprefix("cluster_"): {name[n] for n in frame["nodes"]}
            for frame in frames
        }
        root = ElementTree.fromstring(lay_out("svg"))
        self.text = texts(root)
        painted = {g.get("id"): texts(g) for g in root.iter(f"{_SVG}g")}
        self.labels = {node: painted[f"node{n}"] for n, node in enumerate(self.nodes, 1)}

    def says(self, node):
        return " ".join(self.labels[node])


def texts(svg):
    """Every piece of text in an SVG document or element."""
    root = ElementTree.fromstring(svg) if isinstance(svg, str) else svg
    return [(text.text or "").replace("\xa0", " ") for text in root.iter(f"{_SVG}text")]
