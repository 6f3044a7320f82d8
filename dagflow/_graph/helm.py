"""What a team needs of its run to change its plan while steps are running.

A flow may read all of this and stay pure, since a resume tells the same facts in the same order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple

from dagflow._errors import Severity
from dagflow._graph.internal import State
from dagflow._graph.node import Node
from dagflow._graph.primitives import Outcome, settle_node
from dagflow._graph.tasks import Task, with_spec

Alarm = Callable[[int], bool]  # Told the position of each watched node that ends.


class Helm(State):
    """`outcome_of` says how a node stands now."""

    def __init__(self, outcome_of: Callable[[Node[Any]], Outcome[Any]], *, is_eager: bool) -> None:
        self.outcome_of = outcome_of
        # A run of an earlier release planned again only once nothing ran, and must resume so.
        self.is_eager = is_eager
        self.instructions: list[str] = []  # What people have said to the team, in order.
        self.has_answered = False
        self.to_drop: list[Node[Any]] = []  # The run cancels these when the flow returns.

    def watch(
        self, nodes: Iterable[Node[Any]], alarm: Alarm | None = None, *, is_due: bool = False
    ) -> Node[list[Outcome[Any]]]:
        """Ends when all have ended, or before: at the `alarm`, or an instruction. They go on."""
        node = settle_node(nodes, None, False, passes=Severity.HALT)
        node._spec = node._spec._replace(helm=self, watch=Watch(alarm, is_due))
        return node

    def placing(self, flow: Task[Any]) -> Task[Any]:
        """That flow, but what it builds stands beside the team's first steps."""
        return with_spec(flow, flow._spec._replace(helm=self))


class Watch(NamedTuple):
    alarm: Alarm | None
    is_due: bool


find_helm: ContextVar[Callable[[], Helm]] = ContextVar("dagflow_helm")


def helm_here() -> Helm:
    """That of the team whose flow is being evaluated."""
    return find_helm.get()()
