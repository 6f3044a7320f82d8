"""What a JSON schema says of a tool's parameters or its result."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from dagflow._plans.calls import AFTER
from dagflow._plans.step import aliases

SCALARS = ("string", "integer", "number", "boolean")
_MOST_HOPS = 10  # References may form a ring.


class Shape:
    """One part of a schema, with its `$ref` followed. An empty one says nothing."""

    def __init__(self, schema: Any = None, root: Any = None, *, is_result: bool = False) -> None:
        self._root, self.is_result = schema if root is None else root, is_result
        self.schema: dict[str, Any] = schema if isinstance(schema, dict) else {}
        for _ in range(_MOST_HOPS):
            if not (pointer := str(self.schema.get("$ref"))).startswith("#"):
                break
            target = self._root
            for key in pointer.split("/")[1:]:
                target = target.get(key) if isinstance(target, dict) else None
            own = {key: value for key, value in self.schema.items() if key != "$ref"}
            self.schema = (target if isinstance(target, dict) else {}) | own

    def _inner(self, schema: Any) -> Shape:
        return Shape(schema, self._root, is_result=self.is_result)

    @property
    def kind(self) -> str | None:
        return kind if isinstance(kind := self.schema.get("type"), str) else None

    @property
    def members(self) -> list[Any] | None:
        return [self.schema["const"]] if "const" in self.schema else self.schema.get("enum")

    @cached_property
    def choices(self) -> list[Shape]:
        if isinstance(kinds := self.schema.get("type"), list):
            return [self._inner(self.schema | {"type": kind}) for kind in kinds]
        return [*map(self._inner, self.schema.get("anyOf") or self.schema.get("oneOf") or ())]

    @property
    def without_none(self) -> Shape:
        others = [choice for choice in self.choices if choice.kind != "null"]
        return others[0] if len(others) == 1 else self

    @cached_property
    def item(self) -> Shape:
        return self._inner(self.schema.get("items"))

    @cached_property
    def fields(self) -> dict[str, Shape]:
        return {name: self._inner(each) for name, each in self.schema.get("properties", {}).items()}

    @property
    def is_closed(self) -> bool:
        """Whether `fields` are all that it has."""
        return bool(self.fields) and not self.schema.get("additionalProperties")

    @cached_property
    def keywords(self) -> dict[str, str]:
        """As the parameters of a call: the fields by their spellings, the required ones first."""
        required = self.schema.get("required", ())
        return aliases(sorted(self.fields, key=lambda name: name not in required), [AFTER])

    def parameters(self) -> Iterator[tuple[str, Shape, bool]]:
        """Each keyword, its shape, and whether it is required."""
        for alias, name in self.keywords.items():
            yield alias, self.fields[name], name in self.schema.get("required", ())

    def listed(self) -> Shape:
        return self._inner({"type": "array", "items": self.schema})
