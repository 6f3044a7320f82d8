"""The files in what an agent is given. They go to the model beside the text that names them."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from dagflow._agents.text import labelled
from dagflow._errors import GraphError, Severity
from dagflow._history.files import file_fields, parts_of
from dagflow.models._file import File, media_type_of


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
