"""Values that a person sets in place of nodes.

Such a node is replaced by a task that gives the value. So a resume, `reuse=` and the views need no
rule of their own: it is another call, and what follows it runs again if the value differs.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, get_args, get_origin

from dagflow._engine.answers import problems_in
from dagflow._errors import GraphError
from dagflow._graph.node import Node, ids_in
from dagflow._graph.spec import Spec
from dagflow._graph.tasks import Task
from dagflow._values import codec


def by_id(graph: Node[Any], values: object) -> dict[str, Any]:
    """Checks those of the graph's own nodes. The others are checked when a flow builds them."""
    if not isinstance(values, Mapping):
        raise GraphError('values= takes a dict by node or id, such as {"load": sample}')
    ids = ids_in(graph)
    own = {id: node for node, id in ids.items()}
    found = {}
    for key, value in values.items():
        id = ids.get(key) if isinstance(key, Node) else key
        if not isinstance(id, str) or id.partition("/")[0] not in own:
            some = ", ".join([*own][:10])
            raise GraphError(f"values= names {key!r}, which is not in this graph; it has {some}")
        if id in own:
            stand_in(own[id]._spec, id, value)
        found[id] = value
    return found


def stand_in(spec: Spec, id: str, value: Any) -> Node[Any]:
    if spec.call is not None or spec.kind not in ("task", "flow", "step"):
        raise GraphError(f"{id!r} cannot be set; name a task, flow or agent, or a step of a plan")
    hint: Any = Any
    if (definition := spec.definition) is not None:
        hint = _without_nodes(definition.task._value_type() or codec.return_hint(definition.fn))
    try:
        (value,) = codec.adapter(hint).validate_python((value,))
    except ValueError as error:
        raise GraphError(f"that value does not fit {id!r}: {problems_in(error)}") from None

    async def given(value: Any) -> Any:
        return value

    given.__annotations__["return"] = hint
    return Task[Any](given, name=spec.name, metadata={"set_by_hand": True})(value)


def _without_nodes(hint: Any) -> Any:
    """A flow's annotation is of what it returns, which may be nodes."""
    if get_origin(hint) is Node:
        return get_args(hint)[0]
    is_plain = hint is not Node and all(_without_nodes(each) is each for each in get_args(hint))
    return hint if is_plain else Any
