"""Lets a version 1 recording replay, though requests are now put together better.

The release that made such files left a parameter's description in the docstring, offered what a
partial had bound, and forgave no slip in the arguments. It showed a planner each input whole, and
gave no step the goal. Nothing else depends on this.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from dagflow.models._messages import Message, Request, ToolSpec

EXACT = "exact_arguments"  # In the details of a reply whose calls must not be mended.
OUTLINE_START = 600  # What a planner sees of a long input, and so how it is found here.

_INPUT = re.compile(r'<input from=(".*?")>\n(.*?)\n</input>\n\n', re.S)
_PARAMETER_DOCS = re.compile(r"^\s*(:\w+ .*:|[\w ]*(args|arguments|param\w*s):?$)", re.I | re.M)
_REFUSAL = re.compile(r"Error: \S+ did not run, because its arguments are wrong")


class Released:
    def __init__(self, requests: Iterable[Request]) -> None:
        self._tools: list[ToolSpec] = []
        self._refused: set[str] = set()  # Arguments that were sent back.
        self._inputs: dict[tuple[str, str], str] = {}
        for request in requests:
            self._tools += [tool for tool in request.tools if tool not in self._tools]
            sent: dict[str | None, str] = {}
            for message in request.messages:
                self._inputs |= {_start(m): m[0] for m in _INPUT.finditer(message.content)}
                sent |= {call.id: call.arguments for call in message.tool_calls}
                if message.tool_call_id in sent and _REFUSAL.match(message.content):
                    self._refused.add(sent[message.tool_call_id])

    def request(self, request: Request, templates: Mapping[str, str]) -> Request:
        """With each tool and input as that release would have given it."""
        outline = templates["agents.OUTLINE"].rpartition("}")[2]

        def as_it_was(input: re.Match[str]) -> str:
            if input[1] == '"goal"':
                return input[0] if _start(input) in self._inputs else ""
            if input[2].endswith(outline):
                return self._inputs.get(_start(input), input[0])
            return input[0].replace('"goal (given)"', '"goal"', 1)

        messages = (
            m.model_copy(update={"content": _INPUT.sub(as_it_was, m.content)})
            for m in request.messages
        )
        tools = (
            tool if tool in self._tools else next((t for t in self._tools if _was(t, tool)), tool)
            for tool in request.tools
        )
        return request.model_copy(update={"tools": tuple(tools), "messages": tuple(messages)})

    def reply(self, reply: Message | None) -> Message | None:
        if reply is None or self._refused.isdisjoint(call.arguments for call in reply.tool_calls):
            return reply
        return reply.model_copy(update={"details": reply.details | {EXACT: True}})


def _start(input: re.Match[str]) -> tuple[str, str]:
    return input[1], input[2][:OUTLINE_START]


def _was(old: ToolSpec, new: ToolSpec) -> bool:
    if old.name != new.name:
        return False
    if _PARAMETER_DOCS.search(old.description):
        described = all(line in old.description for line in new.description.splitlines())
    else:
        described = old.description in ("", new.description)
    before, now = old.parameters, new.parameters
    return (
        described
        and before.get("required") == now.get("required")
        and all(
            name in before.get(part, {}) and _only_described(before[part][name], schema)
            for part in ("properties", "$defs")
            for name, schema in now.get(part, {}).items()
        )
    )


def _only_described(old: Any, new: Any) -> bool:
    """Whether the schemas differ at most by descriptions that the old one lacked."""
    if isinstance(old, dict) and isinstance(new, dict):
        same_keys = new.keys() - old.keys() <= {"description"} and old.keys() <= new.keys()
        return same_keys and all(_only_described(old[key], new[key]) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_only_described, old, new))
    return bool(old == new)
