"""Checks what is read from a journal, so that no later reader has to.

A checksum shows only that a row is as it was written, and the small tables have none. Unknown
kinds of event and unknown keys pass. These are pydantic's core schemas, which load in a fraction
of the time that its models take.
"""

from __future__ import annotations

from typing import Any, get_args

from pydantic_core import SchemaValidator, ValidationError
from pydantic_core import core_schema as schema

from dagflow._errors import Severity
from dagflow._history.events import Entry, NodeOptions, in_effect
from dagflow._history.records import RunStatus


def _object(required: dict[str, Any], others: Any = "ignore", **optional: Any) -> Any:
    fields = {
        key: schema.typed_dict_field(kind, required=key in required)
        for key, kind in (required | optional).items()
    }
    return schema.typed_dict_schema(fields, extra_behavior=others)


def _row(*columns: Any) -> Any:
    return schema.tuple_schema(list(columns))


def _check(shape: Any) -> Any:
    return SchemaValidator(shape).validate_python


_maybe, _list = schema.nullable_schema, schema.list_schema
_TEXT = schema.is_instance_schema(str)  # A string schema would refuse half a surrogate pair.
_ANY = schema.any_schema()
_FLAG = schema.bool_schema(strict=True)
_COUNT = schema.int_schema(strict=True, ge=0, lt=2**63)
# Whatever a user, a server or a clock that was set back can put here must be readable again.
_NUMBER = schema.union_schema([schema.float_schema(strict=True), _FLAG])
_TIME = schema.float_schema(strict=True, ge=0, le=32e9)  # Windows has no later dates.
_ERROR = _object({"type": _TEXT, "message": _TEXT, "node": _TEXT}, "forbid", traceback=_TEXT)
_OPTIONS = _object(
    {},
    metadata=schema.is_instance_schema(dict),
    estimate=_maybe(_NUMBER),
    priority=_NUMBER,
    limit=_NUMBER,
    task=_TEXT,
    after=_COUNT,
    profile=schema.dict_schema(_TEXT, _TEXT),
    schema=schema.is_instance_schema(dict),
)
_NODE = _row(_TEXT, _TEXT, _TEXT, _list(_TEXT), _maybe(_TEXT), _maybe(_OPTIONS))
_BUDGET = _object({}, "forbid", **dict.fromkeys(("tokens", "cost", "calls"), _maybe(_NUMBER)))
_OPTIONAL = {
    **dict.fromkeys(("from", "reason", "title", "given", "key", "digest", "salt"), _TEXT),
    "error": _ERROR,
    "budget": _BUDGET,
    "void": _list(_COUNT),
    "retired": schema.dict_schema(_TEXT, _TEXT),
    "kept": _list(_TEXT),
    "keys": schema.dict_schema(_TEXT, _TEXT),
    "source": _TEXT,
    "deadline": _TIME,
    "still_done": _list(_TEXT),
    "cut_off": _list(_TEXT),
}
_SIGNAL = _object({"signal": _TEXT, "key": _TEXT, "value": _ANY, "sent": _TIME}, "forbid")
_DATA = {
    "expanded": _object(
        {"nodes": _list(_NODE), "result": _TEXT},
        parent=_maybe(_TEXT),
        replaces=_COUNT,
        ending=schema.literal_schema(["failed", "cancelled"]),
        error=_ERROR,
    ),
    "received": _SIGNAL,
    "taken": _object({"key": _TEXT}),
    "assigned": _object({"worker": _TEXT}, limit=_maybe(_NUMBER), **_OPTIONAL),
    "published": _object({"item": _ANY, "index": _COUNT}, **_OPTIONAL),
    "refused": _object({"problem": _TEXT}, **_OPTIONAL),
    "failed": _object(
        {"error": _ERROR}, severity=schema.literal_schema([*map(int, Severity)]), reason=_TEXT
    ),
    "usage": _object(
        {
            "model": _TEXT,
            "input_tokens": _NUMBER,
            "output_tokens": _NUMBER,
            "cost": _maybe(_NUMBER),
        },
        calls=_COUNT,
    ),
    "run_started": _object({"salt": _TEXT}, reuse=_TEXT, redo=_list(_TEXT), **_OPTIONAL),
    "run_failed": _object({"error": _ERROR}, still_done=_list(_TEXT), cut_off=_list(_TEXT)),
    "run_resumed": _maybe(_object({}, **_OPTIONAL)),
    "": _maybe(_object({}, **_OPTIONAL)),
}


def _shape_of(body: Any) -> str:
    kind = body[2] if isinstance(body, list) and len(body) > 2 else ""
    return kind if isinstance(kind, str) and kind in _DATA else ""


_BODY = schema.tagged_union_schema(
    {kind: _row(_COUNT, _TIME, _TEXT, _maybe(_TEXT), _COUNT, data) for kind, data in _DATA.items()},
    _shape_of,
)
_STATUS = schema.literal_schema([*get_args(RunStatus)])
_DECISION = _object({"approved": _FLAG}, "forbid", reason=_ANY, value=_ANY)
_CHECKS = {
    "event": _check(_row(_COUNT, _BODY)),
    "run": _check(_row(_COUNT, _TEXT, _STATUS, _TIME, _TIME, _TEXT)),
    "request": _check(
        schema.union_schema(
            [_row(_TEXT, _DECISION), _row(_TEXT, _SIGNAL), _row(schema.none_schema(), _object({}))]
        )
    ),
    "tag": _check(_row(schema.list_schema(_TEXT, min_length=2, max_length=2, strict=True))),
    "timing": _check(_row(_TEXT, _NUMBER)),
}


def fits(what: str, row: tuple[Any, ...]) -> bool:
    try:
        _CHECKS[what](row)
    except ValidationError:
        return False
    return True


def first_stray(entries: list[Entry]) -> int | None:
    """The seq of the first event, in a whole run, that builds on a node that is not there."""
    known: set[str] = set()
    for seq, _, kind, node, _, data, _ in in_effect(entries):
        if kind == "expanded":
            if not {node, data.get("parent")} - {None} <= known:
                return seq
            for id, _, its_kind, needs, _, options in data["nodes"]:
                if id in known or not known.issuperset(needs) or _lacks_option(its_kind, options):
                    return seq
                known.add(id)
            if data["result"] not in known or data["result"] == node:
                return seq
        if "from" in data and data["from"] not in known:
            return seq
        if kind == "run_succeeded" and not known:
            return seq
    return None


def _lacks_option(kind: str, options: NodeOptions | None) -> bool:
    options = options or {}
    if kind == "approval" and "question" not in options.get("metadata", ()):
        return True
    return "limit" in options and "task" not in options
