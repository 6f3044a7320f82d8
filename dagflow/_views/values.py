"""A node's value for a person to read or edit, whether the run is live or was loaded."""

from __future__ import annotations

import functools
import importlib
import json
import re
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from dagflow._history.records import NodeRecord, Snapshot
from dagflow._values import tables
from dagflow._values.codec import Outcomes, showable
from dagflow._values.files import captioned
from dagflow._views.text import one_line, printable

if TYPE_CHECKING:
    from markdown_it.tree import SyntaxTreeNode


Tree = list[Any]  # Each item is text, or a list of a tag, its attributes and a tree.

_LINK = re.compile("https?://|mailto:", re.I)
_LITERAL = re.compile(r"(?<=[0-9A-Za-z)])\*{1,2}(?=[0-9A-Za-z(])|(?<![_*])__[a-z][a-z_]*__")
_WIDE = "\u3001-\u303f\uff01-\uff65\u201c\u201d"
_BESIDE_WIDE = re.compile(rf"(?<=[{_WIDE}])(?=\*\*\w)|(?<=\w\*\*)(?=[{_WIDE}])")
_GAP = "\ufdd2"  # These three are no characters, so no text has them.
_MASKS = str.maketrans("*_", "\ufdd0\ufdd1")
_UNMASKS = {0xFDD0: "*", 0xFDD1: "_", ord(_GAP): None}
_SCROLLS = {"tabindex": 0}  # So that a keyboard can scroll it.


def tree_of(text: str) -> Tree:
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode

    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    try:
        return _children(SyntaxTreeNode(parser.parse(_masked(text))))
    except RecursionError:
        return as_code(text)


def _masked(text: str) -> str:
    """Hides the marks that are not emphasis, and lets emphasis touch Chinese punctuation."""
    text = _LITERAL.sub(lambda found: found[0].translate(_MASKS), text)
    return _BESIDE_WIDE.sub(_GAP, text)


def as_code(text: str) -> Tree:
    return [["pre", _SCROLLS, [text]]]


def _children(node: SyntaxTreeNode) -> Tree:
    return [item for child in node.children for item in _items(child)]


def _items(node: SyntaxTreeNode) -> Tree:
    if node.token is not None:
        node.token.content = node.token.content.translate(_UNMASKS)
    match node.type:
        case "text":
            return [node.content]
        case "fence" | "code_block":
            return as_code(node.content)
        case "code_inline":
            return [["code", {}, [node.content]]]
        case "softbreak" | "hardbreak":
            return [["br", {}, []]]
        case "link" | "image":  # A picture would be loaded from outside, so it is only a link.
            address = str(node.attrs.get("href") or node.attrs.get("src"))
            for mask, mark in _UNMASKS.items():
                address = address.replace(quote(chr(mask)), mark or "")
            link = {"href": address, "rel": "noopener noreferrer", "target": "_blank"}
            words = _children(node) or [address]
            return [["a", link, words]] if _LINK.match(address) else words
        case "heading":  # Below the page's own.
            return [[f"h{min(int(node.tag[1]) + 2, 6)}", {}, _children(node)]]
    if node.type == "inline" or node.hidden:
        return _children(node)
    start = {"start": node.attrs["start"]} if "start" in node.attrs else {}
    return [[node.tag, start, _children(node)]]


_MOST_TABLES = 20
_LONGEST_ANSWER = 200_000  # Characters.
# A loaded run has the library's results as plain data. They are known by the fields that every
# release gave them, and loaded by name, since they are built on this package.
_RESULTS = {
    "models.Message": "content role name tool_calls tool_call_id partial missing details extra",
    "workers.Research": "findings confidence notes partial",
    "workers.Code": "code language tests test_result coverage notes partial",
    "workers.CodeReview": "issues score suggestions approved linted notes",
}
_PLAN = {"version", "goal", "steps"}


def restored(value: Any) -> Any:
    """A message or a specialist's result as its own type again. Anything else stays as it is."""
    for name, fields in _RESULTS.items() if isinstance(value, dict) else ():
        if value.keys() >= {*fields.split()}:
            with suppress(ValueError):
                return _result_type(name).model_validate(value)
    return value


def _result_type(name: str) -> Any:
    module, _, kind = name.partition(".")
    return getattr(importlib.import_module(f"dagflow.{module}"), kind)


def prose_of(value: Any) -> str | None:
    """None for a value that is data, and has no text of its own."""
    value = restored(value)
    if isinstance(value, list | tuple) and value:
        items = [*map(restored, value)]
        if all(type(item).__module__.startswith("dagflow.") for item in items):
            texts = [prose_of(item) for item in items]
            return None if None in texts else "\n\n".join(map(str, texts))
    is_ours = type(value).__str__.__qualname__.partition(".")[0] in {
        name.partition(".")[2] for name in _RESULTS
    }
    return str(value) if isinstance(value, str) or is_ours else None


def text_of(value: Any) -> str:
    if (prose := prose_of(value)) is not None:
        return prose or _calls_in(restored(value)) or '""'
    if isinstance(value, Outcomes):
        lines = [f"{o.key}: {text_of(o.value) if o.ok else o.error}" for o in value[:_MOST_TABLES]]
        return "\n".join([*lines, *[f"… of {len(value):,} in all"] * (len(value) > len(lines))])
    if _is_table(value):
        brief = tables.in_brief(value)
        shape = " × ".join(f"{size:,}" for size in brief["shape"])
        return f"{brief['type']}, {shape or 'one value'}\n{brief['head']}"
    items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    if any(map(_is_table, islice(items, _MOST_TABLES))):
        pairs = value.items() if type(value) is dict else enumerate(value)
        shown = [f"[{key}] {text_of(item)}" for key, item in islice(pairs, _MOST_TABLES)]
        return "\n\n".join([*shown, *[f"… of {len(value):,} in all"] * (len(value) > len(shown))])
    data = captioned(showable(value))
    if isinstance(data, str):  # One that JSON cannot hold may still say what it is.
        own: Any = type(value).__str__
        return data if own is object.__str__ else str(value)
    return _json(data)


def _is_table(value: Any) -> bool:
    return bool(tables.kind_of(type(value))) and isinstance(tables.in_brief(value), dict)


def is_message(value: Any) -> bool:
    return type(value).__module__.startswith("dagflow.") and isinstance(
        value, _result_type("models.Message")
    )


def _calls_in(message: Any) -> str:
    return "\n".join(f"{c.name}({c.arguments})" for c in getattr(message, "tool_calls", ()))


def _json(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False, indent=2)


def gaps_in(value: Any) -> tuple[bool, list[str]]:
    """Whether an answer is partial, and what it lacks."""
    value = restored(value)
    missing = getattr(value, "missing", None)
    listed = [*map(str, missing)] if isinstance(missing, list) else []
    return getattr(value, "partial", None) is True, listed


def stand_in_answer(missing: list[str]) -> Any:
    """For a partial answer of which only the gaps are known."""
    text = "A DOT file does not hold the answer's text."
    return _result_type("models.Message")(content=text, partial=True, missing=missing)


def outcome_of(snapshot: Snapshot) -> dict[str, Any] | None:
    """The answer or the error of a run that has ended with one."""
    sink = snapshot.nodes.get(snapshot.sink or "")
    outcome: dict[str, Any] = {"answer": None, "error": None, "partial": False, "missing": []}
    if snapshot.status == "failed" and (error := snapshot.error or (sink and sink.error)):
        node = error.node if error.node in snapshot.nodes else None
        return outcome | {"error": {"text": one_line(error, 1000), "node": node}}
    if snapshot.status != "succeeded" or sink is None or (value := sink.value) is None:
        return None
    whole = text_of(value)
    text = printable(whole[:_LONGEST_ANSWER])
    if isinstance(value, str):  # Only models write Markdown.
        answer: Tree = [["p", {"class": "df-plain"}, [text]]]
    else:
        answer = as_code(text) if prose_of(value) is None else tree_of(text)
    if (more := len(whole) - _LONGEST_ANSWER) > 0:
        answer.append(["p", {}, [f"… and {more:,} more characters"]])
    partial, missing = gaps_in(value)
    outcome["text"] = text
    return outcome | {"answer": answer, "partial": partial, "missing": [*map(one_line, missing)]}


def ask_of(record: NodeRecord) -> dict[str, Any]:
    """A waiting approval. `format` says how its text is edited, and is None if it cannot be."""
    value = restored(record.value)
    data = showable(value)
    ask: dict[str, Any] = {
        "node": record.id,
        "question": one_line(record.metadata.get("question") or record.name, 1000),
        "since": record.times[-1].start if record.times else None,
        "deadline": record.deadline,
    }
    if isinstance(value, str):
        ask |= {"format": "text", "text": value}
    elif is_message(value):
        ask |= {"format": "message", "text": value.content, "message": data}
    else:
        ask |= {"format": "json", "text": _to_edit(data)}
    # What cannot be shown as it is must not be sent back changed.
    shown = printable(ask["text"][:_LONGEST_ANSWER])
    if shown != ask["text"].replace("\r\n", "\n") or data != captioned(data):
        ask.pop("message", None)
        ask |= {"format": None, "text": printable(text_of(value)[:_LONGEST_ANSWER])}
    return ask


def _to_edit(data: Any) -> str:
    """JSON. A plan is as short as its file would be, with a line for each step."""
    if not (
        isinstance(data, dict)
        and data.keys() - {"drop"} == _PLAN
        and isinstance(data["steps"], list)
    ):
        return _json(data)
    defaults = {
        "prompt": "",
        "needs": [],
        "skills": [],
        "optional": False,
        "votes": 1,
        "plan": False,
        "arguments": {},
    }
    steps = [
        {k: v for k, v in step.items() if v != defaults.get(k)} if isinstance(step, dict) else step
        for step in data["steps"]
    ]
    flat = functools.partial(json.dumps, ensure_ascii=False)
    head = f'"version": {flat(data["version"])}, "goal": {flat(data["goal"])}'
    head += f', "drop": {flat(data["drop"])}' if "drop" in data else ""
    lines = ",\n".join(f"  {flat(step)}" for step in steps)
    return f'{{{head}, "steps": [\n{lines}\n]}}'
