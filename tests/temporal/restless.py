"""The same tasks, on a worker that hands a run over to a new workflow after every few events."""

from dagflow._temporal import workflow
from tests.temporal.jobs import graph  # noqa: F401

workflow.HAND_OVER_WHEN_IDLE = workflow.HOLD_BACK = (5, 6_000_000, 2_000, 400)
