"""Checks what is read from a journal, so that no later reader has to.

A checksum shows only that a row is as it was written, and the small tables have none. Unknown
kinds of event and unknown keys pass. These are pydantic's core schemas, which load in a fraction
of the time that its models take.
"""

import functools
from collections.abc import Iterable
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    Required,
    TypedDict,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic_core import SchemaValidator, ValidationError
from pydantic_core import core_schema as schema

from dagflow._errors import Severity
from dagflow._history import events
from dagflow._history.events import Entry, NodeOptions, in_effect
from dagflow._history.records import RunStatus

# Whatever a user, a server or a clock that was set back can put here must be readable again.
_NUMBER = schema.union_schema([schema.float_schema(strict=True), schema.bool_schema(strict=True)])
_SIMPLE: dict[Any, Any] = {
    Any: schema.any_schema(),
    None: schema.none_schema(),
    NoneType: schema.none_schema(),
    str: schema.is_instance_schema(str),  # A string schema would refuse half a surrogate pair.
    bool: schema.bool_schema(strict=True),
    int: schema.int_schema(strict=True, ge=0, lt=2**63),
    float: _NUMBER,
    Annotated[int, "any number"]: _NUMBER,
    Annotated[int, "a Severity"]: schema.literal_schema([*map(int, Severity)]),
    events.Time: schema.float_schema(strict=True, ge=0, le=32e9),  # Windows has no later dates.
}
_CLOSED = (events.ErrorData, events.BudgetData, events.Received)  # These become keywords.
# Readers look for these keys without asking for an event's kind.
_ANYWHERE = (events.RunResumed, events.RunEnded, events.Ended, events.RunPaused)


@functools.cache
def _shape(hint: Any) -> Any:
    origin, args = get_origin(hint), get_args(hint)
    if hint in _SIMPLE:
        return _SIMPLE[hint]
    if origin is Literal:
        return schema.literal_schema([*args])
    if origin in (Union, UnionType):
        return schema.union_schema([*map(_shape, args)])
    if origin in (list, Iterable):
        return schema.list_schema(_shape(args[0]))
    if origin is dict:
        return schema.dict_schema(*map(_shape, args))
    if origin is tuple or hint is events.Row:
        return schema.tuple_schema([*map(_shape, args or get_type_hints(hint).values())])
    if origin is not None:  # Required or NotRequired.
        return _shape(args[0])
    return _object(hint, others="forbid" if hint in _CLOSED else "ignore")


def _object(*kinds: Any, others: Any = "ignore") -> Any:
    """Only the last of `kinds` says which keys are required."""
    hints = {k: v for each in kinds for k, v in get_type_hints(each, include_extras=True).items()}
    required = kinds[-1].__required_keys__
    fields = {
        k: schema.typed_dict_field(_shape(v), required=k in required) for k, v in hints.items()
    }
    return schema.typed_dict_schema(fields, extra_behavior=others)


def _body(kind: Any) -> Any:
    data = _shape(kind) if kind in _CLOSED else _object(*_ANYWHERE, kind)
    head = map(_shape, (int, events.Time, str, str | None, int))
    return schema.tuple_schema(
        [*head, data if kind.__required_keys__ else schema.nullable_schema(data)]
    )


def _kind_of(body: Any) -> str:
    kind = body[2] if isinstance(body, list) and len(body) > 2 else ""
    return events.DATA.get(kind if isinstance(kind, str) else "", events.RunPaused).__name__


class _Decision(TypedDict, total=False):
    approved: Required[bool]
    reason: Any
    value: Any
    key: str
    by: str


_BODY = schema.tagged_union_schema(
    {k.__name__: _body(k) for k in {*events.DATA.values()}}, _kind_of
)
_ANSWER = schema.tuple_schema([_shape(str), _object(_Decision, others="forbid")])
_SHAPES = {
    "event": schema.tuple_schema([_shape(int), _BODY]),
    "run": _shape(tuple[int, str, RunStatus, events.Time, events.Time, str]),
    "request": schema.union_schema(
        [_ANSWER, _shape(tuple[str, events.Received] | tuple[None, dict[Any, Any]])]
    ),
    "tag": schema.tuple_schema(
        [schema.list_schema(_shape(str), min_length=2, max_length=2, strict=True)]
    ),
    "timing": _shape(tuple[str, float]),
}
_CHECKS = {what: SchemaValidator(shape).validate_python for what, shape in _SHAPES.items()}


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
        if kind in ("failed", "run_failed") and "error" not in data:
            return seq
    return None


def _lacks_option(kind: str, options: NodeOptions | None) -> bool:
    options = options or {}
    if kind == "approval" and "question" not in options.get("metadata", ()):
        return True
    return "limit" in options and "task" not in options
