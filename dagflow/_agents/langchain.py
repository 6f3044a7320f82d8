"""LangChain's tools as functions of keywords. They are known by their methods, with no import."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dagflow._agents.docstrings import documented
from dagflow._agents.tools import PlainSchema


def is_langchain_tool(thing: Any) -> bool:
    return all(hasattr(type(thing), name) for name in ("invoke", "ainvoke", "tool_call_schema"))


def as_function(tool: Any) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The function, and the options that `tool(...)` would give it."""
    has_coroutine = getattr(tool, "coroutine", None) is not None
    arun = getattr(type(tool), "_arun", None)
    has_own_arun = not getattr(arun, "__module__", "langchain_core").startswith("langchain_core")

    def call(**arguments: Any) -> Any:
        if has_coroutine:
            return tool.ainvoke(arguments)
        try:
            return tool.invoke(arguments)
        except NotImplementedError:  # A subclass must define `_run`, even if it is only async.
            if not has_own_arun:
                raise
            return tool.ainvoke(arguments)

    description, schema = documented(tool.description, _schema(tool))
    return call, {"name": tool.name, "description": description, "schema": schema}


def _schema(tool: Any) -> dict[str, Any]:
    if isinstance(model := tool.tool_call_schema, dict):
        schema = model
    elif tool.args_schema is None and "tool_input" in tool.args:  # A `Tool` of one text.
        schema = {"type": "object", "properties": tool.args, "required": ["tool_input"]}
    elif hasattr(model, "model_json_schema"):
        schema = model.model_json_schema(schema_generator=PlainSchema)
    else:  # Of pydantic 1.
        schema = model.schema()
    schema = {key: value for key, value in schema.items() if key not in ("title", "description")}
    # Closed, or a model could set an argument that is meant to be injected.
    return schema if isinstance(model, dict) else schema | {"additionalProperties": False}
