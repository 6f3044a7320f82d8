"""Values as bytes: one letter that says how to read them, then JSON.

`j`  plain JSON, which needs no annotation
`t`  JSON of the annotated type, written and read by pydantic. A second line may hold a patch
     with what that JSON leaves out (see `exact`)
`b`  tagged JSON, and then the bytes of the tables and arrays in it (see `attached`)
`g`  tagged JSON alone, for an item's value, which is read with no annotation at hand
`e`  which items a batch had (see `_journal/outcomes.py`)
`s`  only for show: the value is computed again on resume
"""

from __future__ import annotations

import functools
import inspect
import json
import sys
import typing
from collections.abc import Callable
from typing import Any

from dagflow._errors import GraphError, JournalError, MissingExtra
from dagflow._history.outcomes import Outcomes
from dagflow._system import read_signature
from dagflow._values import tables
from dagflow._values.adapter import adapter
from dagflow._values.plain import dumps, fields_of, holds_tables, is_plain, loads, showable

__all__ = [
    "Outcomes",
    "adapter",
    "decode",
    "dumps",
    "encode",
    "fields_of",
    "is_plain",
    "loads",
    "return_hint",
    "showable",
]


def return_hint(fn: Callable[..., Any]) -> Any:
    """The return annotation of `fn`, or Any."""
    try:
        hint = read_signature(fn).return_annotation
    except ValueError:
        return Any
    return resolved(hint, fn)


def resolved(hint: Any, fn: Callable[..., Any]) -> Any:
    """One of the annotations of `fn` as a type, or Any."""
    if hint is inspect.Signature.empty:
        return Any
    while isinstance(fn, functools.partial):
        fn = fn.func
    source = inspect.unwrap(fn if inspect.isroutine(fn) else type(fn).__call__)

    # Only this annotation is resolved: the others may name types that were never imported.
    def holder() -> None: ...

    holder.__annotations__ = {"return": hint}
    try:
        local = inspect.getclosurevars(source).nonlocals if inspect.isfunction(source) else {}
        names = getattr(source, "__globals__", {})
        return typing.get_type_hints(holder, names, local, include_extras=True)["return"]
    except (NameError, ValueError):
        return Any


def encode(value: Any, hint: Callable[[], Any], owner: str) -> tuple[bytes, Any]:
    """The bytes, and the value as they decode, which is what a resumed run would see."""
    try:
        if is_plain(value):
            return b"j" + dumps(value), value
        is_loaded = not sys.modules.keys().isdisjoint(tables.PACKAGES)
        if type(value) is Outcomes or (is_loaded and holds_tables(value)):
            blob = b"".join([b"b", *_attached().encode(value)])
            return blob, _attached().decode(blob, 1, typed=True)
        exact, typed = _exact(), adapter(hint())
        text = typed.dump_json((value,), warnings=False, round_trip=True, by_alias=True)
        (decoded,) = typed.validate_json(text)
        if patch := exact.patch_for(value, decoded):
            return b"t%b\n%b" % (text[1:-1], dumps(patch)), exact.patched(decoded, patch)
        return b"t" + text[1:-1], decoded
    except (GraphError, MissingExtra) as error:
        problem = getattr(error, "what", error)
        raise JournalError(f"the journal cannot store what {owner!r} gave: {problem}") from None
    except Exception as error:  # Serializers and validators are the user's code.
        change = str(error).partition("\n")[0]
        if not isinstance(error, _exact().Inexact):
            change = f"{type(error).__name__}: {change}"
        raise JournalError(
            f"the journal cannot store the {type(value).__name__} from {owner!r} exactly "
            f"({change}). Annotate the return type with the exact types, such as "
            "`-> tuple[int, str]` or `-> list[Hit]` for a dataclass or pydantic model that is "
            "defined at the top of a module, or return plain JSON data"
        ) from None


def encode_alone(value: Any, owner: str) -> bytes:
    if is_plain(value):
        return b"j" + dumps(value)
    try:
        text, _, *attached = parts = _attached().encode(value)
    except (GraphError, MissingExtra, RecursionError) as error:
        raise JournalError(
            f"the journal cannot store the outcome of {owner!r}: {getattr(error, 'what', error)}. "
            "Give plain data, or a dataclass or pydantic model from the top of a module"
        ) from None
    return b"".join([b"b", *parts]) if attached else b"g" + text


def decode_alone(blob: bytes, typed: bool, owner: str) -> Any:
    whole = b"b%b\n" % blob[1:] if blob.startswith(b"g") else blob
    return decode(whole, (lambda: Any) if typed else None, owner)


@functools.cache
def _exact() -> Any:
    """Imported on first use, as it needs pydantic and a run of plain data does not."""
    from dagflow._values import exact

    return exact


def _attached() -> Any:
    from dagflow._values import attached

    return attached


def decode(blob: bytes, hint: Callable[[], Any] | None, owner: str) -> Any:
    """With no `hint`, a typed value comes back as plain JSON data."""
    try:
        if blob.startswith(b"b"):
            return _attached().decode(blob, 1, typed=hint is not None)
        text, _, patch = blob[1:].partition(b"\n")
        if hint is None or not blob.startswith(b"t"):
            return loads(text)
        (value,) = adapter(hint()).validate_json(b"[%b]" % text)
        return _exact().patched(value, json.loads(patch)) if patch else value
    except (ValueError, LookupError, TypeError, RecursionError, GraphError) as error:
        raise JournalError(
            f"the recorded value of {owner!r} no longer fits its return annotation; "
            f"restore the annotation, or start a run with a new id ({error})"
        ) from None
