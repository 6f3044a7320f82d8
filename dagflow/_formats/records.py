"""Events, launches and a cluster's values, as journals and clusters of any version hold them."""

from collections.abc import Sequence
from typing import Any

from dagflow._errors import ErrorCode
from dagflow._formats.digests import is_outdated
from dagflow._history.events import NO_DATA, Entry, Row
from dagflow._values.plain import dumps
from dagflow._values.type_names import find_type, is_library, type_name

# Before version 3, an error had only the name of its class, and the engine went by that.
_CODES: dict[str, ErrorCode] = {
    "OverBudget": "over_budget",
    "Rejected": "rejected",
    "TimeoutError": "timeout",
    "ProcessDied": "process_died",
}


def code_for(name: object) -> ErrorCode:
    return _CODES.get(str(name), "")


def upgrade_error(holder: Any) -> None:
    """Gives a code to the `error` in this JSON, if it has one with none."""
    if type(holder) is dict and type(error := holder.get("error")) is dict and "code" not in error:
        error["code"] = code_for(error.get("type"))


def read_entry(seq: int, fields: Sequence[Any], value: Any) -> Entry:
    """An entry from the JSON of its time, kind, node, attempt and data."""
    time, kind, node, attempt, data = fields
    upgrade_error(data)
    if kind == "expanded":
        data["nodes"] = [Row(*row) for row in data["nodes"]]
        for row in data["nodes"]:
            is_agent = row.options and row.options.get("metadata", {}).get("role") == "agent"
            if is_agent and is_outdated(row.digest):
                row.options["agent"] = True
    return Entry(seq, time, kind, node, attempt, data or NO_DATA, value)


def upgraded_launch(stored: Any, title: str) -> dict[str, Any]:
    """Before version 3, its kind was the name of a key, and only its title told an evaluation."""
    if not isinstance(stored, dict):
        return {"kind": "evaluation" if title.startswith("Evaluation of ") else "program"}
    for kind in ("job", "submission"):
        if isinstance(asked := stored.get(kind), dict):
            return {"kind": kind, "asked": {k: v for k, v in asked.items() if k != "version"}}
    return stored


def same_values(stored: Any, written: Any) -> bool:
    """Whether tagged JSON from any release holds the same values as some that this one wrote.

    Earlier releases had other names and fewer fields for the library's types, and no patches.
    """
    if isinstance(stored, list) and isinstance(written, list):
        return len(stored) == len(written) and all(map(same_values, stored, written))
    if not (isinstance(stored, dict) and isinstance(written, dict)):
        return dumps(stored) == dumps(written)
    stored, written = _comparable(stored), _comparable(written)
    if "$" in stored and "patch" not in stored:
        written.pop("patch", None)
    return same_values([*map(list, stored.items())], [*map(list, written.items())])


def _comparable(data: dict[str, Any]) -> dict[str, Any]:
    """A value of the library's has its present name, and only the fields that were given."""
    tag = data.get("$", "")
    if not is_library(tag.partition(":")[0]) or (kind := find_type(tag)) is None:
        return dict(data)
    contents = data["v"]
    if "unset" in data:
        contents = {name: item for name, item in contents.items() if name not in data["unset"]}
    return {"$": type_name(kind), "v": contents}
