"""Turns what a user lists under `tools=` into `Tool`s."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any

from dagflow._agents.approved import with_approval
from dagflow._agents.arguments import in_order
from dagflow._agents.declared import notes_of, undeclared
from dagflow._agents.files import files_in
from dagflow._agents.parameters import Parameters, from_schema, from_signature
from dagflow._agents.text import to_data, to_text
from dagflow._agents.tools import Tool, is_agent_or_group, marked
from dagflow._errors import GraphError
from dagflow._graph import Task
from dagflow._graph.tasks import definition_of
from dagflow.models._file import File
from dagflow.models._json_tools import closed_object

_JSON_LIKE = (dict, list, tuple, int, float, type(None), File)


def as_tools(owner: str, things: Iterable[Any]) -> tuple[Tool, ...]:
    things = in_order(f"the tools of {owner!r}", things)
    # A list among the tools, such as an MCP server's, stands for its members.
    flat = (t for thing in things for t in (thing if isinstance(thing, list) else [thing]))
    tools = tuple(_as_tool(owner, thing) for thing in flat)
    names = [tool.name for tool in tools]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise GraphError(
            f"{owner!r} has two tools called {twice!r}; rename one with tool(..., name=)"
        )
    return tools


def _as_tool(owner: str, thing: Any) -> Tool:
    notes, thing = notes_of(thing), undeclared(thing)
    if isinstance(thing, Task) and is_agent_or_group(thing):
        thing = _worker_tool(thing)
    if not isinstance(thing, Tool):
        tool = _function_tool(owner, thing, notes)
    elif "schema" in notes:
        raise GraphError(f"{thing.name!r} has its own parameters; schema= is for a function")
    else:
        tool = replace(thing, name=notes.get("name", thing.name))
        if (description := notes.get("description")) is not None:
            tool = replace(tool, description=description, written=[tool.written, description])
    if notes.get("hide_errors"):
        tool = replace(tool, hides_errors=True)
    return with_approval(tool, f"{owner}.tool.{tool.name}") if notes.get("approve") else tool


def _worker_tool(worker: Task[Any]) -> Tool:
    def check(arguments: dict[str, Any]) -> None:
        if not isinstance(arguments.get("prompt"), str):
            raise ValueError("prompt: text is required")

    def wire(arguments: dict[str, Any]) -> Any:
        check(arguments)
        return worker(arguments["prompt"], {})

    parameters = closed_object(prompt={"type": "string"})
    return Tool(worker.name, worker.description, parameters, wire, check=check)


def _function_tool(owner: str, thing: Any, notes: dict[str, Any]) -> Tool:
    is_task = isinstance(thing, Task)
    task: Task[Any] = thing if is_task else Task(thing)
    task = task.options(name=notes.get("name", task.name))
    fn = definition_of(task).fn
    if "schema" in notes:
        parameters = from_schema(task.name, fn, notes["schema"])
    else:
        parameters = from_signature(task.name, fn)
    runner = None if is_task else _runner(task, parameters, f"{owner}.tool.{task.name}")

    def wire(arguments: dict[str, Any]) -> Any:
        args, kwargs = parameters.bind(arguments)
        return marked(task)(*args, **kwargs) if runner is None else runner(arguments)

    description = notes.get("description", task.description)
    written = [description, parameters.written]
    return Tool(
        task.name, description, parameters.schema, wire, check=parameters.bind, written=written
    )


def _runner(task: Task[Any], parameters: Parameters, key: str) -> Task[Any]:
    """A plain function as a task over JSON, so that any result can be journaled."""
    fn: Callable[..., Any] = definition_of(task).fn

    def call(arguments: dict[str, Any]) -> Any:
        args, kwargs = parameters.bind(arguments)
        return fn(*args, **kwargs)

    def run(arguments: dict[str, Any]) -> Any:
        result = call(arguments)
        # A plain decorator can hide an async function. The driver awaits what is left to do.
        return _awaited(result) if inspect.isawaitable(result) else _stored(result)

    async def run_async(arguments: dict[str, Any]) -> Any:
        return await _awaited(call(arguments))

    runner = run_async if definition_of(task).is_async else run
    return Task(runner, name=task.name, key=key, role="tool")


async def _awaited(result: Awaitable[Any]) -> Any:
    while inspect.isawaitable(result):
        result = await result
    return _stored(result)


def _stored(result: Any) -> Any:
    files = files_in(result)
    if isinstance(result, _JSON_LIKE):
        return to_data(result)
    return [to_text(result), *map(to_data, files)] if files else to_text(result)
