"""A node's value for a person to read or edit, whether the run is live or was loaded."""

from __future__ import annotations

import functools
import importlib
import json
from contextlib import suppress
from typing import Any

from dagflow._history.files import captioned
from dagflow._history.records import NodeRecord, Snapshot
from dagflow._values.codec import showable
from dagflow._views.markdown import as_code, tree_of
from dagflow._views.text import one_line, printable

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
            module, _, kind = name.partition(".")
            with suppress(ValueError):
                return getattr(importlib.import_module(f"dagflow.{module}"), kind).model_validate(
                    value
                )
    return value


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
    data = captioned(showable(value))
    if isinstance(data, str):  # One that JSON cannot hold may still say what it is.
        own: Any = type(value).__str__
        return data if own is object.__str__ else str(value)
    return _json(data)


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
    answer = as_code(text) if prose_of(value) is None else tree_of(text)
    if (more := len(whole) - _LONGEST_ANSWER) > 0:
        answer.append(["p", {}, [f"… and {more:,} more characters"]])
    partial, missing = gaps_in(value)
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
    elif type(value).__name__ == "Message" and prose_of(value) is not None:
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
    if not (isinstance(data, dict) and data.keys() == _PLAN and isinstance(data["steps"], list)):
        return _json(data)
    defaults = {
        "prompt": "",
        "needs": [],
        "skills": [],
        "optional": False,
        "votes": 1,
        "arguments": {},
    }
    steps = [
        {k: v for k, v in step.items() if v != defaults.get(k)} if isinstance(step, dict) else step
        for step in data["steps"]
    ]
    flat = functools.partial(json.dumps, ensure_ascii=False)
    head = f'"version": {flat(data["version"])}, "goal": {flat(data["goal"])}'
    lines = ",\n".join(f"  {flat(step)}" for step in steps)
    return f'{{{head}, "steps": [\n{lines}\n]}}'
