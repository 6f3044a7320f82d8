"""The value of an `each` node: how each of its items ended."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, is_dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

if TYPE_CHECKING:
    from dagflow._graph.primitives import Outcome

T_co = TypeVar("T_co", covariant=True)
_SHOWN = 3


class Outcomes(Sequence["Outcome[T_co]"], Generic[T_co]):
    """The value of an `each`: one `Outcome` for each item, in the order given.

    With a journal they are read from it as they are asked for, so they take little memory.
    """

    def __init__(self, outcomes: Sequence[Outcome[T_co]], failed: int | None = None) -> None:
        self._outcomes = outcomes
        self._failed = sum(not each.ok for each in outcomes) if failed is None else failed

    @property
    def _identity(self) -> Any:
        return getattr(self._outcomes, "identity", self._outcomes)

    def __len__(self) -> int:
        return len(self._outcomes)

    @overload
    def __getitem__(self, index: int) -> Outcome[T_co]: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Outcome[T_co]]: ...
    def __getitem__(self, index: Any) -> Any:
        return self._outcomes[index]

    def __iter__(self) -> Iterator[Outcome[T_co]]:
        return iter(self._outcomes)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Outcomes | list):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return Outcomes, ([*self],)

    def to_rows(self) -> list[dict[str, Any]]:
        """One flat dict for each item, as `pandas.DataFrame` takes.

        It has `key`, `status` and `error`, and then `value`, or the value's own fields.
        """
        return [*map(_row, self)]

    def __repr__(self) -> str:
        keys = ", ".join(repr(outcome.key) for outcome in self[:_SHOWN])
        more = ", …" * (len(self) > _SHOWN)
        return f"<Outcomes of {len(self):,} items, {self._failed:,} failed: {keys}{more}>"


def _row(outcome: Outcome[Any]) -> dict[str, Any]:
    row = {"key": outcome.key, "status": outcome.status, "error": None}
    if not outcome.ok:
        return row | {"error": outcome.error and str(outcome.error)}
    value: Any = outcome.value
    if hasattr(type(value), "__pydantic_fields__") and not is_dataclass(value):
        value = value.model_dump()
    elif is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if not isinstance(value, dict):
        return row | {"value": value}
    return row | {f"value.{name}" if name in row else name: part for name, part in value.items()}
