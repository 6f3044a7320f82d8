"""Follows a run until it stops, whichever process is running it."""

from __future__ import annotations

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

import anyio
from sse_starlette import ServerSentEvent

from dagflow._history.events import Entry
from dagflow._history.records import event_of
from dagflow._launch.report import event_data
from dagflow._runs.run import Run
from dagflow._service.runs import Runs

_PAGE = 500  # Events that are read and encoded at once, off the loop.
_QUICKEST, _SLOWEST = 0.05, 0.25  # Seconds between looks at a run that is elsewhere.


async def status_when_stopped(runs: Runs, id: str, seconds: float) -> dict[str, Any]:
    """Or as it is after that many seconds."""

    def look(always: bool) -> dict[str, Any] | None:
        listing = runs.find(id)
        return runs.status(listing) if always or runs.is_at_rest(listing) else None

    deadline, pause = anyio.current_time() + seconds, _QUICKEST
    while True:
        with anyio.CancelScope(deadline=deadline):
            while id in runs.dispatcher:
                await runs.dispatcher.news(id)
        if (status := runs.endings.status(id)) is not None:
            return status
        is_time = anyio.current_time() >= deadline or runs.has_drained
        if (status := await runs.in_thread(look, is_time)) is not None:
            return status
        await anyio.sleep(pause)
        pause = min(2 * pause, _SLOWEST)


async def event_stream(runs: Runs, id: str, after: int) -> AsyncIterator[bytes]:
    """Server-sent events, a page at a time."""
    async with aclosing(event_pages(runs, id, after)) as pages:
        async for entries in pages:
            yield await runs.in_thread(_encoded, entries)


async def event_pages(runs: Runs, id: str, after: int) -> AsyncGenerator[list[Entry], None]:
    """The events past that seq, until the run stops."""
    pause, was_under_way = _QUICKEST, False
    while True:
        # Only a live log has the tokens of a run on SQLite.
        if (run := runs.live(id)) is not None:
            async for entries in _live_pages(runs, run, after):
                after = entries[-1].seq
                yield entries
            was_under_way = True
        stopped, entries = await runs.in_thread(_stored_page, runs, id, after, was_under_way)
        was_under_way |= not stopped
        if entries:
            after, pause = entries[-1].seq, _QUICKEST
            yield entries
        if len(entries) == _PAGE:
            continue
        if stopped or runs.has_drained:
            return
        if not runs.runs_here or id not in runs.dispatcher:
            await anyio.sleep(pause)
            pause = min(2 * pause, _SLOWEST)
        elif runs.dispatcher.live(id) is None:
            await runs.dispatcher.news(id)


async def _live_pages(runs: Runs, run: Run[Any], after: int) -> AsyncIterator[list[Entry]]:
    log = run._session.log

    def has_news() -> bool:
        return log.position_after(after) < log.visible or runs.dispatcher.live(run.id) is not run

    while True:
        await log.changed.await_(has_news)
        if not (entries := log.page(after, _PAGE)):
            return
        after = entries[-1].seq
        yield entries


def _stored_page(runs: Runs, id: str, after: int, tokens: bool) -> tuple[bool, list[Entry]]:
    """Also gives whether the run was at rest before the page was read."""
    stopped = runs.is_at_rest(listing := runs.find(id))
    if runs.live(id) is not None:  # It has just been opened.
        return False, []
    return stopped, runs.events(listing, after, _PAGE, tokens or not stopped)


def _encoded(entries: list[Entry]) -> bytes:
    return b"".join(
        ServerSentEvent(json.dumps(event_data(event_of(entry))), id=str(entry.seq)).encode()
        for entry in entries
    )
