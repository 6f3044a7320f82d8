"""The ways to type and describe a tool's parameters, and the slips of models in filling them."""

from __future__ import annotations

import enum
import functools
import json
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, TypedDict, Unpack

import pytest
from pydantic import BaseModel, BeforeValidator, Field

from dagflow import GraphError, task, tool
from tests.support.tools import use

if TYPE_CHECKING:
    import fractions
    from decimal import Decimal

    from not_installed import Client


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Address(TypedDict):
    town: Annotated[str, Field(description="Its name.")]
    floor: NotRequired[int]


@dataclass
class Parcel:
    size: Size
    price: Decimal | None = None


class Span(BaseModel):
    start: date
    days: int = 1


def descriptions(spec):
    return {name: each.get("description") for name, each in spec.parameters["properties"].items()}


def test_annotations_and_fields_describe_and_constrain():
    def find(
        a: Annotated[str, "Plain text."],
        b: Annotated[int, Field(description="A field.", gt=0)],
        c: int = Field(3, description="A default.", le=5),
        d: list[str] = Field(default_factory=list),  # noqa: B008
    ):
        return [a, b, c, d]

    spec, told = use(find, a="x", b=1)
    assert descriptions(spec) == {"a": "Plain text.", "b": "A field.", "c": "A default.", "d": None}
    assert (spec.parameters["required"], told) == (["a", "b"], '["x", 1, 3, []]')
    assert "c: Input should be less than or equal to 5" in use(find, a="x", b=1, c=6)[1]


GOOGLE = """Send it.

Args:
    town (str): Where it goes:
        any town.

    days: How soon.

Warning:
    Never twice."""
NUMPY = """Send it.

Parameters
----------
town : str
    Where it goes:
    any town.
days : int, optional
    How soon.

Warnings
--------
Never twice."""
SPHINX = """Send it.

:param str town: Where it goes:
    any town.
:param days: How soon.
:type days: int
:returns: Never twice."""


@pytest.mark.parametrize("docstring", [GOOGLE, NUMPY, SPHINX], ids=["google", "numpy", "sphinx"])
def test_a_docstring_describes_parameters_and_keeps_its_other_text(docstring):
    def send(town: str, days: int = 1): ...

    send.__doc__ = docstring
    spec, _ = use(send, town="Cork")
    assert descriptions(spec) == {"town": "Where it goes: any town.", "days": "How soon."}
    first, rest = spec.description.split("\n\n")
    assert first == "Send it." and rest.endswith("Never twice.") and docstring.endswith(rest)


@pytest.mark.parametrize("kind", [lambda fn: fn, task])
def test_arguments_arrive_as_their_types(kind):
    def send(to: list[Address], /, parcel: Parcel, *, when: Span | None, by: Literal["air"]):
        return repr([to, parcel, when, by])

    arguments = {"parcel": {"size": "small", "price": "1.10"}, "when": {"start": "2026-01-02"}}
    spec, told = use(kind(send), to=[{"town": "Cork"}], by="air", **arguments)
    assert told == (
        "[[{'town': 'Cork'}], Parcel(size=<Size.SMALL: 'small'>, price=Decimal('1.10')), "
        "Span(start=datetime.date(2026, 1, 2), days=1), 'air']"
    )
    address = spec.parameters["$defs"]["Address"]
    assert address["required"] == ["town"]
    assert address["properties"]["town"]["description"] == "Its name."


def test_annotations_may_name_local_classes_and_imports_for_type_checkers():
    def make():
        class Box(BaseModel):
            side: int

        @tool
        def volume(box: Box, share: fractions.Fraction, client: Client) -> Client:
            return str(box.side**3 * share)

        return functools.partial(volume, client=None)

    class Lid(BaseModel):
        side: int

    class Shelf:
        class Place(enum.Enum):
            TOP = 1

        def put(self, lid: Lid, place: Place):
            return f"{lid.side} {place.name}"

    assert use(make(), box={"side": 2}, share="1/2")[1] == "4"
    assert use(Shelf().put, lid={"side": 2}, place=1)[1] == "2 TOP"


def test_a_type_that_cannot_be_found_is_named_with_its_parameter():
    def query(client: Client): ...

    with pytest.raises(GraphError, match=r"'query'.* type of 'client', 'Client' is not defined"):
        use(query)


def test_kwargs_are_open_to_the_model_when_they_are_typed_or_alone():
    def typed(table: str, **sizes: Size):
        return repr(sizes)

    def unpacked(**address: Unpack[Address]):
        return address

    def passed_on(table: str, *args, **options): ...

    assert use(typed, table="t", p0="LARGE")[1] == "{'p0': <Size.LARGE: 'large'>}"
    assert "Input should be 'small' or 'large'" in use(typed, table="t", box="huge")[1]
    assert use(unpacked, town="Cork")[1] == '{"town": "Cork"}'
    assert "town: Field required" in use(unpacked, floor=1)[1]
    assert "verify: Extra inputs" in use(passed_on, table="t", verify=False)[1]


def book(
    name: str = "",
    count: int = 2,
    tags: list[str] | None = None,
    ids: list[int] | None = None,
    size: Size = Size.SMALL,
    unit: Literal["mb", "MB"] = "MB",
    to: Address | None = None,
    stops: tuple[Address, ...] = (),
    either: list[str] | list[int] | None = None,
    words: Annotated[list[str], BeforeValidator(lambda text: text.split())] = (),
):
    given = dict(locals())
    defaults = dict(zip(book.__annotations__, book.__defaults__, strict=True))
    return {name: value for name, value in given.items() if value != defaults[name]}


CORK = {"town": "Cork"}


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"tags": '["a", "b"]', "to": json.dumps(CORK)}, {"tags": ["a", "b"], "to": CORK}),
        ({"name": 42, "tags": [1, "b"]}, {"name": "42", "tags": ["1", "b"]}),
        ('{"name": 3.10}', {"name": "3.10"}),
        ({"count": None, "to": {"town": "Cork", "floor": None}}, {"to": CORK}),
        ({"size": "LARGE"}, {"size": "large"}),
        (
            {"tags": "a b", "ids": "7", "stops": CORK},
            {"tags": ["a b"], "ids": [7], "stops": [CORK]},
        ),
        ({"arguments": {"name": 1}}, {"name": "1"}),
        ({"book": '{"count": 3}'}, {"count": 3}),
        (json.dumps('{"count": 3}'), {"count": 3}),
        ({"words": "a b", "name": 1}, {"name": "1", "words": ["a", "b"]}),
        ({"name": "[1]", "unit": "mb"}, {"name": "[1]", "unit": "mb"}),
    ],
)
def test_a_slip_with_one_meaning_is_mended(sent, meant):
    assert json.loads(use(book, sent)[1]) == meant


@pytest.mark.parametrize(
    "sent",
    [
        {"tags": "a, b"},
        {"tags": '["a", '},
        {"tags": ""},
        {"unit": "Mb"},
        {"name": True},
        {"name": ["a"]},
        {"count": 2.5},
        {"either": 7},
        {"to": {"town": None}},
        {"exclude": {"name": "a"}},
        {"arguments": {"name": "a"}, "count": 1},
        '{"name": "a"',
    ],
)
def test_an_unclear_slip_goes_back_to_the_model(sent):
    assert "book did not run" in use(book, sent)[1]


def test_the_fields_of_a_sole_object_may_come_without_it():
    def last_day(span: Span):
        return span.start.day + span.days - 1

    assert use(last_day, start="2026-01-02", days=3)[1] == "4"


def test_slips_are_mended_against_a_given_schema_too():
    properties = {"n": {"type": ["integer", "null"]}, "on": {"$ref": "#/definitions/flag"}}
    schema = {"properties": properties, "definitions": {"flag": {"type": "boolean"}}}
    assert use(tool(lambda n, on: [n, on], schema=schema), n="3", on="false")[1] == "[3, false]"
    with pytest.raises(GraphError, match="is no JSON schema"):
        use(tool(lambda: None, schema={"type": "thing"}))
