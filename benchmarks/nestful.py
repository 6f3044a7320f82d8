"""Requests for chains of calls to real APIs, from NESTFUL, with stand-ins for the APIs.

The folder has `tools.json`, with each tool's description, parameters and result, and `cases.jsonl`,
with each request and the calls that answer it. There, `$var1.field$` is part of an earlier result.
"""

import hashlib
import itertools
import json
import random
import re
from collections import Counter
from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from dagflow import Step, tool

REPORTED = 40
OFFERED = 6
_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool}
_TYPES |= {"array": list, "object": dict}
_REFERENCE = re.compile(r"\$(var\d+)\.?([^$]*)\$")


def load(folder, *, tuning):
    """The tools, and either the cases that are reported or the others."""
    specs = json.loads((folder / "tools.json").read_bytes())
    cases = [*map(json.loads, (folder / "cases.jsonl").read_bytes().splitlines())]
    random.Random(0).shuffle(cases)
    return specs, cases[REPORTED:] if tuning else cases[:REPORTED]


class StandIns:
    """Tools whose results no model can guess. `made` lists each call as a case would."""

    def __init__(self, specs):
        self._specs, self.made = specs, []

    def for_case(self, case):
        """Its own tools, and others from the same collection."""
        own = [*dict.fromkeys(call["tool"] for call in case["calls"])]
        source = self._specs[own[0]]["source"]
        others = [n for n, spec in self._specs.items() if spec["source"] == source and n not in own]
        extra = random.Random(case["id"]).sample(others, max(OFFERED - len(own), 0))
        return [*map(self.tool, sorted(own + extra))]

    def tool(self, name):
        spec = self._specs[name]
        fields = spec["returns"]["properties"]

        def call(**arguments):
            earlier = sum(made["tool"] == name for made in self.made)
            result = {key: _invented(name, key, earlier, fields[key]["type"]) for key in fields}
            self.made.append({"tool": name, "arguments": arguments, "result": result})
            return result

        hints = {
            key: Annotated[_TYPES[field["type"]], Field(description=field["description"])]
            for key, field in fields.items()
        }
        call.__annotations__["return"] = TypedDict(f"{name}_result", hints)
        return tool(call, name=name, description=spec["description"], schema=spec["parameters"])


def _invented(name, key, earlier, kind):
    number = 100 + int(hashlib.sha256(f"{name}{key}{earlier}".encode()).hexdigest(), 16) % 900
    word = f"{key[:6]}-{number}"
    values = {"integer": number, "number": number + 0.5, "boolean": True}
    return (values | {"array": [word], "object": {"id": word}}).get(kind, word)


def is_right(expected, made):
    """Whether each expected call was made, with the expected numbers and earlier results.

    Free text is not compared, and further calls do not count against it.
    """
    options = [[call for call in made if call["tool"] == wanted["tool"]] for wanted in expected]
    for chosen in itertools.product(*options):
        results = {wanted["id"]: c["result"] for wanted, c in zip(expected, chosen, strict=True)}
        if len({*map(id, chosen)}) == len(chosen) and all(
            _fits(value, call["arguments"].get(key), results)
            for wanted, call in zip(expected, chosen, strict=True)
            for key, value in wanted["arguments"].items()
        ):
            return True
    return False


def needless(expected, made):
    """How many calls of a tool were made beyond those that are expected of it."""
    wanted, called = (Counter(call["tool"] for call in calls) for calls in (expected, made))
    return (called - wanted).total()


def steps_of(calls):
    def argument(value):
        pieces = _REFERENCE.split(value) if isinstance(value, str) else [value]
        parts = [pieces[0]]
        for id, path, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            parts += [{"$from": id, "path": path}, text]
        parts = [part for part in parts if part != ""] or [""]
        return parts[0] if len(parts) == 1 else {"$text": parts}

    return [
        Step(
            id=c["id"],
            tool=c["tool"],
            arguments={k: argument(v) for k, v in c["arguments"].items()},
        )
        for c in calls
    ]


def _fits(wanted, given, results):
    if type(wanted) in (int, float):
        return given is None or str(given).removesuffix(".0") == str(wanted).removesuffix(".0")
    references = _REFERENCE.findall(wanted) if isinstance(wanted, str) else []
    values = (results[id][key] if key else results[id] for id, key in references)
    return all(_letters(value) in _letters(given) for value in values)


def _letters(value):
    return re.sub(r"\W", "", str(value))
