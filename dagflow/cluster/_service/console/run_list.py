"""A page of the runs that match a search."""

from __future__ import annotations

from typing import Any

from dagflow._journal.store import Filter, Listing, Store
from dagflow._views.text import one_line, spent
from dagflow.cluster._service.console.summaries import Summaries

_PAGE = 25
# No index holds the words of a title, so a search reads listings, and this many for one request.
_MOST_SEARCHED = 2000


def page_of_runs(known: Summaries, words: str, wanted: Filter) -> dict[str, Any]:
    """`older` is the `before` of the next page. A page that has one may still be short."""
    with known.runs.store.held():
        found, older = _search(known.runs.store, words, wanted)
        summaries = known.of(found)
    rows = [
        {
            "id": run.id,
            "title": title_of(run),
            "status": run.status,
            "created": run.created,
            "spent": summary and spent(summary.usage),
        }
        for run, summary in zip(found, summaries, strict=True)
    ]
    return {"runs": rows, "older": older, "size": _PAGE}


def title_of(run: Listing) -> str:
    return one_line(run.title or run.id, 200)


def _search(store: Store, words: str, wanted: Filter) -> tuple[list[Listing], str | None]:
    terms = words.casefold().split()
    most = _MOST_SEARCHED if terms else _PAGE
    read = store.runs(most + 1, wanted)
    found = [run for run in read[:most] if _has_all(run, terms)]
    if len(found) > _PAGE:
        return found[:_PAGE], found[_PAGE - 1].id
    return found, read[most - 1].id if len(read) > most else None


def _has_all(run: Listing, terms: list[str]) -> bool:
    tags = (f"{name}={value}" for name, value in run.tags.items())
    text = " ".join([run.id, run.title, *tags]).casefold()
    return all(term in text for term in terms)
