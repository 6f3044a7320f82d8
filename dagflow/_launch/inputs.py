"""The files that `--input` hands to a run, as named material."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Sequence

from dagflow._errors import DagflowError, GraphError
from dagflow.models._file import MAX_BYTES, PDF, File, media_type_of
from dagflow.workers._documents import pages_of, storable

STDIN = "-"


def read_inputs(paths: Sequence[str], *, text_only: bool) -> dict[str, str | File]:
    """Each goes by its file's name or, if two share that, by its path.

    For a model that reads `text_only`, a PDF becomes its text.
    """
    paths = [*dict.fromkeys(paths)]
    names = ["stdin" if path == STDIN else os.path.basename(path) for path in paths]
    counts = Counter(names)
    inputs = {}
    for path, name in zip(paths, names, strict=True):
        name = storable(name if counts[name] == 1 else path)
        try:
            inputs[name] = material_of(_read(path), name, text_only)
        except OSError as error:
            raise GraphError(f"cannot read --input {path}: {error.strerror}") from None
        except DagflowError as error:
            raise GraphError(f"cannot use --input {path}: {error}") from None
    return inputs


def _read(path: str) -> bytes:
    if path == STDIN:
        return sys.stdin.buffer.read(MAX_BYTES + 1)
    with open(path, "rb") as file:
        return file.read(MAX_BYTES + 1)


def material_of(data: bytes, name: str, text_only: bool) -> str | File:
    if len(data) > MAX_BYTES:
        raise GraphError(f"it is larger than {MAX_BYTES // 10**6} MB; shrink or split it")
    kind = media_type_of(data)
    if kind and not (text_only and kind == PDF):
        return File(data, name=name)
    if data.startswith(b"PK\x03\x04"):
        raise GraphError("it is an office file or an archive; save it as text or as a PDF")
    if not (text := "\n\n".join(pages_of(data, "pdf" if kind else "text"))):
        raise GraphError("it is empty")
    return text
