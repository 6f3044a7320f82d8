"""Reads the YAML that people write: plans and team files."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from dagflow._errors import PlanError
from dagflow._plans.step import MAX_SIZE
from dagflow.models._json_text import MAX_DEPTH

# Tabs and no-break spaces, which editors and web pages put where YAML wants a plain space. Between
# values such a character has one meaning, so it is read as a space. Inside a value it is text, and
# stays. In an indent the width of a tab or a full-width space is unknown, so it is named.

_NO_BREAK = "\xa0\u2000-\u200a\u202f"
ODD = re.compile(f"[\t\u3000{_NO_BREAK}]")
_LINE_END = re.compile("(\r\n|[\n\r\x85\u2028\u2029])")
# An indent of unknown width, or a space that joins a word to a number, as in "item #3".
_KEPT = re.compile(
    rf"(^[ {_NO_BREAK}]*+[\t\u3000]\s*+(?=[^\s#])|(?<=\w)[{_NO_BREAK}\u3000]#(?=\S))"
)
_SLIPS = {
    r"^\s*?\t\s*+\S": "indent with spaces, not tabs",
    r"(^|[-:,\]}'\"])\t": "type the tab again as a space",
    rf"(^|[-:,\]}}'\"]) *+[\u3000{_NO_BREAK}]": (
        "type the no-break or full-width space again as a plain one"
    ),
    "^```": "take out the code fence",
    r"^[ \w-]+：": "type the full-width colon again as a plain one",
}


def all_plain(text: str) -> str:
    """With plain spaces inside values too, so that a parser can say where the values are."""

    def plain(line: str) -> str:
        parts = _KEPT.split(line)
        parts[::2] = [ODD.sub(" ", part) for part in parts[::2]]
        return "".join(parts)

    return "".join(map(plain, _LINE_END.split(text)))


def with_values_of(text: str, plain: str, scalars: Iterable[Any]) -> str:
    """`plain`, with the text of its scalars as it was written."""
    starts = [0, *(end.end() for end in _LINE_END.finditer(text))]
    starts.append(len(text))  # A parser ends the last line, even if the file does not.
    pieces, done, key_column = [], 0, 0
    for scalar in scalars:
        start, end = (starts[m.line] + m.column for m in (scalar.start_mark, scalar.end_mark))
        if scalar.style in ("|", ">"):  # Its text begins on the next line.
            start = min(starts[scalar.start_mark.line + 1], end)
        # The later lines of a value must be indented past its key.
        indent = rf"(?m)^ {{0,{key_column}}}+[{_NO_BREAK}][ {_NO_BREAK}]*"
        value = text[start:end]
        if "\n" in value:
            value = re.sub(indent, lambda found: " " * len(found[0]), value)
        pieces += [plain[done:start], value]
        done, key_column = end, scalar.start_mark.column
    return "".join([*pieces, plain[done:]])


def slip_in(text: str, lines: Iterable[int]) -> str | None:
    """What to mend on one of those lines, which count from 0."""
    written = _LINE_END.split(text)[::2]
    for number in (number for number in lines if 0 <= number < len(written)):
        for pattern, advice in _SLIPS.items():
            if re.search(pattern, written[number]):
                return f"On line {number + 1}, {advice}"
    return None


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

    try:
        builder = _parsed(_respaced(text, what), what)
    except (yaml.YAMLError, UnicodeError) as error:
        raise PlanError(f"the {what} is not valid YAML. {_cause(error, text)}") from None
    documents = [document for document in builder.documents if document is not None]
    if len(documents) > 1:
        raise PlanError(f"the file holds several YAML documents; keep one {what} in it")
    return documents[0] if documents else None


def _parsed(text: str, what: str) -> _YamlBuilder:
    import yaml

    builder = _YamlBuilder(text, what)
    for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        builder.add(event)
    return builder


def _respaced(text: str, what: str) -> str:
    import yaml

    if not ODD.search(text):
        return text
    plain = all_plain(text)
    try:
        return with_values_of(text, plain, _parsed(plain, what).scalars)
    except yaml.YAMLError:  # With a plain space, the text "Note:\xa0this" would be a key.
        return text


def _cause(error: Exception, text: str) -> str:
    if (mark := getattr(error, "problem_mark", None)) is None:
        return f"It has a character that YAML does not allow: {str(error).splitlines()[0]}"
    begun = (getattr(error, "context_mark", None) or mark).line
    if slip := slip_in(text, [mark.line, mark.line - 1, begun]):
        return slip
    context = getattr(error, "context", None)
    inside = (
        f", {context} that begins on line {begun + 1}" if context and begun != mark.line else ""
    )
    return f"On line {mark.line + 1}: {getattr(error, 'problem', '')}{inside}"


class _YamlBuilder:
    def __init__(self, text: str, what: str) -> None:
        self._text, self._what = text, what
        self.scalars: list[Any] = []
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
            self._check_spaces(event)
            self.scalars.append(event)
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

    def _check_spaces(self, scalar: Any) -> None:
        """YAML takes an odd space, and the key or the list after it, for text."""
        if scalar.style or not ODD.search(scalar.value):
            return
        opening, _, items = self._open[-1]
        is_key = type(opening).__name__ == "MappingStartEvent" and len(items) % 2 == 0
        is_misread = re.search(r"(^-?|:)\s" if is_key else r"^\s+(-\s|[\[{])", scalar.value)
        if is_misread and (slip := slip_in(self._text, [scalar.start_mark.line])):
            raise PlanError(f"the {self._what} is not valid YAML. {slip}")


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
