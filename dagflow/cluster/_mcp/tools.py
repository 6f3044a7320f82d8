"""The service's menu as MCP tools."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

from dagflow._agents.parameters import Call
from dagflow._agents.toolbox import as_tools
from dagflow._agents.tools import safe_name, schema_check
from dagflow._app.graph_file import OPERATORS
from dagflow._errors import GraphError
from dagflow._graph import Task
from dagflow.cluster._service.callers import Offer, offers_of
from dagflow.cluster._service.submission import Menu, Submission

WAIT = "wait_for_run"
_NOTHING: dict[str, Any] = {"type": "object", "properties": {}, "additionalProperties": False}
_GOAL = _NOTHING | {
    "properties": {
        "goal": {"type": "string", "description": "What you want done, in full."},
        "context": {
            "type": "object",
            "additionalProperties": {"type": "string"},
            "description": "Material for the goal, as texts by label.",
        },
    },
    "required": ["goal"],
}


@dataclass(frozen=True)
class Served:
    description: str
    schema: dict[str, Any]
    submission: Callable[[dict[str, Any]], Submission]  # Raises ValueError for bad arguments.


def tools_of(menu: Menu, written: Mapping[str, Any]) -> tuple[dict[str, Served], Menu]:
    """Also gives the menu with graphs that take their arguments as JSON.

    `written` has each graph as its file defines it, with its docstring and its types.
    """
    served = {name: _for_goals(offer) for name, offer in offers_of(menu).items()}
    graphs = {**menu.graphs}
    for name, graph in menu.graphs.items():
        if name not in served:
            served[name], graphs[name] = _for_graph(name, graph, written[name])
    if WAIT in served:
        raise GraphError(f"{WAIT!r} is the name of the server's own tool; rename that graph")
    return {safe_name(name): tool for name, tool in served.items()}, replace(menu, graphs=graphs)


def _for_goals(offer: Offer) -> Served:
    check = schema_check(_GOAL)

    def submission(arguments: dict[str, Any]) -> Submission:
        check(arguments)
        if not arguments["goal"].strip():
            raise ValueError("the goal is empty; say what you want done")
        return Submission(graph=offer.graph, **arguments)

    return Served(offer.worker.description, _GOAL, submission)


def _for_graph(name: str, graph: Any, written: Any) -> tuple[Served, Any]:
    def submission(check: Callable[[Any], object], arguments: dict[str, Any]) -> Submission:
        check(arguments)
        return Submission.model_validate({"graph": name, "input": arguments})

    description = f"Run the graph {name}."
    if not callable(graph):
        plain = functools.partial(submission, schema_check(_NOTHING))
        return Served(description, _NOTHING, plain), graph
    if not isinstance(written, Task):
        takes = inspect.signature(written).parameters
        written = functools.partial(written, **{key: None for key in OPERATORS if key in takes})
    [tool] = as_tools(name, [written])

    def typed(**arguments: Any) -> Any:
        args, kwargs = cast(Call, tool.check(arguments))
        if isinstance(graph, Task):
            return graph(*args, **kwargs)
        return graph(**dict(zip(tool.parameters["properties"], args, strict=False)), **kwargs)

    checked = functools.partial(submission, tool.check)
    return Served(tool.description or description, tool.parameters, checked), typed
