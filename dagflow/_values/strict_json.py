"""Reads JSON from outside, and refuses what could not be stored or shown as it was written."""

from __future__ import annotations

import json
import math
import re
from typing import Any

from dagflow._errors import GraphError

MOST_LEVELS = 200
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


def read_json(text: str | bytes) -> Any:
    """Raises `ValueError` for text that is not JSON, and `GraphError` for JSON that is refused."""
    try:
        value = json.loads(text, parse_float=_finite, parse_constant=_not_json)
    except RecursionError:
        raise _too_deep() from None
    level = [value]
    for _ in range(MOST_LEVELS + 1):
        if not (level := [each for each in level if type(each) in (dict, list)]):
            return value
        for key in (key for each in level if type(each) is dict for key in each):
            if not key.isascii() and _HALF_A_CHARACTER.search(key):
                raise GraphError(f"the key {key[:40]!a} holds half of a character; send it whole")
        level = [item for each in level for item in (each.values() if type(each) is dict else each)]
    raise _too_deep()


def _finite(digits: str) -> float:
    if math.isinf(number := float(digits)):
        raise GraphError(f"the number {digits[:40]} is too large for a float; send it as text")
    return number


def _not_json(word: str) -> None:
    raise ValueError(f"JSON has no {word}; send null, or text")


def _too_deep() -> GraphError:
    return GraphError(f"the JSON is nested more than {MOST_LEVELS} levels deep; flatten it")
