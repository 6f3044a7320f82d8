"""Gets from text to the data of a plan: JSON, YAML, or either inside a model's reply."""

from __future__ import annotations

import re
from typing import Any

from dagflow._errors import PlanError
from dagflow._team.plan import MAX_SIZE
from dagflow.models._json_text import MAX_DEPTH, loads, spans, without_thinking

STEP_LISTS = ("steps", "assignments", "tasks", "subtasks", "plan")
_YAML_FENCE = re.compile(r"^```ya?ml[ \t]*\n(.*?)(^```[ \t]*$|\Z)", re.M | re.S | re.I)
_YAML_START = re.compile(
    r"""(?:[ \t]*+(?:\#.*|---.*|%.*)?\n)*+[ \t]*+(?:-\s|["']?\w+["']?[ \t]*:)"""
)
_SHAPE = 'a plan looks like {"steps": [{"id": "a", "prompt": "...", "needs": []}]}'


def extract(text: str) -> Any:
    if len(text) > MAX_SIZE:
        raise PlanError(f"the plan is longer than {MAX_SIZE:,} characters; split it")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise PlanError("the plan is not UTF-8 text; save it as UTF-8")
    text = without_thinking(text)
    if fences := _YAML_FENCE.findall(text):
        if not fences[-1][1]:
            raise PlanError("the plan is cut off: its code fence is never closed")
        return _from_yaml(fences[-1][0])
    if _YAML_START.match(text):
        try:
            if _holds_steps(data := _from_yaml(text)):
                return data
        except PlanError:
            # Prose can begin like YAML. Then its JSON starts a line, or follows the first word.
            if not re.search(r"^(```|[{\[])|\A\s*\w+: *[{\[]", text, re.M):
                raise
    return _from_json(text)


def _holds_steps(data: Any) -> bool:
    if isinstance(data, dict):
        return any(
            key.strip().lower() in STEP_LISTS and isinstance(value, list | dict)
            for key, value in data.items()
        )
    return isinstance(data, list) and any(isinstance(item, dict) for item in data)


def _from_json(text: str) -> Any:
    """The last plan in the text, since a model corrects itself as it goes."""
    try:
        found = list(spans(text))
        values = (loads(span) for span in reversed(found[-100:]))
        if (data := next(filter(_holds_steps, values), None)) is not None:
            return data
    except ValueError as error:
        raise PlanError(f"the plan cannot be read: {error}") from None
    raise PlanError(f"no list of steps was found; {_SHAPE}")


def _from_yaml(text: str) -> Any:
    """Build the data from parser events, leaving every scalar as text.

    A loader would turn the id `no` into False and `1.10` into 1.1, keep one of two equal keys,
    and follow aliases without limit.
    """
    import yaml

    builder = _YamlBuilder()
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            builder.add(event)
    except yaml.YAMLError as error:
        raise PlanError(f"the plan is not valid YAML: {' '.join(str(error).split())}") from None
    documents = [document for document in builder.documents if document is not None]
    if len(documents) > 1:
        raise PlanError("the file holds several YAML documents; keep one plan in it")
    return documents[0] if documents else None


class _YamlBuilder:
    def __init__(self) -> None:
        self.documents: list[Any] = []
        self._open: list[tuple[Any, int, list[Any]]] = [(None, 0, self.documents)]
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0

    def add(self, event: Any) -> None:
        kind, before = type(event).__name__, self._size
        where = f"line {event.start_mark.line + 1}"
        value: Any
        if kind in ("MappingStartEvent", "SequenceStartEvent"):
            if len(self._open) > MAX_DEPTH:
                raise PlanError(f"{where}: the plan is nested more than {MAX_DEPTH} levels deep")
            self._open.append((event, before, []))
            self._size += 1
            return
        if kind == "ScalarEvent":
            is_null = not event.style and event.value in ("", "~", "null", "Null", "NULL")
            value = None if is_null else event.value
            self._size += len(event.value) + 1
        elif kind == "AliasEvent":
            if event.anchor not in self._anchors:
                raise PlanError(f"{where}: *{event.anchor} has no anchor; put the text in quotes")
            value, size = self._anchors[event.anchor]
            self._size += size
        elif kind in ("MappingEndEvent", "SequenceEndEvent"):
            event, before, value = self._open.pop()
            if kind == "MappingEndEvent":
                value = _mapping(value, f"line {event.start_mark.line + 1}")
        else:
            return
        if self._size > MAX_SIZE:
            raise PlanError(f"{where}: aliases make the plan longer than {MAX_SIZE:,} characters")
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        self._open[-1][2].append(value)


def _mapping(items: list[Any], where: str) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str):
            raise PlanError(f"{where}: a key is not text; put text that has braces in quotes")
        if key in mapping:
            raise PlanError(f"{where}: the key {key!r} is given twice; keep one")
        mapping[key] = value
    inherited = mapping.pop("<<") if isinstance(mapping.get("<<"), dict) else {}
    return {**inherited, **mapping}
