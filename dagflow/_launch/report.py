"""A run as JSON, the same on the command line and over HTTP.

`dagflow --help` imports this, so pydantic and the agents are imported only to show a result.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from dagflow._errors import GraphError
from dagflow._history.records import Event, Failure, NodeRecord, event_of
from dagflow._journal.store import Listing
from dagflow._runs.run import Run
from dagflow._values.codec import showable
from dagflow._views.values import restored

if TYPE_CHECKING:
    from dagflow.models import Message

EXPORT_VERSION = 1


def status_of(
    run: Run[Any], listing: Listing | None = None, *, refresh: bool = True
) -> dict[str, Any]:
    """All but the result, which may be large. A run that has not begun has only a listing."""
    session = run._session
    status = run.status if refresh else session.status()
    with session.log.folded() as fold:
        progress, usage = fold.progress, fold.usage
        title, error, ending = fold.title, fold.error, fold.ending
        signals = [record.name for record in fold.waiting.values() if record.kind == "signal"]
        undone = sorted(fold.undone)
        wakes_at = fold.wakes_at
        refused = {id: fold.refusals[id] for id in fold.waiting if id in fold.refusals}
    effects = {key: ending.get(key, []) for key in ("still_done", "cut_off")} | {"undone": undone}
    return {
        "id": run.id,
        **({"title": listing.title, "tags": listing.tags} if listing else {"title": title}),
        "status": status,
        "stage": session.stage().value,
        "progress": {**showable(progress), "done": progress.done, "total": progress.total},
        "usage": {**showable(usage), "tokens": usage.tokens},
        "waiting": [
            {"node": r.id, "question": r.metadata["question"], "value": showable(r.value)}
            for r in session.approvals()
        ],
        "signals": signals,
        "refused": refused,
        "wakes_at": wakes_at,
        "effects": effects,
        "error": _error(error),
    }


def result_of(run: Run[Any]) -> dict[str, Any]:
    """The answer as text and the value as data. Both are None unless the run has succeeded."""
    if run.status != "succeeded":
        return {"answer": None, "value": None, "partial": False, "missing": []}
    return result_data(run._session.value())


def result_data(value: Any) -> dict[str, Any]:
    from pydantic import BaseModel

    from dagflow.models import Message

    typed = restored(value)
    message = typed if isinstance(typed, Message) else None
    cut_off = isinstance(typed, BaseModel) and getattr(typed, "partial", None) is True
    return {
        "answer": answer_of(typed),
        "value": showable(value),
        "partial": cut_off if message is None else message.partial,
        "missing": [] if message is None else message.missing,
    }


def answer_of(value: Any) -> str:
    from dagflow._prompting.text import to_text
    from dagflow.models import Message

    value = restored(value)
    return value.content if isinstance(value, Message) else to_text(value)


def _error(error: Failure | None) -> dict[str, Any] | None:
    if error is None:
        return None
    return {
        "type": error.type,
        "message": error.message,
        "node": error.node or None,
        "code": error.code,
    }


def only_waiting(run: Run[Any]) -> str:
    waiting = [record.id for record in run.waiting]
    if not waiting:
        raise GraphError(f"run {run.id!r} waits for no approval")
    if len(waiting) > 1:
        raise GraphError(f"name the approval to answer: {', '.join(waiting)}")
    with run._folded() as fold:
        asked = sum(
            record.kind == "approval" and bool(record.times) for record in fold.nodes.values()
        )
    if asked > 1:  # This could be a repeat of an answer to another, or a late one.
        raise GraphError(
            f"the run has asked more than one question, so name this one: {waiting[0]}"
        )
    return waiting[0]


def messages_data(messages: Sequence[Message]) -> list[Any]:
    """In the form that `history` takes."""
    return [{"role": m.role} | m.model_dump(mode="json", exclude_defaults=True) for m in messages]


def listing_data(run: Listing) -> dict[str, Any]:
    names = ("id", "title", "status", "created", "updated", "tags")
    return {name: getattr(run, name) for name in names}


def event_data(event: Event) -> dict[str, Any]:
    return {f.name: showable(getattr(event, f.name)) for f in dataclasses.fields(event)}


def node_data(run: Run[Any], records: Sequence[NodeRecord] = ()) -> Iterator[dict[str, Any]]:
    """Of `records`, which may be inside items, or else of all its own nodes."""
    from dagflow._views import rows

    snapshot = run._snapshot()
    records = records or [*snapshot.nodes.values()]
    for row, record in zip(rows(snapshot, records), records, strict=True):
        yield showable(row | {"metadata": record.metadata, "value": record.value})


def export(run: Run[Any]) -> Iterator[dict[str, Any]]:
    """A line for the run, then one for each node, then one for each event."""
    yield {"type": "run", "version": EXPORT_VERSION, **status_of(run)}
    for node in node_data(run):
        yield {"type": "node", **node}
    log = run._session.log
    for entry in log.entries[: log.visible]:
        yield {"type": "event", **event_data(event_of(entry))}


def takes_any_text(schema: dict[str, Any]) -> bool:
    """Whether a signal with this schema is a plain `str`, so that even `null` is text."""
    return schema.get("prefixItems") == [{"type": "string"}]


def takes_only_text(schema: dict[str, Any]) -> bool:
    """Whether a signal with this schema takes text and nothing else, except perhaps null."""

    def is_text(part: dict[str, Any]) -> bool:
        if "anyOf" in part:
            return all(map(is_text, part["anyOf"]))
        part = schema.get("$defs", {}).get(part.get("$ref", "").rpartition("/")[2], part)
        # Formats go unchecked here, so 60 as a duration's text would be refused only later.
        return part.get("type") in ("string", "null") and "format" not in part

    return is_text(schema.get("prefixItems", [{}])[0])
