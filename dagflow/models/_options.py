"""Checks of the options that models share. A value that could be a key is never shown."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

from dagflow._errors import GraphError
from dagflow._graph.spec import check_count

Api = Literal["chat", "responses"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
APIS, EFFORTS = get_args(Api), get_args(Effort)


def check_counts(**options: int | None) -> None:
    for option, value in options.items():
        if value is not None:
            check_count(option, value)


def check_texts(**options: str | None) -> None:
    for option, value in options.items():
        if not isinstance(value, str | None):
            raise GraphError(f"{option} must be text, not {type(value).__name__}")


def check_choice(option: str, value: object, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise GraphError(f"{option} must be one of {', '.join(choices)}, not {value!r}")


def check_temperature(value: float | None) -> None:
    if value is not None and not _is_number(value):
        raise GraphError(f"temperature must be a number, not {value!r}")


def check_prices(prices: object) -> None:
    if prices is not None and not (
        isinstance(prices, tuple | list)
        and len(prices) in (2, 4)
        and all(_is_number(price) and price >= 0 for price in prices)
    ):
        raise GraphError(
            "prices must be two numbers, 0 or more, for a million tokens in and out, or four, "
            f"with those for cache reads and writes: {prices!r}"
        )


def json_body(extra_body: Mapping[str, Any] | None) -> dict[str, Any]:
    try:
        return dict(json.loads(json.dumps({**(extra_body or {})}, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise GraphError(f"extra_body must be a JSON dict: {error}") from None


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
