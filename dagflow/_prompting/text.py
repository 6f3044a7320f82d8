"""How values become text in a prompt."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any

from pydantic import BaseModel, RootModel, ValidationError
from pydantic_core import to_jsonable_python

from dagflow._errors import GraphError, Severity
from dagflow._history.outcomes import Outcomes
from dagflow._prompting import prompts
from dagflow._prompting.tables import is_table, plain_scalar, table_data
from dagflow._values.files import MARK, captioned, file_fields, parts_of
from dagflow.models import Message
from dagflow.models._file import File, media_type_of

Sections = dict[str, str]  # Text by where it came from.


def to_text(value: Any) -> str:
    """Text stays as it is. A class with its own `__str__` decides for itself. The rest is JSON.

    A table or array is JSON too, since its `__str__` leaves data out. A file is only named.
    `files_in` finds it, to be sent beside the text.
    """
    if isinstance(value, Message) and value.partial:
        return prompts.INCOMPLETE.format(text=value.content)
    if isinstance(value, list | tuple) and any(isinstance(item, Message) for item in value):
        return "\n\n".join(map(_turn, value))
    if type(value) is list and _is_text_and_files(value):
        return "\n\n".join(captioned(value))
    own: Any = type(value).__str__
    if own is not object.__str__ and own is not BaseModel.__str__ and not is_table(value):
        return str(value)
    data = to_data(value)
    text = json.dumps(data, ensure_ascii=False)
    if MARK not in text:
        return text
    data = captioned(data)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def _is_text_and_files(items: list[Any]) -> bool:
    others = [item for item in items if type(item) is not str]
    return bool(others) and all(map(file_fields, others))


def to_data(value: Any) -> Any:
    """JSON data that is the same in every process, as a resume needs of a prompt."""
    return _sets_sorted(value, to_jsonable_python(value, fallback=_described, bytes_mode="base64"))


def _described(value: Any) -> Any:
    if isinstance(value, Outcomes):
        return value.to_rows()
    if is_table(value):
        return table_data(value, to_data)
    if (plain := plain_scalar(value)) is not value:
        return to_data(plain)
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def _sets_sorted(value: Any, data: Any) -> Any:
    """`data` is `value` as JSON, in which sets can no longer be told from lists."""
    if not isinstance(data, list | dict) or is_table(value):
        return data
    if isinstance(value, RootModel):
        return _sets_sorted(value.root, data)
    if isinstance(data, list) and isinstance(value, Collection) and len(value) == len(data):
        items = list(map(_sets_sorted, value, data))
        return sorted(items, key=json.dumps) if isinstance(value, set | frozenset) else items
    if isinstance(data, list):
        return data
    if isinstance(value, Mapping) and len(value) == len(data):
        return dict(zip(data, map(_sets_sorted, value.values(), data.values()), strict=True))
    fields = type(value).model_fields if isinstance(value, BaseModel) else {}
    names = {field.serialization_alias: name for name, field in fields.items()}
    return {
        key: _sets_sorted(getattr(value, names.get(key) or key, None), item)
        for key, item in data.items()
    }


def sections_of(context: Any) -> Sections:
    return {str(label): to_text(value) for label, value in labelled(context).items()}


def labelled(context: Any) -> dict[str, Any]:
    if isinstance(context, Mapping):
        return dict(context)
    return {} if context is None else {"context": context}


def render(sections: Sections) -> str:
    return "\n\n".join(
        prompts.INPUT.format(label=json.dumps(label, ensure_ascii=False), text=text)
        for label, text in sections.items()
    )


def clip(text: str, most: int = 300) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def complaint(error: ValueError) -> str:
    """What was wrong, in words that help a model put it right."""
    if not isinstance(error, ValidationError):
        return str(error)
    return "; ".join(
        f"{'.'.join(map(str, detail['loc'])) or 'value'}: {detail['msg']}"
        for detail in error.errors()[:20]
    )


def _turn(item: Any) -> str:
    speaker = (item.name or item.role) if isinstance(item, Message) else "assistant"
    return f"{speaker}: {to_text(item)}"


class RawBytes(GraphError):
    """Binary data was to be put in a prompt. No other worker or model could do better with it."""

    _severity = Severity.FATAL


def files_in(*values: Any) -> tuple[File, ...]:
    """Each file once, in order. Bytes that no model could read as text are refused."""
    found = []
    for value in values:
        for part in parts_of(value):
            if isinstance(part, bytes | bytearray | memoryview):
                # Inside a record, other bytes are more likely an id or a digest, and go as base64.
                if media_type_of(bytes(part[:2000])) or (part is value and _is_binary(bytes(part))):
                    raise RawBytes(
                        f"a model cannot read {len(part):,} raw bytes; wrap an image or a PDF as "
                        "File(data), and decode text"
                    )
            elif fields := file_fields(part):
                with suppress(ValidationError):  # It only looks like one.
                    found.append(part if isinstance(part, File) else File.model_validate(fields))
    return tuple(dict.fromkeys(found))


def files_given(prompt: Any, context: Any) -> tuple[File, ...]:
    return files_in(*labelled(context).values(), prompt)


def inputs_with_files(prompt: Any, context: Any) -> dict[str, Any]:
    """The labelled inputs, joined by the files of a prompt that will be passed on as text."""
    inputs, label = labelled(context), "files"
    while label in inputs:
        label += "+"
    return inputs | ({label: [*files]} if (files := files_in(prompt)) else {})


def _is_binary(data: bytes) -> bool:
    try:
        return "\0" in data.decode()
    except UnicodeError:
        return True


_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
_RUNS = re.compile(f"([{_UNSPACED}]+)|([^\\W_{_UNSPACED}]+)")


def terms(text: str, *, singles: bool = False) -> list[str]:
    """Words, and each pair of neighbouring Chinese, Japanese or Korean characters.

    With `singles`, each of those characters too, so that an index answers a query of one.
    """
    found: list[str] = []
    for run, word in _RUNS.findall(unicodedata.normalize("NFKC", text).casefold()):
        found += [word] if word else map("".join, pairwise(run))
        if singles or len(run) == 1:
            found += run
    return found
