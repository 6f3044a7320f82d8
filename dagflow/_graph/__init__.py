"""Wiring. Everything here only describes a graph; nothing runs."""

from dagflow._graph.each import each
from dagflow._graph.node import Node
from dagflow._graph.primitives import Outcome, approval, delay, from_networkx, settle, signal
from dagflow._graph.spec import Retry
from dagflow._graph.tasks import Flow, Task, flow, task

__all__ = [
    "Flow",
    "Node",
    "Outcome",
    "Retry",
    "Task",
    "approval",
    "delay",
    "each",
    "flow",
    "from_networkx",
    "settle",
    "signal",
    "task",
]
