"""The errors that every driver gives, so that a run fails in the same words wherever it runs."""

from __future__ import annotations

from dagflow._errors import GraphError
from dagflow._graph.node import Node


def check_result(node: str, value: object) -> None:
    if type(value) is Node:
        raise GraphError(f"task {node!r} returned a node; only a @flow adds nodes")


def task_timeout(node: str, seconds: float) -> TimeoutError:
    return TimeoutError(f"{node!r} took more than its timeout of {seconds:g} s")


def run_timeout(seconds: float) -> TimeoutError:
    return TimeoutError(f"the run took more than its timeout of {seconds:g} s")
