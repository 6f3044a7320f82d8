"""Turns what a user lists under `tools=` into `Tool`s."""

from __future__ import annotations

import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from types import MethodType
from typing import Any

from dagflow._errors import GraphError
from dagflow._graph import Flow, Node, Outcome, Task
from dagflow._graph.callables import bound_names, layers
from dagflow._graph.internal import checked_approval, tolerate
from dagflow._graph.tasks import fallback_for, with_function
from dagflow._prompting import prompts
from dagflow._prompting.history import in_order
from dagflow._prompting.text import complaint, files_in, to_data, to_text
from dagflow._tools.declared import Declared, notes_of, undeclared
from dagflow._tools.parameters import Parameters, documented, from_schema, from_signature
from dagflow._tools.tool import PlainSchema, Tool, is_agent_or_group, marked
from dagflow._values.codec import return_hint
from dagflow._values.files import captioned
from dagflow.models import Message
from dagflow.models._file import File
from dagflow.models._json_tools import closed_object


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


# A tool whose calls wait for a person. Each call is a flow: approval -> approved -> the tool's own
# node

EDITED = "$edited"


def with_approval(tool: Tool, key: str, *, direct: bool) -> Tool:
    def check(edit: Any) -> None:
        try:
            tool.check(to_data(edit))
        except ValueError as error:
            raise ValueError(complaint(error)) from None

    def ask(arguments: dict[str, Any]) -> Node[Any]:
        # As text, since a person may edit the approval's own dict in place.
        proposed = json.dumps(arguments, ensure_ascii=False)
        # A step may be handed whole files. What a model wrote is shown as it was written.
        shown = json.dumps(captioned(arguments), ensure_ascii=False) if direct else proposed
        question = f"Call {tool.name} with {shown}?"
        return on_answer(proposed, checked_approval(arguments, question, check, tool.parameters))

    def call(proposed: str, approved: dict[str, Any]) -> Any:
        arguments = to_data(approved)
        result = tool.wire(arguments)
        if _canonical(arguments) == _canonical(json.loads(proposed)):
            return result
        if direct:  # Other steps need the result itself, so the edit goes beside it.
            return {EDITED: arguments, "result": result}
        return on_edited(json.dumps(arguments, ensure_ascii=False), tolerate([result]))

    def tell(arguments: str, outcomes: list[Outcome[Any]]) -> Any:
        """The model hears of the edit whether the call went well or not."""
        (outcome,) = outcomes
        result = tool.show(outcome.value) if outcome.ok else tool.failure(outcome)
        text = prompts.EDITED.format(arguments=arguments, result=result)
        return [text, *map(to_data, files)] if (files := files_in(outcome.value)) else text

    gate: Flow[Any] = Flow(ask, name=tool.name, key=f"{key}.ask", role="tool")
    on_answer: Flow[Any] = Flow(call, name="approved", key=f"{key}.approved")
    on_edited: Flow[Any] = Flow(tell, name="edited", key=f"{key}.edited")

    def wire(arguments: dict[str, Any]) -> Node[Any]:
        tool.check(arguments)
        return gate(arguments)

    return replace(tool, wire=wire, written=[tool.written, "approve"])


def _canonical(arguments: dict[str, Any]) -> str:
    return json.dumps(arguments, sort_keys=True)


_JSON_LIKE = (dict, list, tuple, int, float, type(None), File)


def as_tools(owner: str, things: Iterable[Any], *, direct: bool = False) -> tuple[Tool, ...]:
    """`direct` ones are called by a plan's steps, and not by a model."""
    things = in_order(f"the tools of {owner!r}", things)
    # A list among the tools, such as an MCP server's, stands for its members.
    flat = (t for thing in things for t in (thing if isinstance(thing, list) else [thing]))
    tools = tuple(_as_tool(owner, thing, direct) for thing in flat)
    names = [tool.name for tool in tools]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise GraphError(
            f"{owner!r} has two tools called {twice!r}; rename one with tool(..., name=)"
        )
    return tools


def _as_tool(owner: str, thing: Any, direct: bool) -> Tool:
    notes, thing = notes_of(thing), undeclared(thing)
    if is_langchain_tool(thing):
        thing, own = as_function(thing)
        notes = own | notes
    if isinstance(thing, Task) and is_agent_or_group(thing):
        thing = _worker_tool(thing)
    if not (isinstance(thing, Tool) or callable(thing)):
        raise GraphError(
            f"a tool of {owner!r} is a {type(thing).__name__}; give a function, a task, a flow or "
            "an agent, and do not call it"
        )
    if not isinstance(thing, Tool):
        tool = _function_tool(owner, thing, notes, direct)
    elif "schema" in notes:
        raise GraphError(f"{thing.name!r} has its own parameters; schema= is for a function")
    elif "undo" in notes:
        raise GraphError(f"undo= is for a function or task; wrap {thing.name!r} in one")
    else:
        tool = replace(thing, name=notes.get("name", thing.name))
        if (description := notes.get("description")) is not None:
            tool = replace(tool, description=description, written=[tool.written, description])
    if notes.get("hide_errors"):
        tool = replace(tool, hides_errors=True)
    key = f"{owner}.tool.{tool.name}"
    return with_approval(tool, key, direct=direct) if notes.get("approve") else tool


def _worker_tool(worker: Task[Any]) -> Tool:
    def check(arguments: dict[str, Any]) -> None:
        if not isinstance(arguments.get("prompt"), str):
            raise ValueError("prompt: text is required")

    def wire(arguments: dict[str, Any]) -> Any:
        check(arguments)
        return worker(arguments["prompt"], {})

    parameters = closed_object(prompt={"type": "string"})
    return Tool(worker.name, worker.description, parameters, wire, check=check)


def _function_tool(owner: str, thing: Any, notes: dict[str, Any], direct: bool) -> Tool:
    *wrappers, core = layers(thing)
    is_task = isinstance(core, Task)
    task: Task[Any] = core if is_task else _as_task(thing)
    task = task.options(name=notes.get("name", task.name))
    key = f"{owner}.tool.{task.name}"
    if is_task and (wrappers or task._bound):
        task = _bound_task(task, wrappers, key)
    fn = task._definition.fn
    if (undo := notes.get("undo")) is not None:
        if not is_task:  # As a task, its result keeps its type on the way to the undo.
            task, is_task = Task(fn, name=task.name, description=task.description, key=key), True
        undo = undo if isinstance(undo, Task) else Task(undo, key=f"{key}.undo")
        task = task.options(undo=undo)
    docstring = task.description or _docstring_of_call(fn)
    if "schema" in notes:
        parameters = from_schema(task.name, fn, notes["schema"])
        description, _ = documented(docstring, {}, bound_names(fn))
        schema = parameters.schema
    else:
        parameters = from_signature(task.name, fn)
        description, schema = documented(docstring, parameters.schema, bound_names(fn))
    # Only one is kept, since a cluster's worker must not find two tasks under one key.
    callee = marked(task) if is_task else _runner(task, parameters, key, direct)

    def wire(arguments: dict[str, Any]) -> Any:
        args, kwargs = parameters.bind(arguments)
        return callee(*args, **kwargs) if is_task else callee(arguments)

    description = notes.get("description", description)
    written = [notes.get("description", docstring), parameters.written]
    if task._definition.built_in:  # A release may reword its own tool, or add a parameter.
        written = [notes.get("description"), notes.get("schema")]
    tool = Tool(task.name, description, schema, wire, check=parameters.bind, written=written)
    return replace(tool, returns=functools.partial(return_hint, fn))


def _as_task(fn: Any) -> Task[Any]:
    """A decorator around a partial copies no name from it, and the docstring of its class."""
    own = (layer for layer in layers(fn) if layer.__doc__ != functools.partial.__doc__)
    named: Task[Any] = Task(next(own, fn))
    return Task(fn, name=named.name, description=named.description)


def _docstring_of_call(fn: Any) -> str:
    call = inspect.getattr_static(type(layers(fn)[-1]), "__call__", None)
    return inspect.cleandoc(call.__doc__ or "") if inspect.isfunction(call) else ""


def _bound_task(task: Task[Any], wrappers: list[Any], key: str) -> Task[Any]:
    """What is bound goes into the function. As a node's arguments, it would go to a cluster."""
    if is_agent_or_group(task):
        raise GraphError(f"to fix inputs of {task.name!r} as a tool, call it from a flow")
    fn = task._definition.fn
    for instance in task._bound:
        fn = MethodType(fn, instance)
    for wrapper in reversed(wrappers):
        if isinstance(wrapper, functools.partial):
            module, fn = fn.__module__, functools.partial(fn, *wrapper.args, **wrapper.keywords)
            fn.__module__ = module  # It says whose code this is.
        elif isinstance(wrapper, MethodType):
            fn = MethodType(fn, wrapper.__self__)
        elif not isinstance(wrapper, Declared):
            raise GraphError(
                f"the tool {task.name!r} has a decorator around a task, which would only build a "
                "node; put @task or @flow above the other decorators"
            )
    if (fallback := task._spec.fallback) is not None:
        fallback = _bound_task(fallback_for(task, fallback), wrappers, f"{key}.fallback")
        task = task.options(fallback=fallback)
    if (undo := task._spec.undo) is not None:
        task = task.options(undo=fallback_for(task, undo))
    return with_function(task, fn, key)


def _runner(task: Task[Any], parameters: Parameters, key: str, direct: bool) -> Task[Any]:
    """A plain function as a task over JSON, so that any result can be journaled."""
    fn: Callable[..., Any] = task._definition.fn

    def call(arguments: dict[str, Any]) -> Any:
        args, kwargs = parameters.bind(arguments)
        return fn(*args, **kwargs)

    def run(arguments: dict[str, Any]) -> Any:
        result = call(arguments)
        # A plain decorator can hide an async function. The driver awaits what is left to do.
        return _awaited(result, direct) if inspect.isawaitable(result) else _stored(result, direct)

    async def run_async(arguments: dict[str, Any]) -> Any:
        return await _awaited(call(arguments), direct)

    runner = run_async if task._definition.is_async else run
    return Task(runner, name=task.name, key=key, role="tool")


async def _awaited(result: Awaitable[Any], direct: bool) -> Any:
    while inspect.isawaitable(result):
        result = await result
    return _stored(result, direct)


def _stored(result: Any, direct: bool) -> Any:
    files = files_in(result)
    # A step's result may be the next tool's argument, and `str` of an enum, say, is not read back.
    is_for_steps = direct and not files and not isinstance(result, Message)
    if is_for_steps or isinstance(result, _JSON_LIKE):
        return to_data(result)
    return [to_text(result), *map(to_data, files)] if files else to_text(result)
