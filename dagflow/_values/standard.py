"""The table of the standard types that a journal and a cluster take, besides plain JSON data.

Some have traits that their JSON leaves out and that `==` overlooks, such as the time zone of a
datetime or the length limit of a deque. The table says how to read those and how to put them back.
"""

from __future__ import annotations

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

from pydantic_core import TzInfo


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


_BUILT_IN = (bool, bytes, dict, float, frozenset, int, list, set, str, tuple)
_FACTORIES = {
    kind.__name__: kind
    for kind in (*_BUILT_IN, Counter, Decimal, Fraction, OrderedDict, deque, timedelta)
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
