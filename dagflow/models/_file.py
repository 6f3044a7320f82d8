"""An image or a PDF as a value.

A `File` holds its own bytes, as one base64 string, so it means the same after a resume and on
another machine. That is also the form in which every provider takes it.
"""

from __future__ import annotations

import mimetypes
import os
import re
from base64 import b64decode, b64encode
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel, ConfigDict, Field

from dagflow._errors import GraphError
from dagflow._values.files import caption

MAX_BYTES = 20_000_000
PDF = "application/pdf"
_MEDIA_TYPE = r"^[a-z0-9][\w.+-]*/[a-z0-9][\w.+-]*$"
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    PDF: rb"(\xef\xbb\xbf)?\s{0,100}%PDF-",
}
READABLE = tuple(_SIGNATURES)  # What hosted models take.


class File(BaseModel):
    """An image, a PDF or another file, from a path, from bytes or at an http(s) URL.

    It can be an agent's input, a tool's result or a task's value. A path is read at once, and may
    hold 20 MB. A URL is not fetched: the model's provider does that. `media_type` is needed only
    when neither the content nor the name shows it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    kind: Literal["dagflow.File"] = "dagflow.File"  # Marks a file among plain JSON data.
    media_type: str = Field(pattern=_MEDIA_TYPE)
    name: str = ""
    url: str | None = Field(default=None, pattern="^https?://")
    base64: str = Field(default="", pattern="^[A-Za-z0-9+/]*={0,2}$")

    def __init__(
        self,
        source: str | os.PathLike[str] | bytes,
        *,
        media_type: str | None = None,
        name: str | None = None,
    ) -> None:
        url, data = None, b""
        if isinstance(source, str) and source.startswith(("http://", "https://")):
            url, found = source, _name_in(source)
        elif isinstance(source, str | os.PathLike):
            data, found = _read(source), os.path.basename(source)
        elif isinstance(source, bytes | bytearray | memoryview):
            data, found = bytes(source), ""
        else:
            raise GraphError(f"a File takes a path, bytes or a URL, not {type(source).__name__}")
        if not isinstance(name, str | None) or not isinstance(media_type, str | None):
            raise GraphError("a File's name and media_type must be text")
        name = (name or found).encode(errors="replace").decode()
        if url is None:
            _check_size(name, len(data))
        super().__init__(
            media_type=_media_type(name, data, media_type),
            name=name,
            url=url,
            base64=b64encode(data).decode(),
        )

    # Stored fields are validated as they are. They do not go through the `__init__` above.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @property
    def data(self) -> bytes:
        """The file's bytes."""
        if self.url:
            raise GraphError(f"{self} is only a URL, so it has no data; download it first")
        return b64decode(self.base64)

    def __str__(self) -> str:
        return caption(vars(self))

    def __repr__(self) -> str:
        return f"<File {self}>"

    def __repr_args__(self) -> Any:
        """Pretty-printers show neither the content nor the URL, which may be signed."""
        return [("name", self.name), ("media_type", self.media_type)]


def as_url(file: File) -> str:
    return file.url or f"data:{file.media_type};base64,{file.base64}"


def media_type_of(data: bytes) -> str | None:
    return next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, data, re.S)), None)


def _name_in(url: str) -> str:
    try:
        return unquote(urlsplit(url).path.rpartition("/")[2])
    except ValueError:
        raise GraphError("the URL of a File must look like https://host/scan.png") from None


def _read(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise GraphError(f"cannot read the file {os.fspath(path)[:200]!r}: {reason}") from None


def _check_size(name: str, size: int) -> None:
    what = f"the file {name!r}" if name else "the file"
    if not size:
        raise GraphError(f"{what} is empty")
    if size > MAX_BYTES:
        raise GraphError(
            f"{what} is larger than {MAX_BYTES // 10**6} MB; shrink or split it, or give its URL"
        )


def _media_type(name: str, data: bytes, given: str | None) -> str:
    """The content is believed before the name, since providers refuse a wrong type."""
    seen = media_type_of(data)
    given = given and given.partition(";")[0].strip().lower()
    if seen and given in (None, "image/jpg", *READABLE):
        return seen
    kind = given or mimetypes.guess_type(name)[0] or ("image/webp" * name.endswith(".webp"))
    if not re.match(_MEDIA_TYPE, kind):
        raise GraphError(
            f"the type of {name or 'the file'} is unknown; give it, as in media_type='image/png'"
        )
    if data and kind in READABLE:
        raise GraphError(f"{name or 'the file'} does not hold {kind}; check that it is whole")
    return kind
