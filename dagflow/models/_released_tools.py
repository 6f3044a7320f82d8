"""Lets a version 1 recording replay, though tools are now described and read better.

The release that made such files left a parameter's description in the docstring, offered what a
partial had bound, and forgave no slip in the arguments. Nothing else depends on this.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from dagflow.models._messages import Message, Request, ToolSpec

EXACT = "exact_arguments"  # In the details of a reply whose calls must not be mended.

_PARAMETER_DOCS = re.compile(r"^\s*(:\w+ .*:|[\w ]*(args|arguments|param\w*s):?$)", re.I | re.M)
_REFUSAL = re.compile(r"Error: \S+ did not run, because its arguments are wrong")


class ReleasedTools:
    def __init__(self, requests: Iterable[Request]) -> None:
        self._tools: list[ToolSpec] = []
        self._refused: set[str] = set()  # Arguments that were sent back.
        for request in requests:
            self._tools += [tool for tool in request.tools if tool not in self._tools]
            sent: dict[str | None, str] = {}
            for message in request.messages:
                sent |= {call.id: call.arguments for call in message.tool_calls}
                if message.tool_call_id in sent and _REFUSAL.match(message.content):
                    self._refused.add(sent[message.tool_call_id])

    def request(self, request: Request) -> Request:
        """With each tool as that release described it."""
        tools = (
            tool if tool in self._tools else next((t for t in self._tools if _was(t, tool)), tool)
            for tool in request.tools
        )
        return request.model_copy(update={"tools": tuple(tools)})

    def reply(self, reply: Message | None) -> Message | None:
        if reply is None or self._refused.isdisjoint(call.arguments for call in reply.tool_calls):
            return reply
        return reply.model_copy(update={"details": reply.details | {EXACT: True}})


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
