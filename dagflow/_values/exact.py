"""The check that a value comes back the same, which a journal and a cluster both make.

Equality is too weak for it: `True == 1`, a str enum equals its text, and two equal datetimes can
be in different zones. So the value and its copy are walked side by side. A trait that the copy
lacks goes into a patch, which is stored beside the JSON. Any other difference is refused.

A patch is a tree like the value: the key "" holds the value's own traits, and each other key holds
the patch of one of its parts.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import ipaddress
import pathlib
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID, SafeUUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel
from pydantic_core import TzInfo

from dagflow._values.plain import dumps, fields_of, is_plain, showable

# The table of the standard types that a journal and a cluster take, besides plain JSON data. Some
# have traits that their JSON leaves out and that `==` overlooks, such as the time zone of a
# datetime or the length limit of a deque. The table says how to read those and how to put them
# back.


class Standard(NamedTuple):
    """`traits` gives plain JSON data or, for a trait that cannot be stored, anything else."""

    traits: Callable[[Any], Any] = lambda value: None
    with_traits: Callable[[Any, Any], Any] = lambda value, traits: value
    advice: str = ""  # For a trait that cannot be stored.


def _clock_traits(value: datetime | time) -> dict[str, Any]:
    zone = value.tzinfo
    traits: dict[str, Any] = {"fold": 1} if value.fold else {}
    if zone is None:
        return traits
    if type(zone) is ZoneInfo and zone.key:
        return traits | {"zone": zone.key}
    if (offset := zone.utcoffset(None)) is None:  # Its offset depends on the date.
        return {"zone": zone}
    if type(zone) is TzInfo:  # What pydantic makes of any offset that it reads.
        traits["parsed"] = True
    elif (name := zone.tzname(None)) != timezone(offset).tzname(None):
        traits["name"] = name
    return traits | {"offset": offset.total_seconds()}


def _clock_with(value: datetime | time, traits: dict[str, Any]) -> datetime | time:
    zone: ZoneInfo | timezone | None = None
    if "zone" in traits:
        zone = ZoneInfo(traits["zone"])
    elif "offset" in traits:
        offset, name = timedelta(seconds=traits["offset"]), traits.get("name")
        zone = timezone(offset) if name is None else timezone(offset, name)
    return value.replace(tzinfo=zone, fold=traits.get("fold", 0))


_FACTORY_TYPES = (bool, bytes, dict, float, frozenset, int, list, set, str, tuple)
_FACTORIES = {
    kind.__name__: kind
    for kind in (*_FACTORY_TYPES, Counter, Decimal, Fraction, OrderedDict, deque, timedelta)
}


def _factory_name(value: defaultdict[Any, Any]) -> Any:
    factory = value.default_factory
    return next((name for name, kind in _FACTORIES.items() if kind is factory), factory)


_CLOCK = Standard(
    _clock_traits, _clock_with, "its time zone must be a ZoneInfo with a key, or a fixed offset"
)
_PATHS = (pathlib.PurePosixPath, pathlib.PureWindowsPath, pathlib.PosixPath, pathlib.WindowsPath)
_ADDRESSES = [
    getattr(ipaddress, f"IPv{version}{kind}")
    for version in (4, 6)
    for kind in ("Address", "Interface", "Network")
]

STANDARD: dict[type, Standard] = {
    **dict.fromkeys([complex, date, timedelta, Decimal, Fraction, ZoneInfo], Standard()),
    **dict.fromkeys([*_PATHS, *_ADDRESSES, Counter, OrderedDict], Standard()),
    datetime: _CLOCK,
    time: _CLOCK,
    UUID: Standard(
        lambda value: value.is_safe.value,
        lambda value, safe: UUID(int=value.int, is_safe=SafeUUID(safe)),
    ),
    re.Pattern: Standard(
        lambda value: int(value.flags), lambda value, flags: re.compile(value.pattern, flags)
    ),
    deque: Standard(lambda value: value.maxlen, deque),
    defaultdict: Standard(
        _factory_name,
        lambda value, name: defaultdict(name and _FACTORIES[name], value),
        "its factory must be a built-in type, such as list or int",
    ),
}


Patch = dict[str, Any]

_SAME_IF_EQUAL = frozenset({str, int, bool, bytes})
_SAME_IF_EMPTY = frozenset({list, tuple, dict})
_BUILT_IN = (str, bytes, int, float, list, tuple, dict, set, frozenset, deque)


class Inexact(ValueError):
    """Says how a value would come back different."""


def patch_for(original: Any, copy: Any) -> Patch:
    """What `patched` needs to make `copy` the same as `original`. Raises `Inexact`."""
    kind = type(original)
    if kind is not type(copy):
        if kind is int and type(copy) is float and original == copy:
            return {}
        raise Inexact(f"a {kind.__name__} would come back as a {type(copy).__name__}")
    if _is_model(kind):
        return _model_patch(original, copy)
    patch: Patch = {}
    standard = STANDARD.get(kind)
    if standard and (traits := standard.traits(original)) != standard.traits(copy):
        if not is_plain(traits):
            raise Inexact(f"a {kind.__name__} would come back changed; {standard.advice}")
        patch[""], copy = traits, standard.with_traits(copy, traits)

    copies = _parts(copy)
    is_set = isinstance(original, set | frozenset)
    parts = _members(original, copies or {}) if is_set else _parts(original)
    if parts is None or copies is None:
        same = _is_same(original, copy)
    else:
        same = parts.keys() == copies.keys()
    if not same or _attributes(original) != _attributes(copy):
        raise Inexact(f"a {kind.__name__} would come back changed")
    if parts and copies:
        patch |= _patches(parts, copies)
    return patch


def _is_model(kind: type) -> bool:
    return BaseModel in kind.__mro__  # Several times as fast as `issubclass`.


def _model_patch(original: BaseModel, copy: BaseModel) -> Patch:
    """A model's trait is which of its fields were given, as `exclude_unset` shows."""
    parts, copies = state_of(original) or {}, state_of(copy) or {}
    if parts.keys() != copies.keys():
        raise Inexact(f"a {type(original).__name__} would come back with other attributes")
    patch = _patches(parts, copies)
    if (given := original.model_fields_set) != copy.model_fields_set:
        patch[""] = sorted(given)
    return patch


def _patches(parts: dict[str, Any], copies: dict[str, Any]) -> Patch:
    patch = {}
    for label, part in parts.items():
        if part is (copy := copies[label]):
            continue
        kind = type(part)  # Most parts are simple, and this is on the path of every model call.
        simple = kind in _SAME_IF_EQUAL or (kind in _SAME_IF_EMPTY and not part)
        if simple and kind is type(copy) and part == copy:
            continue
        if inner := patch_for(part, copy):
            patch[label] = inner
    return patch


def patched(copy: Any, patch: Patch) -> Any:
    """The copy with its traits back. It may be changed in place.

    A class may have changed since the patch was written, so a part that is gone is passed over.
    """
    if any(patch) and (parts := _parts(copy)):
        changed = {key: patched(parts[key], patch[key]) for key in patch.keys() & parts.keys()}
        copy = _with_parts(copy, parts, changed)
    if "" not in patch:
        return copy
    if _is_model(type(copy)):
        object.__setattr__(copy, "__pydantic_fields_set__", set(patch[""]))
        return copy
    standard = STANDARD.get(type(copy))
    return standard.with_traits(copy, patch[""]) if standard else copy


def state_of(value: Any) -> dict[str, Any] | None:
    """All that a dataclass or pydantic model holds, also in attributes that are not fields."""
    kind: type = type(value)
    state: dict[str, Any]
    if _is_model(kind):
        state = vars(value) | (value.__pydantic_extra__ or {}) | (value.__pydantic_private__ or {})
    elif dataclasses.is_dataclass(kind):
        state = (fields_of(value) or {}) | getattr(value, "__dict__", {})
    else:
        return None
    for name in _not_state(kind):
        state.pop(name, None)
    return state


@functools.lru_cache(maxsize=512)
def _not_state(kind: type) -> list[str]:
    """Cached properties are worked out again, and `__orig_class__` is only a note of typing's."""
    members = (member for base in kind.__mro__ for member in vars(base).items())
    cached = [name for name, each in members if isinstance(each, functools.cached_property)]
    return [*cached, "__orig_class__"]


def _parts(value: Any) -> dict[str, Any] | None:
    """What a container holds, by labels that are the same in every process."""
    if isinstance(value, list | tuple | deque):
        return {str(position): item for position, item in enumerate(value)}
    if isinstance(value, dict):
        return _parts([part for pair in value.items() for part in pair])
    if isinstance(value, set | frozenset):
        return {_label(member): member for member in value}
    return None if isinstance(value, enum.Enum) else state_of(value)


def _label(member: Any) -> str:
    """A set has no order, so a member goes by its type and its JSON."""
    return f"{type(member).__name__} {dumps(showable(member)).decode(errors='replace')}"


def _members(original: Any, copies: dict[str, Any]) -> dict[str, Any]:
    """The members of a set, each under the label of its copy."""
    members = {member: member for member in original}
    if members.keys() != set(copies.values()):
        raise Inexact(f"a {type(original).__name__} would come back with other members")
    return {label: members[copy] for label, copy in copies.items()}


def _with_parts(value: Any, parts: dict[str, Any], changed: dict[str, Any]) -> Any:
    items = list((parts | changed).values())
    if isinstance(value, tuple):
        return tuple.__new__(type(value), items)
    if isinstance(value, set | frozenset):
        return type(value)(items)
    if isinstance(value, list | deque):
        value.clear()
        value.extend(items)
    elif isinstance(value, dict):
        value.clear()
        for key, item in zip(items[::2], items[1::2], strict=True):
            value[key] = item
    else:
        for name, part in changed.items():
            _set_part(value, name, part)
    return value


def _set_part(value: Any, name: str, part: Any) -> None:
    """Sets it even if the class is frozen, and runs no validator."""
    if _is_model(type(value)):
        for place in (value.__pydantic_extra__, value.__pydantic_private__):
            if place and name in place:
                place[name] = part
                return
    object.__setattr__(value, name, part)


def _is_same(original: Any, copy: Any) -> bool:
    equal = bool(original == copy or (original != original and copy != copy))
    # The text of a number shows the sign of a zero, and the digits that a Decimal keeps.
    by_text = type(original) is float or type(original) in STANDARD
    return equal and (not by_text or str(original) == str(copy))


def _attributes(value: Any) -> dict[str, Any] | None:
    """Those that a subclass of a built-in type has added, which its `==` overlooks."""
    return getattr(value, "__dict__", None) if isinstance(value, _BUILT_IN) else None
