"""The cases of an evaluation, from Python or from a file."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from dagflow._errors import GraphError
from dagflow._files import read_text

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


_Entries = Iterator[tuple[str, Any]]
_MOST_BYTES = 200_000_000
_MOST_TITLE_ROWS = 20
_THOUSANDS_OR_DECIMALS = re.compile(r"\W*[1-9]\d{0,2}[.,]\d{3}\W*")


def read_cases(path: Path) -> list[Case]:
    readers = {".jsonl": _json, ".ndjson": _json, ".json": _json, ".csv": _table, ".tsv": _table}
    if (reader := readers.get(path.suffix.lower())) is None:
        raise GraphError(f"{path}: a file of cases ends in .jsonl, .json, .csv or .tsv")
    text = read_text(path, _MOST_BYTES)
    try:
        return checked(reader(text))
    except GraphError as error:
        raise GraphError(f"{path}: {error}") from None


def _json(text: str) -> _Entries:
    if text.lstrip().startswith("["):
        return (_entry(f"case {n}", fields) for n, fields in enumerate(_parsed(text, 1), 1))
    lines = enumerate(text.split("\n"), 1)
    return (_entry(f"line {n}", _parsed(line, n)) for n, line in lines if line.strip())


def _parsed(text: str, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1}, column {error.colno}"
        raise GraphError(
            f"{place} is not JSON: {error.msg}. Write one case to a line, as in "
            '{"input": "2 + 2?", "expected": 4}'
        ) from None
    except (ValueError, RecursionError):
        raise GraphError(f"line {line} is nested too deeply, or has too long a number") from None


def _entry(place: str, fields: Any) -> tuple[str, Any]:
    if isinstance(fields, dict):
        fields = dict(zip(_names(place, [*fields]), fields.values(), strict=True))
    return place, fields


def _names(place: str, written: list[str]) -> list[str]:
    names = [name.strip().casefold() for name in written]
    if twice := [name for name in FIELDS if names.count(name) > 1]:
        raise GraphError(f"{place} has {twice[0]!r} twice; keep one")
    return names


def _table(text: str) -> _Entries:
    """The header is the first row with an `input` cell, which also shows the delimiter."""
    lines = io.StringIO(text)
    for above, line in enumerate(islice(lines, _MOST_TITLE_ROWS + 1), 1):
        for delimiter in ",;\t|":
            cells = [cell.strip().strip('"') for cell in line.split(delimiter)]
            if "input" in map(str.casefold, cells):
                return _records(lines, _names(f"line {above}", cells), delimiter, above)
    raise GraphError("no column is called 'input'; begin with a header such as: input,expected")


def _records(lines: io.StringIO, names: list[str], delimiter: str, above: int) -> _Entries:
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        place = f"line {above + rows.line_num + 1}"
        try:
            cells = [cell.strip() for cell in next(rows)]
        except StopIteration:
            return
        except csv.Error as error:
            raise GraphError(
                f"{place} is not CSV: {error}. Check its quotes, or use JSON Lines"
            ) from None
        if any(cells[len(names) :]):
            raise GraphError(
                f"{place} has more cells than the header; put text with {delimiter!r} in quotes"
            )
        fields = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        if delimiter == ";" and _THOUSANDS_OR_DECIMALS.fullmatch(fields.get("expected", "")):
            raise GraphError(
                f"{place} expects {fields['expected']}, which may have thousands or decimals; "
                "write it as in 1250 or 1.2500"
            )
        if fields and [cell.casefold() for cell in cells] != names:
            yield place, fields
