"""A stopped run's value, or the error that says why it has none."""

from __future__ import annotations

import itertools
from datetime import datetime
from typing import TYPE_CHECKING, Any

from dagflow._errors import GraphError, Paused, RunError
from dagflow._runs.session import Session

if TYPE_CHECKING:
    from dagflow._runs.run import Run

_MOST_NAMED = 10


def outcome_of(run: Run[Any], session: Session) -> Any:
    status = session.status()
    if status == "succeeded":
        return session.value()
    if status == "cancelled":
        raise RunError(f"run {run.id!r} was cancelled{effects_of(session)}", run)
    if status == "failed":
        raise _failure(run, session) from session.exception
    if status == "paused" and (awaited := _awaited(session)):
        raise Paused(f"run {run.id!r} waits for {awaited}{_refused(session)}", run)
    raise RunError(f"run {run.id!r} has not finished; resume it with its graph and id", run)


def transcript_of(conversations: dict[str, Any], node: str | None) -> list[Any]:
    if node is None:
        depth = min((id.count("/") for id in conversations), default=0)
        outermost = [id for id in conversations if id.count("/") == depth]
        node = outermost[0] if len(outermost) == 1 else None
    if node not in conversations:
        agents = _listed([*map(repr, conversations)]) or "none so far"
        raise GraphError(f"a transcript is of one agent; name its node. This run has: {agents}")
    return [*conversations[node].transcript()]


def _failure(run: Run[Any], session: Session) -> RunError:
    with session.log.folded() as fold:
        cause = fold.error
        work = (r for r in fold.nodes.values() if not r.id.startswith(("undo/", "~undo/")))
        skipped = [repr(record.id) for record in work if record.reason == "upstream"]
    assert cause is not None
    message = f"node {cause.node!r} failed: {cause}" if cause.node else str(cause)
    message += f"\nskipped: {_listed(skipped)}" if skipped else ""
    error = RunError(message + effects_of(session), run)
    if session.exception is None and cause.traceback:
        error.add_note(f"\nAs recorded:\n{cause.traceback.rstrip()}")
    return error


def _awaited(session: Session) -> str:
    asked = [f"{record.id!r} ({record.metadata['question']})" for record in session.approvals()]
    with session.log.folded() as fold:
        others, wakes_at = [*fold.waiting.values()], fold.wakes_at
    signals = [*dict.fromkeys(repr(r.name) for r in others if r.kind == "signal")]
    delays = [repr(record.id) for record in others if record.kind == "delay"]
    sorts = {"approval of": asked, "the signal": signals, "the end of": delays}
    awaited = ", and ".join(f"{sort} {_listed(names)}" for sort, names in sorts.items() if names)
    if not awaited or wakes_at is None:
        return awaited
    when = datetime.fromtimestamp(wakes_at).astimezone()
    return f"{awaited}; its next deadline is {when:%Y-%m-%d %H:%M:%S %Z}"


def _refused(session: Session) -> str:
    """Whoever answered without the run's code may not have been told that it was refused."""
    with session.log.folded() as fold:
        waiting = [fold.waiting[id] for id in fold.refusals if id in fold.waiting]
        sorts = {"approval": "An edit", "signal": "A signal"}
        told = (
            f". {sorts.get(r.kind, 'An answer')} was refused: {fold.refusals[r.id]}"
            for r in waiting
        )
        return "".join(itertools.islice(told, _MOST_NAMED))


def effects_of(session: Session) -> str:
    """What became of the tasks that have an undo."""
    with session.log.folded() as fold:
        ending, records = fold.ending, [*fold.nodes.values()]
    failed = {r._undoes: r for r in records if r._undoes and r.status == "failed"}
    still_done = [
        f"{id!r} (its undo failed: {failed[id].error})" if id in failed else repr(id)
        for id in sorted(ending.get("still_done", ()), key=lambda id: id not in failed)
    ]
    lines = {
        "undone": [repr(record.id) for record in records if record.reason == "undone"],
        "cut off, so perhaps done, and not undone": [*map(repr, ending.get("cut_off", ()))],
        "still done": still_done,
    }
    text = "".join(f"\n{label}: {_listed(items)}" for label, items in lines.items() if items)
    advice = "\nTo try those undos again, resume the run with retry_failed=True (--retry-failed)"
    return text + advice * bool(failed)


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_NAMED:,} more" if len(items) > _MOST_NAMED else ""
    return ", ".join(items[:_MOST_NAMED]) + more
