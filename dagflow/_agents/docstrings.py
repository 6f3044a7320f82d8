"""Moves what a Google, NumPy or Sphinx docstring says of each parameter into the schema.

Only those entries are cut out. Libraries that parse a whole docstring lose the sections that they
do not know, and a model may need any of them.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

_HEADING = re.compile(r"(?:Keyword |Other )?(?:Args|Arguments|Parameters|Params):?", re.I)
_GOOGLE = re.compile(r"(?:[-*] )?`?(?P<names>\w+)`?\s*(?:\(.*?\))?\s*:\s*(?P<text>.*)")
_NUMPY = re.compile(r"(?P<names>\w+(?:, *\w+)*)(?:\s*:.*)?(?P<text>)")
_SPHINX = re.compile(
    r":(?:(?:param|parameter|arg|argument|key|keyword)|(?P<type>type)) "
    r"(?:[^:]* )?(?P<names>\w+):\s*(?P<text>.*)"
)


class _Entry(NamedTuple):
    names: list[str]
    text: str
    lines: range


def documented(
    docstring: str, schema: dict[str, Any], hidden: Collection[str] = ()
) -> tuple[str, dict[str, Any]]:
    """The rest of the docstring, and the schema. Entries of `hidden` parameters are dropped."""
    lines, properties = docstring.splitlines(), dict(schema.get("properties", {}))
    bare = {n for n, p in properties.items() if isinstance(p, dict) and "description" not in p}
    cut: set[int] = set()
    for heading, whole, entries in _sections(lines):
        for names, text, place in entries:
            if all(name in bare or name in hidden for name in names):
                cut.update(place)
                for name in bare.intersection(names) if text else ():
                    properties[name] = properties[name] | {"description": text}
        if whole and all(at in cut or not lines[at].strip() for at in whole):
            cut.update(heading)
    if not cut:
        return docstring, schema
    rest = "\n".join(line for at, line in enumerate(lines) if at not in cut)
    return re.sub(r"\n{3,}", "\n\n", rest).strip(), schema | {"properties": properties}


def _sections(lines: list[str]) -> Iterator[tuple[range, range, list[_Entry]]]:
    """Each list of parameters: the lines of its heading, those of its body, and its entries."""
    for at, line in enumerate(lines):
        if match := _SPHINX.fullmatch(line.strip()):
            entry = _entry(lines, at, match)
            yield range(0), range(0), [entry._replace(text="") if match["type"] else entry]
        elif _HEADING.fullmatch(line.strip()):
            is_numpy = _is_underlined(lines, at)
            start = end = at + 1 + is_numpy
            entries = []
            while (first := _next_text(lines, end)) is not None:
                match = (_NUMPY if is_numpy else _GOOGLE).fullmatch(lines[first].strip())
                opening = _next_text(lines, start) or first
                if _indent(lines[first]) != _indent(lines[opening]) or _is_underlined(lines, first):
                    break
                entries += [_entry(lines, first, match)] if match else []
                end = _end(lines, first)
            yield range(at, start), range(start, end), entries


def _entry(lines: list[str], at: int, match: re.Match[str]) -> _Entry:
    end = _end(lines, at)
    text = " ".join(" ".join([match["text"], *lines[at + 1 : end]]).split())
    return _Entry(re.findall(r"\w+", match["names"]), text, range(at, end))


def _end(lines: list[str], at: int) -> int:
    """Just past the lines that are indented under this one."""
    end = at + 1
    while (more := _next_text(lines, end)) and _indent(lines[more]) > _indent(lines[at]):
        end = more + 1
    return end


def _next_text(lines: list[str], start: int) -> int | None:
    return next((at for at in range(start, len(lines)) if lines[at].strip()), None)


def _is_underlined(lines: list[str], at: int) -> bool:
    return at + 1 < len(lines) and set(lines[at + 1].strip()) == {"-"}


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
