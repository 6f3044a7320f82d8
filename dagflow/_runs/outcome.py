"""A stopped run's value, or the error that says why it has none."""

from __future__ import annotations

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
        raise RunError(f"run {run.id!r} was cancelled", run)
    if status == "failed":
        raise _failure(run, session) from session.exception
    if status == "paused" and (waiting := run.waiting):
        asked = [f"{record.id!r} ({record.metadata['question']})" for record in waiting]
        raise Paused(f"run {run.id!r} waits for approval of {_listed(asked)}", run)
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
        skipped = [repr(r.id) for r in fold.nodes.values() if r.reason == "upstream"]
    assert cause is not None
    message = f"node {cause.node!r} failed: {cause}" if cause.node else str(cause)
    error = RunError(message + (f"\nskipped: {_listed(skipped)}" if skipped else ""), run)
    if session.exception is None and cause.traceback:
        error.add_note(f"\nAs recorded:\n{cause.traceback.rstrip()}")
    return error


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_NAMED:,} more" if len(items) > _MOST_NAMED else ""
    return ", ".join(items[:_MOST_NAMED]) + more
