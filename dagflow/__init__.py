"""A graph-workflow engine for LLM agents."""

import importlib
from typing import TYPE_CHECKING

from dagflow._context import current
from dagflow._errors import DagflowError, GraphError, JournalError, Paused, PlanError, RunError
from dagflow._graph import Node, Outcome, Retry, Task, approval, flow, from_networkx, settle, task
from dagflow._graph.each import each
from dagflow._graph.primitives import delay, signal
from dagflow._history.records import Event

if TYPE_CHECKING:
    from dagflow._agents import Agent
    from dagflow._agents.threads import Threads
    from dagflow._dot import from_dot
    from dagflow._engine.budget import Budget
    from dagflow._engine.simulation import simulate
    from dagflow._evaluation.running import evaluate
    from dagflow._history.envelope import Envelope
    from dagflow._journal.cache import clear_cache
    from dagflow._plans import Plan, Step
    from dagflow._runs.erasure import erase
    from dagflow._runs.run import Run, RunRecord, arun, run
    from dagflow._teams import Team
    from dagflow._tools.declared import tool
    from dagflow.models import Message
    from dagflow.models._file import File

__all__ = [
    "Agent",
    "Budget",
    "DagflowError",
    "Envelope",
    "Event",
    "File",
    "GraphError",
    "JournalError",
    "Message",
    "Node",
    "Outcome",
    "Paused",
    "Plan",
    "PlanError",
    "Retry",
    "Run",
    "RunError",
    "RunRecord",
    "Step",
    "Task",
    "Team",
    "Threads",
    "approval",
    "arun",
    "clear_cache",
    "current",
    "delay",
    "each",
    "erase",
    "evaluate",
    "flow",
    "from_dot",
    "from_networkx",
    "run",
    "settle",
    "signal",
    "simulate",
    "task",
    "tool",
]

# Only wiring is imported at once. The rest needs the engine, or pydantic, which is slower still.
_LAZY = {
    "Agent": "_agents",
    "Budget": "_engine.budget",
    "Envelope": "_history.envelope",
    "File": "models._file",
    "Message": "models",
    "Plan": "_plans",
    "Run": "_runs.run",
    "RunRecord": "_runs.run",
    "Step": "_plans",
    "Team": "_teams",
    "Threads": "_agents.threads",
    "arun": "_runs.run",
    "clear_cache": "_journal.cache",
    "erase": "_runs.erasure",
    "evaluate": "_evaluation.running",
    "from_dot": "_dot",
    "run": "_runs.run",
    "simulate": "_engine.simulation",
    "tool": "_tools.declared",
}

if not TYPE_CHECKING:  # Or a type checker would accept any misspelt name.

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module 'dagflow' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"dagflow.{_LAZY[name]}"), name)
        return value

    def __dir__():
        return __all__
