"""The argument that tells a call from its namesakes, such as which page `fetch` was asked for.

An argument can be a key, so no other is ever shown or stored.
"""

from __future__ import annotations

import re
from collections import defaultdict
from datetime import date, datetime
from pathlib import PurePath
from typing import Any

from dagflow._engine.live_node import LiveNode

_LONGEST = 60
# A URL's user and query, and a long run of letters and digits.
_MAY_BE_A_KEY = re.compile(r"(?<=//)[^/]*@|(?<=\?)\S*=\S*|(?=[\w+-]*\d)[\w+-]{20,}", re.A)


def labels_of(batch: list[LiveNode]) -> dict[LiveNode, str]:
    namesakes = defaultdict(list)
    for live in batch:
        if live.by_user and live.spec.definition is not None:
            namesakes[live.spec.name].append(live)
    labels: dict[LiveNode, str] = {}
    for calls in (calls for calls in namesakes.values() if len(calls) > 1):
        wired = [dict(enumerate(args)) | named for args, named in (c.arguments for c in calls)]
        for place in wired[0]:
            texts = [label_of(arguments.get(place)) for arguments in wired]
            if len({*texts} - {""}) > 1:
                labels.update(zip(calls, texts, strict=True))
                break
    return labels


def label_of(value: Any) -> str:
    if type(value) in (float, bool, date, datetime) or (type(value) is int and abs(value) < 2**63):
        return str(value)
    if type(value) is not str and not isinstance(value, PurePath):
        return ""
    text = _MAY_BE_A_KEY.sub("…", str(value)[:300])
    return text if len(text) <= _LONGEST else f"{text[:20]}…{text[21 - _LONGEST :]}"
