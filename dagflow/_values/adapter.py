"""pydantic's reader and writer for an annotation."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import TypeAdapter


def adapter(hint: Any) -> TypeAdapter[Any]:
    """An adapter for `tuple[hint]`: pydantic takes a config only for a type with none itself."""
    try:
        # Unions that differ in order are equal, but decode differently.
        return _adapter(hint, repr(hint))
    except TypeError:  # An unhashable annotation.
        return _adapter.__wrapped__(hint, "")


@functools.lru_cache(maxsize=512)
def _adapter(hint: Any, _: str) -> TypeAdapter[Any]:
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(
        arbitrary_types_allowed=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        ser_json_inf_nan="constants",
    )
    return TypeAdapter(tuple[hint], config=config)
