"""Functions, tasks and agents as tools for a model."""

from __future__ import annotations

import hashlib
import inspect
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PydanticUserError, create_model
from pydantic.json_schema import GenerateJsonSchema

from dagflow._agents.arguments import in_order
from dagflow._agents.calls import State
from dagflow._agents.files import files_in
from dagflow._agents.shapes import parameters_of
from dagflow._agents.text import to_data, to_text
from dagflow._errors import GraphError
from dagflow._graph import Task
from dagflow._graph.tasks import definition_of, spec_of, with_role
from dagflow.models import Message, ToolCall
from dagflow.models._file import File
from dagflow.models._json_text import last_value
from dagflow.models._json_tools import closed_object
from dagflow.models._messages import ToolSpec

_TAGGED_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.S)
_CALL_MARKS = re.compile(r"<tool_call>|<function=|\[TOOL_CALLS\]|<\|python_tag\|>|<｜tool▁call")


@dataclass(frozen=True, slots=True, repr=False)
class Tool(State):
    """Something that a model may call.

    `wire` runs inside a flow. It turns the model's arguments into a node or a plain result, or
    raises ValueError to send them back. `offered` sees the calls that have run so far, and can
    withdraw the tool. A tool that `ends_turn` stops the agent once the turn's calls are answered.
    An `informed` one's `wire` also gets the calls and the results so far. One that is not `listed`
    is kept from the model, but works if called. `show` makes the result text for the model.
    """

    name: str
    description: str
    parameters: dict[str, Any]
    wire: Callable[..., Any]
    offered: Callable[[Sequence[ToolCall]], bool] = lambda calls: True
    ends_turn: bool = False
    informed: bool = False
    listed: bool = True
    show: Callable[[Any], str] = to_text
    written: Any = None  # What its user wrote, for the identity of an agent that has it.

    @property
    def spec(self) -> ToolSpec:
        name = safe_name(self.name)
        description = self.description if name == self.name else f"{self.name}: {self.description}"
        return ToolSpec(name=name, description=description, parameters=self.parameters)


class PlainSchema(GenerateJsonSchema):
    """Leaves out the titles, which only repeat each name and cost tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def safe_name(name: str) -> str:
    """A name that every server takes, and that no other name maps to."""
    safe = re.sub(r"[^a-zA-Z0-9_-]+", "_", name)
    if safe == name and len(name) <= 64:
        return name
    return f"{safe.strip('_-')[:55] or 'tool'}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def as_tools(owner: str, things: Iterable[Any]) -> tuple[Tool, ...]:
    things = in_order(f"the tools of {owner!r}", things)
    # A list among the tools, such as an MCP server's, stands for its members.
    flat = (t for thing in things for t in (thing if isinstance(thing, list) else [thing]))
    tools = tuple(_as_tool(owner, thing) for thing in flat)
    names = [tool.name for tool in tools]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise GraphError(f"{owner!r} has two tools called {twice!r}; rename one")
    return tools


def schema_tool(task: Task[Any], parameters: dict[str, Any]) -> Tool:
    """A tool with a ready-made JSON schema. `task` takes the arguments as one dict."""
    import jsonschema
    import referencing

    # An empty registry, so that a `$ref` to a URL is never fetched.
    kind = jsonschema.validators.validator_for(parameters)
    validator = kind(parameters, registry=referencing.Registry())

    def wire(arguments: dict[str, Any]) -> Any:
        if error := jsonschema.exceptions.best_match(validator.iter_errors(arguments)):
            raise ValueError(f"{error.json_path}: {error.message}")
        return _marked(task)(arguments)

    return Tool(
        task.name, task.description, parameters, wire, written=[task.description, parameters]
    )


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """Exact JSON only: a tool has effects, so its arguments are never guessed."""
    try:
        arguments = json.loads(call.arguments.strip() or "{}", strict=False)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"they are not valid JSON ({error})") from None
    if not isinstance(arguments, dict):
        raise ValueError("they must be a JSON object")
    return arguments


def calls_in_text(reply: Message, tools: Sequence[Tool]) -> list[ToolCall] | None:
    """Tool calls that a server left in the text. None for an answer; empty if unreadable."""
    text = reply.content.strip()
    names = {name for tool in tools for name in (tool.name, safe_name(tool.name))}
    marked = bool(_CALL_MARKS.search(text))
    if not names or not (marked or '"arguments"' in text or '"parameters"' in text):
        return None
    calls = []
    for piece in _TAGGED_CALL.findall(text) or [text]:
        try:
            value = last_value(piece)
            for item in value if isinstance(value, list) else [value]:
                item = item.get("function", item)
                name = item.get("name") or item["tool"]
                arguments = item["arguments" if "arguments" in item else "parameters"]
                calls.append(ToolCall(name=name, arguments=arguments))
        except (ValueError, AttributeError, KeyError):
            return [] if marked or any(f'"{name}"' in text for name in names) else None
    if not marked and not any(call.name in names for call in calls):
        return None
    # Amid prose it may be only an example, so it is not run.
    return calls if marked or text.startswith(("{", "[", "```")) else []


def _marked(task: Task[Any]) -> Task[Any]:
    return task if spec_of(task).role else with_role(task, "tool")


def _as_tool(owner: str, thing: Any) -> Tool:
    if isinstance(thing, Tool):
        return thing
    if isinstance(thing, Task) and is_agent_or_group(thing):
        return _worker_tool(thing)
    task = thing if isinstance(thing, Task) else Task(thing)
    parameters, bind = _signature(task)
    if task is thing:

        def wire(arguments: dict[str, Any]) -> Any:
            bound = bind(arguments)
            return _marked(task)(*bound.args, **bound.kwargs)

    else:
        runner = _runner(task, bind, f"{owner}.tool.{task.name}")

        def wire(arguments: dict[str, Any]) -> Any:
            bind(arguments)
            return runner(arguments)

    written = [task.description, parameters_of(definition_of(task).fn)]
    return Tool(task.name, task.description, parameters, wire, written=written)


def is_agent_or_group(task: Task[Any]) -> bool:
    return spec_of(task).role in ("agent", "team", "pattern")


def _worker_tool(worker: Task[Any]) -> Tool:
    def wire(arguments: dict[str, Any]) -> Any:
        if not isinstance(arguments.get("prompt"), str):
            raise ValueError("prompt: text is required")
        return worker(arguments["prompt"], {})

    return Tool(worker.name, worker.description, closed_object(prompt={"type": "string"}), wire)


_Bind = Callable[[dict[str, Any]], inspect.BoundArguments]


def _runner(task: Task[Any], bind: _Bind, key: str) -> Task[Any]:
    """A plain function as a task over JSON, so that any result can be journaled."""
    fn = definition_of(task).fn

    def call(arguments: dict[str, Any]) -> Any:
        bound = bind(arguments)
        return fn(*bound.args, **bound.kwargs)

    def stored(result: Any) -> Any:
        files = files_in(result)
        if isinstance(result, _JSON_LIKE):
            return to_data(result)
        return [to_text(result), *map(to_data, files)] if files else to_text(result)

    def run(arguments: dict[str, Any]) -> Any:
        return stored(call(arguments))

    async def run_async(arguments: dict[str, Any]) -> Any:
        return stored(await call(arguments))

    runner = run_async if definition_of(task).is_async else run
    return Task(runner, name=task.name, key=key, role="tool")


_JSON_LIKE = (dict, list, tuple, int, float, type(None), File)


def _signature(task: Task[Any]) -> tuple[dict[str, Any], _Bind]:
    try:
        signature = inspect.signature(definition_of(task).fn, eval_str=True)
        named = [
            parameter
            for parameter in signature.parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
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
            f"the tool {task.name!r} needs parameters of types that JSON can hold, defined at the "
            f"top of a module: {str(error).splitlines()[0]}"
        ) from None
    del schema["title"]

    def bind(arguments: dict[str, Any]) -> inspect.BoundArguments:
        values = model.model_validate_json(json.dumps(arguments))
        bound = signature.bind_partial()
        bound.arguments.update({p.name: getattr(values, f"p{n}") for n, p in enumerate(named)})
        return bound

    return schema, bind
