"""The cases of an evaluation, as Python gives them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from dagflow._errors import GraphError

FIELDS = ("input", "expected", "context", "id")


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    input: Any
    expected: Any = None
    context: Any = None


def cases_of(given: Iterable[Any]) -> list[Case]:
    if isinstance(given, Mapping) or not isinstance(given, Iterable):
        raise GraphError('cases are a list, as in [{"input": "2 + 2?", "expected": 4}], or a file')
    return checked((f"case {number}", fields) for number, fields in enumerate(given, 1))


def checked(entries: Iterable[tuple[str, Any]]) -> list[Case]:
    """Each entry is where a case stands, for errors, and its fields. Other fields are ignored."""
    cases: dict[str, Case] = {}
    for number, (place, fields) in enumerate(entries, 1):
        if not isinstance(fields, Mapping):
            raise GraphError(
                f'{place} is a {type(fields).__name__}; write it as {{"input": …, "expected": …}}'
            )
        if is_blank(fields.get("input")):
            has = ", ".join(repr(name) for name in fields if not is_blank(fields[name]))
            raise GraphError(f"{place} has no 'input'; it has {has or 'nothing'}")
        id = str(number if is_blank(fields.get("id")) else fields["id"])
        if id in cases:
            raise GraphError(f"{place} has the id {id!r}, as an earlier case does; change one")
        cases[id] = Case(id, fields["input"], fields.get("expected"), fields.get("context"))
    if not cases:
        raise GraphError("there are no cases; give at least one")
    return [*cases.values()]


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())
