"""Today's requests as older recordings have them, so that those still replay."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dagflow.models._messages import Message, Request, ToolSpec

# Lets a version 1 recording replay, though requests are now put together better. The release that
# made such files left a parameter's description in the docstring, offered what a partial had bound,
# and forgave no slip in the arguments. It showed a planner each input whole, and gave no step the
# goal. Nothing else depends on this.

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


# A team's requests as a recording from before version 3 has them. Those releases listed workers and
# tools as bullets with JSON schemas, where today's request has signatures. Two listings are taken
# for the same if they have the same names and descriptions. Their aggregators were not asked what
# the goal needs.

NEEDS_FIELD = "_needs"  # In a typed answer of an aggregator's.
REMARK = " (led to a new plan)"  # Ends the label of a step that objected, which they left out.

_UNCALLED = r"^<uncalled>\n.*?\n</uncalled>\n\n"
_LISTING = re.compile(r"<functions>\n.*?\n</functions>", re.S)
_OLD_LISTING = re.compile(r"^- .*(?:\n(?:\nTools:\n)?- .*)*", re.M)
_ANY_INPUT = re.compile(r"<input from=.*?</input>", re.S)
_INNERMOST_SCHEMA = re.compile(r"\{[^{}]*\}")
_NOTATION = (
    "functions def prompt given more str int float bool list dict none any tools where defs is"
)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))


def unchecked(request: Request, input_template: str) -> Request:
    """An aggregator's request, without what it is given to check the results against."""
    remark = re.escape(input_template.format(label="LABEL", text="TEXT"))
    remark = remark.replace("LABEL", f'"[^"]*{re.escape(REMARK)}"').replace(
        "TEXT", r"\W*REPLAN:.*?"
    )
    added = re.compile(f"{_UNCALLED}|^{remark}\n\n", re.M | re.S)
    messages = (
        m.model_copy(update={"content": added.sub("", m.content)}) for m in request.messages
    )
    output = request.output
    if output and NEEDS_FIELD in output.get("properties", ()):
        fields = {name: each for name, each in output["properties"].items() if name != NEEDS_FIELD}
        output = output | {"properties": fields, "required": output["required"][1:]}
        output = {key: value for key, value in output.items() if value or key != "required"}
    return request.model_copy(update={"messages": tuple(messages), "output": output})


class OldListings:
    def __init__(self, requests: Iterable[Request]) -> None:
        self._listings: dict[str, set[str]] = {}  # Each with all the words of its messages.
        for request in requests:
            if (request.output or {}).get("properties", {}).keys() & {"steps", "calls"}:
                for message in request.messages[1:]:
                    if found := _OLD_LISTING.search(_ANY_INPUT.sub("", message.content)):
                        self._listings.setdefault(found[0], set()).update(_words(message.content))

    def versions_of(self, request: Request, own_words: str) -> Iterator[Request]:
        """The request with each old listing that fits. `own_words` are the library's."""
        found = [
            (n, match)
            for n, m in enumerate(request.messages)
            for match in _LISTING.finditer(m.content)
        ]
        if not found:
            return
        at, listing = found[-1]
        message, ignored = request.messages[at], _words(f"{_NOTATION} {own_words}")
        now = _words(listing[0])
        for old, around in self._listings.items():
            bare, count = old, 1
            while count:
                bare, count = _INNERMOST_SCHEMA.subn("", bare)
            if now - ignored <= around and _words(bare) - ignored <= now:
                text = message.content[: listing.start()] + old + message.content[listing.end() :]
                messages = [*request.messages]
                messages[at] = message.model_copy(update={"content": text})
                yield request.model_copy(update={"messages": tuple(messages)})


def prompts_of_version_1() -> dict[str, str]:
    """Later recordings hold their own."""
    return dict(json.loads(Path(__file__).with_name("prompts_v1.json").read_bytes()))
