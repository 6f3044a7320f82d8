"""What a client may pass to a graph. HTTP, MCP and the command line all check it here."""

from __future__ import annotations

import inspect
from typing import Any

from pydantic import PydanticUserError, ValidationError

from dagflow._engine.answers import problems_in
from dagflow._errors import GraphError
from dagflow._graph import Task
from dagflow._graph.callables import bound_names, layers, open_signature
from dagflow._graph.tasks import signature_of
from dagflow._values.codec import adapter, resolved
from dagflow._values.type_names import short_name

_OURS = ("context", "history", "thread")  # dagflow makes these from what was sent.


def signature_for_clients(graph: Any) -> inspect.Signature | None:
    """Without what a partial binds. None for a node, and for a function that has no signature."""
    try:
        if not isinstance(graph, Task):
            return open_signature(graph)
        whole, bound = signature_of(graph), bound_names(graph._definition.fn)
    except (TypeError, ValueError):
        return None
    return whole and whole.replace(
        parameters=[each for name, each in whole.parameters.items() if name not in bound]
    )


def checked(graph: Any, goal: Any, input: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The goal and the input, as the types of their parameters."""
    if (signature := signature_for_clients(graph)) is None:
        return goal, input
    is_task = isinstance(graph, Task)
    fn = graph._definition.fn if is_task else graph
    if bound := bound_names(fn).difference(signature.parameters).intersection(input):
        raise GraphError(f"the graph takes no {min(bound)!r}; leave it out")
    if is_task and graph._definition.built_in:
        return goal, input
    takes = signature.parameters
    others = next((each for each in takes.values() if each.kind is each.VAR_KEYWORD), None)

    def typed(name: str, value: Any) -> Any:
        if name in _OURS or (parameter := takes.get(name, others)) is None:
            return value
        hint = resolved(parameter.annotation, fn)
        if hint is Any and type(parameter.default) is bool:
            hint = bool
        if value is None and parameter.default is None:
            return None
        try:
            return adapter(hint).validate_python((value,))[0]
        except ValidationError as error:
            raise GraphError(f"{name!r} does not fit the graph: {problems_in(error)}") from None
        except PydanticUserError:  # pydantic cannot check such a type.
            return value

    first = next(iter(takes), "") if is_task else "goal"
    return goal and typed(first, goal), {name: typed(name, value) for name, value in input.items()}


def origin_of(graph: Any) -> str:
    """The file that defines it, which is the same in each replica and after a deploy."""
    if (spec := getattr(graph, "_spec", None)) is not None:
        module = spec.definition.home if spec.definition else ""
        return "" if module.startswith("dagflow.") else module and short_name(module)
    return short_name(getattr(layers(graph)[-1], "__module__", None) or "")
