"""A tool as an agent's loop sees it, and how a model's calls of one are read."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from dagflow._graph import Outcome, Task
from dagflow._graph.internal import State
from dagflow._graph.tasks import with_role
from dagflow._prompting import prompts
from dagflow._prompting.text import to_text
from dagflow.models import Message, ToolCall
from dagflow.models._json_text import last_value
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
    `check` raises as `wire` would, but builds nothing.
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
    check: Callable[[dict[str, Any]], object] = lambda arguments: None
    hides_errors: bool = False
    returns: Callable[[], Any] = lambda: Any  # The annotation of its result.

    def failure(self, outcome: Outcome[Any]) -> str:
        """What the model is told of a call that failed."""
        if self.hides_errors:
            return prompts.TOOL_FAILED_QUIETLY
        return prompts.TOOL_FAILED.format(error=outcome.error or outcome.status)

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


def schema_check(schema: dict[str, Any]) -> Callable[[dict[str, Any]], None]:
    import jsonschema
    import referencing

    # An empty registry, so that a `$ref` to a URL is never fetched.
    validator = jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry())

    def check(arguments: dict[str, Any]) -> None:
        if error := jsonschema.exceptions.best_match(validator.iter_errors(arguments)):
            raise ValueError(f"{error.json_path}: {error.message}")

    return check


def schema_tool(task: Task[Any], parameters: dict[str, Any]) -> Tool:
    """A tool with a ready-made JSON schema. `task` takes the arguments as one dict."""
    check = schema_check(parameters)

    def wire(arguments: dict[str, Any]) -> Any:
        check(arguments)
        return marked(task)(arguments)

    written = [task.description, parameters]
    return Tool(task.name, task.description, parameters, wire, check=check, written=written)


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """Exact JSON only: a tool has effects, so its arguments are never guessed."""
    try:
        arguments = json.loads(call.arguments.strip() or "{}", strict=False)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"they are not valid JSON ({error})") from None
    if not isinstance(arguments, dict):
        raise ValueError("they must be a JSON object")
    return arguments


def required_text(arguments: dict[str, Any], name: str) -> str:
    """For the library's own tools, which check their arguments by hand."""
    if not (isinstance(text := arguments.get(name), str) and text.strip()):
        raise ValueError(f"{name}: text is required")
    return text


def has_call_marks(reply: Message) -> bool:
    return bool(_CALL_MARKS.search(reply.content))


def calls_in_text(reply: Message, tools: Sequence[Tool]) -> list[ToolCall] | None:
    """Tool calls that a server left in the text. None for an answer; empty if unreadable."""
    text = reply.content.strip()
    names = {name for tool in tools for name in (tool.name, safe_name(tool.name))}
    marked = has_call_marks(reply)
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


def marked(task: Task[Any]) -> Task[Any]:
    return task if task._spec.role else with_role(task, "tool")


def is_agent_or_group(task: Task[Any]) -> bool:
    return task._spec.role in ("agent", "team", "pattern")
