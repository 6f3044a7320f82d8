"""Tools with which an agent keeps facts across threads, in the run's journal."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from dagflow._agents.threads import check_name
from dagflow._context import active, current
from dagflow._errors import GraphError, Severity
from dagflow._journal.facts import FactTable, facts_in
from dagflow._journal.store import Store
from dagflow._prompting.text import terms
from dagflow.workers import _prompts

_LONGEST_FACT = 2000
_MOST_TERMS = 100
_MOST_RECALLED = 10
_SCOPE = "a memory's scope"


class NoScope(GraphError):
    """Whose memory this is cannot be told. No model can put that right."""

    _severity = Severity.FATAL


def memory_tools(scope: str | Callable[[Any], str]) -> list[Callable[..., Any]]:
    """The tools `remember`, `recall` and `forget`, for `Agent(tools=...)`. They need a journal.

    An agent sees only the facts of its `scope`: a name, or a function of the run's deps that gives
    one, such as `lambda deps: deps.user`. The model cannot choose or see it.
    """
    if not callable(scope):
        check_name(scope, _SCOPE)

    def memory() -> tuple[FactTable, str]:
        place = active().journal("memory")
        table = facts_in(place.store, place.claim)
        try:
            name = check_name(scope(current().deps) if callable(scope) else scope, _SCOPE)
        except Exception as error:
            raise NoScope(f"the scope of memory_tools cannot be made from deps: {error}") from error
        place.store.db.write([Store.visit(place.run, "scope", name)], place.claim)
        return table, name

    def remember(fact: str) -> str:
        table, name = memory()
        if not 0 < len(fact := fact.strip()) <= _LONGEST_FACT:
            raise ValueError(f"a fact is 1 to {_LONGEST_FACT:,} characters")
        fact = fact.encode(errors="replace").decode()
        return _prompts.REMEMBERED.format(id=table.add(name, fact, terms(fact, singles=True)))

    def recall(query: str = "") -> str:
        table, name = memory()
        # The model may use other words than it did then, so no match gives the latest.
        found = table.search(name, terms(query)[:_MOST_TERMS], _MOST_RECALLED)
        heading = [] if found or not query.strip() else [_prompts.NO_MATCH]
        found = found or table.latest(name, _MOST_RECALLED)
        lines = [_prompts.FACT.format(id=id, fact=fact) for id, fact in found.items()]
        return "\n".join(heading + lines) if found else _prompts.NO_FACTS

    def forget(id: int) -> str:
        table, name = memory()
        if not (0 < id < 2**63 and table.delete(name, id)):
            raise LookupError(f"there is no fact {id}")
        return _prompts.FORGOTTEN

    remember.__doc__, recall.__doc__ = _prompts.REMEMBER, _prompts.RECALL
    forget.__doc__ = _prompts.FORGET
    return [remember, recall, forget]


class Facts:
    """What `memory_tools` have kept in a journal for one scope: list and delete it."""

    def __init__(self, journal: str | os.PathLike[str], scope: str) -> None:
        self._table, self._scope = facts_in(Store.at(journal)), check_name(scope, _SCOPE)

    def read(self) -> dict[int, str]:
        """Each fact by its id, the latest first."""
        return self._table.latest(self._scope)

    def delete(self, id: int | None = None) -> int:
        """Delete one fact, or all. Gives how many there were."""
        return self._table.delete(self._scope, id)
