"""Values whose equal copy could behave differently, each given by a task of its own."""

import enum
import functools
import ipaddress
import re
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, PrivateAttr, RootModel

from dagflow import Message, task
from dagflow.models import ToolCall

PARIS = ZoneInfo("Europe/Paris")
SUMMER = datetime(2024, 7, 1, 12, tzinfo=PARIS)
TWICE = datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=1)


class Seasonal(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=moment.month // 7)


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Stop(NamedTuple):
    at: datetime


@dataclass(frozen=True)
class Trip:
    stops: tuple[Stop, ...]

    def __post_init__(self):
        object.__setattr__(self, "count", len(self.stops))

    @functools.cached_property
    def first(self):
        return self.stops[0]


class Booking(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")
    at: datetime
    seats: int = 1
    _token: str = PrivateAttr("")


class Days(RootModel[list[datetime]]): ...


class Later(datetime): ...


class Words(list): ...


def _trip():
    trip = Trip((Stop(SUMMER),))
    assert trip.first  # Fills the cached property.
    return trip


def _with_token():
    booking = Booking(at=SUMMER)
    booking._token = "secret"
    return booking


KEPT = {
    "zone": (SUMMER, datetime),
    "fold": (TWICE, datetime),
    "naive fold": (TWICE.replace(tzinfo=None), datetime),
    "old zone": (datetime(1890, 1, 1, tzinfo=PARIS), datetime),
    "utc": (datetime(2024, 1, 1, tzinfo=UTC), datetime),
    "named offset": (SUMMER.replace(tzinfo=timezone(timedelta(seconds=3601), "X")), datetime),
    "time": (time(2, 30, fold=1, tzinfo=PARIS), time),
    "date": (date(1, 1, 1), date),
    "timedelta": (timedelta(days=-400, microseconds=1), timedelta),
    "ZoneInfo": (PARIS, ZoneInfo),
    "defaultdict": (defaultdict(list, a=[SUMMER]), defaultdict[str, list[datetime]]),
    "other factory": (defaultdict(int, a=1.5), defaultdict[str, float]),
    "no factory": (defaultdict(None, a=1), defaultdict[str, int]),
    "OrderedDict": (OrderedDict(b=SUMMER, a=TWICE), OrderedDict[str, datetime]),
    "Counter": (Counter(b=0, a=2), Counter[str]),
    "deque": (deque([SUMMER], maxlen=2), deque[datetime]),
    "keys": ({SUMMER: 1}, dict[datetime, int]),
    "members": (frozenset({SUMMER}), frozenset[datetime]),
    "Decimal": ([Decimal("1.50"), Decimal("1E+2"), Decimal("-0")], list[Decimal]),
    "zero": ((-0.0,), tuple[float]),
    "complex": (1.5 - 2j, complex),
    "Fraction": (Fraction(1, 3), Fraction),
    "Pattern": (re.compile("a.b", re.I | re.S), re.Pattern),
    "UUID": (uuid.UUID(int=7, is_safe=uuid.SafeUUID.safe), uuid.UUID),
    "paths": ((Path("a/b"), PureWindowsPath("C:/A")), tuple[Path, PureWindowsPath]),
    "address": (ipaddress.ip_interface("10.1.2.3/8"), ipaddress.IPv4Interface),
    "flag": (Access.READ | Access.WRITE, Access),
    "dataclass": (_trip(), Trip),
    "model": (Booking(at=TWICE, note="x"), Booking),
    "root model": (Days([SUMMER]), Days),
    "message": (Message(tool_calls=(ToolCall(name="a"),)), Message),
}
REFUSED = {
    "own zone": (SUMMER.replace(tzinfo=Seasonal()), datetime),
    "own factory": (defaultdict(lambda: 5, a=1), defaultdict[str, int]),
    "bytes pattern": (re.compile(b"a"), re.Pattern[bytes]),
    "NaN": (Decimal("NaN"), Decimal),
    "private": (_with_token(), Booking),
    "iterator": (iter([1]), Iterable[int]),
    "range": (range(3), range),
    "bytearray": (bytearray(b"a"), bytearray),
    "datetime subclass": (Later(2024, 1, 1), datetime),
    "list subclass": (Words(), list[str]),
}


def _giving(name, value, hint):
    def give():
        return value

    give.__annotations__["return"] = hint
    give.__qualname__ = f"give {name}"
    return task(give, name="give")


GIVE = {name: _giving(name, *case) for name, case in (KEPT | REFUSED).items()}


def graph():
    return {name: GIVE[name]() for name in KEPT}


@task
def describe(value) -> str:
    """Shows the traits that `==` overlooks."""
    if isinstance(value, BaseModel):
        return f"{value!r} {value.model_dump(exclude_unset=True)!r}"
    return f"{value!r} {getattr(value, 'is_safe', '')} {isinstance(value, Trip) and value.count}"
