"""The options of a run."""

from __future__ import annotations

import inspect
import os
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from dagflow._engine.budget import Budget
from dagflow._errors import GraphError
from dagflow._graph.spec import check_count, check_seconds
from dagflow._history.events import Entry
from dagflow._system import read_signature

_LONGEST_ID = 200
_MOST_TAGS = 50
OnChange = Literal["refuse", "continue"]
MakeDeps = Callable[[str, dict[str, str]], Any]  # From a run's id and tags.


@dataclass(frozen=True)
class Settings:
    id: str
    title: str = ""
    journal: str | os.PathLike[str] | None = field(default=None, repr=False)  # It may hold a key.
    limit: int | None = None
    timeout: float | None = None
    budget: Budget | None = None
    fail_fast: bool = False
    retry_failed: bool = False
    on_change: OnChange = "refuse"
    reuse: str | None = None
    reused_events: list[Entry] | None = field(default=None, repr=False)  # If it has no journal.
    reused_items: Mapping[str, Any] | None = field(default=None, repr=False)  # Its batches'.
    redo: tuple[str, ...] = ()
    may_repeat: tuple[str, ...] = ()
    values: Mapping[str, Any] = field(default_factory=dict, repr=False)
    keep_values: bool = True
    record_requests: bool = True
    max_nodes: int = 1_000_000
    tags: Mapping[str, str] = field(default_factory=dict)
    user: str | None = None
    deps: Any = field(default=None, repr=False)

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
        if self.reuse is not None and self.journal is None and self.reused_events is None:
            raise GraphError("reuse= needs the journal that holds that run: pass journal= too")
        if self.reuse == id:
            raise GraphError("reuse= makes a new run, so give it another id, or none")
        check_on_change(self.on_change)
        check_tags(self.tags)
        if self.user is not None:
            check_user(self.user)
            object.__setattr__(self, "tags", with_user(self.tags, self.user))
        if self.redo and self.reuse is None:
            raise GraphError(
                "redo= goes with reuse=; to let a change run a finished task again, use may_repeat="
            )
        if self.values and self.on_change == "continue":
            raise GraphError("values= makes a new run; in place of on_change=, pass reuse=")
        if self.may_repeat and self.on_change != "continue":
            raise GraphError('may_repeat= goes with on_change="continue"; pass that too')


def new_id() -> str:
    return uuid.uuid4().hex[:12]


def check_tags(tags: object) -> None:
    texts = [*tags, *tags.values()] if isinstance(tags, Mapping) else [None]
    short = all(isinstance(text, str) and len(text) <= _LONGEST_ID for text in texts)
    if not short or len(texts) > 2 * _MOST_TAGS:
        raise GraphError(
            f"tags are a dict of at most {_MOST_TAGS} texts by name, each of at most "
            f'{_LONGEST_ID} characters, as in {{"customer": "42"}}'
        )


def with_user(tags: Mapping[str, str], user: str | None) -> dict[str, str]:
    return {**tags} if user is None else {**tags, "user": user}


def check_user(user: object) -> None:
    if not (isinstance(user, str) and 0 < len(user) <= _LONGEST_ID and user.isprintable()):
        raise GraphError(f"a user's id is 1 to {_LONGEST_ID} printable characters, not {user!r}")


def check_make_deps(make: object) -> None:
    try:
        read_signature(make).bind("id", {})  # type: ignore[arg-type]
    except TypeError:
        pass
    else:
        if not inspect.iscoroutinefunction(make):
            return
    raise GraphError("deps are made by a plain function of a run's id and tags: def deps(id, tags)")


def make_deps(make: MakeDeps | None, id: str, tags: Mapping[str, str]) -> Any:
    try:
        return None if make is None else make(id, {**tags})
    except Exception as error:
        raise GraphError(
            f"deps cannot be made for a run with the tags {sorted(tags)}: "
            f"{type(error).__name__}: {error}"
        ) from error


def check_on_change(on_change: object) -> None:
    if on_change not in get_args(OnChange):
        raise GraphError(f'on_change is "refuse" or "continue", not {on_change!r}')
