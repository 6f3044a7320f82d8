"""Tells what a user wrote in a request from what the library's prompts added.

A recorded request and a new one may come from releases whose templates differ. So both lose the
fixed phrases of each template that differs, in its old wording and its new one, and what is left
is compared. Treating both alike means that a user's text may safely resemble a template. Requests
that use no such template must be equal as they are.

The planner's examples, the library's own schemas and its feedback on a reply are never compared.
"""

from __future__ import annotations

import hashlib
import importlib
import json
import re
from collections.abc import Iterable
from typing import Any

from dagflow.models._messages import Message, Request, ToolSpec

Templates = dict[str, str]  # By name, such as "agents.PLANNER". Recordings store these names.

# Loaded by name, because most of these packages are built on this one.
_MODULES = {
    "agents": "dagflow._prompting.prompts",
    "models": "dagflow.models._prompts",
    "patterns": "dagflow.patterns._prompts",
    "workers": "dagflow.workers._prompts",
}
# The instructions of the library's agents whose output schema is also the library's.
_WITH_OWN_SCHEMA = (
    "agents.PLANNER",
    "agents.TOOL_PLANNER",
    "patterns.ADVISOR",
    "patterns.BEST_OF",
    "patterns.JUDGE",
    "workers.CITE",
    "workers.REVIEWER",
)
# The descriptions of the library's tools.
_TOOLS = (
    "patterns.ASK_PEER",
    "patterns.BROADCAST",
    "patterns.SHARE",
    "patterns.TRANSFER",
    "workers.FORGET",
    "workers.READ",
    "workers.RECALL",
    "workers.REMEMBER",
    "workers.SEARCH_DOCS",
    "workers.SEARCH_WEB",
)
# Templates of whole messages, each with a field that the library works out from other messages.
_DERIVED = {
    "agents.BAD_ARGUMENTS": "problems",
    "agents.CONDENSE_REQUEST": "words",
    "agents.REPAIR": "problems",
    "workers.FIX": "output",
}
# Compared besides the content. A new field joins them only if it carries what a user gives.
_MESSAGE_FIELDS: dict[str, Any] = {
    **dict.fromkeys(["role", "name", "tool_call_id"], True),
    "tool_calls": {"__all__": {"name", "arguments", "id"}},
}

_FIELD = re.compile(r"\{(\w+)(?:![rs])?\}")
_FROM_A_VALIDATOR = re.compile(r"\b(?:Value error|Assertion failed), .*")
_LINE = re.compile(r"\w(?:.*\w)?|\S")  # Punctuation at either end of a line stands apart.
_TOKEN = re.compile(r"\w+|\S|(?<=\n)[ \t]+")  # Indentation counts, as it has meaning in code.


def current_templates() -> Templates:
    return {
        f"{label}.{name}": text
        for label, module in _MODULES.items()
        for name, text in vars(importlib.import_module(module)).items()
        if name.isupper() and isinstance(text, str)
    }


class _Template:
    def __init__(self, text: str) -> None:
        parts = _FIELD.split(text)
        self.fields = parts[1::2]
        self._literals = [
            part.replace("{{", "{").replace("}}", "}") if self.fields else part
            for part in parts[::2]
        ]
        self._phrases = [part.strip() for part in self._literals if part.strip()]
        self.patterns = {(part.strip(), _ending(part)) for part in self._literals if part.strip()}

    def is_in(self, text: str) -> bool:
        return bool(self._phrases) and all(phrase in text for phrase in self._phrases)

    def without(self, field: str, text: str) -> str:
        """If this template made the whole text, empty that field but for a validator's words."""
        if field not in self.fields or not self.is_in(text):
            return text
        match = re.fullmatch("(.*)".join(map(re.escape, self._literals)), text, re.DOTALL)
        if match is None:
            return text
        start, end = match.span(self.fields.index(field) + 1)
        return text[:start] + "\n".join(_FROM_A_VALIDATOR.findall(text[start:end])) + text[end:]


class Comparison:
    """Gives equal keys to requests that differ only in which of two sets of templates made them."""

    def __init__(self, old: Templates, new: Templates | None = None) -> None:
        new = old if new is None else new
        self._old, self._new = old, new
        self._changed = [
            self._versions([name]) for name in {*old, *new} if old.get(name) != new.get(name)
        ]
        self._examples = self._versions(
            f"agents.EXAMPLE_{n}"
            for n in ("WORKERS", "TOOLS", "LOOKUPS", "AGAIN", "UNCALLED", "TRAIN")
        )
        self._with_own_schema = self._versions(_WITH_OWN_SCHEMA)
        self._with_own_grammar = self._versions(["agents.NEEDS"])
        self._tools = self._versions(_TOOLS)
        self._derived = [(t, f) for name, f in _DERIVED.items() for t in self._versions([name])]

    def _versions(self, names: Iterable[str]) -> list[_Template]:
        texts = (each.get(name) for name in names for each in (self._old, self._new))
        return [_Template(text) for text in dict.fromkeys(texts) if text]

    def key(self, request: Request) -> str:
        instructions = "".join(m.content for m in request.messages if m.role == "system")
        own_schema = any(template.is_in(instructions) for template in self._with_own_schema)
        own_grammar = any(template.is_in(instructions) for template in self._with_own_grammar)
        schema = json.dumps(request.output, ensure_ascii=False) if request.output else ""
        compared = {
            "messages": [self._message(m, schema) for m in self._without_examples(request)],
            "tools": [self._tool(tool) for tool in request.tools],
            "output": None if own_schema else request.output,
            "grammar": None if own_schema or own_grammar else request.grammar,
            "max_tokens": request.max_tokens,
        }
        return json.dumps(compared, sort_keys=True)

    def is_reworded(self, request: Request) -> bool:
        """Whether it uses any template that has changed."""
        texts = [*(m.content for m in request.messages), *(t.description for t in request.tools)]
        return any(t.is_in(text) for versions in self._changed for t in versions for text in texts)

    def _without_examples(self, request: Request) -> list[Message]:
        examples = {
            position + offset  # An example is a question and its answer.
            for position, message in enumerate(request.messages[:-2])
            if any(template.is_in(message.content) for template in self._examples)
            for offset in (0, 1)
        }
        return [m for position, m in enumerate(request.messages) if position not in examples]

    def _message(self, message: Message, schema: str) -> dict[str, Any]:
        text = message.content
        if message.role == "system":
            text = text.replace(schema, "")  # The request's `output` stands for it.
        for template, field in self._derived:
            text = template.without(field, text)
        fields = message.model_dump(include=_MESSAGE_FIELDS, exclude_defaults=True)
        if message.files:  # By digest, to keep the diff of a miss readable.
            contents = (file.url or file.base64 for file in message.files)
            fields["files"] = [hashlib.sha256(each.encode()).hexdigest() for each in contents]
        return fields | {"content": self._text(text)}

    def _tool(self, tool: ToolSpec) -> dict[str, Any]:
        own = any(template.is_in(tool.description) for template in self._tools)
        return {
            "name": tool.name,
            "description": self._text(tool.description),
            "parameters": None if own else tool.parameters,
        }

    def _text(self, text: str) -> str:
        if not self._changed:
            return text
        found = [versions for versions in self._changed if any(t.is_in(text) for t in versions)]
        patterns = {pattern for versions in found for t in versions for pattern in t.patterns}
        longest_first = sorted(patterns, key=lambda pattern: (-len(pattern[0]), pattern))
        any_phrase = "|".join(re.escape(phrase) + ending for phrase, ending in longest_first)
        pieces = re.split(any_phrase, text) if patterns else [text]
        if any(_reordered(versions[0], versions[-1]) for versions in found):
            return "\n".join(sorted(part for piece in pieces for part in _LINE.findall(piece)))
        return " ".join(token for piece in pieces for token in _TOKEN.findall(piece.strip()))


def _reordered(old: _Template, new: _Template) -> bool:
    return [f for f in old.fields if f in new.fields] != [f for f in new.fields if f in old.fields]


def _ending(literal: str) -> str:
    """Bare punctuation that ends a line matches only there, and so less of a user's text."""
    return r"(?=\n|$)" if literal.endswith("\n") and not re.search(r"\w", literal) else ""
