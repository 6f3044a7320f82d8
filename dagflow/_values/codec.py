"""Values as bytes: one letter that says how to read them, then JSON.

`j`  plain JSON, which needs no annotation
`t`  JSON of the annotated type, written and read by pydantic
`s`  only for show: the value is computed again on resume
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import math
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dagflow._errors import JournalError

if TYPE_CHECKING:
    from pydantic import TypeAdapter

SCALARS = frozenset({str, int, float, bool, type(None)})
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def dumps(value: Any) -> bytes:
    return _to_json(value).encode(errors="surrogatepass")


def is_plain(value: Any) -> bool:
    kind = type(value)
    if kind is list:
        return all(map(is_plain, value))
    if kind is dict:
        return {str}.issuperset(map(type, value)) and all(map(is_plain, value.values()))
    return kind in SCALARS


def return_hint(fn: Callable[..., Any]) -> Any:
    """The return annotation of `fn`, or Any."""
    try:
        hint = inspect.signature(fn).return_annotation
    except ValueError:
        return Any
    if hint is inspect.Signature.empty:
        return Any
    while isinstance(fn, functools.partial):
        fn = fn.func
    source = inspect.unwrap(fn if inspect.isroutine(fn) else type(fn).__call__)

    # Only this annotation is resolved: the parameters' may name types that were never imported.
    def holder() -> None: ...

    holder.__annotations__ = {"return": hint}
    try:
        local = inspect.getclosurevars(source).nonlocals if inspect.isfunction(source) else {}
        names = getattr(source, "__globals__", {})
        return typing.get_type_hints(holder, names, local, include_extras=True)["return"]
    except (NameError, ValueError):
        return Any


def adapter(hint: Any) -> TypeAdapter[Any]:
    """An adapter for `tuple[hint]`: pydantic takes a config only for a type with none itself."""
    try:
        # Unions that differ in order are equal, but decode differently.
        return _adapter(hint, repr(hint))
    except TypeError:  # An unhashable annotation.
        return _adapter.__wrapped__(hint, "")


@functools.lru_cache(maxsize=512)
def _adapter(hint: Any, _: str) -> TypeAdapter[Any]:
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(
        arbitrary_types_allowed=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        ser_json_inf_nan="constants",
    )
    return TypeAdapter(tuple[hint], config=config)


def encode(value: Any, hint: Callable[[], Any], owner: str) -> tuple[bytes, Any]:
    """The bytes, and the value as they decode, which is what a resumed run would see."""
    try:
        if is_plain(value):
            return b"j" + dumps(value), value
        typed = adapter(hint())
        text = typed.dump_json((value,), warnings=False, round_trip=True, by_alias=True)
        (decoded,) = typed.validate_json(text)
        change = _change(value, decoded)
    except Exception as error:  # Serializers and validators are the user's code.
        change = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
    if change:
        raise JournalError(
            f"the journal cannot store the {type(value).__name__} from {owner!r} exactly "
            f"({change}). Annotate the return type with the exact types, such as "
            "`-> tuple[int, str]` or `-> list[Hit]` for a dataclass or pydantic model that is "
            "defined at the top of a module, or return plain JSON data"
        )
    return b"t" + text[1:-1], decoded


def decode(blob: bytes, hint: Callable[[], Any] | None, owner: str) -> Any:
    """With no `hint`, a typed value comes back as plain JSON data."""
    try:
        if hint is None or not blob.startswith(b"t"):
            return json.loads(blob[1:].decode(errors="surrogatepass"))
        return adapter(hint()).validate_json(b"[" + blob[1:] + b"]")[0]
    except (ValueError, RecursionError) as error:
        raise JournalError(
            f"the recorded value of {owner!r} no longer fits its return annotation; "
            f"restore the annotation, or start a run with a new id ({error})"
        ) from None


def showable(value: Any) -> Any:
    """Strict JSON that shows `value`, however much is lost."""
    try:
        return _showable(value)
    except Exception:  # Showing a value must never fail the run.
        return f"<{type(value).__name__}>"


def _showable(value: Any) -> Any:
    if type(value) is float and not math.isfinite(value):
        return str(value)
    if type(value) in SCALARS:
        return value
    if isinstance(value, dict):
        return {str(key): _showable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_showable(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: showable(getattr(value, f.name)) for f in dataclasses.fields(value)}
    from pydantic_core import to_jsonable_python

    # Not `repr`: that of a client object may hold its key.
    return to_jsonable_python(
        value,
        bytes_mode="base64",
        inf_nan_mode="strings",
        fallback=lambda v: f"<{type(v).__name__}>",
    )


def fields_of(value: Any) -> dict[str, Any] | None:
    """The state of a dataclass or pydantic model."""
    if hasattr(type(value), "__pydantic_fields__") and hasattr(value, "__pydantic_extra__"):
        declared = {name: getattr(value, name, None) for name in type(value).__pydantic_fields__}
        return declared | (value.__pydantic_extra__ or {}) | (value.__pydantic_private__ or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    return None


def _change(before: Any, after: Any) -> str | None:
    """How `after` differs. Equality is too weak: `True == 1`, and a str enum equals its text."""
    name = type(before).__name__
    if type(before) is not type(after):
        widened = type(before) is int and type(after) is float and before == after
        return None if widened else f"a {name} would come back as a {type(after).__name__}"
    if (fields := fields_of(before)) is not None:
        return _change(fields, fields_of(after))
    if isinstance(before, dict):
        return _change([*before.items()], [*after.items()])
    if isinstance(before, list | tuple) and len(before) == len(after):
        return next(filter(None, map(_change, before, after)), None)
    same = before == after or (before != before and after != after)
    return None if same else f"a {name} would come back changed"
