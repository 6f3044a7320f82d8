"""The console's two lists: the runs that match a search, and all that waits for an answer."""

from __future__ import annotations

import math
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from dagflow._engine.answers import schema_of_signal
from dagflow._engine.record import Record
from dagflow._engine.undoing import still_done
from dagflow._errors import DagflowError
from dagflow._history.records import NO_USAGE, Usage
from dagflow._journal.store import Filter, Listing, Store
from dagflow._launch.report import takes_any_text, takes_only_text
from dagflow._runs.run import Run
from dagflow._runs.session import CANCEL
from dagflow._service.access import Asker
from dagflow._service.runs import StoredRuns
from dagflow._views.text import one_line, spent
from dagflow._views.values import ask_of

# What each run has cost and what it waits for. Only a run's events tell these, and a list shows
# many runs. So one that is not running is read once, and a request reads for only so long. What it
# leaves unread, the next one begins with.

_READING_SECONDS = 0.3
_MOST_KEPT = 50_000  # Beside those that one request asks about.
_MOST_WAITS = 100  # Of each kind, for one run.


@dataclass(frozen=True, slots=True)
class Summary:
    usage: Usage = NO_USAGE
    asks: Sequence[dict[str, Any]] = ()
    signals: Sequence[dict[str, Any]] = ()
    read_at: float = 0.0
    stop: float | None = None  # It holds for as long as this is when the run was last updated.


class Summaries:
    """For any thread."""

    def __init__(self, runs: StoredRuns) -> None:
        self.runs = runs
        self._known: OrderedDict[int, Summary] = OrderedDict()
        self._lock = threading.Lock()

    def of(self, listings: Sequence[Listing]) -> list[Summary | None]:
        """None for a run that has not been read yet."""
        due = {*self.runs.store.due(time.time())}  # An answer has come, with no change of status.
        known, unread = self._known, Summary()
        stale = [
            run
            for run in listings
            if run.id in due or known.get(run.number, unread).stop != run.updated
        ]
        deadline = time.monotonic() + _READING_SECONDS
        for run in sorted(stale, key=lambda run: known.get(run.number, unread).read_at):
            summary = self._read(run, run.status != "running" and run.id not in due)
            with self._lock:
                known[run.number] = summary
                if len(known) > _MOST_KEPT + len(listings):
                    known.popitem(last=False)
            if time.monotonic() > deadline:
                break
        return [known.get(run.number) for run in listings]

    def _read(self, listing: Listing, has_stopped: bool) -> Summary:
        try:
            run = self.runs.get(listing.id)
            found = (run.usage, *waits_of(run))
        except DagflowError:  # One damaged run must not hide the others. Its own page says why.
            return Summary(read_at=time.monotonic())
        return Summary(*found, time.monotonic(), listing.updated if has_stopped else None)


def waits_of(run: Run[Any]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The approvals and the signals that nobody has answered yet."""
    session = run._session
    with run._folded() as fold:
        waiting = [fold.record(id) for id in fold.waiting]
        refusals = fold.refusals.copy()
    if CANCEL in (answered := session.answered()):
        return [], []
    asking = [r for r in waiting if r.kind == "approval" and r.id not in answered]
    done = len(still_done(Record(session.log.entries))) if asking else 0
    asks = (
        ask_of(r) | {"undoes": done, "refused": one_line(refusals.get(r.id, ""), 1000)}
        for r in asking
    )
    sent = {key.rpartition("\n")[0] for key in answered}
    listeners = [r for r in waiting if r.kind == "signal" and f"#{r.name}" not in sent]
    namesakes = Counter(record.name for record in listeners)
    signals = []
    for record in listeners[:_MOST_WAITS]:
        name = record.name
        wanted = schema_of_signal(session.log.entries, name) or {}
        signals.append(
            {
                "name": name,
                "node": record.id,
                "label": one_line(name if namesakes[name] == 1 else record.id, 200),
                "isText": takes_any_text(wanted),
                "takesOnlyText": takes_only_text(wanted),
                "since": record.started,
                "deadline": record.deadline,
            }
        )
    return [*islice(asks, _MOST_WAITS)], signals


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
            "tags": [one_line(f"{name}={value}", 40) for name, value in sorted(run.tags.items())],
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
    tags = [f"{name}={value}".casefold() for name, value in run.tags.items()]
    names = {tag.partition("=")[0] + "=" for tag in tags}
    text = " ".join([run.id, run.title, *tags]).casefold()
    is_tag = (term[: term.find("=") + 1] in names and term not in names for term in terms)
    words = {word for tag in tags for word in (tag, *tag.split()[:1])}
    return all(
        term in (words if exact else text) for term, exact in zip(terms, is_tag, strict=True)
    )


def inbox_of(known: Summaries, most: int, who: Asker) -> dict[str, Any]:
    """The first `most` of each kind: by deadline, and then those that have waited longest."""
    with known.runs.store.held():
        unfinished = known.runs.store.runs(None, who.own(Filter(["paused", "running", "pending"])))
        summaries = known.of(unfinished)
    asks, signals = [], []
    for run, summary in zip(unfinished, summaries, strict=True):
        if summary is not None and (summary.asks or summary.signals):
            source = {"run": run.id, "title": title_of(run)}
            asks += [ask | source for ask in summary.asks]
            signals += [signal | source for signal in summary.signals]
    return {
        "asks": sorted(asks, key=_urgency)[:most],
        "signals": sorted(signals, key=_urgency)[:most],
        "askCount": len(asks),
        "signalCount": len(signals),
        "unread": summaries.count(None),
    }


def _urgency(wait: dict[str, Any]) -> tuple[float, float]:
    return wait["deadline"] or math.inf, wait["since"] or 0
