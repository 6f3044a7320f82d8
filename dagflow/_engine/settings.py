"""The options of a run."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

from dagflow._engine.budget import Budget
from dagflow._errors import GraphError
from dagflow._graph.spec import check_count, check_seconds
from dagflow._history.records import Event

if TYPE_CHECKING:
    from dagflow._runs.run import Run
    from dagflow._runs.session import Cluster

_LONGEST_ID = 200


class RunOptions(TypedDict, total=False):
    id: str | None
    title: str
    journal: str | os.PathLike[str] | None
    limit: int | None
    timeout: float | None
    budget: Budget | None
    fail_fast: bool
    retry_failed: bool
    reuse: str | None
    redo: Iterable[str]
    keep_values: bool
    max_nodes: int
    on_event: Callable[[Event], object] | None
    on_done: Callable[[Run[Any]], object] | None
    cluster: Cluster | None


@dataclass(frozen=True)
class Settings:
    id: str
    title: str = ""
    journal: str | os.PathLike[str] | None = None
    limit: int | None = None
    timeout: float | None = None
    budget: Budget | None = None
    fail_fast: bool = False
    retry_failed: bool = False
    reuse: str | None = None
    redo: tuple[str, ...] = ()
    keep_values: bool = True
    max_nodes: int = 1_000_000

    def __post_init__(self) -> None:
        id = self.id
        if not (isinstance(id, str) and 0 < len(id) <= _LONGEST_ID and id.isprintable()):
            raise GraphError(f"a run's id is 1 to {_LONGEST_ID} printable characters, not {id!r}")
        check_count("max_nodes", self.max_nodes)
        if self.limit is not None:
            check_count("limit", self.limit)
        if self.timeout is not None:
            check_seconds("timeout", self.timeout)
        if not isinstance(self.budget, Budget | None):
            raise GraphError("budget= takes a Budget, such as Budget(tokens=100_000)")
        if self.reuse is not None and self.journal is None:
            raise GraphError("reuse= needs the journal that holds that run: pass journal= too")
        if self.reuse == id:
            raise GraphError("reuse= makes a new run, so give it another id, or none")
        if self.redo and self.reuse is None:
            raise GraphError("redo= needs the run to start from: pass reuse= too")
