"""Finds and shows the files inside a value.

A `File` may be the object itself or, once it has been through JSON, a dict of its fields. Both
have `kind` set to `MARK`, so this needs neither the class nor pydantic.
"""

from __future__ import annotations

import dataclasses
import io
import threading
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

MARK = "dagflow.File"
Fields = Mapping[str, Any]

_SCALARS = (str, int, float, bool, type(None))
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_THUMBNAIL = (240, 240)
_MOST_PIXELS = 50_000_000
_MOST_PREVIEWS = 12
_REMEMBERED = 200
_thumbnails: dict[tuple[int, int], str] = {}
_decoding = threading.Lock()


def file_fields(value: Any) -> Fields | None:
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    if type(fields.get("kind")) is not str or fields["kind"] != MARK:
        return None
    whole = all(type(fields.get(name)) is str for name in ("media_type", "name", "base64"))
    return fields if whole else None


def parts_of(value: Any) -> Iterator[Any]:
    """The value and all that it holds, in order, apart from scalars and the insides of files."""
    unseen, seen = [value], {}
    while unseen:
        part = unseen.pop()
        if type(part) in _SCALARS or id(part) in seen:
            continue
        seen[id(part)] = part
        yield part
        if not file_fields(part):
            unseen += reversed(_inside(part))


def _inside(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [*value.values()]
    if isinstance(value, list | tuple):
        return [*value]
    if dataclasses.is_dataclass(type(value)):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return [*vars(value).values()] if hasattr(type(value), "__pydantic_fields__") else []


def caption(file: Fields) -> str:
    """It leaves out a URL, which may be signed."""
    size = f"{max(1, round(len(file['base64']) * 0.75 / 1000)):,} kB" if file["base64"] else ""
    return f"[{', '.join(filter(None, (file['name'], file['media_type'], size)))}]"


def captioned(data: Any) -> Any:
    """Plain data with a caption in place of each file."""
    if file := file_fields(data):
        return caption(file)
    if type(data) is dict:
        return {key: captioned(item) for key, item in data.items()}
    return type(data)(map(captioned, data)) if type(data) in (list, tuple) else data


def previews(value: Any) -> list[list[str]]:
    """For the first files in a value, the caption and a small JPEG in base64, or else ""."""
    files = islice(filter(None, map(file_fields, parts_of(value))), _MOST_PREVIEWS)
    return [[caption(file), _thumbnail(file["base64"])] for file in files]


def _thumbnail(encoded: str) -> str:
    """Remembered, since a value shows in each flow that hands it on."""
    key = (len(encoded), hash(encoded))  # A string works out its hash only once.
    with _decoding:  # One at a time: a decoded image is large, and many calls may share it.
        if (small := _thumbnails.get(key)) is None:
            if len(_thumbnails) >= _REMEMBERED:
                _thumbnails.clear()
            small = _thumbnails[key] = _shrink(encoded)
    return small


def _shrink(encoded: str) -> str:
    from PIL import Image, ImageOps

    small = io.BytesIO()
    try:
        with Image.open(io.BytesIO(b64decode(encoded)), formats=_FORMATS) as image:
            image.draft(None, _THUMBNAIL)
            if image.width * image.height > _MOST_PIXELS:
                return ""
            image.thumbnail(_THUMBNAIL)
            upright = ImageOps.exif_transpose(image).convert("RGBA")
        on_white = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
        on_white.convert("RGB").save(small, "JPEG")
    except Exception:  # Decoders raise errors of many kinds, and a picture must never fail a run.
        return ""
    return b64encode(small.getvalue()).decode()
