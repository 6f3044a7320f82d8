"""A function's parameters as a JSON schema, and a model's arguments as a call of it."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PydanticUserError, create_model

from dagflow._agents.shapes import parameters_of
from dagflow._agents.tools import PlainSchema, schema_check
from dagflow._errors import GraphError
from dagflow._graph.callables import bound_keywords, open_signature

Call = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True, slots=True)
class Parameters:
    schema: dict[str, Any]
    bind: Callable[[dict[str, Any]], Call]  # Raises ValueError for arguments that do not fit.
    written: Any


def from_schema(name: str, fn: Callable[..., Any], schema: dict[str, Any]) -> Parameters:
    check = schema_check(schema)

    def bind(arguments: dict[str, Any]) -> Call:
        check(arguments)
        if taken := bound_keywords(fn).intersection(arguments):
            raise ValueError(f"{min(taken)}: Extra inputs are not permitted")
        return (), arguments

    return Parameters(schema, bind, schema)


def from_signature(name: str, fn: Callable[..., Any]) -> Parameters:
    try:
        left = open_signature(fn).parameters
        signature = inspect.signature(fn, eval_str=True)
        named = [
            p
            for p in signature.parameters.values()
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name in left
        ]
        # Numbered fields with aliases, since a parameter may be called `schema` or `_id`.
        fields: dict[str, Any] = {
            f"p{number}": (
                Annotated[Any if p.annotation is p.empty else p.annotation, Field(alias=p.name)],
                ... if p.default is p.empty else p.default,
            )
            for number, p in enumerate(named)
        }
        model = create_model("arguments", __config__=ConfigDict(extra="forbid"), **fields)
        schema = model.model_json_schema(schema_generator=PlainSchema)
    except (NameError, ValueError, PydanticUserError) as error:
        raise GraphError(
            f"the tool {name!r} needs parameters of types that JSON can hold, defined at the "
            f"top of a module: {str(error).splitlines()[0]}"
        ) from None
    del schema["title"]

    def bind(arguments: dict[str, Any]) -> Call:
        values = model.model_validate_json(json.dumps(arguments))
        bound = signature.bind_partial()
        bound.arguments.update({p.name: getattr(values, f"p{n}") for n, p in enumerate(named)})
        return bound.args, bound.kwargs

    return Parameters(schema, bind, parameters_of(fn))
