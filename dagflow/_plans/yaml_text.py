"""Reads the YAML that people write: plans and team files."""

from __future__ import annotations

import re
from typing import Any

from dagflow._errors import PlanError
from dagflow._plans.step import MAX_SIZE
from dagflow.models._json_text import MAX_DEPTH

# What YAML's own messages do not name.
_SLIPS = {
    "^ *\t": "indent with spaces, not tabs",
    "^```": "take out the code fence",
    r"^[ \w-]*:?[\xa0\u3000]": "type the no-break or full-width space again as a plain one",
    r"^[ \w-]+：": "type the full-width colon again as a plain one",
}


_DECIMAL = r"[-+]?([0-9]*\.[0-9]+([eE][-+]?[0-9]{1,2})?|[0-9][eE][-+]?[0-9]{1,2})"


class _Quoted(str):
    """Text that was in quotes, and so is no number."""


def typed(value: Any, *, exact: bool = False) -> Any:
    """Gives bare numbers and truth values their types. With `exact`, 1.10 stays text."""
    if isinstance(value, dict):
        return {str(key): typed(item, exact=exact) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item, exact=exact) for item in value]
    if isinstance(value, _Quoted) or value is None:
        return value if value is None else str(value)
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    if exact and re.fullmatch(r"\+.*|.*\.[0-9]+0", value):
        return value
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,99})", value):
        return int(value)
    return float(value) if re.fullmatch(_DECIMAL, value) else value


def from_yaml(text: str, what: str = "plan") -> Any:
    """Build the data from parser events, leaving every scalar as text until `typed` is called.

    A loader would turn the id `no` into False and `1.10` into 1.1, keep one of two equal keys,
    and follow aliases without limit.
    """
    import yaml

    builder = _YamlBuilder(what)
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            builder.add(event)
    except (yaml.YAMLError, UnicodeError) as error:
        cause = " ".join(str(error).split())
        raise PlanError(f"the {what} is not valid YAML: {cause}{_advice(text)}") from None
    documents = [document for document in builder.documents if document is not None]
    if len(documents) > 1:
        raise PlanError(f"the file holds several YAML documents; keep one {what} in it")
    return documents[0] if documents else None


def _advice(text: str) -> str:
    for pattern, advice in _SLIPS.items():
        if slip := re.search(pattern, text, re.M):
            line = text.count("\n", 0, slip.start()) + 1
            return f". On line {line}, {advice}"
    return ""


class _YamlBuilder:
    def __init__(self, what: str) -> None:
        self._what = what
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
                raise PlanError(f"{where}: the {self._what} is nested more than {MAX_DEPTH} deep")
            self._open.append((event, before, []))
            self._size += 1
            return
        if kind == "ScalarEvent":
            is_null = not event.style and event.value in ("", "~", "null", "Null", "NULL")
            value = None if is_null else _Quoted(event.value) if event.style else event.value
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
            raise PlanError(
                f"{where}: aliases make the {self._what} longer than {MAX_SIZE:,} characters"
            )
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
