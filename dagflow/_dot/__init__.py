"""DOT as input: its text as a networkx graph, and that as a graph of tasks."""

from dagflow._dot.graphs import from_dot

__all__ = ["from_dot"]
