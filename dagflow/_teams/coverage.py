"""Whether a team's results cover its goal, as its aggregator says before it answers.

Asked whether something is missing, a small model says no, and makes it up. It does list rightly
what a goal needs. So its reply begins with that list, which is compared with what was done:

    Needs: find_book, postage (missing)
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dagflow._agents.conversation import Output
from dagflow._formats.recordings import NEEDS_FIELD
from dagflow._prompting.text import clip
from dagflow.models._json_text import last_value

# Models write these and the library reads them, so they are not wording.
NEEDS, MISSING = "Needs:", "(missing)"
_OPENING = " \n*#"
_LINE = re.compile(rf"[{_OPENING}]*+{NEEDS}[* ]*+(.+|(?:\n++[-*] .*)+)\s*")


@dataclass(frozen=True, slots=True)
class Lacking:
    """In place of a typed answer: the parts of the goal that have no result."""

    parts: list[str]


def split_reply(text: str, uncalled: Collection[str] = ()) -> tuple[list[str], str]:
    """What the reply says is missing, and the answer after that line."""
    line = _LINE.match(text)
    return (_missing(line[1], uncalled), text[line.end() :]) if line else ([], text)


def answer_in(text: str) -> str:
    """As much of a growing reply as is sure to be the answer."""
    if not NEEDS.startswith(text.lstrip(_OPENING)[: len(NEEDS)]):
        return text
    missing, answer = split_reply(text)
    is_one_line = text.partition(NEEDS)[2].partition("\n")[0].strip(" *")
    return answer if is_one_line and not missing else ""


def _missing(listed: str, uncalled: Collection[str]) -> list[str]:
    parts = (part.strip(" `.*-") for part in re.split("[,，\n]", listed))
    found = (p.replace(MISSING, "").strip(" `") for p in parts if MISSING in p or p in uncalled)
    return [*dict.fromkeys(clip(part, 100) for part in found if part)]


def reply_grammar(done: Sequence[str], uncalled: Sequence[str], *, any_part: bool) -> str:
    """An answer may follow only if all that it needs was done. `any_part` is for workers."""

    def one_of(names: Sequence[str]) -> str:
        return " | ".join(json.dumps(name, ensure_ascii=False) for name in names)

    most = f"{{0,{min(len(done) + len(uncalled), 50)}}}"
    # A model that had to write `past_papers` would call "past papers" missing.
    spellings = [*dict.fromkeys([*done, *(re.sub("[_-]", " ", name) for name in done)])]
    rules = [f"done ::= {one_of(spellings)}", 'more-done ::= ", " done']
    endings = f'done more-done{most} "\\n" .+'
    if lacks := [*filter(None, [one_of(uncalled), r"[^,\n(\[]{1,60}" * any_part])]:
        rules += [f'lack ::= ({" | ".join(lacks)}) " {MISSING}"', 'done-first ::= done ", "']
        endings += f" | done-first{most} lack"
    return "\n".join([f'root ::= "\\n"? "{NEEDS} " ({endings})', *rules])


def checked_output(output: Output, uncalled: Collection[str]) -> Output:
    """A typed answer has no first line, so the list is its first field."""
    schema = output.schema
    if schema is None or "properties" not in schema:
        return output

    def parse(text: str) -> Any:
        data = last_value(text)
        if not (isinstance(data, dict) and NEEDS_FIELD in data):
            return output.parse(text)
        missing = _missing(str(data.pop(NEEDS_FIELD)), uncalled)
        return Lacking(missing) if missing else output.parse(json.dumps(data))

    wider = {
        "properties": {NEEDS_FIELD: {"type": "string"}, **schema["properties"]},
        "required": [NEEDS_FIELD, *schema.get("required", ())],
    }
    return replace(output, schema=schema | wider, parse=parse)
